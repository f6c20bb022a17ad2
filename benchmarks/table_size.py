"""Time and peak memory of a whole run on a CSV file, as its rows grow.

    python benchmarks/table_size.py [--rows 100000 300000 1000000]

The file has 50 columns: a target, a domain, 38 of numbers (some missing), 8 of a few categories, one of 5,000
categories and one of dates. Each size is one epoch of `shiftzoo train`, in a process of its own. A run on 1,000 rows
shows what the imports cost, and is subtracted for the figures per row. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BLOCK = 10_000
FLAGS = "--dataset table.csv --target label --domain site --test_domains D --n_epochs 1 --batch_size 256 --overwrite"


def write_table(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for start in range(0, n_rows, BLOCK):
            n = min(BLOCK, n_rows - start)
            numbers = rng.normal(size=(38, n))
            columns = {
                f"x{i}": np.where(rng.random(n) < 0.02 * (i % 2), "", x.round(5).astype(str))
                for i, x in enumerate(numbers)
            }
            columns |= {f"c{i}": rng.choice(["red", "green", "blue", "other"], n) for i in range(8)}
            columns["shop"] = np.char.add("s", rng.integers(5000, size=n).astype(str))
            columns["day"] = (np.datetime64("2020-01-01") + rng.integers(1500, size=n)).astype(str)
            columns["site"] = rng.choice(list("ABCD"), n)
            columns["label"] = np.where(numbers[0] + rng.normal(size=n) > 0, "yes", "no")
            rows = zip(*(values.tolist() for values in columns.values()), strict=True)
            file.writelines(",".join(row) + "\n" for row in [*[tuple(columns)] * (start == 0), *rows])


def measure(folder: Path, n_rows: int) -> tuple[float, float]:
    """Seconds, and gigabytes."""
    write_table(folder / "table.csv", n_rows)
    start = time.perf_counter()
    command = [sys.executable, "-m", "shiftzoo", "train", *FLAGS.split(), "--log_dir", "run", "--device", "cpu"]
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"The run on {n_rows:,} rows failed.")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        fixed = measure(Path(folder), 1000)
        print(f"{1000:>9,} rows  {fixed[0]:6.1f} s  {fixed[1]:5.2f} GB")
        for n_rows in sizes:
            seconds, gigabytes = measure(Path(folder), n_rows)
            per_row = (
                f"{(seconds - fixed[0]) / n_rows * 1e6:.0f} us and {(gigabytes - fixed[1]) / n_rows * 1e9:,.0f} bytes"
            )
            print(f"{n_rows:>9,} rows  {seconds:6.1f} s  {gigabytes:5.2f} GB  ({per_row} a row)", flush=True)


if __name__ == "__main__":
    main()
