"""Columns of categories and of words, of which a model knows those that training had.

A category that training lacked is all zeros. So is one with fewer than 3 rows, in a column of more than 10 categories.

An empty cell is a gap. If a column has none, the commonest of its other marks, such as `NA` or `?`, is the gap, and
words such as `None` are categories. In a column that is declared categorical, only nulls are gaps. Where training had
`None` and no gap, a gap in new rows counts as `None`, since pandas reads that word as a gap.

Only the 20,000 commonest categories get an input, and the 5,000 commonest words that occur in two rows or more.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding.odd_values import LEAST_ROWS, MANY_CATEGORIES, MOST_UNSEEN, OddValues
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.spelling import all_whole, folded, in_order, normalized, without_zeros
from shiftzoo.data.settings import DataSettings

UNSEEN = -1
"""The code of a category that training lacked."""
FEW_CATEGORIES = 32
"""A column with more is kept sparse until a batch is made."""
MOST_CATEGORIES, MOST_WORDS = 20_000, 5_000
TRUTHS = {"true", "yes", "y", "1"}, {"false", "no", "n", "0"}
_ANSWERS = {"none", "nil"}
"""Spellings of a missing number that are ordinary answers among categories."""
TYPOGRAPHIC = {"\u2019": "'", "\u2013": "-"}
"""What a word processor or a phone makes of an apostrophe and a hyphen."""
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_]+")


@dataclass(frozen=True, kw_only=True)
class Categories(Encoding):
    """An input for each category."""

    kind = "category"

    categories: list[str]
    """Of these, '' is the gap."""
    n_rare: int
    """How many more the training rows had, each with fewer than `least_rows`."""
    least_rows: int = 2
    match_case: bool
    whole: bool
    """Whether 1.0 is the category 1."""
    spellings: dict[str, str] = field(default_factory=dict)
    """The training rows' other ways to write the categories."""

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        """The categories of the rows `train`."""
        whole = all_whole(column.cells.take(train).unique().to_pylist())
        words = _words_that_are_no_gaps(column, train, config.match_case) if config.judges_columns else set()
        keys = _keys(column, config.match_case, whole, words, plain=config.judges_columns)
        counts = np.bincount(column.codes[train]).tolist()
        uses: Counter[str] = Counter()
        spellings = {}
        for text, key, count in zip(column.distinct[1], keys, counts, strict=False):
            if count:
                uses[key] += count
                spellings[text] = key
        many, least = (MANY_CATEGORIES, LEAST_ROWS) if config.judges_columns else (FEW_CATEGORIES, 2)
        known = set(_commonest(uses, least if len(uses) > many else 1, MOST_CATEGORIES))
        return cls(
            column=column.name,
            categories=in_order(known),
            n_rare=len(uses) - len(known),
            least_rows=least,
            match_case=config.match_case,
            whole=whole,
            spellings={text: key for text, key in sorted(spellings.items()) if text != key and key in known},
        )

    @cached_property
    def input_names(self) -> list[str]:
        return [f"{self.column} = {category or '(missing)'}" for category in self.categories]

    @property
    def is_sparse(self) -> bool:
        return len(self.categories) > FEW_CATEGORIES

    def codes(self, column: Column, odd: OddValues) -> Floats:
        """Each row's position among the categories; or else `UNSEEN`, or NaN for a gap that is no category."""
        known, position = self.categories, _positions(self.categories)
        if len(set(known) - {""}) == 2:
            for truths in TRUTHS:
                position |= {other: position[key] for key in set(known) & truths for other in truths - set(known)}
        # pandas reads `None` as a gap. Where training had that word and no gap, a gap stands for it.
        answers = [key for key in known if key.casefold() in _ANSWERS]
        if len(answers) == 1:
            position.setdefault("", position[answers[0]])
        keys = _keys(column, self.match_case, self.whole, position)
        of_texts = np.array([position.get(key, UNSEEN if key else np.nan) for key in keys], np.float64)
        codes, texts = column.distinct
        uses, unseen = np.bincount(codes), np.flatnonzero(~(of_texts >= 0))
        for i in unseen:
            odd.unseen[texts[i] or "(missing)"] += int(uses[i])
        odd.unseen = Counter(dict(odd.unseen.most_common(MOST_UNSEEN)))
        n_unseen = int(uses[unseen].sum())
        odd.n_known, odd.n_unseen = len(known), odd.n_unseen + n_unseen
        if n_unseen > (len(codes) / 2 if self.n_rare else 0):
            odd.has_many_unseen = True
        return of_texts[codes]


