"""Columns of numbers, dates and vectors.

Their values are standardized, and clipped at 8 standard deviations or at the furthest in training, so that none can
blow up a model. A gap stays NaN, and gets a flag if any training row has one. Durations are seconds.
"""

import dataclasses
import math
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.encoding.gap_codes import USUAL_CODES, gap_codes
from shiftzoo.data.encoding.odd_values import FAR, OddValues
from shiftzoo.data.io import dates
from shiftzoo.data.io.calendars import Calendar
from shiftzoo.data.io.column import Column
from shiftzoo.data.settings import DataSettings

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
"""In days. A date's place in a cycle is an input if the training rows span the whole cycle."""
REACH = 8.0
"""In standard deviations. A value that is further out than this, and than any in training, is clipped."""
FARTHEST = 1e4
"""Where a column that has no `limits` is clipped."""


@dataclass(frozen=True, kw_only=True)
class Numbers(Encoding):
    """The standardized value, then a flag for a gap, and then a flag for each of the codes that are `flagged`."""

    kind = "number"
    usual_codes: ClassVar[Any] = USUAL_CODES

    mean: Any = 0.0
    std: Any = 0.0
    """It is 0 for a column that never varied in training."""
    limits: list[Any] | None = None
    """The least and the greatest standardized value that a model gets."""
    flag_missing: bool = False
    also_missing: list[float] = field(default_factory=list)
    """The codes that stood for a gap in training."""
    flagged: list[float] = field(default_factory=list)
    """The same codes, if there were several kinds of gap."""
    far_codes_are_gaps: bool = False
    """Whether the `usual_codes` beyond its limits are gaps too."""
    cycles: list[str] = field(default_factory=list)
    """For dates, those of `CYCLES` whose sine and cosine are its last inputs."""

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        """The mean, the spread and the gaps of the rows `train`."""
        return cls(column=column.name)._fitted(column, train, config)

    def _fitted(self, column: Column, train: Ints, config: DataSettings) -> Self:
        are_dates, values = isinstance(self, Dates), self._as_written(column, _or_categorical(column))[train]
        seen = values[~np.isnan(values)]
        codes = gap_codes(seen, config.true_values, are_dates) if config.judges_columns else []
        flagged = codes if len(seen) < len(train) or len(codes) > 1 else []
        if codes:
            shown = listing(map(self.code_text, codes))
            fix = "" if are_dates else " If it is a real value, name it in --true_values."
            warn(
                f"Column '{column.name}': {shown} stands apart from its other values, so it is read as a gap, with a "
                f"flag.{fix}"
            )
            seen = seen[~np.isin(seen, codes)]
        varies, clips = len(seen) > 0 and np.ptp(seen) > 0, not config.by_first_rules
        usual = without_extremes(seen) if clips and varies else seen
        mean, std = (float(usual.mean()), float(usual.std())) if varies else (0.0, 0.0)
        return replace(
            self,
            mean=mean,
            std=std,
            limits=_limits(usual, mean, std) if clips and varies else None,
            flag_missing=0 < len(seen) < len(train),
            also_missing=codes,
            flagged=flagged,
            far_codes_are_gaps=config.judges_columns,
            cycles=_cycles_in(seen) if are_dates else [],
        )

    @cached_property
    def input_names(self) -> list[str]:
        name = self.column
        values = [f"{name}[{i}]" for i in range(len(self.mean))] if np.ndim(self.mean) else [name]
        flags = [f"{name} is missing"] if self.flag_missing else []
        flags += [f"{name} is {self.code_text(code)}" for code in self.flagged]
        return [*values, *flags, *_wave_names(name, self.cycles)]

    def code_text(self, code: float) -> str:
        """A code for a gap as people write it."""
        return f"{code:.12g}"

    def shown(self, standardized: float) -> Any:
        """The value that a standardized one stands for, less the digits that float32 has made up."""
        if not self.std:  # a column of one value, such as a tick, which only its gaps tell apart
            return "present"
        places = 5 - math.floor(math.log10(self.std * max(0.1, abs(float(standardized)))))
        return round(float(self.mean + self.std * float(standardized)), places) + 0.0  # which is never -0

    def codes_for_gaps(self) -> list[float]:
        """The values that count as gaps: those of training, and the usual ones that lie beyond its limits."""
        if not (self.far_codes_are_gaps and self.limits):
            return self.also_missing
        low, high = (self.mean + self.std * limit for limit in self.limits)
        margin = 1e-6 * (high - low)  # a limit may be a value of training, less some rounding
        far = [float(code) for code in self.usual_codes if not low - margin <= code <= high + margin]
        return list(dict.fromkeys([*self.also_missing, *far]))

    def values(self, column: Column) -> Floats:
        """The column in its own units, with NaN for every kind of gap."""
        values = self._as_written(column)
        return np.where(np.isin(values, self.codes_for_gaps()), np.nan, values)

    def inputs(self, column: Column, odd: OddValues) -> Floats:
        """Rows x inputs, with NaN for a gap and not yet clipped. It adds what is unusual to `odd`."""
        values, infinite = self._matrix(column)
        own_flags = [values[:, 0] == code for code in self.flagged]
        is_code = np.isin(values, self.codes_for_gaps())
        codes = values[is_code]
        values[np.isinf(values) | is_code] = np.nan
        # A column that never varied in training taught the model nothing, so it must not act on other rows either.
        std = np.where(self.std, self.std, np.inf)
        unclipped, gaps = (values - self.mean) / std, np.isnan(values).all(1)
        low, high = 2 * np.array(self.limits or [0, 0])  # training may have had such spikes
        is_far = ((unclipped < np.minimum(low, -FAR)) | (unclipped > np.maximum(high, FAR))).any(1)
        if is_far.any() and not odd.n_far:
            odd.first_far = column.cells[int(is_far.argmax())].as_py()[:60]
        odd.n_far += int(is_far.sum())
        if infinite.any() and not odd.n_infinite:
            odd.first_infinite = column.table.where(int(infinite.argmax()))
        odd.n_infinite += int(infinite.sum())
        if np.any(self.std) and not self.flag_missing:
            odd.n_gaps += int((gaps & ~infinite).sum())
            odd.gap_codes.update(map(self.code_text, np.unique(codes).tolist()))
        flag = [gaps] if self.flag_missing else []
        return np.column_stack([unclipped.clip(-1e18, 1e18), *flag, *own_flags, *waves(values[:, 0], self.cycles)])

    def typed(self, standardized: Floats) -> Floats:
        """What `inputs` gives for values that are `standardized` already. A gap is NaN, and has no code."""
        flags = [np.isnan(standardized)] if self.flag_missing else []
        flags += [np.zeros(len(standardized))] * len(self.flagged)
        return np.column_stack([standardized, *flags, *waves(self.mean + self.std * standardized, self.cycles)])

    def _as_written(self, column: Column, alternative: str = "") -> Floats:
        return column.numbers(alternative, allow_infinite=True)

    def _matrix(self, column: Column) -> tuple[Floats, Any]:
        """Rows x values, and a mask of the rows that are infinite."""
        return self._as_written(column)[:, None], column.infinite


