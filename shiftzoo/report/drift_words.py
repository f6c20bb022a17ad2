"""A column's changes, and conditions on columns, in words."""

import math
from collections.abc import Sequence

from shiftzoo.core.errors import listing
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.io.dates import written
from shiftzoo.monitoring.changes import (
    FAR_OUT,
    Change,
    Factor,
    OffSeason,
    Outside,
    Quantiles,
    Share,
    Stuck,
    Tail,
    Unseen,
)
from shiftzoo.monitoring.region import Condition
from shiftzoo.report.prediction_words import in_another_unit, times_as_large


def rule_text(conditions: list[Condition]) -> str:
    """Such as `age > 60 and ward is 'west'`."""
    return " and ".join(f"{own.summary.column} {own.relation} {_compared_with(own)}" for own in conditions)


def _compared_with(condition: Condition) -> str:
    if condition.value is None:
        return "missing"
    if condition.summary.kind == "number":
        return f"{condition.value + 0.0:.10g}"  # the sum is never -0
    return (
        "a value that training lacked"
        if condition.value == UNSEEN
        else f"'{condition.summary.categories[condition.value]}'"
    )


def change_text(change: Change, summary: Summary) -> str:
    """How the column of `summary` is now, against training."""

    def shown(values: Sequence[float]) -> str:
        texts = [_written(summary, value) for value in values]
        return texts[0] if len(texts) == 1 else f"{texts[1]} (quartiles {texts[0]} and {texts[2]})"

    match change.facts:
        case Share(now, before, None):
            return f"{_percent(now)} missing, against {_percent(before)}"
        case Share(now, before, str(category)):
            return f"{now:.0%} are '{category[:40]}', against {before:.0%}"
        case Unseen(share, names):
            quoted = listing((f"'{name[:40]}'" for name in names), 3)
            return f"{_percent(share)} have values that training lacked: {quoted or 'rare ones'}"
        case Quantiles(new, old):
            return f"{'mean' if len(new) == 1 else 'median'} {shown(new)}, against {shown(old)}"
        case Tail(now, before, bound, inclusive):
            return f"{now:.0%} are {'at least' if inclusive else 'over'} {shown([bound])}, against {before:.0%}"
        case Outside(share, (low, high)):
            return f"{_percent(share)} lie well outside training's range of {shown([low])} to {shown([high])}"
        case Outside(share):
            return f"{_percent(share)} lie over {FAR_OUT} standard deviations from training's mean"
        case Stuck() if summary.kind == "category":
            return "all have the same probabilities"
        case Stuck(share, value):
            return f"{share:.0%} have the one value {shown([value])}"
        case Factor(factor):
            return in_another_unit(factor) if change.is_unusual else times_as_large(factor)
        case OffSeason(now, before):
            return f"mean {shown([now])}, against {shown([before])} at this time of the year"
    return "they are unlike those of the training rows" if change.is_clear else "no clear change"


def _written(summary: Summary, standardized: float) -> str:
    value = float(standardized) * summary.std + summary.mean
    if summary.kind == "date":
        return written(value + 1e-3)
    value = round(value, 3 - math.floor(math.log10(summary.std))) + 0.0
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