@dataclass(frozen=True, kw_only=True)
class Words(Encoding):
    """An input for each word, which is 1 if the text holds it."""

    kind = "text"
    is_sparse = True

    words: list[str]

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        """The commonest words of the rows `train`."""
        uses = Counter(word for text in column.cells.take(train).to_pylist() for word in _words(text))
        return cls(column=column.name, words=sorted(_commonest(uses, 2, MOST_WORDS)))

    @cached_property
    def input_names(self) -> list[str]:
        return [f"{self.column} has '{word}'" for word in self.words]

    def indicators(self, column: Column) -> Any:
        """A SciPy matrix of rows x words, with 1 for each word that a row holds."""
        (codes, texts), position = column.distinct, _positions(self.words)
        found = [sorted({position[word] for word in _words(text) if word in position}) for text in texts]
        indices = np.array([index for some in found for index in some], np.int64)
        layout = np.ones(len(indices), np.float32), indices, np.cumsum([0, *map(len, found)])
        return sparse.csr_matrix(layout, shape=(len(texts), len(self.words)))[codes]


def _words_that_are_no_gaps(column: Column, train: Ints, match_case: bool) -> set[str]:
    """Those spellings of a missing value, such as `NA`, that are categories of their own in the rows `train`.

    A column has one spelling for its gaps: the empty cell, or else its commonest. A declared category has only nulls.
    """
    rows = train[column.missing[train]]
    is_named = column.named_missing[rows]
    uses = Counter(normalized(text, match_case) for text in column.cells.take(rows[~is_named]).to_pylist())
    if column.declared == "category" or "" in uses or is_named.any():
        return set(uses) - {""}
    marks = [key for key in _commonest(uses, 1, len(uses)) if key.casefold() not in _ANSWERS]
    return set(uses) - set(marks[:1])


def _keys(column: Column, match_case: bool, whole: bool, categories: Collection[str], plain: bool = True) -> list[str]:
    """For each distinct text, the category that it stands for. A missing value that is not in `categories` is ''.

    With `plain`, any other text that is not among them has its `TYPOGRAPHIC` marks replaced.
    """
    codes, texts = column.distinct
    missing, named = ((np.bincount(codes, mask) > 0).tolist() for mask in (column.missing, column.named_missing))
    keys = []
    for text, is_missing, is_named in zip(texts, missing, named, strict=True):
        key = normalized(text, match_case)
        if is_named or (is_missing and key not in categories):
            key = ""
        elif plain and not match_case and not key.isascii() and key not in categories:
            key = key.translate(str.maketrans(TYPOGRAPHIC))
        keys.append(without_zeros(key) if whole else key)
    return keys


def _commonest(uses: Counter[str], least: int, most: int) -> list[str]:
    return sorted((key for key in uses if uses[key] >= least), key=lambda key: (-uses[key], key))[:most]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(folded(text)))


def _positions(known: list[str]) -> dict[str, int]:
    """That of each category or word. A code is also found without its leading zeros, which spreadsheets drop."""
    bare = Counter(key.lstrip("0") for key in known if key.isdecimal())
    shortened = {key.lstrip("0"): i for i, key in enumerate(known) if key.isdecimal() and bare[key.lstrip("0")] == 1}
    return {key: i for i, key in enumerate(known)} | shortened
