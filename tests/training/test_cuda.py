"""What a GPU does, against the CPU. These skip where there is none."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import distributed as dist
from torch.nn import functional as F

from helpers import (
    BUILT_IN,
    ON_ANY_CLASSES,
    STACKABLE,
    TEST_TIME,
    assert_same_predictions,
    assert_same_run,
    clinic,
    observer_in,
    read_json,
    read_rows,
    write_image_model,
    write_images,
    write_patients,
)
from shiftzoo.conformance.bench import SHORT, Bench
from shiftzoo.core import process_group
from shiftzoo.core.seeding import seeded
from shiftzoo.training import trainer
from shiftzoo.training.trainer import Trainer

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
]
NOISY = "--device cuda --model_kwargs dropout=0.2 batch_norm=true"


@pytest.fixture
def cpu_noise(monkeypatch):
    """A GPU's generator gives other numbers from the same seed."""
    fill, drop = torch.Tensor.uniform_, F.dropout
    monkeypatch.setattr(torch.Tensor, "uniform_", lambda x, *a, **k: x.copy_(fill(x.detach().cpu(), *a, **k)))
    monkeypatch.setattr(F, "dropout", lambda x, *a, **k: drop(x.cpu(), *a, **k).to(x.device))


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_trains_to_the_cpus_weights(name, float64, cpu_noise, tmp_path):
    states = []
    for device in ("cpu", "cuda"):
        experiment = Bench({"algorithm": name}).experiment(SHORT, {"device": device})
        with seeded(0, experiment.algorithm.device):
            Trainer(experiment, observer_in(tmp_path)).train()
        states.append(experiment.algorithm.model.state_dict())
    assert all(value.is_cuda for value in states[1].values())
    torch.testing.assert_close(*states, check_device=False, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("algorithm", ON_ANY_CLASSES)
def test_every_algorithm_repeats(algorithm, patients, train, command):
    train(f"{patients} --device cuda --algorithm {algorithm} --n_epochs 2", "a")
    train("--config a/config.json", "b")
    assert_same_run("a", "b")
    command("predict a patients.csv --device cpu")


@pytest.mark.parametrize("name", STACKABLE)
def test_no_step_waits_for_the_gpu(name, tmp_path, monkeypatch):
    settings = {"device": "cuda", "batch_size": 4, "n_steps": 40, "max_grad_norm": 1.0}
    experiment = Bench({"algorithm": name}).experiment(settings)
    update, steps = experiment.algorithm.update, []

    def strict_update(batch):
        torch.cuda.set_sync_debug_mode("error")
        try:
            steps.append(update(batch))
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(experiment.algorithm, "update", strict_update)
    Trainer(experiment, observer_in(tmp_path)).train()
    assert len(steps) == 40


def test_images_read_ahead_give_the_same_run(train, monkeypatch):
    write_images()
    flags = "--dataset pictures --test_domains night --model cnn --batch_size 8 --n_epochs 2 --device cuda"
    train(flags, "ahead")
    monkeypatch.setattr(trainer, "batches_for", lambda device, loader, epoch, start: loader.epoch(epoch, start))
    train(flags)
    assert_same_run("run", "ahead")


@pytest.mark.parametrize("flags", ["--algorithm groupDRO", "--algorithm deepCORAL", "--algorithm DANN"])
def test_a_run_repeats_resumes_and_predicts(flags, patients, train, command):
    flags = f"{patients} {NOISY} {flags}"
    train(f"{flags} --n_epochs 3", "unbroken")
    train(f"{flags} --n_epochs 2")
    train("--resume --n_epochs 3")
    assert_same_run("run", "unbroken")
    write_patients("new.csv", [row for row in read_rows("patients.csv") if row["site"] == "D"])
    command("predict run new.csv --device cpu")
    assert_same_predictions("predictions.csv", atol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "--target ill --model tabm --algorithm groupDRO",
        "--target dose --loss_function gaussian",
        "--target cost --loss_function poisson --task regression",
    ],
)
def test_a_run_predicts_evaluates_and_adapts_as_on_the_cpu(flags, train, command):
    clinic(400, 0, "ABC").to_csv("old.csv", index=False)
    clinic(200, 1, offset=1.0).to_csv("new.csv", index=False)
    train(f"--dataset old.csv --domain site --n_epochs 3 --device cuda {flags}")
    for device in ("cpu", "cuda"):
        command(f"evaluate run new.csv --device {device} --output {device}.html")
        command(f"adapt run new.csv --device {device} --log_dir {device}")
        command(f"predict {device} new.csv --device {device} --output {device}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("cpu.csv"), pd.read_csv("cuda.csv"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", TEST_TIME)
