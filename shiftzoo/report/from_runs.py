"""The evidence in one run's folder, or in a folder of runs that `shiftzoo train` made."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.config import SETTINGS, Config
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.text import from_csv_cell
from shiftzoo.data.dataset import UNKNOWN
from shiftzoo.data.grouper import Grouper
from shiftzoo.report.evidence import Evidence, Result
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.files import read_json
from shiftzoo.runs.folder import MOVING, NEW, WHOLE, RunFolder
from shiftzoo.runs.migrations import upgraded_schema
from shiftzoo.study.goal import goal_of
from shiftzoo.study.ground_truth import GroundTruth

_ALIKE = "dataset dataset_kwargs target labels task domain val_metric val_metric_decreasing weight".split()
"""The settings that all the runs of one report must share."""


@dataclass
class Run:
    """A run's folder, with the contents of its `config.json` and its `summary.json`."""

    path: Path
    config: dict[str, Any]
    summary: dict[str, Any]

    def curve(self) -> list[tuple[int, float]]:
        """The validation score at each evaluation, after its epoch."""
        metric, log = self.config["val_metric"], pd.read_csv(self.path / "val_eval.csv")
        if metric not in log:
            log = pd.read_csv(self.path / "val_algo.csv")
        return list(zip(log["epoch"], log[metric], strict=True))

    def score(self) -> float:
        """The validation score at the best epoch."""
        score = self.summary["splits"]["val"].get(self.config["val_metric"])
        return dict(self.curve())[self.summary["best_epoch"]] if score is None else float(score)


