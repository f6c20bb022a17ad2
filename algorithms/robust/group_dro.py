import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor

from shiftzoo.algorithms import LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.core.errors import UserError
from shiftzoo.core.hparams import HParam


class GroupDRO(SingleModelAlgorithm):
    """Weight each group by how badly it has been doing.

    To minimize the worst of the groups' mean losses R_e, it keeps a weight q_e for each group. Each step sets

        q_e = q_e exp(eta R_e), renormalized to sum to 1,    and then minimizes sum_e q_e R_e

    With C = `adjustment`, R_e includes C / sqrt(the group's training rows), since small groups overfit more.

    Differences: q is kept as logarithms, so it neither overflows nor sticks at 0; it is part of the checkpoint; and
    groups with no training rows get no weight. Accumulated batches share a step's `eta`. A model that is no network
    is fitted 8 times, each counting as 200 steps, with R_e its error on the validation rows; the best fit is kept.

    Logs: `weight_group:G` is q_e.

    Paper: Distributionally Robust Neural Networks for Group Shifts, https://arxiv.org/abs/1911.08731
    """

    name = "groupDRO"
    paper = "Sagawa et al. 2020"
    needs = Needs(groups="cells", sampler="balanced")
    logged_fields = ["group_weight"]
    stackable = True

    eta = hparam(
        0.01,
        "step size of the group weights",
        valid="[0, inf)",
        search=LogUniform(1e-3, 1e-1),
        aliases=("group_dro_step_size", "groupdro_eta"),
    )
    adjustment = hparam(0.0, "C, the allowance for small groups", valid="[0, inf)")
    grouping = hparam("cells", "the groups to be robust over", valid=("cells", "domains"))
    weights = dataclasses.replace(
        cast(HParam, hparam([], "a fixed q for each group; equal if empty", valid="(0, inf)", only_if={"eta": 0.0})),
        kind=list[float],
    )

    log_q: Tensor
    inverse_root_sizes: Tensor

    @classmethod
    def needs_with(cls, hparams: Mapping[str, Any]) -> Needs:
        return dataclasses.replace(cls.needs, groups=hparams["grouping"])

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = self.context.group_counts(self.grouper).to(torch.get_default_dtype())
        q = sizes.new_tensor(self.hparam_values.get("weights") or [1.0] * len(sizes))
        if len(q) != len(sizes):
            raise UserError(f"--hparams weights needs a number for each of the {len(sizes)} groups of groups.csv.")
        self.register_buffer("log_q", (q * sizes.sign()).log().log_softmax(0))
        self.register_buffer("inverse_root_sizes", sizes.clamp(min=1).rsqrt(), persistent=False)

    def objective(self, results: Results) -> Tensor:
        losses, present = self.group_losses(results)
        losses = losses + self.adjustment * self.inverse_root_sizes * present
        if self.training:
            eta = self.eta / self.config.gradient_accumulation_steps
            self.remember(self.log_q, (self.log_q + eta * losses.detach()).log_softmax(0))
        q = results["group_weight"] = self.log_q.exp()
        return q @ losses
