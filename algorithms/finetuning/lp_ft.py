import math

import torch
from torch import Tensor

from shiftzoo.algorithms import Needs, Results
from shiftzoo.algorithms.base.inference import applied
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.algorithms.finetuning.linear_probe import probes
from shiftzoo.algorithms.group_algorithm import Tables
from shiftzoo.core.errors import warn
from shiftzoo.core.model_names import origin
from shiftzoo.data.batch import Batch
from shiftzoo.data.loader import TrainLoader
from shiftzoo.models.surgery import linear_classifier


class LPFT(Wrapper):
    """Fit the classifier to the frozen features first, so that fine-tuning does not distort them.

    Before the first step, the classifier's weights W and bias b minimize

        C sum_i loss(W z_i + b, y_i) + |W|^2 / 2

    over the standardized features z of the training rows. Of ten values of C from 1e-7 to 100, the one with the best
    validation score is kept. Then the whole network trains, for all the run's steps.

    Differences: the authors fine-tune with BatchNorm frozen, which is `--model_kwargs freeze_batch_norm=true`.

    Logs: `found_probe.csv` has the `C` that was kept.

    Paper: Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution,
    https://arxiv.org/abs/2202.10054
    """

    aliases = ("LP-FT",)
    paper = "Kumar et al. 2022"
    layer = Layer.START
    needs = Needs(features=True)
    needs_one_model = True
    uses_network = True

    strength: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        self.wrap(self.base)
        linear_classifier(self.model, self.name)
        if origin(self.config.model) == "built-in" and self.config.pretrained_model_path is None:
            warn("LP-FT's probe is meant for pretrained features, and these are random. Set a pretrained --model.")
        self.register_buffer("strength", torch.tensor(0.0))  # C, once the probe is fitted

    def train_loader(self) -> TrainLoader:
        self.probe()
        return super().train_loader()

    def update(self, batch: Batch) -> Results:
        self.probe()
        return super().update(batch)

    def probe(self) -> None:
        """Fit the classifier, unless that is done. It waits for training, since loading a run builds this too."""
        if self.t or self.strength > 0:
            return
        train, val = self.context.train, self.context.val
        z_train, z_val = (applied(self.model.featurizer, rows, self) for rows in (train, val))

        def merit(fit: tuple[float, Tensor, Tensor]) -> tuple[float, float]:
            """The validation score, and for ties the loss."""
            outputs = (z_val.double() @ fit[1].T + fit[2]).to(z_val.dtype)
            score = self.context.score(outputs, self.loss)
            return -math.inf if math.isnan(score) else score, -self.loss.mean(outputs, val.y).item()

        fits = probes(z_train, train.y, self.context.weights_of(train), self.loss, self.context.n_outputs)
        strength, weight, bias = max(fits, key=merit)
        classifier = linear_classifier(self.model, self.name)
        classifier.weight.detach().copy_(weight)
        classifier.bias.detach().copy_(bias)
        self.strength.fill_(strength)

    def findings(self) -> Tables:
        return super().findings() | {"probe": {"C": [float(f"{self.strength:.3g}")]}}
