from typing import Any

from shiftzoo.algorithms import Needs, hparam
from shiftzoo.algorithms.self_training.confident_labels import ConfidentLabels


class PseudoLabel(ConfidentLabels):
    """Train unlabeled rows on the model's own confident guesses.

    With q_i the predicted probabilities for the unlabeled row u_i, it minimizes

        loss + lambda(t) mean_i [max q_i >= tau] CE(f(u_i), argmax q_i)

    where tau is `threshold`. lambda(t) rises linearly from 0 to `penalty_weight` over the run's first `ramp_fraction`.

    Differences: the threshold is WILDS's addition to the paper.

    Logs: `consistency_loss` is the unlabeled rows' loss, and `pseudolabels_kept_frac` the share above the threshold.

    Paper: Lee, Pseudo-Label: The Simple and Efficient Semi-Supervised Learning Method for Deep Neural Networks, 2013
    """

    paper = "Lee 2013"
    needs = Needs(classification=True, unlabeled="required", augments_images=True)
    depends_on_length = True
    stackable = True

    ramp_fraction = hparam(0.4, "the ramp's share of the run", valid="[0, 1]", aliases=("pseudolabel_T2",))

    def weight(self) -> Any:
        ramp_steps = self.ramp_fraction * self.n_train_steps
        return self.penalty_weight * self.annealed(self.t / (ramp_steps + 1e-30), 1.0, at=ramp_steps)
