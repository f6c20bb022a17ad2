"""The evidence in a study's folder."""

import dataclasses
from pathlib import Path

import numpy as np

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON, learners
from shiftzoo.learners.catalog import learner_for
from shiftzoo.report.advice import command, recommend
from shiftzoo.report.evidence import Evidence, Result
from shiftzoo.runs.files import json_if_whole
from shiftzoo.runs.folder import RunFolder
from shiftzoo.study.archive import ROW_ONLY
from shiftzoo.study.design import Design, Job, common_settings, method_settings
from shiftzoo.study.driver import chooser_for
from shiftzoo.study.goal import check_goal
from shiftzoo.study.ground_truth import load_truths
from shiftzoo.study.outcomes import history_of, outcome_of, status_of
from shiftzoo.study.planning import check_rule
from shiftzoo.study.selection import RULES, Chooser


def study_evidence(folder: Path, selection: str | None, goal: str | None = None) -> Evidence:
    """The evidence of the study in `folder`, under the rule `selection` and the `goal`, or else under its own."""
    design = Design.load(folder)
    if design.refits:
        raise UserError(f"{folder} holds the runs behind a model of `shiftzoo fit`. Give the folder above it.")
    rule = selection or design.selection
    check_rule(design, rule)
    check_goal(goal, rule, design.settings.get("val_metric"))
    design = dataclasses.replace(design, goal=goal or design.goal)
    chooser = chooser_for(design, folder, rule)
    truths = load_truths(folder, design.domains)
    title = Path(design.settings.get("dataset", "colored_digits")).name.replace(FROM_PYTHON, "your data")
    evidence = Evidence(title, rule, RULES[rule], chooser.metric, list(design.methods), truths, goal=chooser.goal)
    evidence.warnings, evidence.settings = list(design.warnings), [design.settings, *design.methods.values()]
    not_rerun = {
        method for method in design.methods for domain in design.domains if not _add(evidence, chooser, method, domain)
    }
    if not evidence.results:
        reason = next(filter(None, (outcome_of(folder, job).get("reason") for job in design.search())), None)
        cause = f"The first run that gave nothing: {reason}" if reason else "It needs other runs, or another score."
        raise UserError(f"{folder} has no result for --selection {rule}. {cause} Run `shiftzoo compare` on it again.")
    if not_rerun:
        evidence.notes.append(
            f"The chosen settings of {', '.join(sorted(not_rerun))} have not all been rerun on fresh seeds, so the "
            f"search's own runs stand in. `shiftzoo compare --selection {rule} --goal {chooser.goal}` on this folder "
            "adds the rest."
        )
    for method in design.methods:
        undone = [result.undone for result in evidence.results if result.method == method]
        if any(undone):
            evidence.notes.append(
                f"In {sum(undone)} of the {len(undone)} runs of {method}, the adaptation collapsed to one class or had "
                "too few rows, so the unadapted predictions count there."
            )
    for job in design.search():
        _note_failure(evidence, folder, job)
    evidence.notes += [f"{name} was left out. {why}" for name, why in design.left_out.items()]
    honest = chooser_for(design, folder, "val") if rule == "oracle" else chooser
    evidence.recommendation = recommend(honest)
    names = [name for name, method in design.methods.items() if "model" not in method]
    options = {"algorithms": names, "n_trials": design.n_trials, "n_seeds": design.n_reruns or design.n_seeds}
    others = [method for method in design.methods.values() if "model" in method]
    if crossed := [other["model"] for other in others if "algorithm" in other or other["model"] not in learners()]:
        options["models"] = [design.settings.get("model", Config.model), *dict.fromkeys(crossed)]
    if not design.stack:
        options["stack"] = "false"
    if design.keep_runs != "winners":
        options["keep_runs"] = design.keep_runs
    options["selection"] = rule
    if design.goal:
        options["goal"] = chooser.goal
    evidence.repeat = command("compare", design.settings | options | {"log_dir": "NEW_FOLDER"})
    return evidence


def _add(evidence: Evidence, chooser: Chooser, method: str, domain: str) -> bool:
    """Add the method's trials and its winner's results. Returns False if the winner lacks runs on fresh seeds."""
    folder, design = chooser.folder, chooser.design
    for trial in chooser.trials(method, domain):
        settings = outcome_of(folder, chooser.jobs_of(method, domain, trial.trial, fresh=False)[0])["settings"]
        place = {"algorithm": method, "test_domain": domain, "trial": trial.trial, "score": chooser.sign * trial.score}
        evidence.trials.append(place | settings.pop("hparams", {}) | settings.pop("model_kwargs", {}) | settings)
    winner = chooser.winner(method, domain)
    if winner is None:
        return True
    jobs = chooser.jobs_of(method, domain, winner.trial, fresh=True)
    rerun = all(status_of(folder, job) != "missing" for job in jobs)
    for job in jobs if jobs and rerun else chooser.jobs_of(method, domain, winner.trial, fresh=False):
        chosen = chooser.evaluation(job, winner)
        if chosen is None:
            _note_failure(evidence, folder, job)
            evidence.unreliable.add(method)
            continue
        history, run = history_of(folder, job), RunFolder(folder / job.path)
        curve = [(entry["epoch"], entry["val"].get(chooser.metric.removeprefix("test "), np.nan)) for entry in history]
        at = history[chosen]
        evidence.results.append(
            Result(
                method, domain, job.seed, job.trial, at["epoch"], at["test"], curve, run.path, "undone" in at, at["val"]
            )
        )
        if outcome_of(folder, job).get(ROW_ONLY):
            learner = learner_for(method_settings(common_settings(design.settings), design.methods[method]))
            evidence.describe(method, learner.config.settings(), {"learner": learner.title})
        elif config := run.stored_config():
            summary = json_if_whole(run.summary)
            evidence.describe(method, config, summary)
            evidence.note_warnings(method, summary)
            evidence.read_classes(run)
        else:
            note = f"An earlier release fitted {method} with scikit-learn, so a new fit may differ."
            if note not in evidence.notes:
                evidence.notes.append(note)
    return rerun


def _note_failure(evidence: Evidence, folder: Path, job: Job) -> None:
    outcome = outcome_of(folder, job)
    if outcome["status"] != "completed":
        place = {"algorithm": job.method, "test_domain": job.domain, "trial": job.trial, "seed": job.seed}
        evidence.failures.append(place | {"status": outcome["status"], "reason": outcome["reason"]})
