"""What `shiftzoo adapt` says, from the `found` of the new run's summary."""

from collections.abc import Iterator
from typing import Any

from shiftzoo.adaptation.adjustments import ALONE
from shiftzoo.core.errors import listing
from shiftzoo.report.tables import figure, signed_figure
from shiftzoo.runs.display import table


def adaptation_text(found: dict[str, Any]) -> str:
    """The candidates' table, and the verdict."""
    if "candidates" not in found:
        warning = (
            "No label was read, so nothing shows that this helps. Check it with `shiftzoo evaluate` on labelled rows."
        )
        return "\n".join(found["sentences"] if found["undone"] else [*found["sentences"], warning])
    rows = [
        [name, figure(loss), "chosen" if name == found["method"] else ""] for name, loss in found["candidates"].items()
    ]
    return "\n".join([table(["adaptation", f"{found['loss']}, out of fold", " "], rows), "", *_sentences(found)])


def _sentences(found: dict[str, Any]) -> Iterator[str]:
    n, n_unlabelled = found["n_labels"], found["n_rows"] - found["n_labels"]
    if found["method"] == ALONE:
        yield f"The {n:,} labels show no clear gain, so the model is left alone. They now calibrate --coverage."
    else:
        yield f"The {n:,} labels chose to {found['method']}. On rows that had no part in that choice, expect:"
    for result in found["gains"]:
        gain, low, high = (signed_figure(result[name]) for name in ("gain", "low", "high"))
        scores = f"{figure(result['after'])} in place of {figure(result['before'])}"
        yield f"  {result['metric']} {scores}: a gain of {gain} (95% interval {low} to {high})"
    if worse := [result["metric"] for result in found["gains"] if result["high"] < 0]:
        yield f"That is a clear loss in {listing(worse)}. If that is what matters, keep to the old run."
    weights = found["decision_weights"]
    if weights and len(weights) == 2 and found["method"] != ALONE:
        yield f"The threshold for the second class is now {weights[0]:.3g}."
    if lost := found["lost_classes"]:
        yield (
            f"It no longer gets any row of these classes right: {listing(map(repr, lost))}. If they matter, "
            "decide by the probabilities, or fit with --metric balanced_accuracy."
        )
    yield "The figures hold only if the labelled rows were drawn at random from those to come."
    if n_unlabelled:
        yield f"{n_unlabelled:,} rows have no label, and were not used."
    if not found["had_source"]:
        yield "With --source, refitting on the old and the new rows together is tried too."
