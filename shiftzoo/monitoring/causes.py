"""Why and where a model errs on labelled new rows, from their signals and those of its source."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.randomness import stream
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.evaluation.headline import Headline
from shiftzoo.monitoring.disde import LEAST_ROWS, MOST_ROWS, Side, decompose
from shiftzoo.monitoring.errors import row_losses
from shiftzoo.monitoring.estimates import loss_trees
from shiftzoo.monitoring.observed import Observed, Sample, Signals
from shiftzoo.monitoring.region import failing_region
from shiftzoo.monitoring.source import Source

MOST_COLUMNS, MOST_FOR_A_PART = 100, 1000


class Causes:
    """It uses the columns that the model leans on most, less any that tell a row's domain or time."""

    def __init__(
        self,
        new: Observed,
        summaries: list[Summary],
        source: Source | None,
        metric: Headline,
        expected: set[str],
        reliance: dict[str, float],
    ) -> None:
        self._rows, self._metric = new.outcomes, metric
        usable = [
            (position, summary)
            for position, (summary, signal) in enumerate(zip(summaries, new.sample.signals, strict=True))
            if signal.size
            and summary["column"] not in expected
            and summary["kind"] != "date"
            and not summary.get("names_domain")
        ]
        self._columns = dict(sorted(usable, key=lambda it: -reliance.get(it[1]["column"], 0))[:MOST_COLUMNS])
        is_enough = source is not None and len(source.held_out or ()) >= LEAST_ROWS and self._columns
        self.source = source.held_out if source and is_enough else None
        """The source's held-out rows, if there are enough."""
        self.source_signals = source.signals if source else []
        self._excuse = (
            None if source is None or is_enough else f"--source has under {LEAST_ROWS} of the run's held-out rows"
        )

    def matrix(self, signals: Signals) -> Floats:
        """The columns' signals side by side."""
        return np.column_stack([signals[position] for position in self._columns]).astype(np.float64)

    def of(self, sample: Sample, is_part: bool = False) -> dict[str, Any]:
        """`why` and `region` for these labelled rows. One of several parts, such as a period, takes fewer rows."""
        sample = sample.take(np.flatnonzero(self._rows.weights[sample.positions] > 0))
        if not len(sample.positions) or not self._columns:
            return {"why": None, "region": None}
        if is_part:
            sample = sample.take(stream(0, "part").permutation(len(sample.positions))[:MOST_FOR_A_PART])
        rows = self._rows.take(sample.positions)
        losses, title = row_losses(rows, self._metric)
        return {
            "why": self._why(sample, losses, title, MOST_FOR_A_PART if is_part else MOST_ROWS),
            "region": self._region(sample, losses, title),
        }

    def _why(self, sample: Sample, losses: Floats, title: str, most: int) -> dict[str, Any] | None:
        if self.source is None:
            return None if self._excuse is None else {"withheld": self._excuse}
        if len(losses) < LEAST_ROWS:
            return {"withheld": f"there are under {LEAST_ROWS} labelled rows"}
        source, rows = self.source.take(counts := self.source.weights > 0), self._rows.take(sample.positions)
        before = Side(
            self.matrix(self.source_signals)[counts], row_losses(source, self._metric)[0], source.weights, source.units
        )
        now = Side(self.matrix(sample.signals), losses, rows.weights, rows.units)
        widths = [sample.signals[position][:1].size for position in self._columns]
        is_category = np.repeat([column["kind"] == "category" for column in self._columns.values()], widths).tolist()
        found = {"loss": title, **decompose(before, now, is_category, most)}
        return found if "total" in found else found | {"withheld": "too few of the new rows are like the source's"}

    def _region(self, sample: Sample, losses: Floats, title: str) -> dict[str, Any] | None:
        """With a source, where the loss most exceeds that of like source rows; and otherwise where it is greatest."""
        named = {
            position: column for position, column in self._columns.items() if column["kind"] in ("number", "category")
        }
        excess = losses - self._usual_losses(sample) if named else losses
        region = failing_region(named, sample.signals, excess, self._rows.take(sample.positions).units)
        if region is None:
            return None
        weights, inside = self._rows.weights[sample.positions], region.holds(sample.signals)
        found: dict[str, Any] = {"rule": region.rule, "loss": title, "share": float(inside.mean()), "in_source": None}
        for name, is_in in (("inside", inside), ("outside", ~inside)):
            rows = region.confirmed_on[is_in[region.confirmed_on]]
            found[name] = float(np.average(losses[rows], weights=weights[rows]))
        if self.source is not None and (weights := self.source.weights * region.holds(self.source_signals)).any():
            found["in_source"] = float(np.average(row_losses(self.source, self._metric)[0], weights=weights))
        is_worse = found["inside"] > found["outside" if found["in_source"] is None else "in_source"]
        return found if is_worse else None

    def _usual_losses(self, sample: Sample) -> Floats | float:
        """What shallow trees, fitted to the source rows' losses, expect for these rows."""
        return 0.0 if self.source is None else self._loss_model(self.matrix(sample.signals))

    @cached_property
    def _loss_model(self) -> Callable[[Floats], Floats]:
        assert self.source is not None
        losses = row_losses(self.source, self._metric)[0]
        return loss_trees(self.matrix(self.source_signals), losses, None, 40, num_leaves=4, min_data_in_leaf=30)
