import torch
from torch import nn

from shiftzoo.algorithms import Model, hparam
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.entropy_descent import MOMENTUM, EntropyDescent
from shiftzoo.algorithms.test_time.network import entropy


class Tent(EntropyDescent):
    """Make the predictions for the new domain confident, by the scales and shifts of the normalization layers.

    With H the entropy of a row's prediction, it takes one step on each batch, to minimize

        mean of H

    BatchNorm uses the new domain's statistics, as in Norm. It can collapse if one class dominates the new rows.

    Differences: all rows are predicted after the last step, with fixed statistics, where the paper predicts each batch
    before its step. Dropout stays off, and BatchNorm of any dimension, GroupNorm and LayerNorm all move. The defaults
    are the paper's for CIFAR, but for its batches of 200; for ImageNet it has SGD at 2.5e-4.

    Paper: Tent: Fully Test-Time Adaptation by Entropy Minimization, https://arxiv.org/abs/2006.10726
    """

    paper = "Wang et al. 2021"

    adapt_lr = 1e-3
    adapt_optimizer = hparam("Adam", "SGD has momentum 0.9", valid=("Adam", "SGD"), aliases=("optimizer",))

    def descend(self, model: Model, theta: list[nn.Parameter], domain: NewDomain) -> int:
        adam, lr, n_steps = self.adapt_optimizer == "Adam", self.adapt_lr, 0
        optimizer = torch.optim.Adam(theta, lr) if adam else torch.optim.SGD(theta, lr, MOMENTUM)
        for x in domain.batches(self.adapt_batch_size, self.passes):
            optimizer.zero_grad()
            entropy(model(x)).mean().backward()
            optimizer.step()
            n_steps += 1
        return n_steps
