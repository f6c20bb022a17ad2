"""An evaluation as a page or a JSON file. Each holds its own checksum, so that only an unedited one is replaced."""

import re
import zlib
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.runs.destination import check_destination, writable
from shiftzoo.runs.files import beginning, json_bytes, write_atomically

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


def check_output(path: Path, overwrite: bool) -> Path:
    """`path` with `~` expanded, or a refusal if an evaluation may not be written there."""
    check_destination(path := path.expanduser())
    contents = beginning(path, _MOST_BYTES)
    if path.is_symlink() or (contents and not (_SEAL.search(contents) and _sealed(contents) == contents)):
        raise UserError(
            f"{path} is not an evaluation as shiftzoo wrote it, so it is not replaced. Move that file away, or choose "
            "another --output."
        )
    return writable(path, overwrite)


def write_evaluation(path: Path, contents: bytes) -> None:
    """Write a page or JSON file, in place of any earlier one."""
    write_atomically(check_output(path, overwrite=True), contents)


def _sealed(contents: bytes) -> bytes:
    blank = _SEAL.sub(_BLANK.encode(), contents, count=1)
    return blank.replace(_BLANK.encode(), f"{_BLANK[:-8]}{zlib.crc32(blank):08x}".encode(), 1)
