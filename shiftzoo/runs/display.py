"""A run's settings and results as text for people."""

import io
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shiftzoo.core.errors import listing
from shiftzoo.core.text import printable
from shiftzoo.data.column_encoding import Encoding, ImageColumn
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.encoding.categories import Categories, Words
from shiftzoo.data.encoding.measurements import Dates, Numbers, Season, Vectors
from shiftzoo.data.io.dates import written
from shiftzoo.evaluation.headline import Headline
from shiftzoo.runs.record import Setup

MOST_GROUPS_SHOWN = 40

Scores = Mapping[str, Mapping[str, Any]]
"""For each split, the columns of its eval file. An undefined one is NaN or None."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]], width: int = 160) -> str:
    """A Markdown table with aligned columns, wrapped to `width` characters."""
    rows = [list(map(printable, row)) for row in rows]
    lines = [[*row, *[""] * (len(header) - len(row))] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = "".join(cell for line in lines for cell in line)
    if text.isascii() and text.isprintable() and all(widths) and sum(widths) + 3 * len(widths) <= width:
        # The same as rich would give, in a hundredth of its time, which in a stack is a third of a run's.
        head, *body = (" | ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([head, "-|-".join("-" * size for size in widths), *body])
    return _wrapped_table(header, rows, width)


def _wrapped_table(header: Sequence[str], rows: Iterable[Sequence[str]], width: int) -> str:
    import rich.box
    import rich.console
    import rich.table
    from rich.text import Text

    layout = rich.table.Table(box=rich.box.MARKDOWN, show_edge=False, pad_edge=False)
    for title in header:
        layout.add_column(Text(title), overflow="fold")
    for row in rows:
        layout.add_row(*map(Text, row))
    text = io.StringIO()
    rich.console.Console(file=text, width=width, color_system=None, force_jupyter=False).print(layout)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def introduction(experiment: Setup) -> str:
    """The lines that open a run: its method, its data and its size."""
    config, dataset, context = experiment.config, experiment.dataset, experiment.config.context
    more = {"taken from val to train on": context.held_out, "unlabeled": context.unlabeled} if context else {}
    parts = dataset.splits | more
    steps = f" Steps: {config.n_steps or context.steps_per_epoch * (config.n_epochs or 1):,}." if context else ""
    sizes = ", ".join(f"{name} {len(rows):,}" for name, rows in parts.items() if rows is not None)
    method = " + ".join(filter(None, [config.algorithm, *config.combine, config.infer_groups]))
    lines = [
        f"{method} on {config.dataset} ({dataset.task}), model {config.model}, on {config.device}",
        f"Rows: {sizes}.{steps} Folder: {config.log_dir}",
    ]
    for split, domains in (("validation", config.val_domains), ("testing", config.test_domains)):
        if domains:
            lines.append(f"Held out for {split}: {', '.join(domains)}")
    headline = Headline.of_column(str(config.val_metric), dataset.task)
    if headline and headline.about(dataset).positive:
        lines.append(f"It goes by the {headline.about(dataset).title}. --positive names another class.")
    if config.train_domains:
        lines.append(f"Held out for testing: every domain but {', '.join(config.train_domains)}")
    return "\n".join(lines)


def suggested_flags(like_domains: Mapping[str, Sequence[str]]) -> list[str]:
    """A sentence for the columns that look like a `domain`, and one for those that look like a `time`."""
    return [
        f"{listing(map(repr, names), 3)} {'looks' if len(names) == 1 else 'look'} like a {flag}. To see how the model "
        f"does in a new one, pass --{flag} {shlex.quote(names[0])}."
        for flag, names in like_domains.items()
        if names
    ]


def settings_text(experiment: Setup) -> str:
    """Every setting, and how each column is read, a line each."""
    lines = [f"{name.replace('_', ' ').capitalize()}: {value}" for name, value in experiment.config.settings().items()]
    lines += [f"Column {fitted.column}: {column_text(fitted)}" for fitted in experiment.dataset.preprocessing]
    return "\n".join(lines)


def column_text(fitted: Encoding) -> str:
    """Words for how a column becomes inputs."""
    match fitted:
        case Categories(categories=[]):
            return "unused, since no value recurs enough in training"
        case Categories():
            shown = listing((name or "(missing)" for name in fitted.categories), 5)
            rare = f"; {fitted.n_rare:,} rare ones are left out" if fitted.n_rare else ""
            return f"{len(fitted.categories):,} categories: {shown}{rare}"
        case Words():
            return f"text, as which of {len(fitted.words):,} words it holds"
        case Vectors():
            return f"vectors of {len(fitted.mean):,} numbers{', some missing' if fitted.flag_missing else ''}"
        case Season():
            return f"dates, as their place in the {listing(fitted.cycles)}"
        case Numbers(std=0):
            return f"{fitted.kind}s, constant or missing in training and so unused"
        case Numbers():
            return _numbers_text(fitted)
    return "images" if isinstance(fitted, ImageColumn) else "text, for the model's tokenizer"


def _numbers_text(fitted: Numbers) -> str:
    centre, unit = (written(fitted.mean), "days") if isinstance(fitted, Dates) else (f"{fitted.mean:.4g}", fitted.unit)
    notes = (
        f"{fitted.kind}s with mean {centre} and spread {fitted.std:.4g} {unit or ''}".rstrip(),
        {",": "decimal comma", "dmy": "day first", "mdy": "month first"}.get(fitted.habit or ""),
        "some missing" if fitted.flag_missing else "",
        *(f"{fitted.code_text(code)} is a gap" for code in fitted.also_missing),
    )
    return ", ".join(filter(None, notes))


def evaluation_line(dataset: Dataset, scores: Scores, train_loss: float) -> str:
    """Test scores are left out on purpose: they should not steer the person watching either."""
    metric, val = _metric(dataset), scores["val"]
    average, worst = _number(val[f"{metric}_avg"]), _number(val[f"{metric}_wg"])
    return f"train loss {train_loss:.4f}   val {metric} {average}, worst group {worst}"


def group_table(dataset: Dataset, scores: Scores) -> str:
    """Each group's score and size in each split, with the worst group marked."""
    metric = _metric(dataset)
    names = {
        name: grouper.group_str(g) for grouper in dataset.groupings for g, name in enumerate(grouper.column_names())
    }

    worst = {
        title: next((name for name in names if split[f"{metric}_{name}"] == split[f"{metric}_wg"]), None)
        for title, split in scores.items()
    }

    def cell(title: str, name: str) -> str:
        split = scores[title]
        if not split[f"count_{name}"]:
            return "-"
        mark = " <- worst" if name == worst[title] else ""
        return f"{_number(split[f'{metric}_{name}'])} ({split[f'count_{name}']:,.0f}){mark}"

    rows = [[title, *(cell(split, name) for split in scores)] for name, title in names.items()]
    rows = [row for row in rows if set(row[1:]) != {"-"}]
    hidden = len(rows) - MOST_GROUPS_SHOWN
    if hidden > 0:
        rows = sorted(rows, key=lambda row: [not text.endswith("worst") for text in row[:0:-1]])[:MOST_GROUPS_SHOWN]
        rows.append([f"({hidden} more groups are in the _eval.csv files)"])
    averages = (
        f"{_number(value[f'{metric}_avg'])} ({len(dataset.splits[split]):,})" for split, value in scores.items()
    )
    rows.append(["average", *averages])
    rows.append(["worst group", *(_number(split[f"{metric}_wg"]) for split in scores.values())])
    return table(["group", *(f"{split} {metric} (rows)" for split in scores)], rows)


def _metric(dataset: Dataset) -> str:
    return "mse" if dataset.task == "regression" else "acc"


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "nan"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1000 else f"{value:.5g}"
