"""What the methods behind `--infer_groups` share."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import GroupAlgorithm, Grouper, Needs, Recipe, Stage
from shiftzoo.algorithms.base.group_log import PER_GROUP, GroupLog
from shiftzoo.algorithms.base.needs import PLAIN_SAMPLER
from shiftzoo.algorithms.composition.staged_algorithm import TwoStages
from shiftzoo.algorithms.composition.wrapper import Layer
from shiftzoo.algorithms.discovery.environment_summary import summarize_environments
from shiftzoo.algorithms.erm import ERM
from shiftzoo.algorithms.group_algorithm import Results, Tables
from shiftzoo.core.errors import UserError, warn
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.tensor_rows import TensorRows

FIELD = "inferred environment"


class InferredGroups(TwoStages, register=False):
    """Base of the methods that infer an environment for each training and validation row, and then train on those.

    A subclass implements `infer`. Before that ERM trains a reference model, and after it the base algorithm trains a
    new one.

    The data's own groups play no part in training. They still index the log, which gains the same columns for the
    inferred groups, with `_inferred` in place of `_group`.
    """

    layer = Layer.GROUPS
    default_base = "groupDRO"
    stage_names = "reference", "final"
    n_environments = 2
    """How many environments `infer` sorts the rows into."""
    crossed_with_label: ClassVar[bool] = False
    """Whether a base that trains on cells gets class x environment."""

    environment: Tensor
    """The inferred environment of each row of `known`."""

    @classmethod
    def why_cannot_wrap(cls, base: Recipe) -> str | None:
        if base.needs().groups == "classes":
            return "it trains on classes, not on groups"
        return "it needs the groups of test rows, which are not inferred" if base.needs().whole_groups else None

    @classmethod
    def needs_around(cls, own: Needs, base: Needs) -> Needs:
        unlabeled = "no" if base.unlabeled == "optional" else base.unlabeled
        return dataclasses.replace(super().needs_around(own, base), groups=None, unlabeled=unlabeled)

    @classmethod
    def base_steps(cls, hparams: Mapping[str, Any], n_steps: int) -> int:
        return cls.lengths(hparams, n_steps)[1]

    def first_stage(self, n_steps: int) -> GroupAlgorithm:
        return self.build(Recipe(ERM), self.model, n_steps, **PLAIN_SAMPLER)

    def infer(self) -> Tensor:
        """The environment of each row of `known`, the training rows first."""
        raise NotImplementedError

    @cached_property
    def known(self) -> dict[str, TensorRows]:
        """The rows that get an environment, by split. Test rows are never among them."""
        parts = {"train": self.context.train, "val": self.context.val, "held_out": self.context.held_out}
        return {name: rows for name, rows in parts.items() if rows is not None}

    def stages(self) -> list[Stage]:
        needs, config = self.base.needs(), self.config
        samples_by_group = config.uniform_over_groups or config.subsample_groups or config.train_loader == "group"
        if not (needs.groups or samples_by_group):
            raise UserError(
                f"{self.base.core.kind.name} would not use the groups that {self.name} infers. "
                "Choose an algorithm that trains on groups, such as groupDRO, or add --uniform_over_groups."
            )
        self._fields = self.context.fields | {FIELD: list(map(str, range(self.n_environments)))}
        self._cell_fields = [FIELD, LABEL] if self.crossed_with_label and LABEL in self._fields else [FIELD]
        self.inferred = Grouper(self._fields, self._cell_fields if needs.groups in (None, "cells") else [FIELD])
        self.inferred_log = GroupLog(self.log.metrics, self.inferred.n_groups, by_group=True)
        self.register_buffer("environment", torch.arange(sum(map(len, self.known.values()))) % self.n_environments)
        return super().stages()

    def between_stages(self) -> None:
        self.environment.copy_(self.infer())
        if self._found_nothing():
            warn(f"{self.name} put every training row in one environment, so the last stage is plain ERM.")

    def _found_nothing(self) -> bool:
        return len(self.environment[: len(self.context.train)].unique()) < 2

    def _environments(self) -> dict[str, Tensor]:
        """`environment`, cut into the splits of `known`."""
        return dict(zip(self.known, self.environment.cpu().split(list(map(len, self.known.values()))), strict=True))

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        """The base algorithm on a new model, with the environment as a metadata field; ERM if only one was found."""
        environments = self._environments()
        parts: dict[str, Any] = {name: _with_column(rows, environments[name]) for name, rows in self.known.items()}
        unlabeled = self.context.unlabeled
        if unlabeled is not None:
            parts["unlabeled"] = _with_column(unlabeled, torch.zeros_like(unlabeled.ids))
        context = dataclasses.replace(self.context, fields=self._fields, cell_fields=self._cell_fields, **parts)
        recipe, settings = (Recipe(ERM), PLAIN_SAMPLER) if self._found_nothing() else (self.base, {})
        n_found, wanted = int((context.group_counts(self.inferred) > 0).sum()), self.config.n_groups_per_batch
        if not settings and wanted and n_found < wanted <= self.inferred.n_groups:
            warn(f"Only {n_found} inferred groups have rows, so a batch of {wanted} groups repeats some.")
            settings = {"distinct_groups": False}
        return self.build(recipe, self.context.new_model(), n_steps, self.inferred, context=context, **settings)

    def _with_environments(self, batch: Batch) -> Batch:
        """With each row's environment as one more metadata column. A test row has none, and gets -1."""
        assert batch.ids is not None
        found = torch.full_like(batch.ids, -1)
        for name, environments in self._environments().items():
            positions = self.known[name].positions(batch.ids)
            found = torch.where(positions >= 0, environments[positions], found)
        return batch.replace(metadata=torch.column_stack([batch.metadata, found]))

    def evaluate(self, batch: Batch) -> Results:
        """Evaluate a batch. In the last stage, rows without an environment get predictions but no objective."""
        if not self.in_last_stage:
            return super().evaluate(batch)
        batch = self._with_environments(batch)
        if batch.metadata[:, -1].min() >= 0:
            return super().evaluate(batch)
        batch = batch.to(self.device)
        results = {"y_pred": self.predict(batch), "y_true": batch.y, "metadata": batch.metadata}
        self.update_log(results)
        return results

    def predict(self, batch: Batch) -> Any:
        """The current stage's outputs, with every row put in environment 0."""
        own = batch.metadata[:, : len(self.context.fields)]
        return self.inner.predict(batch.replace(metadata=F.pad(own, (0, 1))))

    # The log.

    def log_fields_of(self, parts: Iterable[GroupAlgorithm]) -> None:
        super().log_fields_of(parts)
        self._per_group_fields = [field for field in self.logged_fields if field.startswith(PER_GROUP)]
        self.logged_fields = [field for field in self.logged_fields if field not in self._per_group_fields]

    def update_log(self, results: Results) -> None:
        super().update_log(results)
        if self.in_last_stage and "objective" in results:
            g = self.inferred.metadata_to_group(results["metadata"])
            self.inferred_log.append(results | {"g": g}, self._per_group_fields)

    def get_log(self) -> dict[str, float]:
        """Adds the columns of each inferred group, and `<metric>_wg_inferred` for the worst of those groups."""
        row, metric = self.inferred_log.row(self._per_group_fields), self.log.metrics[-1]
        scores = [value for name, value in row.items() if name.startswith(f"{metric.name}_group")]
        worst_of = min if metric.higher_is_better else max
        worst = worst_of((score for score in scores if not math.isnan(score)), default=math.nan)
        by_group = {name.replace("_group:", "_inferred:"): value for name, value in row.items() if "_group:" in name}
        return super().get_log() | (by_group if self.log.by_group else {}) | {f"{metric.name}_wg_inferred": worst}

    def reset_log(self) -> None:
        super().reset_log()
        self.inferred_log.batches.clear()

    def _records(self) -> dict[str, Any]:
        return super()._records() | {"inferred_log": self.inferred_log.batches}

    def findings(self) -> Tables:
        """Adds the tables `groups`, with each row's environment, and `environments`, which describes each."""
        table: dict[str, list[Any]] = {"row_id": [], "split": [], "environment": [], "inferred_group": []}
        for name, found in self._environments().items():
            rows = _with_column(self.known[name], found)
            table["row_id"] += rows.ids.tolist()
            table["split"] += [name] * len(rows)
            table["environment"] += found.tolist()
            table["inferred_group"] += self.inferred.metadata_to_group(rows.metadata).tolist()
        described = summarize_environments(self.context, self._environments()["train"], self.n_environments)
        return super().findings() | {"groups": table, "environments": described}


def _with_column(rows: TensorRows, values: Tensor) -> TensorRows:
    return dataclasses.replace(rows, metadata=torch.column_stack([rows.metadata, values]))
