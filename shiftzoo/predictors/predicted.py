"""A model's predictions as one more column to watch. They show a shift that lies in no single input.

Their signal is the predicted number, or the probability of the positive class. Of several labels it is their mean
probability. Of more classes it is the number of the likeliest, with half of its probability as a fraction, which shows
whether the predictions are all alike.
"""

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.data.column_encoding import Record
from shiftzoo.data.dataset import LABEL, Dataset, Rows
from shiftzoo.data.encoding.summaries import Summary, bare_summary, summarize
from shiftzoo.data.encoding.variation import Variation


def summary_of_predictions(dataset: Dataset, splits: list[tuple[Rows, Floats]]) -> Summary | None:
    """That of some `splits`, each with its rows and their `Predictions.values`; or None if those never vary.

    A model predicts otherwise for rows that it trained on, so the domains of each split count apart.
    """
    values = np.concatenate([own for _, own in splits])
    plain = _one_number(dataset, values)
    if not np.isfinite(values).all() or plain.std() <= 1e-6 * np.abs(plain).max():
        return None
    fitted: Record = {"column": "predictions", "kind": "number", "mean": float(plain.mean()), "std": float(plain.std())}
    if dataset.task == "classification" and dataset.n_outputs > 2:
        fitted = {"column": "predictions", "kind": "category", "categories": dataset.fields[LABEL]}
    signal = signal_of_predictions(bare_summary(fitted, len(values)), dataset, values)

    ids, grouper = np.concatenate([rows.ids for rows, _ in splits]), dataset.domains
    domains = [k * grouper.n_groups + grouper.metadata_to_group(rows.metadata) for k, (rows, _) in enumerate(splits)]
    times, units = (None if by_id is None else by_id[ids] for by_id in (dataset.times, dataset.units))
    summary = summarize(fitted, signal, None, units)
    return Variation(np.concatenate(domains), times, units).added_to(summary, signal, np.isnan(signal))


def signal_of_predictions(summary: Summary | None, dataset: Dataset, values: Floats) -> Floats:
    """That of these `Predictions.values`, on the scale of the run's `summary` of them."""
    signal = _one_number(dataset, values)
    if summary and summary.kind == "number":
        signal = (signal - summary.mean) / summary.std
    return signal.clip(-1e30, 1e30).astype(np.float32)


def _one_number(dataset: Dataset, values: Floats) -> Floats:
    if dataset.task == "regression":
        return values.reshape(len(values), -1)[:, 0]
    if dataset.task == "multilabel":
        return np.asarray(values.mean(1))
    return values[:, dataset.positive] if dataset.n_outputs == 2 else values.argmax(1) + values.max(1) / 2
