import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftzoo.algorithms import ByRow, Choice, LogUniform, Needs, Results, SingleModelAlgorithm, hparam
from shiftzoo.algorithms.base.memory import Memory
from shiftzoo.models.networks import perceptron
from shiftzoo.models.surgery import require_separable
from shiftzoo.optim.stepper import Stepper


class SupCon(SingleModelAlgorithm):
    """Pull together the rows of one class that come from different domains.

    A head projects row i's features onto a sphere, as q_i. The keys k are the same projections by a copy of the
    network whose weights follow with `momentum`: those of the batch, and a queue of `queue_size` earlier ones. A row's
    positives are the keys of its class from other domains, and its negatives those of other classes. It minimizes

        loss + lambda mean_i contrast_i
        contrast_i = mean over positives p of -log(exp(q_i . k_p / tau) / sum_j exp(q_i . k_j / tau))

    where j runs over the positives and negatives, lambda is `penalty_weight` and tau is `temperature`.

    Differences: the paper's positives are a class's rows from anywhere, and its classifier is trained afterwards.
    Keys of a row's own class and domain are left out here. The queue and the momentum are those of He et al. 2020.

    Logs: `contrast_loss_group:G` and `contrast_loss_avg` are the contrastive loss.

    Paper: Supervised Contrastive Learning, https://arxiv.org/abs/2004.11362
    """

    paper = "Khosla et al. 2020"
    needs = Needs(groups="domains", sampler="groups", features=True, classification=True)
    logged_fields = ["classification_loss", ByRow("contrast_loss")]

    penalty_weight = hparam(1.0, "weight of the contrast", valid="[0, inf)", search=LogUniform(0.1, 3))
    temperature = hparam(0.1, "divides the similarities", valid="(0, inf)", search=Choice(0.07, 0.1, 0.2, 0.5))
    momentum = hparam(0.99, "the weight of the key encoder's past", valid="[0, 1]", search=Choice(0.9, 0.99))
    queue_size = hparam(512, "earlier keys that are kept", valid="[0, 1e6]")
    key_width = hparam(64, "the size of a projection", valid="[1, 65536]")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        self.head = perceptron([self.model.d_features, self.model.d_features, self.key_width])
        self.key_encoder = copy.deepcopy(nn.Sequential(self.model.featurizer, self.head))
        self.freeze(self.key_encoder)
        self.queue = Memory(self.queue_size, keys=torch.zeros(self.key_width), y=torch.tensor(0), g=torch.tensor(0))

    def objective(self, results: Results) -> Tensor:
        y, g = results["y_true"], results["g"]
        with torch.no_grad():
            new_keys = F.normalize(self.key_encoder(results["batch"].x))
        keys, key_y, key_g = self.queue.joined_to(new_keys, y, g)
        self.queue.add(new_keys, y, g)

        similarities = F.normalize(self.head(results["features"])) @ keys.T / self.temperature
        same_class = y.unsqueeze(1) == key_y
        positive = same_class & (g.unsqueeze(1) != key_g)
        contrast = results["contrast_loss"] = _contrastive_losses(similarities, positive, same_class & ~positive)
        loss = results["classification_loss"] = self.mean_loss(results)
        return loss + self.penalty_weight * contrast.mean()

    def apply_gradients(self, steppers: Iterable[Stepper]) -> bool:
        """Step, and if the step is accepted, move the key encoder toward the trained network."""
        if stepped := super().apply_gradients(steppers):
            trained = nn.Sequential(self.model.featurizer, self.head).state_dict()
            for name, value in self.key_encoder.state_dict().items():
                if value.is_floating_point():
                    value.lerp_(trained[name], 1 - self.momentum)
        return stepped


def _contrastive_losses(logits: Tensor, positive: Tensor, ignored: Tensor) -> Tensor:
    """Each row's mean of -log softmax(logits) over its positives, or 0 if it has none. All three are rows x keys.

    An `ignored` key gets a logit so low that it drops out of the softmax. With -inf, the masked sum would be NaN.
    """
    log_probabilities = logits.masked_fill(ignored, -1e9).log_softmax(1)
    return -(log_probabilities * positive).sum(1) / positive.sum(1).clamp(min=1)
