"""What `fit` tries, and the settings that it gives each model unless the user has chosen others."""

from collections.abc import Sequence

from shiftzoo.data.dataset import Dataset
from shiftzoo.evaluation.headline import Headline
from shiftzoo.runs.settings import Settings
from shiftzoo.study.methods import Methods, with_model

REFERENCES = ("constant", "ridge")
"""Always tried, since the page sets the blend against them."""
USUAL_MODELS = ("extra_trees", "boosting", "mlp", "tabm")
"""The quickest first, which is the order under a time limit."""
FOR_WORST_GROUP = {"ridge": "ReWeight", "extra_trees": "ReWeight", "boosting": "groupDRO", "mlp": "groupDRO"}
"""The algorithm that is tried with each model, besides ERM, if the goal is the worst group."""
FEATURIZERS = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
"""For data whose inputs are all of one such kind."""


def candidates(
    settings: Settings, models: Sequence[str], algorithms: Sequence[str], headline: Headline, dataset: Dataset
) -> Methods:
    """The references and `models`, each trained by ERM and by each of `algorithms`."""
    methods: Methods = {with_model(model)[0]: {} for model in REFERENCES}  # these go first
    for model in (with_model(it)[1]["model"] for it in (*REFERENCES, *models)):
        robust = [FOR_WORST_GROUP[model]] if headline.worst_group and model in FOR_WORST_GROUP else []
        for algorithm in ["ERM", *(algorithms or robust)][: 1 if model == "constant" else None]:
            name, method = with_model(model, algorithm)
            suited = _suited(model, dataset)
            # A loss is less noisy than most scores, but would undo what a robust method is for.
            loss = "mse_avg" if dataset.task == "regression" else "log_loss"
            suited["val_metric"] = headline.column if headline.worst_group and "algorithm" in method else loss
            chosen = {*settings, *["n_epochs"] * ("n_steps" in settings)} - {"model_kwargs"}
            methods[name] = {key: it for key, it in suited.items() if key not in chosen} | method
            if model == settings.get("model") and settings.get("model_kwargs"):
                methods[name]["model_kwargs"] = suited.get("model_kwargs", {}) | settings["model_kwargs"]
    return methods


def _suited(model: str, dataset: Dataset) -> Settings:
    """Smaller trees and shorter runs than the model's own defaults, which are for rows like the training rows."""
    if model == "boosting":
        return {"model_kwargs": {"max_leaf_nodes": 12}}
    if model not in ("mlp", "tabm"):
        return {}
    n_rows = len(dataset.splits["train"])
    return {"batch_size": min(256, max(32, n_rows // 16)), "n_epochs": 25, "patience": 4, "lr": 0.002}
