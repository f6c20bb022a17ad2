"""Which spellings stand for the same name, class or category."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.core.values import is_number

_MARKS_IN_WORDS = re.compile(r"(?<=[^\W\d])[.'\u2019 _-]+(?=\w)")
"""Only those after a letter, since a sign or a decimal point does make another value."""


def folded(text: str) -> str:
    """A name or a value in lower case, with single spaces and no final full stop, for comparing it with others."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.removesuffix(".") or words


def normalized(text: str, match_case: bool) -> str:
    """`text` as it is compared with others: `folded`, or with `match_case` only with its accents in one form."""
    return unicodedata.normalize("NFC", text) if match_case else folded(text)


def without_zeros(text: str) -> str:
    """`1.0` and `1,00` as `1`. Other text, such as `1.000`, stays as it is."""
    return re.sub(r"^([+-]?\d+)[.,]0{0,2}$", r"\1", text)


def level_key(text: str, match_case: bool = False) -> str:
    """What two spellings of one class or group have in common."""
    return without_zeros(normalized(text, match_case))


def all_whole(texts: Iterable[str]) -> bool:
    """Whether 1.0 can be taken for 1. Among codes such as 250.0, 250.00 and 401.9 it cannot."""
    return all(re.fullmatch(r"[+-]?\d+", without_zeros(text)) for text in texts if any(map(str.isdigit, text)))


def in_order(texts: Iterable[str]) -> list[str]:
    """`texts` sorted: numbers first and by value, then the rest."""
    return sorted(texts, key=lambda text: (0, float(text), text) if is_number(text) else (1, 0, text))


def merged_levels(column: str, codes: Ints, texts: list[str], match_case: bool) -> tuple[Ints, list[str]]:
    """The `codes` and `texts` of a column, sorted, and with each value under its commonest spelling alone."""
    if all_whole(texts):
        texts = list(map(without_zeros, texts))
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    keys = texts if match_case else list(map(folded, texts))
    names: dict[str, str] = {}
    merged = []
    for position in np.argsort(-np.bincount(codes), kind="stable"):
        name = names.setdefault(keys[position], texts[position])
        if name != texts[position]:
            merged.append(f"{texts[position]!r} counts as {name!r}")
    if merged:
        warn(f"Column '{column}': {listing(merged, 3)}. To keep them apart, pass --match_case.")
    if not match_case:
        without_marks: dict[str, str] = {}
        for key, name in names.items():
            other = without_marks.setdefault(_MARKS_IN_WORDS.sub("", key), name)
            if other != name:
                warn(f"Column '{column}': {name!r} and {other!r} stay apart. If they are the same, mend the file.")
                break
    order = {key: position for position, key in enumerate(in_order(names))}
    return np.array([order[key] for key in keys], dtype=np.int64)[codes], [names[key] for key in order]