def test_adaptation_without_labels_is_that_of_the_cpu(name, train, command):
    clinic(400, 0, "ABC").to_csv("old.csv", index=False)
    clinic(200, 1, offset=1.0).drop(columns="ill").to_csv("new.csv", index=False)
    train("--dataset old.csv --target ill --domain site --n_epochs 10 --device cuda --model_kwargs batch_norm=true")
    for device in ("cpu", "cuda"):
        command(f"adapt run new.csv --algorithm {name} --device {device} --log_dir {device}")
        command(f"predict {device} new.csv --device {device} --output {device}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("cpu.csv"), pd.read_csv("cuda.csv"), atol=1e-3)


@pytest.mark.parametrize(
    "flags",
    [
        "--model tiny_dino --model_kwargs lora_rank=2 --n_epochs 2",
        "--model tiny_dino --freeze_featurizer --n_epochs 2",
        "--model ridge --featurizer tiny_dino",
    ],
)
def test_a_pretrained_model_predicts_on_the_cpu_what_it_did_on_the_gpu(flags, train, command):
    write_images()
    write_image_model()
    train(f"--dataset pictures --test_domains night --device cuda {flags}")
    command("predict run pictures/night --device cpu")
    assert_same_predictions("predictions.csv", atol=5e-3)  # cuDNN convolves in TF32


def test_a_fit_uses_the_gpu_and_predicts_as_on_the_cpu(command):
    clinic(600, 0, "ABC").to_csv("old.csv", index=False)
    command("fit --dataset old.csv --target ill --domain site --log_dir model")
    for device in ("cpu", "cuda"):
        command(f"predict model old.csv --device {device} --output {device}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("cpu.csv"), pd.read_csv("cuda.csv"), atol=1e-4)


def test_a_studys_workers_use_the_gpu_and_repeat(patients, command):
    study = f"compare {patients.removesuffix(' --device cpu')} --algorithms IRM --n_trials 2 --n_seeds 2 --n_epochs 3"
    command(f"{study} --keep_runs all")
    command(f"{study} --n_workers 2 --log_dir again")
    configs = list(map(read_json, Path("study").rglob("config.json")))
    assert {(it["model"] == "mlp", it["device"]) for it in configs} == {(True, "cuda:0"), (False, "cpu")}
    assert read_json(next(Path("study").glob("runs/IRM*/*/trial1_seed1/outcome.json")))["stacked_with"] == 3
    assert Path("study/results.csv").read_bytes() == Path("again/results.csv").read_bytes()


def test_a_callers_nccl_group_carries_cpu_values_and_a_run(patients, train, tmp_path, monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    dist.init_process_group("nccl", f"file://{tmp_path / 'meeting'}", rank=0, world_size=1)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(process_group, "size", lambda: 2)  # one process alone would not use the group
            assert process_group.from_leader({"step": 3}) == {"step": 3}
            assert process_group.largest(1.5, -2.0) == [1.5, -2.0]
            assert [process_group.total(torch.ones(1, device=it)).item() for it in ("cpu", "cuda")] == [1, 1]
        assert train(f"{patients} --device cuda --distributed --n_epochs 2")["status"] == "completed"
    finally:
        dist.destroy_process_group()
