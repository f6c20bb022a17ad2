"""From the finished runs of a fit's study to the run that holds their blend."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.errors import RunFailed, warn
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.fitting.blending import OutOfFold, choose, cross_fitted
from shiftzoo.fitting.candidates import REFERENCES
from shiftzoo.fitting.columns import column_report, like_domains
from shiftzoo.fitting.effects import effects
from shiftzoo.fitting.estimate import by_fold, decisions, estimates, parts_of
from shiftzoo.fitting.giveaways import score_without_giveaways
from shiftzoo.fitting.planning import Plan
from shiftzoo.fitting.validating import accuracy_tells, standing, validation
from shiftzoo.learners.blend import Blend
from shiftzoo.predictors.base import restore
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
    headline, names = plan.headline, list(jobs)

    choice = choose(held_out, headline)
    nested = [cross_fitted(held_out, headline, weights) for weights in (None, *np.eye(len(names)))]
    parts, out_of_fold = parts_of(held_out, plan.folds), by_fold(held_out, nested[0], judged=False)
    outcomes, constant = Outcomes.of(plan.dataset, held_out.rows, out_of_fold), held_out.values[0]

    def scores_by(metric: Headline) -> dict[str, Any]:
        (of_blend, *of_members), reading = estimates(held_out, in_domain, parts, nested, metric)
        each = zip(names, choice.weights.tolist(), of_members, strict=True)
        return {
            "metric": dataclasses.replace(metric, positive=None).title,
            "title": metric.title,
            "higher_is_better": metric.higher_is_better,
            **reading,
            "blend": of_blend,
            "candidates": {name: {"weight": weight, **own} for name, weight, own in each},
        }

    learner = Blend(plan.blend_settings | {"log_dir": str(folder.final_path), "overwrite": overwrite})
    weights = choice.weights.tolist()
    setup = learner.prepare(dataclasses.replace(plan.dataset, decision_weights=choice.decision_weights))
    members = {
        name: (weight, results_of(study, jobs[name]))
        for name, weight in zip(names, weights, strict=True)
        if weight or plan.design.methods.get(name, {}).get("model") in SPARE_MODELS
    }
    predictor = learner.blend(
        setup, {name: (weight, restore(*own["predictor"])) for name, (weight, own) in members.items()}
    )
    train, columns = setup.dataset.splits["train"], column_report(predictor, setup.dataset)
    rows = train.take(pd.Index(train.ids).get_indexer(pd.Index(held_out.rows.ids)))  # with their inputs
    found: dict[str, Any] = {
        **scores_by(headline),
        "worst_group": headline.worst_group,
        "folds": {"kind": plan.folds.kind, "sentence": plan.folds.sentence()},
        "references": [name for name in titled(REFERENCES) if name in jobs],
        "classes": predictor.classes,
        "positive": plan.dataset.positive_name,
        "decide": plan.dataset.decide,
        "decisions": decisions(held_out, parts, nested[0]) if plan.dataset.positive_name else {},
        "decision_weights": choice.decision_weights,
        "failed": failed,
        "unfinished": unfinished,
        "left_out": plan.design.left_out,
        "columns": columns,
        "like_domains": like_domains(plan.dataset),
        "n_rows": len(plan.dataset.splits["train"]),
        "standing": standing(outcomes, constant, list(parts.rows.values()), headline),
        "validation": validation(plan.dataset, outcomes, parts),
        "effects": [],
        "ranking": {},
    }
    if columns:
        reliance = {column["column"]: column["reliance"] for column in columns}
        found["effects"] = effects(predictor, rows, outcomes, parts.rows if held_out.is_shifted else {}, reliance)
    if headline == Headline("accuracy") and (plan.dataset.decide or not accuracy_tells(outcomes, constant)):
        found["ranking"] = scores_by(Headline("auroc"))
    for name, reason in failed.items():
        warn(f"{name} failed, and is not in the blend. {reason}")
    for name, (weight, results) in members.items():
        for message in results["summary"].get("warnings", []) if weight else []:
            warn(f"{name}: {message}")
    if plan.dataset.giveaways and np.isfinite(found["blend"]["expected"]):
        found["without_giveaways"] = score_without_giveaways(plan)
    judged = by_fold(held_out, nested[0], judged=True)
    return learner.write(setup, predictor, folder, console, rows, out_of_fold, judged, found)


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
