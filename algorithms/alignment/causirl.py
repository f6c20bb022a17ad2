import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.alignment.distances import coral, mmd
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.groups import masked_mean, rank_in_group


class CausIRL_CORAL(SingleModelAlgorithm):
    """Match the features of two random mixtures of the domains, by CORAL's distance.

    Each domain's rows are cut at a random place; the first parts form one set, and the rest the other. Minimizes the
    mean of the domains' losses + `penalty_weight` x the distance between the sets, if each has two rows.
    """

    paper = "Chevalley et al. 2022"
    needs = Needs(groups="domains", sampler="groups", features=True)
    logged_fields = ["penalty"]

    penalty_weight = hparam(
        1.0, "weight of the distance", valid="[0, inf)", search=LogUniform(0.1, 10), aliases=("mmd_gamma",)
    )

    def distance(self, z: Tensor, side: Tensor) -> Tensor:
        return coral(z, side, 2)

    def objective(self, results: Results) -> Tensor:
        g, n_groups = results["g"], self.grouper.n_groups
        sizes = torch.bincount(g, minlength=n_groups).clamp(min=1).cpu().numpy()
        cut = self.draws.take("cut", lambda rng: rng.integers(sizes))
        penalty = results["penalty"] = self.distance(results["features"], (rank_in_group(g, n_groups) >= cut[g]).long())
        return masked_mean(*self.group_losses(results)) + self.penalty_weight * penalty


class CausIRL_MMD(CausIRL_CORAL):
    """Match the features of two random mixtures of the domains, by MMD.

    Differences: the weight defaults to 0.1 rather than 1, for the same reason as MMD's.
    """

    paper = "Chevalley et al. 2022"

    penalty_weight = 0.1

    def distance(self, z: Tensor, side: Tensor) -> Tensor:
        return mmd(z, side, 2, least_rows=2)
