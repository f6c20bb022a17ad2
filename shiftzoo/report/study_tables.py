"""The main table of a comparison, and those of a DomainBed sweep."""

import math
from typing import Any

import pandas as pd

from shiftzoo.core.errors import counted, listing
from shiftzoo.report.analysis import REFERENCE, Comparison
from shiftzoo.report.evidence import Evidence
from shiftzoo.report.tables import TextTable, number


def main_table(comparison: Comparison, evidence: Evidence) -> TextTable:
    """Each method's average and worst-group score and its differences from ERM, all with intervals."""
    summary, percent, n_domains = comparison.summary, evidence.task == "classification", len(evidence.truths)

    def interval(value: float, low: float, high: float, signed: bool) -> str:
        ends = "" if math.isnan(low) else f" ({number(low, percent, signed)} to {number(high, percent, signed)})"
        return number(value, percent, signed) + ends

    rows = []
    for method in evidence.methods:
        cells = [method + (" (group-balanced ERM)" if method == "ReSample" else "")]
        if method in evidence.unreliable:
            cells[0] += " (some runs failed)"
        if method in evidence.adapting:
            cells[0] += " (adaptation)"
        if evidence.only_answer(method) is not None:
            cells[0] += " (predicts one class)"
        for line in summary[summary["algorithm"] == method].to_dict("records"):
            gain = interval(line["difference"], line["difference_low"], line["difference_high"], signed=True)
            finding = line["finding"] or ("unsure" if line["difference_low"] > 0 or line["difference_high"] < 0 else "")
            cells.append(interval(line["value"], line["low"], line["high"], signed=False))
            cells.append("" if method == REFERENCE else f"{gain} {finding}".strip())
        rows.append(cells)
    what = "Test accuracy in percent" if percent else "Test mean squared error (lower is better)"
    over, weights = "", "The average counts every test row alike."
    if n_domains > 1:
        over = f", as the mean over {n_domains} held-out domains"
        weights = "Each domain counts alike, whatever its size; within a domain, the average counts its rows alike."
    caption = (
        f"{what} on {evidence.title}{over}, with 95% intervals over seeds and test rows; the settings are held fixed. "
        f"Settings, and a network's epoch, were chosen by {evidence.chosen_by}. {weights} A "
        "difference is marked better or worse only if it holds after correcting for the number of comparisons."
    )
    if evidence.model:
        caption += f" ERM trains the {evidence.model}."
    if small := evidence.small_domains():
        names = listing(f"{name or 'the test split'} ({counted(size, 'row')})" for name, size in small.items())
        share = f", yet {len(small) / n_domains:.0%} of each figure" if n_domains > len(small) else ""
        caption += f" Too small to judge by{share}: {names}."
    if any(cell.endswith("unsure") for row in rows for cell in row):
        caption += " An unsure one has an interval that misses zero, which among this many can be chance."
    if n_domains > 1:
        caption += " Each domain has its own worst group."
    seeds = comparison.results.groupby(["test_domain", "algorithm"])["seed"].agg(frozenset)
    if seeds.groupby("test_domain").nunique().max() > 1:
        caption += " The methods' seeds differ, so a difference uses only runs that pair up with ERM's."
    if (summary["n_seeds"] == 1).any():
        caption += " With one seed there is no interval."
    if summary["value"].isna().any():
        caption += " A dash means that no setting completed in some domain."
    return TextTable(caption, ["method", "average", "against ERM", "worst group", "against ERM"], rows)


def sweep_tables(results: pd.DataFrame) -> list[TextTable]:
    """A table of methods by domains for each rule and dataset in the `results` of a DomainBed sweep."""

    def cell(values: "pd.Series[Any]") -> str:
        error = f" ± {number(values.sem(), percent=True)}" if values.count() > 1 else ""  # type: ignore[arg-type]
        return number(values.mean(), percent=True) + error

    tables = []
    for (rule, dataset), part in results.groupby(["selection", "dataset"], sort=False):
        domains, rows = part["test_domain"].unique().tolist(), []
        for algorithm, runs in part.groupby("algorithm"):
            wide = runs.pivot(index="seed", columns="test_domain", values="value").reindex(columns=domains)
            average = number(wide.mean().mean(skipna=False), percent=True)
            rows.append([str(algorithm), *wide.apply(cell), average])
        caption = f"{dataset}, chosen by {rule}. Accuracy in percent ± the standard error over seeds (by n - 1)."
        tables.append(TextTable(caption, ["method", *domains, "Avg"], rows))
    return tables
