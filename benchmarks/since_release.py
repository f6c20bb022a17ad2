"""Whole commands, with an earlier commit's code and with this checkout's in turn.

    python benchmarks/since_release.py COMMIT --root_dir DATA [--work heart adult table] [--rounds 2]

heart: a study of 4 methods x 4 hospitals x 20 draws x 3 seeds. Only this checkout gets `--keep_runs winners`.
adult: the default comparison.
table: one epoch on the CSV file of table_size.py, with a million rows.

Both sides use this environment's libraries and all cores. Memory is the peak of the largest process. It needs Linux.
"""

import argparse
import compileall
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
}
ONLY_NOW = {"heart": ["--keep_runs", "winners"]}


def unpack(commit: str, folder: Path) -> None:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "x"], cwd=folder, input=archive, check=True)
    compileall.compile_dir(folder, quiet=2)


def measured(code: Path, words: list[str], folder: Path) -> tuple[float, str]:
    """The seconds of a command with the source in `code`, and a line with its other figures."""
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
    memory = usage.ru_maxrss * 1024 / 1e9
    return seconds, f"{seconds:.0f} s, {memory:.2f} GB, {len(sizes):,} files of {sum(sizes) / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("--root_dir", type=Path, default=Path("datasets"))
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        unpack(args.commit, folder / "earlier")
        if "table" in args.work:
            write_table(folder / "table.csv", 1_000_000)
        for work in args.work * args.rounds:
            words = [*WORK[work].split(), "--root_dir", str(args.root_dir.absolute())]
            before = measured(folder / "earlier", words, folder)
            now = measured(ROOT, [*words, *ONLY_NOW.get(work, [])], folder)
            print(f"{work}: {before[0] / now[0]:.2f} times as fast. Before: {before[1]}. Now: {now[1]}.", flush=True)


if __name__ == "__main__":
    main()
