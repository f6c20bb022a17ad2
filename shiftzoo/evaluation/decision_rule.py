"""`--decide`: a threshold that is set by what a user needs of the decisions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert
from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.metrics.inputs import Tally, ratio

_VALID = {"recall": "(0, 1]", "precision": "(0, 1]", "cost": "(0, inf)", "threshold": "(0, 1)"}


@dataclass(frozen=True)
class DecisionRule:
    """A least `recall` or `precision`, the `cost` of a miss in false alarms, or the `threshold` itself."""

    kind: str
    value: float

    @classmethod
    def parsed(cls, text: str) -> "DecisionRule":
        """From text such as `recall=0.8`."""
        kind, _, value = (part.strip() for part in text.casefold().partition("="))
        kind = {"sensitivity": "recall", "ppv": "precision"}.get(kind, kind)
        if kind not in _VALID or not value:
            raise UserError(
                f"--decide takes recall=0.8, precision=0.5, cost=10, threshold=0.2 or the like, and got '{text}'."
            )
        return cls(kind, convert(value, float, f"--decide {kind}", _VALID[kind]))

    def cost(self, figures: Mapping[str, Any]) -> Any:
        """Under a rule of `cost`, that of an average row in false alarms, given its `decision_figures`."""
        return self.value * figures["misses"] + figures["false_alarms"]

    def merits(self, tally: Tally) -> Floats:
        """How good each run of a `tally` of one group is.

        Of those that reach the recall, the best flags fewest rows. Of those that reach the precision, it finds most. If
        none does, the nearest is the best.
        """
        figures = decision_figures(tally)
        if self.kind == "cost":
            return np.asarray(-self.cost(figures))
        asked, other = figures[self.kind], 1 - figures["flagged"] if self.kind == "recall" else figures["recall"]
        merits = np.where(asked >= self.value - 1e-12, other, asked - 2)
        return np.where(np.isnan(merits), -math.inf, merits)


def rule_for(given: str | None, dataset: Dataset) -> str | None:
    """The rule that `--decide` has `given`, as a run stores it."""
    if given is None or given.casefold() == "none":
        return None
    rule = DecisionRule.parsed(given)
    if dataset.positive_name is None:
        raise UserError("--decide sets a threshold between two classes, and this target lacks those. Leave it out.")
    return f"{rule.kind}={rule.value:g}"


def decision_figures(tally: Tally) -> dict[str, Floats]:
    """For each run of a `tally` of one group. Misses, false alarms and flagged rows are shares of all rows."""
    true, decided, hits = (counts[:, 0, tally.positive] for counts in (tally.true, tally.decided, tally.hits))
    total = tally.true[:, 0].sum(1)
    return {
        "recall": ratio(hits, true),
        "precision": ratio(hits, decided),
        "specificity": 1 - ratio(decided - hits, total - true),
        "flagged": ratio(decided, total),
        "misses": ratio(true - hits, total),
        "false_alarms": ratio(decided - hits, total),
    }
