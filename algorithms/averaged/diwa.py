import dataclasses
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, GroupAlgorithm, Recipe, Stage, StagedAlgorithm, hparam
from shiftzoo.algorithms.base.inference import outputs_on, recompute_statistics
from shiftzoo.algorithms.erm import ERM
from shiftzoo.algorithms.group_algorithm import Tables
from shiftzoo.algorithms.retraining.head import HeadOnly
from shiftzoo.core.randomness import derive, stream
from shiftzoo.data.batch import Batch
from shiftzoo.models.surgery import add_dropout
from shiftzoo.optim.averaging import greedy_members, set_weights, soup, weights_of


class DiWA(StagedAlgorithm):
    """Train several members from one shared start, with different settings, and average their weights.

    With theta_m the weights of member m at its best epoch, it predicts with

        mean_m theta_m

    The shared start takes `start_fraction` of the steps. Each of the `n_members` then draws its batches, a learning
    rate of 0.2, 0.6 or 1 x `--lr`, an extra weight decay of 1e-6 or 1e-4 and a dropout of 0, 0.1 or 0.5. `greedy` adds
    members from the best down, each only if the validation score does not fall.

    Differences: the members share the run's steps, and the paper has 20. The start trains the whole network unless
    `probe` is set, which suits a pretrained one. BatchNorm's statistics are measured again for the average; the
    authors take the first member's.

    Logs: `found_members.csv` has each member's `lr`, `weight_decay`, `dropout` and `val_score`, and whether it was
    `averaged`.

    Paper: Diverse Weight Averaging for Out-of-Distribution Generalization, https://arxiv.org/abs/2205.09739
    """

    aliases = ("ModelSoup",)
    paper = "Rame et al. 2022; Wortsman et al. 2022"

    n_members = hparam(3, "members", valid="[1, 1000]")
    start_fraction = hparam(0.4, "the shared start's share of the run's steps", valid="(0, 1)")
    probe = hparam(False, "train only the classifier for the start")
    greedy = hparam(False, "leave out members that do not help")

    start: Tensor
    members: Tensor
    scores: Tensor
    accepted: Tensor

    def stages(self) -> list[Stage]:
        self.register_buffer("start", weights_of(self.model))
        self.register_buffer("members", self.start.repeat(self.n_members, 1))
        self.register_buffer("scores", torch.full((self.n_members,), -math.inf))
        self.register_buffer("accepted", torch.ones(self.n_members, dtype=torch.bool))
        shared = math.floor(self.start_fraction * self.n_train_steps)
        lengths = [(self.n_train_steps - shared + i) // self.n_members for i in range(self.n_members)]
        members = [Stage(f"member {i + 1}", n, partial(self._member, i)) for i, n in enumerate(lengths)]
        return [
            Stage("start", shared, lambda n: self.build(Recipe(HeadOnly if self.probe else ERM), self.model, n)),
            dataclasses.replace(members[0], prepare=self._share_start),
            *members[1:],
            Stage("average", 0, lambda n: self.build(Recipe(ERM), self.model.requires_grad_(), n), self._average),
        ]

    def _share_start(self) -> None:
        self.start.copy_(weights_of(self.model))
        self.members.copy_(self.start)

    def _settings(self, member: int) -> dict[str, Any]:
        rng = stream(self.config.seed, "DiWA", member)
        return {
            "lr": self.config.lr * Choice(0.2, 0.6, 1.0).draw(rng),
            "weight_decay": self.config.weight_decay + Choice(1e-6, 1e-4).draw(rng),
            "dropout": Choice(0.0, 0.1, 0.5).draw(rng),
        }

    def _member(self, member: int, n_steps: int) -> GroupAlgorithm:
        model, settings = self.context.new_model(), self._settings(member)
        set_weights(model, self.start)
        add_dropout(model.featurizer, settings.pop("dropout"))
        return self.build(Recipe(ERM), model, n_steps, seed=derive(self.config.seed, "member", member), **settings)

    def _val_score(self) -> float:
        return self.context.score(outputs_on(self.inner, self.context.val), self.loss)

    def after_batch(self, batch: Batch, stepped: bool) -> None:
        member = self.stage_index - 1  # stage 0 is the shared start
        if member >= 0 and (batch.ends_epoch or self.inner.finished):
            score = self._val_score()
            if score > self.scores[member]:
                self.scores[member], self.members[member] = score, weights_of(self.model)

    def _load_and_score(self, weights: Tensor) -> float:
        set_weights(self.model, weights)
        recompute_statistics(self.inner)
        return self._val_score()

    def _average(self) -> None:
        if self.greedy:
            chosen = greedy_members(list(self.members), self.scores.tolist(), self._load_and_score)
            self.accepted.fill_(False)
            self.accepted[chosen] = True
        self._load_and_score(soup(list(self.members[self.accepted])))

    def findings(self) -> Tables:
        settings = [self._settings(member) for member in range(self.n_members)]
        table = {name: [drawn[name] for drawn in settings] for name in settings[0]}
        return {"members": table | {"val_score": self.scores.tolist(), "averaged": self.accepted.long().tolist()}}
