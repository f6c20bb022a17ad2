"""What a run's held-out rows foresee for groups of new rows.

The interval goes by how much the scores of like groups differed there: a single domain by that of the domains, and a
month by that of the months, if those differed more than the longer periods did. One domain's month goes by the
domains' months. Domains that the held-out rows have go by their own rows instead, as `known_domains.py` says.
If the dates show `Seasons`, all of these go by what is left once those are allowed for.
"""

import math
from collections.abc import Mapping

import numpy as np

from shiftzoo.core.arrays import Floats, Ints, distinct_by_group
from shiftzoo.data.io.table import match
from shiftzoo.data.periods import step_like, steps_of
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.scale import Scale
from shiftzoo.evaluation.seasonal import Seasons, effect_of
from shiftzoo.monitoring.known_domains import AS_HELD_OUT, DEGREES, KnownDomains
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import DomainFigures, PeriodFigures, Reference

MOST_KEPT = 100
"""Of the source's domains, in an adapted run."""


class Foresight:
    """The expectations of one `metric`, for new rows whose domains may be named in the column `domain`.

    There are none if the held-out rows say nothing of the run's model.
    """

    def __init__(self, predictor: Predictor, reference: Reference, metric: Headline, domain: str) -> None:
        self.metric, config, fields = metric, predictor.config, predictor.dataset.domain_fields
        self._rows = rows = reference.held_out_for(metric) if calibrated_part(predictor) is predictor else None
        self._usual: Expectation | None = None
        self._of_one_domain: Expectation | None = None
        self._of_steps: dict[tuple[float, bool], Expectation | None] = {}
        self._known: KnownDomains | None = None
        self._steps: dict[float, Ints] = {}
        self._seasons: Seasons | None = None
        self._part_span = self._spread_of_periods = 0.0
        self._is_usual_of_all_domains = reference.parts is not None and bool(config.time)
        self.is_of_new_domains = True
        """False if the held-out rows are of the domains and times that the model trained on."""
        if not rows:
            return
        self._domains, _ = rows.domains(fields)
        self._measure(rows, reference, predictor)

        field, between = match(domain, rows.fields), self._of_one_domain or self._usual
        if field and between:
            self._known = KnownDomains(
                rows,
                rows.fields[field],
                between,
                config.match_case,
                least_spread=self._spread_of_periods,
                times=reference.times if self._steps else None,
                months=reference.months if self._steps else None,
                seasons=self._seasons,
            )

    def of_rows(self, span: float, domains: Mapping[str, float]) -> Expectation | None:
        """That for rows which cover so much time, and have so many in each of these `domains`, by `level_key`.

        Without any `domains`, it is for rows from anywhere.
        """
        length = self._length_like(span)
        of_any = self._of_any(len(domains) == 1, length if span < 0.75 * self._part_span else None)
        if of_any is None:
            return None
        return self._of_known(domains, length) or of_any

    def of_each_domain(self, span: float) -> DomainFigures | None:
        """What an adapted run keeps of the largest domains' own expectations, for rows that cover so much time."""
        if self._known is None or self._rows is None:
            return None
        each = {key: self._of_known({key: 1}, self._length_like(span)) for key in self._known.largest(MOST_KEPT)}
        figures = {key: own.figures() for key, own in each.items() if own}
        return {"score": self._rows.score(self.metric), "keys": list(figures), "figures": list(figures.values())}

    def _length_like(self, span: float) -> float:
        return step_like(span, list(self._steps)) if self._steps else 0.0

    def _measure(self, rows: Outcomes, reference: Reference, predictor: Predictor) -> None:
        config, has_domains = predictor.config, bool(predictor.dataset.domain_fields)
        domains, parts, is_new = self._domains, reference.parts, has_domains and config.folds_of == "domains"
        if parts is None:
            parts = domains
            if config.model != "blend":
                self.is_of_new_domains = bool(config.val_domains or (config.time and not config.val_at_random))
                is_new = self.is_of_new_domains or bool(domains.any())
        if reference.times is not None and is_new:
            self._steps, self._part_span = steps_of(reference.times), np.ptp(reference.times) / (parts.max() + 1)
        if reference.months is not None and is_new:
            self._seasons = Seasons.of(rows, self.metric, reference.months)
        in_part = parts >= 0
        seasons = self._seasons and self._seasons.take(in_part)
        self._usual = Expectation.of(rows.take(in_part), self.metric, parts[in_part], is_new, seasons=seasons)
        if config.domain and distinct_by_group(domains[in_part], parts[in_part], parts.max() + 1).max() > 1:
            self._of_one_domain = Expectation.of(rows, self.metric, domains, is_new, seasons=self._seasons)

    def _of_any(self, is_one_domain: bool, length: float | None) -> Expectation | None:
        """That for new domains, over a step of this `length`; or without one, for a part like those of a fit's page."""
        of_parts = self._of_one_domain if is_one_domain and self._of_one_domain else self._usual
        if not self._rows or not length:
            return of_parts
        by_domain = is_one_domain and self._of_one_domain is not None
        if (length, by_domain) not in self._of_steps:
            pairs = np.column_stack([self._steps[length], self._domains * by_domain])
            cells = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
            self._of_steps[length, by_domain] = Expectation.of(self._rows, self.metric, cells, seasons=self._seasons)
        of_steps = self._of_steps[length, by_domain]
        if of_steps and of_parts and of_parts.spread > of_steps.spread:
            # The median stays the steps' own: a month's rows are more alike than a quarter's, so they rank less well.
            return of_parts.moved(float(np.median(of_steps.draws) - np.median(of_parts.draws)))
        return of_steps or of_parts

    def _of_known(self, domains: Mapping[str, float], length: float) -> Expectation | None:
        if self._known is None:
            return None
        mix = self._known.mix_of(domains)
        if mix is None or (mix == AS_HELD_OUT and self._is_usual_of_all_domains):
            return None
        return self._known.expectation(mix, length)


