"""Truncated EM, the groups that it finds, and the values that it fills in."""

import itertools
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.mixture import GaussianMixture

import shiftzoo
from helpers import assert_same_predictions, csv_files, last_weights, read_rows, same_tensors
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.encoding import imputing, mixture
from shiftzoo.data.encoding.features import gap_flags
from shiftzoo.data.encoding.mixture import Mixture, iterate
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.settings import with_defaults


def clusters(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)) * [1, 2, 0.5, 1] + 2 * rng.normal(size=(3, 4))[rng.integers(3, size=n)]


def start_on(x, n_components, n_kept, seed=0):
    return Mixture.start(torch.from_numpy(x), n_components, n_kept, 1e-3, np.random.default_rng(seed))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_steps", [1, 4, 15])
def test_keeping_every_component_gives_scikit_learns_likelihood(n_steps, monkeypatch):
    monkeypatch.setattr(mixture, "CELLS_AT_ONCE", 300)
    x, held_out = np.split(clusters(400), [300])
    start = start_on(x, 3, 3)
    same_start = {"weights_init": start.weights, "means_init": start.means, "precisions_init": 1 / start.variances}
    theirs = GaussianMixture(
        3, covariance_type="diag", reg_covar=0, tol=0, max_iter=n_steps, **{k: v.numpy() for k, v in same_start.items()}
    ).fit(x)
    *_, ours = iterate(start, torch.from_numpy(x), floor=0, most=n_steps, tolerance=0)
    assert ours.free_energy == pytest.approx(theirs.score(x), abs=1e-10)
    assert ours.mixture.free_energy(torch.from_numpy(held_out)) == pytest.approx(theirs.score(held_out), abs=1e-10)
    np.testing.assert_allclose(ours.mixture.variances, theirs.covariances_, rtol=1e-7)


def test_a_truncated_row_sums_its_best_components_over_the_values_that_it_has():
    x = clusters(20)
    start = start_on(x, 4, 2)
    x[::2, 1] = x[::3, 3] = np.nan
    densities = stats.norm.logpdf(x[:, None], start.means.numpy(), start.variances.sqrt().numpy())
    joint = np.log(1 / 4) + np.nansum(densities, 2)
    shares, energies = start.posterior(torch.from_numpy(x))
    np.testing.assert_allclose(energies, special.logsumexp(np.sort(joint)[:, -2:], 1))
    assert (shares > 0).sum(1).tolist() == [2] * 20


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 5), st.integers(1, 5), st.floats(0, 0.9))
def test_no_step_lowers_the_free_energy_even_without_rolling_back(seed, n_rows, n_components, n_kept, missing):
    x = clusters(n_rows, seed).round()
    x[np.random.default_rng(seed).random(x.shape) < missing] = np.nan
    state, energies = start_on(x, n_components, n_kept, seed), []
    for _ in range(6):
        energy, state = state.step(torch.from_numpy(x), 1e-3)
        energies.append(energy)
    assert np.isfinite(energies).all()
    assert (np.diff(energies) > -1e-9).all()


def test_a_step_that_lowers_it_is_rolled_back(monkeypatch):
    x, step, count = torch.from_numpy(clusters()), Mixture.step, itertools.count()

    def faulty(self, x, floor):
        energy, after = step(self, x, floor)
        return energy, Mixture(after.weights, after.means + 5 * (next(count) == 2), after.variances, 3)

    monkeypatch.setattr(Mixture, "step", faulty)
    history = list(iterate(start_on(x.numpy(), 3, 3), x, 1e-3, 50, 0))
    assert [state.rolled_back for state in history] == [False, False, False, True]
    assert history[3].mixture is history[2].mixture


def test_hidden_groups_lift_the_true_worst_group(train, record_property):
    def worst(flags):
        flags += " --val_metric acc_avg"  # one score for both, which needs no group labels
        return np.mean([train(f"{flags} --seed {s} --overwrite")["splits"]["test"]["acc_wg"] for s in range(3)])

    plain = worst("--algorithm ERM")
    robust = worst("--algorithm groupDRO --infer_groups em")
    record_property("figures", {"ERM": float(plain), "EM + groupDRO": float(robust)})
    assert robust > plain + 0.15
    energies = pd.read_csv("run/found_free_energy.csv")
    assert set(energies["split"]) == {"train", "val", "test"}
    assert energies[energies["split"] == "train"]["free_energy"].is_monotonic_increasing
    assert {row["by color"] for row in read_rows("run/found_environments.csv")} == {"red: 100%", "green: 100%"}


