"""From what the user asked of `fit` to its design. Whatever can be refused is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shiftzoo.config import NOT_FOR_FIT, Config
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.core.model_names import learners, origin
from shiftzoo.core.settings import Supplied
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.datasets.catalog import find_dataset, load_dataset
from shiftzoo.data.folds import Folds, folds_of
from shiftzoo.evaluation.decision_rule import rule_for
from shiftzoo.evaluation.headline import Headline
from shiftzoo.fitting.candidates import FEATURIZERS, FOLD_ROWS, REFERENCES, candidates, usual_models
from shiftzoo.fitting.like_domains import like_domains
from shiftzoo.learners.catalog import learner_for
from shiftzoo.options import FitOptions
from shiftzoo.runs.files import json_if_whole
from shiftzoo.runs.settings import Settings
from shiftzoo.study.changes import edited_code, with_sources
from shiftzoo.study.design import REFIT, WHOLE, Design, common_settings, method_settings
from shiftzoo.study.goal import WORST_GROUP
from shiftzoo.study.methods import Methods, Model, adapter_in, check_same_models, revisions_of, titled, usable
from shiftzoo.study.planning import check_data, study_settings
from shiftzoo.training.settings import canonical


@dataclass(frozen=True)
class Plan:
    """A design, with what was read to make it."""

    design: Design
    blend_settings: Settings
    """Those of the run that is to hold the blend."""
    dataset: Dataset
    """With every row but the test rows in train."""
    folds: Folds
    headline: Headline
    like_domains: dict[str, list[str]]
    """With no `--domain` or `--time`, the columns that look like one."""


def plan_fit(
    given: Settings,
    options: FitOptions,
    earlier: Design | None,
    folder: Path,
    supplied: Supplied,
) -> Plan:
    """The plan, which extends the `earlier` design in `folder`."""
    given = _with_featurizer(given)
    if name := next(filter(NOT_FOR_FIT.get, given), None):
        raise UserError(f"--{name} is not a setting of `fit`, since {NOT_FOR_FIT[name]}. Leave it out, or use `train`.")
    if options.metric and given.get("val_metric"):
        raise UserError("--metric and --val_metric both name the score that matters. Keep one.")
    if given.get("model_kwargs") and "model" not in given:
        raise UserError("--model_kwargs needs --model, which says whose options they are.")
    n_trials = options.n_trials or (earlier.n_trials if earlier else 1)
    metric, algorithms = options.metric or given.pop("val_metric", None), options.algorithms
    positive = {"positive": given.pop("positive")} if "positive" in given else {}  # which no model depends on
    settings = study_settings(given, earlier, folder) | positive
    settings = settings if earlier else _for_all_rows(settings) | settings

    blend, dataset = _read(settings, supplied)
    kinds = {fitted.kind for fitted in dataset.preprocessing}
    if "featurizer" not in settings and len(kinds) == 1 and kinds <= FEATURIZERS.keys():
        settings = settings | {"featurizer": FEATURIZERS[kinds.pop()]}
        blend, dataset = _read(settings, supplied)
    are_counts = dataset.task == "classification" and all(map(str.isdecimal, dataset.fields[LABEL]))
    if are_counts and not earlier and "task" not in settings and Headline.is_for_numbers(metric):
        settings = settings | {"task": "regression"}
        blend, dataset = _read(settings, supplied)
    headline = _headline(metric, options.goal, earlier, dataset.task).about(dataset)
    dataset = replace(dataset, decide=_rule(options.decide, dataset, folder.parent if earlier else None))
    if headline.worst_group and not any(grouper.groupby_fields for grouper in dataset.groupings):
        raise UserError("The goal is the worst group, and this data has none. Name them with --domain or --report_by.")
    loss = _loss_for(headline, earlier, folder)
    settings, blend = settings | loss, blend | loss | {"val_metric": headline.column}
    kept = earlier.methods if earlier else {}
    if revisions := revisions_of(kept):
        blend |= {"revisions": revisions}
    fingerprints = {WHOLE: dataset.fingerprint()}
    check_data(fingerprints, earlier, folder)
    learner = learner_for(blend)
    folds = folds_of(learner.config, dataset)
    learner.prepare(dataset)  # which refuses what the end would

    named = _named_models(given, options.models)
    before = {title: method for title, method in kept.items() if "algorithm" not in method}
    usual, passed_over = (named or before, {}) if named or before else usual_models(dataset)
    passed_over = earlier.left_out if earlier else passed_over
    wanted = candidates(settings, usual, algorithms, headline, dataset)
    if name := next(filter(None, map(adapter_in, wanted.values())), None):
        raise UserError(f"{name} adapts to new rows, and `fit` has none. Leave it out, and use `shiftzoo adapt` after.")
    check_same_models({title: wanted[title] for title in named}, kept)
    required = {*kept, *titled(REFERENCES), *named}
    methods, left_out = usable(settings, kept | wanted | kept, required, algorithms, WHOLE, dataset, kept)
    acting = {name for method in methods.values() for name in method_settings(settings, method)}
    if refused := given.keys() - acting - {"model_kwargs", "hparams"}:
        name = min(refused)
        raise UserError(f"--{name} acts on none of the models {listing(methods)}. Leave it out, or add a network.")
    design = Design(
        settings=settings,
        methods=methods,
        left_out={name: why for name, why in (passed_over | left_out).items() if name not in methods},
        domains=[WHOLE],
        all_domains=[],
        fingerprints=fingerprints,
        n_trials=n_trials,
        n_seeds=1,
        selection="domain_folds",
        task=dataset.task,
        val_metric=headline.column,
        val_metric_decreasing=not headline.higher_is_better,
        n_folds={WHOLE: len(folds.each)},
        refits=True,
        keep_runs="winners",
    )
    design = with_sources(design)
    edited = earlier and edited_code(earlier, design)
    if edited:
        raise UserError(
            f"{min(edited)} has changed since the fit began, so old and new runs would mix. Restore it, or pass "
            "--overwrite to start again."
        )
    return Plan(design, blend, dataset, folds, headline, like_domains(dataset))


def _headline(metric: str | None, goal: str | None, earlier: Design | None, task: str) -> Headline:
    """What is not stated again stays as it was in the `earlier` design."""
    stored = Headline.named(earlier.val_metric if earlier else None, task)
    if goal is None and stored.worst_group and not (metric or "").endswith(("_avg", "_all")):
        goal = WORST_GROUP
    return Headline.named(metric or stored.metric, task, None if goal is None else goal == WORST_GROUP)


def _rule(given: str | None, dataset: Dataset, earlier: Path | None) -> str | None:
    """The rule of `--decide`. If it is not stated again, it stays as in the `earlier` fit's folder."""
    if given is None:
        return json_if_whole(earlier / "summary.json").get("found", {}).get("decide") if earlier else None
    return rule_for(given, dataset)


