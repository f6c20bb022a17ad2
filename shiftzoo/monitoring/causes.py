"""Why and where a model errs on labelled new rows, from their signals and those of its source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from shiftzoo.core.arrays import Floats, binary_unit
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.evaluation.errors import row_losses
from shiftzoo.evaluation.headline import Headline
from shiftzoo.monitoring.disde import LEAST_ROWS, MOST_ROWS, Decomposition, Side, decompose
from shiftzoo.monitoring.observed import Sample
from shiftzoo.monitoring.region import Condition, Region, failing_region
from shiftzoo.predictors.boosting import REPEATABLE_TREES, lightgbm_module

MOST_COLUMNS, MOST_FOR_A_PART = 100, 1000

Why = Decomposition | Literal["few source rows", "few labels"] | None
"""The causes of a change in the loss, or what is lacking to find them. It is None without a source."""


@dataclass(frozen=True)
class Failure:
    """The `share` of the rows that meets the `conditions`, and the mean loss of those, in the source too."""

    conditions: list[Condition]
    share: float
    in_source: float | None
    inside: float
    outside: float


class Causes:
    """Explains the losses of samples of the new rows, such as `sample`.

    It uses the columns that the model leans on most, less any that tell a row's domain or time.
    """

    def __init__(
        self,
        sample: Sample,
        summaries: list[Summary],
        source: Sample | None,
        has_source: bool,
        metric: Headline,
        reliance: Mapping[str, float | None],
    ) -> None:
        usable = [k for k, summary in enumerate(summaries) if sample.signals[k].size and not summary.expects_new_values]
        usable.sort(key=lambda k: -(reliance.get(summaries[k].column) or 0))
        self._columns = {k: summaries[k] for k in usable[:MOST_COLUMNS]}
        self._metric, self._was_given_source = metric, has_source
        self.source = source if usable and len(source or ()) >= LEAST_ROWS else None
        """The source's held-out rows, if there are enough."""
        self._source_has_losses = self.source is None or self._has_losses(self.source)

    def matrix(self, sample: Sample) -> Floats:
        """The columns' signals side by side."""
        return np.column_stack([sample.signals[position] for position in self._columns]).astype(np.float64)

    def of(self, sample: Sample, is_part: bool, splits: bool) -> tuple[Why, Failure | None]:
        """Where it errs on these labelled rows, and if it `splits` the loss, why. A part takes fewer rows."""
        sample = _counted(sample)
        if not sample or not self._columns or not (self._has_losses(sample) and self._source_has_losses):
            return None, None
        if is_part:
            sample = sample.take(stream(0, "part").permutation(len(sample))[:MOST_FOR_A_PART])
        return self._why(sample, MOST_FOR_A_PART if is_part else MOST_ROWS) if splits else None, self._failure(sample)

    def _losses(self, sample: Sample) -> Floats:
        return row_losses(sample.outcomes, self._metric)

    def _has_losses(self, sample: Sample) -> bool:
        """A deviance is undefined for a negative label or prediction."""
        return not np.isnan(self._losses(sample)).any()

    def _why(self, sample: Sample, most_rows: int) -> Why:
        if self.source is None:
            return "few source rows" if self._was_given_source else None
        if len(sample) < LEAST_ROWS:
            return "few labels"
        before, now = (
            Side(self.matrix(side), self._losses(side), side.outcomes.weights, side.outcomes.units)
            for side in (_counted(self.source), sample)
        )
        widths = [sample.signals[position][:1].size for position in self._columns]
        is_category = np.repeat([column.kind == "category" for column in self._columns.values()], widths).tolist()
        return decompose(before, now, is_category, most_rows)

    def _failure(self, sample: Sample) -> Failure | None:
        """With a source, where the loss most exceeds that of like source rows; and otherwise where it is greatest."""
        named = {
            position: column for position, column in self._columns.items() if column.kind in ("number", "category")
        }
        usual = self._usual_losses(self.matrix(sample)) if self.source and named else 0
        excess, weights = self._losses(sample) - usual, sample.outcomes.weights
        counted = weights / weights.mean() * (excess - np.average(excess, weights=weights))
        region = failing_region(named, sample.signals, counted, sample.outcomes.unit_numbers)
        if region is None:
            return None
        inside, outside = self._inside_and_outside(region, sample.take(region.confirmed_on))
        in_source, rest_of_source = self._inside_and_outside(region, self.source) if self.source else (None, None)
        if in_source is None:
            stands_out = inside > outside
        else:
            stands_out = inside - in_source > (0 if rest_of_source is None else max(0, outside - rest_of_source))
        if not stands_out:
            return None
        return Failure(region.conditions, region.holds(sample.signals).mean(), in_source, inside, outside)

    def _inside_and_outside(self, region: Region, sample: Sample) -> list[Any]:
        """The mean loss of the rows in the region and of the others, or None where there are none."""
        is_inside, losses = region.holds(sample.signals), self._losses(sample)
        sides = (sample.outcomes.weights * side for side in (is_inside, ~is_inside))
        return [np.average(losses, weights=weights) if weights.any() else None for weights in sides]

    @cached_property
    def _usual_losses(self) -> Callable[[Floats], Floats]:
        """Shallow trees that are fitted to the source rows' losses."""
        assert self.source is not None
        lightgbm, losses = lightgbm_module(), self._losses(self.source)
        unit = binary_unit(losses)  # LightGBM holds its targets in float32
        rows = lightgbm.Dataset(self.matrix(self.source), losses / unit, weight=self.source.outcomes.weights)
        trees = lightgbm.train({"num_leaves": 4, "min_data_in_leaf": 30} | REPEATABLE_TREES, rows, 40)
        return lambda x: unit * np.asarray(trees.predict(x))


def _counted(sample: Sample) -> Sample:
    """Its rows that have some weight."""
    return sample.take(sample.outcomes.weights > 0)
