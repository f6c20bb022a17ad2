"""The parser of every command. Its flags are made from the declarations of settings and options."""

import argparse
import functools
import re
import typing
from collections.abc import Collection, Iterable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn

from shiftzoo.cli import wilds_flags
from shiftzoo.config import SETTINGS, Config
from shiftzoo.core.errors import UserError
from shiftzoo.options import Options

READING = [name for name, field in SETTINGS.items() if field.metadata["section"] == "reading a table"]
READING = [*(name for name in READING if name != "match_case"), "device"]
"""The settings of a command that applies a run to new rows."""
RUN_AND_INPUT = {"RUN": "the run's folder", "INPUT": "a table, a folder, an image, a .txt or a .npy file"}
MODEL_AND_INPUT = RUN_AND_INPUT | {"RUN": "the run's folder, or with --prediction a table of past held-out predictions"}


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, and raises UserError instead of exiting. `--help` shows the main flags alone.

    Args:
        usage: The command's name, and then the outline of its arguments.
        description: What it does.
        paths: The name and the help of each positional argument. The `usage` marks one as [OPTIONAL] or SEVERAL...
    """

    def __init__(self, usage: str, description: str | None, paths: dict[str, str] | None = None) -> None:
        prog, layout = f"shiftzoo {usage.split()[0]}", functools.partial(argparse.HelpFormatter, max_help_position=34)
        super().__init__(prog, f"shiftzoo {usage}", description, formatter_class=layout, allow_abbrev=False)
        self._sections: dict[str, Any] = {}
        self.more_help: dict[argparse.Action, str] = {}
        """That of the flags which only `--help-all` shows."""
        self.add_argument("--help-all", "--help_all", action="store_true", help="show every flag")
        for name, help in (paths or {}).items():
            nargs = "?" if f"[{name}]" in usage else "+" if f"{name}..." in usage else None
            self.add_argument(name.lower(), type=Path, metavar=name, help=help, nargs=nargs)

    def add_options(self, kind: type[Options], more: Collection[str] = ()) -> None:
        """Add a flag for each of the command's own options. Only `--help-all` shows those named in `more`."""
        defaults = kind()
        for field in fields(kind):
            shape = {"action": "store_true"} if field.type is bool else _shape(field)
            self._add(self, field, _help(field, defaults), field.name not in more, shape)

    def add_settings(self, names: Iterable[str], main: Sequence[str] = (), **helps: str) -> None:
        """Add a flag for each of these settings. `--help` shows the `main` ones, and `helps` replace their own."""
        defaults = Config()
        for name in dict.fromkeys([*main, *names]):
            field, section = SETTINGS[name], SETTINGS[name].metadata["section"]
            if section not in self._sections:
                self._sections[section] = self.add_argument_group(section)
            group = self if name in main else self._sections[section]
            self._add(group, field, helps.get(name) or _help(field, defaults), name in main, _shape(field))

    def add_config(self) -> None:
        """Add `--config`."""
        help = "read settings from a TOML file or a run's config.json; flags override them"
        self.add_argument("--config", metavar="FILE", type=Path, default=argparse.SUPPRESS, help=help)

    def _add(self, group: Any, field: Field[Any], help: str, is_main: bool, shape: dict[str, Any]) -> None:
        spellings = ["-d", "--dataset"] if field.name == "dataset" else [f"--{field.name}"]
        action = group.add_argument(*spellings, help=help, default=argparse.SUPPRESS, **shape)
        if not is_main:
            self.more_help[action], action.help = help, argparse.SUPPRESS

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def flags(self, argv: list[str]) -> dict[str, Any]:
        """The flags in `argv`, by name. An unknown one is refused."""
        flags, others = self.flags_and_others(argv)
        if others:
            self.error(f"Unknown flag --{next(iter(others))}")
        return flags

    def flags_and_others(self, argv: list[str]) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """The flags that it knows, and the others with their values. Dashes in a name count as underscores."""
        argv = list(map(self._respelled, argv))
        if "--help_all" in argv:
            for action, help in self.more_help.items():
                action.help = help
            argv = ["--help"]
        known, rest = self.parse_known_intermixed_args(argv)
        del known.help_all
        if "dataset" in known:
            known.dataset, *more = known.dataset
            if more:
                known.more_files = [*more, *getattr(known, "more_files", [])]
        others: dict[str, list[str]] = {}
        name = None
        for word in rest:
            if word.startswith("--") and word != "--":
                name, equals, value = word[2:].partition("=")
                others[name] = [value] if equals else []
            elif name is None:
                raise UserError(
                    f"'{word}' belongs to no flag. Put its flag before it, and quote values that hold spaces."
                )
            else:
                others[name].append(word)
        for name in others.keys() & wilds_flags.REFUSED.keys():
            wilds_flags.check_unused(name, others.pop(name))
        for name in others.keys() & wilds_flags.SWITCHES.keys():
            others |= wilds_flags.switched(name, others.pop(name), getattr(known, "algorithm", None))
        return vars(known), others

    def _respelled(self, word: str) -> str:
        match = re.fullmatch(r"--(\w[\w-]*)(=.*)?", word, re.DOTALL)
        if not match:
            return word
        name = match[1].replace("-", "_")
        if f"--{name}" not in self._option_string_actions:
            name = wilds_flags.expanded(name)
        return f"--{name}{match[2] or ''}"


def _help(field: Field[Any], defaults: object) -> str:
    default, help, valid = getattr(defaults, field.name), field.metadata["help"], field.metadata["valid"]
    if isinstance(valid, tuple):
        help = f"{', '.join(valid[:-1])} or {valid[-1]}: {help}"
    return str(help if default is None or default is False or default in ([], {}) else f"{help} (default: {default})")


def _shape(field: Field[Any]) -> dict[str, Any]:
    kind: Any = field.type
    if type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if field.name == "dataset":
        return {"nargs": "+", "metavar": "DATA"}
    word = "PATH" if field.name.endswith(("dir", "path", "files", "plugin", "output", "source")) else "NAME"
    if kind is bool:
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    if typing.get_origin(kind) is dict:
        return {"nargs": "*", "action": "extend", "metavar": "NAME=VALUE"}
    if typing.get_origin(kind) is list:
        return {"nargs": "*" if field.name == "test_domains" else "+", "action": "extend", "metavar": word}
    return {"metavar": {int: "N", float: "X"}.get(kind, word)}
