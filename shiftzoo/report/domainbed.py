"""A sweep that DomainBed made, under its three rules of selection."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from shiftzoo.core.errors import UserError, warn

Record = dict[str, Any]
Choice = tuple[float, float]
"""A validation score, and the test accuracy that goes with it."""

DOMAINS = {
    "ColoredMNIST": "+90% +80% -90%",
    "DomainNet": "clip info paint quick real sketch",
    "OfficeHome": "A C P R",
    "PACS": "A C P S",
    "RotatedMNIST": "0 15 30 45 60 75",
    "TerraIncognita": "L100 L38 L43 L46",
    "VLCS": "C L S V",
}


def sweep_results(folder: Path) -> pd.DataFrame:
    """For each rule, dataset, algorithm, test domain and trial seed, the accuracy of the chosen run."""
    groups: dict[tuple[str, str, int, int], dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*/results.jsonl")):
        if not (path.parent / "done").exists():
            warn(f"The run in {path.parent} is not done, so only its steps so far count.")
        if not (records := _records(path)):
            warn(f"{path} is empty, so that run is left out.")
        for record in records:
            args = record["args"]
            for domain in args["test_envs"]:
                key = args["dataset"], args["algorithm"], domain, args["trial_seed"]
                groups[key][args["hparams_seed"]].append(record)
    rows = []
    for title, rule in RULES.items():
        for (dataset, algorithm, domain, seed), draws in sorted(groups.items()):
            candidates = (list(rule(records, domain)) for records in draws.values())
            if choices := [max(steps, key=lambda it: it[0]) for steps in candidates if steps]:  # each draw's first best
                names = DOMAINS.get(dataset, "").split()
                name = names[domain] if domain < len(names) else str(domain)
                rows.append([algorithm, name, seed, "acc_avg", max(choices)[1], title, dataset])
    if not rows:
        raise UserError(f"The sweep in {folder} has no run that holds out exactly one domain. Let some finish.")
    return pd.DataFrame(rows, columns=["algorithm", "test_domain", "seed", "metric", "value", "selection", "dataset"])


def _records(path: Path) -> list[Record]:
    records = []
    for line, text in enumerate(path.read_bytes().splitlines(), start=1):
        if not text.strip():
            continue
        try:
            args = (record := json.loads(text))["args"]
            envs = [*args["test_envs"], *_others(record, -1)]
            kinds: dict[Any, list[Any]] = {
                str: [args["dataset"], args["algorithm"]],
                int: [args["trial_seed"], args["hparams_seed"], *envs],
                int | float: [record["step"], *(record[f"env{i}_{part}_acc"] for i in envs for part in ("in", "out"))],
            }
            if not all(isinstance(value, kind) for kind, values in kinds.items() for value in values):
                raise TypeError
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path}, line {line}, is not a record of DomainBed's. Mend or remove it.") from None
        records.append(record)
    return records


def _others(record: Record, domain: int) -> list[int]:
    matches = (re.fullmatch(r"env(\d+)_out_acc", key) for key in record)
    return [int(match[1]) for match in matches if match and int(match[1]) != domain]


def _alone(records: list[Record]) -> list[Record]:
    return sorted((record for record in records if len(record["args"]["test_envs"]) == 1), key=lambda it: it["step"])


def _training_domains(records: list[Record], domain: int) -> Iterator[Choice]:
    for record in _alone(records):
        yield mean(record[f"env{i}_out_acc"] for i in _others(record, domain)), record[f"env{domain}_in_acc"]


def _leave_one_out(records: list[Record], domain: int) -> Iterator[Choice]:
    pairs = {(record["step"], frozenset(record["args"]["test_envs"])): record for record in records}
    for record in _alone(records):
        partners = {i: pairs.get((record["step"], frozenset([domain, i]))) for i in _others(record, domain)}
        if all(partners.values()):
            yield mean(value[f"env{i}_in_acc"] for i, value in partners.items() if value), record[f"env{domain}_in_acc"]


def _oracle(records: list[Record], domain: int) -> Iterator[Choice]:
    for record in _alone(records)[-1:]:
        yield record[f"env{domain}_out_acc"], record[f"env{domain}_in_acc"]


RULES = {
    "training-domain validation set": _training_domains,
    "leave-one-domain-out cross-validation": _leave_one_out,
    "test-domain validation set (oracle)": _oracle,
}
"""Each gives the choices among the steps of one draw of hyperparameters."""
