"""Training a LightGBM booster for as many rounds as suit the validation rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.learners.arrays import Arrays
from shiftzoo.predictors.table import as_logits

PATIENCE = 20
"""Training stops after this many rounds in which neither the validation loss nor the score has improved."""

Metric = Callable[[Floats, Any], tuple[str, float, bool]]
"""As LightGBM takes one: from predictions to a name, a value, and whether more is better."""


class _BestRound:
    """A LightGBM callback that ends at the round with the best score, and among equal scores the lowest loss.

    The booster evaluates the loss, and then any score.
    """

    def __init__(self) -> None:
        self.best_merit, self.lowest_loss = (-np.inf, -np.inf), np.inf
        self.best_round = self.last_gain = 0

    def __call__(self, env: Any) -> None:
        from lightgbm.callback import EarlyStopException

        loss, *score = (result[2] for result in env.evaluation_result_list)
        merit = (score[0] if score else 0.0, -loss)
        if merit > self.best_merit:
            self.best_merit = merit
            self.best_round = self.last_gain = env.iteration
        if loss < self.lowest_loss:
            self.lowest_loss, self.last_gain = loss, env.iteration
        if env.iteration - self.last_gain >= PATIENCE or env.iteration == env.end_iteration - 1:
            raise EarlyStopException(self.best_round, [])


def train_to_best_round(
    parameters: dict[str, Any], data: Any, n_rounds: int, val: Arrays, val_data: Any, own_loss: Metric | None = None
) -> Any:
    """A booster fitted to the LightGBM dataset `data`, cut at its best round on the rows `val`.

    `val_data` is those rows as a LightGBM dataset. A custom objective comes with its `own_loss`.
    """
    import lightgbm

    def score(predictions: Floats, _: Any) -> tuple[str, float, bool]:
        """LightGBM gives probabilities under its own objectives, and of two classes only the second one's value."""
        assert val.score is not None
        outputs = predictions.reshape(len(val.y), -1)
        are_probabilities = val.n_classes is not None and own_loss is None
        if val.n_classes == 2:
            outputs = np.hstack([1 - outputs if are_probabilities else np.zeros_like(outputs), outputs])
        return "score", val.score(as_logits(outputs) if are_probabilities else outputs.copy()), True

    metrics: list[Any] = [] if own_loss is None else [own_loss]
    if val.score is not None:
        metrics.append(score)
    return lightgbm.train(parameters, data, n_rounds, [val_data], feval=metrics or None, callbacks=[_BestRound()])
