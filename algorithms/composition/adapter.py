"""The base of methods that adapt a trained model to a domain's inputs, without labels.

An adaptation has collapsed if its outputs are not finite, or if one class ends with 90% or more of the rows or of the
mean probability while the share of the others has shrunk tenfold. It is then undone. A true shift that extreme is
undone too, and harm short of collapse is not detected.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms.base.method import Method
from shiftzoo.algorithms.base.needs import Needs
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.composition.wrapper import Combinable, Layer
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seeded
from shiftzoo.evaluation.readouts import Classes
from shiftzoo.models.networks import Model

FEWEST_ROWS = 10
LEAST_SHARE = 0.9
SHRINKAGE = 10


@dataclass(frozen=True)
class Adaptation:
    """What a method made of one domain."""

    outputs: Tensor
    """The logits for the domain's rows, in their order."""
    learned: dict[str, Tensor] = field(default_factory=dict)
    """What a predictor needs in order to treat other rows alike."""
    sentences: list[str] = field(default_factory=list)
    """What changed, for the user."""
    undone: bool = False
    """Whether it was given up, so that `outputs` are the unadapted ones."""


class Adapter(Combinable, Method, register=False):
    """A test-time method. Implement `adapt`, and call the instance on a `NewDomain`.

    It is registered, declares its hyperparameters and is combined as an algorithm is, but takes no part in training:
    a run trains the algorithm that it is combined with, and hands it the test inputs. It keeps nothing from one domain
    to the next.

    Args:
        given: Hyperparameters by name, which are checked and converted.
    """

    needs = Needs(classification=True)
    layer = Layer.TEST_TIME
    uses_network = True
    takes_model_for = "a network"

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self._set_hparams(given or {}, n_steps=1, lr=1.0)

    def check(self, model: Model | None, config: Config) -> None:
        """Raise `UserError` if it cannot act on the model of a run with `config`. `model` is None unless a network."""
        if self.uses_network and model is not None and model.informed:
            raise UserError(f"{self.name} gives a network its inputs alone, and this one takes more. Use BBSE.")

    def check_source(self, y: Tensor, weights: Tensor, names: list[str]) -> None:
        """Raise `UserError` if it cannot use held-out source rows with these labels and weights."""

    def adapt(self, domain: NewDomain) -> Adaptation:
        """The method itself."""
        raise NotImplementedError

    def __call__(self, domain: NewDomain) -> Adaptation:
        """Adapt to `domain`, unless it has too few rows or the method collapses. torch's generators are left alone."""
        if len(domain) < FEWEST_ROWS:
            why = f"{self.name} was not applied, since it needs {FEWEST_ROWS} rows and got {len(domain)}."
            return Adaptation(domain.outputs, sentences=[why], undone=True)
        device = next(domain.model.parameters()).device if domain.model is not None else torch.device("cpu")
        with seeded(derive(domain.seed, "adaptation"), device), torch.enable_grad():
            result = self.adapt(domain)
        if fault := collapse(domain.outputs, result.outputs, domain.readout):
            return Adaptation(domain.outputs, sentences=[f"{self.name} was undone, since {fault}."], undone=True)
        old, new = (
            domain.readout.decided(domain.readout.link(outputs.double().numpy()))
            for outputs in (domain.outputs, result.outputs)
        )
        changed = f"The predicted class changes for {(old != new).sum():,} of {len(domain):,} rows."
        return dataclasses.replace(result, sentences=[*result.sentences, changed])


def adapter_named(name: str) -> type[Adapter] | None:
    """The test-time method called `name`, or None if that is another kind of algorithm, or none."""
    known = algorithms()
    return known[name] if name in known and issubclass(known[name], Adapter) else None


def adapter_of(config: Config) -> type[Adapter] | None:
    """The test-time method that a run's settings name, if any."""
    return next(filter(None, map(adapter_named, [config.algorithm, *config.combine])), None)


def collapse(before: Tensor, after: Tensor, readout: Classes) -> str | None:
    """A clause that says how the logits `after` adaptation have collapsed, or None if they have not.

    They have if one class holds `LEAST_SHARE` of the rows or of the probability, and what is left for the others has
    shrunk `SHRINKAGE` times. So a class that was always that common is no collapse.
    """
    if not after.isfinite().all():
        return "its outputs were not finite"
    probabilities = [readout.link(outputs.double().numpy()) for outputs in (before, after)]
    shares = {
        "rows": [np.bincount(readout.decided(p), minlength=p.shape[1]) / len(p) for p in probabilities],
        "probability": [p.mean(0) for p in probabilities],
    }
    for unit, (old, new) in shares.items():
        top = new.argmax()
        if new[top] >= LEAST_SHARE and new[top] > old[top] + 1e-6 and SHRINKAGE * (1 - new[top]) <= 1 - old[top]:
            name = readout.names[top]
            return f"it collapsed to the class '{name}', which went from {old[top]:.1%} to {new[top]:.1%} of the {unit}"
    return None
