import torch
from torch.nn import functional as F

from shiftzoo.algorithms import Config, Model, hparam
from shiftzoo.algorithms.composition.new_domain import NewDomain
from shiftzoo.algorithms.test_time.network import NetworkAdapter, entropy
from shiftzoo.core.errors import UserError
from shiftzoo.models.surgery import linear_classifier


class T3A(NetworkAdapter):
    """Replace the linear classifier by templates, made from the features of the new domain's most confident rows.

    The entries are the classifier's own weight vectors and the features z of the new rows. The classifier gives each
    a class and an entropy, and each class k keeps its `filter_K` entries of least entropy. The logits are

        z . w_k,   with w_k = unit(sum of the unit vectors of class k's entries)

    A class with no entry has the template 0. It takes no gradient, and its probabilities are not calibrated.

    Differences: all rows are predicted with the final templates, where the paper predicts each batch with those so
    far. `filter_K=none` keeps every entry, where the authors' code drops one of each class on each batch.

    Paper: Test-Time Classifier Adjustment Module for Model-Agnostic Domain Generalization, NeurIPS 2021
    """

    paper = "Iwasawa and Matsuo 2021"

    filter_K = hparam(100, "entries kept for each class; none keeps all", valid="[1, inf)", optional=True)

    def check_network(self, model: Model, config: Config) -> None:
        linear_classifier(model, self.name)
        if not (list(model.featurizer.parameters()) or config.featurizer or config.freeze_featurizer):
            raise UserError(
                f"{self.name} acts on learned features, which --model {config.model} lacks. Use mlp or cnn."
            )

    @torch.no_grad()
    def change(self, model: Model, domain: NewDomain) -> list[str]:
        head = linear_classifier(model, self.name)
        features = map(domain.features, torch.arange(len(domain)).split(self.adapt_batch_size))
        entries = torch.cat([head.weight, *(z.to(head.weight) for z in features)])
        outputs = head(entries)
        order = entropy(outputs).argsort(stable=True)
        classes = outputs.argmax(1)[order]
        kept = [order[classes == k][: self.filter_K] for k in range(len(head.weight))]
        head.weight.copy_(F.normalize(torch.stack([F.normalize(entries[rows]).sum(0) for rows in kept])))
        head.bias.zero_()
        n_rows = int((torch.cat(kept) >= len(kept)).sum())
        return [f"{self.name} replaced the classifier by templates from the features of {n_rows:,} confident rows."]
