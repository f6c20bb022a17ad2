"""The base of algorithms in which several networks, each with its own optimizer, take turns."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.stepping.gradient_algorithm import GradientAlgorithm
from shiftzoo.config import checked
from shiftzoo.optim.optimizers import build_optimizer
from shiftzoo.optim.stepper import Stepper


class Player:
    """Networks that step together, on `turns` batches of each round.

    A network may be a module or one of torch's parameter groups. `settings` replace the run's for this player alone:
    `lr`, `weight_decay`, `optimizer`, `max_grad_norm`, `scheduler` and so on.

    Example:
        >>> from torch import nn
        >>> from shiftzoo.algorithms import Player
        >>> Player(nn.Linear(64, 3), turns=2, lr=0.01).settings
        {'lr': 0.01}
    """

    def __init__(self, *networks: nn.Module | dict[str, Any], turns: int = 1, **settings: Any) -> None:
        self.groups = [
            {"params": network.parameters()} if isinstance(network, nn.Module) else network for network in networks
        ]
        self.turns, self.settings = turns, checked(settings, "a Player")


class MultiModelAlgorithm(GradientAlgorithm, register=False):
    """An algorithm whose networks take turns to step, such as a model and its adversary.

    Implement `players`, and an `objective` that returns the loss of the player named by `self.turn`. Each `Player` has
    its own optimizer, clipping and schedule, and each turn takes one batch. For several steps on one batch, override
    `play(results)` and call `self.minimize(loss, "player")` for each. `stopping_losses` names the logged losses that
    are not an adversary's. Their sum is the column `stopping_loss`, for `--val_metric`.

    Example:
        >>> import shiftzoo
        >>> from shiftzoo.algorithms import MultiModelAlgorithm, Player
        >>> class Alternating(MultiModelAlgorithm):
        ...     def players(self):
        ...         return {"body": Player(self.model.featurizer), "head": Player(self.model.classifier, lr=0.01)}
        ...
        ...     def objective(self, results):
        ...         return self.mean_loss(results)
        >>> shiftzoo.train("colored_digits", algorithm=Alternating, n_epochs=1, quiet=True).summary["status"]
        'completed'
    """

    def players(self) -> Mapping[str, Player]:
        """The players by name, the one that trains the model first."""
        raise NotImplementedError

    @cached_property
    def _players(self) -> Mapping[str, Player]:
        return self.players()

    @property
    def turn(self) -> str:
        """The name of the player that learns from this batch. In evaluation it is the first player."""
        order = [name for name, player in self._players.items() for _ in range(player.turns)]
        return order[self.t % len(order) if self.training else 0]

    def build_steppers(self) -> dict[str, Stepper]:
        steppers = {}
        for name, player in self._players.items():
            config = dataclasses.replace(self.config, **player.settings)
            steppers[name] = self.new_stepper(build_optimizer(config, player.groups), config)
        return steppers

    def minimize(self, loss: Tensor, *players: str, only: nn.Module | None = None) -> Tensor:
        """Take one step on `loss` for each of `players`, or for `only` a part of them, and return `loss`.

        No other network gets a gradient.
        """
        steppers = [self.steppers[name] for name in players]
        parameters = [p for stepper in steppers for p in stepper.parameters] if only is None else only.parameters()
        loss.backward(inputs=[parameter for parameter in parameters if parameter.requires_grad])
        self.apply_gradients(steppers)
        return loss

    def play(self, results: Results) -> None:
        """Train on one batch. By default, the player whose turn it is takes a step on `objective`."""
        results["objective"] = self.minimize(self.objective(results), self.turn)

    @property
    def _steps_repeatedly(self) -> bool:
        return type(self).play is not MultiModelAlgorithm.play

    def _update(self, results: Results) -> None:
        self.play(results)
        # Schedules follow the run's steps, so that all end together however often each player has a turn.
        if self.apply_gradients([]):
            self.step_schedulers(is_epoch=False)
