from torch import Tensor

from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.single_model_algorithm import SingleModelAlgorithm


class ERM(SingleModelAlgorithm):
    """Empirical risk minimization: minimize the mean loss.

    With l_i the loss of row i, it minimizes

        mean_i l_i

    Paper: Statistical Learning Theory, https://www.wiley.com/en-fr/Statistical+Learning+Theory-p-9780471030034
    """

    paper = "Vapnik 1998"
    stackable = True

    def objective(self, results: Results) -> Tensor:
        return self.mean_loss(results)
