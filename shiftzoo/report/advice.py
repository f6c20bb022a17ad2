"""Which model to train, and the command for it. Validation scores choose it; the test rows only comment."""

import shlex
from typing import Any

import numpy as np

from shiftzoo.algorithms.composition.adapter import adapter_named
from shiftzoo.config import SETTINGS
from shiftzoo.core.errors import listing
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.report.analysis import REFERENCE, Comparison
from shiftzoo.report.evidence import Evidence, Recommendation
from shiftzoo.runs.files import json_if_whole
from shiftzoo.study.design import WHOLE, Design, common_settings, method_settings
from shiftzoo.study.goal import GOALS, goal_metric
from shiftzoo.study.methods import adapter_in
from shiftzoo.study.outcomes import outcome_of
from shiftzoo.study.selection import Chooser

_ALL_ROWS = "on all your rows, but for a random share for validation"


def recommend(chooser: Chooser) -> Recommendation | None:
    """The settings with the best validation score over all the held-out domains. No test label has a part in it."""
    design, scores = chooser.design, {}
    # No validation score has seen a test-time method at work.
    for method in (name for name, settings in design.methods.items() if not adapter_in(settings)):
        by_domain = [
            {trial.trial: trial.score for trial in chooser.trials(method, domain)} for domain in design.domains
        ]
        for trial in range(design.n_trials):
            if all(trial in of_domain for of_domain in by_domain):
                scores[method, trial] = float(np.mean([of_domain[trial] for of_domain in by_domain]))
    ranked = sorted(scores, key=lambda key: -scores[key])
    if not ranked:
        return None
    best = ranked[0]
    sentence = f"By validation {chooser.metric} alone, the model to train is {best[0]}."
    plain = next((key for key in ranked if key[0] == REFERENCE != best[0]), None)
    own, of_erm = (_training_command(chooser, *key) if key else "" for key in (best, plain))
    rows = "with the dataset's own splits" if _has_own_splits(design) else _ALL_ROWS
    return Recommendation(best[0], sentence, own, of_erm, rows=rows)


def set_against_test_rows(advice: Recommendation, comparison: Comparison, evidence: Evidence) -> None:
    """Add what the verdict means for the advice, so that the two never contradict each other unsaid."""
    rows = comparison.summary[comparison.summary["metric"] == goal_metric(evidence.goal, evidence.task)]
    findings, where = dict(zip(rows["algorithm"], rows["finding"], strict=True)), GOALS[evidence.goal]
    winners = [method for method, finding in findings.items() if finding == "better"]
    if adapted := [method for method in winners if any(map(adapter_named, method.split("+")))]:
        advice.sentence += (
            f" The test rows show {listing(adapted)} to beat ERM {where}, having seen their inputs. "
            "To do the same for new rows, run `shiftzoo adapt` on the trained model."
        )
        winners = [method for method in winners if method not in adapted]
    if advice.method not in winners and winners:
        advice.sentence += (
            f" The test rows disagree: they show {listing(winners)} to beat ERM {where}"
            + (f", and do not show that of {advice.method}" if advice.method != REFERENCE else "")
            + ". The validation rows may be too few, or unlike the test rows."
        )
    if findings[advice.method] == "worse":
        advice.sentence += f" The test rows show {advice.method} to be worse than ERM {where}, so do not rely on it."
    elif advice.method not in (REFERENCE, *winners) and not winners:
        advice.sentence += (
            f" The test rows do not show {advice.method} to beat ERM {where}, so ERM is a fair choice too."
        )
    answer = evidence.only_answer(advice.method)
    if answer is not None:
        advice.sentence += f" But {advice.method} predicts only one class{answer}, so it has learned nothing of use."
    if advice.method in winners:
        advice.plain_command = ""


def _drawn(chooser: Chooser, method: str, trial: int) -> dict[str, Any]:
    job = chooser.jobs_of(method, chooser.design.domains[0], trial, fresh=False)[0]
    drawn = dict(outcome_of(chooser.folder, job)["settings"])
    return drawn if drawn.keys() <= SETTINGS.keys() else {"model_kwargs": drawn}  # as earlier releases stored options


def _has_own_splits(design: Design) -> bool:
    """Whether the data has test rows that no setting gives back to training."""
    if design.domains != [WHOLE]:
        return False
    name = design.settings.get("dataset", "colored_digits")
    return name in DATASETS and (DATASETS[name].has_own_test or "test_share" not in DATASETS[name].accepts)


def _training_command(chooser: Chooser, method: str, trial: int) -> str:
    design = chooser.design
    own = design.methods[method] | _drawn(chooser, method, trial)
    own = {name: value for name, value in own.items() if value not in ([], {})}
    settings = method_settings(common_settings(design.settings), own)
    if not _has_own_splits(design):
        settings = _on_all_rows(settings)
        configs = map(json_if_whole, chooser.folder.glob("runs/*/*/*/config.json"))  # all read the folders alike
        columns = next(filter(None, configs), {}).get("preprocessing") or [{}]
        levels = columns[0].get("levels", ())
        if "split" in levels:
            settings["folder_levels"] = ["other" if level == "split" else level for level in levels]
    settings |= {"val_metric": chooser.metric} if chooser.metric != design.val_metric else {}
    return command("train", settings).replace(shlex.quote(FROM_PYTHON), "YOUR_TABLE.parquet")


def _on_all_rows(settings: dict[str, Any]) -> dict[str, Any]:
    """These settings, less whatever keeps rows from training for being of a domain, a time or a named split."""
    keeping_out = ("train_domains", "test_domains", "val_domains", "val_from", "test_from", "horizon", "frac")
    kept = {name: value for name, value in settings.items() if name not in keeping_out}
    if column := kept.pop("split_column", None):
        kept["drop"] = [*kept.get("drop", []), column]
    if kept.get("time"):
        kept["val_at_random"] = True
    if kept.get("unlabeled_split") in ("test", "id_test"):
        kept["unlabeled_split"] = "val"
    if kept.get("protocol") != "domainbed":
        kept["test_share"] = 0
    if kept.get("dataset", "") in DATASETS and "test_domains" in DATASETS[kept["dataset"]].defaults:
        kept["test_domains"] = []  # or it would hold one out unasked
    return kept


def command(name: str, settings: dict[str, Any]) -> str:
    """The command line that gives these settings to `shiftzoo NAME`."""

    def text(value: Any) -> str:
        return ",".join(map(text, value)) if isinstance(value, list) else str(value)

    words = ["shiftzoo", name]
    for flag, value in settings.items():
        values = [f"{key}={text(item)}" for key, item in value.items()] if isinstance(value, dict) else value
        words += [f"--{flag}", *map(text, values if isinstance(values, list) else [values])]
    return shlex.join(words)
