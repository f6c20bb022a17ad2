import torch
from torch import Tensor
from torch.nn import functional as F

from shiftzoo.algorithms import hparam
from shiftzoo.algorithms.composition.adapter import Adaptation, Adapter
from shiftzoo.algorithms.composition.new_domain import NewDomain

MOST_ROUNDS = 100
TOLERANCE = 1e-8


class LAME(Adapter):
    """Correct the outputs alone, so that rows with similar features get similar classes.

    With p the model's probabilities and W the affinities between the unit features of a batch's rows, it starts at
    Y = p and repeats, until Y settles or 100 times,

        Y = softmax(log p + W Y)

    It learns nothing, so a row's prediction depends on the rows that are predicted with it. For a model that is not a
    network, the features are the encoded inputs.

    Differences: the default W is kNN, since a dense one grows with the batch and can pull every row to one class. The
    width of rbf is the mean distance to the k-th nearest row, counting the row itself, but at least to the second.

    Paper: Parameter-free Online Test-time Adaptation, https://arxiv.org/abs/2201.05718
    """

    paper = "Boudiaf et al. 2022"

    affinity = hparam("kNN", "W: 1 for the k nearest, a Gaussian, or the cosine", valid=("kNN", "rbf", "linear"))
    k = hparam(5, "neighbours, for kNN and rbf", valid="[1, inf)", aliases=("knn",))
    adapt_batch_size = hparam(64, "new rows in a batch", valid="[2, 10000]", aliases=("batch_size",))

    def adapt(self, domain: NewDomain) -> Adaptation:
        log_p = (domain.outputs.double().softmax(1) + 1e-10).log()
        outputs = log_p.clone()
        for rows in domain.shuffled(self.adapt_batch_size):
            w = self._affinities(F.normalize(domain.features(rows).double()))
            outputs[rows] = _settled(log_p[rows], w)
        sentence = f"{self.name} stores nothing: each row's prediction will depend on the rows predicted with it."
        return Adaptation(outputs, sentences=[sentence])

    def _affinities(self, z: Tensor) -> Tensor:
        if self.affinity == "linear":
            return z @ z.T
        d = torch.cdist(z, z).fill_diagonal_(0)
        if self.affinity == "rbf":
            width = d.kthvalue(min(max(self.k, 2), len(z))).values.mean().clamp(min=1e-6)
            return (-d.square() / (2 * width**2)).exp()
        nearest = d.fill_diagonal_(torch.inf).argsort(stable=True)[:, : min(self.k, len(z) - 1)]
        return torch.zeros_like(d).scatter(1, nearest, 1.0)


def _settled(log_p: Tensor, w: Tensor) -> Tensor:
    """The logits of Y."""
    outputs = log_p
    for _ in range(MOST_ROUNDS):
        earlier, outputs = outputs, log_p + w @ outputs.softmax(1)
        if (outputs - earlier).abs().max() <= TOLERANCE:
            break
    return outputs
