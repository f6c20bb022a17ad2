"""Flags, messages and listings."""

import json
from pathlib import Path

import pytest

from helpers import (
    BUILT_IN,
    read_json,
)
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.cli import wilds_flags
from shiftzoo.cli.main import main
from shiftzoo.config import SETTINGS
from shiftzoo.core import hparams


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--irm_lambda 5", "ERM has no hyperparameter 'irm_lambda'"),
        ("--algorithm IRM --hparams penalty_wieght=5", "Did you mean 'penalty_weight'"),
        ("--algorithm IRM --hparams anneal_steps=2.5", "whole number"),
        ("--algorithm IRM --hparams penalty_weight=-1", "[0, inf)"),
        ("--algorithm IRM --hparams penalty_weight=2 --irm_lambda 3", "set twice"),
        ("--algorithm DANN --hparams disc_steps=2", "only with mode=alternating"),
        ("--algorithm groupdor", "Did you mean 'groupDRO'"),
        ("--algorithm deepCORAL --model linear", "learned features"),
        ("--algorithm IRM --n_groups_per_batch 3", "cannot be shared equally"),
        ("--algorithm IRM --n_groups_per_batch 4", "only 3 groups"),
        ("--n_groups_per_batch 2", "only with --train_loader group"),
        ("--hparams eta", "name=value"),
        ("--bach_size 3", "Did you mean --batch_size"),
        ("--data_dir x", "Did you mean --root_dir"),
        ("--lr nan", "finite number"),
        ("--n_epochs 0", "[1, inf)"),
        ("--n_epochs 2 --n_steps 5", "either --n_epochs or --n_steps"),
        ("--save_best maybe", "true or false"),
        ("--use_unlabeled_y", "--use_unlabeled_y has no use here"),
        ("--model cnn", "needs images"),
        ("--model_kwargs widht=3", "Did you mean 'width'"),
        ("--optimizer_kwargs momentum=0.9", "Adam has no option 'momentum'"),
        ("--scheduler MultiStepLR", "milestones=VALUE"),
        ("--scheduler_kwargs gamma=0.5", "only with a --scheduler"),
        ("--val_metric acc_worst", "not a column"),
        ("--val_metric acc_y:no_site:D", "undefined on the val split"),
        ("--eval_splits tset", "Did you mean 'test'"),
        ("--eval_epoch 1", "only with --eval_only"),
        ("--eval_only", "no run to evaluate"),
        ("--loss_function MSE", "does not suit classification"),
        ("--test_domains A B C", "Every domain is held out"),
        ("--val_domains D", "both --val_domains and --test_domains"),
        ("--val_domains E", "no domain 'E'"),
        ("--target il", "Did you mean 'ill'"),
        ("--groupby_fields floor", "no column 'floor'"),
        ("--dataset nowhere.csv", "not a file, a folder or a built-in"),
        ("--dataset colored_digits", "does not apply to colored_digits"),
        ("--device cuda:99", "not available"),
        ("--config nowhere.toml", "Cannot read --config"),
        ("--plugin nowhere.py", "not a Python file"),
        ("stray", "belongs to no flag"),
    ],
)
@pytest.mark.pitfall("A flag does nothing")
def test_bad_input_gets_one_message_and_writes_nothing(flags, message, patients, refused):
    assert message in refused(f"{patients} {flags}")
    assert not Path("run").exists()


def test_all_87_wilds_flags_are_settings_hyperparameters_or_refused():
    spellings = [spelling for name in BUILT_IN for spelling in hparams.spellings(algorithms()[name])]
    working = {*SETTINGS, *wilds_flags.SWITCHES, *spellings}
    assert len(wilds_flags.ALL) == 87
    assert wilds_flags.ALL - working == set(wilds_flags.REFUSED)


def test_a_wilds_command_line(patients, train):
    train(
        f"{patients} --algorithm irm --irm_lambda 1e1 --irm-penalty-anneal-iters=3 --n-epochs 1 --optimizer SGD "
        "--optimizer_kwargs momentum=9e-1 --weight_dec 0.1 --uniform_over_groups False "
        "--eval_loader standard --save_pred"
    )
    config = read_json("run/config.json")
    assert config["algorithm"] == "IRM"
    assert config["hparams"].items() >= {"penalty_weight": 10, "anneal_steps": 3}.items()
    assert (config["optimizer_kwargs"], config["weight_decay"]) == ({"momentum": 0.9}, 0.1)
    assert (config["train_loader"], config["uniform_over_groups"]) == ("group", False)


def test_flags_override_a_toml_file(patients, train, refused):
    Path("s.toml").write_text('algorithm = "IRM"\nlr = 0.5\nn_epochs = 9\n[hparams]\nirm_lambda = 7\nanneal_steps = 1')
    train(f"{patients} --config s.toml --lr 0.01 --n_steps 4 --hparams anneal_steps=2")
    config = read_json("run/config.json")
    assert (config["lr"], config["n_steps"]) == (0.01, 4)
    assert config["hparams"].items() >= {"penalty_weight": 7, "anneal_steps": 2}.items()
    Path("s.toml").write_text("learning_rate = 1")
    assert "Unknown setting 'learning_rate' in s.toml" in refused("--config s.toml")


def test_a_progress_bar_only_on_a_terminal_or_on_request(patients, train, capsys):
    train(f"{patients} --n_epochs 1")
    assert capsys.readouterr().err == ""
    train(f"{patients} --n_epochs 1 --progress_bar", "bar")
    assert "0/8" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "name"), [("algorithms", "deepCORAL"), ("datasets", "adult"), ("models", "linear")])
def test_list(kind, name, capsys):
    assert main(["list", kind, "--json"]) == 0
    entries = {entry["name"]: entry["aliases"] for entry in json.loads(capsys.readouterr().out)}
    assert isinstance(entries[name], list)
    for arguments in ([kind], [kind, name.upper()]):
        assert main(["list", *arguments]) == 0
        assert name in capsys.readouterr().out
