"""Which columns of new rows hold their labels, their groups and their time, and reading those."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, UNKNOWN, Dataset
from shiftzoo.data.datasets.table_splits import holds_dates, times_of
from shiftzoo.data.datasets.tables import PERIOD
from shiftzoo.data.encoding.categories import TRUTHS
from shiftzoo.data.encoding.gap_codes import gap_codes
from shiftzoo.data.encoding.labels import yes_or_no
from shiftzoo.data.encoding.weights import read_weights
from shiftzoo.data.io.column import Column, Mask, column_in
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import Table
from shiftzoo.options import RowOptions
from shiftzoo.predictors.base import Predictor


@dataclass(frozen=True)
class Roles:
    """The names of columns. Those that come from the run may be absent; those that the user `named` may not."""

    targets: list[str]
    domain: str
    time: str | None
    weight: str | None
    unit: str | None
    groupings: list[list[str]]
    """The fields of each grouping to report, with `y` for the class."""
    named: list[tuple[str, str]]
    """Each with its flag before it."""
    true_values: list[str] | None
    """The labels such as -999 that are known to be real, or None if all are."""

    @classmethod
    def of(cls, predictor: Predictor, options: RowOptions) -> "Roles":
        """As in the predictor's training, but for those that are given."""
        config, dataset = predictor.config, predictor.dataset
        target, domain, time = options.target, options.domain, options.time
        if target and dataset.label_names:
            raise UserError(f"This run predicts the columns {listing(dataset.label_names)}. Leave out --target.")
        trained = next((field for field in dataset.domain_fields if config.domain or not config.time), "domain")
        asked = [item.split(",") for item in options.report_by]
        if dataset.task != "classification" and any(LABEL in fields for fields in asked):
            raise UserError("--report_by names y, but this target has no classes. Leave y out.")
        stretch = PERIOD if config.time and not config.domain else None  # which is no column of the user's
        usual = [
            [domain or field if field == trained else field for field in each.groupby_fields if field != stretch]
            for each in dataset.groupings
        ]
        named = [(flag, name) for flag, name in (("target", target), ("domain", domain), ("time", time)) if name]
        return cls(
            dataset.label_names or [target or config.target or "target"],
            domain or trained,
            time or config.time,
            config.weight,
            dataset.unit_column,
            [[domain or trained], *(asked or usual)],
            named + [("report_by", field) for fields in asked for field in fields if field != LABEL],
            [*options.true_values, *config.true_values],
        )

    @property
    def fields(self) -> list[str]:
        """The columns that the rows are grouped by."""
        return list(dict.fromkeys(name for fields in self.groupings for name in fields if name != LABEL))

    def check(self, table: Table | None, labels_too: bool) -> None:
        """Refuse a table that lacks a column which the user named."""
        for flag, name in self.named:
            if flag == "target" and not labels_too:
                continue
            if table is None:
                raise UserError(f"--{flag} names a column, and these rows have none. Leave it out.")
            table.find(name, f"--{flag}")


def labels_in(table: Table | None, n_rows: int, roles: Roles, predictor: Predictor) -> tuple[Any, Mask]:
    """The labels as `Outcomes` holds them, with 0 where there is none; and which rows have one."""
    dataset, columns = predictor.dataset, [column_in(table, name) for name in roles.targets]
    present = list(filter(None, columns))
    if not present:
        shape = (n_rows, len(columns)) if dataset.label_names else n_rows
        return np.zeros(shape, float if dataset.task == "regression" else np.int64), np.zeros(n_rows, bool)
    if lacking := [name for name, column in zip(roles.targets, columns, strict=True) if column is None]:
        raise UserError(f"These rows lack the labels {listing(lacking)}. Add those columns; their cells may be empty.")
    if dataset.label_names:
        answers = np.stack(list(map(yes_or_no, present)), 1)
        return answers, np.asarray((answers != UNKNOWN).any(1))
    if dataset.target_scale is not None:
        values = present[0].numbers()
        if roles.true_values is not None:
            values = _without_gap_codes(values, dataset.target_scale.extent, roles.true_values)
        return np.nan_to_num(values), ~np.isnan(values)
    y = _classes(present[0], dataset, predictor.config.match_case)
    return y.clip(min=0), y != UNKNOWN


def _without_gap_codes(labels: Floats, training_extent: tuple[float, float], true_values: list[str]) -> Floats:
    """`labels` with NaN for a code such as -999, which must stand apart from the targets of training too."""
    low, high = training_extent
    codes = [code for code in gap_codes(np.append(labels, [low, high]), true_values) if not low <= code <= high]
    for code in codes:
        warn(
            f"The label {code:.12g} lies apart from the other targets, so its rows count as unlabelled. If it is real, "
            f"pass --true_values {code:.12g}."
        )
    return np.where(np.isin(labels, codes), np.nan, labels)


def _classes(column: Column, dataset: Dataset, match_case: bool) -> Any:
    names, (codes, texts) = dataset.fields[LABEL], column.distinct
    known = {level_key(name, match_case): k for k, name in enumerate(names)}
    if len(names) == 2 and all(len(truths & known.keys()) == 1 for truths in TRUTHS):  # yes is also 1 and true
        known |= {other: known[key] for truths in TRUTHS for key in truths & known.keys() for other in truths}
    exact = {name: k for k, name in enumerate(names)}
    y = np.array([exact.get(text, known.get(level_key(text, match_case), UNKNOWN)) for text in texts])[codes]
    fix = f"The model knows {listing(names)}. Mend the label or leave it empty; a new class needs a new model."
    column.refuse((y == UNKNOWN) & ~column.missing, "is not one of the model's classes", fix)
    return y


def weights_in(table: Table | None, n_rows: int, roles: Roles) -> Floats:
    """Each row's weight, which is 1 unless the run has `--weight` and the rows have that column."""
    if column := column_in(table, roles.weight):
        return read_weights(column, {})
    if roles.weight:
        warn(f"The run's rows were weighted by '{roles.weight}'. These have no such column, so they count alike.")
    return np.ones(n_rows)


def times_in(column: Column | None) -> tuple[Floats | None, bool]:
    """Each row's time, with NaN for a gap, or None if no row has one; and whether the times are dates."""
    if column is None or column.missing.all():
        return None, False
    times, known = np.full(len(column.missing), np.nan), np.flatnonzero(~column.missing)
    times[known] = times_of(column.take(known) if column.missing.any() else column)[0]
    return times, holds_dates(column)
