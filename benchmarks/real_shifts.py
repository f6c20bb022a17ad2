"""The error of `shiftzoo fit` in domains that it has not seen, beside AutoML tools, and its time and memory.

    python benchmarks/real_shifts.py FOLDER [--tasks heart] [--systems shiftzoo flaml autogluon] [--peers_python PATH]
    python benchmarks/real_shifts.py --adult ROOT_DIR
    python benchmarks/real_shifts.py --size

FOLDER has `tasks.json` and, for each task, `source.csv` and `new.csv`; `more_shifts.py` makes such a folder. The error
is the root mean squared distance from the truth (one-hot labels, or numbers) on all but the first 100 new rows, which
are kept for adapting. It is divided by that of scikit-learn's default boosting, and by that of the constant: the
source's mean. The seconds are those of a whole process on two cores; a peer's include its predictions. It needs Linux.
The AUROC is the mean over classes of one against the rest, less that of boosting. A second table sets the score that
`fit` said to expect beside that on the new rows.

`--adult` trains boosting with groupDRO on the census table. `--size` fits the table of `table_size.py` at two sizes.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from table_size import write_table

N_CORES, N_KEPT_FOR_ADAPTING, MAX_CATEGORIES = 2, 100, 255
SHIFTZOO = [sys.executable, "-m", "shiftzoo"]


class Task:
    """One task's rows. `truth` has a column for each class, or a single one, named as in a file of predictions."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.kind = folder, kind
        self.promise: list[str] = []
        types = {"target": str if kind == "classification" else float}
        parts = [pd.read_csv(folder / name, dtype=str) for name in ("source.csv", "new.csv")]
        rows = pd.concat(parts, keys=["source", "new"]).astype(types)
        self.inputs, self.target = rows.drop(columns=["target", "domain"]), rows["target"]
        if kind == "classification":
            self.truth = pd.get_dummies(self.target, prefix="prob", dtype=float)
        else:
            self.truth = self.target.to_frame("prediction")

    def error(self, predictions: pd.DataFrame) -> float:
        """The score of predictions for every new row. A class that the source lacks has probability 0."""
        truth = self.truth.loc["new"]
        is_known = self.truth.loc["source"].any()
        given = predictions[truth.columns[is_known]].reindex(columns=truth.columns, fill_value=0).to_numpy(float)
        if given.shape != truth.shape or not np.isfinite(given).all():
            raise SystemExit(f"{self.folder.name}: the predictions are not one finite row for each new row.")
        return float(np.sqrt(((given - truth.to_numpy()) ** 2).sum(axis=1)[N_KEPT_FOR_ADAPTING:].mean()))

    def auroc(self, predictions: pd.DataFrame) -> float:
        """On the same rows, or NaN for numbers."""
        truth = self.truth.loc["new"][N_KEPT_FOR_ADAPTING:]
        names = [name for name in truth if name in predictions and truth[name].nunique() == 2]
        if self.kind == "regression":
            return np.nan
        return np.mean([roc_auc_score(truth[name], predictions[name][N_KEPT_FOR_ADAPTING:]) for name in names])

    def check_promise(self, found: dict, predictions: pd.DataFrame) -> None:
        """Set `promise`: what the page of `fit` said to expect, and the same score on the new rows."""
        if self.kind == "regression":
            score = self.error(predictions)
        else:
            right = predictions["prediction"].astype(str).to_numpy() == self.target.loc["new"].to_numpy()
            score = right[N_KEPT_FOR_ADAPTING:].mean()
        own, expected, (low, high) = found["blend"]["in_domain"], found["blend"]["expected"], found["interval"]
        is_worse = score < low if found["higher_is_better"] else score > high
        figures = f"{own:.3g}", f"{expected:.3g} ({low:.3g} to {high:.3g})", f"{score:.3g}"
        place = "within" if low <= score <= high else "worse" if is_worse else "better"
        gain = self.auroc(predictions) - self.auroc(self.boosting())
        self.promise = [found["metric"], *figures, place, "" if np.isnan(gain) else f"{gain:+.3f}"]

    def constant(self) -> pd.DataFrame:
        return pd.DataFrame(self.truth.loc["source"].mean().to_dict(), index=self.truth.loc["new"].index)

    def boosting(self) -> pd.DataFrame:
        x, y = self.inputs.apply(numbers_or_categories), self.target.loc["source"]
        if self.kind == "regression":
            model = HistGradientBoostingRegressor(categorical_features="from_dtype", random_state=0)
            return pd.DataFrame({"prediction": model.fit(x.loc["source"], y).predict(x.loc["new"])})
        model = HistGradientBoostingClassifier(categorical_features="from_dtype", random_state=0)
        model.fit(x.loc["source"], y)
        return pd.DataFrame(model.predict_proba(x.loc["new"]), columns=model.classes_).add_prefix("prob_")


