import torch
from torch import Tensor, nn

from shiftzoo.algorithms import Results, hparam, override
from shiftzoo.algorithms.adaptive.base import Adaptive
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.models.networks import TrainingRange, perceptron
from shiftzoo.models.pretrained import HubImageBackbone, ImageBackbone
from shiftzoo.models.surgery import require_separable, widen


class ARM(Adaptive):
    """Adaptive risk minimization: the model also sees a learned summary of the row's domain.

    With h a context network, the model f and h together minimize

        mean_i loss(f([x_i, c_i]), y_i)    where c_i = the mean of h(x_j) over the batch's rows j of row i's domain

    At test time c comes from the test rows in the same way. It is one more channel of an image, or further coordinates
    of a vector. The authors use 8 rows of each domain in a batch.

    Differences: the context network is trained; DomainBed leaves it out of the optimizer. Domains come from the rows'
    metadata, not from their places in the batch.

    Paper: Adaptive Risk Minimization: Learning to Adapt to Domain Shift, https://arxiv.org/abs/2007.02931
    """

    aliases = ("ARM-CML",)
    paper = "Zhang et al. 2021"
    stackable = True

    context_width = hparam(64, "the context network's width or channels", valid="[1, 65536]", small=override(8))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_separable(self.model, self.name)
        x, width = self.context.real_inputs(), self.context_width
        if x is None or x.ndim not in (2, 4) or self.model.informed:
            raise UserError("ARM appends to its inputs, so they must be images or vectors. Choose another algorithm.")
        if isinstance(self.model.featurizer, HubImageBackbone):
            raise UserError("ARM appends a band to its images, which a Hugging Face model refuses. Use one of timm's.")
        if isinstance(self.model.featurizer, ImageBackbone):
            self.model.featurizer.add_band(x.shape[1])
        first_layer = next(layer for layer in self.model.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
        if x.ndim == 2:
            self.context_network = perceptron([x.shape[1], width, width, x.shape[1]])
            widen(first_layer, x.shape[1])
            for layer in self.model.modules():
                if isinstance(layer, TrainingRange):
                    layer.widen(x.shape[1])
        else:
            blocks = [*_conv_block(x.shape[1], width), *_conv_block(width, width)]
            self.context_network = nn.Sequential(*blocks, nn.Conv2d(width, 1, 5, padding=2))
            widen(first_layer, 1 if isinstance(first_layer, nn.Conv2d) else x[0, 0].numel())

    def process_batch(self, batch: Batch) -> Results:
        """Run the model on each row joined to its domain's context, from `batch.support` if there is one."""
        x, y_true, metadata = batch
        g = self.grouper.metadata_to_group(metadata)
        support = getattr(batch, "support", None) or batch
        contexts, _ = self.domain_means(self.context_network(support[0]), support)
        return super().process_batch(Batch(torch.cat([x, contexts.index_select(0, g)], dim=1), y_true, metadata))

    def objective(self, results: Results) -> Tensor:
        return self.mean_loss(results)


def _conv_block(c_in: int, c_out: int) -> list[nn.Module]:
    return [nn.Conv2d(c_in, c_out, 5, padding=2, bias=False), nn.BatchNorm2d(c_out), nn.ReLU()]
