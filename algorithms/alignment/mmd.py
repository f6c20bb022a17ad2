from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.alignment.distances import features_and_groups, mmd


class MMD(SingleModelAlgorithm):
    """Match the distributions of the features across domains, by their maximum mean discrepancy.

    With z_a and z_b the features of rows of the domains a and b, it minimizes

        loss + lambda mean over pairs of domains (a, b) of MMD^2(a, b)
        MMD^2(a, b) = mean k(z_a, z_a') + mean k(z_b, z_b') - 2 mean k(z_a, z_b)
        k(z, z') = sum over gamma in 0.001, 0.01, ..., 1000 of exp(-gamma |z - z'|^2)

    where lambda is `penalty_weight`.

    Differences: the weight defaults to 0.1; at the peers' 1, the features of a small network trained from scratch
    can collapse to a point. Like the peers, it lacks the paper's adversarial autoencoder. DomainBed averages the loss
    by domain and runs a pass for each; this averages by row, in one pass.

    Paper: Domain Generalization with Adversarial Feature Learning, https://openaccess.thecvf.com/content_cvpr_2018/papers/Li_Domain_Generalization_With_CVPR_2018_paper.pdf
    """

    paper = "Li et al. 2018"
    needs = Needs(groups="domains", sampler="groups", features=True, unlabeled="optional")
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(
        0.1,
        "weight of the distance",
        valid="[0, inf)",
        search=LogUniform(0.1, 10),
        aliases=("mmd_gamma",),
        protocols={"domainbed": 1.0, "subpopbench": 1.0},
    )

    def objective(self, results: Results) -> Tensor:
        penalty = results["penalty"] = mmd(*features_and_groups(results), self.grouper.n_groups)
        return self.mean_loss(results) + self.penalty_weight * penalty
