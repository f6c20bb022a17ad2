"""What the methods that change a network's weights or statistics share."""

import copy

import torch
from torch import Tensor

from shiftzoo.algorithms import Config, Model, hparam
from shiftzoo.algorithms.composition.adapter import Adaptation, Adapter
from shiftzoo.algorithms.composition.new_domain import NewDomain, network_outputs
from shiftzoo.core.errors import UserError

ROWS_COMPARED = 4


class NetworkAdapter(Adapter, register=False):
    """Base of the methods that change a copy of the network, which then predicts each row alone. Implement `change`."""

    adapt_batch_size = hparam(64, "new rows in a batch", valid="[2, inf)", aliases=("batch_size",))

    def change(self, model: Model, domain: NewDomain) -> list[str]:
        """Adapt `model` in place, and say what changed. It is a copy, in evaluation mode, with no trainable weight."""
        raise NotImplementedError

    def check_network(self, model: Model, config: Config) -> None:
        """Raise `UserError` if the network lacks what the method acts on."""

    def check(self, model: Model | None, config: Config) -> None:
        super().check(model, config)
        if model is None:
            raise UserError(
                f"{self.name} changes a network, and this model ({config.model}) is not one. "
                "Use BBSE, LabelShiftEM or LAME, which suit every model."
            )
        self.check_network(model, config)

    def adapt(self, domain: NewDomain) -> Adaptation:
        assert domain.model is not None
        model = copy.deepcopy(domain.model).requires_grad_(False).eval()
        own = network_outputs(model, domain.rows.take(torch.arange(len(domain))[:ROWS_COMPARED]), ROWS_COMPARED)
        if (own.softmax(1) - domain.outputs[:ROWS_COMPARED].softmax(1)).abs().max() > 0.01:
            raise UserError(
                f"{self.name} changes the network, and this model predicts with more than its network. "
                "Use BBSE or LabelShiftEM."
            )
        sentences, before = self.change(model, domain), domain.model.state_dict()
        changed = {
            key: value.cpu()
            for key, value in model.state_dict().items()
            if isinstance(value, Tensor) and not torch.equal(value, before[key])
        }
        return Adaptation(network_outputs(model, domain.rows, self.adapt_batch_size), changed, sentences)


def entropy(outputs: Tensor) -> Tensor:
    """The entropy of each row's prediction in nats, from logits."""
    return -(outputs.softmax(1) * outputs.log_softmax(1)).sum(1)
