"""A complete new algorithm.

python run_expt.py --plugin examples/worst_group.py --algorithm WorstGroup
"""

from shiftzoo.algorithms import SingleModelAlgorithm


class WorstGroup(SingleModelAlgorithm):
    """Minimize the loss of the batch's worst group."""

    def objective(self, results):
        _losses, _counts, worst = self.loss.compute_group_wise(
            results["y_pred"], results["y_true"], results["g"], self.grouper.n_groups, return_dict=False
        )
        return worst
