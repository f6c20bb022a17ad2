"""What the runs found on the way, for the page: inferred environments, hard rows and pictures."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from shiftzoo.core.errors import UserError
from shiftzoo.core.text import from_csv_cell
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.svg import data_url
from shiftzoo.report.tables import TextTable
from shiftzoo.runs.ownership import OwnedFolder

MOST_LINES = 200
_CAPTIONS = {
    "found_environments.csv": "The hidden domains that it inferred, without group labels: their training rows, how "
    "those fall into the classes and the known groups, and the inputs whose means differ most from the overall mean.",
    "found_hardest.csv": "The training rows of each group with the highest mean loss over the epochs. They are often "
    "mislabelled or unusual. A row_id counts the data's rows from 0.",
}


@dataclass
class Findings:
    """The tables and pictures that one run wrote."""

    title: str
    tables: list[TextTable]
    pictures: list[tuple[str, str]]
    """The caption and the data address of each."""


def findings_of(evidence: Evidence) -> list[Findings]:
    """The findings of each method's first run, for the methods that have any."""
    found = []
    for method in dict.fromkeys(result.method for result in evidence.results):
        result = next(result for result in evidence.results if result.method == method)
        paths = sorted(result.folder.glob("found_*")) if result.folder else []
        ours = [path for path in paths if OwnedFolder(path.parent).part_of(path)]
        tables = [_table(path) for path in ours if path.name in _CAPTIONS]
        pictures = [_picture(path) for path in ours if path.suffix == ".png"]
        if tables or pictures:
            title = f"{method}, seed {result.seed}" + (f", without {result.domain}" if result.domain else "")
            found.append(Findings(title, tables, pictures))
    return found


def _table(path: Path) -> TextTable:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *lines = (list(map(from_csv_cell, line)) for line in csv.reader(file) if line)
        rows = [
            [f"{float(cell):.3g}" if name.endswith("_loss") else cell for name, cell in zip(header, line, strict=True)]
            for line in lines[:MOST_LINES]
        ]
    except (OSError, ValueError, csv.Error):
        raise _damaged(path) from None
    more = f" {len(lines) - len(rows):,} more lines are in {path.name}." if len(lines) > len(rows) else ""
    return TextTable(_CAPTIONS[path.name] + more, header, rows)


def _picture(path: Path) -> tuple[str, str]:
    try:
        contents = path.read_bytes()
        with Image.open(io.BytesIO(contents), formats=["png"]) as image:
            image.load()
            return str(image.info.get("Description", path.name)), data_url("image/png", contents)
    except (OSError, ValueError, SyntaxError):
        raise _damaged(path) from None


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is not as the run wrote it. Restore it, or delete it to leave it off the page.")