def two_sites(n=400):
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=n)
    columns = {name: 8 * site + rng.normal(size=n) for name in ("<b>height", "weight")}
    frame = pd.DataFrame(
        columns | {"dose": rng.normal(size=n), "site": site, "part": ["train", "train", "val", "test"] * (n // 4)}
    )
    frame.loc[::5, "weight"] = np.nan
    return frame.assign(ill=(frame["dose"] > 0).astype(int))


def test_neither_known_groups_nor_test_rows_steer_it_and_the_report_describes_it(command):
    frame = two_sites()
    settings = {"target": "ill", "domain": "site", "split_column": "part", "n_epochs": 2, "quiet": True}
    settings |= {"algorithm": "EM", "hparams": {"per_class": True}, "val_metric": "acc_wg_inferred", "impute": "em"}
    shiftzoo.train(frame, log_dir="run", **settings)
    changed = frame.assign(site=frame["site"].to_numpy()[::-1])
    changed.loc[frame["part"] == "test", ["weight", "ill"]] = 50.0, 1
    shiftzoo.train(changed, log_dir="changed", **settings)
    assert same_tensors(last_weights("run"), last_weights("changed"))
    assert csv_files("run")["found_groups.csv"] == csv_files("changed")["found_groups.csv"]

    found = pd.read_csv("run/found_groups.csv", index_col="row_id").join(frame)
    assert (found.groupby(["ill", "site"])["environment"].nunique() == 1).all()
    shiftzoo.train(frame, log_dir="whole", **settings | {"hparams": {}})
    command("report whole")
    page = Path("whole/report.html").read_text()
    assert "&lt;b&gt;height: +0.9 sd" in page
    assert "<b>" not in page


def test_imputing_fills_in_from_the_rest_of_the_row_also_in_predict(train, command):
    frame = two_sites()
    frame.to_csv("sites.csv", index=False)
    settings = {"dataset": "sites.csv", "target": "ill", "domain": "site", "split_column": "part"}
    plain, filled = (load_dataset(with_defaults(settings | {"impute": way})) for way in ("mean", "em"))
    ((column, [flag]),) = gap_flags(filled.preprocessing).items()
    before, after, site = (
        tensors_of(plain.splits["test"]).x,
        tensors_of(filled.splits["test"]).x,
        tensors_of(filled.splits["test"]).metadata[:, 0],
    )
    gaps = after[:, flag] > 0
    assert gaps.any()
    assert torch.equal(before[~gaps], after[~gaps])
    assert not before[gaps, column].any()
    torch.testing.assert_close(after[gaps, column], 2.0 * site[gaps] - 1, atol=0.2, rtol=0)

    train("--dataset sites.csv --target ill --domain site --split_column part --impute em --n_epochs 1")
    frame[frame["part"] == "test"].to_csv("new.csv", index=False)
    command("predict run new.csv --output found.csv")
    assert_same_predictions("found.csv")


def test_imputing_beats_column_means_on_heart_disease(real_data, record_property):
    with warnings.catch_warnings(action="ignore"):
        dataset = load_dataset(with_defaults({"dataset": "heart_disease", "root_dir": str(real_data)}))
    errors = masked_errors(dataset)
    record_property("figures", errors)
    assert errors["em"] < 0.95 * errors["mean"]


def masked_errors(dataset):
    """The mean squared error on a fifth of the known numbers of the rows outside training, standardized."""
    train, x = (
        tensors_of(dataset.splits["train"]).x.clone(),
        torch.cat([tensors_of(dataset.splits[it]).x for it in ("val", "id_test", "test")]),
    )
    for rows, (column, [flag]) in itertools.product((train, x), gap_flags(dataset.preprocessing).items()):
        rows[rows[:, flag] > 0, column], rows[:, flag] = torch.nan, torch.nan
    is_number = torch.tensor([it.kind == "number" for it in dataset.preprocessing for _ in range(it.n_inputs)])
    hidden = (torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) < 0.2) & is_number & ~x.isnan()
    first, *others = dataset.preprocessing
    columns = [replace(first, imputing=imputing.fit(train.numpy(), dataset.preprocessing)), *others]
    guesses = torch.from_numpy(imputing.guesses(x.masked_fill(hidden, torch.nan).numpy(), columns))
    return {"em": (guesses - x)[hidden].square().mean().item(), "mean": x[hidden].square().mean().item()}


def test_imputing_is_refused_where_there_are_no_columns(refused):
    assert "--impute does not apply" in refused("--impute em")
