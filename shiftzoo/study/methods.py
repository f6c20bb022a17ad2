"""The methods of a study. A method is a name, and the settings that make it: an algorithm, a model, or both."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import adapter_named
from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.core import hparams
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.core.model_names import learners
from shiftzoo.data.dataset import Dataset
from shiftzoo.learners.catalog import learner_class, learner_for
from shiftzoo.models.catalog import model_name
from shiftzoo.runs.settings import Settings
from shiftzoo.study.design import common_settings, method_settings
from shiftzoo.training.protocols import PROTOCOLS
from shiftzoo.training.settings import with_defaults

Methods = dict[str, Settings]
Model = str | Settings
"""A name, or the settings `model` and `model_kwargs`."""


def parsed(spelling: str) -> tuple[str, Settings]:
    """A method is an algorithm, and after each plus sign something to combine it with."""
    first, *others = map(algorithms().name_of, [spelling] if spelling in algorithms() else spelling.split("+"))
    return "+".join([first, *sorted(others)]), {"algorithm": first, "combine": sorted(others)}


def algorithms_in(method: Settings) -> list[str]:
    """The names of the algorithms that make `method`."""
    return [method.get("algorithm", "ERM"), *method.get("combine", ())]


def adapter_in(method: Settings) -> str | None:
    """The name of the test-time method that is a part of `method`, if any."""
    return next(filter(adapter_named, algorithms_in(method)), None)


def is_model(spelling: str) -> bool:
    """Whether a name among `--algorithms` is that of a model."""
    return spelling in learners() and spelling not in algorithms()


def titled(models: Iterable[Model]) -> Methods:
    """The settings of each model, by its title in reports. Models that would share a title are numbered."""
    found: Methods = {}
    for model in models:
        own = {"model": model_name(model)} if isinstance(model, str) else model
        title = learner_class(own).title or Path(own["model"]).name
        if own not in found.values():
            name, number = title, 1
            while name in found:
                number += 1
                name = f"{title} {number}"
            found[name] = own
    return found


def crossed(title: str, model: Settings, names: Iterable[str]) -> Methods:
    """The methods that train a model by ERM, which goes without saying, and by each of the algorithms `names`."""
    return {title: model} | {f"{title}+{name}": model | own for name, own in map(parsed, names) if name != "ERM"}


def comparison_methods(
    settings: Settings,
    names: Sequence[str],
    models: Sequence[Model],
    earlier: Methods | None,
    domain: str,
    dataset: Dataset,
    load_weights: bool,
) -> tuple[Methods, dict[str, str]]:
    """The methods of `--algorithms names --models models` after any `earlier` ones, and why some do not apply."""
    everything = "all" in map(str.lower, names)
    named = [name for name in names if name.lower() != "all" and not is_model(name)]
    known = [name for name, value in (earlier or {}).items() if "model" not in value]
    trained = [name for name in algorithms() if not adapter_named(name)]  # the others see the test inputs

    def algorithms_for(model: Settings) -> list[str]:
        usual = trained if everything else [] if named or known else learner_class(model).short_list(dataset)
        return [*known, *named, *usual]

    first = with_defaults(common_settings(settings)).model
    own = {"model": first}, {"model": first, "model_kwargs": settings.get("model_kwargs")}
    balanced = ["ReSample"] if settings.get("protocol") != "domainbed" else []  # whose ERM balances the domains already
    wanted = dict(map(parsed, ["ERM", *balanced, *algorithms_for(settings)]))
    others = {title: model for title, model in titled(models).items() if model not in own}
    for title, model in others.items():
        wanted |= crossed(title, model, algorithms_for(model))
    kept = {name: value for name, value in (earlier or {}).items() if "model" in value}
    asked = titled(name for name in names if is_model(name)) | others
    check_same_models(asked, kept)
    # A study that is continued keeps its baselines, and gains others only by name.
    unasked = earlier is None and settings.get("protocol") not in PROTOCOLS  # a published table has networks alone
    baselines = _baselines(dataset) if everything or unasked else {}
    wanted |= {
        name: value for name, value in (kept | asked | baselines).items() if value != {"model": settings.get("model")}
    }

    return usable(settings, wanted, {"ERM", *known, *kept, *asked}, named, domain, dataset, earlier or {}, load_weights)


def usable(
    settings: Settings,
    wanted: Methods,
    required: Collection[str],
    named: Iterable[str],
    domain: str,
    dataset: Dataset,
    earlier: Methods,
    load_weights: bool = True,
) -> tuple[Methods, dict[str, str]]:
    """Those of `wanted` that suit the data, each with its share of `--hparams`, and why the others do not.

    It is an error if one of `required` does not suit it, or if no model can follow an algorithm that was `named`.
    A method on a pretrained model records that model's revision, which is the one of the study's `earlier` methods.
    """
    common, fixed = common_settings(settings, domain), settings.get("hparams", {})
    common["revisions"] = revisions_of(earlier) | settings.get("revisions", {})
    methods, left_out = {}, {}
    for name, method in wanted.items():
        try:
            if "algorithm" in method:
                recipe = recipe_of(method)
                method = method | {"hparams": {key: value for key, value in fixed.items() if _knows(recipe, key)}}
                if settings.get("unlabeled_split") and recipe.needs().unlabeled != "no":
                    method["unlabeled_split"] = settings["unlabeled_split"]
            with warnings.catch_warnings(action="ignore", category=ShiftzooWarning):
                config = learner_for(method_settings(common, method)).check(dataset, load_weights)
            # A method keeps the settings that its runs began with, even if they name no revision.
            if revisions := earlier.get(name, vars(config)).get("revisions"):
                method = method | {"revisions": revisions}
            methods[name] = method
        except UserError as error:
            if name in required:
                raise
            left_out[name] = str(error)
    _check_tried(named, methods, left_out)
    if refused := fixed.keys() - {key for method in methods.values() for key in method.get("hparams", ())}:
        raise UserError(f"No method of this comparison has the hyperparameter '{min(refused)}'. Check its spelling.")
    if settings.get("unlabeled_split") and not any("unlabeled_split" in method for method in methods.values()):
        raise UserError("No method of this comparison uses unlabeled rows. Leave out --unlabeled_split.")
    return methods, left_out


def revisions_of(methods: Methods) -> dict[str, str]:
    """The commit of each pretrained model that these methods use."""
    return {name: commit for method in methods.values() for name, commit in method.get("revisions", {}).items()}


def check_same_models(wanted: Methods, earlier: Methods) -> None:
    """Refuse a model that has the title of another, whose runs are already there."""
    for name in wanted.keys() & earlier.keys():
        if any(wanted[name].get(key) != earlier[name].get(key) for key in ("model", "model_kwargs")):
            raise UserError(f"The study has runs of another model called {name}. Choose another --log_dir.")


def _check_tried(named: Iterable[str], methods: Methods, left_out: Mapping[str, str]) -> None:
    for name, method in map(parsed, named):
        if name != "ERM" and not any(method.items() <= other.items() for other in methods.values()):
            raise UserError(next(why for other, why in left_out.items() if f"+{other}".endswith(f"+{name}")))


def _baselines(dataset: Dataset) -> Methods:
    return dict(sorted(titled(name for name in learners() if learners()[name].is_baseline_for(dataset)).items()))


def _knows(recipe: Recipe, key: str) -> bool:
    owner, _, name = key.rpartition(".")
    kinds = [layer.kind for layer in recipe.layers()]
    if owner:
        kinds = [kind for kind in kinds if owner in algorithms() and algorithms()[owner] is kind]
    return any(name in hparams.spellings(kind) for kind in kinds)