def numbers_or_categories(column: pd.Series) -> pd.Series:
    """Text as numbers if all of it is, or else as the source's commonest categories, as many as boosting takes."""
    with contextlib.suppress(ValueError):
        return column.astype(float)
    common = column.loc["source"].value_counts().index[:MAX_CATEGORIES]
    return column.where(column.isin(common)).astype("category")


def run(command: list) -> float:
    """The seconds that a command takes. What it prints is shown only if it fails."""
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return time.perf_counter() - start


def fit_and_predict(system: str, task: Task, args: argparse.Namespace) -> tuple[pd.DataFrame, float]:
    """A system's predictions for the new rows, whose labels it never gets, and the seconds of its fit."""
    with tempfile.TemporaryDirectory() as folder:
        source, new, output = task.folder / "source.csv", Path(folder, "new.csv"), Path(folder, "p.csv")
        rows = pd.read_csv(task.folder / "new.csv", dtype=str, keep_default_na=False)
        rows.drop(columns="target").to_csv(new, index=False)
        if system == "shiftzoo":
            model = (args.models or Path(folder)) / task.folder.name
            flags = ["--target", "target", "--domain", "domain", "--log_dir", model, "--seed", args.seed, "--overwrite"]
            seconds = run([*SHIFTZOO, "fit", "--dataset", source, *flags, *task_flag(task)])
            run([*SHIFTZOO, "predict", model, new, "--output", output])
            task.check_promise(json.loads((model / "summary.json").read_text())["found"], pd.read_csv(output))
        else:
            flags = ["--task", task.kind, "--seconds", args.peers_seconds, "--seed", args.seed]
            script = Path(__file__).with_name("automl.py")
            seconds = run([args.peers_python, script, system, source, new, output, *flags])
        return pd.read_csv(output), seconds


def task_flag(task: Task) -> list[str]:
    """`--task`, only where shiftzoo would infer the other kind: it takes text and a few whole numbers as classes."""
    values = pd.to_numeric(task.target.loc["source"], errors="coerce").drop_duplicates()
    looks_like_classes = values.isna().any() or len(values) == 2 or (len(values) <= 10 and (values % 1 == 0).all())
    is_asked_about = not looks_like_classes and len(values) <= 20
    return [] if looks_like_classes == (task.kind == "classification") and not is_asked_about else ["--task", task.kind]


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def suite(args: argparse.Namespace) -> None:
    """Print the table. A system that fails on a task is marked there, and gets no figure for the suite."""
    kinds = json.loads((args.folder / "tasks.json").read_text())
    if unknown := [name for name in args.tasks or [] if name not in kinds]:
        raise SystemExit(f"There is no task {unknown[0]}. Choose from {', '.join(kinds)}.")
    headings = [f"{it}{what}" for it in args.systems for what in (" / boosting", " / constant", ", seconds")]
    print_row("Task", "constant / boosting", *headings)
    print_row("---", *["---:"] * (1 + len(headings)))
    formats = [".3f", *[".3f", ".3f", ".0f"] * len(args.systems)]

    def show(label: str, figures: list[float]) -> None:
        print_row(label, *("failed" if np.isnan(x) else format(x, f) for x, f in zip(figures, formats, strict=True)))

    table, promises = [], []
    for name in args.tasks or kinds:
        task = Task(args.folder / name, kinds[name])
        boosting, constant = task.error(task.boosting()), task.error(task.constant())
        table.append([constant / boosting])
        for system in args.systems:
            try:
                predictions, seconds = fit_and_predict(system, task, args)
                error = task.error(predictions)
            except subprocess.CalledProcessError as failure:
                print(f"{system} failed on {name}:\n{failure.output[-2000:]}", file=sys.stderr)
                error = seconds = np.nan
            table[-1] += [error / boosting, error / constant, seconds]
        show(name, table[-1])
        promises += [[name, *task.promise]] * bool(task.promise)
    show("**Geometric mean**", np.exp(np.log(table).mean(axis=0)))
    show("**Worst**", np.max(table, axis=0))
    if promises:
        print()
        headings = ["Task", "Metric", "In domain", "Expected", "On the new rows", "Interval", "AUROC over boosting's"]
        for row in (headings, ["---"] * len(headings), *promises):
            print_row(*row)
    if np.isnan(table).any():
        raise SystemExit(1)


