"""From what the user asked for to a design. Whatever can be refused is refused here, before a run starts."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.algorithms.base.registry import algorithms, meant_by, warn_if_unused
from shiftzoo.algorithms.composition.assembly import with_metrics
from shiftzoo.config import NOT_FOR_STUDIES, Config, checked
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import find_dataset
from shiftzoo.data.datasets.tables import FILE
from shiftzoo.data.folds import folds_of, pooled
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.learners.catalog import learner_for
from shiftzoo.options import StudyOptions
from shiftzoo.runs.settings import Settings, without
from shiftzoo.runs.wandb_logs import check_wandb
from shiftzoo.study.changes import with_sources
from shiftzoo.study.design import WHOLE, WRITTEN_IN_TRAINING, Design, common_settings
from shiftzoo.study.goal import check_goal
from shiftzoo.study.methods import comparison_methods, titled
from shiftzoo.study.work import load_split
from shiftzoo.training.settings import canonical, overlay, read_toml, with_defaults

MOST_DOMAINS_IN_TURN, MOST_RUNS = 30, 200_000
_MAY_CHANGE = (
    "plugin",
    "download",
    "device",
    "n_threads",
    "tensorboard",
    "use_wandb",
    "wandb_kwargs",
    "wandb_api_key_path",
)


def gather_for_study(flags: dict[str, Any]) -> Settings:
    """The settings in `flags`, over those in the TOML file that their `config` names."""
    file = flags.get("config")
    lower = checked(read_toml(Path(file)), str(file)) if file else {}
    upper = checked(without(flags, "config"))
    hparams = lower.pop("hparams", {}) | upper.pop("hparams", {})  # of several methods, which overlay would refuse
    return overlay(lower, upper) | {"hparams": hparams}


def plan(
    given: Settings,
    options: StudyOptions,
    earlier: Design | None,
    folder: Path,
    frame: pd.DataFrame | None,
) -> tuple[Design, dict[str, Dataset]]:
    """The design, which extends the `earlier` one in `folder`, and the data as it is split for each held-out domain."""
    models, dry_run = options.models, options.dry_run
    algorithms(given.get("plugin", ()))
    first_model = next(iter(titled(models).values())) if models and earlier is None and "model" not in given else {}
    settings = study_settings(first_model | given, earlier, folder)
    common, plugins = common_settings(settings), settings.get("plugin", ())
    names = ["+".join(meant_by(part, plugins) for part in name.split("+")) for name in options.algorithms]
    if earlier is None and not names:
        warn_if_unused(plugins, "--algorithms")
    n_trials, n_seeds, n_reruns = _budget(settings.get("protocol"), options, earlier)
    selection = options.selection or (earlier.selection if earlier else "val")
    check_goal(options.goal, selection, settings.get("val_metric"))

    config = with_defaults(common)
    check_wandb(config)
    # The domains' names come from a first reading, with a split that cannot clash with what the user asked for.
    replaced = "test_domains" in common or (config.val_domains and config.test_domains)
    probe = with_defaults(common | {"test_domains": (common.get("test_domains") or [])[:1]}) if replaced else config
    dataset = load_split(probe, frame)
    every = domain_names(dataset)
    in_turn = [domain for domain in every if domain not in _spelt(config.val_domains, every)]
    if "test_domains" in settings:
        domains = _spelt(settings["test_domains"], every)
    elif earlier is not None:
        domains = [domain for domain in earlier.domains if domain != WHOLE]
    else:
        domains = _held_out(config, in_turn, by_column=settings.get("domain") not in (None, FILE))
    datasets = {domain: load_split(with_defaults(common | {"test_domains": [domain]}), frame) for domain in domains}
    datasets = datasets or {WHOLE: load_split(config, frame) if replaced else dataset}
    domains, dataset = list(datasets), next(iter(datasets.values()))
    if "test" not in dataset.splits and domains == [WHOLE]:
        raise UserError("A comparison needs test rows, and these splits have none. Raise --test_share, or mark some.")
    small = [domain for domain, data in datasets.items() if len(data.splits["test"]) < FEW_TEST_ROWS]
    if small and len(domains) > 1:
        warn(
            f"These domains have under {FEW_TEST_ROWS} rows, yet count as much as any other: {listing(small)}. "
            "To judge by the others alone, name those in --test_domains."
        )
    config = with_metrics(config, dataset.with_likelihood(config.loss_function))
    headline = Headline.of_column(str(config.val_metric), dataset.task)
    if headline and len({headline.about(data).title for data in datasets.values()}) > 1:
        raise UserError("Which class is the rarer depends on the domain that is held out. Name one with --positive.")
    fingerprints = {domain: data.fingerprint() for domain, data in datasets.items()}
    check_data(fingerprints, earlier, folder)
    n_folds, idle = earlier.n_folds if earlier else {}, settings.keys() & {"n_folds", "folds_of", "fold_rows"}
    if selection == "domain_folds":
        n_folds = {domain: _count_folds(config, data) for domain, data in datasets.items()}
    elif idle and not n_folds:
        raise UserError(f"--{min(idle)} acts only with --selection domain_folds. Add that, or leave it out.")

    if dry_run and learner_for(common).is_pretrained:
        warn("A dry run loads no weights, so it does not find the methods that this model cannot take.")
    methods, left_out = comparison_methods(
        settings, names, models, earlier.methods if earlier else None, domains[0], dataset, load_weights=not dry_run
    )
    left_out = (earlier.left_out if earlier else {}) | left_out
    wants_files = any(map(settings.get, [*WRITTEN_IN_TRAINING, "save_pred", "save_best"]))
    design = Design(
        settings=settings,
        methods=methods,
        left_out=without(left_out, *methods),
        domains=domains,
        all_domains=in_turn,
        fingerprints=fingerprints,
        n_trials=n_trials,
        n_seeds=n_seeds,
        selection=selection,
        stack=(earlier is None or earlier.stack) if options.stack is None else options.stack,
        task=dataset.task,
        val_metric=str(config.val_metric),
        val_metric_decreasing=bool(config.val_metric_decreasing),
        goal=options.goal or (earlier.goal if earlier else None),
        n_folds=n_folds,
        keep_runs=options.keep_runs or (earlier.keep_runs if earlier else "all" if wants_files else "winners"),
        n_reruns=n_reruns,
    )
    check_rule(design, selection)
    _check_size(design.n_runs())
    return with_sources(design), datasets


def domain_names(dataset: Dataset) -> list[str]:
    """Those that can be held out by name. Domains that are made of several fields cannot."""
    return dataset.fields[dataset.domain_fields[0]] if len(dataset.domain_fields) == 1 else []


def _budget(protocol: str | None, options: StudyOptions, earlier: Design | None) -> tuple[int, int, int | None]:
    """The design's `n_trials`, `n_seeds` and `n_reruns`. Both benchmarks search on one seed."""
    trials, seeds = {"domainbed": (20, 1), "subpopbench": (16, 3)}.get(protocol or "", (5, 3))
    if earlier is not None:
        trials, seeds = earlier.n_trials, earlier.n_reruns or earlier.n_seeds
    trials, seeds = options.n_trials or trials, options.n_seeds or seeds
    _check_size(trials * seeds)
    return (trials, 1, seeds) if protocol == "subpopbench" else (trials, seeds, 0 if protocol == "domainbed" else None)


