"""Adapting a predictor with labels: the checks, the adjustment, its threshold, and the gain to expect.

Rows that the model learned from are refused, but for as many as chance explains where different cases can have equal
rows. A run without `reference.safetensors` can tell only with `--source`, and warns otherwise.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from shiftzoo.adaptation.adjustments import CrossFitted, cross_fitted, family_of
from shiftzoo.adaptation.new_normal import reference_after
from shiftzoo.config import Config
from shiftzoo.core.arrays import Ints, as_arrays
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.io.column import Column, column_in
from shiftzoo.data.io.table import Table, match
from shiftzoo.evaluation.decision_rule import DecisionRule
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import LEAST_RESAMPLED, resampled_scores, widened
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.evaluation.sandwich import LEAST_UNITS
from shiftzoo.evaluation.validation import (
    FAR,
    LEAST_PROBABILITY,
    class_recalls,
    has_ratio,
    level_of,
)
from shiftzoo.monitoring.driver import headline_of
from shiftzoo.monitoring.learned import trained_on
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.source import Source
from shiftzoo.predictors.adapted import AdaptedPredictor, Adjustment, Terms, is_by_factors
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference
from shiftzoo.runs.record import Setup
from shiftzoo.runs.settings import ADAPTED
from shiftzoo.training.fit_result import FitResult

LEAST_LABELS, MOST_LABELS = 20, 20_000


class Adapted(FitResult):
    """An adapted predictor. With labels, `dataset` has their rows as its val split, predicted out of fold."""

    def __init__(
        self, predictor: Predictor, reference: Reference, found: dict[str, Any], dataset: Dataset | None = None
    ) -> None:
        splits, dataset = ([], predictor.dataset) if dataset is None else (["val"], dataset)
        config = Config(algorithm=predictor.config.algorithm, val_metric=predictor.settings["val_metric"])
        summary = {
            "adaptation": True,
            "best_epoch": 0,
            "best_step": 0,
            "splits": {},
            "learner": ADAPTED,
            "found": found,
        }
        super().__init__(Setup(config, dataset, dataset, splits, dataset.cells), predictor, summary, [])
        self._reference = reference
        if splits and reference.held_out is not None:
            decided = None if reference.judged_values is None else reference.judged_values.argmax(1)
            self.known["val"] = Predictions(reference.held_out.values, reference.held_out.readout, decided=decided)
            self.summary["splits"]["val"] = self.known["val"].scores(
                dataset, dataset.splits["val"], [config.val_metric]
            )

    def reference(self) -> Reference:
        return self._reference

    def closing_lines(self, folder: Path) -> list[str]:
        return []


@dataclasses.dataclass(frozen=True)
class Adjusted:
    """Some labelled rows under a model `before` and `after` it is adjusted to the other folds of them."""

    fitted: CrossFitted
    dataset: Dataset
    """With any new threshold."""
    before: Outcomes
    after: Outcomes
    judged: Outcomes
    """`after`, with each fold decided by the threshold of the others."""

    def gains(self, metric: Headline) -> list[dict[str, Any]]:
        """That by `metric`. For classes the Brier score's follows, which shows a gain that changes no decision."""
        gains = [gain_of(self.before, self.judged if metric.judges_decisions else self.after, metric)]
        if self.before.task != "regression" and metric.metric != "brier":
            gains.append(gain_of(self.before, self.after, Headline("brier")))
        return gains

    @property
    def lost_classes(self) -> list[str]:
        """Those of which the model got some rows right, and now gets none."""
        if self.before.task != "classification":
            return []
        then, now = (set(rows.y[rows.decisions == rows.y].tolist()) for rows in (self.before, self.after))
        return [str(self.before.readout.names[k]) for k in sorted(then - now)]


def adjusted(
    model: Predictor,
    reference: Reference,
    new: Observed,
    table: Table | None,
    domain: str,
    ids: Ints | None = None,
    source: Source | None = None,
    seed: int = 0,
    most_folds: int = 10,
) -> Adjusted:
    """`new` has the labelled rows alone, as one chunk, `table` their columns, and `ids` their row numbers."""
    before, headline = new.outcomes, headline_of(model)
    with threadpool_limits(1, "blas"):  # the many small fits only lose by more
        fitted = cross_fitted(
            Terms(model, new.rows, table),
            before,
            reference.held_out,
            _domain_column(model, table, domain),
            source,
            family_of(model, headline.metric),
            seed,
            most_folds,
            new.times,
        )
    dataset = _dataset_of(model.dataset, new, np.arange(len(before)) if ids is None else ids)
    judged = after = dataclasses.replace(before, values=fitted.values)
    if (headline.needs_threshold or dataset.decide) and dataset.task == "classification":
        judged, tuned = _with_thresholds(dataset, before, after, fitted, headline)
        dataset = dataclasses.replace(dataset, decision_weights=tuned)
        after = dataclasses.replace(after, readout=readout_of(dataset))
    return Adjusted(fitted, dataset, before, after, judged)