class AdaptedForesight(Foresight):
    """That of an adapted run, whose held-out rows are of the domains that it serves.

    A model that was adapted to one period has learned that period's quirks, which later ones will not share. So if it
    does better there than the original did in its source, it is expected to fall back, by up to twice the spread
    between the source's periods. A domain that has too few of its labels keeps the expectation that it had in the
    source, worsened by as much as all rows have.

    The seasons are those of the source. But a shift may bring errors that do not follow them, and adapting may cure
    those that did. So an easier season is expected to help the less, the further the score is from the source's in the
    same months; and not at all if it is worse than that by over the spread.
    """

    def __init__(self, predictor: Predictor, reference: Reference, metric: Headline, domain: str) -> None:
        self._source_periods = (reference.source_periods or {}).get(metric.metric)
        self._source_domains = (reference.source_domains or {}).get(metric.metric)
        super().__init__(predictor, reference, metric, domain)

    def of_rows(self, span: float, domains: Mapping[str, float]) -> Expectation | None:
        # Its domains are of one period, and later ones will differ from that too.
        of_one, of_any = self._of_one_domain if len(domains) == 1 else None, self._usual
        if of_one and (of_any is None or of_one.spread >= of_any.spread):
            of_any = of_one
        if of_any is None:
            return None
        own = self._of_known(domains, 0.0)
        if own is None and len(domains) == 1 and (earlier := self._as_in_source(*domains)):
            return earlier
        if periods := self._source_periods:
            return (own or of_any).worsened_toward(periods["median"], 2 * periods["spread"])
        return own or of_any

    def _measure(self, rows: Outcomes, reference: Reference, predictor: Predictor) -> None:
        is_new, spread = reference.source_periods is not None, None
        if periods := self._source_periods:
            spread, sizes = periods["spread"], reference.labelled_months
            if sizes is not None and sizes.any():
                self._seasons = self._seasons_from(periods, rows, sizes)
            else:  # to labels without dates, the seasons are one more way in which periods differ
                spread = math.hypot(spread, np.std(periods["seasons"]))
        self._usual = Expectation.of(rows, self.metric, rows.one_group, is_new, spread, seasons=self._seasons)
        self._spread_of_periods, self._is_usual_of_all_domains = spread or 0.0, True
        if self._domains.any():
            self._of_one_domain = Expectation.of(rows, self.metric, self._domains, seasons=self._seasons)

    def _seasons_from(self, periods: PeriodFigures, rows: Outcomes, sizes: Floats) -> Seasons:
        """Those to expect, given the source's `periods`, and labelled `rows` that have these `sizes` in the months."""
        scale, of_source = Scale.of(self.metric), np.array(periods["seasons"])
        assert scale is not None
        of_labelled = effect_of(of_source, sizes, self.metric)
        change = scale.worse * (scale.forward(rows.score(self.metric)) - of_labelled - scale.forward(periods["median"]))
        doubt = np.inf if change > periods["spread"] else abs(change)
        easier_by = np.maximum(scale.worse * (of_labelled - of_source), 0)
        return Seasons(of_source + scale.worse * np.minimum(easier_by, doubt), np.full(len(rows), of_labelled))

    def _as_in_source(self, key: str) -> Expectation | None:
        """That which the run has kept for a domain, unless its labels have enough rows of it."""
        source, usual = self._source_domains, self._usual
        if source is None or usual is None or key not in source["keys"]:
            return None
        if self._known and self._known.n_rows(key) >= FEW_TEST_ROWS:
            return None
        earlier = usual.like(source["figures"][source["keys"].index(key)], DEGREES)
        if self.metric.is_worse(now := usual.interval()[0], source["score"]):
            return earlier.in_any_month().moved(usual.scale.forward(now) - usual.scale.forward(source["score"]))
        return earlier


def foresight_of(predictor: Predictor, reference: Reference, metric: Headline, domain: str) -> Foresight:
    """That of the kind which suits the `predictor`."""
    kind = AdaptedForesight if isinstance(predictor, AdaptedPredictor) else Foresight
    return kind(predictor, reference, metric, domain)
