import torch
from torch import Tensor

from shiftzoo.algorithms import Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.hparams import override


class AFN(SingleModelAlgorithm):
    """Adaptive feature norm: give unlabeled rows features as long as the labeled rows', and both long.

    Minimizes the mean loss + `penalty_weight` x a term for each of the two batches. `mode=stepwise` pulls every
    row's norm toward itself + `delta_r`: the value is constant, but the gradient makes the norms grow. `mode=hard`
    is the squared distance of the mean norm from `radius`.

    Differences: without an unlabeled batch, as in evaluation, that term is dropped, where WILDS raises an error.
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
    """AFN with `mode=hard`."""

    paper = "Xu et al. 2019"
    stackable = True

    mode = "hard"
