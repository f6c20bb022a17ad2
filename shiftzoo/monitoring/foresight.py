"""What a run's held-out rows foresee for groups of new rows.

The interval goes by how much the scores of like groups differed there: a single domain by that of the domains, and a
month by that of the months, if those differed more than the longer periods did. One domain's month goes by the
domains' months. A model that was adapted to one period has learned that period's quirks, which later ones will not
share. So if it does better there than the original did in its source, it is expected to fall back, by up to twice the
spread between the source's periods.
"""

import numpy as np

from shiftzoo.core.arrays import Ints, distinct_by_group
from shiftzoo.data.periods import step_like, steps_of
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference


class Foresight:
    """The expectations of one `metric`. There are none if the held-out rows say nothing of the run's model."""

    def __init__(self, predictor: Predictor, reference: Reference, metric: Headline) -> None:
        self.metric, config, fields = metric, predictor.config, predictor.dataset.domain_fields
        self._rows = rows = reference.held_out_for(metric) if calibrated_part(predictor) is predictor else None
        self._usual: Expectation | None = None
        self._of_one_domain: Expectation | None = None
        self._of_steps: dict[tuple[float, bool], Expectation | None] = {}
        self._steps: dict[float, Ints] = {}
        self._domains, self._part_span = np.zeros(0, np.int64), 0.0
        self.is_of_new_domains = True
        """False if the held-out rows are of the domains and times that the model trained on."""
        self._is_adapted = isinstance(predictor, AdaptedPredictor)
        if not rows:
            return
        if self._is_adapted:  # its held-out rows are of the domain that it serves
            periods = (reference.source_periods or {}).get(metric.metric, {})
            is_new = reference.source_periods is not None
            self._usual = Expectation.of(rows, metric, rows.one_group, is_new, periods.get("spread"))
            domains, names = rows.domains(fields)
            if len(names) > 1:
                self._of_one_domain = Expectation.of(rows, metric, domains)
            if periods:
                self._usual, self._of_one_domain = (
                    own and own.worsened_toward(periods["median"], 2 * periods["spread"])
                    for own in (self._usual, self._of_one_domain)
                )
            return

        (domains, names), parts = rows.domains(fields), reference.parts
        is_new = bool(fields) and config.folds_of == "domains"
        if parts is None:
            parts = domains
            if config.model != "blend":
                self.is_of_new_domains = bool(config.val_domains or (config.time and not config.val_at_random))
                is_new = self.is_of_new_domains or len(names) > 1
        in_part = parts >= 0
        self._usual = Expectation.of(rows.take(in_part), metric, parts[in_part], is_new)
        if config.domain and distinct_by_group(domains[in_part], parts[in_part], parts.max() + 1).max() > 1:
            self._of_one_domain = Expectation.of(rows, metric, domains, is_new)
        if reference.times is not None and is_new:
            self._steps, self._domains = steps_of(reference.times), domains
            self._part_span = np.ptp(reference.times) / (parts.max() + 1)

    def of_rows(self, is_one_domain: bool, span: float) -> Expectation | None:
        """That for rows which cover so much time. For a fit's own kind of part, it is that of its page."""
        own = [self._of_one_domain if is_one_domain and self._of_one_domain else self._usual]
        if self._is_adapted:  # its domains are of one period, and later ones will differ from that too
            own.append(self._usual)
        if self._rows and self._steps and span < self._part_span / 2:
            length = step_like(span, list(self._steps))
            by_domain = is_one_domain and self._of_one_domain is not None
            if (length, by_domain) not in self._of_steps:
                pairs = np.column_stack([self._steps[length], self._domains * by_domain])
                _, cells = np.unique(pairs, axis=0, return_inverse=True)
                self._of_steps[length, by_domain] = Expectation.of(self._rows, self.metric, cells.ravel())
            own.append(self._of_steps[length, by_domain])
        return max(filter(None, own), key=lambda expectation: expectation.spread, default=None)
