import torch

from shiftzoo.algorithms import Needs
from shiftzoo.algorithms.group_algorithm import Results
from shiftzoo.algorithms.self_training.confident_labels import ConfidentLabels
from shiftzoo.data.batch import Batch


class FixMatch(ConfidentLabels):
    """Train a strongly augmented view of an unlabeled row on the model's confident guess for a weak view.

    As PseudoLabel, without the ramp.

    Differences: as in WILDS, labeled images are augmented strongly, the threshold is 0.7 rather than 0.95, and
    there is no moving average of the weights; `--combine EMA` adds the paper's.
    """

    paper = "Sohn et al. 2020"
    needs = Needs(classification=True, unlabeled="required", views="both", augments_images=True)
    stackable = True

    def process_batch(self, batch: Batch) -> Results:
        if (unlabeled := getattr(batch, "unlabeled", None)) is None:
            return super().process_batch(batch)
        with torch.no_grad(), self.side_pass():
            guesses = self.model(unlabeled.x)
        strong = batch.replace(unlabeled=unlabeled.replace(x=unlabeled.x_strong))
        return super().process_batch(strong) | {"guesses": guesses}
