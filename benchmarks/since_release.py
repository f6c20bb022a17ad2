"""Whole commands, with an earlier commit's code and with this checkout's in turn.

    python benchmarks/since_release.py COMMIT --root_dir DATA [--work heart adult table fit] [--rounds 2]

heart: a study of 4 methods x 4 hospitals x 20 draws x 3 seeds.
adult: the default comparison.
table: one epoch on the CSV file of table_size.py, with a million rows.
fit: `shiftzoo fit` on each task in DATA/real_shifts, the folder of real_shifts.py.

Both sides use this environment's libraries and all cores. Memory is the peak of a command that has no workers. For a
study, it also sets each score that both sides report against the earlier side's 95% interval. It needs Linux.
"""

import argparse
import compileall
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from table_size import FLAGS, write_table

ROOT = Path(__file__).parents[1]
WORK = {
    "heart": "compare --dataset heart_disease --algorithms ERM groupDRO IRM VREx --n_trials 20 --n_seeds 3",
    "adult": "compare --dataset adult",
    "table": f"train {FLAGS}",
    "fit": "fit --target target --domain domain",
}

Scores = dict[tuple[str, str], list[float]]
"""By method and metric: the value, and the ends of its interval."""


def unpack(commit: str, folder: Path) -> None:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "x"], cwd=folder, input=archive, check=True)
    compileall.compile_dir(folder, quiet=2)


def measured(code: Path, words: list[str], folder: Path) -> tuple[float, str, Scores]:
    """The seconds of a command with the source in `code`, a line with its other figures, and a study's scores."""
    with tempfile.TemporaryDirectory() as log_dir:
        command = [sys.executable, "-m", "shiftzoo", *words, "--log_dir", log_dir, "--device", "cpu"]
        environment, start = os.environ | {"PYTHONPATH": str(code)}, time.perf_counter()
        with (folder / "printed.txt").open("w") as printed:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed, stderr=printed)
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"It failed with the code in {code}:\n{(folder / 'printed.txt').read_text()[-2000:]}")
        sizes = [path.stat().st_size for path in Path(log_dir).rglob("*") if path.is_file()]
        summary = Path(log_dir, "summary.csv")
        rows = csv.DictReader(summary.read_text().splitlines() if summary.exists() else [])
        scores = {
            (row["algorithm"], row["metric"]): [float(row[key]) for key in ("value", "low", "high")] for row in rows
        }
    memory = f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, " if words[0] == "train" else ""
    return seconds, f"{seconds:.1f} s, {memory}{len(sizes):,} files of {sum(sizes) / 1e6:.0f} MB", scores


def commands(work: str, root_dir: Path) -> dict[str, list[str]]:
    if work != "fit":
        return {work: [*WORK[work].split(), "--root_dir", str(root_dir)]}
    tasks = json.loads((root_dir / "real_shifts" / "tasks.json").read_text())
    sources = {name: str(root_dir / "real_shifts" / name / "source.csv") for name in tasks}
    return {f"fit {name}": [*WORK[work].split(), "--dataset", sources[name], "--task", tasks[name]] for name in tasks}


def compared(before: Scores, now: Scores) -> str:
    both = [key for key in before if key in now]
    moved = [key for key in both if not before[key][1] <= now[key][0] <= before[key][2]]
    outside = "".join(f"\n    {' '.join(key)}: {before[key][0]:.3f}, and now {now[key][0]:.3f}" for key in moved)
    return f"  {len(both) - len(moved)} of {len(both)} scores lie within their earlier intervals.{outside}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("--root_dir", type=Path, default=Path("datasets"))
    parser.add_argument("--work", nargs="+", choices=WORK, default=["heart", "adult", "table"])
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unpack(args.commit, folder / "earlier")
        if "table" in args.work:
            write_table(folder / "table.csv", 1_000_000)
        for work in args.work * args.rounds:
            for name, words in commands(work, args.root_dir.absolute()).items():
                before = measured(folder / "earlier", words, folder)
                now = measured(ROOT, words, folder)
                print(
                    f"{name}: {before[0] / now[0]:.2f} times as fast. Before: {before[1]}. Now: {now[1]}.", flush=True
                )
                if before[2]:
                    print(compared(before[2], now[2]), flush=True)


if __name__ == "__main__":
    main()
