from torch import Tensor

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.single_model_algorithm import SingleModelAlgorithm


class ERM(SingleModelAlgorithm):
    """Empirical risk minimization: minimize the mean loss."""

    paper = "Vapnik 1998"
    stackable = True

    def objective(self, results: Results) -> Tensor:
        return self.mean_loss(results)
