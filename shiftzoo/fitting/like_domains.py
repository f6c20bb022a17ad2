"""For data that names neither, the input columns that look like a domain or a time.

A time is a date, or is named like one, but not after a birth or the like. A domain is named like a place, or is a
column of three or more categories whose rows come in one block each. Its typical value has at least 10 rows.
"""

import numpy as np

from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.ids import name_words
from shiftzoo.data.encoding.kinds import typical_size
from shiftzoo.data.encoding.signals import has_signal
from shiftzoo.data.encoding.typed import TypedColumns

PLACES = set(
    """domain site hospital clinic center centre facility institution lab laboratory school village town city county
    district region zone territory state province country market store shop branch station plant factory farm scanner
    batch cohort study""".split()
)
TIMES = {"year", "yr", "period", "wave", "timestamp"}
_OF_A_CODE = {"id", "no", "name", "code", "number"}
_OF_AN_AGE = {"birth", "born", "dob", "built", "model"}


def like_domains(dataset: Dataset) -> dict[str, list[str]]:
    """The names of those that look like a `domain`, and like a `time`."""
    found: dict[str, list[str]] = {"domain": [], "time": []}
    train = dataset.splits["train"]
    if dataset.domain_fields or dataset.times is not None or not isinstance(train.store, TypedColumns):
        return found
    for i, fitted in enumerate(train.store.layout.columns):
        words = [word for word in name_words(fitted.column) if word not in _OF_A_CODE] or [""]
        is_named = words[-1] in PLACES | TIMES
        may_be_one = fitted.kind in ("date", "category") or (fitted.kind == "number" and is_named)
        if not may_be_one or not has_signal(fitted) or _OF_AN_AGE.intersection(words):
            continue
        values = train.store.column(i)[train.x, 0]
        values = values[values >= 0] if fitted.kind == "category" else values[~np.isnan(values)]
        codes = np.unique(values, return_inverse=True)[1]
        n_values = codes.max() + 1
        is_time = fitted.kind == "date" or (fitted.kind == "number" and words[-1] in TIMES)
        is_place = is_named and n_values >= (2 if len(words) == 1 else 4)  # which a smoking_state is not
        is_in_blocks = n_values >= 3 and np.count_nonzero(np.diff(codes)) == n_values - 1
        if is_time and n_values >= 3:
            found["time"].append(fitted.column)
        elif (is_place or is_in_blocks) and typical_size(codes) >= 10:
            found["domain"].append(fitted.column)
    return found
