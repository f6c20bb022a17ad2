"""From `--model` to its learner."""

from typing import Any

from shiftzoo.config import Config
from shiftzoo.core.model_names import learners, origin
from shiftzoo.core.settings import Supplied
from shiftzoo.learners.base import Learner
from shiftzoo.learners.estimator import estimator_learner
from shiftzoo.learners.network import NetworkLearner
from shiftzoo.runs.settings import Settings
from shiftzoo.training.settings import canonical


def learner_class(settings: Settings) -> type[Learner[Any]]:
    """The kind of learner that the `model` among `settings` has. Any plugin that defines it must be loaded."""
    model = settings.get("model", Config.model)
    if origin(model) == "own":
        return estimator_learner(settings) or NetworkLearner
    return learners()[model] if origin(model) == "learner" else NetworkLearner


def learner_for(settings: Settings, supplied: Supplied | None = None) -> Learner[Any]:
    """The learner that `settings` describe."""
    settings = canonical(settings)
    return learner_class(settings)(settings, supplied)
