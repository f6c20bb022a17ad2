"""How a column becomes a model's inputs. Whatever is fitted sees training rows only, and is kept as plain data.

Kinds:
    number: Standardized, and clipped at 8 standard deviations or at the furthest in training. A gap becomes the mean,
        with a flag if any training row has a gap. Durations are seconds.
    vector: An input for each element, standardized
    date: The standardized time, and its place in the day, week and year if training spans one. A time with a zone is
        moved to the clock of the training rows.
    category: An input for each of the 20,000 commonest values
    text: Which of the 5,000 commonest words it holds, of those that occur in two rows or more
"""

import dataclasses
import shlex
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import listing, warn
from shiftzoo.data.encoding.categories import FEW_CATEGORIES, fit_categories, fit_words
from shiftzoo.data.encoding.gap_codes import USUAL_CODES, gap_codes
from shiftzoo.data.io import dates
from shiftzoo.data.io.calendars import Calendar
from shiftzoo.data.io.column import Column
from shiftzoo.data.settings import DataSettings

Fitted = dict[str, Any]
"""How one column becomes inputs, as stored in `config.json`: its `column`, its `kind`, and what `fit` found."""

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
"""In days. A date's place in a cycle is an input if the training rows span the whole cycle."""
REACH = 8.0
"""In standard deviations. A value that is further out than this, and than any in training, is clipped."""
FARTHEST = 1e4
"""Where a column that has no `limits` is clipped."""
_FAR = 20


def fit(column: Column, kind: str, train: Ints, config: DataSettings) -> Fitted:
    """Fit a column's encoding to the rows `train`: its mean and spread, its categories or its words.

    `kind` is number, vector, date, category, text or season. A season is a date without its running time: only its
    place in the day, the week and the year. Numbers get `limits`, so that none can blow up a model.
    """
    fitted: Fitted = {"column": column.name, "kind": kind}
    fitted |= {"unit": "seconds"} if any(column.name in piece.durations for piece, _ in column.table.parts) else {}
    clips = not config.by_first_rules
    if kind == "category":
        return fitted | fit_categories(column, train, config)
    if kind == "text":
        return fitted | fit_words(column, train)
    if kind == "vector":
        return fitted | _fit_vectors(column, train, clips)
    if kind != "number" and config.judges_columns:
        calendar = column.calendar(train)
        fitted["calendar"] = dataclasses.asdict(calendar) | {"years": list(calendar.years)}
    values = _as_written(column, fitted, f" or --categorical {shlex.quote(column.name)}")[train]
    seen = values[~np.isnan(values)]
    if kind != "season" and config.judges_columns:
        fitted |= _fit_gap_codes(config, column.name, kind, seen, has_gaps=len(seen) < len(train))
        seen = seen[~np.isin(seen, fitted.get("also_missing", []))]
    span = float(np.ptp(seen)) if len(seen) else 0.0
    usual = without_extremes(seen) if clips and span else seen
    mean, std = (float(usual.mean()), float(usual.std())) if span else (0.0, 0.0)
    cycles = [name for name, days in CYCLES.items() if kind != "number" and span >= days and np.ptp(seen % days) > 0]
    if kind == "season":
        return fitted | {"cycles": cycles, "habit": column.habit}
    flag_missing = 0 < len(seen) < len(train)
    fitted |= {"limits": _limits(usual, mean, std)} if clips and span else {}
    return fitted | {"mean": mean, "std": std, "flag_missing": flag_missing, "cycles": cycles, "habit": column.habit}


def _fit_gap_codes(config: DataSettings, name: str, kind: str, values: Floats, has_gaps: bool) -> Fitted:
    """The codes that are `also_missing`. Where there are several kinds of gap, each code is `flagged` by an input."""
    fitted: Fitted = {"far_codes_are_gaps": True}
    if not (codes := gap_codes(values, config.true_values, are_dates=kind == "date")):
        return fitted
    shown = listing(code_text(code, kind) for code in codes)
    fix = "" if kind == "date" else " If it is a real value, name it in --true_values."
    warn(f"Column '{name}': {shown} stands apart from its other values, so it is read as a gap, with a flag.{fix}")
    return fitted | {"also_missing": codes, "flagged": codes if has_gaps or len(codes) > 1 else []}


