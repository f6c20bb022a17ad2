"""Telling the columns that name a row or a subject, such as a patient, from those that describe one.

An id is no input: a model would learn it by heart, and a stored model would list its values.

A column is an id if its name says so (`patient_id`, `MRN`, `email`), if nearly every row has a code to itself, or if
its numbers count the rows. A column such as a shop or a zip code is a category instead: it has fewer than 10 values, or
a typical value has more than 50 rows, or more rows than the column has values. Three kinds are ids even so: e-mail
addresses, columns named after individuals (`patient`, `machine_id`), and columns whose name ends in "id" and whose rows
for each value share their target.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.kinds import kind_of, typical_size
from shiftzoo.data.io import numbers
from shiftzoo.data.io.cells import matches, with_nulls
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import Table

LEAST_NAMED, LEAST_VALUES = 10, 20
"""How many different values an id has at least, if its name says that it is one and if not."""
MOST_ROWS_PER_ID, MOST_ROWS_PER_CODE = 50, 20
"""Where the typical row shares its value with more rows, the column is a category unless it surely names individuals.
The second limit is for a column that has only its values' form to go by."""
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
    chick plant tree sensor doctor physician nurse teacher firm company""".split()
)
_INDIVIDUALS = _PEOPLE | _COUNTABLE | _THINGS
_CONTACTS = set("email mail phone telephone mobile name surname firstname lastname username address".split())
_CATEGORIES = set(
    """shop store branch site clinic hospital school zip zipcode postcode postal city town county district region state
    country station route product item sku brand model make type category class kind group department dept source
    status disposition diagnosis diag icd drug procedure occupation job treatment plan arm breed species""".split()
)
_TIMES = set("year yr month week day date hour minute second time timestamp period step age t".split())
_FRACTION = r"^[^A-Za-z]*\d[.,]\d*[1-9]\d*([eE][-+]?\d+)?\W*$"
_UNPADDED_WHOLE = r"^(0|[1-9]\d{0,8}|)$"
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_CODE = re.compile(r"[0-9a-f-]{24,}|[a-z]+[-_ ]?\d{3,}", re.IGNORECASE)
_OF_A_NAME = set("first last full given family middle maiden sur fore nick".split())


def candidates(table: Table, names: Sequence[str], rows: Ints) -> list[str]:
    """Those columns that hold many whole numbers or words in `rows`, as an id does."""
    sample = table.take(np.sort(stream(0, "ids").permutation(rows)[:SAMPLED_ROWS]))
    return [name for name in names if _may_be_id(Column(sample, name))]


def _may_be_id(column: Column) -> bool:
    if column.declared == "vector" or column.is_duration:
        return False
    if column.is_typed:
        values = _whole_numbers(column)
        return values is not None and len(np.unique(values)) >= LEAST_NAMED
    texts = column.cells.unique()
    if len(texts) < LEAST_NAMED:
        return False
    return name_words(column.name)[-1] == "id" or not matches(texts, _FRACTION).any()


def _whole_numbers(column: Column) -> Floats | None:
    """The values that are not missing, or None unless all of them are plain whole numbers."""
    values: Floats | None
    if column.is_typed:
        values = np.concatenate([numbers.to_floats(part.cells) for part in column.parts])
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


def is_id(column: Column, rows: Ints) -> bool:
    """Whether one of the `candidates` is an id, by its name and its values in `rows`."""
    rows = rows[~column.missing[rows]]
    if len(rows) < LEAST_NAMED:
        return False
    words, codes = name_words(column.name), column.codes[rows]
    n_values, size = len(np.unique(codes)), typical_size(codes)
    has_plain_name = not (_ID_WORDS | _NUMBER_WORDS | _INDIVIDUALS | _CONTACTS).intersection(words)
    if has_plain_name and size >= 2 and matches(column.cells.unique(), _UNPADDED_WHOLE).all():
        return False  # the commonest case, and quick to tell
    kind = kind_of(column, rows)
    if n_values < LEAST_NAMED or kind in ("date", "image"):
        return False
    if kind == "text":
        return _names_contacts(words)
    sample = column.sample(rows, 100)
    if _nearly_all(map(_ADDRESS.fullmatch, sample)):
        return True
    if _names_people(words) and _nearly_all(any(map(str.isdigit, text)) for text in sample):
        return True
    if _numbers_individuals(words) and n_values >= min(size, LEAST_VALUES):
        return True
    if size > min(n_values, MOST_ROWS_PER_ID):
        return False
    if _is_named_as_id(words, kind) and (size < 2 or not _CATEGORIES.intersection(words)):
        return True
    if n_values < LEAST_VALUES or _TIMES.intersection(words):
        return False
    if kind == "number":
        is_numbering = len(words) > 1 and words[-1] in ("no", "nr", "nbr", "#") and n_values == len(rows)
        return is_numbering or (size < 2 and _counts_rows(column.take(np.sort(rows))))
    is_code = size <= MOST_ROWS_PER_CODE and _nearly_all(map(_CODE.fullmatch, sample))
    return size < 2.5 or (is_code and not _CATEGORIES.intersection(words))


def _nearly_all(findings: Iterable[object]) -> bool:
    return bool(np.mean([bool(found) for found in findings]) > 0.9)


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


def is_named_as_time(name: str) -> bool:
    """Whether a column's name is that of a time or an age."""
    return bool(_TIMES.intersection(name_words(name)))


