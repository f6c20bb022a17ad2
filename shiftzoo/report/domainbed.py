"""A sweep that DomainBed made, under its three rules of selection."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from statistics import mean

import pandas as pd
import pydantic

from shiftzoo.core.errors import UserError, warn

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


class Record(pydantic.BaseModel, strict=True):
    """A line of `results.jsonl`: one run's arguments, and its accuracies at one step."""

    dataset: str
    algorithm: str
    test_envs: list[int]
    trial_seed: int
    hparams_seed: int
    step: float
    in_acc: dict[int, float]
    """For each domain, on the larger part of its rows, which training uses unless the domain is held out."""
    out_acc: dict[int, float]
    """For each domain, on its other rows."""


def sweep_results(folder: Path) -> pd.DataFrame:
    """For each rule, dataset, algorithm, test domain and trial seed, the accuracy of the chosen run."""
    groups: dict[tuple[str, str, int, int], dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*/results.jsonl")):
        if not (path.parent / "done").exists():
            warn(f"The run in {path.parent} is not done, so only its steps so far count.")
        records = _records(path)
        if not records:
            warn(f"{path} is empty, so that run is left out.")
        for record in records:
            for domain in record.test_envs:
                groups[record.dataset, record.algorithm, domain, record.trial_seed][record.hparams_seed].append(record)
    rows = []
    for title, rule in RULES.items():
        for (dataset, algorithm, domain, seed), draws in sorted(groups.items()):
            candidates = (list(rule(records, domain)) for records in draws.values())
            choices = [max(steps, key=itemgetter(0)) for steps in candidates if steps]  # each draw's first best
            if choices:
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
            raw = json.loads(text)
            matches = [re.fullmatch(r"env(\d+)_out_acc", key) for key in raw]
            domains = [*raw["args"]["test_envs"], *(int(match[1]) for match in matches if match)]
            scores = {part: {i: raw[f"env{i}_{part}"] for i in domains} for part in ("in_acc", "out_acc")}
            records.append(Record(**raw | raw["args"] | scores))
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path}, line {line}, is not a record of DomainBed's. Mend or remove it.") from None
    return records


def _alone(records: list[Record]) -> list[Record]:
    """Those of the run that holds out a single domain, in the order of their steps."""
    return sorted((record for record in records if len(record.test_envs) == 1), key=lambda record: record.step)


def _training_domains(records: list[Record], domain: int) -> Iterator[Choice]:
    for record in _alone(records):
        yield mean(score for i, score in record.out_acc.items() if i != domain), record.in_acc[domain]


def _leave_one_out(records: list[Record], domain: int) -> Iterator[Choice]:
    left_out = {
        (record.step, i): record.in_acc[i] for record in records if len(record.test_envs) == 2 for i in record.test_envs
    }
    for record in _alone(records):
        places = [(record.step, i) for i in record.in_acc if i != domain]
        if all(place in left_out for place in places):
            yield mean(left_out[place] for place in places), record.in_acc[domain]


def _oracle(records: list[Record], domain: int) -> Iterator[Choice]:
    for record in _alone(records)[-1:]:
        yield record.out_acc[domain], record.in_acc[domain]


RULES = {
    "training-domain validation set": _training_domains,
    "leave-one-domain-out cross-validation": _leave_one_out,
    "test-domain validation set (oracle)": _oracle,
}
"""Each gives the choices among the steps of one draw of hyperparameters."""
