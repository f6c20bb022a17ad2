import torch
from torch import Tensor

from shiftzoo.algorithms import Needs, Recipe, Results, Uniform, hparam
from shiftzoo.algorithms.composition.wrapper import Layer, Wrapper
from shiftzoo.algorithms.finetuning.lp_ft import LPFT
from shiftzoo.core.errors import warn
from shiftzoo.data.batch import Batch
from shiftzoo.optim.averaging import set_weights, weights_of


class WiSEFT(Wrapper):
    """Fine-tune, and then go part of the way back to the first weights.

    With theta_0 the network before training and theta_1 the one after the last step, it predicts with

        (1 - alpha) theta_0 + alpha theta_1

    That covers the classifier and BatchNorm's statistics too. theta_0 needs a classifier that works: a zero-shot head
    (`--model_kwargs zero_shot=true`), that of `--pretrained_model_path`, or else LP-FT's probe. The result is the last
    evaluation; those before it show the weights being trained, and cannot be chosen.

    Paper: Robust fine-tuning of zero-shot models, https://arxiv.org/abs/2109.01903
    """

    aliases = ("WiSE-FT",)
    paper = "Wortsman et al. 2022"
    layer = Layer.AVERAGE
    needs = Needs(features=True)
    needs_one_model = True
    uses_network = True
    depends_on_length = True

    alpha = hparam(0.5, "the fine-tuned weights' share", valid="[0, 1]", search=Uniform(0.1, 1))

    first_weights: Tensor
    first_statistics: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        config, base = self.config, self.base
        inherits_head = config.pretrained_model_path is not None and not config.load_featurizer_only
        if not (config.model_kwargs.get("zero_shot") or inherits_head or base.kind is LPFT):
            base = Recipe(LPFT, base=base)
        self.wrap(base)
        if config.patience:
            warn("--patience does nothing here, since only the very last evaluation of WiSE-FT can be chosen.")
        self.register_buffer("first_weights", weights_of(self.model))
        self.register_buffer("first_statistics", self._joined_statistics())

    @property
    def selectable(self) -> bool:
        return self.finished

    def update(self, batch: Batch) -> Results:
        if self.t == 0 and isinstance(self.inner, LPFT):
            self.inner.probe()
            self.first_weights.copy_(weights_of(self.model))
        return super().update(batch)

    def after_batch(self, batch: Batch, stepped: bool) -> None:
        if self.finished:
            set_weights(self.model, self.first_weights.lerp(weights_of(self.model), self.alpha))
            blend = self.first_statistics.lerp(self._joined_statistics(), self.alpha)
            for buffer in self._statistics():
                values, blend = blend[: buffer.numel()], blend[buffer.numel() :]
                buffer.copy_(values.view_as(buffer))

    def _statistics(self) -> list[Tensor]:
        """The running means and variances. Other buffers, such as counters, keep their last value."""
        return [buffer for name, buffer in self.model.named_buffers() if name.endswith(("running_mean", "running_var"))]

    def _joined_statistics(self) -> Tensor:
        return torch.cat([torch.zeros(0, device=self.device), *(buffer.flatten() for buffer in self._statistics())])
