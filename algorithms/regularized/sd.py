from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results


class SD(SingleModelAlgorithm):
    """Spectral decoupling: keep the logits small, so that one strong feature cannot starve the others of gradient.

    Minimizes the mean loss + `penalty_weight` x the mean squared logit.

    Differences: the weight is on DomainBed's scale. The paper's multiplies half the squared norm.
    """

    aliases = ("SpectralDecoupling",)
    paper = "Pezeshki et al. 2021"
    needs = Needs(classification=True)
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(
        0.1, "weight of the logits", valid="[0, inf)", search=LogUniform(1e-5, 0.1), aliases=("sd_reg",)
    )

    def objective(self, results: Results) -> Tensor:
        penalty: Tensor = results["y_pred"].square().mean()
        results["penalty"] = penalty
        return self.mean_loss(results) + self.penalty_weight * penalty
