"""Turning columns into a network's inputs. Whatever is fitted sees training rows only, and is kept as plain data."""

import re
import shlex
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.encoding import imputing
from shiftzoo.data.io.column import Column, all_whole, in_order, without_zeros
from shiftzoo.data.io.table import Table, folded
from shiftzoo.data.store import Store, digest

Fitted = dict[str, Any]
"""How one column becomes inputs, as stored in `config.json`: its `column`, its `kind`, and what `fit` found."""

FEW_CATEGORIES = 32
"""A column with more is kept sparse until a batch is made."""
MOST_CATEGORIES, MOST_WORDS, MAX_INPUTS = 20_000, 5_000, 200_000
MOST_CELLS_JOINED = 2**23
"""Up to this size, a table with sparse columns is made dense once and not for every batch."""
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
"""In days. A date's place in a cycle is an input if the training rows span the whole cycle."""
TRUTHS = {"true", "yes", "y", "1"}, {"false", "no", "n", "0"}
REACH = 8.0
"""In standard deviations. A value that is further out than this, and than any in training, is clipped."""
_FARTHEST, _FAR = 1e4, 20
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_]+")


def fit(column: Column, kind: str, train: Ints, match_case: bool, clips: bool = False) -> Fitted:
    """Fit a column's encoding to the rows `train`: its mean and spread, its categories or its words.

    `kind` is number, vector, date, category, text or season. A season is a date without its running time: only its
    place in the day, the week and the year. With `clips`, numbers get `limits`, so that none can blow up a model.
    """
    fitted: Fitted = {"column": column.name, "kind": kind}
    fitted |= {"unit": "seconds"} if any(column.name in piece.durations for piece, _ in column.table.parts) else {}
    if kind == "category":
        return fitted | _fit_categories(column, train, match_case)
    if kind == "text":
        uses = Counter(word for text in column.cells.take(train).to_pylist() for word in _words(text))
        return fitted | {"words": sorted(_commonest(uses, 2, MOST_WORDS))}
    if kind == "vector":
        return fitted | _fit_vectors(column, train, clips)
    values = _values(column, kind, f" or --categorical {shlex.quote(column.name)}")[train]
    seen = values[~np.isnan(values)]
    span = float(np.ptp(seen)) if len(seen) else 0.0
    usual = without_extremes(seen) if clips and span else seen
    mean, std = (float(usual.mean()), float(usual.std())) if span else (0.0, 0.0)
    cycles = [name for name, days in CYCLES.items() if kind != "number" and span >= days and np.ptp(seen % days) > 0]
    if kind == "season":
        return fitted | {"cycles": cycles, "habit": column.habit}
    flag_missing = 0 < len(seen) < len(train)
    fitted |= {"limits": _limits(usual, mean, std)} if clips and span else {}
    return fitted | {"mean": mean, "std": std, "flag_missing": flag_missing, "cycles": cycles, "habit": column.habit}


