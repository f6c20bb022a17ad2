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
    for dataset in dict.fromkeys(part.dataset for part in evidence.suite.parts):
        if own := list(_grids(dataset, evidence)):
            grids, last[dataset] = grids + own, own[-1]
    datasets = list(dict.fromkeys(part.dataset for part in evidence.suite.parts))
    summary = pd.DataFrame({name: grid.by_method() for name, grid in last.items()}).reindex(columns=datasets)
    summary = summary.reindex(evidence.results["algorithm"].unique())
    tables, first = [_table(grid, evidence) for grid in grids], grids[0]
    # Accuracies have a mean. Squared errors in several units have none.
    has_mean = len(datasets) == 1 or all(grid.classifies for grid in last.values())
    if len(datasets) > 1:
        tables.append(_across(last, summary, has_mean, evidence))
    means, sentence = summary.mean(axis=1, skipna=False).dropna(), ""
    if has_mean:
        summary["Avg"] = means
    if has_mean and len(means) and not any(INCOMPLETE in cell for row in tables[-1].rows for cell in row):
        top = number(means.max() if first.classifies else means.min(), first.classifies)
        best = [method for method, mean in means.items() if number(mean, first.classifies) == top]
        sentence = f"The best mean is {top}, that of {listing(best)}. That alone is no test of a difference."
    return tables, summary.rename_axis("algorithm").reset_index(), sentence


def _grids(dataset: str, evidence: SuiteEvidence) -> Iterator[Grid]:
    """Those of one dataset. The last one stands for it."""
    rows, parts = evidence.results[evidence.results["dataset"] == dataset], evidence.suite.parts
    if rows.empty:
        return
    parts = [part for part in parts if part.dataset == dataset]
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
        first = rows["test_domain"].iloc[0]
        title = f"{dataset}, tested from {first} on, each time counting alike"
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


def _table(grid: Grid, evidence: SuiteEvidence) -> TextTable:
    rows, average = [], grid.by_method()
    for method, scores in grid.scores.groupby(level="algorithm", sort=False):
        cells = [_cell(scores[column], grid.classifies, evidence) for column in scores]
        mean = [] if grid.headline else [_mean(average[str(method)], grid.classifies, cells)]
        rows.append([_label(str(method), evidence), *cells, *mean])
    what = "accuracy in percent" if grid.classifies else "mean squared error"
    caption = (
        f"{grid.title}. Test {what}{' in the worst group' if grid.of_worst_groups else ''}. {_legend(rows, evidence)}"
    )
    return TextTable(
        caption, ["Algorithm", *map(str, grid.scores.columns), *(["Avg"] if not grid.headline else [])], rows
    )


def _across(grids: dict[str, Grid], means: pd.DataFrame, has_mean: bool, evidence: SuiteEvidence) -> TextTable:
    rows = []
    for method, own in means.iterrows():
        cells = []
        for dataset, mean in own.items():
            grid = grids.get(str(dataset))
            if grid is None or math.isnan(mean):
                cells.append(MISSING)
            else:
                cells.append(_cell(grid.by_seed().loc[[str(method)]], grid.classifies, evidence, mean))
        rows.append(
            [_label(str(method), evidence), *cells, *([_mean(own.mean(skipna=False), True, cells)] if has_mean else [])]
        )
    worst = [name for name, grid in grids.items() if grid.of_worst_groups or grid.headline == "Worst group"]
    errors = [name for name, grid in grids.items() if not grid.classifies]
    caption = "All datasets. Test accuracy in percent"
    if errors:
        caption += f"; mean squared error for {', '.join(errors)}"
    if worst:
        caption += f"; in the worst group for {', '.join(worst)}"
    return TextTable(
        f"{caption}. {_legend(rows, evidence)}", ["Algorithm", *means.columns, *(["Avg"] if has_mean else [])], rows
    )


def _cell(values: "pd.Series[float]", percent: bool, evidence: SuiteEvidence, mean: float | None = None) -> str:
    known = values.dropna().to_numpy()
    if mean is None and not len(known):
        return MISSING
    text = number(known.mean() if mean is None else mean, percent)
    if len(known) > 1:
        text += f" ± {number(known.std(ddof=int(not _divides_by_n(evidence))) / len(known) ** 0.5, percent)}"
    return text + INCOMPLETE if len(known) < len(values) else text


def _mean(value: float, percent: bool, cells: list[str]) -> str:
    if math.isnan(value):
        return MISSING
    return number(value, percent) + (INCOMPLETE if INCOMPLETE in "".join(cells) else "")


def _label(method: str, evidence: SuiteEvidence) -> str:
    return method + (" (adaptation)" if any(method in part.adapting for part in evidence.parts.values()) else "")


def _divides_by_n(evidence: SuiteEvidence) -> bool:
    return evidence.suite.settings.get("protocol") == "domainbed"


def _legend(rows: list[list[str]], evidence: SuiteEvidence) -> str:
    cells, text = [cell for _, *cells in rows for cell in cells], f"Chosen by {evidence.first.chosen_by}."
    if all(part.goal == WORST_GROUP for part in evidence.parts.values()) and "worst" not in text:
        text = f"{text[:-1]}, for the worst group."
    if any("±" in cell for cell in cells):
        over = "repeats, with the variance divided by n as in DomainBed" if _divides_by_n(evidence) else "seeds"
        text += f" ± is the standard error over {over}."
    if MISSING in cells:
        text += f" {MISSING} has no result."
    return text + (f" {INCOMPLETE} lacks some of its runs." if any(cell.endswith(INCOMPLETE) for cell in cells) else "")
