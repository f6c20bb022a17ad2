"""Whether a fit's held-out predictions show it to be of use, beside those of the constant.

It `beats` the constant if its loss is clearly less, and that is no luck with a few domains' levels: it also ranks rows
within domains, or the gain is clear with each domain as one draw. It only `ranks` if it does the former and its loss
is not clearly less. It `misses` if it would beat the constant, but for being no better by the user's goal.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats
from shiftzoo.evaluation.errors import loss_name
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.sandwich import discrimination, share_saved
from shiftzoo.evaluation.validation import Validations
from shiftzoo.fitting.estimate import Parts

Kind = Literal["none", "misses", "ranks", "beats"]


@dataclass(frozen=True)
class Verdict:
    """The finding that a fit's page opens with."""

    kind: Kind
    loss: str
    """The metric that the next three go by."""
    ours: float
    constant: float
    in_parts: list[list[float]]
    """Those two in each of the domains or folds."""
    far_off: list[str]
    """The domains and groups whose level is far off."""
    unranked: list[str]
    """The domains and groups whose rows it clearly ranks worse than chance."""

    @property
    def wins(self) -> int:
        """In how many of the domains or folds our loss is less."""
        return sum(ours < constant for ours, constant in self.in_parts)


def verdict_of(
    rows: Outcomes,
    constant: Floats,
    parts: Parts,
    figures: Validations,
    headline: Headline,
    scores: dict[str, Any],
) -> Verdict:
    """`constant` has the constant's predictions for `rows`, and `scores` the figures that the page leads with."""
    loss = loss_name(headline, rows.task) if rows.task == "regression" else "brier"
    ours, theirs = rows.losses(loss), replace(rows, values=constant).losses(loss)

    places = np.full(rows.values.shape, 0.5)
    for part in parts.rows.values():
        ranks = pd.DataFrame(rows.values[part]).rank().to_numpy().reshape(places[part].shape)
        places[part] = (ranks - 0.5) / len(part)
    chance = 0 if rows.task == "regression" else 0.5
    does_rank = discrimination(replace(rows, values=places)).low > chance + 1e-9
    gains_by_row = share_saved(ours, theirs, rows).low > 0
    gains_by_part = (
        share_saved(ours, theirs, replace(rows, units=parts.numbers(len(rows), others=len(parts.rows)))).low > 0
    )

    of_constant = scores["candidates"]["constant"]
    lead = (scores["blend"]["expected"] - of_constant["expected"]) * (1 if scores["higher_is_better"] else -1)
    kind: Kind
    if of_constant["weight"] == 1:
        kind = "none"
    elif gains_by_row and (does_rank or gains_by_part):
        kind = "misses" if lead <= 0 else "beats"
    else:
        kind = "ranks" if does_rank else "none"

    return Verdict(
        kind,
        loss,
        float(np.average(ours, weights=rows.weights)),
        float(np.average(theirs, weights=rows.weights)),
        in_parts=[
            np.average([ours[part], theirs[part]], 1, rows.weights[part]).tolist() for part in parts.rows.values()
        ],
        far_off=[] if loss == "mae" else figures.far_off,
        unranked=figures.ranked_below(chance),
    )
