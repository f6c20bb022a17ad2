"""Checking a run's settings, and deriving their defaults."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from helpers import assert_same_run, read_json
from shiftzoo.config import SETTINGS, checked
from shiftzoo.core.errors import UserError

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("1e.-=,an"), st.lists, max_leaves=3
)


@given(st.sampled_from(list(SETTINGS)), JSON)
def test_any_value_is_converted_or_refused_by_name(name, value):
    try:
        outcome = checked({name: value})
    except UserError as error:
        outcome = str(error)
    assert f"--{name}" in outcome if isinstance(outcome, str) else checked(outcome) == outcome


def test_a_runs_config_repeats_it_from_any_folder(patients, train, monkeypatch):
    train(f"{patients} --algorithm IRM --n_epochs 2 --seed 3 --scheduler ReduceLROnPlateau --model_kwargs dropout=0.2")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    train("--config ../run/config.json --device cpu", "again")
    assert_same_run("../run", "again")


def test_a_variation_on_a_run_derives_its_defaults_anew(patients, train):
    train(f"{patients} --algorithm IRM --n_epochs 2 --lr 0.02")
    train("--config run/config.json --algorithm groupDRO --val_metric log_loss", "other")
    config = read_json("other/config.json")
    assert (config["lr"], config["train_loader"], config["groupby_fields"]) == (0.02, "standard", ["site", "y"])
    assert config["val_metric_decreasing"]


def test_step_counts_scale_unless_set_and_a_late_switch_is_pointed_out(patients, train):
    assert all("not converged" in it for it in train(f"{patients} --algorithm IRM --n_steps 30")["warnings"])
    assert read_json("run/config.json")["hparams"]["anneal_steps"] == 3
    (warning,) = train(f"{patients} --algorithm IRM --n_steps 3 --irm_penalty_anneal_iters 500", "late")["warnings"]
    assert "never switch" in warning


def test_small_networks_have_their_own_defaults_unless_told_otherwise(patients, train):
    weights = {}
    for flags in ("", "--hparam_defaults published", "--hparams penalty_weight=7"):
        train(f"{patients} --algorithm IRM --combine EMA --n_steps 20 --overwrite {flags}")
        weights[flags] = read_json("run/config.json")["hparams"]["penalty_weight"]
    assert list(weights.values()) == [1, 100, 7]


def test_aligning_groups_that_contain_the_label_is_pointed_out(patients, train):
    (warning,) = train(f"{patients} --algorithm deepCORAL --n_steps 2 --groupby_fields site y")["warnings"]
    assert "contain the label" in warning