@dataclass(frozen=True, kw_only=True)
class Dates(Numbers):
    """The time as a number of days, and its place in the day, the week and the year."""

    kind = "date"
    usual_codes = dates.PLACEHOLDERS

    calendar: dict[str, Any] = field(default_factory=dict)
    """The fields of the `Calendar` that gives its dates their century and their clock."""

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        return cls(column=column.name, calendar=_calendar_of(column, train, config))._fitted(column, train, config)

    def code_text(self, code: float) -> str:
        return dates.written(code)

    def shown(self, standardized: float) -> Any:
        if not self.std:
            return super().shown(standardized)
        day, minute = divmod(math.floor(self.days(np.array(standardized)) * 1440), 1440)
        needs_clock = self.std < 3 and minute > 0
        return dates.written(day) + (f" {minute // 60:02}:{minute % 60:02}" if needs_clock else "")

    def days(self, standardized: Floats) -> Floats:
        """The times that `standardized` ones stand for, and a little later, so that float32 never rounds one down."""
        values = standardized.astype(np.float64)
        return np.asarray(self.mean + self.std * (values + 2e-7 * np.abs(values)) + 1e-8)

    def _as_written(self, column: Column, alternative: str = "") -> Floats:
        return column.dates(Calendar(**self.calendar), alternative)


