"""ColoredMNIST as in the IRM paper: test accuracy at the last step, and at the step that validation would choose.

    python benchmarks/irm_paper.py --download

Other flags go to each run. As in the paper, every seed also draws the labels' noise and the colours anew. Finished runs
are kept in --output, so the same command continues.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent
PUBLISHED = {
    "erm": "17.1 ± 0.7",
    "irm": "66.9 ± 2.5",
    "grayscale": "73.0 ± 0.5",
    "vrex": "67.2 ± 1.5",
    "fishr": "69.5 ± 1.0",
}


def accuracies(folder: Path) -> dict[str, float]:
    val, test = (pd.read_csv(folder / f"{split}_eval.csv")["acc_avg"] for split in ("val", "test"))
    return {"last": 100 * test.iloc[-1], "honest": 100 * test[val.idxmax()], "val": 100 * val.max()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--output", type=Path, default=Path("logs-irm-paper"))
    args, flags = parser.parse_known_args()
    print(
        "| Settings | Published | Last step | Step chosen by validation | Its validation accuracy |"
        "\n|---|---|---|---|---|"
    )
    for method in args.methods:
        found = []
        for seed in args.seeds:
            folder, config = args.output / f"{method}_{seed}", ROOT / "examples" / "irm_paper" / f"{method}.toml"
            own = ["--config", config, "--seed", seed, "--split_seed", seed, "--log_dir", folder, "--resume"]
            subprocess.run([sys.executable, ROOT / "run_expt.py", *own, *flags], check=True, stdout=subprocess.DEVNULL)
            found.append(accuracies(folder))
        cells = [
            f"{values.mean():.1f}" + f" ± {values.std():.1f}" * (len(values) > 1)
            for _, values in pd.DataFrame(found).items()
        ]
        print(f"| `{method}.toml` | {PUBLISHED[method]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
