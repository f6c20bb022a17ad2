"""The test scores in a suite's folder, as one long table."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from shiftzoo.core.errors import UserError
from shiftzoo.report.analysis import analyse
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.from_study import study_evidence
from shiftzoo.report.reading import failure_lines
from shiftzoo.study.design import FRESH, WHOLE, Design
from shiftzoo.study.goal import GOALS, goal_metric
from shiftzoo.study.suite import Part, Suite

IN_DISTRIBUTION = "in distribution"
"""Stands for the test domain in the score of the training times' held-out rows, which also chose the epoch."""
COLUMNS = ["dataset", "source", "cut", "test_domain", "algorithm", "seed", "metric", "value"]


@dataclass
class SuiteEvidence:
    """What a suite's tables are made from."""

    suite: Suite
    results: pd.DataFrame = field(default_factory=pd.DataFrame)
    """With `COLUMNS`. A score that should be there and is not is NaN."""
    parts: dict[str, Evidence] = field(default_factory=dict)
    """Those that have results, by name."""
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> Evidence:
        """That of some part, for what all have in common."""
        return next(iter(self.parts.values()))

    def joined(self, table: str) -> pd.DataFrame:
        """The `trials` or the `failures` of all parts."""
        return pd.DataFrame([{"part": name} | row for name, part in self.parts.items() for row in getattr(part, table)])


def suite_evidence(folder: Path, selection: str | None, goal: str | None) -> SuiteEvidence:
    """The evidence of the suite in `folder`, under the rule `selection` and the `goal`, or else under its own."""
    found, errors = SuiteEvidence(Suite.load(folder)), []
    rows: list[list[Any]] = []
    for part in found.suite.parts:
        try:
            if not (folder / part.path / "study.json").exists():
                raise UserError("It has not been run. Run `shiftzoo compare` on this folder again.")
            evidence = found.parts[str(part)] = study_evidence(folder / part.path, selection, goal)
        except UserError as error:
            errors.append(error)
            found.notes.append(f"{part} has no result. {error}")
            continue
        rows += _scores(part, Design.load(folder / part.path), evidence)
        notes = [f"{part.dataset}: {note}" for note in (*evidence.warnings, *evidence.notes)]
        found.notes += [note for note in notes if note not in found.notes]
        found.notes += [
            f"{part}, runs that failed or are missing: {line.strip()}" for line in failure_lines(evidence)[1:]
        ]
        if not (part.source or part.cut or part.repeat is not None):
            found.notes.append(f"{part}: {analyse(evidence).verdict}")
    if not found.parts:
        raise errors[0]
    found.results = pd.DataFrame(rows, columns=COLUMNS)
    return found


def _scores(part: Part, design: Design, evidence: Evidence) -> Iterator[list[Any]]:
    """A row of `COLUMNS` for each score that the design calls for."""
    protocol = design.settings.get("protocol")
    average, worst = (goal_metric(goal, evidence.task) for goal in GOALS)
    results = {(result.domain, result.method, result.seed % FRESH): result for result in evidence.results}
    for domain, method, seed in itertools.product(
        design.domains, design.methods, range(design.n_fresh or design.n_seeds)
    ):
        truth, result = evidence.truths[domain], results.get((domain, method, seed))
        predictions = result.predictions if result else truth.y  # without a result, only the scores' names count
        if domain == WHOLE and (protocol in ("domainbed", "eval_fix") or "train_domains" in design.settings):
            scores = [(name, average, score) for name, score in truth.by_domain(predictions).items()]
            if protocol == "eval_fix":
                scores.append((IN_DISTRIBUTION, average, result.val[average] if result else math.nan))
        else:  # under DomainBed's protocol a domain has no groups within it
            metrics = [average] if protocol == "domainbed" else [average, worst]
            scores = [(domain, metric, abs(truth.merit(predictions, metric == worst))) for metric in metrics]
        number = seed if part.repeat is None else part.repeat
        for name, metric, score in scores:
            yield [part.dataset, part.source, part.cut, name, method, number, metric, score if result else math.nan]
