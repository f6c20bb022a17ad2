"""Every method that applies, on six datasets: one `shiftzoo compare` for each, and then one table.

    python benchmarks/leaderboard.py --download > table.md

Other flags go to every comparison, so `--n_trials 8` buys a search. The studies are kept in --output, each with its own
report, and the same command continues or extends them.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

from shiftzoo.report.from_study import study_evidence

FROZEN = "--freeze_featurizer --n_steps 150 --eval_every 30"
STUDIES = {
    "adult": ("acc_wg", "--n_steps 400 --eval_every 100"),
    "colored_digits": ("acc_wg", "--n_steps 400 --eval_every 80 --lr 0.003"),
    "heart_disease": ("acc_avg", "--n_steps 200 --eval_every 40"),
    "pacs_sample": ("acc_avg", f"--test_domains sketch --model dinov2-small {FROZEN}"),
    "sentiment_sentences": ("acc_avg", f"--test_domains yelp --model all-MiniLM-L6-v2 {FROZEN}"),
    "bike_sharing": ("mse_avg", "--test_domains 4 --n_steps 400 --eval_every 100 --lr 0.003"),
}
"""The score that is shown, and the flags."""


def scores_on_test(folder: Path, metric: str) -> "pd.Series[str]":
    def cell(row: pd.Series) -> str:
        scale = 100 if metric.startswith("acc") else 1e-3
        value, low, high = (f"{scale * row[name]:.1f}" for name in ("value", "low", "high"))
        return f"{value} ({low} to {high})"

    summary = pd.read_csv(folder / "summary.csv", index_col="algorithm")
    return summary[summary["metric"] == metric].apply(cell, axis=1)


def validation_gains(folder: Path) -> "pd.Series[float]":
    """Each method's best validation score less ERM's, as the mean over held-out domains."""
    trials = pd.DataFrame(study_evidence(folder, None).trials)
    scores = trials.groupby(["algorithm", "test_domain"])["score"].max().groupby("algorithm").mean()
    return scores - scores["ERM"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--datasets", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--output", type=Path, default=Path("logs-leaderboard"))
    args, flags = parser.parse_known_args()
    cells, gains = {}, {}
    for dataset in args.datasets:
        (metric, own), folder = STUDIES[dataset], args.output / dataset
        words = f"compare --dataset {dataset} --algorithms all --n_trials 1 --n_seeds 3 {own}".split()
        subprocess.run([sys.executable, "-m", "shiftzoo", *words, "--log_dir", folder, *flags], check=True, stdout=2)
        cells[dataset] = scores_on_test(folder, metric)
        if metric.startswith("acc"):
            gains[dataset] = validation_gains(folder)
    table = pd.DataFrame(cells).fillna("")
    gain = pd.DataFrame(gains, table.index).mean(axis=1).sort_values(ascending=False, kind="stable")
    print(f"| Method | Validation | {' | '.join(f'`{name}`' for name in cells)} |\n|---|---|{'---|' * len(cells)}")
    for method, row in table.loc[gain.index].iterrows():
        print(f"| {method} | {100 * gain[method]:+.1f} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