def code_text(code: float, kind: str) -> str:
    """A code for a gap as people write it."""
    return dates.written(code) if kind == "date" else f"{code:.12g}"


def codes_for_gaps(fitted: Fitted) -> list[float]:
    """The values that count as gaps in a column: those of training, and the usual ones that lie beyond its limits."""
    codes = list(fitted.get("also_missing", ()))
    if fitted.get("far_codes_are_gaps") and "limits" in fitted:
        low, high = (fitted["mean"] + fitted["std"] * limit for limit in fitted["limits"])
        margin = 1e-6 * (high - low)  # a limit may be a value of training, less some rounding
        usual = dates.PLACEHOLDERS if fitted["kind"] == "date" else USUAL_CODES
        codes += [float(code) for code in usual if code not in codes and not low - margin <= code <= high + margin]
    return codes


def values_of(column: Column, fitted: Fitted) -> Floats:
    """A column of numbers or dates in its own units, with NaN for every kind of gap."""
    values = _as_written(column, fitted)
    return np.where(np.isin(values, codes_for_gaps(fitted)), np.nan, values)


def without_extremes(values: Floats) -> Floats:
    """All of `values`, unless a few are so far out that the others would look alike once standardized."""
    low, high = np.percentile(values[:: 1 + len(values) // 20_000], [5, 95])
    if not 0 < 1000 * (high - low) < values.std():
        return values
    return values.compress(np.abs(values - (low + high) / 2) <= 100 * (high - low))


def _limits(values: Any, mean: Any, std: Any) -> list[Any]:
    """The least and the greatest standardized value that a model gets, for each column of `values`."""
    low, high = (np.ma.filled((end - mean) / np.where(std, std, np.inf), 0) for end in (values.min(0), values.max(0)))
    return [np.minimum(low, -REACH).tolist(), np.maximum(high, REACH).tolist()]


def is_tabular(fitted: Fitted) -> bool:
    """Whether the column becomes numbers here, rather than going to an image or text model."""
    return fitted["kind"] not in ("image", "tokens")


def n_inputs(fitted: Fitted) -> int:
    """How many inputs the column becomes."""
    if fitted["kind"] in ("number", "date"):
        return 1 + int(fitted["flag_missing"]) + len(fitted.get("flagged", ())) + 2 * len(fitted["cycles"])
    if fitted["kind"] == "season":
        return 2 * len(fitted["cycles"])
    if fitted["kind"] == "vector":
        return len(fitted["mean"]) + int(fitted["flag_missing"])
    return len(fitted["categories" if fitted["kind"] == "category" else "words"])


def input_names(fitted: Fitted) -> list[str]:
    """A name for each of the column's inputs, such as `ward = east`."""
    name = fitted["column"]
    if fitted["kind"] == "category":
        return [f"{name} = {category or '(missing)'}" for category in fitted["categories"]]
    if fitted["kind"] == "text":
        return [f"{name} has '{word}'" for word in fitted["words"]]
    waves = [f"{name}, {wave} of the {cycle}" for cycle in fitted.get("cycles", ()) for wave in ("sine", "cosine")]
    if fitted["kind"] == "season":
        return waves
    values = [f"{name}[{i}]" for i in range(len(fitted["mean"]))] if fitted["kind"] == "vector" else [name]
    flags = [f"{name} is missing"] if fitted["flag_missing"] else []
    flags += [f"{name} is {code_text(code, fitted['kind'])}" for code in fitted.get("flagged", ())]
    return [*values, *flags, *waves]


def missing_flags(columns: list[Fitted]) -> dict[int, int]:
    """The position of each input that has a flag for missing values, and that of its flag."""
    starts = np.cumsum([0, *map(n_inputs, columns)]).tolist()
    widths = [np.size(fitted["mean"]) if fitted.get("flag_missing") else 0 for fitted in columns]
    return {start + i: start + width for start, width in zip(starts, widths, strict=False) for i in range(width)}


def flag_positions(columns: list[Fitted]) -> list[int]:
    """The positions of all the inputs that flag a gap, those for a code of their own included."""
    positions = set(missing_flags(columns).values())
    starts = np.cumsum([0, *map(n_inputs, columns)]).tolist()
    for start, fitted in zip(starts, columns, strict=False):
        positions.update(range(start + 2, start + 2 + len(fitted.get("flagged", ()))))
    return sorted(positions)


def is_sparse(fitted: Fitted) -> bool:
    """Whether the column's inputs are kept in a sparse matrix until a batch is made."""
    return fitted["kind"] == "text" or (fitted["kind"] == "category" and n_inputs(fitted) > FEW_CATEGORIES)


def _as_written(column: Column, fitted: Fitted, alternative: str = "") -> Floats:
    if fitted["kind"] == "number":
        return column.numbers(alternative, allow_infinite=True)
    return column.dates(Calendar(**fitted.get("calendar", {})), alternative)


def _fit_vectors(column: Column, train: Ints, clips: bool) -> Fitted:
    width = 1 + int(np.bincount(column.vector_lengths[train])[1:].argmax())
    seen = np.ma.masked_invalid(column.vectors(width)[train])
    varies = (seen.max(0) > seen.min(0)).filled(False)
    mean, std = (np.where(varies, moment.filled(0), 0).tolist() for moment in (seen.mean(0), seen.std(0)))
    limits = {"limits": _limits(seen, mean, std)} if clips else {}
    return {"mean": mean, "std": std, "flag_missing": bool(np.ma.getmaskarray(seen).all(1).any()), **limits}


def measured(column: Column, fitted: Fitted, report_unseen: bool, imputes: bool) -> Floats:
    """A column of numbers, vectors or dates: its standardized values with NaN for a gap, then any flags and waves."""
    if fitted["kind"] == "season":
        return np.column_stack(_waves(_as_written(column, fitted), fitted))
    if fitted["kind"] == "vector":
        values = column.vectors(len(fitted["mean"]))
        infinite = np.isinf(values).any(1)
    else:
        values, infinite = _as_written(column, fitted)[:, None], column.infinite & ~column.missing
    own_flags = [values[:, 0] == code for code in fitted.get("flagged", ())]
    is_code = np.isin(values, codes_for_gaps(fitted))
    codes = values[is_code]
    values[np.isinf(values) | is_code] = np.nan
    # A column that never varied in training taught the model nothing, so it must not act on other rows either.
    std = np.where(fitted["std"], fitted["std"], np.inf)
    unclipped, gaps = (values - fitted["mean"]) / std, np.isnan(values).all(1)

    if infinite.any():
        first = column.table.where(int(infinite.argmax()))
        warn(
            f"Column '{column.name}' is infinite in {infinite.sum():,} rows, first in {first}. That counts as missing."
        )
    if report_unseen and (far := (np.abs(unclipped) > _FAR).any(1)).any():
        warn(
            f"Column '{column.name}' has values over {_FAR} standard deviations from its mean in training, "
            f"such as '{column.cells[int(far.argmax())].as_py()[:60]}'. Check their unit."
        )
    if report_unseen and np.any(fitted["std"]) and not fitted["flag_missing"] and (gaps & ~infinite).any():
        fate = "are imputed" if imputes else "count as its mean"
        shown = listing(code_text(code, fitted["kind"]) for code in np.unique(codes).tolist())
        written = f" (such as {shown})" if len(codes) else ""
        warn(f"Column '{column.name}' has missing values{written}, and training had none. They {fate}.")
    flag = [gaps] if fitted["flag_missing"] else []
    return np.column_stack([unclipped.clip(-1e18, 1e18), *flag, *own_flags, *_waves(values[:, 0], fitted)])


def _waves(days: Floats, fitted: Fitted) -> list[Floats]:
    return [wave(2 * np.pi * days / CYCLES[name]) for name in fitted.get("cycles", ()) for wave in (np.sin, np.cos)]
