"""Giving a small dataset enough steps, and saying when a run has not had enough.

A run on small data gets enough epochs for 300 steps, up to 100. `--model linear` then also gets a rate of at least 6 /
steps. A run warns if a tenth of the whole fall in its validation loss came in the last quarter.
"""

import math

import numpy as np

from shiftzoo.algorithms.composition.build_context import steps_per_epoch
from shiftzoo.config import Config
from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import warn
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.runs.settings import Settings
from shiftzoo.training.defaults import defaults_for
from shiftzoo.training.protocols import PROTOCOLS, protocol_settings

LEAST_STEPS, MOST_EPOCHS = 300, 100
LINEAR_REACH = 6.0
"""Adam moves a weight by about `lr` a step, and a linear model on standardized inputs needs weights of a few units."""
STILL_FALLING = 0.1
"""The share of the validation loss's whole fall that came in the last quarter. A straight line has a quarter."""


def small_data_defaults(given: Settings, config: Config, dataset: Dataset) -> Settings:
    """The length, and a linear model's rate, where the usual ones are too little and nobody has chosen others.

    Under a benchmark's protocol, its settings take the place of these.
    """
    if config.protocol in PROTOCOLS:
        return protocol_settings(given, config, dataset)
    chosen, per_epoch = defaults_for(given) | given, steps_per_epoch(config, dataset)
    found: Settings = {}
    is_head = config.freeze_featurizer and config.rules_version >= 3
    if (config.model == "tabm" or is_head) and "n_epochs" not in given:
        chosen.pop("n_epochs")  # their usual length is for some thousands of rows
    if chosen.keys() & {"n_epochs", "n_steps"} or config.n_epochs is None or config.by_first_rules:
        return found
    if config.n_epochs * per_epoch < LEAST_STEPS:
        found["n_epochs"] = min(math.ceil(LEAST_STEPS / per_epoch), MOST_EPOCHS)
    rate = LINEAR_REACH / (found.get("n_epochs", config.n_epochs) * per_epoch)
    if config.model == "linear" and "lr" not in chosen and config.optimizer != "SGD" and rate > config.lr:
        found["lr"] = float(f"{rate:.1g}")
    return found


def warn_if_still_learning(config: Config, val_losses: list[float]) -> None:
    """Warn if the validation loss of the last stage was still falling at its end."""
    losses = np.array(val_losses)
    if len(losses) < 4 or not np.isfinite(losses).all() or losses.argmin() != len(losses) - 1:
        return
    late = np.interp(0.75 * (len(losses) - 1), np.arange(len(losses)), losses)
    if late - losses[-1] > STILL_FALLING * (losses[0] - losses[-1]):
        warn(
            f"The run has not converged: its validation loss was still falling at the end, from {late:.3g} to "
            f"{losses[-1]:.3g} in the last quarter. Raise --{'n_steps' if config.n_steps else 'n_epochs'} or --lr."
        )


def warn_if_one_class(config: Config, dataset: Dataset, decisions: Ints) -> None:
    """Warn if the `decisions` for the validation rows are all one class, although their labels are not."""
    if dataset.task == "classification" and len(np.unique(decisions)) == 1 < len(np.unique(dataset.splits["val"].y)):
        may_balance = config.val_metric == "acc_avg" and not config.uniform_over_groups
        balance = ", or use the algorithm ReSample with --val_metric acc_wg" if may_balance else ""
        warn(
            f"The model predicts only one class, '{dataset.fields[LABEL][int(decisions[0])]}', for every validation "
            f"row. Train for longer{balance}."
        )
