from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.core.errors import UserError
from shiftzoo.core.groups import group_mean
from shiftzoo.evaluation.losses import one_hot


class Anchor(SingleModelAlgorithm):
    """Anchor regression: make every domain's mean residual small, so that a stronger shift of that kind costs little.

    With r_i the prediction minus the target, and (P r)_i the mean of r over row i's domain, it minimizes

        mean_i loss_i + (gamma - 1) mean_i (P r)_i^2

    For classes, r is the probabilities minus the one-hot label, and its squares are summed and halved.
    `--model ridge` solves this exactly, for regression only. `--model boosting` is anchor boosting (Londschien et al.
    2025), for regression and any number of classes.

    Differences: the anchors are always the domains. A network takes the means within a batch. Classes have a logistic
    link, where anchor boosting has a probit for two. Each leaf takes its own Newton step, not one joint step with the
    others, and the steps shrink once gamma exceeds one over the learning rate.

    Paper: Anchor Regression: Heterogeneous Data Meet Causality, https://arxiv.org/abs/1801.06229
    """

    paper = "Rothenhausler et al. 2021"
    needs = Needs(groups="domains")
    logged_fields = ["penalty"]
    stackable = True

    gamma = hparam(3.0, "how strong a shift to prepare for; 1 gives ERM", valid="[1, inf)", search=LogUniform(1, 30))

    def __post_init__(self) -> None:
        super().__post_init__()
        loss = self.config.loss_function
        if loss not in (None, "cross_entropy", "mse"):
            raise UserError(f"Anchor has no residuals for the loss {loss}. Choose another method.")

    def objective(self, results: Results) -> Tensor:
        outputs, y = results["y_pred"], results["y_true"]
        residuals = outputs - y if y.is_floating_point() else (outputs.softmax(1) - one_hot(y, outputs)) / 2**0.5
        means, sizes = group_mean(residuals, results["g"], self.grouper.n_groups)
        penalty = results["penalty"] = (sizes * means.square().sum(1)).sum() / len(y)
        return self.mean_loss(results) + (self.gamma - 1) * penalty
