import dataclasses
import itertools
from functools import cached_property

import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, LogUniform, Needs, Results, hparam
from shiftzoo.algorithms.erm import ERM
from shiftzoo.core.groups import members_of
from shiftzoo.optim.optimizers import build_optimizer
from shiftzoo.optim.stepper import Stepper


class MLDG(ERM):
    """Meta-learning: a step on one domain should also help in another.

    Each batch sets `n_meta_test` random domains aside, and pairs each other domain i with one of them, j. With R_e the
    mean loss of domain e, and theta_i the weights theta after a fresh optimizer's trial step on R_i, it steps on

        sum over pairs (gradient of R_i at theta + beta x gradient of R_j at theta_i) / the number of domains

    Differences: at least one domain is always left to train on; with two, DomainBed's default silently does nothing.
    Like DomainBed, and unlike the paper, it does not differentiate through the trial step.

    Paper: Learning to Generalize: Meta-Learning for Domain Generalization, https://arxiv.org/abs/1710.03463
    """

    paper = "Li et al. 2018"
    needs = Needs(groups="domains", sampler="groups")

    beta = hparam(
        1.0, "weight of the domains set aside", valid="[0, inf)", search=LogUniform(0.1, 10), aliases=("mldg_beta",)
    )
    n_meta_test = hparam(2, "how many are set aside", valid="[1, inf)", search=Choice(1, 2))

    @cached_property
    def trial(self) -> Stepper:
        """The optimizer of the trial steps, of the same kind as the run's."""
        config = dataclasses.replace(self.config, scheduler=None, skip_grad_norm=None)
        return self.new_stepper(build_optimizer(config, self.parameter_groups()), config)

    def backward(self, results: Results) -> None:
        members, batch = members_of(results["g"]), results["batch"]
        if len(members) == 1:
            super().backward(results)
            return
        order = self.draws.shuffled("order", list(members))
        n_aside = min(self.n_meta_test, len(order) - 1)
        meta_train, meta_test = order[:-n_aside], order[-n_aside:]
        parameters = self.trial.parameters
        start = [parameter.detach().clone() for parameter in parameters]
        total, results["objective"] = [torch.zeros_like(p) for p in parameters], 0.0
        for trial, own in zip(self.trial.optimizer.param_groups, self.optimizer.param_groups, strict=True):
            trial["lr"] = own["lr"]

        def add_gradient(rows: Tensor, weight: float) -> tuple[Tensor, ...]:
            """Add the weighted gradient of these rows' mean loss to the total, and return it unweighted."""
            with self.side_pass():
                loss = self.loss_on(batch, rows)
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            torch._foreach_add_(total, gradients, alpha=weight / len(order))
            results["objective"] += weight / len(order) * loss.detach()
            return gradients

        for i, j in zip(meta_train, itertools.cycle(meta_test)):
            size = min(len(members[i]), len(members[j]))
            self._trial_step(add_gradient(members[i][:size], 1.0), size)
            add_gradient(members[j][:size], self.beta)
            torch._foreach_copy_([parameter.detach() for parameter in parameters], start)
        for parameter, gradient in zip(parameters, total, strict=True):
            parameter.grad = gradient

    def _trial_step(self, gradients: tuple[Tensor, ...], n_rows: int) -> None:
        """Move the weights by the first step that a fresh optimizer would take on `gradients`."""
        for parameter, gradient in zip(self.trial.parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        self.trial.reset()
        self.trial.step(n_rows)
