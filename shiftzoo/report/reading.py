"""Sentences that help a newcomer to read a comparison."""

from collections import defaultdict

import numpy as np

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.core.errors import listing
from shiftzoo.core.model_names import learners
from shiftzoo.core.text import summary_of
from shiftzoo.report.analysis import REFERENCE, Comparison
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.tables import TextTable, number
from shiftzoo.study.goal import GOALS, goal_metric

MOST_REASONS = 5


def what_was_tested(evidence: Evidence) -> str:
    """A sentence or two on which rows the models were tested on."""
    sizes = {domain: f"{len(truth.y):,} rows" for domain, truth in evidence.truths.items()}
    if not any(sizes):
        return f"Every model was tested on the same {sizes['']}, which it had not trained on."
    names = listing(f"{domain or 'the test split'} ({size})" for domain, size in sizes.items())
    return (
        "A domain is where rows come from, such as a hospital or a year. The models were trained on the other domains "
        f"and tested on {names}{', each in turn' if len(sizes) > 1 else ''}."
    )


def goal_sentences(comparison: Comparison, evidence: Evidence) -> str:
    """The goal, and what the table shows under the other one."""
    other = next(goal for goal in GOALS if goal != evidence.goal)
    rows = comparison.summary[comparison.summary["metric"] == goal_metric(other, evidence.task)]
    said = f"The goal is the best score {GOALS[evidence.goal]}."
    if winners := rows[rows["finding"] == "better"]["algorithm"].tolist():
        said += (
            f" The table marks {listing(winners)} as better {GOALS[other]}: if that matters more, pass --goal {other}."
        )
    return said


def cautions(comparison: Comparison, evidence: Evidence) -> list[str]:
    """What the main table alone could hide."""
    summary, classifies = comparison.summary, next(iter(evidence.truths.values())).classifies
    said = []
    others = summary[(summary["algorithm"] != REFERENCE) & summary["p"].notna()]
    if len(others) and not (others["finding"] == "better").any():
        hopes = others["difference_high"] if classifies else -others["difference_low"]
        average, worst = (max(hopes[others["metric"] == goal_metric(goal, evidence.task)].max(), 0) for goal in GOALS)
        unit = " points" if classifies else " in MSE"
        said.append(
            f"That does not make the methods equal: the intervals leave room for gains of up to "
            f"{number(average, classifies)}{unit} on average and {number(worst, classifies)} in the worst group. "
            "More seeds or more test rows would narrow them."
        )
    if any(truth.weights is not None for truth in evidence.truths.values()):
        said.append("Each test row counts by its --weight, in the scores and in their intervals.")
    results = comparison.results
    undefined = results.groupby(["test_domain", "group"])["value"].count().loc[lambda counts: counts == 0]
    if len(undefined):
        names = listing(dict.fromkeys(f"({name})" for _, name in undefined.index))
        said.append(f"These groups have no weight, and so no score: {names}.")
    own = results[(results["algorithm"] == REFERENCE) & results["metric"].isin(["acc", "mse"])]
    if len(own):
        means = own.groupby(["test_domain", "group"])["value"].mean().dropna()
        place = int(means.argmin() if classifies else means.argmax())
        (domain, name), score = means.index[place], number(means.iloc[place], classifies) + ("%" if classifies else "")
        truth = evidence.truths[domain]
        size = int((truth.groups == truth.group_names.index(name)).sum())
        said.append(
            "A group is a part of the test rows that is scored on its own, and y is the label. ERM does worst on the "
            f"group ({name}), of {size:,} rows, where it scores {score}."
        )
    if classifies and all(truth.y.ndim == 1 for truth in evidence.truths.values()):
        whose = "each domain's" if len(evidence.truths) > 1 else "the test rows'"
        share = np.mean(
            [np.bincount(truth.y, truth.weights).max() / truth.row_weights.sum() for truth in evidence.truths.values()]
        )
        said.append(f"For scale, always answering {whose} commonest class would average {number(float(share), True)}%.")
    return said


def failure_lines(evidence: Evidence) -> list[str]:
    """For the terminal: each of the commonest reasons once, with the methods that met it."""
    methods: dict[str, list[str]] = defaultdict(list)
    for failure in evidence.failures:
        methods[failure["reason"]].append(failure["algorithm"])
    ranked = sorted(methods.items(), key=lambda item: -len(item[1]))
    lines = [f"  {len(its):,} of {listing(dict.fromkeys(its))}: {reason}" for reason, its in ranked[:MOST_REASONS]]
    return [f"{len(evidence.failures):,} runs failed or are missing; the page lists them all.", *lines] if lines else []


def methods_table(evidence: Evidence) -> TextTable:
    """Each method's idea, from its docstring, and how it draws its batches."""
    known = algorithms()

    def summary(method: str) -> str:
        classes = (registry[name] for name in method.split("+") for registry in (known, learners()) if name in registry)
        return " ".join(map(summary_of, classes))

    rows = [[method, summary(method), evidence.about.get(method, "")] for method in evidence.methods]
    return TextTable("What each method does, and how it draws its batches.", ["method", "idea", "batches"], rows)
