import torch

from shiftzoo.algorithms import Needs, Results
from shiftzoo.algorithms.self_training.confident_labels import ConfidentLabels
from shiftzoo.data.batch import Batch


class FixMatch(ConfidentLabels):
    """Train a strongly augmented view of an unlabeled row on the model's confident guess for a weak view.

    With q_i the predicted probabilities for a weak view of the unlabeled row u_i, it minimizes

        loss + lambda mean_i [max q_i >= tau] CE(f(strong view of u_i), argmax q_i)

    where lambda is `penalty_weight` and tau is `threshold`.

    Differences: as in WILDS, labeled images are augmented strongly, the threshold is 0.7 rather than 0.95, and
    there is no moving average of the weights; `--combine EMA` adds the paper's.

    Logs: `consistency_loss` is the unlabeled rows' loss, and `pseudolabels_kept_frac` the share above the threshold.

    Paper: FixMatch: Simplifying Semi-Supervised Learning with Consistency and Confidence, https://arxiv.org/abs/2001.07685
    """

    paper = "Sohn et al. 2020"
    needs = Needs(classification=True, unlabeled="required", views="both", augments_images=True)
    stackable = True

    def process_batch(self, batch: Batch) -> Results:
        """Run the model on the unlabeled rows' strong view, and add `guesses`, its logits for their weak view."""
        unlabeled = getattr(batch, "unlabeled", None)
        if unlabeled is None:
            return super().process_batch(batch)
        with torch.no_grad(), self.side_pass():
            weak_logits = self.model(unlabeled.x)
        strong = batch.replace(unlabeled=unlabeled.replace(x=unlabeled.x_strong))
        return super().process_batch(strong) | {"guesses": weak_logits}
