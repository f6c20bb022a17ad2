import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import Choice, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.base.inference import BatchNorm, in_evaluation_mode
from shiftzoo.core.errors import warn
from shiftzoo.core.model_names import origin
from shiftzoo.core.seeding import seeded
from shiftzoo.data.batch import Batch
from shiftzoo.models.pretrained import Backbone
from shiftzoo.models.stages import Stages
from shiftzoo.models.surgery import require_separable


class MIRO(SingleModelAlgorithm):
    """Keep a pretrained featurizer's activations predictable from what they were before training.

    With L the mean loss, h a layer's output and h0 that of a frozen copy of the first weights, it minimizes

        L + lambda sum over layers of mean((h - h0)^2 / s + log s) / 2

    lambda is `penalty_weight`. Each channel's variance s is learned, from 0.1. The penalty is the negative
    log-likelihood of h0 under a Gaussian around h, less a constant, so it can be negative.

    Only a change of the weights counts as drift: h and h0 are both taken without dropout, and with BatchNorm in the
    same mode. A network with dropout between its layers therefore takes a second forward pass.

    Differences: by default only the featurizer's output is compared; the authors compare five depths of a ResNet.

    Paper: Domain Generalization by Mutual-Information Regularization with Pre-trained Models,
    https://arxiv.org/abs/2203.10789
    """

    paper = "Cha et al. 2022"
    needs = Needs(features=True)
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(0.1, "weight of the drift", valid="[0, inf)", search=Choice(0.01, 0.1), aliases=("ld",))
    lr_mult = hparam(10.0, "the variances' learning rate, over --lr", valid="[0, inf)")
    layers: list[str] = hparam([], "what to compare: stage1 to stage4, or submodules; otherwise the features")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        if self.config.pretrained_model_path is None and origin(self.config.model) not in ("timm", "hub"):
            warn("MIRO stays near the first weights, and these are random. Give it --pretrained_model_path.")
        example = self.context.train.spread_out(1).to(self.device).x
        self._names = [""]
        if self.layers:
            stages = Stages(self.model.featurizer, example)
            self._names = [*map(stages.name_of, stages.named(self.layers, self.name))]
        self.original = copy.deepcopy(self.model.featurizer)
        self.freeze(self.original)
        _, activations = self._activations(self.original, example)
        start = math.log(math.expm1(0.1 - 1e-5))  # s = softplus(beta) + 1e-5 starts at 0.1
        self.beta = nn.ParameterList(torch.full((h.shape[-1],), start) for h in activations)
        self._draws_noise = self._featurizer_draws_noise()

    @classmethod
    def needs_with(cls, hparams: Mapping[str, Any]) -> Needs:
        return dataclasses.replace(cls.needs, one_process=bool(hparams["layers"]))

    def parameter_groups(self) -> list[dict[str, Any]]:
        variances = {"params": self.beta.parameters(), "lr": self.config.lr * self.lr_mult}
        return [{"params": self.model.parameters()}, variances]

    def _activations(self, featurizer: nn.Module, x: Any) -> tuple[Tensor, list[Tensor]]:
        """The features, and the outputs of the layers with their channels last."""
        found: list[Tensor] = []
        hooks = [
            featurizer.get_submodule(name).register_forward_hook(lambda _, __, output: found.append(output.clone()))
            for name in self._names
        ]
        features = featurizer(x)
        for hook in hooks:
            hook.remove()
        return features, [h.movedim(1, -1) if h.ndim == 4 else h for h in found]

    def _featurizer_draws_noise(self) -> bool:
        """Whether a training pass draws random numbers, as dropout and stochastic depth do, before its last layer."""
        trial = copy.deepcopy(self.original).train()
        example = self.context.train.batch(torch.zeros(2, dtype=torch.long)).to(self.device).x
        with seeded(0, self.device):
            first_draw = torch.rand(1, device=self.device)
        with seeded(0, self.device), _last_dropout_off(trial):
            trial(example)
            return not torch.equal(torch.rand(1, device=self.device), first_draw)

    def process_batch(self, batch: Batch) -> Results:
        x, featurizer = batch[0], self.model.featurizer
        live_norms = [
            name for name, layer in featurizer.named_modules() if isinstance(layer, BatchNorm) and layer.training
        ]
        with _last_dropout_off(featurizer):
            features, now = self._activations(featurizer, x)
        if isinstance(featurizer, Backbone):
            features = featurizer.dropout(features)
        if self.training and self._draws_noise:
            with _without_noise(featurizer, live_norms):
                _, now = self._activations(featurizer, x)
        with _without_noise(self.original, live_norms):
            _, before = self._activations(self.original, x)
        drifts = [h - h0 for h, h0 in zip(now, before, strict=True)]
        return self.results_of(batch, features, self.model.classifier(features)) | {"drifts": drifts}

    def objective(self, results: Results) -> Tensor:
        variances = [F.softplus(beta) + 1e-5 for beta in self.beta]
        drifts = results["drifts"]  # h - h0, for each layer
        terms = [(drift.square() / s + s.log()).mean() / 2 for drift, s in zip(drifts, variances, strict=True)]
        penalty = results["penalty"] = torch.stack(terms).sum()
        return self.mean_loss(results) + self.penalty_weight * penalty


def _last_dropout_off(featurizer: nn.Module) -> AbstractContextManager[None]:
    """Within the block, a pretrained featurizer gives its features as they are before its dropout."""
    return in_evaluation_mode(featurizer.dropout) if isinstance(featurizer, Backbone) else nullcontext()


@contextmanager
def _without_noise(network: nn.Module, live_norms: list[str]) -> Iterator[None]:
    """Evaluation mode, in which the BatchNorm layers `live_norms` use the batch's statistics and keep none of them."""
    modes = {layer: layer.training for layer in network.modules()}
    norms: list[Any] = [network.get_submodule(name) for name in live_norms]
    keeps_statistics = [norm.track_running_stats for norm in norms]
    network.eval()
    for norm in norms:
        norm.training, norm.track_running_stats = True, False
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
        for norm, keeps in zip(norms, keeps_statistics, strict=True):
            norm.track_running_stats = keeps
