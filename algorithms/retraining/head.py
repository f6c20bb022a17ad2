"""What the methods that fit the classifier again share."""

from collections.abc import Mapping
from typing import Any

from shiftzoo.algorithms import GroupAlgorithm, Grouper, Recipe, hparam
from shiftzoo.algorithms.base.needs import PLAIN_SAMPLER
from shiftzoo.algorithms.composition.staged_algorithm import TwoStages
from shiftzoo.algorithms.composition.wrapper import Layer
from shiftzoo.algorithms.erm import ERM
from shiftzoo.core.errors import UserError
from shiftzoo.models.surgery import reinitialize


class HeadOnly(ERM, register=False):
    """A stage that trains the classifier on a frozen featurizer."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not list(self.model.classifier.parameters()):
            raise UserError(
                "This method trains the classifier alone, and the network has none. End it in a linear layer."
            )
        self.freeze(self.model.featurizer)
        self.model.classifier.requires_grad_()


class Retraining(TwoStages, register=False):
    """Base of the methods that train the whole model, and then the classifier alone. Implement `second_stage`.

    The first stage is ERM, or the algorithm that this one is combined with. `build_head` helps to make the second.
    """

    layer = Layer.HEAD
    uses_network = True
    stage_names = "features", "head"

    first_stage_fraction = 0.75
    head_lr = hparam(10.0, "the second stage's learning rate", valid="[0, inf)", unit="lr")

    @classmethod
    def base_steps(cls, hparams: Mapping[str, Any], n_steps: int) -> int:
        return cls.lengths(hparams, n_steps)[0]

    def between_stages(self) -> None:
        """Initialize the classifier afresh."""
        reinitialize(self.model.classifier)

    @property
    def cells(self) -> Grouper:
        """The groups to balance: the run's, unless those were chosen for a base that compares domains."""
        return self.grouper if self.base.needs().groups in (None, "cells") else self.context.cells

    def build_head(self, recipe: Recipe, n_steps: int, **settings: Any) -> GroupAlgorithm:
        """Build `recipe` on the model, with `cells` as groups, plain batches and `head_lr`. `settings` override."""
        return self.build(recipe, self.model, n_steps, self.cells, **PLAIN_SAMPLER | {"lr": self.head_lr} | settings)
