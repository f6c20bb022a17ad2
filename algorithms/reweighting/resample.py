"""ERM under another sampler. Any algorithm can have these samplers too, through their flags."""

from shiftzoo.algorithms import Needs
from shiftzoo.algorithms.erm import ERM


class ReSample(ERM):
    """ERM on rows drawn with replacement, every cell equally often: `--uniform_over_groups`.

    With R_c the mean loss of cell c, in expectation it minimizes

        mean_c R_c

    Paper: Simple Data Balancing Achieves Competitive Worst-Group-Accuracy, https://arxiv.org/abs/2110.14503
    """

    aliases = ("RWG",)
    paper = "Japkowicz 2000; Idrissi et al. 2022"
    needs = Needs(groups="cells", sampler="balanced")
    stackable = True


class RWY(ERM):
    """ERM on rows drawn with replacement, every class equally often.

    With R_k the mean loss of class k, in expectation it minimizes

        mean_k R_k

    Paper: Simple Data Balancing Achieves Competitive Worst-Group-Accuracy, https://arxiv.org/abs/2110.14503
    """

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="classes", sampler="balanced", classification=True)
    stackable = True


class SUBG(ERM):
    """ERM on as many rows of every cell as the smallest has, chosen once: `--subsample_groups`.

    With R_c the mean loss of the rows kept of cell c, it minimizes

        mean_c R_c

    Differences: empty cells are ignored, where the peers are left with no data. An epoch keeps its number of steps.

    Paper: Simple Data Balancing Achieves Competitive Worst-Group-Accuracy, https://arxiv.org/abs/2110.14503
    """

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="cells", sampler="subsampled")
    stackable = True


class SUBY(ERM):
    """ERM on as many rows of every class as the smallest has, chosen once.

    With R_k the mean loss of the rows kept of class k, it minimizes

        mean_k R_k

    Paper: Simple Data Balancing Achieves Competitive Worst-Group-Accuracy, https://arxiv.org/abs/2110.14503
    """

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="classes", sampler="subsampled", classification=True)
    stackable = True
