import torch
from torch import Tensor

from shiftzoo.algorithms import Choice, Results, hparam
from shiftzoo.algorithms.adaptive.base import Adaptive
from shiftzoo.data.batch import Batch
from shiftzoo.models.surgery import linear_classifier, widen


class MTL(Adaptive):
    """Marginal transfer learning: the classifier also sees the mean features of the row's domain.

    With z the features and m_a the embedding of domain a, it minimizes

        sum over domains a of the mean over a's rows of loss(classifier([z_i, m_a]), y_i)
        m_a = ema (mean of a's z in the batch) + (1 - ema) (the previous m_a)

    At test time m_a is the mean over the domain's rows in the batch, with no moving average.

    Differences: DomainBed overwrites the mean with noise, in training and in testing.

    Paper: Domain Generalization by Marginal Transfer Learning, https://arxiv.org/abs/1711.07910
    """

    paper = "Blanchard et al. 2011, 2021"
    stackable = True

    ema = hparam(
        0.99, "the weight of the batch", valid="(0, 1]", search=Choice(0.5, 0.9, 0.99, 1.0), aliases=("mtl_ema",)
    )

    embeddings: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        widen(linear_classifier(self.model, self.name), self.model.d_features)
        self.register_buffer("embeddings", torch.zeros(self.grouper.n_groups, self.model.d_features))

    def process_batch(self, batch: Batch) -> Results:
        """Classify each row's features joined to its domain's embedding, which a training step also updates."""
        x, _, metadata = batch
        g, z = self.grouper.metadata_to_group(metadata), self.model.featurizer(x)
        support = getattr(batch, "support", None)
        means, counts = self.domain_means(self.model.featurizer(support.x) if support else z, support or batch)
        if self.training:
            means = self.ema * means + (1 - self.ema) * self.embeddings
            self.remember(self.embeddings, torch.where(counts.unsqueeze(1) > 0, means, self.embeddings))
        return self.results_of(batch, z, self.model.classifier(torch.cat([z, means.index_select(0, g)], dim=1)))

    def objective(self, results: Results) -> Tensor:
        domain_losses, _ = self.group_losses(results)
        return domain_losses.sum()
