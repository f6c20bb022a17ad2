from torch import Tensor

from shiftzoo.algorithms import Choice, hparam
from shiftzoo.algorithms.styles.base import Restyling, style_of
from shiftzoo.core.draws import Draws


class MixStyle(Restyling):
    """Give each row's feature maps a blend of its own style and another row's.

    A style is each channel's mean mu and standard deviation s over positions. With j a random other row, and a drawn
    for each row from Beta(`alpha`, `alpha`), a layer's output x becomes

        (x - mu) / s (a s + (1 - a) s_j) + a mu + (1 - a) mu_j

    No gradient passes through a mu or an s, and labels stay. It acts after stages 1 to 3, never after the last.

    Differences: partners come from any domain, which is the paper's random shuffle. In an MLP, a hidden layer counts
    as one channel.

    Logs: `found_layers.csv` lists the layers that were restyled.

    Paper: Domain Generalization with MixStyle, https://arxiv.org/abs/2104.02008
    """

    paper = "Zhou et al. 2021"

    alpha = hparam(0.1, "larger blends more evenly", valid="(0, inf)", search=Choice(0.1, 0.2, 0.3, 0.4))

    def restyle(self, x: Tensor, draws: Draws) -> Tensor:
        mu, s = style_of(x.detach())
        a = draws.beta("a", self.alpha, len(x), 1, 1).to(x)
        j = draws.permutation("partners", len(x)).to(x.device)
        return (x - mu) / s * (a * s + (1 - a) * s[j]) + a * mu + (1 - a) * mu[j]
