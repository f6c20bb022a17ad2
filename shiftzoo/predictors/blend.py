"""A weighted mean of several models' predictions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from shiftzoo.data.dataset import Rows
from shiftzoo.data.io.table import Table
from shiftzoo.predictors.base import Predictor, State, restore
from shiftzoo.predictors.schema import Schema
from shiftzoo.predictors.table import LEAST_PROBABILITY
from shiftzoo.runs.settings import Settings


class BlendPredictor(Predictor):
    """The mean of its members' probabilities or values. All members take the same encoded rows.

    Its state is `members`: for each, its `name` and `weight`, and the `kind`, `settings`, `schema` and `state` of its
    predictor. A member's schema holds only what differs from the blend's.
    """

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        super().__init__(settings, schema, state, device, model)
        self.weights: list[float] = [it["weight"] for it in state["members"]]
        self.members = [
            restore(it["kind"], settings | it["settings"], schema | it["schema"], it["state"], device)
            for it in state["members"]
        ]

    @classmethod
    def of(cls, settings: Settings, schema: Schema, members: Mapping[str, tuple[float, Predictor]]) -> Self:
        """The blend with these `settings` and `schema` of `members`, each a weight and a predictor, by name."""

        def stored(member: Predictor) -> State:
            own = {name: it for name, it in member.settings.items() if it != settings[name] and name != "plugin"}
            more = {name: it for name, it in member.schema.items() if name not in schema}
            return {"kind": member.kind, "settings": own, "schema": more, "state": member.state}

        listed = [{"name": name, "weight": weight, **stored(member)} for name, (weight, member) in members.items()]
        return cls(settings, schema, {"members": listed})

    def outputs(self, rows: Rows, groups: Table | None = None) -> Tensor:
        return mixed(self.dataset.task, self.weights, (it.outputs(rows, groups).double() for it in self.members))

    def use_float64(self) -> None:
        for member in self.members:
            member.use_float64()


def mixed(task: str, weights: Sequence[float], outputs: Iterable[Tensor]) -> Tensor:
    """The outputs that stand for the weighted mean of what several `outputs` predict."""
    mean = torch.zeros((), dtype=torch.float64)
    for weight, own in zip(weights, outputs, strict=True):
        mean = mean + weight * (
            own if task == "regression" else own.sigmoid() if task == "multilabel" else own.softmax(1)
        )
    if task == "regression":
        return mean
    return mean.logit(LEAST_PROBABILITY) if task == "multilabel" else mean.clamp(min=LEAST_PROBABILITY).log()