def _is_named_as_id(words: list[str], kind: str) -> bool:
    """Whether the name of a column of this `kind` could be an id's."""
    if words[-1] in _ID_WORDS or words[0] in _ID_WORDS - {"key"} or words in (["nr"], ["#"]):
        return True
    if len(words) > 1 and words[-1] in _NUMBER_WORDS and words[-2] in _INDIVIDUALS | _CONTACTS:
        return True
    if kind == "number":
        return len(words) == 1 and words[0] in _THINGS
    return _names_contacts(words) or (len(words) == 1 and words[0] in _INDIVIDUALS)


def _names_people(words: list[str]) -> bool:
    """Such as `subject` or `patient_no`, but not `num_person`, which counts them."""
    rest = [word for word in words if word not in _ID_WORDS | _NUMBER_WORDS]
    return words in (["id"], ["pid"], ["mrn"]) or (
        len(rest) == 1 and rest[0] in _PEOPLE and words[0] not in _NUMBER_WORDS
    )


def _numbers_individuals(words: list[str]) -> bool:
    """Such as `machine_id` or `account_no`."""
    return len(words) > 1 and words[-1] in _ID_WORDS | _NUMBER_WORDS - {"name", "code"} and words[-2] in _INDIVIDUALS


def _names_contacts(words: list[str]) -> bool:
    """Such as `phone` or `last_name`, but not `plan_name`."""
    if words[-1] == "name":
        return len(words) == 1 or words[-2] in _INDIVIDUALS | _OF_A_NAME
    return words[-1] in _CONTACTS and not _CATEGORIES.intersection(words)


def _counts_rows(column: Column) -> bool:
    """Whether these whole numbers lie so close together that a measurement would have repeated far more often."""
    values = _whole_numbers(column)
    if values is None:
        return False
    distinct = np.unique(values)
    if len(distinct) < LEAST_VALUES:
        return False
    steps, n_repeats = np.diff(distinct), len(values) - len(distinct)
    if n_repeats == 0 and (steps == 1).all():
        return True
    if (np.diff(values) > 0).all():  # counted in the file's order, perhaps in tens
        steps = steps / np.gcd.reduce(steps.clip(max=2**53).astype(np.int64))
    by_chance = len(distinct) / (3 * np.median(steps))
    return bool(by_chance >= 15 and n_repeats <= by_chance / 10)
