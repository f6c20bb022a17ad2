"""What the methods for label shift share."""

import torch
from torch import Tensor

from shiftzoo.algorithms import Needs
from shiftzoo.algorithms.composition.adapter import Adaptation, Adapter
from shiftzoo.algorithms.composition.new_domain import NewDomain, SourceRows
from shiftzoo.core.errors import UserError, listing

LEAST = 1e-12
"""The least probability or class weight, so that logarithms stay finite."""
MOST_NAMED = 5


class LabelShift(Adapter, register=False):
    """Base of the methods that assume p(x | y) to be unchanged, and reweight the classes. Implement `estimate`."""

    needs = Needs(classification=True, source_rows=True)
    uses_network = False

    def estimate(self, source: SourceRows, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new domain's class shares, and the scale and the offsets for `corrected`.

        `outputs` and those of `source` are log-probabilities in float64, and the source's weights add up to 1.
        """
        raise NotImplementedError

    def check_source(self, y: Tensor, weights: Tensor, names: list[str]) -> None:
        totals = torch.bincount(y.long(), weights.double(), len(names))
        if absent := [f"'{name}'" for name, total in zip(names, totals, strict=True) if total == 0]:
            raise UserError(
                f"{self.name} needs held-out source rows of every class, and there is none of {listing(absent, 5)}. "
                "Train with a larger --val_share, or without so rare a class."
            )

    def adapt(self, domain: NewDomain) -> Adaptation:
        source = domain.source
        if source is None:
            raise UserError(
                f"{self.name} needs the model's predictions for held-out source rows, and this run has none. "
                "Train it again, and adapt the new run."
            )
        names = list(domain.readout.names)
        self.check_source(source.y, source.weights, names)
        weights = source.weights.double()
        source = SourceRows(log_probabilities(source.outputs), source.y.long(), weights / weights.sum())
        before = torch.bincount(source.y, source.weights, len(names))
        shares, scale, offsets = self.estimate(source, log_probabilities(domain.outputs))
        moved = (shares - before).abs().argsort(descending=True, stable=True)[:MOST_NAMED].sort().values.tolist()
        changes = ", ".join(f"'{names[k]}' from {before[k]:.1%} to {shares[k]:.1%}" for k in moved)
        sentence = f"{self.name} estimates that the shares of the classes have moved: {changes}."
        return Adaptation(corrected(domain.outputs, scale, offsets), {"scale": scale, "offsets": offsets}, [sentence])


def log_probabilities(outputs: Tensor) -> Tensor:
    """From logits, in float64."""
    return outputs.double().softmax(1).clamp(min=LEAST).log()


def corrected(outputs: Tensor, scale: Tensor, offsets: Tensor) -> Tensor:
    """The logits `scale` log p + `offsets`, from the model's own. An offset of log w gives p w, renormalized."""
    return scale * log_probabilities(outputs) + offsets
