"""A weighted mean of several models' predictions."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import special

from shiftzoo.core.arrays import Floats
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.io.table import Table
from shiftzoo.evaluation.readouts import softmax
from shiftzoo.predictors.base import Predictor, State, predictor_class
from shiftzoo.predictors.schema import Schema
from shiftzoo.predictors.table import as_logits
from shiftzoo.runs.settings import Settings


class BlendPredictor(Predictor):
    """The mean of its members' probabilities or values. All members take the same encoded rows.

    Its state is `members`: for each, its `name` and `weight`, and the `kind`, `settings`, `schema` and `state` of its
    predictor. A member's schema holds only what differs from the blend's. One of weight 0 is there for `adapt` alone.
    """

    def __init__(
        self, settings: Settings, schema: Schema, state: State, device: str = "cpu", model: Any = None
    ) -> None:
        super().__init__(settings, schema, state, device, model)
        self.weights: list[float] = [member["weight"] for member in state["members"]]
        self.members = [
            predictor_class(member["kind"], settings["plugin"])(
                settings | member["settings"], schema | member["schema"], member["state"], device
            )
            for member in state["members"]
        ]

    @classmethod
    def of(cls, settings: Settings, schema: Schema, members: Mapping[str, tuple[float, Predictor]]) -> Self:
        """The blend with these `settings` and `schema` of `members`, each a weight and a predictor, by name."""

        def stored(member: Predictor) -> State:
            own = {
                name: value for name, value in member.settings.items() if value != settings[name] and name != "plugin"
            }
            more = {name: value for name, value in member.schema.items() if name not in schema}
            return {"kind": member.kind, "settings": own, "schema": more, "state": member.state}

        listed = [{"name": name, "weight": weight, **stored(member)} for name, (weight, member) in members.items()]
        return cls(settings, schema, {"members": listed})

    def outputs(self, rows: Rows, groups: Table | None = None) -> Floats:
        used = itertools.compress(self.members, self.weights)
        return mixed(self.dataset, list(filter(None, self.weights)), (member.outputs(rows, groups) for member in used))

    def is_thread_safe(self) -> bool:
        return all(member.is_thread_safe() for member in self.members)

    def use_float64(self) -> None:
        for member in self.members:
            member.use_float64()


def mixed(dataset: Dataset, weights: Sequence[float], outputs: Iterable[Floats]) -> Floats:
    """The outputs that stand for the weighted mean of what several `outputs` predict."""
    task = "poisson" if dataset.is_poisson else dataset.task
    link: Any = {"classification": softmax, "multilabel": special.expit, "poisson": np.exp}.get(task, np.asarray)
    mean = np.asarray(sum(weight * link(own) for weight, own in zip(weights, outputs, strict=True)))
    if task == "multilabel":
        return as_logits(mean) - as_logits(1 - mean)
    return mean if task == "regression" else as_logits(mean)
