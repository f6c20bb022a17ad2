"""From the finished runs of a fit's study to the run that holds their blend."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats
from shiftzoo.core.errors import RunFailed, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.dataset import Rows
from shiftzoo.evaluation.headline import Headline
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.fitting.blending import BlendWeights, OutOfFold, choose, cross_fitted, factors_to_level, tilted
from shiftzoo.fitting.candidates import REFERENCES
from shiftzoo.fitting.columns import column_report, like_domains
from shiftzoo.fitting.effects import effects
from shiftzoo.fitting.estimate import by_fold, decisions, estimates, parts_of
from shiftzoo.fitting.giveaways import score_without_giveaways
from shiftzoo.fitting.planning import Plan
from shiftzoo.fitting.validating import accuracy_tells, standing, thresholds, validation
from shiftzoo.learners.blend import Blend
from shiftzoo.predictors.base import Predictor, restore
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.study.design import REFIT, WHOLE, Design, Job
from shiftzoo.study.methods import titled
from shiftzoo.study.outcomes import outcome_of, results_of

SPARE_MODELS = ("ridge", "boosting", "linear_boosting")
"""These are small, and stay in a blend that gives them no weight, since a new domain's labels may favour them."""
LEVEL_ROWS = 2000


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
    headline, choice = plan.headline, choose(held_out, plan.headline)
    weights = dict(zip(jobs, choice.weights.tolist(), strict=True))
    refits = {
        name: results_of(study, job)
        for name, job in jobs.items()
        if weights[name] or plan.design.methods.get(name, {}).get("model") in SPARE_MODELS
    }
    members = {name: (weights[name], restore(*results["predictor"])) for name, results in refits.items()}
    for name, reason in failed.items():
        warn(f"{name} failed, and is not in the blend. {reason}")
    for name, results in refits.items():
        for message in results["summary"].get("warnings", []) if weights[name] else []:
            warn(f"{name}: {message}")

    learner = Blend(plan.blend_settings | {"log_dir": str(folder.final_path), "overwrite": overwrite})
    setup = learner.prepare(plan.dataset)
    train = setup.dataset.splits["train"]
    rows = train.take(pd.Index(train.ids).get_indexer(pd.Index(held_out.rows.ids)))  # with their inputs
    nested = [cross_fitted(held_out, headline, own) for own in (None, *np.eye(len(jobs)))]
    out_of_fold, decision_weights = by_fold(held_out, nested[0], judged=False), choice.decision_weights
    outcomes, parts, table = Outcomes.of(plan.dataset, rows, out_of_fold), parts_of(held_out, plan.folds), []
    if plan.dataset.positive_name is not None:
        risks = by_fold(dataclasses.replace(held_out, values=held_out.for_thresholds), nested[0], judged=False)
        blended = choice.blended(held_out.for_thresholds)
        factors, own_factors = _to_final_level([risks, blended], rows, members.values())
        decision_weights = headline.tuned_decision_weights(plan.dataset, rows, tilted(blended, own_factors))
        table = thresholds(dataclasses.replace(outcomes, values=tilted(risks, factors)), parts)
        if decision_weights and (plan.dataset.decide or "").startswith("threshold"):  # which is the final model's
            nested[0] = [BlendWeights(own.weights, list(factors * decision_weights)) for own in nested[0]]
    setup = dataclasses.replace(setup, dataset=dataclasses.replace(setup.dataset, decision_weights=decision_weights))
    predictor = learner.blend(setup, members)

    def scores_by(metric: Headline) -> dict[str, Any]:
        (of_blend, *of_members), reading = estimates(held_out, in_domain, parts, nested, metric)
        return {
            "metric": dataclasses.replace(metric, positive=None).title,
            "title": metric.title,
            "higher_is_better": metric.higher_is_better,
            **reading,
            "blend": of_blend,
            "candidates": {name: {"weight": weights[name], **own} for name, own in zip(jobs, of_members, strict=True)},
        }

    columns, constant = column_report(predictor, setup.dataset), held_out.values[0]
    found: dict[str, Any] = {
        **scores_by(headline),
        "worst_group": headline.worst_group,
        "folds": {"kind": plan.folds.kind, "sentence": plan.folds.sentence()},
        "references": [name for name in titled(REFERENCES) if name in jobs],
        "classes": predictor.classes,
        "positive": plan.dataset.positive_name,
        "decide": plan.dataset.decide,
        "decisions": decisions(held_out, parts, nested[0]) if plan.dataset.positive_name else {},
        "decision_weights": decision_weights,
        "thresholds": table,
        "failed": failed,
        "unfinished": unfinished,
        "left_out": plan.design.left_out,
        "columns": columns,
        "like_domains": like_domains(plan.dataset),
        "n_rows": len(train),
        "standing": standing(outcomes, constant, list(parts.rows.values()), headline),
        "validation": validation(plan.dataset, outcomes, parts),
        "effects": effects(predictor, rows, outcomes, parts.rows if held_out.is_shifted else {}, columns),
        "ranking": {},
    }
    if headline == Headline("accuracy") and (plan.dataset.decide or not accuracy_tells(outcomes, constant)):
        found["ranking"] = scores_by(Headline("auroc"))
    if plan.dataset.giveaways and np.isfinite(found["blend"]["expected"]):
        found["without_giveaways"] = score_without_giveaways(plan)
    judged = by_fold(held_out, nested[0], judged=True)
    return learner.write(setup, predictor, folder, console, rows, out_of_fold, judged, found)


def _to_final_level(held_out: list[Floats], rows: Rows, members: Iterable[tuple[float, Predictor]]) -> list[Floats]:
    """For each of the `held_out` predictions of `rows`, the classes' factors that give it the final blend's mean.

    The folds' models can predict a far higher or lower level than the final one, as when one domain has most rows. A
    threshold that was set on theirs would then flag other rows than it was meant to.
    """
    some = stream(0, "level").permutation(len(rows))[:LEVEL_ROWS]
    level = sum(weight * own.predict_encoded(rows.take(some)).values.mean(0) for weight, own in members if weight)
    return [factors_to_level(values[some], np.asarray(level)) for values in held_out]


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
