"""A suite's results as papers print them: methods by domains for each dataset, and then methods by datasets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from shiftzoo.core.errors import listing
from shiftzoo.report.from_suite import IN_DISTRIBUTION, SuiteEvidence
from shiftzoo.report.tables import TextTable, number
from shiftzoo.study.design import WHOLE
from shiftzoo.study.goal import WORST_GROUP

MISSING, INCOMPLETE = "X", "†"


@dataclass(frozen=True)
class Grid:
    """The scores of one table: a row for each method and seed."""

    title: str
    scores: pd.DataFrame
    classifies: bool
    headline: str | None = None
    """The column that stands for the table. Without one that is the mean of all, which is printed as Avg."""
    of_worst_groups: bool = False

    def by_seed(self) -> "pd.Series[float]":
        """The one figure of each method and seed."""
        return self.scores[self.headline] if self.headline else self.scores.mean(axis=1, skipna=False)

    def by_method(self) -> "pd.Series[float]":
        """The one figure of each method."""
        means = self.scores.groupby(level="algorithm", sort=False).mean()
        return means[self.headline] if self.headline else means.mean(axis=1, skipna=False)


def paper_tables(evidence: SuiteEvidence) -> tuple[list[TextTable], pd.DataFrame, str]:
    """The tables; each method's figure on each dataset; and a sentence on the best."""
    grids: list[Grid] = []
    last: dict[str, Grid] = {}
    for dataset, rows in evidence.results.groupby("dataset", sort=False):
        grids += _grids(str(dataset), rows, evidence)
        last[str(dataset)] = grids[-1]
    datasets = list(dict.fromkeys(part.dataset for part in evidence.suite.parts))
    figures = {name: grid.by_method() for name, grid in last.items()}
    summary = pd.DataFrame(figures, evidence.results["algorithm"].unique(), datasets, dtype=float)
    tables, percent = [_of_grid(grid, evidence) for grid in grids], grids[0].classifies
    # Accuracies have a mean. Squared errors in several units have none.
    has_mean = len(datasets) == 1 or all(grid.classifies for grid in last.values())
    if len(datasets) > 1:
        tables.append(_across(last, summary, has_mean, evidence))
    means, sentence = summary.mean(axis=1, skipna=False).dropna(), ""
    if has_mean:
        summary["Avg"] = means
    if has_mean and len(means) and not any(INCOMPLETE in cell for row in tables[-1].rows for cell in row):
        top = number(means.max() if percent else means.min(), percent)
        best = [method for method, mean in means.items() if number(mean, percent) == top]
        sentence = f"The best mean is {top}, that of {listing(best)}. That alone is no test of a difference."
    return tables, summary.rename_axis("algorithm").reset_index(), sentence


def _grids(dataset: str, rows: pd.DataFrame, evidence: SuiteEvidence) -> Iterator[Grid]:
    """Those of one dataset, from its `rows` of the results. The last one stands for it."""
    parts = [part for part in evidence.suite.parts if part.dataset == dataset]
    classifies = rows["metric"].iloc[0].startswith("acc")
    goal = next(evidence.parts[str(part)].goal for part in parts if str(part) in evidence.parts)
    seeds = [part.repeat for part in parts if part.repeat is not None] or rows["seed"]
    index = pd.MultiIndex.from_product([rows["algorithm"].unique(), sorted(set(seeds))], names=["algorithm", "seed"])

    def wide(some: pd.DataFrame, column: str) -> pd.DataFrame:
        table = some.pivot(index=["algorithm", "seed"], columns=column, values="value")
        return table.reindex(index=index, columns=some[column].unique())

    if evidence.suite.single_source:
        sources = {}
        for source, some in rows.groupby("source", sort=False):
            sources[source] = Grid(f"{dataset}, trained on {source} alone", wide(some, "test_domain"), classifies)
        yield from sources.values()
        means = pd.DataFrame({source: grid.by_seed() for source, grid in sources.items()})
        means = means.reindex(columns=list(dict.fromkeys(part.source for part in parts)))
        yield Grid(f"{dataset} by the domain trained on, as the mean over the others", means, classifies)
    elif (rows["test_domain"] == IN_DISTRIBUTION).any():
        cuts = []
        for part in parts:
            times = wide(rows[rows["cut"] == part.cut], "test_domain")
            held_out = times.pop(IN_DISTRIBUTION) if IN_DISTRIBUTION in times else math.nan
            worst = times.min(axis=1, skipna=False) if classifies else times.max(axis=1, skipna=False)
            later = {"Later, mean": times.mean(axis=1, skipna=False), "Later, worst": worst}
            cuts.append(pd.DataFrame({"In distribution": held_out, **later}))
        title = f"{dataset}, tested from {rows['test_domain'].iloc[0]} on, each time counting alike"
        if len(cuts) > 1:
            title += f", as the mean over {len(cuts)} cuts"
        yield Grid(title, sum(cuts[1:], cuts[0]) / len(cuts), classifies, "Later, mean")
    elif (rows["test_domain"] == WHOLE).all():
        scores = wide(rows, "metric").set_axis(["Average", "Worst group"], axis=1)
        yield Grid(dataset, scores, classifies, "Worst group" if goal == WORST_GROUP else "Average")
    else:
        worst_groups = goal == WORST_GROUP and rows["metric"].str.endswith("_wg").any()
        scores = wide(rows[rows["metric"].str.endswith("_wg") == worst_groups], "test_domain")
        yield Grid(f"{dataset} by the domain held out", scores, classifies, None, bool(worst_groups))


