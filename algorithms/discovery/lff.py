from torch import Tensor

from shiftzoo.algorithms import Needs, Results, SingleModelAlgorithm, Uniform, hparam, override
from shiftzoo.core.groups import membership
from shiftzoo.data.batch import Batch


class LfF(SingleModelAlgorithm):
    """Learning from failure: weight each row by how hard a deliberately biased model finds it.

    With b_i the biased model's cross-entropy on row i and l_i the main model's, both train at once, on

        mean_i w_i l_i + q mean_i GCE_i
        w_i = stop_gradient(b_i / (b_i + l_i))
        GCE_i = (1 - p_i^q) / q

    where p_i is the biased model's probability of the row's class. This generalized cross-entropy makes it lean on the
    easy rows, the more so the larger `q` is.

    Differences: like SubpopBench, and unlike the authors, it does not smooth the losses, and normalizes them
    by class only with `normalize`. Without that, the main model can end up fitting the biased one's mistakes alone.

    Logs: `biased_loss` is what the biased model minimizes.

    Paper: Learning from Failure: Training Debiased Classifier from Biased Classifier, https://proceedings.neurips.cc/paper/2020/file/eddc3427c5d77843c2253f1e799fe933-Paper.pdf
    """

    paper = "Nam et al. 2020"
    needs = Needs(classification=True)
    logged_fields = ["biased_loss"]
    stackable = True

    q = hparam(
        0.7,
        "how strongly it leans",
        valid="(0, 1]",
        search=Uniform(0.05, 0.95),
        aliases=("LfF_q",),
        small=override(0.3, Uniform(0.05, 0.5)),
    )
    normalize = hparam(False, "divide each loss by the largest of its class in the batch", small=override(True))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.biased = self.context.new_model()

    def process_batch(self, batch: Batch) -> Results:
        """Adds `biased_pred`, the biased model's logits."""
        return super().process_batch(batch) | {"biased_pred": self.biased(batch[0])}

    def objective(self, results: Results) -> Tensor:
        y = results["y_true"]
        losses, biased_losses = self.row_losses(results), self.loss.rows(results["biased_pred"], y)
        gce = results["biased_loss"] = _generalized_cross_entropy(biased_losses, self.q)
        biased, main = self.relative(biased_losses.detach(), y), self.relative(losses.detach(), y)
        weights = biased / (biased + main + 1e-8)
        return (weights * losses).mean() + gce

    def relative(self, losses: Tensor, y: Tensor) -> Tensor:
        """With `normalize`, each row's loss over the largest of its class in the batch. Otherwise `losses` itself."""
        if not self.normalize:
            return losses
        return losses / (losses * membership(y, self.context.n_outputs)).amax(1).clamp(min=1e-8)[y]


def _generalized_cross_entropy(losses: Tensor, q: float) -> Tensor:
    """A loss with the gradient, though not the value, of q x the mean of (1 - p^q) / q, from the `losses` -log p.

    The gradient of (1 - p^q) / q is p^q x that of -log p, so each loss is weighted by p^q = exp(-q loss), held fixed.
    """
    return (q * (-q * losses.detach()).exp() * losses).mean()
