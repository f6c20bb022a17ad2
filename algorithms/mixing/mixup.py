import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, hparam
from shiftzoo.algorithms.mixing.mixup_base import MixupBase
from shiftzoo.core.groups import members_of


class Mixup(MixupBase):
    """Train on blends of two rows, and on the same blend of their losses.

    Over pairs of rows (i, j), and with lam drawn from Beta(`alpha`, `alpha`), it minimizes

        mean of lam loss(f(x), y_i) + (1 - lam) loss(f(x), y_j)    at x = lam x_i + (1 - lam) x_j

    `pairing=batch` (SubpopBench) pairs the batch with a shuffle of itself, with one lam. `pairing=groups` (DomainBed)
    puts the domains in a random ring and pairs each with the next, row by row. Each pair of domains then has its own
    lam, and counts alike.

    Differences: with one domain in the batch it pairs by batch; DomainBed then pairs each row with itself.

    Paper: mixup: Beyond Empirical Risk Minimization, https://arxiv.org/abs/1710.09412
    """

    paper = "Zhang et al. 2018; Yan et al. 2020"
    stackable = False  # its pairs depend on the batch's groups

    alpha = hparam(
        0.2, "larger blends more evenly", valid="(0, inf)", search=LogUniform(0.1, 10), aliases=("mixup_alpha",)
    )
    pairing = hparam("batch", "which rows are blended", valid=("batch", "groups"), protocols={"domainbed": "groups"})

    @classmethod
    def needs_with(cls, hparams: Mapping[str, Any]) -> Needs:
        return Needs(groups="domains", sampler="groups") if hparams["pairing"] == "groups" else cls.needs

    def blended_loss(self, results: Results) -> Tensor:
        members = members_of(results["g"]) if self.pairing == "groups" else {}
        if len(members) > 1:
            return self._loss_across_domains(results, members)
        second = self.draws.permutation("perm", len(results["g"]))
        lam = self.draws.beta("lam", self.alpha).expand(len(second))
        return self.losses_of_blends(results, torch.arange(len(second)).to(second), second, lam).mean()

    def _loss_across_domains(self, results: Results, members: dict[int, Tensor]) -> Tensor:
        """The mean over neighbouring domains of their blends' mean loss, in one pass. `members` has each one's rows."""
        ring = [members[domain] for domain in self.draws.shuffled("order", list(members))]
        pairs = [torch.stack([a[: len(b)], b[: len(a)]]) for a, b in itertools.pairwise([*ring, ring[0]])]
        sizes = torch.tensor([pair.shape[1] for pair in pairs], device=self.device)
        lam = self.draws.beta("lam", self.alpha, len(pairs)).repeat_interleave(sizes)
        first, second = torch.cat(pairs, dim=1)
        losses = self.losses_of_blends(results, first, second, lam)
        return (losses / sizes.repeat_interleave(sizes)).sum() / len(pairs)
