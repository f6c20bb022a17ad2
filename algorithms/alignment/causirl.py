import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam, override
from shiftzoo.algorithms.alignment.distances import coral, mmd
from shiftzoo.core.groups import masked_mean, rank_in_group


class CausIRL_CORAL(SingleModelAlgorithm):
    """Match the features of two random mixtures of the domains, by CORAL's distance.

    Each domain's rows are cut at a random place. The first parts form the set A, and the rest the set B. It minimizes

        mean over domains of their loss + lambda CORAL(features of A, features of B)

    where lambda is `penalty_weight`. The distance is deepCORAL's, and is 0 unless each set has two rows.

    Paper: Invariant Causal Mechanisms through Distribution Matching, https://arxiv.org/abs/2206.11646
    """

    paper = "Chevalley et al. 2022"
    stackable = False  # where it cuts the batch is drawn for each run
    needs = Needs(groups="domains", sampler="groups", features=True)
    logged_fields = ["penalty"]

    penalty_weight = hparam(
        1.0, "weight of the distance", valid="[0, inf)", search=LogUniform(0.1, 10), aliases=("mmd_gamma",)
    )

    def distance(self, z: Tensor, side: Tensor) -> Tensor:
        """The distance between the features `z` of the rows whose `side` is 0 and those whose `side` is 1."""
        return coral(z, side, 2)

    def objective(self, results: Results) -> Tensor:
        g, n_groups = results["g"], self.grouper.n_groups
        sizes = torch.bincount(g, minlength=n_groups).clamp(min=1).cpu().numpy()
        cut = self.draws.take("cut", lambda rng: rng.integers(sizes))
        side = (rank_in_group(g, n_groups) >= cut[g]).long()
        penalty = results["penalty"] = self.distance(results["features"], side)
        return masked_mean(*self.group_losses(results)) + self.penalty_weight * penalty


class CausIRL_MMD(CausIRL_CORAL):
    """Match the features of two random mixtures of the domains, by MMD.

    With the sets A and B of CausIRL_CORAL, the kernel of MMD, and lambda `penalty_weight`, it minimizes

        mean over domains of their loss + lambda MMD^2(features of A, features of B)

    Differences: the weight defaults to 0.1 rather than 1, for the same reason as MMD's.

    Paper: Invariant Causal Mechanisms through Distribution Matching, https://arxiv.org/abs/2206.11646
    """

    paper = "Chevalley et al. 2022"
    stackable = False  # where it cuts the batch is drawn for each run

    penalty_weight = override(0.1, LogUniform(0.1, 10), protocols={"domainbed": 1.0})

    def distance(self, z: Tensor, side: Tensor) -> Tensor:
        return mmd(z, side, 2, least_rows=2)