class Vectors(Numbers):
    """An input for each element. `mean`, `std` and each of the `limits` are lists."""

    kind = "vector"

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        width = 1 + int(np.bincount(column.vector_lengths[train])[1:].argmax())
        seen = np.ma.masked_invalid(column.vectors(width)[train])
        varies = (seen.max(0) > seen.min(0)).filled(False)
        mean, std = (np.where(varies, moment.filled(0), 0).tolist() for moment in (seen.mean(0), seen.std(0)))
        limits = None if config.by_first_rules else _limits(seen, mean, std)
        has_gaps = bool(np.ma.getmaskarray(seen).all(1).any())
        return cls(column=column.name, mean=mean, std=std, limits=limits, flag_missing=has_gaps)

    def _matrix(self, column: Column) -> tuple[Floats, Any]:
        values = column.vectors(len(self.mean))
        return values, np.isinf(values).any(1)


@dataclass(frozen=True, kw_only=True)
class Season(Encoding):
    """A date without its running time: only its place in the day, the week and the year. Its fields are a date's."""

    kind = "season"

    cycles: list[str]
    calendar: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def fit(cls, column: Column, train: Ints, config: DataSettings) -> Self:
        """The cycles that the rows `train` span."""
        calendar = _calendar_of(column, train, config)
        days = column.dates(Calendar(**calendar), _or_categorical(column))[train]
        return cls(column=column.name, cycles=_cycles_in(days[~np.isnan(days)]), calendar=calendar)

    @cached_property
    def input_names(self) -> list[str]:
        return _wave_names(self.column, self.cycles)

    def inputs(self, column: Column, odd: OddValues) -> Floats:
        """Rows x inputs."""
        return np.column_stack(waves(column.dates(Calendar(**self.calendar)), self.cycles))


def without_extremes(values: Floats) -> Floats:
    """All of `values`, unless a few are so far out that the others would look alike once standardized."""
    low, high = np.percentile(values[:: 1 + len(values) // 20_000], [5, 95])
    if not 0 < 1000 * (high - low) < values.std():
        return values
    return values.compress(np.abs(values - (low + high) / 2) <= 100 * (high - low))


def _limits(values: Any, mean: Any, std: Any) -> list[Any]:
    low, high = (np.ma.filled((end - mean) / np.where(std, std, np.inf), 0) for end in (values.min(0), values.max(0)))
    return [np.minimum(low, -REACH).tolist(), np.maximum(high, REACH).tolist()]


def _or_categorical(column: Column) -> str:
    return f" or --categorical {shlex.quote(column.name)}"


def _calendar_of(column: Column, train: Ints, config: DataSettings) -> dict[str, Any]:
    if not config.judges_columns:
        return {}
    calendar = column.calendar(train)
    return dataclasses.asdict(calendar) | {"years": list(calendar.years)}


def _cycles_in(days: Floats) -> list[str]:
    span = np.ptp(days) if len(days) else 0
    return [name for name, length in CYCLES.items() if span >= length and np.ptp(days % length) > 0]


def waves(days: Floats, cycles: list[str]) -> list[Floats]:
    """The sine and the cosine of these times' place in each of the `cycles`."""
    return [wave(2 * np.pi * days / CYCLES[name]) for name in cycles for wave in (np.sin, np.cos)]


def _wave_names(name: str, cycles: list[str]) -> list[str]:
    return [f"{name}, {wave} of the {cycle}" for cycle in cycles for wave in ("sine", "cosine")]
