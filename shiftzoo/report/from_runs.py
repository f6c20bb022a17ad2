"""The evidence in one run's folder, or in a folder of runs that `shiftzoo train` made."""

import json
from collections import defaultdict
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

Run = tuple[Path, dict[str, Any], dict[str, Any]]
"""Its folder, config and summary."""
_ALIKE = ["dataset", "dataset_kwargs", "target", "labels", "task", "domain", "val_metric", "val_metric_decreasing"]
_ALIKE += ["weight"]


def runs_evidence(folder: Path, goal: str | None = None) -> Evidence:
    """Runs that differ only in their seed are one setting, and each method's best by validation counts."""
    evidence = Evidence(folder.absolute().name, "val", "the validation rows", "", [], {})
    settings: dict[tuple[str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    first: dict[str, Run] = {}
    failed: set[tuple[str, str]] = set()
    paths = sorted(file.parent for file in folder.rglob("config.json") if RunFolder(file.parent).part_of(file) == "run")
    paths = [path for path in paths if not {NEW, WHOLE, MOVING} & set(path.parts)]
    unknown: dict[str, Any] = {"status": "running", "reason": "It has no summary.json."}
    summaries = {path: RunFolder(path).stored_summary() or unknown for path in paths}
    is_mixed = len({summary.get("learner") for summary in summaries.values() if summary["status"] == "completed"}) > 1
    for path, summary in summaries.items():
        config = read_json(path / "config.json")
        evidence.settings.append(config)
        parts = [
            summary.get("learner") if is_mixed else None,
            config["algorithm"],
            *config["combine"],
            config["infer_groups"],
        ]
        method = "+".join(filter(None, parts)).removesuffix("+ERM")
        domain = ", ".join(config["test_domains"] or ())
        config = Config().settings() | config  # for those that an earlier version did not have
        domain = f"all but {', '.join(config['train_domains'])}" if config["train_domains"] else domain
        fixed = {name: config[name] for name, own in SETTINGS.items() if name != "seed" and not own.metadata["free"]}
        key = json.dumps(fixed, sort_keys=True)
        if summary["status"] != "completed" or not (path / "test_pred.csv").exists():
            reason = summary.get("reason") or "It has no test_pred.csv."
            place = {"algorithm": method, "test_domain": domain, "trial": path.name, "seed": config["seed"]}
            evidence.failures.append(place | {"status": summary["status"], "reason": reason})
            failed.add((domain, key))
            continue
        first.setdefault(domain, (path, config, summary))
        for (other, theirs, _), names in ((first[domain], ["data_fingerprint"]), (next(iter(first.values())), _ALIKE)):
            if any(config[name] != theirs[name] for name in names):
                raise UserError(f"{path} and {other} differ in their data, splits or --val_metric. Report them apart.")
        settings[method, domain][key].append((path, config, summary))
    if not first:
        if not (folder / "config.json").exists() and any(folder.glob("*_eval.csv")):
            raise UserError(
                f"{folder} holds logs such as WILDS writes, and a report needs each test row's label and group. "
                "`shiftzoo.load_run(folder).logs` reads them from Python."
            )
        found = [path.name for path in RunFolder(folder).files() if path.name.startswith("found_")]
        raise UserError(
            f"{folder} holds no study, no DomainBed sweep and no completed run with test predictions."
            + (f" What the run found is in {listing(sorted(found))}." if found else "")
        )

    for (method, domain), trials in settings.items():
        config = first[domain][1]
        metric, sign = config["val_metric"], -1 if config["val_metric_decreasing"] else 1
        curves = {run[0]: _curve(run[0], metric) for runs in trials.values() for run in runs}
        scores = [
            np.mean([_best(curves[path], summary, metric) for path, _, summary in runs]) for runs in trials.values()
        ]
        for trial, (runs, score) in enumerate(zip(trials.values(), scores, strict=True)):
            _, own, summary = runs[0]
            shown = summary.get("options", {name: own[name] for name in ("lr", "weight_decay")}) | own["hparams"]
            evidence.trials.append({"algorithm": method, "test_domain": domain, "trial": trial, "score": score} | shown)
        trial = int(np.argmax(sign * np.array(scores)))
        if (domain, list(trials)[trial]) in failed:
            evidence.unreliable.add(method)
        # A seed that was run twice is still one seed.
        by_seed = {run[1]["seed"]: run for run in list(trials.values())[trial]}
        for seed, (path, config, summary) in sorted(by_seed.items()):
            evidence.truths[domain], predictions = _read(path)
            result = Result(method, domain, seed, trial, summary["best_epoch"], predictions, curves[path], path)
            evidence.results.append(result)
            evidence.describe(method, config, summary)
            evidence.note_warnings(method, summary)
            evidence.read_classes(RunFolder(path))
        evidence.val_metric, evidence.goal = metric, goal or goal_of(metric)
    if evidence.goal != goal_of(evidence.val_metric):
        evidence.notes.append(f"Their settings and epochs were chosen by {evidence.val_metric}, for another goal.")
    evidence.methods = sorted({method for method, _ in settings}, key=lambda method: (method != "ERM", method))
    evidence.notes.append("These runs were made one by one, so nothing ensures that the methods had equal budgets.")
    if any(config["report_by"][1:] or _has_units(path, config) for path, config, _ in first.values()):
        evidence.notes.append("Test rows count as independent here, and only the cells as groups. A study does better.")
    return evidence


def _has_units(path: Path, settings: dict[str, Any]) -> bool:
    return upgraded_schema(load_checkpoint(RunFolder(path).schema), settings)["unit_column"] is not None


def _curve(path: Path, metric: str) -> list[tuple[int, float]]:
    log = next(it for name in ("val_eval.csv", "val_algo.csv") if metric in (it := pd.read_csv(path / name)))
    return list(zip(log["epoch"].tolist(), log[metric].tolist(), strict=True))


def _best(curve: list[tuple[int, float]], summary: dict[str, Any], metric: str) -> float:
    return float(summary["splits"]["val"].get(metric, dict(curve)[summary["best_epoch"]]))


def _read(path: Path) -> tuple[GroundTruth, Any]:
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
