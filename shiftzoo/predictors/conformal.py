"""`--coverage`: a predictor that adds a set of classes, or an interval, to each of another's predictions.

An adapted run is calibrated on its labels, of which intervals take up to 1,000. Any other run is calibrated on its
held-out rows in the worst source domain of 20 rows or more, or on all of them if that is no worse. With
`--coverage_by`, a group with too few labels gets the bound of all rows, and such a class is in every set.

An interval's width follows its row, as `spread.py` describes. It stays at or above 0 if every target seen so far has,
and at or below 1 if they all lie from 0 to 1. Where most targets are 0, it reaches down to 0.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.randomness import stream
from shiftzoo.core.values import convert
from shiftzoo.data.dataset import LABEL, Rows
from shiftzoo.data.encoding.summaries import independent_share
from shiftzoo.data.io.column import Column
from shiftzoo.data.io.spelling import level_key
from shiftzoo.data.io.table import Table, match
from shiftzoo.evaluation.conformal import Calibration, guarantee, least_rows, scores_of
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.levels import levels_in
from shiftzoo.predictors.reference import Reference
from shiftzoo.predictors.spread import Spread
from shiftzoo.predictors.stored_reference import stored_reference
from shiftzoo.predictors.wrapper import WrapperPredictor

LEAST_DOMAIN_ROWS, MOST_FOR_CV_PLUS = 20, 1000


@dataclasses.dataclass(frozen=True)
class Basis:
    """What the sets or intervals are calibrated on."""

    kind: Literal["sets", "intervals"]
    coverage: float
    n_rows: int
    n_domains: int
    worst_domain: str | None
    """The source domain that the rows are from, unless they are from all."""
    domain_kind: str
    """Domain; or period, if the domains are the periods of the run's logs."""
    guarantee: float | None
    """If the rows are labels of the new domain, the coverage that is proven for independent rows."""
    repeated_unit: str | None
    """The column of the subjects, if some have several rows; or what else makes rows alike."""
    is_weighted: bool
    """Whether the rows count by weights that differ."""
    by: str | None
    """The field whose groups are calibrated apart."""
    too_small: list[str]
    """Those of its groups that have too few rows for that."""
    is_before_adapting: bool
    """Whether the model has since been adapted without labels."""
    commonest_share: float
    """The share of the held-out rows that are of the commonest class, or whose number is 0."""


