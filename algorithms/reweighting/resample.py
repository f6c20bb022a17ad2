"""ERM under another sampler. Any algorithm can have these samplers too, through their flags."""

from shiftzoo.algorithms import Needs
from shiftzoo.algorithms.erm import ERM


class ReSample(ERM):
    """ERM on rows drawn with replacement, every cell equally often: `--uniform_over_groups`."""

    aliases = ("RWG",)
    paper = "Japkowicz 2000; Idrissi et al. 2022"
    needs = Needs(groups="cells", sampler="balanced")
    stackable = True


class RWY(ERM):
    """ERM on rows drawn with replacement, every class equally often."""

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="classes", sampler="balanced", classification=True)
    stackable = True


class SUBG(ERM):
    """ERM on as many rows of every cell as the smallest has, chosen once: `--subsample_groups`.

    Differences: empty cells are ignored, where the peers are left with no data. An epoch keeps its number of steps.
    """

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="cells", sampler="subsampled")
    stackable = True


class SUBY(ERM):
    """ERM on as many rows of every class as the smallest has, chosen once."""

    paper = "Idrissi et al. 2022"
    needs = Needs(groups="classes", sampler="subsampled", classification=True)
    stackable = True
