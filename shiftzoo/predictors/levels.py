"""Reading the groups of new rows as a run read those of its training rows."""

import numpy as np

from shiftzoo.core.errors import UserError
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.table import match
from shiftzoo.evaluation.outcomes import Levels
from shiftzoo.predictors.base import Predictor

MOST_LEVELS = 20_000


def levels_in(column: Column, predictor: Predictor) -> Levels:
    """A column that the rows are grouped by. A row with an empty cell is in the group `(missing)`."""
    config = predictor.config
    if config.domain_bands and config.domain and match(config.domain, [column.name]):
        names, values = predictor.dataset.fields[config.domain], column.numbers()
        bands = np.searchsorted([float(name.removeprefix("from ")) for name in names[1:]], values, "right")
        return np.where(np.isnan(values), len(names), bands), [*names, "(missing)"]
    if len(column.distinct[1]) > MOST_LEVELS:
        raise UserError(f"Column '{column.name}' has over {MOST_LEVELS:,} values, so it forms no groups. Name another.")
    codes, names = column.levels(config.match_case)
    return codes, [name or "(missing)" for name in names]
