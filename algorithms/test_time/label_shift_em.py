import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import hparam
from shiftzoo.algorithms.composition.new_domain import SourceRows
from shiftzoo.algorithms.test_time.label_shift import LEAST, LabelShift
from shiftzoo.core.arrays import Floats

TOLERANCE = 1e-6
SCALES = 0.01, 100.0
"""The bounds of 1 / T. Without them, T would go to 0 if every held-out row were right."""


class LabelShiftEM(LabelShift):
    """EM for label shift: reweight the classes, by the shares under which the new rows are likeliest.

    It first calibrates, as p = softmax(o / T + b) with the T and b of least log loss on held-out source rows. With s
    the mean p of those rows, it starts at q = s and repeats

        r_i = p_i q / s, renormalized;   q = mean of r_i over the new rows

    It predicts r. It assumes that only the shares of the classes have changed, and can do great harm if more has.

    Differences: the new rows' probabilities are calibrated too, which the authors' code omits. `shiftzoo adapt` also
    takes it as EM; elsewhere that name is the method that infers groups.

    Papers: Adjusting the Outputs of a Classifier to New a Priori Probabilities, Saerens et al. 2002; and Maximum
    Likelihood with Bias-Corrected Calibration is Hard-To-Beat at Label Shift Adaptation,
    https://arxiv.org/abs/1901.06852
    """

    paper = "Saerens et al. 2002; Alexandari et al. 2020"

    calibrate = hparam(True, "apply bias-corrected temperature scaling first")
    rounds = hparam(100, "the most rounds of EM", valid="[1, inf)")

    def estimate(self, source: SourceRows, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scale, bias = _calibration(source) if self.calibrate else (outputs.new_ones(()), torch.zeros_like(outputs[0]))
        s = (source.weights @ (scale * source.outputs + bias).softmax(1)).clamp(min=LEAST)
        p, q = (scale * outputs + bias).softmax(1), s
        for _ in range(self.rounds):
            earlier, q = q, F.normalize(p * q / s, p=1, dim=1).mean(0)
            if (q - earlier).abs().max() <= TOLERANCE:
                break
        return q, scale, bias + (q / s).clamp(min=LEAST).log()


def _calibration(source: SourceRows) -> tuple[Tensor, Tensor]:
    """Bias-corrected temperature scaling: 1 / T, in which the loss is convex, and b."""
    from scipy.optimize import minimize

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        theta = torch.tensor(values, requires_grad=True)
        loss = source.weights @ F.cross_entropy(theta[0] * source.outputs + theta[1:], source.y, reduction="none")
        return loss.item(), torch.autograd.grad(loss, theta)[0].numpy()

    n_classes = source.outputs.shape[1]
    start, bounds = [1.0, *[0.0] * n_classes], [SCALES, *[(None, None)] * n_classes]
    theta = torch.tensor(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x)
    return theta[0].clone(), theta[1:].clone()
