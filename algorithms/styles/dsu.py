from torch import Tensor, nn

from shiftzoo.algorithms import Uniform, override
from shiftzoo.algorithms.styles.base import EPSILON, Restyling, style_of
from shiftzoo.core.draws import Draws
from shiftzoo.models.stages import Stages


class DSU(Restyling):
    """Add noise to each row's style, as much as styles vary within the batch.

    A style is each channel's mean mu and standard deviation s over positions. With u and v the standard deviations of
    mu and of s over the rows, and e and e' standard normal for each row and channel, a layer's output x becomes

        (x - mu) / s (s + e v) + mu + e' u

    Gradients pass through all of them. It acts after the first convolution, the max-pooling and every stage.

    Differences: in an MLP, a hidden layer counts as one channel.

    Logs: `found_layers.csv` lists the layers that were restyled.

    Paper: Uncertainty Modeling for Out-of-Distribution Generalization, https://arxiv.org/abs/2202.03958
    """

    paper = "Li et al. 2022"

    p = override(0.5, Uniform(0.1, 0.9))

    def usual_layers(self, stages: Stages) -> list[nn.Module]:
        return [*stages.stem, *stages.stages]

    def restyle(self, x: Tensor, draws: Draws) -> Tensor:
        mu, s = style_of(x)
        u, v = ((statistic.var(0) + EPSILON).sqrt() for statistic in (mu, s))
        e = draws.normal("e", 2, *mu.shape).to(x)
        return (x - mu) / s * (s + e[0] * v) + mu + e[1] * u
