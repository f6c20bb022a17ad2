from typing import Any

from shiftzoo.algorithms import Needs, hparam
from shiftzoo.algorithms.self_training.confident_labels import ConfidentLabels


class PseudoLabel(ConfidentLabels):
    """Train unlabeled rows on the model's own confident guesses.

    Adds to the mean loss the cross-entropy of the unlabeled rows whose top probability reaches `threshold`, against
    that class, over the number of all unlabeled rows. Its weight rises from 0 over the run's first `ramp_fraction`.

    Differences: the threshold is WILDS's addition to the paper.
    """

    paper = "Lee 2013"
    needs = Needs(classification=True, unlabeled="required", augments_images=True)
    depends_on_length = True
    stackable = True

    ramp_fraction = hparam(0.4, "the ramp's share of the run", valid="[0, 1]", aliases=("pseudolabel_T2",))

    def weight(self) -> Any:
        length = self.ramp_fraction * self.n_train_steps
        return self.penalty_weight * self.annealed(self.t / (length + 1e-30), 1.0, at=length)
