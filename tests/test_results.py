"""Default settings reach the figures of docs/results.md, and the benchmarks compare like with like."""

import runpy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import ROOT, build, first_rows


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


@pytest.mark.parametrize("algorithm", ["ERM", "groupDRO", "IRM", "deepCORAL", "DANN"])
def test_heart_disease_with_its_default_hospital_held_out(algorithm, real_data, train):
    summary = train(f"--dataset heart_disease --root_dir {real_data} --algorithm {algorithm}")
    assert summary["splits"]["test"]["auroc"] > 0.65


def test_the_cnn_carries_over_to_an_angle_beyond_those_of_training(train):
    assert train("--dataset rotated_digits --model cnn --n_epochs 30")["splits"]["test"]["acc_avg"] > 0.5


def test_the_benchmarks_plain_loop_has_the_same_adam_kernel_as_ours():
    plain_epoch = runpy.run_path(str(ROOT / "benchmarks" / "workload.py"))["plain_epoch"]
    erm, kernels = build("ERM"), []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            kernels.append(operator.overloadpacket)
            return operator(*args, **kwargs or {})

    batch = first_rows(erm, 16)
    for step in (lambda: erm.update(batch), plain_epoch(torch.nn.Linear(5, 2), batch.x, batch.y, 16)):
        kernels.clear()
        with Watching():
            step()
        assert torch.ops.aten._fused_adam_ in kernels
