import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, hparam
from shiftzoo.algorithms.styles.base import Restyling
from shiftzoo.core.draws import Draws


class EFDMix(Restyling):
    """Blend each channel's whole distribution of values with another row's, and not only its mean and spread.

    For a random other row, r holds that row's values of the channel, arranged in the rank order of x. With a drawn for
    each row from Beta(`alpha`, `alpha`), a layer's output x becomes

        x + (1 - a) (r - stop_gradient(x))

    So x keeps its whole gradient, and the other row gets one through r. It acts after stages 1 to 3.

    Differences: in an MLP, a hidden layer counts as one channel.

    Logs: `found_layers.csv` lists the layers that were restyled.

    Paper: Exact Feature Distribution Matching for Arbitrary Style Transfer and Domain Generalization,
    https://arxiv.org/abs/2203.07740
    """

    paper = "Zhang et al. 2022"

    alpha = hparam(0.1, "larger blends more evenly", valid="(0, inf)", search=Choice(0.1, 0.2, 0.3, 0.4))

    def restyle(self, x: Tensor, draws: Draws) -> Tensor:
        a = draws.beta("a", self.alpha, len(x), 1, 1).to(x)
        j = draws.permutation("partners", len(x)).to(x.device)
        ascending, order = x.sort(dim=2, stable=True)
        r = torch.empty_like(ascending).scatter(2, order, ascending[j])
        return x + (1 - a) * (r - x.detach())