def stored_design(folder: Path, refits: bool) -> Design | None:
    """The design in `folder`, if there is one. It must be that of `fit` if it `refits`, and else that of `compare`."""
    if not (folder / "study.json").exists():
        refuse_unless_empty(folder)
        return None
    design = Design.load(folder)
    if design.refits != refits:
        raise UserError(f"{folder} belongs to `shiftzoo {'compare' if refits else 'fit'}`. Choose another --log_dir.")
    return design


def check_unchanged(planned_on: object, stored: object, folder: Path) -> None:
    """Refuse to go on if the work `stored` in `folder`, now that it is locked, is not what the plan extends."""
    if stored != planned_on:
        raise UserError(f"Another run has just changed {folder}. Try again.")


def refuse_unless_empty(folder: Path) -> None:
    """Refuse to begin a study among other files."""
    if any(path.suffix != ".partial" for path in folder.glob("[!.]*")):
        raise UserError(f"{folder} holds other files, and a study needs a folder of its own. Change --log_dir.")


def study_settings(given: Settings, earlier: Design | None, folder: Path) -> Settings:
    """The settings of all runs: those `given`, which must agree with those of the `earlier` design in `folder`."""
    if refused := given.keys() & set(NOT_FOR_STUDIES):
        name = min(refused)
        fix = "Name methods in --algorithms, such as groupDRO+SWAD." if name in NOT_FOR_STUDIES[:3] else "Leave it out."
        raise UserError(f"--{name} is not a setting of a comparison. {fix}")
    fixed = given.get("hparams", {})
    settings = canonical(without(given, "hparams"))
    settings |= {"hparams": fixed} if fixed else {}
    if earlier is None:
        return settings
    if earlier.refits and fixed and fixed != earlier.settings.get("hparams"):
        raise UserError(
            f"The study in {folder} has other values of hparams. Leave them out, or {_start_again(earlier)}."
        )
    return continued(earlier.settings, settings, folder, _start_again(earlier))


