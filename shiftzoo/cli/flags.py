"""Flags generated from the settings in `Config`."""

import argparse
import re
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shiftzoo.cli import wilds_flags
from shiftzoo.cli.parser import Parser
from shiftzoo.config import SETTINGS, Config, checked
from shiftzoo.core.errors import UserError


def add_config_flag(parser: Parser) -> None:
    """Add `--config` to `parser`."""
    help = "read settings from a TOML file or a run's config.json; flags override them"
    parser.add_argument("--config", metavar="FILE", type=Path, default=argparse.SUPPRESS, help=help)


def add_output_flags(parser: Parser, help: str) -> None:
    """Add `--output`, with this `help`, and `--overwrite` to `parser`."""
    parser.add_argument("--output", type=Path, metavar="FILE", help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output of that name")


def add_run_and_input(parser: Parser) -> None:
    """Add the two arguments of a command that applies a run to new rows, and the flags of `reading_config`."""
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("input", type=Path, metavar="INPUT", help="a table, a folder, an image, a .txt or a .npy file")
    add_setting_flags(parser, _reading_settings())


def add_role_flags(parser: Parser) -> None:
    """Add the flags that describe the columns of new rows, and `--source`."""
    help = "the data that the run was trained on, of which the run holds no copy"
    parser.add_argument("--source", type=Path, metavar="FILE", help=help)
    parser.add_argument("--target", metavar="COLUMN", help="the labels; otherwise as in training")
    parser.add_argument("--domain", metavar="COLUMN", help="each row's domain; otherwise as in training")
    help = "the groups to report, such as sex,y ward; otherwise as in training"
    parser.add_argument("--report_by", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    help = "labels such as -999 that are real, and mark no gap"
    parser.add_argument("--true_values", nargs="+", action="extend", default=[], metavar="VALUE", help=help)


def reading_config(flags: dict[str, Any]) -> Config:
    """The settings that say how to read new rows, and on which device to predict."""
    return Config(**checked({name: flags[name] for name in _reading_settings() if name in flags}))


def _reading_settings() -> list[str]:
    return [*(name for name in settings_in("reading a table") if name != "match_case"), "device"]


def known_flags(parser: Parser, argv: list[str]) -> dict[str, Any]:
    """`parse_flags`, for a command that takes no others."""
    flags, others = parse_flags(parser, argv)
    for name in others:
        parser.error(f"Unknown flag --{name}")
    return flags


def add_setting_flags(parser: Parser, names: Iterable[str] = SETTINGS) -> None:
    """Add a flag to `parser` for each of the settings `names`, under the heading of its section."""
    sections: dict[str, Any] = {}
    defaults = Config()
    for name in names:
        default, metadata = getattr(defaults, name), SETTINGS[name].metadata
        if metadata["section"] not in sections:
            sections[metadata["section"]] = parser.add_argument_group(metadata["section"])
        help = metadata["help"] + ("" if default in (None, [], {}) else f" (default: {default})")
        spellings = ["-d", "--dataset"] if name == "dataset" else [f"--{name}"]
        sections[metadata["section"]].add_argument(*spellings, help=help, default=argparse.SUPPRESS, **_shape(name))


def settings_in(*sections: str) -> list[str]:
    """The names of the settings that `--help` shows under these headings."""
    return [name for name, setting in SETTINGS.items() if setting.metadata["section"] in sections]


def _shape(name: str) -> dict[str, Any]:
    kind: Any = SETTINGS[name].type
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if name == "dataset":
        return {"nargs": "+", "metavar": "NAME_OR_PATH"}
    if kind is bool:
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if typing.get_origin(kind) is dict:
        return {"nargs": "*", "action": "extend", "metavar": "NAME=VALUE"}
    if typing.get_origin(kind) is list:
        return {"nargs": "*" if name == "test_domains" else "+", "action": "extend", "metavar": "NAME"}
    valid = SETTINGS[name].metadata["valid"]
    return {"metavar": "|".join(valid) if isinstance(valid, tuple) else {int: "N", float: "X", str: "TEXT"}[kind]}


def parse_flags(parser: Parser, argv: list[str]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The flags that `parser` knows, and the others with their values. Dashes in a name count as underscores."""
    known, rest = parser.parse_known_args([_respelled(word, parser) for word in argv])
    if "dataset" in known:
        known.dataset, *more = known.dataset
        vars(known).update({"more_files": [*more, *getattr(known, "more_files", [])]} if more else {})
    others: dict[str, list[str]] = {}
    name = None
    for word in rest:
        if word.startswith("--") and word != "--":
            name, equals, value = word[2:].partition("=")
            others[name] = [value] if equals else []
        elif name is None:
            raise UserError(f"'{word}' belongs to no flag. Put its flag before it, and quote values that hold spaces.")
        else:
            others[name].append(word)
    for name in others.keys() & wilds_flags.REFUSED.keys():
        wilds_flags.check_unused(name, others.pop(name))
    for name in others.keys() & wilds_flags.SWITCHES.keys():
        others |= wilds_flags.switched(name, others.pop(name), getattr(known, "algorithm", None))
    return vars(known), others


def _respelled(word: str, parser: Parser) -> str:
    if not (match := re.fullmatch(r"--(\w[\w-]*)(=.*)?", word, re.DOTALL)):
        return word
    name = match[1].replace("-", "_")
    if f"--{name}" not in parser._option_string_actions:
        name = wilds_flags.expanded(name)
    return f"--{name}{match[2] or ''}"
