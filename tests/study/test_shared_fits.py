"""Trials of a search that would get the same model share one fit, and nothing else shows it."""

from pathlib import Path

import pandas as pd
import pytest

from helpers import read_json
from shiftzoo.learners import ridge
from shiftzoo.learners.forest import Forest

pytestmark = [
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
    pytest.mark.usefixtures("no_baselines"),
]


def counted(monkeypatch, kind):
    fit, calls = kind.fit_arrays, []
    monkeypatch.setattr(kind, "fit_arrays", lambda *arguments: calls.append(1) or fit(*arguments))
    return calls


def predictions(folder):
    """Of the learners of tables: each trial's history and predictions, and each winner's test scores."""
    trials = pd.read_parquet(f"{folder}/histories.parquet").set_index("run")
    found = {Path(run): (row.history, row.predictions) for run, row in trials.iterrows()}
    found |= {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob("runs/*/*/*/test_eval.csv")}
    return {path: contents for path, contents in found.items() if path.parts[1].islower()}


@pytest.mark.parametrize(("more", "n_linear"), [("", 2 + 3), ("--subsample_groups", 2 * 3 + 3)])
def test_seeds_share_a_fit_only_if_it_draws_nothing(more, n_linear, patients, said, monkeypatch):
    linear, forests = counted(monkeypatch, ridge.Ridge), counted(monkeypatch, Forest)
    monkeypatch.setattr(ridge, "MOST_ITERATIONS", 1)
    flags = f"compare --n_workers 0 {patients} --algorithms ERM ridge forest --n_epochs 1 --n_trials 2 {more}"
    said(f"{flags} --log_dir shared")
    assert (len(linear), len(forests)) == (n_linear, 2 * 3 + 3)
    for summary in map(read_json, Path("shared").glob("runs/linear*/*/*/summary.json")):
        assert any("has not converged" in it for it in summary["warnings"])
    if not more:
        said(f"{flags} --log_dir alone --stack false")
        assert len(linear) == n_linear + 2 * 3 + 3
        assert len(predictions("shared")) == 18
        assert predictions("shared") == predictions("alone")