def _loss_for(headline: Headline, earlier: Design | None, folder: Path) -> Settings:
    """The setting of the loss that suits the metric, unless that is the usual one. An `earlier` fit keeps its loss."""
    loss = {"mae": "mae", "poisson_deviance": "poisson"}.get(headline.metric)
    if earlier is not None:
        stored = earlier.settings.get("loss_function")
        if loss != stored and Headline.named(earlier.val_metric, earlier.task).metric != headline.metric:
            raise UserError(
                f"The models in {folder} were fitted to a loss that does not suit the {headline.title}. Choose another "
                "--log_dir, or pass --overwrite."
            )
        loss = stored
    return {"loss_function": loss} if loss else {}


def _named_models(given: Settings, models: Sequence[Model]) -> Methods:
    """Those of `--model` and `--models`."""
    own = canonical({name: given[name] for name in ("model", "model_kwargs") if name in given})
    named, known = titled([own, *models] if own else models), sorted({*learners(), "mlp", "tabm"} - {"blend"})
    if pretrained := [method["model"] for method in named.values() if origin(method["model"]) in ("timm", "hub")]:
        model = pretrained[0]
        raise UserError(
            f"`fit` trains small models, and '{model}' is not one of `shiftzoo list models`. "
            f"{suggestion(model, known)} If it is a pretrained network, pass --featurizer {model} to train them on "
            "its features."
        )
    return named


def _with_featurizer(given: Settings) -> Settings:
    """`--model NAME --freeze_featurizer` is another way to write `--featurizer NAME`."""
    given = dict(given)
    if given.pop("freeze_featurizer", False):
        if "model" not in given or given.get("featurizer"):
            raise UserError(
                "For `fit`, name the pretrained network with --featurizer, and leave out --freeze_featurizer."
            )
        given["featurizer"] = given.pop("model")
    return given


def _for_all_rows(settings: Settings) -> Settings:
    """The defaults under which only the rows that the user holds out are kept from the model."""
    entry = find_dataset(settings.get("dataset", Config.dataset), bool(settings.get("target")))
    usual = {"test_share": 0.0, "val_at_random": bool(settings.get("time"))}
    return {name: value for name, value in usual.items() if name in entry.accepts} | {"fold_rows": FOLD_ROWS}


def _read(settings: Settings, supplied: Supplied) -> tuple[Settings, Dataset]:
    """The settings of the blend's run, and its dataset."""
    blend = canonical(method_settings(common_settings(settings), {"model": "blend"}) | {"fold": REFIT})
    return blend, load_dataset(learner_for(blend, supplied).config)