def runs_evidence(folder: Path, goal: str | None = None) -> Evidence:
    """Runs that differ only in their seed are one setting, and each method's best by validation counts."""
    evidence = Evidence(folder.absolute().name, "val", "the validation rows", "", [], {})
    settings: dict[tuple[str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    first: dict[str, Run] = {}
    failed: set[tuple[str, str]] = set()
    found = list(_runs_in(folder))
    is_mixed = len({run.summary.get("learner") for run in found if run.summary["status"] == "completed"}) > 1
    for run in found:
        config, summary = run.config, run.summary
        evidence.settings.append(config)
        parts = [summary.get("learner") if is_mixed else None, config["algorithm"], *config["combine"]]
        method = "+".join(filter(None, [*parts, config["infer_groups"]])).removesuffix("+ERM")
        domain = ", ".join(config["test_domains"] or ())
        if config["train_domains"]:
            domain = f"all but {', '.join(config['train_domains'])}"
        fixed = {name: config[name] for name, own in SETTINGS.items() if name != "seed" and not own.metadata["free"]}
        key = json.dumps(fixed, sort_keys=True)
        if summary["status"] != "completed" or not (run.path / "test_pred.csv").exists():
            reason = summary.get("reason") or "It has no test_pred.csv."
            place = {"algorithm": method, "test_domain": domain, "trial": run.path.name, "seed": config["seed"]}
            evidence.failures.append(place | {"status": summary["status"], "reason": reason})
            failed.add((domain, key))
            continue
        first.setdefault(domain, run)
        for other, names in ((first[domain], ["data_fingerprint"]), (next(iter(first.values())), _ALIKE)):
            if any(config[name] != other.config[name] for name in names):
                raise UserError(
                    f"{run.path} and {other.path} differ in their data, splits or --val_metric. Report them apart."
                )
        settings[method, domain][key].append(run)
        evidence.val_metric = config["val_metric"]
    if not first:
        raise _nothing_to_report(folder)

    for (method, domain), trials in settings.items():
        scores = [np.mean([run.score() for run in runs]) for runs in trials.values()]
        examples = [runs[0] for runs in trials.values()]
        for trial, run in enumerate(examples):
            shown = run.summary.get("options", {name: run.config[name] for name in ("lr", "weight_decay")})
            place = {"algorithm": method, "test_domain": domain, "trial": trial, "score": scores[trial]}
            evidence.trials.append(place | shown | run.config["hparams"])
        trial = int(np.argmin(scores) if examples[0].config["val_metric_decreasing"] else np.argmax(scores))
        key = list(trials)[trial]
        if (domain, key) in failed:
            evidence.unreliable.add(method)
        by_seed = {run.config["seed"]: run for run in trials[key]}  # a seed that was run twice is still one seed
        for seed, run in sorted(by_seed.items()):
            evidence.truths[domain], predictions = _read(run.path)
            epoch = run.summary["best_epoch"]
            evidence.results.append(Result(method, domain, seed, trial, epoch, predictions, run.curve(), run.path))
            evidence.describe(method, run.config, run.summary)
            evidence.note_warnings(method, run.summary)
            evidence.read_classes(RunFolder(run.path))
    evidence.goal = goal or goal_of(evidence.val_metric)
    if evidence.goal != goal_of(evidence.val_metric):
        evidence.notes.append(f"Their settings and epochs were chosen by {evidence.val_metric}, for another goal.")
    evidence.methods = sorted({method for method, _ in settings}, key=lambda method: (method != "ERM", method))
    evidence.notes.append("These runs were made one by one, so nothing ensures that the methods had equal budgets.")
    if any(map(_has_units_or_groupings, first.values())):
        evidence.notes.append("Test rows count as independent here, and only the cells as groups. A study does better.")
    return evidence


def _runs_in(folder: Path) -> Iterator[Run]:
    """Those in it and below it. Defaults stand in for the settings that an earlier release did not have."""
    for path in sorted(file.parent for file in folder.rglob("config.json")):
        run = RunFolder(path)
        if run.part_of(run.config) == "run" and {NEW, WHOLE, MOVING}.isdisjoint(path.parts):
            summary = run.stored_summary() or {"status": "running", "reason": "It has no summary.json."}
            yield Run(path, Config().settings() | read_json(run.config), summary)


def _nothing_to_report(folder: Path) -> UserError:
    if not (folder / "config.json").exists() and any(folder.glob("*_eval.csv")):
        return UserError(
            f"{folder} holds logs such as WILDS writes, and a report needs each test row's label and group. "
            "`shiftzoo.load_run(folder).logs` reads them from Python."
        )
    found = [path.name for path in RunFolder(folder).files() if path.name.startswith("found_")]
    return UserError(
        f"{folder} holds no study, no DomainBed sweep and no completed run with test predictions."
        + (f" What the run found is in {listing(sorted(found))}." if found else "")
    )


def _has_units_or_groupings(run: Run) -> bool:
    schema = upgraded_schema(load_checkpoint(RunFolder(run.path).schema), run.config)
    return len(run.config["report_by"]) > 1 or schema["unit_column"] is not None


def _read(path: Path) -> tuple[GroundTruth, Any]:
    """The truth and the predictions in the run's `test_pred.csv`."""
    schema = load_checkpoint(RunFolder(path).schema)
    classes = {name: i for i, name in enumerate(schema["fields"].get("y", ()))}

    def values(frame: pd.DataFrame, part: str) -> Any:
        if labels := schema.get("label_names"):
            return frame[[f"{part}_{name}" for name in labels]].replace("", str(UNKNOWN)).to_numpy().astype(int)
        return np.array([float(cell) if schema["target"] else classes[from_csv_cell(cell)] for cell in frame[part]])

    try:
        frame = pd.read_csv(path / "test_pred.csv", dtype=str, keep_default_na=False)
        y, predictions = values(frame, "label"), values(frame, "prediction")
        present, g = np.unique(frame["group"].astype(int), return_inverse=True)
        weights = frame["weight"].to_numpy(np.float64) if "weight" in frame else None
    except (ValueError, KeyError):
        y = np.empty(0)
    if len(y) != int(schema["splits"]["test"][1].sum()):
        raise UserError(f"{path / 'test_pred.csv'} is not as the run wrote it. Restore it, or move that run away.")
    names = list(map(Grouper(schema["fields"], schema["cell_fields"]).group_str, present.tolist()))
    return GroundTruth(y, g[None], names, np.arange(len(y)), weights), predictions