def adapted_with_labels(
    model: Predictor,
    reference: Reference,
    new: Observed,
    table: Table | None,
    ids: Ints,
    domain: str,
    source: Source | None,
    seed: int,
) -> Adapted:
    """The arguments are as for `adjusted`."""
    headline = headline_of(model)
    _check(model, reference, new, table)
    result = adjusted(model, reference, new, table, domain, ids, source, seed)
    fitted, dataset, before, after, judged = result.fitted, result.dataset, result.before, result.after, result.judged
    own = {"basis": fitted.basis, "adjustment": fitted.adjustment, "folds": fitted.by_fold, "fold_of": fitted.folds}
    state = AdaptedPredictor.around(model, **as_arrays(own), is_by_time=fitted.is_by_time).state
    predictor = AdaptedPredictor.like(model, state, decision_weights=dataset.decision_weights)

    decisions: dict[str, Any] = {}
    if dataset.decide:
        decisions = {"before": before.decision_figures(), "after": judged.decision_figures()}
        decisions["recall_interval"] = class_recalls(judged)["recall"][1:]
    found = {
        "method": "average",
        "n_labels": len(before),
        "n_folds": len(fitted.by_fold),
        "chance": fitted.adjustment["chance"],
        "moves": fitted.adjustment["moves"],
        "unit": _unit_of(model, fitted),
        "has_times": new.times is not None,
        "domain": fitted.basis.get("domain", {}).get("column"),
        "gains": result.gains(Headline(headline.metric).about(dataset)),
        "decision_weights": dataset.decision_weights,
        "decisions": decisions,
        "level": _level_of(before.counted) if headline.metric != "mae" else None,
        "decide": dataset.decide,
        "classes": model.classes,
        "positive": dataset.positive_name,
        "lost_classes": result.lost_classes,
    }
    reference = reference_after(model, reference, new, after)
    if judged is not after:
        reference = dataclasses.replace(reference, judged_values=judged.values)
    return Adapted(predictor, reference, found, dataset)


def why_unusable(model: Predictor, labelled: Outcomes) -> str | None:
    """The message that refuses to adapt to these rows, if they are too few or do not suit the model."""
    rows, unit = labelled.counted, model.dataset.unit_column
    if len(rows) < LEAST_LABELS:
        return f"Adapting needs {LEAST_LABELS} labelled rows, and these have {len(rows)}. Label more, chosen at random."
    if (n_units := rows.unit_numbers.max() + 1) < LEAST_UNITS:
        return f"Adapting needs labels for {LEAST_UNITS} values of '{unit}', and these have {n_units}. Label more."
    if model.dataset.is_poisson and rows.y.min() < 0:
        return f"The model predicts counts or costs, and a label is {rows.y.min():g}. Mend the labels."
    return None


def _check(model: Predictor, reference: Reference, new: Observed, table: Table | None) -> None:
    if message := why_unusable(model, new.outcomes):
        raise UserError(message)
    known = [] if new.digests is None else np.flatnonzero(trained_on(reference, new.digests, new.files[0])).tolist()
    if known:
        places = listing((table.where(row) if table else f"row {row}" for row in known), 5)
        raise UserError(
            f"{len(known):,} of the {len(new.outcomes):,} labelled rows are ones that the model learned from, so they "
            f"would flatter it: {places}. Remove them, and give only rows of the new domain."
        )
    if reference.is_unsure_of_rows:
        can_check = reference.by_position and reference.training_keys is not None
        fix = " To have that checked, pass --source." if can_check else ""
        warn(f"This run cannot tell whether it was trained on any of these rows.{fix}")


def _domain_column(model: Predictor, table: Table | None, name: str) -> Column | None:
    """The column whose domains may get offsets of their own. An input has an effect already, and bands are numbers."""
    if model.config.domain_bands or match(name, [fitted.column for fitted in model.encoder.columns]):
        return None
    return column_in(table, name)


