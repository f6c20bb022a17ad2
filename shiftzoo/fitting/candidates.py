"""What `fit` tries, and the settings that it gives each model unless the user has chosen others.

Besides the constant and the linear model, it tries a linear model with `l2_per_row=0.1`, boosting with 8 leaves,
linear boosting, extra trees, and TabM for up to 40 epochs. TabM is left out where the folds' rows times the one-hot
inputs pass 20 million. A worst-group goal adds ReWeight for the linear models and the extra trees, and groupDRO for
boosting and an MLP. For `--metric mae` the models fit medians, and for `poisson_deviance` they have a Poisson loss.

Boosting gets at most one round for every 25 rows, from 200 to 1,000 in all. On a fold, 15% of the training domains'
rows decide when a model stops. Its fit to all rows then has a fixed length: the folds' median, times the square root of
the growth in rows.
"""

from collections.abc import Sequence

from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.headline import Headline
from shiftzoo.learners.arrays import METRIC_OF_LOSS
from shiftzoo.runs.settings import Settings
from shiftzoo.study.methods import Methods, crossed, titled

REFERENCES = ("constant", "ridge")
"""Always tried, since the page sets the blend against them."""
USUAL_MODELS: Methods = {
    "shrunk linear model": {"model": "ridge", "model_kwargs": {"l2_per_row": 0.1}},
    "gradient boosting": {"model": "boosting"},
    "linear boosting": {"model": "linear_boosting"},
    "extra trees": {"model": "extra_trees"},
    "tabm": {"model": "tabm"},
}
"""The quickest first, which is the order under a time limit."""
FOR_WORST_GROUP = {"ridge": "ReWeight", "extra_trees": "ReWeight", "boosting": "groupDRO", "mlp": "groupDRO"}
"""The algorithm that is tried with each model, besides ERM, if the goal is the worst group."""
FOLD_ROWS = 50_000
MOST_NETWORK_CELLS = 20_000_000
"""Of the folds' rows x the inputs. A network takes each category and word as an input, and trees do not."""
FEATURIZERS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
"""For data whose inputs are all of one such kind."""


def usual_models(dataset: Dataset) -> tuple[Methods, dict[str, str]]:
    """The models that are tried unless the user names some, and why one is left out."""
    train = dataset.splits["train"]
    n_inputs = sum(fitted.n_inputs for fitted in dataset.preprocessing)
    if min(len(train), FOLD_ROWS) * n_inputs <= MOST_NETWORK_CELLS:
        return USUAL_MODELS, {}
    why = f"On {n_inputs:,} inputs it would take far longer than the others. To have it anyway, name it in --models."
    return {title: model for title, model in USUAL_MODELS.items() if title != "tabm"}, {"tabm": why}


def candidates(
    settings: Settings, models: Methods, algorithms: Sequence[str], headline: Headline, dataset: Dataset
) -> Methods:
    """The references and then `models`, each trained by ERM and by each of `algorithms`."""
    methods, chosen = titled(REFERENCES), settings.keys() - {"model_kwargs"}
    if "n_steps" in settings:
        chosen.add("n_epochs")
    loss = "mse_avg" if dataset.task == "regression" else "log_loss"
    loss = METRIC_OF_LOSS.get(settings.get("loss_function", ""), loss)
    for title, model in (methods | models).items():
        kind = model["model"]
        robust = [FOR_WORST_GROUP[kind]] if headline.worst_group and kind in FOR_WORST_GROUP else []
        suited = {name: value for name, value in _suited(kind, dataset).items() if name not in chosen}
        if options := suited.get("model_kwargs", {}) | model.get("model_kwargs", {}):
            model = model | {"model_kwargs": options}
        for name, method in crossed(title, model, [] if kind == "constant" else algorithms or robust).items():
            # A loss is less noisy than most scores, but would undo what a robust method is for.
            stops_by = headline.column if headline.worst_group and "algorithm" in method else loss
            methods[name] = suited | method | {"val_metric": stops_by}
    return methods


def _suited(model: str, dataset: Dataset) -> Settings:
    """Smaller trees and shorter runs than the model's own defaults, which are for rows like the training rows."""
    n_rows = min(len(dataset.splits["train"]), FOLD_ROWS)
    if model in ("boosting", "linear_boosting"):
        return {"model_kwargs": {"max_leaf_nodes": 8, "n_estimators": min(1000, max(200, n_rows // 25))}}
    if model not in ("mlp", "tabm"):
        return {}
    size = min(256, max(32, n_rows // 16))
    if model == "mlp":
        return {"batch_size": size, "n_epochs": 25, "patience": 4, "lr": 0.002, "model_kwargs": {"clip": True}}
    # Its evaluations cost more than its steps, so they come about every third epoch of a fold.
    return {"batch_size": size, "n_epochs": 40, "patience": 2, "eval_every": max(1, 2 * n_rows // size)}