def check_data(fingerprints: dict[str, str], earlier: Design | None, folder: Path) -> None:
    """Refuse data whose `fingerprints` are not those of the `earlier` design in `folder`."""
    if earlier is not None and fingerprints != earlier.fingerprints:
        raise UserError(f"The data differs from that of the study in {folder}. Restore it, or {_start_again(earlier)}.")


def _start_again(earlier: Design) -> str:
    return "choose another --log_dir" + (", or pass --overwrite" if earlier.refits else "")


def _count_folds(config: Config, dataset: Dataset) -> int:
    folds = folds_of(config, pooled(dataset))
    if folds.notes:
        warn(folds.sentence())
    return len(folds.each)


def _check_size(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise UserError(
            f"This search would have {n_runs:,} runs or more, and the limit is {MOST_RUNS:,}. Lower --n_trials or "
            "--n_seeds, or name fewer --algorithms or --test_domains."
        )


def check_rule(design: Design, rule: str) -> None:
    """Refuse a selection rule that the study's data cannot serve."""
    if rule == "worst_class" and design.task != "classification":
        raise UserError(f"--selection worst_class needs classes, and this is {design.task}. Use worst_group.")
    if rule == "domain_folds" and not design.n_folds:
        raise UserError("--selection domain_folds needs runs of its own. `shiftzoo compare` with that flag adds them.")
    own_domain = rule == "val_domain" and not design.settings.get("val_domains")
    if (own_domain or rule == "leave_one_out") and (design.domains == [WHOLE] or len(design.all_domains) < 3):
        raise UserError(f"--selection {rule} needs three or more domains that are held out in turn. Choose another.")
    if rule == "leave_one_out" and design.settings.get("val_domains"):
        raise UserError("--selection leave_one_out chooses the validation domains itself. Leave out --val_domains.")


def continued(earlier: Settings, settings: Settings, folder: Path, start_again: str) -> Settings:
    """A study's `earlier` settings, with those of `settings` that may change. Any other difference is refused."""
    # Other defaults depend on the method or are searched, so to set one is a change, whatever the value.
    usual = {"dataset": Config().dataset, "seed": Config().seed} | earlier
    fixed = without(settings, *_MAY_CHANGE, "hparams")
    if changed := [name for name, value in fixed.items() if (name, value) not in usual.items()]:
        raise UserError(
            f"The study in {folder} has other values of {listing(changed)}. Leave those flags out to continue or "
            f"extend it, or {start_again}."
        )
    plugins = list(dict.fromkeys([*earlier.get("plugin", []), *settings.get("plugin", [])]))
    algorithms(plugins)
    renewed = {name: settings[name] for name in _MAY_CHANGE if name in settings}
    if "hparams" in settings:  # a new method may need its own; changes.py sees that no other is affected
        renewed["hparams"] = earlier.get("hparams", {}) | settings["hparams"]
    return earlier | renewed | ({"plugin": plugins} if plugins else {})


def _spelt(names: Sequence[str] | None, every: list[str]) -> list[str]:
    """As the data spells them. An unknown name stays, for the splitting to refuse."""
    known = {name.lower(): name for name in every} | {name: name for name in every}
    return list(dict.fromkeys(known.get(name) or known.get(name.lower(), name) for name in names or ()))


def _held_out(config: Config, in_turn: list[str], by_column: bool) -> list[str]:
    """Two files or folders are two sites. Two values of a column are as often groups, such as the sexes."""
    entry = find_dataset(config.dataset, config.has_target)
    has_own_test = "test_domains" not in entry.accepts or entry.has_own_test
    if has_own_test or config.time or config.split_column or config.train_domains or len(in_turn) < 2:
        return []
    if by_column and len(in_turn) == 2 and config.protocol != "domainbed":
        both = shlex.join(in_turn)
        warn(f"The test rows come from both domains. To hold out each in turn instead, pass --test_domains {both}.")
        return []
    if not by_column and {"train", "test"} <= set(map(str.casefold, in_turn)):
        return [domain for domain in in_turn if domain.casefold() == "test"]
    if len(in_turn) > MOST_DOMAINS_IN_TURN:
        raise UserError(
            f"Holding out each of {len(in_turn):,} domains in turn would take very long. Name some with "
            "--test_domains, or give that flag no value for one random split."
        )
    return in_turn
