"""`shiftzoo evaluate`: everything that can be said of a run on some new rows, as plain data."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.io.table import match
from shiftzoo.diagnostics.causes import Causes
from shiftzoo.diagnostics.disde import LEAST_ROWS
from shiftzoo.diagnostics.drift import drift_of
from shiftzoo.diagnostics.errors import errors_of
from shiftzoo.diagnostics.estimates import LEAST_HELD_OUT, MEASURED_ERRORS, Estimator, estimated_metric
from shiftzoo.diagnostics.inquiry import Inquiry
from shiftzoo.diagnostics.observed import Sample, observe
from shiftzoo.diagnostics.periods import periods_of
from shiftzoo.diagnostics.source import trained_on
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import with_intervals
from shiftzoo.evaluation.outcomes import Levels
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reliance import stored_reliance
from shiftzoo.predictors.wrapper import innermost

Found = dict[str, Any]

BESIDE_THE_HEADLINE = {
    "classification": ("accuracy", "balanced_accuracy", "auroc", "brier"),
    "multilabel": ("accuracy", "auroc", "brier"),
    "regression": ("rmse", "mae", "r2"),
}
MOST_RANKED_CELLS, LATEST_ROWS = 5_000_000, 50


def headline_of(predictor: Predictor, metric: str | None = None) -> Headline:
    """`metric`, or else the one that the run was chosen by, with RMSE for MSE."""
    task = predictor.dataset.task
    if metric is not None:
        return Headline.named(metric, task)
    own = Headline.of_column(predictor.settings.get("val_metric") or "", task) or Headline.named(None, task)
    return Headline("rmse", own.worst_group) if own.metric == "mse" else own


class Evaluation:
    """Reads the rows of an `inquiry`. `found` has the results, as docs/evaluate.md lists them."""

    def __init__(self, inquiry: Inquiry, metric: str | None = None) -> None:
        self.inquiry, self.predictor = inquiry, inquiry.predictor
        self.metric = Headline(headline_of(self.predictor, metric).metric, False)
        self.source, self.reference = inquiry.source_and_reference()
        self.new = observe(self.predictor, inquiry.chunks(), inquiry.roles, self.reference.summaries)
        self.rows, self.summaries = self.new.outcomes, self.reference.summaries or []
        self.labelled = self.rows if self.new.is_labelled.all() else self.rows.take(self.new.is_labelled)
        self.is_blind = calibrated_part(self.predictor) is not self.predictor
        """Whether it was adapted without labels, so that its held-out rows speak of another model."""
        roles, columns = inquiry.roles, [it["column"] for it in self.summaries]
        self.expected = {found for it in (roles.domain, roles.time) if it and (found := match(it, columns))}
        """The inputs that say where or when a row is from."""
        usable = None if self.is_blind else self.source
        self.causes = Causes(self.new, self.summaries, usable, self.metric, self.expected, self.reliance)

    def found(self) -> Found:
        """The results for all rows, for each group and for each period."""
        whole, held_out = np.zeros(len(self.rows), np.int64), self.reference.held_out
        (overall,), drift, periods = self._scored(whole, 1), self._drift(self.new.sample), list(self._periods())
        return {
            "run": str(self.inquiry.run),
            "input": self.inquiry.name,
            "source": self.inquiry.source_name,
            "metric": self.metric.title,
            "higher_is_better": self.metric.higher_is_better,
            **overall,
            "held_out": held_out and self._held_out(),
            "estimator": self._estimator and self._about_estimator(self._estimator),
            "other_scores": list(self._other_scores()),
            "groups": list(self._groups()),
            **(errors_of(self.labelled) if self.labelled.weights.any() else {}),
            **self.causes.of(self.new.labelled_sample),
            "drift": drift,
            "drifted": list(dict.fromkeys([*(it["column"] for it in drift if it["drifted"]), *self._latest_drift()])),
            "sampled_rows": len(self.new.sample.positions),
            "periods": periods,
            "notes": list(self._notes()),
        }

    @cached_property
    def reliance(self) -> dict[str, float]:
        """How much the model leans on each column, unless it takes more than a row's inputs."""
        if not self.summaries or getattr(getattr(innermost(self.predictor), "model", None), "informed", False):
            return {}
        return stored_reliance(calibrated_part(self.predictor), self.summaries, self.new.rows)

    def _scored(self, g: Ints, n_groups: int) -> list[Found]:
        """For each group: its `rows`, how many are `labelled`, their `score` with its interval, and an `estimate`."""
        of_labelled, scores = g[self.new.is_labelled], np.full((3, n_groups), np.nan)
        if len(self.labelled):
            scores = with_intervals(self.labelled, self.metric, of_labelled, n_groups)
        counted = {"rows": g, "labelled": of_labelled}
        columns: dict[str, Any] = {name: np.bincount(it, minlength=n_groups) for name, it in counted.items()}
        columns |= dict(zip(("score", "low", "high", "estimate"), [*scores, self._estimates(g, n_groups)], strict=True))
        return [{name: it[k].item() for name, it in columns.items()} for k in range(n_groups)]

    def _held_out(self) -> Found:
        rows = self.reference.held_out
        assert rows is not None
        score, low, high = with_intervals(rows, self.metric, np.zeros(len(rows), np.int64), 1)[:, 0].tolist()
        is_adapted = isinstance(calibrated_part(self.predictor), AdaptedPredictor)
        return {
            "of": "new labels" if is_adapted else "source",
            "rows": len(rows),
            "score": score,
            "low": low,
            "high": high,
        }

    def _other_scores(self) -> Iterator[Found]:
        task, whole = self.predictor.dataset.task, np.zeros(len(self.labelled), np.int64)
        for metric in (Headline.named(name, task) for name in BESIDE_THE_HEADLINE[task] if len(self.labelled)):
            if metric != self.metric and not (
                metric.metric == "auroc" and self.labelled.values.size > MOST_RANKED_CELLS
            ):
                score, low, high = with_intervals(self.labelled, metric, whole, 1)[:, 0].tolist()
                before = self.reference.held_out and self.reference.held_out.score(metric)
                yield {"metric": metric.title, "score": score, "low": low, "high": high, "held_out": before}

    def _groups(self) -> Iterator[Found]:
        by_class = not self.metric.score.needs_classes and len(self.labelled)
        for fields in dict.fromkeys(tuple(it for it in each if by_class or it != LABEL) for each in self.new.groupings):
            g, names = self.rows.groups(fields)
            if LABEL in fields:  # a row with no label is in none of these groups
                g = np.where(self.new.is_labelled, g, len(names))
            if fields and (len(names) > 1 or LABEL not in fields):
                for name, scored in zip(names, self._scored(g, len(names) + 1), strict=False):
                    if scored["rows"]:
                        yield {"group": name, **scored} | ({"estimate": np.nan} if LABEL in fields else {})

    @cached_property
    def _estimator(self) -> Estimator | None:
        held_out, inputs = self.reference.held_out, None
        if self.new.is_labelled.all() or self.is_blind or held_out is None or len(held_out) < LEAST_HELD_OUT:
            return None
        if self.causes.source is not None and self.predictor.dataset.task == "regression":
            held_out, inputs = self.causes.source, self.causes.matrix(self.causes.source_signals)
        return Estimator(held_out, estimated_metric(self.metric, self.predictor.dataset.task), inputs)

    def _estimates(self, g: Ints, n_groups: int) -> Floats:
        if self._estimator is None:
            return np.full(n_groups, np.nan)
        if self._estimator.method != "DLE":
            return self._estimator(self.rows, g, n_groups)
        sample = self.new.sample
        inputs = None if self.causes.source is None else self.causes.matrix(sample.signals)
        return self._estimator(self.rows.take(sample.positions), g[sample.positions], n_groups, inputs)

    @staticmethod
    def _about_estimator(estimator: Estimator) -> Found:
        usual, worst = MEASURED_ERRORS.get(estimator.metric.metric, (None, None))
        return {
            "method": estimator.method,
            "metric": estimator.metric.title,
            "held_out": estimator.held_out.score(estimator.metric),
            "usual_error": usual,
            "worst_error": worst,
            "error_is_factor": estimator.method == "DLE",
        }

    def _drift(self, sample: Sample) -> list[Found]:
        """The columns that drifted first, and then by how much the model leans on them."""
        units = None if self.rows.units is None else self.rows.units[sample.positions]
        columns = drift_of(self.summaries, sample.signals, units, self.new.unseen, self.expected)
        columns = [it | {"reliance": self.reliance.get(it["column"])} for it in columns]
        return sorted(columns, key=lambda it: (not it["drifted"], -(it["reliance"] or 0), -it["size"]))

    @cached_property
    def _period_levels(self) -> Levels:
        """A row without a time has the number after the last period's."""
        if (times := self.new.times) is None:
            return np.zeros(len(self.rows), np.int64), []
        codes, names = periods_of(times[has_time := ~np.isnan(times)], self.new.times_are_dates)
        g = np.full(len(times), len(names))
        g[has_time] = codes
        return g, names

    def _periods(self) -> Iterator[Found]:
        g, names = self._period_levels
        for k, (name, scored) in enumerate(zip(names, self._scored(g, len(names) + 1) if names else [], strict=False)):
            sample, labelled = (it.take(g[it.positions] == k) for it in (self.new.sample, self.new.labelled_sample))
            rows = self.rows.take((g == k) & self.new.is_labelled)
            drifted = [it for it in self._drift(sample) if it["drifted"]]
            found = {"period": name, **scored, "drifted": [it["column"] for it in drifted], "drift": drifted}
            yield found | (errors_of(rows) if rows.weights.any() else {}) | self.causes.of(labelled, is_part=True)

    def _latest_drift(self) -> list[str]:
        """The columns that drifted in the last period after training, or in as many as have enough rows."""
        (g, names), sample = self._period_levels, self.new.sample
        if self.new.times is None:
            return []
        if self.reference.last_time is not None and self.inquiry.roles.time == self.predictor.config.time:
            sample = sample.take(self.new.times[sample.positions] > self.reference.last_time)
        sample = sample.take(g[sample.positions] < len(names))
        if not len(periods := g[sample.positions]):
            return []
        firsts = dict.fromkeys([periods.max(), np.sort(periods)[-LATEST_ROWS:][0]])
        return [it["column"] for first in firsts for it in self._drift(sample.take(periods >= first)) if it["drifted"]]

    def _notes(self) -> Iterator[str]:
        """What was not done, and what makes the figures less than they seem."""
        reference, n_labelled, n = self.reference, len(self.labelled), len(self.rows)
        if not n_labelled and self.inquiry.is_of_image_folder:
            yield "No image is in a folder that is named as a class. For scores, give the folder that holds those."
        elif not n_labelled:
            names = listing(f"'{it}'" for it in self.inquiry.roles.targets)
            yield f"No row has a label in {names}. If the labels are in another column, name it with --target."
        elif n_labelled < n:
            yield f"{n - n_labelled:,} rows have no label. The scores are of the others, which may not be typical."
        if self.new.times is not None and (n_untimed := np.isnan(self.new.times).sum()):
            yield f"{n_untimed:,} rows have no time, and are in no period."
        if (
            self.new.digests is not None
            and (known := trained_on(reference, self.new.digests[self.new.is_labelled])).any()
        ):
            yield f"The model learned from {known.sum():,} of the labelled rows, so the scores flatter it."
        if self.is_blind:
            yield (
                "This run was adapted without labels. The held-out score is that of the model before, and neither an "
                "estimate nor the causes of a change can be given. For those, evaluate the original run."
            )
        elif n_labelled < n and self._estimator is None:
            yield (
                f"The run has kept under {LEAST_HELD_OUT} held-out predictions, too few to estimate a score without "
                "labels. Train it again with more validation rows, or adapt it."
            )
        elif n_labelled and len(reference.held_out or ()) >= LEAST_ROWS and self.causes.source is None:
            is_adapted = isinstance(self.predictor, AdaptedPredictor)
            if self.source is None or is_adapted:
                data = "the labelled rows that it was adapted with" if is_adapted else "the data that it was trained on"
                yield f"To split a change in the score into its causes, pass --source with {data}."
        if reference.summaries is None:
            yield "The run has stored no summary of its inputs, so drift is not judged. Pass --source with its data."
        elif any(it.get("is_rough") for it in reference.summaries):
            yield (
                "The run has stored no summary of its columns, so drift is judged by their means, gaps and new "
                "categories alone, and not in text or vectors. For the rest, pass --source with its data."
            )