def adult(root_dir: Path, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", "boosting", "--algorithm", "groupDRO", "--seed", seed, "--log_dir", folder]
        try:
            seconds = run([*SHIFTZOO, "train", "--dataset", "adult", "--root_dir", root_dir, *flags])
        except subprocess.CalledProcessError as failure:
            raise SystemExit(failure.output) from None
        test = json.loads(Path(folder, "summary.json").read_text())["splits"]["test"]
    print(f"adult: worst group {test['acc_wg']:.3f}, average {test['acc_avg']:.3f}, {seconds:.0f} s")


def tree_memory(pid: int) -> int:
    """The bytes that a process and its descendants hold now, with a page that several share counted once."""
    total, waiting = 0, [pid]
    while waiting:
        process = Path("/proc", str(waiting.pop()))
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            for children in process.glob("task/*/children"):
                waiting += children.read_text().split()
            lines = (process / "smaps_rollup").read_text().splitlines()
            total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total


def time_and_memory(command: list) -> tuple[float, float]:
    """A command's seconds, and the peak gigabytes of all its processes, sampled five times a second."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"The run failed, with status {process.returncode}.")
    return time.perf_counter() - start, peak / 1e9


def size(seed: int) -> None:
    """With the column of 5,000 categories, for which `fit` leaves out its network, and without."""
    print_row("Rows", "Flags", "Seconds", "Peak GB")
    print_row("---:", "---", "---:", "---:")
    for n_rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_table(table := Path(folder, "table.csv"), n_rows)
            for more in ([], ["--drop", "shop"]):
                model = Path(folder, f"model{len(more)}")
                flags = ["--target", "label", "--domain", "site", "--seed", seed, "--log_dir", model]
                seconds, gigabytes = time_and_memory([*SHIFTZOO, "fit", "--dataset", table, *flags, *more])
                print_row(f"{n_rows:,}", " ".join(more), f"{seconds:.0f}", f"{gigabytes:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("folder", type=Path, nargs="?", metavar="FOLDER")
    mode.add_argument("--adult", type=Path, metavar="ROOT_DIR")
    mode.add_argument("--size", action="store_true")
    parser.add_argument("--tasks", nargs="+", help="otherwise all")
    parser.add_argument("--systems", nargs="*", choices=["shiftzoo", "flaml", "autogluon"], default=["shiftzoo"])
    parser.add_argument("--peers_python", default=sys.executable, help="the interpreter that has FLAML and AutoGluon")
    parser.add_argument("--peers_seconds", type=float, default=60, help="their budget for each task")
    parser.add_argument("--models", type=Path, metavar="DIR", help="keep shiftzoo's there, for deployment.py")
    parser.add_argument("--seed", type=int, default=0, help="of the systems; that of default boosting stays 0")
    args = parser.parse_args()
    for name in ("tasks", "systems", "peers_python", "peers_seconds", "models"):
        if not args.folder and getattr(args, name) != parser.get_default(name):
            parser.error(f"--{name} acts only with FOLDER")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:N_CORES])
    if args.folder:
        suite(args)
    elif args.adult:
        adult(args.adult, args.seed)
    else:
        size(args.seed)


if __name__ == "__main__":
    main()
