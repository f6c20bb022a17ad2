"""One pass over new rows: the predictions and labels of all of them, and the inputs' signals for a sample."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import LABEL, Rows
from shiftzoo.data.digests import row_digests
from shiftzoo.data.encoding.categories import UNSEEN
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.encoding.signals import blocks_of, signal_of
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.io.column import Mask
from shiftzoo.data.io.table import Piece, Table, match
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.monitoring.chunks import Chunk
from shiftzoo.monitoring.roles import Roles, column_in, labels_in, times_in, weights_in
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.levels import levels_in

MOST_SAMPLED, FEWEST_SAMPLED, MOST_CELLS = 30_000, 2_000, 5_000_000

Signals = list[Any]
"""For each summarized column, its signal for the same rows."""


@dataclass(frozen=True)
class Sample:
    """The signals of the rows at some `positions`."""

    positions: Ints
    signals: Signals

    def take(self, rows: Any) -> "Sample":
        """The same for those of its rows that a mask or an index picks."""
        return Sample(self.positions[rows], [signal[rows] for signal in self.signals])


@dataclass(frozen=True)
class Observed:
    """What is known of new rows."""

    outcomes: Outcomes
    """Of every row. One that has no label has 0 in its place."""
    is_labelled: Mask
    digests: Ints | None
    groupings: list[list[str]]
    """Those of the `Roles` that these rows have the columns for."""
    times: Floats | None
    """With NaN for a gap."""
    times_are_dates: bool
    sample: Sample
    """Drawn from all rows alike."""
    labelled_sample: Sample
    unseen: dict[str, Counter[str]]
    """By column, the sampled values that training lacked."""
    rows: Rows
    """The first chunk, encoded."""


def observe(
    predictor: Predictor,
    chunks: Iterable[Chunk],
    roles: Roles,
    summaries: list[Summary] | None,
    report_unseen: bool = False,
) -> Observed:
    """Predict for the rows of `chunks`, of which only one is in memory at a time."""
    rng, parts, unseen = stream(0, "sample"), defaultdict[str, list[Any]](list), defaultdict[str, Counter[str]](Counter)
    n_done, first, samplers = 0, None, []
    for chunk in chunks:
        as_read = predictor.encoder.read(chunk.inputs, report_unseen)
        y, is_labelled = labels_in(chunk.table, len(chunk), roles, predictor)
        rows = predictor.encoder.for_model(as_read)
        parts["values"].append(predictor.predict_encoded(rows, chunk.table).values)
        parts["y"].append(y)
        parts["is_labelled"].append(is_labelled)
        parts["weights"].append(weights_in(chunk.table, len(chunk), roles))
        parts["digests"].append(row_digests(as_read, y))
        parts["columns"] += _slim(chunk.table, [*roles.fields, roles.time, roles.unit])

        if first is None:
            room = np.clip(MOST_CELLS // max(1, len(summaries or ())), FEWEST_SAMPLED, MOST_SAMPLED)
            first, samplers = rows, [_Sampler(int(room) if is_matrix(rows) else FEWEST_SAMPLED) for _ in range(2)]
        keys = rng.random(len(chunk))
        each = keys, np.where(is_labelled, keys, np.inf)
        wanted = np.flatnonzero(samplers[0].wants(each[0]) | samplers[1].wants(each[1]))
        if len(wanted):
            some = chunk if len(wanted) == len(chunk) else chunk.take(wanted)
            signals = signals_of(predictor, rows.take(wanted), summaries)
            _count_unseen(unseen, some.table, summaries or [], signals)
            for sampler, own in zip(samplers, each, strict=True):
                sampler.add(own[wanted], Sample(n_done + wanted, signals))
        n_done += len(chunk)

    assert first is not None
    table = Table(parts["columns"]) if parts["columns"] else None
    columns = {name: column_in(table, name) for name in roles.fields}
    fields = {name: levels_in(column, predictor) for name, column in columns.items() if column is not None}
    habit = next((fitted.habit for fitted in predictor.dataset.preprocessing if fitted.column == roles.time), None)
    unit, (times, are_dates) = column_in(table, roles.unit), times_in(column_in(table, roles.time, habit))
    values, y, weights, is_labelled = (
        np.concatenate(parts[name]) for name in ("values", "y", "weights", "is_labelled")
    )
    kept = (tuple(name for name in grouping if name in fields or name == LABEL) for grouping in roles.groupings)
    return Observed(
        Outcomes(readout_of(predictor.dataset), values, y, weights, fields, None if unit is None else unit.distinct[0]),
        is_labelled,
        None if parts["digests"][0] is None else np.concatenate(parts["digests"]),
        [list(grouping) for grouping in dict.fromkeys(kept) if grouping],
        times,
        are_dates,
        samplers[0].sample(),
        samplers[1].sample(),
        dict(unseen),
        first,
    )


def signals_of(predictor: Predictor, rows: Rows, summaries: list[Summary] | None) -> Signals:
    """The signal of each of the summarized columns, for encoded `rows`."""
    if summaries is None:
        return []
    blocks = zip(blocks_of(predictor.dataset, rows, predictor.features), summaries, strict=True)
    return [signal_of(fitted, block, summary.get("projection")) for (fitted, block), summary in blocks]


class _Sampler:
    """Keeps the `size` rows with the least keys. With random keys, that is a uniform sample of a stream."""

    def __init__(self, size: int) -> None:
        self.size, self.keys, self.kept = size, np.zeros(0), Sample(np.zeros(0, np.int64), [])

    def wants(self, keys: Floats) -> Mask:
        both = np.concatenate([self.keys, keys])
        return np.asarray(keys < (np.partition(both, self.size)[self.size] if len(both) > self.size else np.inf))

    def add(self, keys: Floats, rows: Sample) -> None:
        if len(self.keys):
            signals = list(map(np.concatenate, zip(self.kept.signals, rows.signals, strict=True)))
            keys, rows = np.r_[self.keys, keys], Sample(np.r_[self.kept.positions, rows.positions], signals)
        best = keys.argsort()[: min(self.size, np.isfinite(keys).sum())]
        self.keys, self.kept = keys[best], rows.take(best)

    def sample(self) -> Sample:
        return self.kept.take(self.kept.positions.argsort())


def _slim(table: Table | None, wanted: list[str | None]) -> list[Any]:
    """The table's parts with only these columns, under the names by which they were asked for."""
    if table is None:
        return []
    found = {name: own for name in wanted if name and (own := match(name, table.names))}
    pieces = (
        (Piece({name: part.cells[own] for name, own in found.items()}, part.lines), file) for part, file in table.parts
    )
    return list(pieces)


def _count_unseen(
    counts: dict[str, Counter[str]], table: Table | None, summaries: list[Summary], signals: Signals
) -> None:
    for summary, signal in zip(summaries, signals, strict=True):
        if summary["kind"] == "category" and (column := column_in(table, summary["column"])) is not None:
            texts = column.cells.take(np.flatnonzero(signal == UNSEEN)).to_pylist()
            counts[summary["column"]].update(unicodedata.normalize("NFC", text) for text in texts)
