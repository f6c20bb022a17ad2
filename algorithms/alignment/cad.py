import math

import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import Choice, Needs, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.core.groups import masked_mean
from shiftzoo.core.hparams import override


class CAD(SingleModelAlgorithm):
    """Contrastive adversarial domain bottleneck: a row's neighbours in feature space should be from other domains.

    The similarity of two rows is exp(z_i . z_j / `temperature`), and r_i is the share of row i's similarity to the
    others that is to rows of other domains. Minimizes the mean loss - `penalty_weight` x temperature / 0.07 x the
    mean of log r_i.

    Differences: DomainBed also drops rows that are alone in their class, although the method needs no labels. Its
    unflipped form, which its search never uses, and its projection head, which raises an error, are left out.
    """

    paper = "Ruan et al. 2022"
    needs = Needs(groups="domains", sampler="groups", features=True)
    logged_fields = ["penalty"]
    stackable = True

    penalty_weight = hparam(
        0.1,
        "weight of the penalty",
        valid="[0, inf)",
        search=Choice(1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0),
        aliases=("lmbda",),
        small=override(0.01, Choice(1e-4, 1e-3, 0.01, 0.1)),
    )
    temperature = hparam(0.1, "of the similarities", valid="(0, inf)", search=Choice(0.05, 0.1))
    normalize = hparam(False, "scale the features to unit length first", aliases=("is_normalized",))

    def candidates(self, results: Results) -> Tensor:
        """For each row, the rows that it is compared with."""
        return ~torch.eye(len(results["g"]), dtype=torch.bool, device=results["g"].device)

    def objective(self, results: Results) -> Tensor:
        z = F.normalize(results["features"]) if self.normalize else results["features"]
        similarity, candidates = z @ z.T / self.temperature, self.candidates(results)
        foreign = candidates & (results["g"].unsqueeze(1) != results["g"])
        usable = foreign.any(1, keepdim=True)
        # A row that is not usable sums over everything instead of over nothing, which would make the gradient NaN.
        part, whole = (similarity.masked_fill(usable & ~mask, -math.inf).logsumexp(1) for mask in (foreign, candidates))
        penalty = results["penalty"] = self.temperature / 0.07 * masked_mean(whole - part, usable.squeeze(1))
        return self.mean_loss(results) + self.penalty_weight * penalty


class CondCAD(CAD):
    """CAD among the rows of each class."""

    paper = "Ruan et al. 2022"
    needs = Needs(groups="domains", sampler="groups", features=True, classification=True)
    stackable = True

    def candidates(self, results: Results) -> Tensor:
        y: Tensor = results["y_true"]
        return super().candidates(results) & (y.unsqueeze(1) == y)
