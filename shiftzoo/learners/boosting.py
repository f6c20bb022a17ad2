"""`--model boosting`."""

import math
from collections.abc import Sequence
from statistics import median

from shiftzoo.core.arrays import Floats
from shiftzoo.core.hparams import Choice, LogUniform, hparam
from shiftzoo.learners import anchor_boosting
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.best_round import train_to_best_round
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import State
from shiftzoo.predictors.boosting import BoostingPredictor, leaf_parameters, objective_for
from shiftzoo.runs.settings import Settings
from shiftzoo.training.fit_result import Summary


class Boosting(TableLearner):
    """Gradient-boosted trees by LightGBM, with as many rounds as do best on the validation rows."""

    title = "gradient boosting"
    predictor = BoostingPredictor
    losses = ("mse", "mae", "poisson")
    uses_seed = False
    solves = {"Anchor": ["classification", "regression"]}

    learning_rate = hparam(0.1, "the factor of each tree", valid="(0, 1]", search=LogUniform(0.02, 0.3))
    max_leaf_nodes = hparam(31, "the most leaves of a tree", valid="[2, 131072]", search=Choice(4, 8, 16, 31))
    min_samples_leaf = hparam(20, "the fewest rows in a leaf; less on a table of under 400 rows", valid="[1, inf)")
    n_estimators = hparam(1000, "the most rounds", valid="[1, inf)")
    early_stopping = hparam(True, "whether the validation rows choose the number of rounds")

    def fit_arrays(self, train: Arrays, val: Arrays) -> State:
        return self.boosted(train, val)

    def boosted(
        self, train: Arrays, val: Arrays, start: Floats | None = None, val_start: Floats | None = None, **more: object
    ) -> State:
        """Trees that add to the rows' `start` scores, if there are any. `more` has further parameters of LightGBM."""
        import lightgbm

        parameters = objective_for(train.n_classes, train.loss) | {
            "learning_rate": self.learning_rate,
            "num_leaves": self.max_leaf_nodes,
            "seed": self.config.seed % 2**31,
            "num_threads": self.config.n_threads,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
            **leaf_parameters(len(train.y), self.min_samples_leaf),
            **more,
        }
        if self.config.algorithm == "Anchor":
            gamma = self.config.hparams["gamma"]
            booster = anchor_boosting.boost(
                parameters, self.n_estimators, train, val if self.early_stopping else None, gamma
            )
        else:
            rows = lightgbm.Dataset(
                train.x, train.y, weight=train.weights, init_score=start, categorical_feature=list(train.categories)
            )
            if self.early_stopping:
                val_rows = rows.create_valid(val.x, val.y, val.weights, init_score=val_start)
                booster = train_to_best_round(parameters, rows, self.n_estimators, val, val_rows)
            else:
                booster = lightgbm.train(parameters, rows, self.n_estimators)
        return {"model": booster.model_to_string(), "found": {"rounds": booster.current_iteration()}}

    def refit_settings(self, summaries: Sequence[Summary], growth: float) -> Settings:
        settings = super().refit_settings(summaries, growth)
        if not self.early_stopping:
            return settings
        rounds = round(median(summary["found"]["rounds"] for summary in summaries) * math.sqrt(growth))
        length = {"n_estimators": min(max(rounds, 1), self.n_estimators), "early_stopping": False}
        return settings | {"model_kwargs": self.config.model_kwargs | length}
