"""From the finished runs of a fit's study to the run that holds their blend."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.errors import RunFailed, warn
from shiftzoo.core.model_names import origin
from shiftzoo.fitting.blending import OutOfFold, best_weights, with_threshold
from shiftzoo.fitting.candidates import REFERENCES
from shiftzoo.fitting.columns import column_report, reliance_of
from shiftzoo.fitting.deciding import Thresholds
from shiftzoo.fitting.effects import effects
from shiftzoo.fitting.estimate import by_fold, parts_of
from shiftzoo.fitting.findings import FitEvidence
from shiftzoo.fitting.giveaways import scores_without_giveaways
from shiftzoo.fitting.planning import Plan
from shiftzoo.learners.blend import Blend, HeldOut
from shiftzoo.predictors.base import Predictor, restore
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.study.design import REFIT, WHOLE, Design, Job
from shiftzoo.study.methods import titled
from shiftzoo.study.outcomes import outcome_of, results_of

SPARE_MODELS = ("ridge", "boosting", "linear_boosting")
"""These are small, and stay in a blend that gives them no weight, since a new domain's labels may favour them."""


def refit_jobs(design: Design) -> dict[str, Job]:
    """Each candidate's last job, by its name. A candidate is a trial of a method; the constant has only one."""
    return {
        method + (f" (trial {trial})" if trial else ""): Job(WHOLE, "", method, trial, 0, REFIT)
        for trial in range(design.n_trials)
        for method, settings in design.methods.items()
        if not trial or settings["model"] != "constant"
    }


def assemble(plan: Plan, study: Path, folder: RunFolder, console: Console, overwrite: bool) -> dict[str, Any]:
    """Blend the candidates that have finished in `study`, write the run into `folder`, and return its summary."""
    jobs, failed, unfinished = _sorted_out(plan.design, study)
    if reason := failed.get(next(iter(plan.design.methods))):
        raise RunFailed(f"Not even the constant could be fitted. {reason}")
    of_folds = [[results_of(study, fold) for fold in plan.design.folds_of(job)] for job in jobs.values()]
    held_out, in_domain = (OutOfFold.of(plan.dataset, plan.folds, split, of_folds) for split in ("ood_val", "val"))
    shares = best_weights(held_out, plan.headline)
    weights = dict(zip(jobs, shares.tolist(), strict=True))
    for name, reason in failed.items():
        warn(f"{name} failed, and is not in the blend. {reason}")
    members = _members(plan.design, study, weights)

    learner = Blend(plan.blend_settings | {"log_dir": str(folder.final_path), "overwrite": overwrite})
    setup = learner.prepare(plan.dataset)
    train, undecided = setup.dataset.splits["train"], learner.blend(setup, members)
    if plan.dataset.positive_name is None:
        thresholds, decision_weights = None, with_threshold(held_out, plan.headline, shares).decision_weights
    else:
        thresholds = Thresholds.of(held_out, in_domain, plan.folds, shares, plan.headline, undecided, train)
        decision_weights = thresholds.final
    setup = dataclasses.replace(setup, dataset=dataclasses.replace(setup.dataset, decision_weights=decision_weights))
    predictor = undecided.like(undecided, undecided.state, decision_weights=decision_weights)

    parts = parts_of(held_out, plan.folds)
    evidence = FitEvidence(setup.dataset, held_out, in_domain, parts, plan.headline, weights, thresholds)
    rows = train.take(np.concatenate([fold.held_out for fold in plan.folds.each]))
    columns = column_report(setup.dataset, reliance_of(predictor, setup.dataset))
    compared = parts.rows if held_out.is_shifted else {}
    found: dict[str, Any] = evidence.findings(predictor) | {
        "columns": columns,
        "effects": effects(predictor, setup.dataset, rows, evidence.rows, compared, columns),
        "folds": {"kind": plan.folds.kind, "sentence": plan.folds.sentence()},
        "references": [name for name in titled(REFERENCES) if name in jobs],
        "members": {name: _options(member) for name, (weight, member) in members.items() if weight},
        "failed": failed,
        "unfinished": unfinished,
        "left_out": plan.design.left_out,
        "like_domains": plan.like_domains,
    }
    if plan.dataset.giveaways and np.isfinite(found["blend"]["expected"]):
        found |= scores_without_giveaways(plan)
    judged = by_fold(held_out, evidence.deciding, judged=True)
    levelled = thresholds.levelled if thresholds else None
    val = HeldOut(rows, evidence.values, judged, levelled, parts.numbers(len(rows), others=-1))
    return learner.write(setup, predictor, folder, console, val, found)


def _members(design: Design, study: Path, weights: dict[str, float]) -> dict[str, tuple[float, Predictor]]:
    """The refits that the blend keeps, each with its weight. It repeats the warnings of those that have some."""
    members, jobs = {}, refit_jobs(design)
    for name, weight in weights.items():
        if weight or design.methods.get(name, {}).get("model") in SPARE_MODELS:
            results = results_of(study, jobs[name])
            members[name] = weight, restore(*results["predictor"])
            for message in results["summary"].get("warnings", []) if weight else []:
                warn(f"{name}: {message}")
    return members


def _options(member: Predictor) -> dict[str, Any]:
    """The numbers among a member's final settings."""
    config = member.config
    names = ("lr", "batch_size", "n_epochs", "n_steps") if origin(config.model) != "learner" else ()
    options = config.model_kwargs | {name: getattr(config, name) for name in names}
    return {name: value for name, value in options.items() if type(value) in (int, float)}


def _sorted_out(design: Design, study: Path) -> tuple[dict[str, Job], dict[str, str], list[str]]:
    """The candidates whose runs all completed, why others failed, and those that time ran out for."""
    finished, failed, unfinished = {}, {}, []
    for name, job in refit_jobs(design).items():
        outcomes = (outcome_of(study, run) for run in (*design.folds_of(job), job))
        faults = [outcome for outcome in outcomes if outcome["status"] != "completed"]
        if not faults:
            finished[name] = job
        elif reason := next((fault["reason"] for fault in faults if fault["status"] != "missing"), None):
            failed[name] = reason
        else:
            unfinished.append(name)
    return finished, failed, unfinished
