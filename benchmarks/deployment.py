"""What `adapt`, `predict --coverage` and `evaluate` achieve on real shifts, and on made-up ones with a known cause.

    python benchmarks/real_shifts.py FOLDER --models MODELS
    python benchmarks/deployment.py adapt FOLDER MODELS [--labels 30] [--source]
    python benchmarks/deployment.py expected FOLDER MODELS
    python benchmarks/deployment.py explain FOLDER MODELS
    python benchmarks/deployment.py causes
    python benchmarks/deployment.py size

`adapt` labels each task's first new rows. Errors, coverage and widths are those of all but the first 100 rows, and
errors are as in `real_shifts.py`. A width is a set's number of classes, or an interval's length in standard deviations
of the source's target. The interval score is that length plus 20 times the distance by which the interval misses.

`expected` counts the new domains of 20 rows or more whose score lies in the interval that `evaluate` expected for it.
`explain` times `predict --explain 3` on 1,000 rows. For 6 to 10 columns, it sets 50 rows' contributions beside the
exact ones: the error is the sum of their distances over the sum of their sizes.
`causes` takes made-up shifts of the inputs alone, and of their relation to the label alone. `size` evaluates the table
of `table_size.py`, with labels, for the model that `fit` gives on 20,000 of its rows.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from real_shifts import N_KEPT_FOR_ADAPTING, SHIFTZOO, Task, print_row, run, time_and_memory
from table_size import write_table

import shiftzoo
from shiftzoo.predictors import explained


def tasks_in(folder: Path, models: Path) -> Iterator[tuple[str, Task, pd.DataFrame]]:
    """Each task that has a model in `models`, with its name and its new rows as a table."""
    for name, kind in json.loads((folder / "tasks.json").read_text()).items():
        if not (models / name).exists():
            print(f"{name} is left out, since {models} has no model for it.", file=sys.stderr)
            continue
        yield name, Task(folder / name, kind), pd.read_csv(folder / name / "new.csv", dtype=str, na_filter=False)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def judged(model: shiftzoo.Run, task: Task, new: pd.DataFrame) -> dict[str, float]:
    """The error, and at 90% the coverage, the width and for numbers the interval score."""
    predictions = model.predict(new.drop(columns="target"), coverage=0.9)
    scored, truth = predictions[N_KEPT_FOR_ADAPTING:], task.target.loc["new"][N_KEPT_FOR_ADAPTING:]
    found = {"error": task.error(predictions), "interval score": np.nan}
    if task.kind == "classification":
        sets = scored.filter(regex="^in_set_")
        covered = [sets.get(f"in_set_{name}", {}).get(row, 0) for row, name in truth.items()]
        return found | {"coverage": np.mean(covered), "width": sets.sum(axis=1).mean()}
    spread, misses = task.target.loc["source"].std(), (truth - truth.clip(scored["lower"], scored["upper"])).abs()
    width = (scored["upper"] - scored["lower"]).mean() / spread
    return found | {
        "coverage": (misses == 0).mean(),
        "width": width,
        "interval score": width + 20 * misses.mean() / spread,
    }


def adapt(args: argparse.Namespace) -> None:
    rows = {}
    for name, task, new in tasks_in(args.folder, models=args.models):
        model, boosting = shiftzoo.load_run(args.models / name), task.error(task.boosting())
        with tempfile.TemporaryDirectory() as folder:
            source = task.folder / "source.csv" if args.source else None
            adapted = model.adapt(new[: args.labels], log_dir=folder, source=source, seed=args.seed, quiet=True)
            before, after = judged(model, task, new), judged(adapted, task, new)
        rows[name] = {
            "Error before": before["error"] / boosting,
            "Error after": after["error"] / boosting,
            "After / before": after["error"] / before["error"],
            "Interval score before": before["interval score"],
            "Interval score after": after["interval score"],
            "Width after": after["width"],
            "Coverage before": before["coverage"],
            "Coverage after": after["coverage"],
        }
    table = pd.DataFrame(rows).T
    coverages, others = table.filter(like="Coverage"), table.loc[:, ~table.columns.str.startswith("Coverage")]
    table.loc["**Mean**"] = pd.concat([np.exp(np.log(others).mean()), coverages.mean()])
    table.loc["**Worst**"] = pd.concat([others.max(), coverages.min()])
    print_header("Task", *table.columns)
    for name, figures in table.iterrows():
        print_row(name, *("" if np.isnan(figure) else f"{figure:.3f}" for figure in figures))


def expected(args: argparse.Namespace) -> None:
    print_header("Task", "New domains", "Inside the 90% interval", "Inside the source's range")
    shares = []
    for name, _, new in tasks_in(args.folder, models=args.models):
        model = shiftzoo.load_run(args.models / name)
        source = model.summary["found"]["blend"]
        domains = [group for group in model.evaluate(new)["groups"] if group["expected"] and group["rows"] >= 20]
        if not domains:
            print_row(name, "0", "", "")
            continue
        inside = [
            [ends["low"] <= group["score"] <= ends["high"] for ends in (group["expected"], source)] for group in domains
        ]
        shares.append(np.mean(inside, 0))
        print_row(name, str(len(domains)), *(f"{share:.2f}" for share in shares[-1]))
    print_row("**Mean**", "", *(f"{share:.3f}" for share in np.mean(shares, 0)))


def made_up(rng: np.random.Generator, n: int, task: str, shift: str | None) -> pd.DataFrame:
    """The label follows `a` and `b`, with noise that grows with `c`. A shift moves `c`, or turns the effect of `b`."""
    a, b, c, d = rng.normal(size=(4, n))
    c = c + 1.2 * (shift == "inputs")
    signal = a + (-0.5 if shift == "relation" else 1) * b + rng.normal(size=n) * np.exp(0.6 * c.clip(-2, 2) - 0.5)
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "target": signal if task == "regression" else signal > 0})


def causes(args: argparse.Namespace) -> None:
    print_header("Target", "What shifts", "Rise in the loss", "Share that goes to the right term: mean", "Least")
    for task in ("classification", "regression"):
        found = defaultdict(list)
        for seed in range(10):
            rng = np.random.default_rng(seed)
            with tempfile.TemporaryDirectory() as folder:
                source, settings = made_up(rng, 10_000, task, None), {"val_share": 0.4, "test_share": 0, "quiet": True}
                model = shiftzoo.train(source, target="target", model="ridge", log_dir=folder, **settings)
                for shift in ("inputs", "relation"):
                    why = model.evaluate(made_up(rng, 4000, task, shift), source=source)["why"]
                    found[shift].append([why["total"][0], why[shift][0] / why["total"][0]])
        for shift, figures in found.items():
            rises, shares = np.transpose(figures)
            print_row(task, shift, f"{rises.mean():.3f}", f"{shares.mean():.0%}", f"{shares.min():.0%}")


def size(args: argparse.Namespace) -> None:
    print_header("Model", "Rows", "Seconds", "Peak GB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n_rows in (20_000, 100_000, 1_000_000):
            write_table(folder / f"{n_rows}.csv", n_rows)
        flags = ["--dataset", folder / "20000.csv", "--target", "label", "--domain", "site"]
        for k, command in enumerate(["train", "train --model boosting", "fit", "fit --drop shop"]):
            run([*SHIFTZOO, *command.split(), *flags, "--log_dir", folder / str(k)])
            for n_rows in (100_000, 1_000_000):
                arguments = [folder / str(k), folder / f"{n_rows}.csv", "--output", folder / f"{k}_{n_rows}.html"]
                seconds, gigabytes = time_and_memory([*SHIFTZOO, "evaluate", *arguments])
                print_row(f"`{command}`", f"{n_rows:,}", f"{seconds:.1f}", f"{gigabytes:.2f}")


def explain(args: argparse.Namespace) -> None:
    print_header("Task", "Columns", "Seconds", "Over plain `predict`", "Error", "Same first reason")
    for name, _, new in tasks_in(args.folder, models=args.models):
        with tempfile.TemporaryDirectory() as folder:
            new.sample(1000, replace=len(new) < 1000, random_state=0).to_csv(Path(folder, "new.csv"), index=False)
            command = [*SHIFTZOO, "predict", args.models / name, Path(folder, "new.csv"), "--output"]
            plain, seconds = (
                run([*command, Path(folder, "a.csv")]),
                run([*command, Path(folder, "b.csv"), "--explain", 3]),
            )
        model = shiftzoo.load_run(args.models / name)
        n_columns, errors = len(model.summary["found"]["columns"]), ["", ""]
        if explained.MOST_EXACT < n_columns <= 10:
            estimated = contributions(model, new[:50], n_columns)
            with mock.patch.object(explained, "MOST_EXACT", n_columns):
                exact = contributions(model, new[:50], n_columns)
            error = (estimated - exact).abs().sum().sum() / exact.abs().sum().sum()
            errors = [f"{error:.1%}", f"{(estimated.abs().idxmax(axis=1) == exact.abs().idxmax(axis=1)).mean():.0%}"]
        print_row(name, str(n_columns), f"{seconds:.1f}", f"{seconds / plain:.1f}", *errors)


def contributions(model: shiftzoo.Run, rows: pd.DataFrame, n_columns: int) -> pd.DataFrame:
    """Rows x columns."""
    found, numbers = model.predict(rows, explain=n_columns, force=True).to_dict("records"), range(1, n_columns + 1)
    return pd.DataFrame([{row[f"reason_{k}"]: row[f"contribution_{k}"] for k in numbers} for row in found]).fillna(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    each = {it: commands.add_parser(it.__name__) for it in (adapt, expected, explain, causes, size)}
    for function, own in each.items():
        own.set_defaults(function=function)
    each[adapt].add_argument("folder", type=Path)
    each[adapt].add_argument("models", type=Path)
    each[adapt].add_argument("--labels", type=int, default=N_KEPT_FOR_ADAPTING, choices=range(20, 101), metavar="N")
    each[adapt].add_argument("--source", action="store_true", help="also give it the source's rows")
    each[adapt].add_argument("--seed", type=int, default=0)
    for function in (expected, explain):
        each[function].add_argument("folder", type=Path)
        each[function].add_argument("models", type=Path)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=UserWarning)
    args.function(args)


if __name__ == "__main__":
    main()
