"""The whole step as one graph. Machine code takes long to make, so all tests but one run the graph as it was traced."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from helpers import ROOT, STACKABLE, assert_same_run, build, first_rows, last_weights, observer_in, poisoned, read_json
from shiftzoo.conformance.bench import SHORT, Bench
from shiftzoo.core.tensors import copied
from shiftzoo.models.hardware import can_compile
from shiftzoo.training import compiled
from shiftzoo.training.fitted_network import training_noise
from shiftzoo.training.trainer import Trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
    pytest.mark.skipif(not can_compile(torch.device("cpu")), reason="needs a C++ compiler"),
]


@pytest.fixture
def graph_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(compiled, "compiled", lambda graph, _: lambda *flat: calls.append(1) or graph(*flat))
    return calls


def assert_as_plain(name, settings):
    trainers = []
    for place, own in enumerate([{}, {"compile": True}]):
        common = {"max_grad_norm": 0.7, "log_every": 3, "weight_decay": 0.01, "lr": 0.01, "device": "cpu"}
        experiment = Bench({"algorithm": name}).experiment(SHORT, common, settings, own)
        Path(str(place)).mkdir()
        trainers.append(Trainer(experiment, observer_in(str(place))))
        with training_noise(experiment.algorithm):
            trainers[-1].train()
    close = {"rtol": 1e-8, "atol": 1e-8}
    torch.testing.assert_close(*(it.algorithm.state_dict() for it in trainers), **close)
    torch.testing.assert_close(*(it.algorithm.optimizer.state_dict()["state"] for it in trainers), **close)
    pd.testing.assert_frame_equal(
        *(pd.read_csv(it.observer.folder.path / "train_algo.csv") for it in trainers), **close
    )


@pytest.mark.parametrize("name", STACKABLE)
def test_the_graph_takes_the_steps_that_the_plain_code_takes(name, float64, graph_calls):
    assert_as_plain(name, {})
    assert len(graph_calls) > SHORT["n_steps"] / 2


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("IRM", {"optimizer": "AdamW", "scheduler": "cosine", "max_grad_norm": None}),
        ("groupDRO", {"model_kwargs": {"dropout": 0.2, "batch_norm": True}}),
    ],
)
def test_so_it_does_with_schedules_and_noise(name, settings, float64, graph_calls):
    assert_as_plain(name, settings)
    assert graph_calls


@pytest.mark.parametrize(("settings", "why"), [({}, "not finite"), ({"skip_grad_norm": 50.0}, "--skip_grad_norm")])
def test_a_skipped_step_changes_nothing(settings, why, graph_calls):
    algorithm = build("groupDRO", batch_size=16, **settings)
    step, batch = compiled.CompiledStep(algorithm), first_rows(algorithm, 16)
    step.update(batch)
    before = copied([algorithm.state_dict(), algorithm.optimizer.state_dict()["state"]])
    step.update(batch.replace(x=1e6 * batch.x) if settings else poisoned(batch))
    torch.testing.assert_close(
        [algorithm.state_dict(), algorithm.optimizer.state_dict()["state"]], before, rtol=0, atol=0
    )
    assert (len(graph_calls), algorithm.t, algorithm.skips.total) == (2, 1, 1)
    assert why in algorithm.skips.reason


def test_a_users_method_is_not_traced(patients, train, graph_calls, monkeypatch):
    monkeypatch.setattr(compiled, "STEPS_TO_REPAY", 1)
    train(f"{patients} --n_epochs 1 --plugin {ROOT}/examples/worst_group.py --algorithm WorstGroup")
    assert not graph_calls


def test_a_long_run_is_compiled_unasked_and_stays_so(patients, train, graph_calls, monkeypatch):
    monkeypatch.setattr(compiled, "STEPS_TO_REPAY", 16)
    train(f"{patients} --n_epochs 1 --model linear", "short")
    train(f"{patients} --n_epochs 2 --model linear --compile false", "declined")
    assert not graph_calls
    train(f"{patients} --n_epochs 2 --model linear")
    assert read_json("run/config.json")["compile"]
    graph_calls.clear()
    train("--resume --n_epochs 3")
    assert graph_calls


def test_without_a_compiler_the_run_is_the_plain_one(patients, train, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    train(f"{patients} --n_epochs 1", "plain")
    assert "needs a C++ compiler" in train(f"{patients} --n_epochs 1 --compile")["warnings"][0]
    assert_same_run("run", "plain")


@pytest.mark.parametrize(
    ("stage", "error"),
    [("compiled.compiled", RuntimeError("Python.h is missing")), ("compiled.forward_pass", OSError("Read-only"))],
)
def test_so_it_is_if_tracing_or_the_compiler_fails(stage, error, patients, train, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(f"shiftzoo.training.{stage}", fail)
    train(f"{patients} --n_epochs 1", "plain")
    assert str(error) in train(f"{patients} --n_epochs 1 --compile")["warnings"][0]
    assert_same_run("run", "plain")


def test_machine_code_gives_the_plain_run_up_to_rounding_and_resumes_exactly(patients, train):
    flags = f"{patients} --algorithm groupDRO --device cpu --max_grad_norm 0.5 --model_kwargs dropout=0.1"
    train(f"{flags} --n_epochs 2", "plain")
    train(f"{flags} --n_epochs 2 --compile", "unbroken")
    assert "could not be compiled" not in str(train(f"{flags} --n_epochs 1 --compile")["warnings"])
    train("--resume --n_epochs 2 --device cpu")
    assert_same_run("run", "unbroken")
    torch.testing.assert_close(last_weights("run"), last_weights("plain"), rtol=1e-3, atol=1e-5)
