import itertools
from functools import partial

import numpy as np
import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, LogUniform, Needs, Results, Uniform, hparam
from shiftzoo.algorithms.mixing.mixup_base import MixupBase
from shiftzoo.data.augment import boxes

Pool = dict[int, list[int]]
"""The rows of one class by their group, or those of one group by their class."""


class LISA(MixupBase):
    """Blend rows of one class across groups, or rows of one group across classes.

    It minimizes Mixup's loss, on chosen pairs of rows (i, j):

        mean of lam loss(f(x), y_i) + (1 - lam) loss(f(x), y_j)    at x = lam x_i + (1 - lam) x_j

    with lam drawn from Beta(`alpha`, `alpha`) for each pair. With probability `p_same_label`, a batch's pairs have one
    class and two groups (intra-label); otherwise they have one group and two classes (intra-domain). `method=cutmix`
    swaps a box instead, in both directions, and weights the labels by its area.

    Differences: SubpopBench's CutMix raises an error on current NumPy. Here it also works on vectors, where the box
    is a run of coordinates.

    Paper: Improving Out-of-Distribution Robustness via Selective Augmentation, https://arxiv.org/abs/2201.00299
    """

    paper = "Yao et al. 2022"
    stackable = False  # its pairs depend on the batch's labels
    needs = Needs(groups="attributes", classification=True)

    alpha = hparam(
        2.0, "larger blends more evenly", valid="(0, inf)", search=LogUniform(0.1, 10), aliases=("LISA_alpha",)
    )
    p_same_label = hparam(
        0.5, "how often the class is kept", valid="[0, 1]", search=Uniform(0, 1), aliases=("LISA_p_sel",)
    )
    method = hparam(
        "mixup",
        "how rows are blended",
        valid=("mixup", "cutmix"),
        search=Choice("mixup", "cutmix"),
        aliases=("LISA_mixup_method",),
    )

    def blended_loss(self, results: Results) -> Tensor:
        y, g = results["y_true"].tolist(), results["g"].tolist()
        same_label = self.draws.uniform("coin") < self.p_same_label
        pools = _pools(same=y, different=g) if same_label else _pools(same=g, different=y)
        if not pools:  # each row is blended with itself
            rows = torch.arange(len(y), device=self.device)
            return self.losses_of_blends(results, rows, rows, torch.ones(len(y), device=self.device)).mean()

        choices = self.draws.take("choices", partial(_choose_sides, pools, len(y))).tolist()
        visits = zip(itertools.cycle(pools), choices)
        pairs = [pair for pool, (a, b) in visits for pair in zip(pool[a], pool[b], strict=False)]
        first, second = torch.from_numpy(np.array(pairs)).to(self.device).T
        lam = self.draws.beta("lam", self.alpha, len(pairs))
        if self.method == "cutmix":
            lam = self._cutmix_masks(self.material(results)[first], lam)
            first, second = torch.cat([first, second]), torch.cat([second, first])
        keep = self.draws.take("keep", lambda rng: rng.permutation(len(first))[: len(y)])
        return self.losses_of_blends(results, first[keep], second[keep], lam[keep]).mean()

    def _cutmix_masks(self, x: Tensor, lam: Tensor) -> Tensor:
        """For each row of `x`, 0 in a random box of about 1 - `lam` of it and 1 elsewhere; once for each direction."""
        n_dims = 2 if x.ndim == 4 else 1
        box = boxes(x, (1 - lam) ** (1 / n_dims), self.draws.uniform("centres", len(x), n_dims))
        return torch.cat([~box, ~box]).to(lam)


def _pools(same: list[int], different: list[int]) -> list[Pool]:
    """For each value of `same`, its rows by their value of `different`, if they have two such values or more."""
    pools: dict[int, Pool] = {}
    for row, (shared, side) in enumerate(zip(same, different, strict=True)):
        pools.setdefault(shared, {}).setdefault(side, []).append(row)
    return [pools[shared] for shared in sorted(pools) if len(pools[shared]) > 1]


def _choose_sides(pools: list[Pool], n_rows: int, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Two random keys of each pool in turn, round after round, until pairing their rows gives `n_rows` pairs."""
    choices = []
    while n_rows > 0:
        for pool in pools:
            a, b = rng.permutation(sorted(pool))[:2]
            choices.append((a, b))
            n_rows -= min(len(pool[a]), len(pool[b]))
    return choices
