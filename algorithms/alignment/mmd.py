from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.alignment.distances import features_and_groups, mmd
from shiftzoo.algorithms.group_algorithm import Results


class MMD(SingleModelAlgorithm):
    """Match the distributions of the features across domains, as seven Gaussian kernels see them.

    Minimizes the mean loss + `penalty_weight` x the mean over pairs of domains of the squared maximum mean
    discrepancy between their features.

    Differences: the weight defaults to 0.1; at the peers' 1, the features of a small network trained from scratch
    can collapse to a point. Like the peers, it lacks the paper's adversarial autoencoder. DomainBed averages the loss
    by domain and runs a pass for each; this averages by row, in one pass.
    """

    paper = "Li et al. 2018"
    needs = Needs(groups="domains", sampler="groups", features=True, unlabeled="optional")
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(
        0.1, "weight of the distance", valid="[0, inf)", search=LogUniform(0.1, 10), aliases=("mmd_gamma",)
    )

    def objective(self, results: Results) -> Tensor:
        penalty = results["penalty"] = mmd(*features_and_groups(results), self.grouper.n_groups)
        return self.mean_loss(results) + self.penalty_weight * penalty
