"""A model that is no network is applied, evaluated and adapted without torch, scikit-learn or the zoo."""

import subprocess
import sys

import pytest
from scipy import special

import shiftzoo
from helpers import clinic, read_rows

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

SCRIPT = """
import sys
import shiftzoo
from shiftzoo.cli.main import main

for command in [
    "predict model new.csv --coverage 0.9",
    "evaluate model new.csv --source old.csv",
    "adapt model new.csv --log_dir adapted --source old.csv",
    "predict adapted new.csv --output adapted.csv",
    "predict shifted new.csv --output shifted.csv",
    "evaluate past.csv --target ill --prediction risk --domain site",
    "evaluate past.csv scored.csv --target ill --prediction risk --domain site",
    "adapt past.csv scored.csv --target ill --prediction risk --domain site --log_dir corrected",
    "predict corrected scored.csv --coverage 0.9 --output corrected.csv",
]:
    assert main(command.split()) == 0, command
assert len(shiftzoo.load_run("model").predict("new.csv")) == 60
print(*{"torch", "sklearn", "shiftzoo.algorithms", "shiftzoo.learners"} & sys.modules.keys(), "is all")
"""


def test_a_blend_of_trees_and_linear_models_needs_no_torch():
    old = clinic(240, 0, "ABC")
    old.loc[::9, "age"] = None
    old.to_csv("old.csv", index=False)
    clinic(60, 1, offset=2).to_csv("new.csv", index=False)
    for name, rows in (("past", old), ("scored", clinic(60, 1, offset=2))):
        rows.assign(risk=special.expit(3 * rows["dose"])).to_csv(f"{name}.csv", index=False)
    options = {"models": ["boosting", "extra_trees"], "impute": "em", "n_workers": 0, "log_dir": "model", "quiet": True}
    run = shiftzoo.fit("old.csv", target="ill", domain="site", **options)
    run.adapt("new.csv", algorithm="BBSE", log_dir="shifted", quiet=True)
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stdout.splitlines()[-1:] == ["is all"], done.stdout + done.stderr
    assert [len(read_rows(f"{name}.csv")) for name in ("predictions", "adapted", "shifted", "corrected")] == [60] * 4
