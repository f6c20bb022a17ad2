"""Default settings reach the accuracies that the README promises."""

import numpy as np
import pytest


def test_group_dro_beats_erm_on_the_worst_group_of_the_default_dataset(train):
    def worst_group(algorithm):
        runs = [train(f"--algorithm {algorithm} --seed {seed}", f"{algorithm}{seed}") for seed in range(3)]
        return np.mean([run["splits"]["test"]["acc_wg"] for run in runs])

    assert worst_group("groupDRO") >= worst_group("ERM") + 0.2


@pytest.mark.parametrize(("algorithm", "column", "least"), [("ERM", "acc_avg", 0.84), ("groupDRO", "acc_wg", 0.75)])
def test_adult(algorithm, column, least, real_data, train):
    assert train(f"--dataset adult --root_dir {real_data} --algorithm {algorithm}")["splits"]["test"][column] >= least


@pytest.mark.parametrize("algorithm", ["ERM", "groupDRO", "IRM", "deepCORAL", "DANN"])
def test_heart_disease_with_a_hospital_held_out(algorithm, real_data, train):
    summary = train(f"--dataset heart_disease --root_dir {real_data} --algorithm {algorithm} --test_domains hungarian")
    assert summary["splits"]["test"]["auroc"] > 0.8


def test_the_cnn_learns_rotated_digits(train):
    assert (
        train("--dataset rotated_digits --model cnn --n_epochs 30 --test_domains 30")["splits"]["test"]["acc_avg"] > 0.7
    )
