"""What the methods with a domain discriminator share."""

from typing import Any

import numpy as np
from torch import nn

from shiftzoo.algorithms import Choice, GroupAlgorithm, LogUniform, MultiModelAlgorithm, Needs, Player, hparam
from shiftzoo.algorithms.alignment.stabilized_critic import ALTERNATING
from shiftzoo.core.errors import UserError
from shiftzoo.models.networks import perceptron


def require_two_domains(algorithm: GroupAlgorithm) -> None:
    """Raise a `UserError` unless the training and unlabeled rows together hold two domains or more."""
    parts = [rows for rows in (algorithm.context.train, algorithm.context.unlabeled) if rows is not None]
    if np.count_nonzero(sum(algorithm.grouper.counts(rows.metadata) for rows in parts)) < 2:
        raise UserError(
            f"{algorithm.name} learns to tell domains apart, and the training rows hold only one. "
            "Hold out fewer domains, or choose another --domain or --groupby_fields."
        )


class Adversarial(MultiModelAlgorithm, register=False):
    """Base of the methods in which the model tries to fool a discriminator that tells domains by their features.

    The discriminator takes `disc_steps` steps for each of the model's, each on a new batch. A subclass's `objective`
    returns the loss of the player that `turn` names.
    """

    needs = Needs(groups="domains", sampler="groups", features=True)
    logged_fields = ["classification_loss", "domain_classification_loss"]
    stopping_losses = ["classification_loss"]

    penalty_weight = hparam(
        1.0,
        "weight of the discriminator's loss",
        valid="[0, inf)",
        search=LogUniform(0.01, 100),
        aliases=("dann_penalty_weight", "lambda"),
    )
    disc_lr = hparam(
        1.0,
        "the discriminator's learning rate",
        valid="[0, inf)",
        search=LogUniform(0.1, 10),
        unit="lr",
        aliases=("dann_discriminator_lr", "lr_d"),
    )
    disc_weight_decay = hparam(
        0.0,
        "the discriminator's weight decay",
        valid="[0, inf)",
        search=LogUniform(1e-6, 1e-2),
        aliases=("weight_decay_d",),
        only_if=ALTERNATING,
    )
    disc_steps = hparam(
        1,
        "discriminator steps for each of the model's",
        valid="[1, 1000]",
        search=LogUniform(1, 8),
        aliases=("d_steps_per_g_step",),
        only_if=ALTERNATING,
    )
    disc_width = hparam(
        256, "its width", valid="[1, 65536]", search=LogUniform(64, 1024), aliases=("mlp_width",), only_if=ALTERNATING
    )
    disc_depth = hparam(
        3, "its linear layers", valid="[1, 100]", search=Choice(3, 4, 5), aliases=("mlp_depth",), only_if=ALTERNATING
    )
    disc_dropout = hparam(
        0.0, "its dropout", valid="[0, 1)", search=Choice(0.0, 0.1, 0.5), aliases=("mlp_dropout",), only_if=ALTERNATING
    )
    beta1 = hparam(0.5, "Adam's first beta, for both", valid="[0, 1)", search=Choice(0.0, 0.5), only_if=ALTERNATING)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_two_domains(self)
        self.discriminator = self.new_discriminator()

    def new_discriminator(self) -> nn.Module:
        """Build the network that maps a row's features to one logit for each domain."""
        widths = [self.model.d_features, *[self.disc_width] * (self.disc_depth - 1), self.grouper.n_groups]
        return perceptron(widths, dropout=self.disc_dropout)

    def sides(self) -> tuple[list[Any], list[Any]]:
        """The networks or parameter groups that the model's optimizer trains, and those of the discriminator's."""
        return [self.model], [self.discriminator]

    @property
    def turn(self) -> str:
        """Who learns from this batch: "model" or "discriminator".

        This is DomainBed's order, which counts steps from 1: the model's first turn is step number `disc_steps`.
        """
        if self.training and "discriminator" in self._players:
            return "discriminator" if (self.t + 1) % (self.disc_steps + 1) < self.disc_steps else "model"
        return super().turn

    def players(self) -> dict[str, Player]:
        betas = {} if self.config.optimizer == "SGD" else {"betas": [self.beta1, 0.9]}
        options = betas | self.config.optimizer_kwargs
        model, discriminator = self.sides()
        return {
            "model": Player(*model, optimizer_kwargs=options),
            "discriminator": Player(
                *discriminator,
                turns=self.disc_steps,
                lr=self.disc_lr,
                weight_decay=self.disc_weight_decay,
                optimizer_kwargs=options,
            ),
        }
