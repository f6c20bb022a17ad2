"""From a column of strings to each row's position among the categories.

ONNX has no operator that folds case or spacing beyond ASCII, so each category becomes a regular expression for all the
texts that `predict` reads as it.
"""

import functools
import operator
import re
import unicodedata
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from onnx import TensorProto

from shiftzoo.config import Config
from shiftzoo.core.values import is_number
from shiftzoo.data.encoding.categories import TRUTHS, TYPOGRAPHIC, Categories
from shiftzoo.data.encoding.odd_values import OddValues
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.io.table import MISSING
from shiftzoo.predictors.onnx.graph import Value, op

BITS = 8
"""Patterns are numbered from 1 in groups, and one expression finds each bit of the number of the one that matches."""
_SPACE = r"[\s\pZ\x0b\x1c-\x1f\x85]"


def position(texts: Value, fitted: Categories, config: Config) -> Value:
    """For each row, its category's position; or the number of categories, if it is none of them."""
    distinct, _, inverse = texts.graph.node("Unique", [texts], {}, n_outputs=3)
    none, known = len(fitted.categories), list(_patterns(fitted, config).items())
    found = []
    for start in range(0, len(known), 2**BITS - 1):
        patterns, positions = zip(*known[start : start + 2**BITS - 1], strict=True)
        bits = []
        for bit in range(len(patterns).bit_length()):
            either = "|".join(pattern for number, pattern in enumerate(patterns, start=1) if number >> bit & 1)
            matches = op("RegexFullMatch", distinct, pattern=f"{_SPACE}*(?:{either}){_SPACE}*")
            bits.append(matches.to(TensorProto.INT64) * 2**bit)
        found.append(op("Gather", [none, *positions], functools.reduce(operator.add, bits)))
    return op("Gather", op("Min", *found), inverse)


def _patterns(fitted: Categories, config: Config) -> dict[str, int]:
    """Regular expressions of which a text matches at most one, each with the position that `predict` gives it."""
    match_case = fitted.match_case
    known = {_normalized(text, match_case): found for text, found in _spellings(fitted, config).items()}
    patterns = {}
    for text, found in known.items():
        if text.endswith(".") and known.get(text[:-1]) == found and not text.endswith(".."):
            continue
        may_end_in_stop = known.get(f"{text}.") == found and not text.endswith(".")
        patterns[_pattern(text, match_case) + (r"\.?" if may_end_in_stop else "")] = found
    return patterns


def _spellings(fitted: Categories, config: Config) -> dict[str, int]:
    """The ways to write the categories, but for case and spacing, each with the position that `predict` gives it."""
    texts = {*fitted.categories, *fitted.spellings, *MISSING, *config.missing_values}
    texts = texts.union(*TRUTHS, (text.lstrip("0") for text in texts))
    numbers = sorted(filter(is_number, texts))
    texts |= {f"{number}{zeros}" for number in numbers for zeros in (".0", ".00", ",0", ",00")}
    for mark, plain in TYPOGRAPHIC.items():
        texts |= {text.replace(plain, mark) for text in texts} | {text.replace(mark, plain) for text in texts}
    texts |= {f"{text}." for text in texts}
    if fitted.match_case:  # a gap is one in any case
        texts |= {case(text) for text in MISSING for case in (str.upper, str.title)} | {"NaN", "NaT"}
    known: dict[str, int] = {}
    # A DataFrame's floats and truth values are written as `str` writes them.
    for values in ([*map(float, numbers), np.nan], [True, False], sorted(texts)):
        known |= _positions(values, fitted, config)
    return known


def _positions(values: list[Any], fitted: Categories, config: Config) -> dict[str, int]:
    table = frame_table(pd.DataFrame({fitted.column: values}), config)
    with warnings.catch_warnings(action="ignore"):
        codes = fitted.codes(Column(table, table.names[0]), OddValues(fitted.column))
    return {str(value): int(code) for value, code in zip(values, codes, strict=True) if code >= 0}


def _normalized(text: str, match_case: bool) -> str:
    if match_case:
        return unicodedata.normalize("NFC", text.strip())
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _pattern(text: str, match_case: bool) -> str:
    """A regular expression for whatever is normalized to `text`."""
    forms, parts, start = {} if match_case else _other_forms(), [], 0
    while start < len(text):
        size = next((size for size in (3, 2) if len(text) >= start + size and text[start : start + size] in forms), 1)
        letters = text[start : start + size]
        part = "".join(_letter(letter, match_case) for letter in letters)
        parts.append(f"(?:{part}|[{_escaped(forms[letters])}])" if size > 1 else part)  # such as ss, or one letter
        start += size
    return "".join(parts)


@functools.cache
def _letter(letter: str, match_case: bool) -> str:
    """A regular expression for one character in any of its forms, or as a letter with separate accents."""
    if letter == " " and not match_case:
        return f"{_SPACE}+"
    whole = f"[{_escaped(letter + ('' if match_case else _other_forms().get(letter, '')))}]"
    apart = unicodedata.normalize("NFD", letter)
    return f"(?:{whole}|{_letter(apart[0], match_case)}{_escaped(apart[1:])})" if len(apart) > 1 else whole


@functools.cache
def _other_forms() -> dict[str, str]:
    """For a text, the characters that are normalized to it: capitals, ligatures, superscripts and wide forms."""
    forms: dict[str, str] = defaultdict(str)
    for character in map(chr, [*range(0x2400), *range(0x2C00, 0x3200), *range(0xA640, 0xAC00), *range(0xF900, 0xFFF0)]):
        normal = unicodedata.normalize("NFKC", character).casefold()
        if normal != character:
            forms[normal] += character
    return dict(forms)


def _escaped(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)
