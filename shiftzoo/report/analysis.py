"""From evidence to the tables of a comparison, and its verdict."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Floats
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.statistics import LEVEL, Estimate, Resampler, estimate, holm
from shiftzoo.study.goal import AVERAGE, GOALS, goal_metric

REFERENCE = "ERM"


@dataclass(frozen=True)
class Comparison:
    """What `shiftzoo.compare` returns: a verdict, and tables of the scores, the trials and the failed runs."""

    verdict: str = ""
    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For each method and metric: the value and its 95% interval, and the same for its difference from ERM."""
    results: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For each method, held-out domain and seed: the average, the worst group's score, and every group's."""
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    goal: str = AVERAGE
    """What the verdict and the advice go by: average or worst_group."""

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.summary}"


def analyse(evidence: Evidence) -> Comparison:
    """Score each method with intervals, test its differences from ERM, and give the verdict."""
    classifies = evidence.task == "classification"
    base = "acc" if classifies else "mse"
    metrics = [f"{base}_avg", f"{base}_wg"]
    resamplers = {domain: Resampler(truth) for domain, truth in evidence.truths.items()}
    scores: dict[tuple[str, str, str], dict[int, Floats]] = defaultdict(dict)
    least: dict[tuple[str, str, str], float] = defaultdict(float)  # an accuracy is unsure by at least one unit's share
    rows = []
    for result in evidence.results:
        resampler = resamplers[result.domain]
        average, worst, by_group = resampler.scores(result.predictions)
        sizes = resampler.sizes(int(np.nan_to_num(by_group, nan=np.inf).argmin()))
        named = [(metrics[0], "all", average[0]), (metrics[1], "worst", worst[0])]
        named += [(base, *pair) for pair in zip(resampler.truth.group_names, by_group, strict=True)]
        for metric, group, value in named:
            rows.append([result.method, result.domain, result.seed, metric, value, group, result.trial, result.epoch])
        for metric, values, size in zip(metrics, (average, worst), sizes, strict=True):
            key = result.method, metric, result.domain
            scores[key][result.seed] = values
            least[key] = max(least[key], 1 / size if classifies else 0)
    columns = ["algorithm", "test_domain", "seed", "metric", "value", "group", "trial", "epoch"]
    results = pd.DataFrame(rows, columns=columns).assign(selection=evidence.selection)

    unknown, lines = Estimate(math.nan), []
    for method in evidence.methods:
        for metric in metrics:
            own, reference = ([scores[name, metric, domain] for domain in resamplers] for name in (method, REFERENCE))
            floors = np.array([[least[name, metric, domain] for domain in resamplers] for name in (method, REFERENCE)])
            level = estimate([np.array([*by_seed.values()]) for by_seed in own], floors[0]) if all(own) else unknown
            paired = list(map(_differences, own, reference))
            gain = estimate(paired, floors.max(0)) if method != REFERENCE and all(map(len, paired)) else unknown
            limits = np.clip([level.low, level.high], 0, 1 if classifies else None)
            reach = np.clip([gain.low, gain.high], -1, 1) if classifies else [gain.low, gain.high]
            lines.append([method, metric, level.value, *limits, gain.value, *reach, gain.p, min(map(len, own))])
    columns = "algorithm metric value low high difference difference_low difference_high p n_seeds".split()
    summary = pd.DataFrame(lines, columns=columns)
    summary["p_corrected"] = holm(summary["p"].tolist())
    reliable = ~summary["algorithm"].isin(evidence.unreliable) & (REFERENCE not in evidence.unreliable)
    sure = reliable & (summary["p_corrected"] < LEVEL)
    summary["finding"] = np.where(sure, np.where((summary["difference"] > 0) == classifies, "better", "worse"), "")
    summary["selection"] = evidence.selection
    trials, failures = pd.DataFrame(evidence.trials), pd.DataFrame(evidence.failures)
    return Comparison(_verdict(summary, evidence), summary, results, trials, failures, evidence.goal)


def _differences(own: dict[int, Floats], reference: dict[int, Floats]) -> Floats:
    """For the seeds that both have. With none in common, the runs are independent, and any pairing is fair."""
    pairs = [(seed, seed) for seed in own if seed in reference] or list(zip(own, reference, strict=False))
    return np.array([own[ours] - reference[theirs] for ours, theirs in pairs])


def _verdict(summary: pd.DataFrame, evidence: Evidence) -> str:
    scope = "on these held-out domains" if any(evidence.truths) else "on this test split"
    start = "With an oracle that chose by the test labels, " if evidence.selection == "oracle" else ""
    judged = summary[summary["metric"] == goal_metric(evidence.goal, evidence.task)]
    better, where = judged[judged["finding"] == "better"], GOALS[evidence.goal]
    if summary["p"].isna().all():
        alone = REFERENCE not in evidence.methods or len(evidence.methods) == 1
        lacking = "ERM and another method" if alone else "two or more seeds of each"
        sentence = f"there is no verdict, as that takes {lacking}"
    elif REFERENCE in evidence.unreliable:
        sentence = "there is no verdict, as a run of ERM's chosen settings failed"
    elif better.empty:
        elsewhere = (summary["finding"] == "better").any()
        sentence = "nothing here reliably beats ERM " + (f"{where} {scope}" if elsewhere else scope)
    else:
        ranked = better.sort_values("difference", key=abs, ascending=False)
        names, gain = ranked["algorithm"].tolist(), abs(ranked["difference"].iloc[0])
        *first, last = names if len(names) <= 3 else [*names[:3], f"{len(names) - 3} more"]
        who = f"{', '.join(first)} and {last}" if first else last
        size = f"{100 * gain:.1f} points" if evidence.task == "classification" else f"{gain:.3g} in MSE"
        beat, by = ("beats", "by") if len(names) == 1 else ("beat", "by up to")
        sentence = f"{scope}, {who} reliably {beat} ERM {where} ({by} {size})"
    text = start + sentence
    return f"{text[0].upper()}{text[1:]}."
