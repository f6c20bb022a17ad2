"""Upgrading what earlier releases stored, as it is read. The files themselves are never changed.

A stored run or study keeps its `rules_version`, so that it goes on reading and splitting its data as it did at first.
The manual describes version 3. Under version 2:

- Ids are inputs, and subjects are kept together only by `--keep_together`.
- Codes such as -999 are values in the inputs and the training targets. Among categories, `None` is a gap.
- Time zones are ignored, and two-digit years are 1950 to 2049.
- Of two classes, the second in sorted order is the positive one.
- A target of up to 20 whole numbers is classes.
- All image files are mirrored, and faulty pixels count in their range. A Hugging Face model's images are normalized by
  the figures in its processor's file.
- A user's network is split before its last linear layer even if it goes on to change that layer's result in place.
- `--freeze_featurizer` trains for 20 epochs on small data too.
- A protocol leaves the methods' defaults as they are.

A run without the setting has version 1. That is like version 2, but it reads columns by their looks and images as 8-bit
RGB, and does not lengthen runs on small data.
"""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from shiftzoo.core.model_names import origin
from shiftzoo.core.settings import RULES_VERSION


def upgraded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A run's settings, from its `config.json` or from a pickled estimator."""
    return {"rules_version": 1, **settings}


def upgraded_schema(schema: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of a run with these settings, from its `schema.safetensors` or from a pickled estimator."""
    mean, _ = schema["target"] or (0, 0)
    return {
        "kind": "AlgorithmPredictor",
        "unit_column": settings.get("keep_together"),
        "positive": 1,
        "target_extent": [mean, mean],  # all that is known to lie within it
        **schema,
    }


def upgraded_reference(state: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a run's reference, from its `reference.safetensors`."""
    return {name: value for name, value in state.items() if name != "last_time"}


def upgraded_fit(found: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of a fit's page, from its `summary.json`. The page leaves out what they lack."""
    lacking = dict.fromkeys(["interval", "positive", "decide", "verdict", "validation"])
    lacking |= dict.fromkeys(["without_giveaways", "auroc_without_giveaways"])
    empty: dict[str, Any] = {
        "decisions": {},
        "ranking": {},
        "like_domains": {},
        "members": {},
        "effects": [],
        "thresholds": [],
        "left_out": {},
        "unfinished": [],
        "is_given": False,
    }
    return {"title": found["metric"], **lacking, **empty, **found}


def upgraded_adaptation(found: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of an adaptation, from its `summary.json`. The first ones chose an adjustment, or none."""
    if "n_labels" not in found:
        return dict(found)
    gains = [{"title": gain["metric"], **gain} for gain in found["gains"]]
    return {"moves": {}, "chance": float(bool(gains)), "positive": None, "level": None, **found, "gains": gains}


def upgraded_study(contents: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a study's design, from its `study.json`."""
    study, settings = dict(contents), dict(contents["settings"])
    version = study.pop("rules_version", None)
    if version is None:
        version = 2 if "goal" in study else 1
        if study.pop("knows_small_networks", None) is None:
            settings["hparam_defaults"] = "published"
    if version != RULES_VERSION:
        settings.setdefault("rules_version", version)
    # A baseline without settings is named after its learner.
    methods = {name: method or {"model": name} for name, method in study["methods"].items()}
    if version != RULES_VERSION and settings.get("loss_function") == "poisson":  # which only its networks had
        tables = [name for name, method in methods.items() if origin(method.get("model", "mlp")) == "learner"]
        methods |= {name: methods[name] | {"loss_function": "mse"} for name in tables}
    return study | {"settings": settings, "methods": methods}


def upgraded_suite(contents: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a suite, from its `suite.json`."""
    suite, settings = dict(contents), dict(contents["settings"])
    version = suite.pop("rules_version", 2)
    if version != RULES_VERSION:
        settings.setdefault("rules_version", version)
    options = {"algorithms" if name == "names" else name: value for name, value in suite["options"].items()}
    return suite | {"settings": settings, "options": options}


def register_pickled_names(restore: Callable[..., Any]) -> None:
    """Let pickle find the class that the first pickled estimators name. `restore` builds a predictor of a kind."""

    def predictor(settings: Mapping[str, Any], *others: Any) -> Any:
        return restore("AlgorithmPredictor", upgraded_settings(settings), *others)

    for name in ("shiftzoo.trained.predictor", "shiftzoo.compat.predictor"):
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name])["Predictor"] = predictor
