"""Telling the columns that name a row or a subject, such as a patient, from those that describe one.

An id is no input: a model would learn it by heart, and a stored model would list its values. A column's name and its
values decide, never the target.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.kinds import kind_of
from shiftzoo.data.io import numbers
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table, with_nulls

LEAST_NAMED, LEAST_VALUES = 10, 20
"""How many different values an id has at least, if its name says that it is one and if not."""
MOST_ROWS_PER_ID = 50
"""Where the typical row shares its value with more rows, the column is a category, unless it is named after people."""
SAMPLED_ROWS = 1000

_ID_WORDS = set("id ids pid uid uuid guid key identifier mrn ssn usubjid subjid unnamed".split())
_NUMBER_WORDS = set("no nr nbr num number code name #".split())
_PEOPLE = set(
    """patient subject subj participant person user customer client student speaker respondent employee
    individual""".split()
)
_COUNTABLE = set(
    """member author household family fam mother child account encounter visit order invoice transaction session engine
    vehicle""".split()
)
"""Individuals, after which a column of numbers may also be named that holds their count or their size."""
_THINGS = set(
    """pupil player driver case record row sample specimen serial machine device unit animal rat mouse cow pig sheep dog
    chick plant tree""".split()
)
_INDIVIDUALS = _PEOPLE | _COUNTABLE | _THINGS
_CONTACTS = set("email mail phone telephone mobile name surname firstname lastname username address".split())
_CATEGORIES = set(
    """shop store branch site clinic hospital school zip zipcode postcode postal city town county district region state
    country station route product item sku brand model make type category class kind group department dept source
    status disposition diagnosis diag icd drug procedure occupation job""".split()
)
_TIMES = set("year yr month week day date hour minute second time timestamp period step age t".split())
_FRACTION = r"^[^A-Za-z]*\d[.,]\d*[1-9]\d*([eE][-+]?\d+)?\W*$"
_ID_SHAPE = re.compile(r"[^@\s]+@[^@\s]+\.\w+|[0-9a-f-]{24,}|[a-z]+[-_ ]?\d{3,}", re.IGNORECASE)


def candidates(table: Table, names: Sequence[str], rows: Ints) -> list[str]:
    """Those columns that hold many whole numbers or words in `rows`, as an id does."""
    sample = table.take(np.sort(stream(0, "ids").permutation(rows)[:SAMPLED_ROWS]))
    return [name for name in names if _may_be_id(Column(sample, name))]


def _may_be_id(column: Column) -> bool:
    if column.declared in ("vector", "duration"):
        return False
    if column.is_typed:
        values = _whole_numbers(column)
        return values is not None and len(np.unique(values)) >= LEAST_NAMED
    texts = column.cells.unique()
    return len(texts) >= LEAST_NAMED and not pc.any(pc.match_substring_regex(texts, _FRACTION)).as_py()


def _whole_numbers(column: Column) -> Floats | None:
    """The values that are not missing, or None unless all of them are plain whole numbers."""
    values: Floats | None
    if column.is_typed:
        values = np.concatenate([numbers.to_floats(piece.cells[column.name]) for piece, _ in column.table.parts])
    else:
        values = numbers.parse_plain(with_nulls(column.cells, column.missing), ".")
    if values is None:
        return None
    values = values[~np.isnan(values)]
    return None if (values % 1).any() else values


def id_codes(column: Column) -> Ints:
    """A number for each row, which is the same for rows of one value. Each row with a gap has one of its own."""
    codes = column.codes.copy()
    codes[column.missing] = codes.max() + 1 + np.arange(column.missing.sum())
    return codes


def typical_size(codes: Ints) -> float:
    """How many rows have a row's code, as the mean over the rows."""
    return float(np.square(np.bincount(codes)).sum() / len(codes))


def is_id(column: Column, rows: Ints) -> bool:
    """Whether one of the `candidates` is an id, by its name and its values in `rows`."""
    rows = rows[~column.missing[rows]]
    if len(rows) < LEAST_NAMED:
        return False
    words, kind, codes = name_words(column.name), kind_of(column, rows), id_codes(column)[rows]
    n_values, size = len(np.unique(codes)), typical_size(codes)
    if n_values < LEAST_NAMED or kind in ("date", "image"):
        return False
    if kind == "text":
        return words[-1] in _CONTACTS and not _CATEGORIES.intersection(words)
    sample = column.sample(rows, 100)
    if _names_people(words) and np.mean([any(map(str.isdigit, text)) for text in sample]) > 0.9:
        return True
    if size > MOST_ROWS_PER_ID:
        return False
    if _is_named_as_id(words, kind) and (size < 2 or not _CATEGORIES.intersection(words)):
        return True
    if n_values < LEAST_VALUES or _TIMES.intersection(words):
        return False
    if kind == "number":
        return size < 2 and _counts_rows(column.take(np.sort(rows)))
    has_id_shape = sum(_ID_SHAPE.fullmatch(text) is not None for text in sample) > 0.9 * len(sample)
    return size < 2.5 or (has_id_shape and not _CATEGORIES.intersection(words))


def name_words(name: str) -> list[str]:
    """The words of a column's name in lower case: `PatientID` and `patientid` give patient and id."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = []
    for word in re.findall(r"[^\W\d_]+|#", spaced):
        stem = re.sub(r"(id|no|nr|num)$", "", word)
        words += [stem, "id"] if stem != word and stem in _INDIVIDUALS | _CATEGORIES else [word]
    return words or [""]


def is_named_as_category(name: str) -> bool:
    """Whether a column's name is that of a place, a product, a kind or a time, whose values are meant to recur."""
    return bool((_CATEGORIES | _TIMES).intersection(name_words(name)))


def _names_people(words: list[str]) -> bool:
    rest = [word for word in words if word not in _ID_WORDS | _NUMBER_WORDS]
    return words in (["id"], ["pid"], ["mrn"]) or (len(rest) == 1 and rest[0] in _PEOPLE)


def _is_named_as_id(words: list[str], kind: str) -> bool:
    if words[-1] in _ID_WORDS or words[0] in _ID_WORDS - {"key"} or words in (["nr"], ["#"]):
        return True
    if len(words) > 1 and words[-1] in _NUMBER_WORDS and words[-2] in _INDIVIDUALS | _CONTACTS:
        return True
    if kind == "number":
        return len(words) == 1 and words[0] in _THINGS
    return words[-1] in _CONTACTS or (len(words) == 1 and words[0] in _INDIVIDUALS)


def _counts_rows(column: Column) -> bool:
    """Whether these whole numbers lie so close together that a measurement would have repeated far more often."""
    if (values := _whole_numbers(column)) is None or len(distinct := np.unique(values)) < LEAST_VALUES:
        return False
    steps, n_repeats = np.diff(distinct), len(values) - len(distinct)
    if n_repeats == 0 and (steps == 1).all():
        return True
    by_chance = len(distinct) / (3 * np.median(steps))
    return bool(by_chance >= 15 and n_repeats <= by_chance / 10)
