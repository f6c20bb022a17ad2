"""An evaluation as a page or a JSON file. Each holds its own checksum, so that only an unedited one is replaced."""

import re
import zlib
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import RunFailed, UserError, listing
from shiftzoo.runs.destination import OutputKind, check_destination, check_kind, writing_output
from shiftzoo.runs.files import beginning, json_bytes

_BLANK = "shiftzoo evaluation 00000000"
_SEAL = re.compile(rb"shiftzoo evaluation [0-9a-f]{8}")
_MOST_BYTES = 1 << 28


def evaluation_json(found: dict[str, Any]) -> bytes:
    """`found` as JSON."""
    return _sealed(json_bytes({"written_by": _BLANK} | found))


def evaluation_html(found: dict[str, Any]) -> bytes:
    """`found` as a page that needs no other file."""
    from shiftzoo.report.evaluation_page import evaluation_page  # late, since JSON needs no matplotlib

    return _sealed(evaluation_page(found, _BLANK).encode(errors="replace"))


def check_output(path: Path, as_json: bool, overwrite: bool) -> None:
    """Refuse a path that an evaluation may not be written to."""
    if path.suffix.lower() not in ((".json",) if as_json else (".html", ".htm")):
        raise UserError(f"{path.name} would mislead. End the name in .html, or with --json in .json.")
    check_destination(path, overwrite)
    check_kind(path, _KIND)


def write_evaluation(path: Path, found: dict[str, Any], overwrite: bool) -> None:
    """Write `found` as JSON or as a page, whichever the name of `path` says."""
    contents = evaluation_json(found) if path.suffix.lower() == ".json" else evaluation_html(found)
    with writing_output(path, _KIND, overwrite) as file:
        file.write(contents)


def check_can_judge_drift(found: dict[str, Any]) -> None:
    """Refuse `--fail_on_drift` for an evaluation that could not look for drift."""
    if not found["drift"]:
        raise UserError(
            "--fail_on_drift cannot judge: the run has no summary of its inputs. Pass --source with its data."
        )


def fail_if_drifted(found: dict[str, Any]) -> None:
    """Raise RunFailed with the names of any columns that have drifted."""
    if found["drifted"]:
        raise RunFailed(f"Drift in: {listing(found['drifted'], len(found['drifted']))}")


def _is_unedited(path: Path) -> bool:
    contents = beginning(path, _MOST_BYTES)
    return _SEAL.search(contents) is not None and _sealed(contents) == contents


_KIND = OutputKind("an evaluation", _is_unedited)


def _sealed(contents: bytes) -> bytes:
    blank = _SEAL.sub(_BLANK.encode(), contents, count=1)
    return blank.replace(_BLANK.encode(), f"{_BLANK[:-8]}{zlib.crc32(blank):08x}".encode(), 1)
