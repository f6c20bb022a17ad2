import torch
from torch import Tensor

from shiftzoo.algorithms import GroupAlgorithm, LogUniform, Needs, Recipe, SingleModelAlgorithm, Uniform, hparam
from shiftzoo.algorithms.composition.staged_algorithm import TwoStages
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.hparams import override
from shiftzoo.models.networks import Model


class _Upweighted(SingleModelAlgorithm):
    """JTT's second stage. `first` is the frozen model of the first."""

    logged_fields = ["upweighted_share"]

    upweight = hparam(1.0, "as JTT's")

    first: Model

    def objective(self, results: Results) -> Tensor:
        wrong = self.first(results["batch"].x).argmax(1) != results["y_true"]
        losses = self.row_losses(results)
        results["upweighted_share"] = wrong.to(losses).mean()
        return torch.where(wrong, self.upweight * losses, losses).mean()


class JTT(TwoStages):
    """Just train twice: a second model gives extra weight to the rows that a first one gets wrong.

    The first model is trained by ERM for `first_stage_fraction` of the steps. The second starts afresh, and minimizes

        mean_i w_i loss_i    where w_i = lambda_up if the first model gets row i wrong, and otherwise 1

    lambda_up is `upweight`.

    Differences: like SubpopBench it judges each batch as it comes and weights the loss; the paper fixes the set of
    mistakes once and repeats those rows. With a model that is no network, such as a forest, each half of the rows is
    judged by a fit to the other half.

    Logs: `upweighted_share` is the share of rows that the first model misses.

    Paper: Just Train Twice: Improving Group Robustness without Training Group Information, http://proceedings.mlr.press/v139/liu21f.html
    """

    paper = "Liu et al. 2021"
    needs = Needs(classification=True)

    first_stage_fraction = override(0.5, Uniform(0.2, 0.8))
    upweight = hparam(
        10.0,
        "the weight of a mistake",
        valid="(0, inf)",
        search=LogUniform(1, 10**2.5),
        aliases=("jtt_lambda",),
        small=override(3.0, LogUniform(1.5, 10)),
    )

    def second_stage(self, n_steps: int) -> GroupAlgorithm:
        second = self.build(Recipe(_Upweighted, {"upweight": self.upweight}), self.context.new_model(), n_steps)
        assert isinstance(second, _Upweighted)
        second.first = self.model
        second.freeze(second.first)
        return second
