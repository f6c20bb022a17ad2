from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.alignment.distances import coral, features_and_groups
from shiftzoo.algorithms.group_algorithm import Results


class DeepCORAL(SingleModelAlgorithm):
    """Match the mean and covariance of the features across domains.

    Minimizes the mean loss + `penalty_weight` x the mean over pairs of domains of the squared difference of their
    features' means and covariances.

    Differences: a domain with one row in the batch is left out of the pairs, where the peers give NaN. DomainBed
    averages the loss by domain and runs a pass for each; this averages by row, in one pass.
    """

    name = "deepCORAL"
    aliases = ("CORAL",)
    paper = "Sun and Saenko 2016"
    needs = Needs(groups="domains", sampler="groups", features=True, unlabeled="optional")
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(
        1.0,
        "weight of the distance",
        valid="[0, inf)",
        search=LogUniform(0.1, 10),
        aliases=("coral_penalty_weight", "mmd_gamma"),
    )

    def objective(self, results: Results) -> Tensor:
        penalty = results["penalty"] = coral(*features_and_groups(results), self.grouper.n_groups)
        return self.mean_loss(results) + self.penalty_weight * penalty
