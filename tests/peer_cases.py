"""Small cases on which MAPIE was run. Its answers are in `peer_values.json`.

To write that file again, run this one with a Python that has mapie 1.6.0. It needs no shiftzoo.
"""

import json
from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("peer_values.json")
N_FOLDS = 5


def classes(n, n_classes, seed, sharpness=2.0):
    """Overconfident probabilities, and labels."""
    rng = np.random.RandomState(seed)
    logits = sharpness * rng.normal(size=(n, n_classes))
    odds = np.exp(logits)
    return odds / odds.sum(1, keepdims=True), (0.4 * logits + rng.gumbel(size=logits.shape)).argmax(1)


def numbers(n, seed, shift=0.0):
    """Two inputs, predictions, and targets whose noise grows with the second input."""
    rng = np.random.RandomState(seed)
    x = rng.normal(size=(n, 2)) + np.array([0, shift])
    return x, 3 * x[:, 0], 3 * x[:, 0] + np.exp(0.5 * x[:, 1]) * rng.normal(size=n)


def _mapie():
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import PredefinedSplit

    class Probabilities(ClassifierMixin, BaseEstimator):
        def fit(self, x, y):
            self.classes_, self.n_features_in_ = np.unique(y), x.shape[1]
            return self

        def predict_proba(self, x):
            return x

        def predict(self, x):
            return x.argmax(1)

    class Values(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            self.n_features_in_ = 1
            return self

        def predict(self, x):
            return x[:, 0]

    found = {}
    for n, coverage in ((100, 0.9), (57, 0.8)):
        (p, y), (x, values, target) = classes(n, 3, 0), numbers(n, 0)
        lac = SplitConformalClassifier(Probabilities().fit(p, y), coverage, "lac").conformalize(p, y)
        split = SplitConformalRegressor(Values().fit(x, y), coverage).conformalize(values[:, None], target)
        plus = CrossConformalRegressor(LinearRegression(), coverage, cv=PredefinedSplit(np.arange(n) % N_FOLDS))
        new_x, new_values, _ = numbers(4, 1)
        found[f"{n} {coverage}"] = {
            "sets": ["".join(map(str, it)) for it in lac.predict_set(classes(300, 3, 1)[0])[1][..., 0].T.astype(int)],
            "split": split.predict_interval(new_values[:, None])[1][..., 0].T.tolist(),
            "cv_plus": plus.fit_conformalize(x, target).predict_interval(new_x)[1][..., 0].T.tolist(),
        }
    return found


if __name__ == "__main__":
    STORED.write_text(json.dumps({"mapie 1.6.0": _mapie()}, indent=1) + "\n")
