"""Choosing each method's hyperparameters and epoch.

A run's history holds validation scores and test predictions. Test labels are in other files, which nothing here
opens: the oracle's caller has to hand in a function that scores predictions.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Floats
from shiftzoo.study.design import FRESH, Design, Job
from shiftzoo.study.goal import goal_metric, goal_of
from shiftzoo.study.outcomes import history_of, status_of, val_scores_of

RULES = {
    "val": "the validation rows",
    "val_domain": "a validation domain",
    "leave_one_out": "each training domain left out in turn",
    "domain_folds": "folds of the training domains, or of their times, each held out in turn",
    "worst_group": "the worst group of the validation rows",
    "worst_class": "the worst class of the validation rows",
    "oracle": "the TEST rows (an oracle, which no real use can match)",
}

Oracle = Callable[[str, Any], float]
"""Scores predictions for a held-out domain, higher being better."""


@dataclass(frozen=True)
class Winner:
    """A trial of one method on one held-out domain, with its mean score, higher being better."""

    trial: int
    score: float
    place: float | None = None
    """For leave_one_out and domain_folds, how far through a run's evaluations the chosen one is, from 0 to 1."""


class Chooser:
    """Applies a selection `rule` to the runs of the study in `folder`. The rule "oracle" needs an `oracle`."""

    def __init__(self, design: Design, folder: Path, rule: str, oracle: Oracle | None = None) -> None:
        assert (rule == "oracle") == (oracle is not None)
        self.design, self.folder, self.rule, self._oracle = design, folder, rule, oracle
        self.goal = design.goal_under(rule)
        judged = goal_metric(self.goal, design.task)
        usual = design.val_metric if goal_of(design.val_metric) == self.goal else judged
        of_rules = {"worst_group": judged, "worst_class": "worst_class_acc", "oracle": f"test {judged}"}
        self.metric = of_rules.get(rule, usual)
        decreasing = design.val_metric_decreasing if self.metric == design.val_metric else design.task == "regression"
        self.sign = -1 if decreasing else 1
        self.curve = functools.cache(self._curve)
        self.trials = functools.cache(self._trials)

    def winner(self, method: str, domain: str) -> Winner | None:
        """The best trial of `method` with `domain` held out, or None if no trial completed."""
        return max(self.trials(method, domain), key=lambda trial: trial.score, default=None)

    def jobs_of(self, method: str, domain: str, trial: int, fresh: bool) -> list[Job]:
        """A trial's job for each seed of the search, or with `fresh` for each seed that the search did not use."""
        val_domain = self.design.val_domains(domain, self.rule)[0]
        seeds = range(FRESH, FRESH + self.design.n_fresh) if fresh else range(self.design.n_seeds)
        return [Job(domain, val_domain, method, trial, seed) for seed in seeds]

    def evaluation(self, job: Job, winner: Winner) -> int | None:
        """Which entry of a run's history counts, or None if the run has no result."""
        curve = self.curve(job)
        if not len(curve):
            return None
        return int(curve.argmax()) if winner.place is None else round(winner.place * (len(curve) - 1))

    def _curve(self, job: Job) -> Floats:
        """The score of each evaluation, higher being better. A run that did not complete has none."""
        if status_of(self.folder, job) != "completed":
            return np.empty(0)
        if self._oracle is None:
            scores = self.sign * np.array(val_scores_of(self.folder, job, self.metric))
        elif self.design.settings.get("protocol") == "domainbed":  # its oracle has one look at each run, at the end
            *earlier, last = history_of(self.folder, job)
            score = last.get("oracle_val", {}).get(self.metric.removeprefix("test "), math.nan)
            scores = np.append(np.full(len(earlier), math.nan), self.sign * score)
        else:
            scores = np.array([self._oracle(job.domain, entry["test"]) for entry in history_of(self.folder, job)])
        return np.asarray(np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf))

    def _trials(self, method: str, domain: str) -> list[Winner]:
        """Those of which every run completed, each with its mean score over seeds."""
        found = []
        for trial in range(self.design.n_trials):
            own, *others = (
                [self.curve(Job(domain, val_domain, method, trial, seed, fold)) for seed in range(self.design.n_seeds)]
                for val_domain, fold in self.design.splits(domain, self.rule)
            )
            judging = list(itertools.chain(*others))
            if not all(map(len, own + judging)):
                continue
            if judging:
                places = np.linspace(0, 1, len(own[0]))
                mean = np.mean([curve[np.round(places * (len(curve) - 1)).astype(int)] for curve in judging], 0)
                found.append(Winner(trial, float(mean.max()), float(places[mean.argmax()])))
            else:
                found.append(Winner(trial, float(np.mean([curve.max() for curve in own]))))
        return [winner for winner in found if math.isfinite(winner.score)]
