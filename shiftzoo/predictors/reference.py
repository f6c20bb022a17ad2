"""`reference.safetensors`: what a run keeps of its data in order to judge new rows. It holds no row's inputs."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, Ints, as_arrays
from shiftzoo.core.randomness import stream
from shiftzoo.core.threads import map_in_threads, threads_for
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.digests import row_digests
from shiftzoo.data.encoding.inputs import is_matrix
from shiftzoo.data.encoding.seasons import months_of
from shiftzoo.data.encoding.signals import PROJECTED, Featurizer, blocks_of, fit_projection, signal_of
from shiftzoo.data.encoding.summaries import Summary, summarize
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.encoding.usability import presence
from shiftzoo.data.encoding.variation import Variation
from shiftzoo.data.periods import LEAST_STEP_ROWS, starts_of_steps
from shiftzoo.data.splits import SOURCE_SPLITS
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, Gaussian, readout_of
from shiftzoo.predictors.predicted import summary_of_predictions
from shiftzoo.predictors.spread import Spread
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.migrations import upgraded_reference
from shiftzoo.runs.record import Setup

MOST_HELD_OUT, MOST_SUMMARIZED, MOST_CELLS, MOST_PROJECTED = 20_000, 50_000, 10_000_000, 1000


class PeriodFigures(TypedDict):
    """The `median` score to expect of a period, and the `spread` and `seasons` of that `Expectation`."""

    median: float
    spread: float
    seasons: list[float]


class DomainFigures(TypedDict):
    """The `score` of all held-out rows; and for some domains, their `level_key` and `Expectation.figures`."""

    score: float
    keys: list[str]
    figures: list[list[float]]


@dataclass(frozen=True)
class Reference:
    """A part is None if the run lacks it."""

    held_out: Outcomes | None
    """The model's predictions for labelled rows that it did not learn from."""
    held_out_keys: Ints | None
    """The digest of each of those rows."""
    training_keys: Ints | None
    """The digests of the rows that it learned from, sorted."""
    summaries: list[Summary] | None
    """Of the training rows' columns."""
    by_position: bool = False
    """Whether the keys are row ids in the training file instead, as for a run that stored no reference."""
    lacks_keys: bool = False
    """Whether it learned from more rows than `training_keys` has, being adapted from such a run."""
    judged_values: Floats | None = None
    """If the run's threshold was tuned on the held-out rows: their values, each tilted by one tuned without it."""
    parts: Ints | None = None
    """For a blend, the domain or fold in which its page scores each held-out row, or -1 for none."""
    spread: Spread | None = None
    """For numbers, the model of how far each row's prediction is likely to be off."""
    mean_prediction: Floats | None = None
    """For a blend, whose held-out predictions are those of other models: its own mean over its training rows."""
    reliance: dict[str, float | None] | None = None
    """For a blend or a table of past predictions, how much the model leans on each column, where that is known."""
    goes_by_ranking: bool = False
    """Whether its accuracy could hardly be told from a constant's on the held-out rows of a fit."""
    predicted: Summary | None = None
    """Of the predictions of the model before any adaptation."""
    times: Floats | None = None
    """With `--time`, where each held-out row's period starts. A typical period has 10 rows or more."""
    months: Ints | None = None
    """If those are dates of over a year, each held-out row's as in `months_of`. A typical month has 10 rows or more."""
    labelled_months: Floats | None = None
    """For an adapted run, the `sizes_by_month` of its labelled rows."""
    source_periods: dict[str, PeriodFigures] | None = None
    """For a run that was adapted to one period: by metric, what was expected of its source's periods."""
    source_domains: dict[str, DomainFigures] | None = None
    """For an adapted run: by metric, what was expected of its source's own domains."""

    @property
    def is_unsure_of_rows(self) -> bool:
        """Whether it cannot know again all the rows that the model learned from."""
        return self.by_position or self.training_keys is None or self.lacks_keys

    def held_out_for(self, metric: Headline) -> Outcomes | None:
        """The held-out rows to score by `metric`. A threshold would flatter the rows that it was tuned on."""
        return self.judged if metric.judges_decisions else self.held_out

    @property
    def judged(self) -> Outcomes | None:
        """The held-out rows, each decided by a threshold that it had no part in."""
        if self.held_out is None or self.judged_values is None:
            return self.held_out
        untuned = Classes(list(self.held_out.readout.names), positive=self.held_out.readout.positive)
        return replace(self.held_out, readout=untuned, values=self.judged_values)

    def save(self, folder: RunFolder) -> None:
        """Write it into a run's folder."""
        state = dict(vars(self))
        if self.held_out is not None:
            state["held_out"] = {name: value for name, value in vars(self.held_out).items() if name != "readout"}
        state["summaries"] = self.summaries and [summary.record() for summary in self.summaries]
        state["predicted"] = self.predicted and self.predicted.record()
        if spread := state.pop("spread"):
            state["spread"] = {field.name: getattr(spread, field.name) for field in fields(spread)}
        folder.save(folder.reference, as_arrays(state))

    @classmethod
    def load(cls, folder: RunFolder, dataset: Dataset) -> "Reference":
        """The one that `save` wrote. `dataset` is its predictor's."""
        state = upgraded_reference(load_checkpoint(folder.reference))
        if state["held_out"] is not None:
            state["held_out"] = Outcomes(readout_of(dataset), **state["held_out"])
        state["summaries"] = state["summaries"] and [Summary(**record) for record in state["summaries"]]
        if state.get("predicted"):
            state["predicted"] = Summary(**state["predicted"])
        if "spread" in state:
            state["spread"] = Spread(**state["spread"])
        return cls(**state)


def held_out_split(setup: Setup) -> str:
    """The split that is most like a new domain, among those that are no test rows."""
    return "ood_val" if "ood_val" in setup.splits else "val"


def trains_on_val(config: Config) -> bool:
    """Whether a run's predictions for val are of rows that it trained on. A blend's come from its folds."""
    return config.fold == 0 and config.model != "blend"


def reference_of(setup: Setup, values: dict[str, Floats], featurizer: Featurizer, **by_row: Any) -> Reference:
    """That of a finished run, given its `Predictions.values` by split: for the `held_out_split`, and perhaps for train.

    `by_row` has more fields of the result by name, each with an entry for every held-out row.
    """
    dataset, source, split = setup.dataset, setup.source, held_out_split(setup)
    rows, train = dataset.splits[split], dataset.splits["train"]
    kept = some_rows(len(rows), MOST_HELD_OUT)
    held_out = None if trains_on_val(setup.config) else Outcomes.of(dataset, rows, values[split]).take(kept)
    samples = {name: some_rows(len(own), MOST_HELD_OUT) for name, own in values.items()}
    predicted = [(dataset.splits[name].take(some), values[name][some]) for name, some in samples.items()]

    # An algorithm may have taken some of val's rows to train on.
    taken = np.setdiff1d(source.splits["val"].ids, dataset.splits["val"].ids)
    digests, trained_on = _digests_by_id(source), np.union1d(train.ids, taken)
    times = None if dataset.times is None else dataset.times[rows.ids[kept]]
    spread = None
    if held_out and dataset.task == "regression" and not isinstance(held_out.readout, Gaussian):  # which has its own
        spread = Spread.fit(rows.take(kept), held_out, dataset.domain_fields)
    return Reference(
        held_out,
        None if digests is None else digests[rows.ids[kept]],
        None if digests is None else np.sort(digests[trained_on]),
        summaries_of(dataset, train, _fresh_rows(setup), featurizer),
        spread=spread,
        predicted=summary_of_predictions(dataset, predicted),
        times=None if times is None else starts_of_steps(times),
        months=_months(times) if times is not None and dataset.times_are_dates else None,
        **{name: own[kept] for name, own in by_row.items() if own is not None},
    )


def summaries_of(dataset: Dataset, train: Rows, fresh: Rows | None, featurizer: Featurizer) -> list[Summary]:
    """The summary of each column of `train`.

    Projections are fitted to some of those rows, and summarized on others: on `fresh` ones if there are any, since a
    network's features of its training rows are not like those of other rows.
    """
    inputs = train.store.values if isinstance(train.store, TypedColumns) else train.x
    width = max(1, len(dataset.preprocessing), np.prod(getattr(inputs, "shape", ())[1:], dtype=int))
    most = np.clip(MOST_CELLS // width, 2 * MOST_PROJECTED, MOST_SUMMARIZED) if is_matrix(train) else MOST_PROJECTED
    rows = train.take(stream(0, "summaries").permutation(len(train))[:most])
    blocks, others = blocks_of(dataset, rows, featurizer), None
    if fresh is not None and any(fitted["kind"] in PROJECTED for fitted, _ in blocks):
        fresh = fresh.take(some_rows(len(fresh), MOST_PROJECTED))
        others = blocks_of(dataset, fresh, featurizer)
    domains = dataset.domains.metadata_to_group(rows.metadata)

    def units(some: Rows, start: int = 0) -> Ints | None:
        return None if dataset.units is None else dataset.units[some.ids[start:]]

    times = None if dataset.times is None else dataset.times[rows.ids]
    variation = Variation(domains, times, units(rows), dataset.times_are_dates)

    def summary_of(position: int) -> Summary:
        fitted, block = blocks[position]
        if fitted["kind"] not in PROJECTED:
            signal = signal_of(fitted, block, None)
            names_domain = fitted["kind"] == "category" and _is_one_to_one(signal, domains)
            summary = replace(summarize(fitted, signal, None, units(rows)), names_domain=names_domain)
            return variation.added_to(summary, signal, np.isnan(signal))
        n_fitted = min(MOST_PROJECTED, len(rows) if others else (len(rows) + 1) // 2)
        projection, start = fit_projection(block[:n_fitted]), min(n_fitted, len(rows) - 1)
        rest, own = (others[position][1], units(fresh)) if others and fresh else (block[start:], units(rows, start))
        summary = summarize(fitted, signal_of(fitted, rest, projection), projection, own)
        return variation.added_to(summary, signal_of(fitted, block, projection), np.isnan(presence(block)))

    return map_in_threads(summary_of, range(len(blocks)), threads_for(len(rows)))


def _months(dates: Floats) -> Ints | None:
    """Each row's, unless they can show no seasons."""
    months = months_of(dates)
    _, sizes = np.unique(months, return_counts=True)
    return months if np.ptp(months) >= 12 and np.median(sizes) >= LEAST_STEP_ROWS else None


def _fresh_rows(setup: Setup) -> Rows | None:
    """Rows like the training rows that were not trained on, if there are enough."""
    splits = setup.dataset.splits
    rows, grouper = splits.get("id_val", splits["val"]), setup.dataset.domains
    is_shifted = (grouper.counts(rows.metadata) > 0) & (grouper.counts(splits["train"].metadata) == 0)
    return None if len(rows) < 30 or is_shifted.any() or np.isin(rows.ids, splits["train"].ids).all() else rows


def _digests_by_id(source: Dataset) -> Ints | None:
    splits = [rows for name, rows in source.splits.items() if name in SOURCE_SPLITS]
    by_id = np.zeros(1 + max(int(rows.ids.max()) for rows in splits), np.int64)
    for rows in splits:
        digests = row_digests(rows, readout_of(source).labels(rows))
        if digests is None:
            return None
        by_id[rows.ids] = digests
    return by_id


def _is_one_to_one(codes: Any, domains: Ints) -> bool:
    is_known = codes >= 0
    pairs = pd.DataFrame({"code": codes[is_known], "domain": domains[is_known]}).drop_duplicates()
    return len(pairs) > 1 and bool((pairs.nunique() == len(pairs)).all())


def some_rows(n_rows: int, most: int) -> Ints:
    """The ascending positions of up to `most` of so many rows, which are always the same."""
    return np.sort(stream(0, "reference").permutation(n_rows)[:most])
