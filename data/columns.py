"""Turning a column of text into model inputs or into labels. Whatever is fitted sees training rows only."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from shiftzoo.core.errors import UserError, warn
from shiftzoo.core.scores import Floats, Ints
from shiftzoo.core.values import is_number

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
MAX_CATEGORIES = 1000
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£]? ?[-+\u2212]?\d[\d,.' \u00a0\u202f]* ?[%$€£)]?")


class Column:
    """A column's distinct values, each parsed once, and which of them every row holds."""

    def __init__(self, cells: "pd.Series[Any]") -> None:
        self.name, self._lines = str(cells.name), cells.index
        self.codes, distinct = pd.factorize(cells.to_numpy())
        self.texts: list[str] = list(distinct)
        self._numbers = np.array([float(text) if is_number(text) else np.nan for text in self.texts])
        self._numbers[np.isinf(self._numbers)] = np.nan
        self._missing = np.array([text.casefold() in MISSING for text in self.texts])

    @property
    def numbers(self) -> Floats:
        """NaN where a row holds no number."""
        return self._numbers[self.codes]

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self._missing[self.codes]

    def looks_numeric(self, rows: Ints) -> bool:
        """Whether most values are numbers, counting ones such as 1,5 or 20% that must not pass for categories."""
        dressed = np.array([_DRESSED_NUMBER.fullmatch(text) is not None for text in self.texts])
        present = self.codes[rows][~self.missing[rows]]
        return len(present) == 0 or bool((dressed | ~np.isnan(self._numbers))[present].mean() > 0.5)

    def refuse(self, bad: NDArray[np.bool_], problem: str, fix: str) -> None:
        """Stop if any row is `bad`, and name the first."""
        if bad.any():
            row, count = int(bad.argmax()), int(bad.sum())
            others = f" ({count} rows are like this)" if count > 1 else ""
            value = self.texts[self.codes[row]]
            raise UserError(f"Column '{self.name}', line {self._lines[row]}: '{value}' {problem}{others}. {fix}")

    def require_numbers(self, alternative: str) -> None:
        self.refuse(
            np.isnan(self.numbers) & ~self.missing,
            "is not a plain number, in a column of numbers",
            f"Write it like 1234.5, or pass {alternative}.",
        )

    def levels(self, *, merge_numbers: bool = False) -> tuple[Ints, list[str]]:
        """Each row's position among the sorted distinct values, and those values. Merging makes 1.0 the same as 1."""
        texts = [_category(text) for text in self.texts] if merge_numbers else self.texts
        names = _in_order(texts)
        _warn_of_lookalikes(self.name, names)
        position = {name: index for index, name in enumerate(names)}
        return np.array([position[text] for text in texts], dtype=np.int64)[self.codes], names


def _in_order(texts: Iterable[str]) -> list[str]:
    return sorted(set(texts), key=lambda text: (0, float(text), text) if is_number(text) else (1, 0, text))


def _warn_of_lookalikes(column: str, values: list[str]) -> None:
    seen: dict[str, str] = {}
    for value in values:
        first = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if first != value:
            warn(
                f"Column '{column}' holds both {first!a} and {value!a}, which count as different values. "
                "If they mean the same, spell them alike."
            )
            return


def fit_input(column: Column, train: Ints, categorical: bool) -> dict[str, Any]:
    """How to encode an input column, as plain data that goes into `config.json`."""
    if not categorical and column.looks_numeric(train):
        column.require_numbers(f"--categorical {column.name}")
        seen = column.numbers[train][~column.missing[train]]
        mean, std = (float(seen.mean()), float(seen.std())) if len(seen) and np.ptp(seen) else (0.0, 0.0)
        flag_missing = 0 < len(seen) < len(train)
        return {"column": column.name, "kind": "number", "mean": mean, "std": std, "flag_missing": flag_missing}

    categories = _in_order(_category(column.texts[code]) for code in np.unique(column.codes[train]))
    if len(categories) > MAX_CATEGORIES:
        raise UserError(
            f"Column '{column.name}' has {len(categories):,} different values, and the limit is {MAX_CATEGORIES:,} "
            f"categories. If it holds ids, dates or free text, pass --drop {column.name}."
        )
    if len(categories) > max(10, len(train) / 2):
        warn(f"Column '{column.name}' has a different value in most rows. If it is an id, pass --drop {column.name}.")
    _warn_of_lookalikes(column.name, categories)
    return {"column": column.name, "kind": "category", "categories": categories}


def n_inputs(fitted: dict[str, Any]) -> int:
    return 1 + int(fitted["flag_missing"]) if fitted["kind"] == "number" else len(fitted["categories"])


def encode_input(column: Column, fitted: dict[str, Any]) -> NDArray[np.floating[Any]]:
    """Numbers are standardized, and a missing one becomes the mean. An unseen category becomes all zeros."""
    if fitted["kind"] == "number":
        # A column that never varied in training taught the model nothing, so it must not act on other rows either.
        scaled = (column.numbers - fitted["mean"]) / (fitted["std"] or np.inf)
        return np.stack([np.nan_to_num(scaled), column.missing][: n_inputs(fitted)], axis=1)
    position = {category: index for index, category in enumerate(fitted["categories"])}
    index = np.array([position.get(_category(text), -1) for text in column.texts])[column.codes]
    return np.asarray(index[:, None] == np.arange(len(position)), dtype=np.float32)


def _category(text: str) -> str:
    return re.sub(r"\.0*$", "", text) if is_number(text) else text
