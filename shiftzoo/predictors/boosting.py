"""Boosted trees, as LightGBM stores them."""

import functools
import importlib
import sys
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.predictors.table import TablePredictor

REPEATABLE_TREES = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
"""The options with which LightGBM is silent, and always grows the same trees."""


class BoostingPredictor(TablePredictor):
    """Its state is `model`: the trees in LightGBM's text format."""

    encoding = "codes"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._booster = lightgbm_module().Booster(model_str=self.learned["model"])

    def is_thread_safe(self) -> bool:
        return True

    def _shares_pieces(self) -> bool:
        return super()._shares_pieces() and self.config.n_threads == 1

    def forward(self, x: Floats) -> Floats:
        return self.linked(self.scores(x))

    def scores(self, x: Floats) -> Floats:
        """The sums over the trees, rows x outputs."""
        scores = self._booster.predict(x, raw_score=True, num_threads=self.config.n_threads).reshape(len(x), -1)
        # Of two classes, LightGBM gives only the second one's logit.
        return np.pad(scores, ((0, 0), (1, 0))) if self.classes and scores.shape[1] == 1 else np.asarray(scores)


@functools.cache
def lightgbm_module() -> Any:
    """LightGBM. Unless scikit-learn is loaded already, it is a private copy that does without it.

    LightGBM imports scikit-learn if it can, which would be over half the time of a `shiftzoo predict`.
    """
    if "sklearn" in sys.modules or "lightgbm" in sys.modules:
        return importlib.import_module("lightgbm")
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("lightgbm")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] in ("sklearn", "lightgbm")]:
            del sys.modules[name]


def objective_for(n_classes: int | None, loss: str = "mse") -> dict[str, Any]:
    """LightGBM's parameters for so many classes, or for a number with this `loss`."""
    if n_classes in (None, 2):
        return {"objective": "binary" if n_classes else loss}
    return {"objective": "multiclass", "num_class": n_classes}


def leaf_parameters(n_rows: int, min_samples_leaf: int) -> dict[str, int]:
    """LightGBM's parameters for the size of a leaf, and for splits on categories, in a table of `n_rows` rows.

    A split takes one of few categories, if those can fill a leaf each, or else up to 8 of many. That and `cat_l2` keep
    many categories from overfitting. `cat_smooth` cannot: LightGBM never splits off a category with fewer rows than it.
    """
    leaf_size = min(min_samples_leaf, max(1, n_rows // 20))
    return {
        "min_data_in_leaf": leaf_size,
        "min_data_per_group": leaf_size,
        "max_cat_to_onehot": min(32, max(4, n_rows // (2 * leaf_size))),
        "max_cat_threshold": 8,
        "cat_smooth": 3,
        "cat_l2": 50,
    }