class ConformalPredictor(WrapperPredictor):
    """It is calibrated anew for each call of `predict`, and is not stored. Get one from `calibrated`."""

    basis: Basis
    _overall: Calibration
    _by_group: dict[str, Calibration]
    _spread: Spread | None
    _limits: tuple[float, float]

    @classmethod
    def calibrated(
        cls, predictor: Predictor, reference: Reference, coverage: float, by: str | None = None
    ) -> "ConformalPredictor":
        """`predictor` with sets or intervals from the held-out rows of its run's `reference`."""
        held_out, spread = reference.held_out, reference.spread
        coverage, model = convert(coverage, float, "--coverage", "(0, 1)"), calibrated_part(predictor)
        if held_out is None:
            raise UserError(
                "--coverage needs predictions for held-out rows, and this run has kept none. Give it labelled rows "
                "with `shiftzoo adapt`, or train it again."
            )
        least = least_rows(coverage)
        if len(held_out) < least:
            raise UserError(
                f"--coverage {coverage:g} needs {least:,} held-out labels, and this run has "
                f"{len(held_out):,}. Ask for less, or give it more with `shiftzoo adapt`."
            )
        known = [*held_out.fields, *([LABEL] if predictor.classes is not None else [])]
        field = None if by is None else match(by, known)
        if by is not None and field is None:
            raise UserError(
                f"--coverage_by: the run's held-out rows are not grouped by '{by}'. {suggestion(by, known)} For "
                "another column, train or adapt with --report_by."
            )
        self = cls.around(predictor)
        is_adapted = isinstance(model, AdaptedPredictor)
        is_regression = predictor.dataset.task == "regression"
        folds = model.state["fold_of"] if is_adapted else np.zeros(len(held_out), np.int64)
        reaches = spread.reaches(spread.held_out_sizes) if spread else None
        every = Calibration(scores_of(held_out, reaches), folds, coverage)
        domains, names = held_out.domains([] if is_adapted else predictor.dataset.domain_fields)

        def of_rows(rows: Any) -> Calibration:
            return every.take(rows).weighted(held_out.weights[rows])

        def chosen(rows: Any) -> tuple[Calibration, str | None]:
            """Of these rows, those to calibrate on, and their domain if they are one's."""
            if is_adapted:
                most = max(MOST_FOR_CV_PLUS, least) if is_regression else None
                return of_rows(stream(0, "calibration").permutation(rows)[:most]), None
            sizes = np.bincount(domains[rows])
            large = np.flatnonzero((sizes >= max(LEAST_DOMAIN_ROWS, least)) & (len(names) > 1))
            each = [*((of_rows(rows[domains[rows] == k]), names[k]) for k in large), (of_rows(rows), None)]
            return max(each, key=lambda pair: pair[0].bound)

        self._overall, worst = chosen(np.arange(len(held_out)))
        self._by_group, self._spread = {}, spread
        if scale := predictor.dataset.target_scale:
            seen = np.r_[scale.extent, held_out.y]
            self._limits = (0, 1 if seen.max() <= 1 else np.inf) if seen.min() >= 0 else (-np.inf, np.inf)
        if field is not None:
            codes, levels = (held_out.y, predictor.classes or []) if field == LABEL else held_out.fields[field]
            self._by_group = {name: chosen(np.flatnonzero(codes == k))[0] for k, name in enumerate(levels)}
        n_rows, unit = len(self._overall.scores), predictor.dataset.unit_column or "subject"
        alike = "stretch of time" if is_adapted and model.state.get("is_by_time") else None
        self.basis = Basis(
            "intervals" if is_regression else "sets",
            coverage,
            n_rows,
            len(names),
            worst,
            "period" if predictor.config.time and not predictor.config.domain else "domain",
            guarantee=guarantee(coverage, n_rows, len(model.state["folds"])) if is_adapted else None,
            repeated_unit=alike if independent_share(held_out.units) == 1 else unit,
            is_weighted=bool(np.ptp(held_out.weights)),
            by=field,
            too_small=[name for name, own in self._by_group.items() if len(own.scores) < least],
            is_before_adapting=model is not predictor,
            commonest_share=float(_is_commonest(held_out).mean()),
        )
        return self

    def is_thread_safe(self) -> bool:
        return self.inner.is_thread_safe()

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        return self.inner.outputs(rows, groups)

    def predict_encoded(self, rows: Rows, groups: Table | None = None) -> Predictions:
        model = calibrated_part(self)
        if isinstance(model, AdaptedPredictor):
            model.check_domains(groups, is_strict=True)
            outputs, *by_fold = model.outputs_with_folds(rows, groups)
        else:
            outputs = model.outputs(rows, groups)
            by_fold = [outputs]
        predictions = self.inner.predictions_from(outputs if model is self.inner else self.outputs(rows, groups))
        values, readout = np.stack([model.predictions_from(fold).values for fold in by_fold]), predictions.readout

        if self.dataset.task == "regression":
            ends, spread = np.empty((2, len(rows))), self._spread
            sizes = spread.sizes(rows, predictions.decisions) if spread else np.ones(len(rows))
            for calibration, some in self._parts(groups, len(rows)):
                reaches = spread.reaches(sizes[some]) if spread else None
                ends[:, some] = calibration.intervals(readout, values[:, some], reaches)
            lower, upper = ends.clip(*self._limits)
            if self.basis.commonest_share > 0.5:  # whatever its mean, a row's likeliest target is then 0
                lower = np.minimum(lower, 0)
            columns = {"lower": lower, "upper": upper}
        else:
            names = self.dataset.label_names or self.dataset.fields[LABEL]
            columns = {
                f"in_set_{name}": column for name, column in zip(names, self._sets(values, groups).T, strict=True)
            }
        return dataclasses.replace(predictions, extra={**predictions.extra, **columns})

    def _sets(self, probabilities: Floats, table: Table | None) -> Any:
        sets = np.empty(probabilities.shape[1:], np.int16)
        if self.basis.by == LABEL:
            for k, calibration in enumerate(self._by_group.values()):
                sets[:, k] = calibration.sets(probabilities[..., k])
        else:
            for calibration, some in self._parts(table, len(sets)):
                sets[some] = calibration.sets(probabilities[:, some])
        return sets

    def _parts(self, table: Table | None, n_rows: int) -> Iterator[tuple[Calibration, Any]]:
        """Each calibration with the rows that it is for."""
        by = self.basis.by
        if by is None:
            yield self._overall, np.arange(n_rows)
            return
        if table is None:
            raise UserError(f"--coverage_by needs each row's {by}. Give it as a column, or as groups.")
        codes, texts = levels_in(Column(table, table.find(by, "--coverage_by")), self)
        least, case = least_rows(self.basis.coverage), self.config.match_case
        usable = {level_key(name, case): value for name, value in self._by_group.items() if len(value.scores) >= least}
        keys, present = [level_key(text, case) for text in texts], np.unique(codes).tolist()
        if lacking := [texts[k] for k in present if keys[k] not in usable]:
            warn(f"These groups have under {least} labels in the run, so all of its rows serve: {listing(lacking)}.")
        yield from ((usable.get(keys[k], self._overall), codes == k) for k in present)


def _is_commonest(rows: Outcomes) -> Any:
    if rows.task == "multilabel":
        return np.zeros(len(rows))
    return rows.y == (0 if rows.task == "regression" else np.bincount(rows.y).argmax())


def with_coverage(predictor: Predictor, run: Path, coverage: Any, by: str | None) -> Predictor:
    """The predictor of the folder `run`, with sets or intervals unless `coverage` is None."""
    if coverage is not None:
        return ConformalPredictor.calibrated(predictor, stored_reference(run, predictor), coverage, by)
    if by is not None:
        raise UserError("--coverage_by acts only with --coverage. Add that, such as --coverage 0.9, or leave it out.")
    return predictor
