"""Numbers as people write them: 1234.5, 1.234,5, 1 234, $1,234.50, (12), 12- and 20%."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shiftzoo.core.arrays import Floats
from shiftzoo.data.io.cells import matches, with_nulls, with_points_as

LARGEST = 1e100
_FEW_VALUES = 20
_GROUP_MARKS = {".": "[ '\u2019,]", ",": "[ '\u2019.]"}
"""For each decimal mark, what may stand between the thousands."""


def _pattern(mark: str) -> str:
    gap = _GROUP_MARKS[mark]
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    return rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


_PATTERNS = {mark: _pattern(mark) for mark in ".,"}
_REWRITES = {
    "[\u2212\u2013]": "-",
    r"\s*([$€£¥₹%]|\bEUR\b|\bUSD\b|\bGBP\b|\bCHF\b)\s*": "",
    r"^\((.+)\)$": r"-\1",
    r"^(.*\d)-$": r"-\1",
}


def parse(cells: Any, mark: str) -> Floats:
    """Cells of text with this decimal mark as floats, with NaN for any that is not a number."""
    plain = parse_plain(cells, mark)
    if plain is not None:
        return plain
    cells = with_points_as(cells, mark)
    bare = _without_symbols(cells)
    digits = pc.replace_substring_regex(bare, f"{_GROUP_MARKS[mark]}|[+]", "")
    digits = with_nulls(pc.replace_substring(digits, ",", "."), ~matches(bare, _PATTERNS[mark]))
    return to_floats(digits.cast(pa.float64())) / np.where(matches(cells, "[%\uff05]"), 100, 1)


def parse_plain(cells: Any, mark: str) -> Floats | None:
    """Cells of plain numbers with this decimal mark as floats, in one cast; None if any is not plain."""
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return to_floats(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def to_floats(values: Any) -> Floats:
    """An Arrow array of numbers as float64, with NaN for nulls and for magnitudes from `LARGEST` up."""
    numbers = np.array(values.to_numpy(zero_copy_only=False), dtype=np.float64)
    return np.where(np.abs(numbers) < LARGEST, numbers, np.nan)


def infer_mark(cells: Any) -> tuple[str | None, str | None]:
    """The decimal mark that the cells show, if any do; and a cell, such as 1,234, that could be read either way."""
    if not matches(cells, r"[^-\d]").any():  # whole numbers, which are common, are spared the slow patterns
        return None, None
    bare = _without_symbols(cells)
    point, comma = matches(bare, _PATTERNS["."]), matches(bare, _PATTERNS[","])
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    either = point & comma & matches(bare, "[.,]")
    mark = None if only_point == only_comma == 0 else "." if only_point >= only_comma else ","
    return mark, bare[int(either.argmax())].as_py() if either.any() else None


def share_of_numbers(texts: list[str]) -> float:
    """The share of `texts` that are numbers under either decimal mark."""
    bare = _without_symbols(pa.array(texts, pa.string()))
    return float((matches(bare, _PATTERNS["."]) | matches(bare, _PATTERNS[","])).mean())


def mostly_numbers(texts: list[str]) -> bool:
    """Whether `texts` are numbers with a few typing errors, rather than categories such as 0, 1, 2, 3+."""
    return share_of_numbers(texts) > (0.5 if len(set(texts)) > min(_FEW_VALUES, len(texts) / 4) else 0.95)


def _without_symbols(cells: Any) -> Any:
    """The cells without currencies and percent signs, and with any minus in front."""
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in _REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells
