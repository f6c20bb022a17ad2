"""The log of what an algorithm saw, by training group.

`train_algo.csv` gets a row every `--log_every` steps, at the end of an epoch and before each evaluation. The other
splits get one for each evaluation. Values are unweighted means over the rows since the line before, skipped steps
included. A group with no rows is `nan`, and so is a column that does not apply to a stage or a split.

Objectives and penalties are computed batch by batch, so on the other splits they depend on `--eval_batch_size`. There
the objective leaves out whatever needs unlabeled rows, mixed rows, gradients or several steps. The catalogue explains
the columns that only some algorithms have.

Columns:
    epoch, batch: The epoch counts from 0, and the batch from 1
    loss_group:G, loss_avg: The task's loss, in group G and overall. For regression it is on the standardized target.
    acc_group:G, acc_avg: Accuracy. For regression it is `mse_` or `mae_` (`--algo_log_metric`), in the target's units.
    objective: What the algorithm minimizes
    penalty: The algorithm's penalty, before it is weighted
    classification_loss: The task's loss, where the objective has other terms
    count_group:G, count: The number of rows
    stopping_loss: For a method with an adversary, the sum of the losses that are not the adversary's
    *_inferred:G, acc_wg_inferred: The per-group columns by inferred group, and the worst accuracy. They are `nan` for
        test rows.
    step, stage: As in the eval files. `train_algo.csv` has no `step`.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import tree_map
from shiftzoo.evaluation.losses import Metric
from shiftzoo.evaluation.metrics.base import by_run
from shiftzoo.evaluation.metrics.inputs import ratio, sums_by

PER_GROUP = "group_"
"""A logged field whose name starts with this holds a value for each group."""


class ByRow(str):
    """A logged field that holds a value for each row. Like the loss, it gets a column for each group and a mean.

    Example:
        >>> from shiftzoo.algorithms import JEM, ByRow
        >>> [field for field in JEM.logged_fields if isinstance(field, ByRow)]
        ['energy']
    """

    __slots__ = ()


class GroupLog:
    """Keeps batches' outputs, and averages `metrics` and logged fields over them, by group too if `by_group`.

    A step only sets its outputs aside. The arithmetic waits until a row is due.
    """

    def __init__(self, metrics: Sequence[Metric], n_groups: int, by_group: bool) -> None:
        self.metrics, self.n_groups, self.by_group = metrics, n_groups, by_group
        self.batches: list[dict[str, Any]] = []
        self.muted = False
        """Set where a wrapper keeps the log instead."""
        self.n_runs: int | None = None
        """Set where every tensor has a first axis of stacked runs."""

    def append(self, results: Mapping[str, Any], fields: Sequence[str]) -> None:
        """Keep a batch's groups, labels and outputs, and those of `fields` that `results` has."""
        if self.muted:
            return
        batch = {"g": results["g"], "y_true": results["y_true"], "y_pred": tree_map(Tensor.detach, results["y_pred"])}
        for field in fields:
            value = results.get(field)
            if value is not None:
                # A copy, since the value may be a buffer that the next step changes in place.
                batch[field] = value.detach().clone() if isinstance(value, Tensor) else float(value)
        self.batches.append(batch)

    def columns(self, fields: Sequence[str]) -> list[str]:
        """The names of the log's columns, in order, given the logged `fields`."""
        columns = []
        for metric in self.metrics:
            columns += [*self._group_columns(metric.name), f"{metric.name}_avg"]
        for field in fields:
            if isinstance(field, ByRow):
                columns += [*self._group_columns(field), f"{field}_avg"]
            elif field.startswith(PER_GROUP):
                columns += self._group_columns(field.removeprefix(PER_GROUP))
            else:
                columns.append(field)
        return [*columns, *self._group_columns("count"), "count"]

    def row(self, fields: Sequence[str]) -> dict[str, float]:
        """Means over the batches kept, by column. A group with no rows, or a field that no batch reported, is NaN."""
        return self.rows(fields)[0]

    def rows(self, fields: Sequence[str]) -> list[dict[str, float]]:
        """`row` for each of the stacked runs, or a list of one for a run that trains alone."""
        n_runs, axis = self.n_runs or 1, int(self.n_runs is not None)
        columns = dict.fromkeys(self.columns(fields), np.full(n_runs, math.nan))
        if not self.batches:
            return by_run(columns)

        def joined(*parts: Tensor) -> Tensor:
            return (torch.cat(parts, axis) if len(parts) > 1 else parts[0]).flatten(0, axis)

        g, y_true, y_pred = (
            tree_map(joined, *(batch[key] for batch in self.batches)) for key in ("g", "y_true", "y_pred")
        )
        g = g.cpu().numpy().reshape(n_runs, -1)
        for metric in self.metrics:
            columns |= self._row_means(metric.name, metric.rows(y_pred, y_true), g)
        for field in fields:
            reported = [batch for batch in self.batches if field in batch]
            if not reported:
                continue
            if not isinstance(field, ByRow):
                columns |= self._field_mean(field, reported)
            elif all(getattr(batch[field], "shape", None) == batch["g"].shape for batch in reported):
                values, groups = (joined(*(batch[key] for batch in reported)) for key in (field, "g"))
                columns |= self._row_means(field, values, groups.cpu().numpy().reshape(n_runs, -1))
            else:
                raise UserError(f"The logged field '{field}' is a ByRow, so give it one number for each labeled row.")
        counts = self._by_group("count", sums_by(None, g, self.n_groups))
        return by_run(columns | counts | {"count": np.full(n_runs, g.shape[1])})

    def _row_means(self, name: str, by_row: Tensor, g: Ints) -> dict[str, Floats]:
        values = by_row.detach().cpu().double().numpy().reshape(g.shape)
        means = ratio(sums_by(values, g, self.n_groups), sums_by(None, g, self.n_groups))
        return self._by_group(name, means) | {f"{name}_avg": values.mean(1)}

    def _field_mean(self, field: str, batches: list[dict[str, Any]]) -> dict[str, Floats]:
        n_runs, sizes = self.n_runs or 1, np.array([batch["g"].shape[-1] for batch in batches])
        values = [batch[field] for batch in batches]
        if all(isinstance(value, Tensor) for value in values):
            alike = len({value.shape for value in values}) == 1
            table = torch.stack(values if alike else [value.reshape(-1) for value in values]).cpu().double().numpy()
        else:
            table = np.array([float(value) for value in values])
        with np.errstate(invalid="ignore", over="ignore"):
            mean = (sizes[:, None, None] * table.reshape(len(sizes), n_runs, -1)).sum(0) / sizes.sum()
        per_group = field.startswith(PER_GROUP)
        width = mean.shape[1]
        if width != (self.n_groups if per_group else 1):
            raise UserError(
                f"The logged field '{field}' has {width} values. A field holds one number, or, if its name starts "
                f"with '{PER_GROUP}', one for each of the {self.n_groups} groups."
            )
        return self._by_group(field.removeprefix(PER_GROUP), mean) if per_group else {field: mean[:, 0]}

    def _group_columns(self, name: str) -> list[str]:
        return _numbered(name, self.n_groups) if self.by_group else []

    def _by_group(self, name: str, values: Floats) -> dict[str, Floats]:
        return dict(zip(self._group_columns(name), values.T, strict=False))


@functools.lru_cache(maxsize=64)
def _numbered(name: str, n_groups: int) -> list[str]:
    return [f"{name}_group:{group}" for group in range(n_groups)]