def without_extremes(values: Floats) -> Floats:
    """All of `values`, unless a few are so far out that the others would look alike once standardized."""
    low, high = np.percentile(values[:: 1 + len(values) // 20_000], [5, 95])
    if not 0 < 1000 * (high - low) < values.std():
        return values
    return values.compress(np.abs(values - (low + high) / 2) <= 100 * (high - low))


def _limits(values: Any, mean: Any, std: Any) -> list[Any]:
    """The least and the greatest standardized value that a model gets, for each column of `values`."""
    low, high = (np.ma.filled((it - mean) / np.where(std, std, np.inf), 0) for it in (values.min(0), values.max(0)))
    return [np.minimum(low, -REACH).tolist(), np.maximum(high, REACH).tolist()]


def is_tabular(fitted: Fitted) -> bool:
    """Whether the column becomes numbers here, rather than going to an image or text model."""
    return fitted["kind"] not in ("image", "tokens")


def n_inputs(fitted: Fitted) -> int:
    """How many inputs the column becomes."""
    if fitted["kind"] in ("number", "date"):
        return 1 + int(fitted["flag_missing"]) + 2 * len(fitted["cycles"])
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
    return [*values, f"{name} is missing", *waves] if fitted["flag_missing"] else [*values, *waves]


def missing_flags(columns: list[Fitted]) -> dict[int, int]:
    """The position of each input that has a flag for missing values, and that of its flag."""
    starts = np.cumsum([0, *map(n_inputs, columns)]).tolist()
    widths = [np.size(fitted["mean"]) if fitted.get("flag_missing") else 0 for fitted in columns]
    return {start + i: start + width for start, width in zip(starts, widths, strict=False) for i in range(width)}


def is_sparse(fitted: Fitted) -> bool:
    """Whether the column's inputs are kept in a sparse matrix until a batch is made."""
    return fitted["kind"] == "text" or (fitted["kind"] == "category" and n_inputs(fitted) > FEW_CATEGORIES)


@dataclass
class WideRows(Store):
    """Encoded rows of which a part is sparse. `read` gives rows x inputs, the dense ones first."""

    dense: Tensor
    rest: Any
    """A SciPy matrix of ones, in CSR form."""

    def read(self, positions: Tensor) -> Tensor:
        is_small = len(self.dense) * (self.dense.shape[1] + self.rest.shape[1]) <= MOST_CELLS_JOINED
        return self._whole.index_select(0, positions) if is_small else self._joined(positions)

    @cached_property
    def _whole(self) -> Tensor:
        return self._joined(torch.arange(len(self.dense)))

    def _joined(self, positions: Tensor) -> Tensor:
        # Made by NumPy: torch's aligned blocks of this size fragment the heap, by gigabytes over a large split.
        dense, places = self.dense.index_select(0, positions).numpy(), positions.numpy()
        # SciPy's own indexing takes longer than a small network's step.
        starts = self.rest.indptr[places]
        counts = self.rest.indptr[places + 1] - starts
        entries = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        x = np.zeros((len(dense), dense.shape[1] + self.rest.shape[1]), dense.dtype)
        x[:, : dense.shape[1]] = dense
        x[np.repeat(np.arange(len(x)), counts), dense.shape[1] + self.rest.indices[entries]] = self.rest.data[entries]
        return torch.from_numpy(x)

    def fingerprint(self) -> str:
        parts = self.dense.numpy(), self.rest.indices, self.rest.indptr
        return "".join(digest(part.ravel().data) for part in parts)


def fit_imputing(table: Table, columns: list[Fitted], train: Ints) -> None:
    """Fit `--impute em`'s mixture to the dense inputs of the rows `train`, and store it in `columns[0]`."""
    if not any(fitted["kind"] in ("number", "date", "vector") for fitted in columns):
        raise UserError("--impute em fills in numbers, and no input column holds any. Leave it out.")
    dense, _ = _blocks(table, [fitted for fitted in columns if not is_sparse(fitted)], report_unseen=False)
    columns[0]["imputing"] = imputing.fit(_without_flags(dense[train], columns))


def _without_flags(dense: Tensor, columns: list[Fitted]) -> Tensor:
    """That a value is missing must not steer the guess: training has no value for such rows to learn from."""
    return dense.index_fill(1, torch.tensor(list(missing_flags(columns).values()), dtype=torch.long), torch.nan)


def encode(
    table: Table, columns: list[Fitted], report_unseen: bool = False, clear: bool = False
) -> tuple[Tensor, Store | None]:
    """The inputs (rows x inputs) and None; or, if a column is sparse, row positions and a store of the inputs.

    In `columns`, the sparse ones come last. `report_unseen` warns of values unlike those of training. `clear`
    empties the table before the inputs are joined, which lowers the peak of memory.
    """
    dense, rest = _blocks(table, columns, report_unseen, clear)
    if "imputing" in columns[0]:
        guesses = imputing.filled(_without_flags(dense, columns), columns[0]["imputing"])
        dense = torch.where(dense.isnan(), guesses, dense)
    dense.nan_to_num_()
    return (torch.arange(len(table)), WideRows(dense, sparse.hstack(rest, "csr"))) if rest else (dense, None)


def _blocks(table: Table, columns: list[Fitted], report_unseen: bool, clear: bool = False) -> tuple[Tensor, list[Any]]:
    """The dense inputs, with NaN for a missing number, and the sparse ones."""
    if (total := sum(map(n_inputs, columns))) > MAX_INPUTS:
        widest = listing(fitted["column"] for fitted in sorted(columns, key=n_inputs, reverse=True)[:3])
        raise UserError(f"The columns make {total:,} inputs, and the limit is {MAX_INPUTS:,}. Use --drop on {widest}.")

    def encoded(fitted: Fitted) -> Any:
        column = Column(table, table.find(fitted["column"], "The model's inputs"), fitted.get("habit"))
        if fitted["kind"] == "season":
            return np.stack(_waves(column.dates(), fitted), axis=1).astype(dtype)
        if fitted["kind"] in ("number", "date", "vector"):
            return _measured(column, fitted, report_unseen, "imputing" in columns[0]).astype(dtype)
        ones = _indicators(column, fitted, report_unseen)
        return ones if is_sparse(fitted) else ones.astype(bool).toarray()

    def fill(i: int) -> None:
        dense.numpy()[:, edges[i] : edges[i + 1]] = blocks[i]

    edges = np.cumsum([0, *(0 if is_sparse(fitted) else n_inputs(fitted) for fitted in columns)]).tolist()
    dense, n_threads = torch.empty(len(table), edges[-1]), threads_for(len(table))
    dtype = dense.numpy().dtype
    blocks = map_in_threads(encoded, columns, n_threads)
    if clear:
        table.clear()
    map_in_threads(fill, [i for i, fitted in enumerate(columns) if not is_sparse(fitted)], n_threads)
    return dense, [block for block, fitted in zip(blocks, columns, strict=True) if is_sparse(fitted)]


def _values(column: Column, kind: str, alternative: str = "") -> Floats:
    return column.numbers(alternative, allow_infinite=True) if kind == "number" else column.dates(alternative)


def _fit_vectors(column: Column, train: Ints, clips: bool) -> Fitted:
    width = 1 + int(np.bincount(column.vector_lengths[train])[1:].argmax())
    seen = np.ma.masked_invalid(column.vectors(width)[train])
    varies = (seen.max(0) > seen.min(0)).filled(False)
    mean, std = (np.where(varies, it.filled(0), 0).tolist() for it in (seen.mean(0), seen.std(0)))
    limits = {"limits": _limits(seen, mean, std)} if clips else {}
    return {"mean": mean, "std": std, "flag_missing": bool(np.ma.getmaskarray(seen).all(1).any()), **limits}


def _measured(column: Column, fitted: Fitted, report_unseen: bool, imputes: bool) -> Floats:
    """The inputs for numbers, vectors or dates. They are standardized, so that 0 for a missing value is the mean."""
    if fitted["kind"] == "vector":
        values = column.vectors(len(fitted["mean"]))
        infinite = np.isinf(values).any(1)
    else:
        values, infinite = _values(column, fitted["kind"])[:, None], column.infinite & ~column.missing
    values[np.isinf(values) | np.isin(values, fitted.get("also_missing", []))] = np.nan
    # A column that never varied in training taught the model nothing, so it must not act on other rows either.
    std = np.where(fitted["std"], fitted["std"], np.inf)
    unclipped, gaps = (values - fitted["mean"]) / std, np.isnan(values).all(1)
    scaled = unclipped.clip(*fitted.get("limits", (-_FARTHEST, _FARTHEST)))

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
    if report_unseen and np.any(fitted["std"]) and not fitted["flag_missing"] and column.missing.any():
        fate = "are imputed" if imputes else "count as its mean"
        warn(f"Column '{column.name}' has missing values, and training had none. They {fate}.")
    flag = [gaps] if fitted["flag_missing"] else []
    return np.column_stack([scaled, *flag, *_waves(values[:, 0], fitted)])


def _waves(days: Floats, fitted: Fitted) -> list[Floats]:
    return [wave(2 * np.pi * days / CYCLES[name]) for name in fitted.get("cycles", ()) for wave in (np.sin, np.cos)]


def _keys(column: Column, match_case: bool, whole: bool) -> list[str]:
    """For each distinct text, the category that it stands for. Every spelling of a missing value is ''."""
    codes, texts = column.distinct
    missing = (np.bincount(codes, column.missing) > 0).tolist()
    keys = (unicodedata.normalize("NFC", text) if match_case else folded(text) for text in texts)
    return ["" if gap else without_zeros(key) if whole else key for key, gap in zip(keys, missing, strict=True)]


def _fit_categories(column: Column, train: Ints, match_case: bool) -> Fitted:
    uses: Counter[str] = Counter()
    whole = all_whole(column.cells.take(train).unique().to_pylist())
    counts = np.bincount(column.distinct[0][train]).tolist()
    keys = {}
    for text, key, count in zip(column.distinct[1], _keys(column, match_case, whole), counts, strict=False):
        if count:
            uses[key] += count
            keys[text] = key
    # Among many categories, one that was seen once could only teach the network that one row.
    kept = _commonest(uses, 1 if len(uses) <= FEW_CATEGORIES else 2, MOST_CATEGORIES)
    known, n_rare = set(kept), len(uses) - len(kept)
    spellings = {text: key for text, key in sorted(keys.items()) if text != key and key in known}
    found = {"categories": in_order(known), "n_rare": n_rare, "match_case": match_case, "whole": whole}
    return found | ({"spellings": spellings} if spellings else {})


def _commonest(uses: Counter[str], least: int, most: int) -> list[str]:
    return sorted((key for key in uses if uses[key] >= least), key=lambda key: (-uses[key], key))[:most]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(folded(text)))


def _indicators(column: Column, fitted: Fitted, report_unseen: bool) -> Any:
    """1 for the row's category, or for each of its words. One that training lacked has no input."""
    codes, texts = column.distinct
    known = fitted["words" if fitted["kind"] == "text" else "categories"]
    position = {key: index for index, key in enumerate(known)}
    # A spreadsheet or pandas drops the zeros from the front of a code.
    bare = Counter(key.lstrip("0") for key in known if key.isdecimal())
    position |= {key.lstrip("0"): i for i, key in enumerate(known) if key.isdecimal() and bare[key.lstrip("0")] == 1}
    for truths in TRUTHS if fitted["kind"] == "category" and len(set(known) - {""}) == 2 else ():
        position |= {other: position[key] for key in set(known) & truths for other in truths if other not in known}
    if fitted["kind"] == "text":
        found = [sorted({position[word] for word in _words(text) if word in position}) for text in texts]
        indices, counts = [index for some in found for index in some], list(map(len, found))
    else:
        keys = _keys(column, fitted["match_case"], fitted["whole"])
        indices, counts = [position[key] for key in keys if key in position], [key in position for key in keys]
    unseen = np.equal(counts, 0)[codes].mean()
    if report_unseen and fitted["kind"] == "category" and known and unseen > (0.5 if fitted["n_rare"] else 0):
        values = listing((text or "(missing)" for text, count in zip(texts, counts, strict=True) if not count), 3)
        warn(
            f"Column '{column.name}' has values that training lacked, in {unseen:.0%} of rows: {values}. They count as "
            "none of its categories, so check their spelling."
        )
    layout = np.ones(len(indices), np.float32), np.array(indices, np.int64), np.cumsum([0, *counts])
    return sparse.csr_matrix(layout, shape=(len(texts), len(known)))[codes]