def _of_grid(grid: Grid, evidence: SuiteEvidence) -> TextTable:
    def cell(scores: "pd.Series[float]") -> str:  # given further arguments, pandas 2's `agg` passes all columns at once
        return _cell(scores, grid.classifies, evidence)

    cells = grid.scores.groupby(level="algorithm", sort=False).agg(cell)
    what = "accuracy in percent" if grid.classifies else "mean squared error"
    caption = f"{grid.title}. Test {what}{' in the worst group' if grid.of_worst_groups else ''}."
    return _table(caption, cells, None if grid.headline else grid.by_method(), grid.classifies, evidence)


def _across(grids: dict[str, Grid], means: pd.DataFrame, has_mean: bool, evidence: SuiteEvidence) -> TextTable:
    cells = pd.DataFrame(MISSING, means.index, means.columns)
    for dataset, grid in grids.items():
        for method, mean in means[dataset].dropna().items():
            cells.loc[str(method), dataset] = _cell(grid.by_seed().xs(method), grid.classifies, evidence, mean)
    worst = [name for name, grid in grids.items() if grid.of_worst_groups or grid.headline == "Worst group"]
    errors = [name for name, grid in grids.items() if not grid.classifies]
    caption = "All datasets. Test accuracy in percent"
    if errors:
        caption += f"; mean squared error for {', '.join(errors)}"
    if worst:
        caption += f"; in the worst group for {', '.join(worst)}"
    return _table(f"{caption}.", cells, means.mean(axis=1, skipna=False) if has_mean else None, True, evidence)


def _cell(values: "pd.Series[float]", percent: bool, evidence: SuiteEvidence, mean: float | None = None) -> str:
    """The mean of the seeds' `values`, or the given `mean`, with its standard error."""
    known = values.dropna().to_numpy()
    if not len(known) and mean is None:
        return MISSING
    text = number(known.mean() if mean is None else mean, percent)
    if len(known) > 1:
        text += f" ± {number(known.std(ddof=0 if _divides_by_n(evidence) else 1) / len(known) ** 0.5, percent)}"
    return text + INCOMPLETE if len(known) < len(values) else text


def _table(
    caption: str, cells: pd.DataFrame, averages: "pd.Series[float] | None", percent: bool, evidence: SuiteEvidence
) -> TextTable:
    """The `cells` of each method, then any `averages`. The caption is followed by what the marks mean."""
    rows = []
    for method, *own in cells.itertuples():
        if averages is not None:
            mark = INCOMPLETE if INCOMPLETE in "".join(own) else ""
            own.append(MISSING if math.isnan(averages[method]) else number(averages[method], percent) + mark)
        adapts = any(method in part.adapting for part in evidence.parts.values())
        rows.append([f"{method} (adaptation)" if adapts else method, *own])
    header = ["Algorithm", *cells.columns] if averages is None else ["Algorithm", *cells.columns, "Avg"]
    return TextTable(f"{caption} {_legend(rows, evidence)}", header, rows)


def _divides_by_n(evidence: SuiteEvidence) -> bool:
    return evidence.suite.settings.get("protocol") == "domainbed"


def _legend(rows: list[list[str]], evidence: SuiteEvidence) -> str:
    cells, text = "".join(cell for _, *cells in rows for cell in cells), f"Chosen by {evidence.first.chosen_by}"
    if all(part.goal == WORST_GROUP for part in evidence.parts.values()) and "worst" not in text:
        text += ", for the worst group"
    over = "repeats, with the variance divided by n as in DomainBed" if _divides_by_n(evidence) else "seeds"
    marks = {"±": f"is the standard error over {over}", MISSING: "has no result", INCOMPLETE: "lacks some of its runs"}
    return f"{text}." + "".join(f" {mark} {meaning}." for mark, meaning in marks.items() if mark in cells)
