"""The catalogue page, made from what the algorithms declare."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

INTRODUCTION = """\
# Catalogue of algorithms

`shiftzoo list algorithms --markdown` writes this page from the code. [Choosing a method](../choosing.md) says where to
start. "The peers" are WILDS, DomainBed and SubpopBench. Their learning rates and batch sizes are not taken over:
those are settings of the run, the same for every method.

| Need | Meaning |
|---|---|
| domains, cells, attributes, classes | The groups that it trains on; attributes are the cells without the label |
| features | A model with a learned featurizer, so not `linear` |
| classification | No regression |
| unlabeled rows | See [unlabeled rows](../choosing.md#unlabeled-rows) |
| half of val | It trains on half of the validation rows |
| domains at test time | A prediction depends on the other rows of its domain |
| BatchNorm, normalization layers | The model must have them, for a test-time method to adapt |
| held-out source rows | It reads the model's predictions for validation rows, and their labels |

A search range has the unit of its default."""


def catalogue(entries: list[dict[str, Any]]) -> str:
    """The Markdown page for `entries`, which are those of `shiftzoo list algorithms --json`."""
    entries = sorted(entries, key=lambda entry: (entry["family"] != "Baselines", entry["family"]))
    families = {family: list(members) for family, members in itertools.groupby(entries, lambda entry: entry["family"])}
    index = (
        [family, ", ".join(f"[{entry['name']}](#{entry['name'].lower()})" for entry in members)]
        for family, members in families.items()
    )
    blocks = [INTRODUCTION, _table(["Family", "Methods"], index)]
    for family, members in families.items():
        blocks += [f"## {family}", *(block for entry in members for block in _section(entry))]
    return "\n\n".join(blocks) + "\n"


def _section(entry: dict[str, Any]) -> Iterator[str]:
    yield f"### {entry['name']}"
    yield from map(_text, filter(None, [entry["summary"], entry["description"]]))
    facts = {
        "Authors": entry["paper"],
        "Also called": ", ".join(entry["aliases"]),
        "Needs": ", ".join(entry["needs"]) or "nothing",
        "Default settings": ", ".join(f"`{name}={value}`" for name, value in entry["defaults"].items()),
        "Combines with others": "yes" if entry["combines"] else "",
    }
    yield "\n".join(f"- {name}: {_text(value)}" for name, value in facts.items() if value)
    if entry["hparams"]:
        rows = (
            [f"`{hparam['name']}`", hparam["default"], hparam["valid"], hparam["search"], hparam["help"]]
            for hparam in entry["hparams"]
        )
        yield _table(["Hyperparameter", "Default", "Valid", "Search", "Meaning"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(_text(cell).replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _text(text: str) -> str:
    """Keep Markdown from reading a formula as HTML or emphasis. Code spans stay as they are."""
    return re.sub(r"`[^`]*`|[<*]", lambda match: match[0] if match[0][0] == "`" else f"\\{match[0]}", text)
