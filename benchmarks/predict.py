"""Time `shiftzoo predict` beside a plain script that reads the file with pandas and predicts with LightGBM.

The table is made up: 14 columns of numbers and 5 of categories. The script has a model with the same number of trees
and leaves as our boosting run. The blend has the constant, two linear models, boosting and extra trees. Each command is
a new process with its bytecode cached, and its time is the least of the rounds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import shiftzoo
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.display import table

N_TRAINING_ROWS = 20_000
PLAIN_SCRIPT = """
import sys
import lightgbm
import pandas as pd
model = lightgbm.Booster(model_file="plain.txt")
rows = pd.read_csv(sys.argv[1], dtype={name: "category" for name in model.feature_name() if name[0] == "c"})
p = model.predict(rows[model.feature_name()])
pd.DataFrame({"prediction": pd.Series(p > 0.5).map({True: "yes", False: "no"}), "prob_yes": p}).to_csv("plain.csv")
"""


def made_up(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({f"x{i}": rng.normal(size=n_rows).round(3) for i in range(14)})
    for i in range(5):
        rows[f"c{i}"] = pd.Categorical(rng.choice([f"level {k}" for k in range(3 + 4 * i)], n_rows))
    signal = rows["x0"] + rows["x1"] * rows["x2"] + (rows["c0"] == "level 1") + rng.normal(size=n_rows)
    return rows.assign(site=rng.choice(list("ABCD"), n_rows), y=np.where(signal > 0, "yes", "no"))


def train_models() -> None:
    rows = made_up(N_TRAINING_ROWS, seed=0)
    rows.to_csv("train.csv", index=False)
    common = {"target": "y", "domain": "site", "quiet": True}
    shiftzoo.train("train.csv", model="boosting", log_dir="boosting", **common)
    shiftzoo.fit("train.csv", models=["boosting", "extra_trees"], log_dir="blend", **common)
    ours = lightgbm.Booster(model_str=Predictor.load(Path("boosting")).state["model"])
    options = {"objective": "binary", "num_leaves": ours.params["num_leaves"], "verbosity": -1}
    inputs = lightgbm.Dataset(rows.drop(columns=["site", "y"]), rows["y"] == "yes")
    lightgbm.train(options, inputs, ours.num_trees()).save_model("plain.txt")


def measured(*arguments: str) -> tuple[float, float]:
    """The seconds and the megabytes of a command. A small process starts it, so that it inherits no memory."""
    starter = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    starter += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"
    Path("predictions.csv").unlink(missing_ok=True)
    start = time.perf_counter()
    megabytes = subprocess.check_output([sys.executable, "-S", "-c", starter, sys.executable, *arguments])
    return time.perf_counter() - start, float(megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    flags, lines = parser.parse_args(), []
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        train_models()
        commands = {"plain script": ["-c", PLAIN_SCRIPT, "new.csv"]}
        commands |= {run: ["-m", "shiftzoo", "predict", run, "new.csv"] for run in ("boosting", "blend")}
        for n_rows in flags.rows:
            made_up(n_rows, seed=1).to_csv("new.csv", index=False)
            rounds = [[measured(*command) for command in commands.values()] for _ in range(flags.rounds)]
            least = np.min(rounds, axis=0)
            for name, (seconds, megabytes) in zip(commands, least, strict=True):
                ratio = seconds / least[0, 0]
                lines.append([f"{n_rows:,}", name, f"{seconds:.2f}", f"{ratio:.2f}", f"{megabytes:.0f}"])
    print(table(["rows", "model", "seconds", "over the plain script", "MB"], lines))


if __name__ == "__main__":
    main()
