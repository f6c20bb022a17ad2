"""`shiftzoo list`."""

import argparse
import inspect
import json
import shutil
from typing import Any

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.description import describe
from shiftzoo.cli.catalogue import catalogue
from shiftzoo.cli.flags import Parser
from shiftzoo.core import hparams
from shiftzoo.core.model_names import learners
from shiftzoo.core.registry import Registry
from shiftzoo.core.text import printable, summary_of
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.models.networks import MODELS
from shiftzoo.runs.console import Console
from shiftzoo.runs.display import table


def main(argv: list[str]) -> int:
    """Print the listing that `argv` asks for, and return the exit status."""
    parser = Parser(
        "list [algorithms|datasets|models] [NAME] [flags]", "Show what there is, or the details of one entry."
    )
    parser.add_argument("kind", nargs="?", default="algorithms", choices=["algorithms", "datasets", "models"])
    parser.add_argument("name", nargs="?", help="show this entry in full")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list of objects")
    form.add_argument("--markdown", action="store_true", help="print the catalogue of algorithms")
    parser.add_argument("--plugin", nargs="+", action="extend", default=[], metavar="FILE", help="more of them")
    args = argparse.Namespace(**parser.flags(argv))
    if args.markdown and args.kind != "algorithms":
        parser.error("--markdown is for algorithms only")

    with Console().showing_warnings():
        registries: dict[str, Registry[Any]] = {
            "algorithms": algorithms(args.plugin),
            "datasets": DATASETS,
            "models": _models(),
        }
    registry = registries[args.kind]
    entries = [
        {"name": name, "aliases": list(registry.aliases_of(name)), **_details(args.kind, registry[name])}
        for name in ([registry.name_of(args.name)] if args.name else registry)
    ]
    width = shutil.get_terminal_size((160, 24)).columns
    if args.json:
        print(json.dumps(entries, indent=2))
    elif args.markdown:
        print(catalogue(entries), end="")
    elif args.name:
        print(_in_full(entries[0], width))
    else:
        columns = [key for key in ("name", "aliases", "family", "summary") if key in entries[0]]
        print(table(columns, ([_words(entry[key]) for key in columns] for entry in entries), width))
        if args.kind == "models":
            print("\n--model also takes a timm name, a Hugging Face name or folder, and module:function.")
    return 0


def _models() -> Registry[Any]:
    models: Registry[Any] = Registry("model")
    for registry in (MODELS, learners()):
        for name in registry:
            models.add(name, registry[name], registry.aliases_of(name))
    return models


def _details(kind: str, entry: Any) -> dict[str, Any]:
    if kind == "algorithms":
        return describe(entry)
    if isinstance(entry, type):
        options = {name: spec.default for name, spec in hparams.declared(entry).items()}
        return {"summary": summary_of(entry), "options": options}
    parameters = inspect.signature(entry.load if kind == "datasets" else entry.featurizer).parameters.values()
    options = {
        parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
    }
    return {"summary": entry.summary, "options": options} | ({"defaults": entry.defaults} if kind == "datasets" else {})


def _in_full(entry: dict[str, Any], width: int) -> str:
    lines = [f"{entry['name']}: {entry['summary']}", *filter(None, [entry.get("description")])]
    entry = entry | {"authors": entry.get("paper")}
    facts = {key: entry.get(key) for key in ("aliases", "family", "authors", "needs", "defaults", "options")}
    lines.append("\n".join(f"{key.capitalize()}: {_words(value)}" for key, value in facts.items() if value))
    if entry.get("hparams"):
        columns = ["name", "default", "valid", "search", "help"]
        lines.append(table(columns, ([str(spec[key]) for key in columns] for spec in entry["hparams"]), width))
    return printable("\n\n".join(lines))


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_words(item)}" for name, item in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)
