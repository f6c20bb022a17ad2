import torch
from torch import Tensor

from shiftzoo.algorithms import Needs, Results, SingleModelAlgorithm, hparam, override


class AFN(SingleModelAlgorithm):
    """Adaptive feature norm: give unlabeled rows features as long as the labeled rows', and both long.

    With z a row's features, it minimizes

        loss + lambda (N(labeled rows) + N(unlabeled rows))
        N = mean (|z| - (stop_gradient(|z|) + delta_r))^2    with mode=stepwise
        N = (mean |z| - R)^2                                 with mode=hard

    where lambda is `penalty_weight` and R is `radius`. The stepwise N always has the value `delta_r`^2, but its
    gradient makes every norm grow.

    Differences: without an unlabeled batch, as in evaluation, that term is dropped, where WILDS raises an error.

    Logs: `feature_norm_penalty` is the unweighted penalty.

    Paper: Larger Norm More Transferable: An Adaptive Feature Norm Approach for Unsupervised Domain Adaptation, https://arxiv.org/abs/1811.07456
    """

    aliases = ("SAFN",)
    paper = "Xu et al. 2019"
    needs = Needs(features=True, unlabeled="required", augments_images=True)
    logged_fields = ["classification_loss", "feature_norm_penalty"]
    stackable = True

    penalty_weight = hparam(
        0.01, "weight of the penalty", valid="[0, inf)", aliases=("afn_penalty_weight",), small=override(0.001)
    )
    mode = hparam("stepwise", "what the norms are pulled toward", valid=("stepwise", "hard"))
    delta_r = hparam(1.0, "the step", valid="[0, inf)", aliases=("safn_delta_r",), only_if={"mode": "stepwise"})
    radius = hparam(1.0, "the mean norm", valid="[0, inf)", aliases=("hafn_r",), only_if={"mode": "hard"})

    def norm_term(self, z: Tensor) -> Tensor:
        """The penalty N on the norms of the features `z` (rows x features)."""
        norms: Tensor = z.norm(dim=1)
        if self.mode == "hard":
            return (norms.mean() - self.radius).square()
        return (norms - norms.detach() - self.delta_r).square().mean()

    def objective(self, results: Results) -> Tensor:
        loss = results["classification_loss"] = self.mean_loss(results)
        terms = [self.norm_term(results[key]) for key in ("features", "unlabeled_features") if key in results]
        penalty = results["feature_norm_penalty"] = torch.stack(terms).sum()
        return loss + self.penalty_weight * penalty


class HAFN(AFN):
    """Hard adaptive feature norm: AFN with `mode=hard`.

    With z a row's features, lambda `penalty_weight` and R `radius`, it minimizes

        loss + lambda ((mean |z| of the labeled rows - R)^2 + (mean |z| of the unlabeled rows - R)^2)

    Paper: Larger Norm More Transferable: An Adaptive Feature Norm Approach for Unsupervised Domain Adaptation, https://arxiv.org/abs/1811.07456
    """

    paper = "Xu et al. 2019"
    stackable = True

    mode = "hard"
