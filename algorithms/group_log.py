"""The rows of `{split}_algo.csv`. A step only sets its outputs aside; the arithmetic waits until a row is due."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shiftzoo.core.errors import UserError
from shiftzoo.core.groups import group_mean
from shiftzoo.core.metrics import Metric
from shiftzoo.core.trees import concatenate, tree_map

PER_GROUP = "group_"
"""A logged field whose name starts with this holds a value for each group."""


class GroupLog:
    def __init__(self, metrics: Sequence[Metric], n_groups: int, by_group: bool) -> None:
        self.metrics, self.n_groups, self.by_group = metrics, n_groups, by_group
        self.batches: list[dict[str, Any]] = []
        self.muted = False
        """Set where a wrapper keeps the log instead."""

    def append(self, results: Mapping[str, Any], fields: Sequence[str]) -> None:
        if self.muted:
            return
        batch = {"g": results["g"], "y_true": results["y_true"], "y_pred": tree_map(Tensor.detach, results["y_pred"])}
        for field in fields:
            if (value := results.get(field)) is not None:
                # A copy, since the value may be a buffer that the next step changes in place.
                batch[field] = value.detach().clone() if isinstance(value, Tensor) else float(value)
        self.batches.append(batch)

    def load(self, batches: list[dict[str, Any]], device: torch.device) -> None:
        def moved(value: Any) -> Any:
            return value if isinstance(value, float) else tree_map(lambda leaf: leaf.to(device), value)

        self.batches = [{key: moved(value) for key, value in batch.items()} for batch in batches]

    def columns(self, fields: Sequence[str]) -> list[str]:
        columns = []
        for metric in self.metrics:
            columns += [*self._group_columns(metric.name), f"{metric.name}_avg"]
        for field in fields:
            columns += self._group_columns(field.removeprefix(PER_GROUP)) if field.startswith(PER_GROUP) else [field]
        return [*columns, *self._group_columns("count"), "count"]

    def row(self, fields: Sequence[str]) -> dict[str, float]:
        """Means over the rows set aside. A group with no rows, or a field that no batch reported, is NaN."""
        row = dict.fromkeys(self.columns(fields), math.nan)
        if not self.batches:
            return row
        g, y_true, y_pred = (concatenate([batch[key] for batch in self.batches]) for key in ("g", "y_true", "y_pred"))
        for metric in self.metrics:
            values = metric.rows(y_pred, y_true).cpu().double()
            means, counts = group_mean(values, g.cpu(), self.n_groups)
            row |= self._by_group(metric.name, means.masked_fill(counts == 0, math.nan)) | self._by_group(
                "count", counts
            )
            row[f"{metric.name}_avg"] = values.mean().item()
        for field in fields:
            if reported := [batch for batch in self.batches if field in batch]:
                row |= self._field_mean(field, reported)
        return row | {"count": float(len(g))}

    def _field_mean(self, field: str, batches: list[dict[str, Any]]) -> dict[str, float]:
        sizes = torch.tensor([len(batch["g"]) for batch in batches], dtype=torch.float64)
        values = [batch[field] for batch in batches]
        if all(isinstance(value, Tensor) for value in values):
            table = torch.stack([value.reshape(-1) for value in values]).cpu().double()
        else:
            table = torch.tensor([[float(value)] for value in values], dtype=torch.float64)
        mean = (sizes.unsqueeze(1) * table).sum(0) / sizes.sum()
        per_group = field.startswith(PER_GROUP)
        if len(mean) != (self.n_groups if per_group else 1):
            raise UserError(
                f"The logged field '{field}' has {len(mean)} values. A field holds one number, or, if its name starts "
                f"with '{PER_GROUP}', one for each of the {self.n_groups} groups."
            )
        return self._by_group(field.removeprefix(PER_GROUP), mean) if per_group else {field: mean.item()}

    def _group_columns(self, name: str) -> list[str]:
        return [f"{name}_group:{group}" for group in range(self.n_groups)] if self.by_group else []

    def _by_group(self, name: str, values: Tensor) -> dict[str, float]:
        return dict(zip(self._group_columns(name), values.tolist(), strict=False))