def _dataset_of(trained: Dataset, new: Observed, ids: Ints) -> Dataset:
    rows = new.outcomes
    fields = dict(rows.fields)
    if trained.task == "classification":
        fields[LABEL] = rows.y, trained.fields[LABEL]
    metadata = np.array([codes for codes, _ in fields.values()], np.int64).reshape(len(fields), len(rows)).T
    position_of_id = np.searchsorted(ids, np.arange(ids[-1] + 1))
    scale = trained.target_scale and dataclasses.replace(trained.target_scale, values=rows.y[position_of_id])
    split = Rows(ids, rows.y if scale is None else scale.normalized()[ids], metadata, ids)
    *more, cells = new.groupings or [[]]
    return dataclasses.replace(
        trained,
        splits={"train": split, "val": split},
        fields={name: names for name, (_, names) in fields.items()},
        domain_fields=[],
        cell_fields=cells,
        more_groupings=more,
        target_scale=scale,
        weights=None if (rows.weights == 1).all() else rows.weights[position_of_id],
    )


def _with_thresholds(
    dataset: Dataset, before: Outcomes, after: Outcomes, fitted: CrossFitted, headline: Headline
) -> tuple[Outcomes, list[float] | None]:
    """`after` with each fold's threshold worked in, which was tuned on the other folds; and that of all rows.

    The old threshold stays if the model has probably not moved, or if the labels lack a class. One that was set for a
    recall then moves along with the log odds, so that it still finds as many.
    """
    old = dataset.decision_weights
    keeps_recall = dataset.decide and DecisionRule.parsed(dataset.decide).kind == "recall"
    moves = np.log(after.values.clip(LEAST_PROBABILITY) / before.values.clip(LEAST_PROBABILITY))

    def tuned(adjustment: Adjustment, is_used: Any, is_decided: Any) -> list[float] | None:
        has_moved = min(adjustment["chance"], fitted.adjustment["chance"]) >= 0.5  # no fold is bolder than the result
        if has_moved and len(np.unique(after.y[is_used])) == dataset.n_outputs:
            rows = dataset.splits["val"].take(np.flatnonzero(is_used))
            return headline.tuned_decision_weights(dataset, rows, after.values[is_used])
        if old and keeps_recall:
            return list(special.softmax(np.log(old) - moves[is_decided].mean(0)).tolist())
        return old

    tilted, every = after.values.copy(), fitted.folds >= 0
    for k, adjustment in enumerate(fitted.by_fold):
        tilted[fitted.folds == k] *= tuned(adjustment, fitted.folds != k, fitted.folds == k) or 1
    plain = readout_of(dataclasses.replace(dataset, decision_weights=None))
    judged = dataclasses.replace(after, readout=plain, values=tilted / tilted.sum(1, keepdims=True))
    return judged, tuned(fitted.adjustment, every, every)


def gain_of(before: Outcomes, after: Outcomes, metric: Headline) -> dict[str, Any]:
    """The metric on both, and the 95% interval of the improvement, by resampling the rows or their units."""
    sign = 1 if metric.higher_is_better else -1
    then, now = (resampled_scores(outcomes, metric, before.one_group, 1) for outcomes in (before, after))
    gains = sign * (now - then)
    scores = before.score(metric), after.score(metric)
    gain, low, high = sign * (scores[1] - scores[0]), np.nan, np.nan
    if np.isfinite(gains).any():
        ends, n_units = np.nanquantile(gains, [0.025, 0.975]), before.unit_numbers.max() + 1
        low, high = widened(gain, ends, n_units).tolist()
        # A few large rows may leave the size of a gain in doubt, and not its sign.
        if n_units >= LEAST_RESAMPLED and gain > 0 and (gains > 0).all():
            low = max(low, float(np.exp(widened(np.log(gain), np.log(ends), n_units)[0])))
    figures = {"before": scores[0], "after": scores[1], "gain": gain, "low": low, "high": high}
    return {"metric": metric.score.title, "title": metric.title, **figures}


def _unit_of(model: Predictor, fitted: CrossFitted) -> str:
    """That of the outputs which the adjustment moves."""
    if model.dataset.task != "regression":
        return "log odds"
    return "logarithms of factors" if is_by_factors(model, fitted.basis) else "standard deviations"


def _level_of(before: Outcomes) -> dict[str, Any] | None:
    """For numbers or two classes: how the labels' mean stood to the model's before it was adapted."""
    if before.task == "multilabel" or len(before.readout.names) > 2:
        return None
    is_ratio = has_ratio(before)
    figures = level_of(before, is_ratio)
    _, low, high = figures.level
    return {
        "is_ratio": is_ratio,
        "estimate": figures.level,
        "events": figures.events,
        "may_be_far_off": is_ratio and not (low > 1 / (1 + FAR) and high < 1 + FAR),
    }
