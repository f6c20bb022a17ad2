"""`--source`: finding a run's own rows again in the data that it was trained on. Test rows are passed over."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.data.digests import row_digests
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.encoding.summaries import Summary
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.monitoring.chunks import Chunk
from shiftzoo.monitoring.observed import Sample, signals_of
from shiftzoo.monitoring.roles import Roles, labels_in, weights_in
from shiftzoo.predictors.adapted import AdaptedPredictor, calibrated_part
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.reference import Reference, summaries_of

MOST_TRAINING_ROWS = 20_000


@dataclass(frozen=True)
class Source:
    """A sample of a run's training rows, and its held-out rows with their signals."""

    train: Rows
    """Encoded, without labels."""
    y: Any
    weights: Floats
    held_out: Sample | None


def read_source(
    predictor: Predictor, reference: Reference, chunks: Iterable[Chunk], roles: Roles
) -> tuple[Source, Reference]:
    """The run's rows among `chunks`; and `reference`, with what those add to one that was not stored whole."""
    if reference.training_keys is None:
        raise UserError("This run does not record which rows it learned from, so --source is of no use. Leave it out.")
    rng, share = stream(0, "source"), MOST_TRAINING_ROWS / len(reference.training_keys)
    held_out_keys = np.zeros(0, np.int64) if reference.held_out_keys is None else reference.held_out_keys
    kept, parts, learned, sought, n_done = [], [], [], held_out_keys, 0
    odd = OddValueCounts(predictor.encoder.columns)  # training has warned of these rows
    for chunk in chunks:
        y, is_labelled = labels_in(chunk.table, len(chunk), roles, predictor)
        digests = row_digests(predictor.encoder.read(chunk.inputs, odd), y)
        assert digests is not None
        keys = n_done + np.arange(len(chunk)) if reference.by_position else digests
        is_training = is_labelled & np.isin(keys, reference.training_keys)
        is_drawn = is_training & (rng.random(len(keys)) < share)
        is_held_out = is_labelled & np.isin(keys, sought) & ~pd.Index(keys).duplicated()
        wanted = np.flatnonzero(is_drawn | is_held_out)
        if len(wanted):
            kept.append(chunk.take(wanted))
            parts.append([values[wanted] for values in (keys, is_drawn, y, weights_in(chunk.table, len(chunk), roles))])
        learned.append(digests[is_training])
        sought, n_done = np.setdiff1d(sought, keys[wanted]), n_done + len(chunk)

    keys, is_drawn, y, weights = map(np.concatenate, zip(*parts, strict=True)) if parts else [np.zeros(0, bool)] * 4
    n_found, n_wanted = sum(map(len, learned)), len(reference.training_keys)
    if not is_drawn.any() or (reference.by_position and n_found < n_wanted):
        raise _not_the_source(predictor, roles)
    if n_found < n_wanted and not isinstance(calibrated_part(predictor), AdaptedPredictor):  # which had two files
        warn(f"--source has {n_found:,} of the {n_wanted:,} rows that the model learned from. Only those are used.")
    whole = Chunk.joined(kept)
    rows = predictor.encoder.for_model(predictor.encoder.read(whole.inputs, odd))
    is_found, order = np.isin(held_out_keys, keys), keys.argsort()
    at = order[keys.searchsorted(held_out_keys[is_found], sorter=order)]
    train, fresh = rows.take(np.flatnonzero(is_drawn)), rows.take(at)
    held_out = reference.held_out.take(is_found) if reference.held_out and is_found.any() else None
    if reference.by_position:
        if held_out and not _agrees(predictor, held_out, fresh, y[at], whole.take(np.sort(at)).table):
            raise _not_the_source(predictor, roles)
        summaries = _summaries(predictor, train, fresh)
        digests = np.sort(np.concatenate(learned))
        reference = dataclasses.replace(reference, training_keys=digests, summaries=summaries, by_position=False)
    signals = [signal[at] for signal in signals_of(predictor, rows, reference.summaries or [])]
    sample = Sample.of_source(held_out, signals) if held_out else None
    return Source(train, y[is_drawn], weights[is_drawn], sample), reference


def _agrees(predictor: Predictor, held_out: Outcomes, rows: Rows, y: Any, table: Table | None) -> bool:
    """Whether the rows at the stored positions have the stored labels, and get the stored predictions."""
    if not np.allclose(held_out.y, y):
        return False
    if predictor.config.model == "blend":  # its held-out predictions are those of other models
        return True
    values = predictor.predict_encoded(rows, table).values
    return bool(np.median(np.abs(values - held_out.values)) <= 0.02 * held_out.values.std() + 1e-6)


def _summaries(predictor: Predictor, train: Rows, fresh: Rows) -> list[Summary]:
    """Those that a run would have stored."""
    ungrouped, config = dataclasses.replace(predictor.dataset, domain_fields=[]), predictor.config
    is_alike = len(fresh) >= 30 and not (is_matrix(train) or config.val_domains or config.time)
    return summaries_of(ungrouped, train, fresh if is_alike else None, predictor.features)


def _not_the_source(predictor: Predictor, roles: Roles) -> UserError:
    return UserError(
        "--source does not hold the rows that the model learned from. Give the data that it was trained on "
        f"({predictor.config.dataset}) unchanged, with the labels in {listing(roles.targets)}."
    )
