import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import hparam
from shiftzoo.algorithms.composition.new_domain import SourceRows
from shiftzoo.algorithms.test_time.label_shift import LEAST, LabelShift

TIE_BREAK = 1e-6


class BBSE(LabelShift):
    """Black-box shift estimation: reweight the classes, by weights that the confusion matrix gives.

    With M[j, k] the share of all held-out source rows that have prediction j and label k, and m[j] the share of the
    new rows that have prediction j, it solves

        M w = m

    and predicts p_k w_k, renormalized. It assumes that only the shares of the classes have changed.

    Differences: it solves by non-negative least squares, and where M is singular, as when a class is never predicted,
    it takes the solution nearest to w = 1.

    Paper: Detecting and Correcting for Label Shift with Black Box Predictors, https://arxiv.org/abs/1802.03916
    """

    paper = "Lipton et al. 2018"

    soft = hparam(False, "count probabilities in M and m, instead of the likeliest class")

    def estimate(self, source: SourceRows, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        labels = F.one_hot(source.y, outputs.shape[1]) * source.weights.unsqueeze(1)
        confusion = self._predicted(source.outputs).T @ labels
        w = _non_negative_solution(confusion, self._predicted(outputs).mean(0)).clamp(min=LEAST)
        return F.normalize(w * labels.sum(0), p=1, dim=0), w.new_ones(()), w.log()

    def _predicted(self, outputs: Tensor) -> Tensor:
        return outputs.exp() if self.soft else F.one_hot(outputs.argmax(1), outputs.shape[1]).double()


def _non_negative_solution(matrix: Tensor, target: Tensor) -> Tensor:
    from scipy.optimize import nnls

    pull = TIE_BREAK * torch.eye(len(target), dtype=target.dtype)
    w, _ = nnls(torch.cat([matrix, pull]).numpy(), torch.cat([target, pull.sum(1)]).numpy(), maxiter=100 * len(target))
    return torch.from_numpy(w)
