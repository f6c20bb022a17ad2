"""The methods of a study. A method is a name, and the settings that make it: an algorithm, a model, or both."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.core import hparams
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.core.model_names import learners
from shiftzoo.data.dataset import Dataset
from shiftzoo.learners.catalog import learner_class, learner_for
from shiftzoo.models.catalog import model_name
from shiftzoo.runs.settings import Settings, with_defaults
from shiftzoo.study.design import common_settings, method_settings

Methods = dict[str, Settings]


def parsed(spelling: str) -> tuple[str, Settings]:
    """A method is an algorithm, and after each plus sign something to combine it with; or else another model."""
    if is_model(spelling):
        return with_model(spelling)
    first, *others = map(algorithms().name_of, [spelling] if spelling in algorithms() else spelling.split("+"))
    return "+".join([first, *sorted(others)]), {"algorithm": first, "combine": sorted(others)}


def is_model(spelling: str) -> bool:
    """Whether a name among `--algorithms` is that of a model."""
    return spelling in learners() and spelling not in algorithms()


def with_model(model: str, algorithm: str = "ERM") -> tuple[str, Settings]:
    """The method that trains `model` by `algorithm`. ERM goes without saying."""
    own, (name, method) = {"model": model_name(model)}, parsed(algorithm)
    title = learner_class(own).title or Path(own["model"]).name
    return (title, own) if name == "ERM" else (f"{title}+{name}", own | method)


def comparison_methods(
    settings: Settings,
    names: Sequence[str],
    models: Sequence[str],
    earlier: Methods | None,
    domain: str,
    dataset: Dataset,
    load_weights: bool,
) -> tuple[Methods, dict[str, str]]:
    """The methods of `--algorithms names --models models` after any `earlier` ones, and why some do not apply."""
    everything = "all" in map(str.lower, names)
    named = [name for name in names if name.lower() != "all" and not is_model(name)]
    known = [name for name, it in (earlier or {}).items() if "model" not in it]

    def algorithms_for(model: Settings) -> list[str]:
        usual = algorithms() if everything else [] if named or known else learner_class(model).short_list(dataset)
        return [*known, *named, *usual]

    own = with_defaults(common_settings(settings)).model
    wanted = dict(map(parsed, ["ERM", "ReSample", *algorithms_for(settings)]))
    others = [model for model in dict.fromkeys(map(model_name, models)) if model != own]
    for model in others:
        wanted |= dict(with_model(model, name) for name in ["ERM", *algorithms_for({"model": model})])
    kept = {name: it for name, it in (earlier or {}).items() if "model" in it}
    asked = dict(with_model(name) for name in names if is_model(name)) | dict(map(with_model, others))
    # A study that is continued keeps its baselines, and gains others only by name.
    baselines = _baselines(dataset) if everything or earlier is None else {}
    wanted |= {name: it for name, it in (kept | asked | baselines).items() if it != {"model": settings.get("model")}}

    return usable(settings, wanted, {"ERM", *known, *kept, *asked}, named, domain, dataset, load_weights)


def usable(
    settings: Settings,
    wanted: Methods,
    required: Collection[str],
    named: Iterable[str],
    domain: str,
    dataset: Dataset,
    load_weights: bool = True,
) -> tuple[Methods, dict[str, str]]:
    """Those of `wanted` that suit the data, each with its share of `--hparams`, and why the others do not.

    It is an error if one of `required` does not suit it, or if no model can follow an algorithm that was `named`.
    """
    common, fixed = common_settings(settings, domain), settings.get("hparams", {})
    methods, left_out = {}, {}
    for name, method in wanted.items():
        try:
            if "algorithm" in method:
                recipe = recipe_of(method)
                method = method | {"hparams": {key: it for key, it in fixed.items() if _knows(recipe, key)}}
                if settings.get("unlabeled_split") and recipe.needs().unlabeled != "no":
                    method["unlabeled_split"] = settings["unlabeled_split"]
            with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):
                learner_for(method_settings(common, method)).check(dataset, load_weights)
            methods[name] = method
        except UserError as error:
            if name in required:
                raise
            left_out[name] = str(error)
    _check_tried(named, methods, left_out)
    for key in fixed.keys() - {key for method in methods.values() for key in method.get("hparams", ())}:
        raise UserError(f"No method of this comparison has the hyperparameter '{key}'. Check its spelling.")
    if settings.get("unlabeled_split") and not any("unlabeled_split" in method for method in methods.values()):
        raise UserError("No method of this comparison uses unlabeled rows. Leave out --unlabeled_split.")
    return methods, left_out


def _check_tried(named: Iterable[str], methods: Methods, left_out: Mapping[str, str]) -> None:
    for name, method in map(parsed, named):
        if name != "ERM" and not any(method.items() <= it.items() for it in methods.values()):
            raise UserError(next(why for other, why in left_out.items() if f"+{other}".endswith(f"+{name}")))


def _baselines(dataset: Dataset) -> Methods:
    return dict(sorted(with_model(name) for name in learners() if learners()[name].is_baseline_for(dataset)))


def _knows(recipe: Recipe, key: str) -> bool:
    owner, _, name = key.rpartition(".")
    kinds = [it.kind for it in recipe.layers()]
    if owner:
        kinds = [kind for kind in kinds if owner in algorithms() and algorithms()[owner] is kind]
    return any(name in hparams.spellings(kind) for kind in kinds)
