"""Accuracy on frozen features with each domain held out in turn, and the time of each run.

    python benchmarks/own_data.py --dataset path/to/pacs --model facebook/dinov2-small --domains photo sketch

Each is a whole `shiftzoo train` in a process of its own. The first computes the features, unless they are cached.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--domains", nargs="+", required=True)
    args, flags = parser.parse_known_args()
    accuracies = []
    for domain in args.domains:
        with tempfile.TemporaryDirectory() as folder:
            command = ["train", *flags, "--freeze_featurizer", "--test_domains", domain, "--log_dir", folder]
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "shiftzoo", *command], check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - start
            accuracies.append(json.loads(Path(folder, "summary.json").read_text())["splits"]["test"]["acc_avg"])
        print(f"{domain:<14} {accuracies[-1]:.3f}  {seconds:5.1f} s", flush=True)
    print(f"{'mean':<14} {statistics.mean(accuracies):.3f}")


if __name__ == "__main__":
    main()
