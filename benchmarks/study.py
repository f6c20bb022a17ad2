"""Whole comparisons, from the command's start to its report.

    python benchmarks/study.py speed --root_dir DATA [--rounds 2]
    python benchmarks/study.py growth --root_dir DATA

speed: heart_disease, 4 methods x 4 hospitals x 20 draws x 3 seeds, on all cores, stacked and not in turn.
growth: one hospital with 20 draws and with 200, in one process, so that its peak covers both driver and worker.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq

METHODS = ["--algorithms", "ERM", "groupDRO", "IRM", "deepCORAL", "--n_seeds", "3"]
IMPORTS = (
    "import shiftzoo.report.writing, sklearn.ensemble, sklearn.linear_model, lightgbm, matplotlib.backends.backend_svg"
)


def measured(*words: str) -> tuple[float, float]:
    """Seconds, and the peak resident memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: python {' '.join(words)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def study(root_dir: str, *flags: str) -> tuple[float, float, int]:
    """And the number of runs."""
    with tempfile.TemporaryDirectory() as folder:
        data = ["--dataset", "heart_disease", "--root_dir", root_dir, "--log_dir", folder]
        seconds, peak = measured("-m", "shiftzoo", "compare", *data, *flags)
        n_searched = pq.read_metadata(Path(folder, "histories.parquet")).num_rows
        return seconds, peak, n_searched + len(list(Path(folder).rglob("outcome.json")))


def speed(args: argparse.Namespace) -> None:
    flags = [*METHODS, "--n_trials", "20", "--device", args.device, *args.more]
    for _ in range(args.rounds):
        stacked, alone = (study(args.root_dir, *flags, "--stack", stack) for stack in ("true", "false"))
        print(
            f"{stacked[2]:,} runs: {stacked[0]:.0f} s stacked, {alone[0]:.0f} s not, "
            f"{alone[0] / stacked[0]:.1f} times faster",
            flush=True,
        )


def growth(args: argparse.Namespace) -> None:
    _, imports = measured("-c", IMPORTS)
    flags = ["--algorithms", "IRM", "--test_domains", "va", "--n_workers", "0", "--device", args.device, *args.more]
    small, large = (study(args.root_dir, *flags, "--n_trials", n) for n in ("20", "200"))
    for seconds, peak, n_runs in (small, large):
        print(f"{n_runs:,} runs: {seconds:.0f} s, {peak - imports:.0f} MB above the imports' {imports:.0f}")
    memory = (large[1] - imports) / (small[1] - imports)
    print(f"Memory {memory:.2f} times, time {large[0] / small[0]:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", choices=["speed", "growth"])
    parser.add_argument("--root_dir", default="datasets")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=1)
    args, args.more = parser.parse_known_args()
    {"speed": speed, "growth": growth}[args.which](args)


if __name__ == "__main__":
    main()
