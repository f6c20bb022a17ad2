"""What a run's held-out rows foresee for groups of new rows."""

from dataclasses import dataclass

import numpy as np

from shiftzoo.core.arrays import Ints, distinct_by_group
from shiftzoo.evaluation.expected import Expectation
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.monitoring.findings import Interval
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference


@dataclass(frozen=True)
class Foresight:
    """The expectations of one metric."""

    usual: Expectation | None = None
    """For a fit, that of its page."""
    of_one_domain: Expectation | None = None
    """If the page's is for several domains together, that for the rows of a single one."""

    @classmethod
    def of(cls, predictor: Predictor, reference: Reference, metric: Headline) -> "Foresight":
        """It is empty if the held-out rows say nothing of new ones."""
        rows, config, fields = reference.held_out_for(metric), predictor.config, predictor.dataset.domain_fields
        if not rows or calibrated_part(predictor) is not predictor:
            return cls()
        if isinstance(predictor, AdaptedPredictor):  # its held-out rows are of the domain that it serves
            return cls(Expectation.of(rows, metric, rows.one_group, is_new=False))
        domains, _ = rows.domains(fields)
        if config.model != "blend":
            # Validation rows of the domains that it trained on say nothing of a new one.
            is_shifted = config.val_domains or (config.time and not config.val_at_random)
            return cls(Expectation.of(rows, metric, domains) if is_shifted else None)
        is_new, parts = bool(fields) and config.folds_of == "domains", reference.parts
        if parts is None:
            return cls(Expectation.of(rows, metric, domains, is_new))
        in_part = parts >= 0
        usual = Expectation.of(rows.take(in_part), metric, parts[in_part], is_new)
        mixes_domains = config.domain and distinct_by_group(domains[in_part], parts[in_part], parts.max() + 1).max() > 1
        return cls(usual, Expectation.of(rows, metric, domains, is_new) if mixes_domains else None)

    def intervals(self, new: Outcomes, domain: str, g: Ints, sizes: list[int]) -> list[Interval | None]:
        """For each group of the `new` rows, whose domains are in the field `domain`. Each is scored on so many rows."""
        own = [self.usual] * len(sizes)
        if self.of_one_domain and domain in new.fields:
            for k in np.flatnonzero(distinct_by_group(new.fields[domain][0], g, len(sizes)) == 1):
                own[k] = self.of_one_domain
        return [
            Interval(*expectation.interval(size)) if expectation and size else None
            for expectation, size in zip(own, sizes, strict=True)
        ]
