"""What Mixup and LISA share."""

from torch import Tensor

from shiftzoo.algorithms import Results, SingleModelAlgorithm, hparam
from shiftzoo.core.errors import UserError
from shiftzoo.core.tensors import take
from shiftzoo.data.batch import Batch
from shiftzoo.models.surgery import require_separable


class MixupBase(SingleModelAlgorithm, register=False):
    """Base of the methods that train on blends of two rows' inputs or features. Implement `blended_loss`.

    The logs, and evaluation, describe the rows unblended.
    """

    mix = hparam("auto", "what is blended; auto takes features only for tokens", valid=("auto", "inputs", "features"))

    def __post_init__(self) -> None:
        super().__post_init__()
        real = self.context.real_inputs() is not None and not self.model.informed
        if self.mix == "inputs" and not real:
            raise UserError(f"{self.name} can blend inputs only if they are real numbers. Use mix=features.")
        self.blends_inputs = real and self.mix != "features"
        if not self.blends_inputs:
            require_separable(self.model, f"{self.name} with mix=features")

    def blended_loss(self, results: Results) -> Tensor:
        """The training objective: choose pairs of rows and their shares, and average `losses_of_blends`."""
        raise NotImplementedError

    def process_batch(self, batch: Batch) -> Results:
        return self.process_for_log(batch) if self.training and self.blends_inputs else super().process_batch(batch)

    def objective(self, results: Results) -> Tensor:
        return self.blended_loss(results) if self.training else self.mean_loss(results)

    def material(self, results: Results) -> Tensor:
        """What is blended: the batch's inputs, or its features."""
        x: Tensor = results["batch"].x if self.blends_inputs else results["features"]
        return x

    def losses_of_blends(self, results: Results, first: Tensor, second: Tensor, shares: Tensor) -> Tensor:
        """For each pair of rows, lam loss(f(x), y_1) + (1 - lam) loss(f(x), y_2), at x = lam x_1 + (1 - lam) x_2.

        `first` and `second` index the batch. `shares` is lam: one number for each pair, or for CutMix one for each
        entry of the pair's x, whose mean then weights the losses.
        """
        x, y = self.material(results), results["y_true"]
        shares = shares.reshape(*shares.shape, *[1] * (x.ndim - shares.ndim))
        blends = x[second].lerp(x[first], shares)
        outputs = self.model(blends) if self.blends_inputs else self.model.classifier(blends)
        lam = shares.flatten(1).mean(1)
        return self.loss.rows(outputs, take(y, second)).lerp(self.loss.rows(outputs, take(y, first)), lam)
