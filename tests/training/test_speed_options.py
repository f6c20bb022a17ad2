"""Lower precision, compiling, steps that do not wait, the profile, and what a run imports."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from helpers import (
    BUILT_IN,
    ROOT,
    assert_same_predictions,
    assert_same_run,
    build,
    first_rows,
    flat,
    poisoned,
    read_rows,
    write_patients,
)
from shiftzoo.conformance.bench import SHORT, Bench, trained
from shiftzoo.core.errors import UserError
from shiftzoo.training import deferred_checks

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_only_the_featurizers_training_pass_has_the_lower_precision(precision, dtype):
    algorithm, exact = (build("deepCORAL", precision=it, optimizer="SGD", lr=0.1) for it in (precision, "fp32"))
    batch, seen, start = first_rows(algorithm, 32), [], flat(exact)
    algorithm.model.featurizer[1].register_forward_hook(lambda layer, inputs, output: seen.append(output.dtype))
    assert torch.equal(algorithm.evaluate(batch)["y_pred"], exact.evaluate(batch)["y_pred"])
    results = algorithm.update(batch)
    exact.update(batch)
    assert seen == [torch.float32, dtype]
    assert {results[key].dtype for key in ("features", "y_pred", "penalty")} == {torch.float32}
    assert 0 < (flat(algorithm) - flat(exact)).norm() < 0.05 * (flat(exact) - start).norm()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_trains_in_bf16_and_trains_in_or_refuses_fp16(name):
    bench = Bench({"algorithm": name, "device": DEVICE})
    algorithms = [bench.short({"precision": "bf16"})]
    try:
        algorithms.append(bench.short({"precision": "fp16"}))
    except UserError as error:
        assert "Use --precision bf16" in str(error)  # noqa: PT017
    for algorithm in algorithms:
        assert trained(algorithm).skips.total < SHORT["n_steps"] / 2
        assert flat(algorithm).isfinite().all()


def test_fp16_scales_its_loss_down_until_the_gradient_fits():
    algorithm = build("ERM", precision="fp16")
    algorithm.objective = lambda results: 1e4 * algorithm.mean_loss(results)
    for _ in range(12):
        algorithm.update(first_rows(algorithm, 8))
    assert 0 < algorithm.skips.total < 12
    assert algorithm.training_state()["loss_scale"]["factor"] == 1024 / 2**algorithm.skips.total


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_run_in_lower_precision_resumes_and_predicts(precision, patients, train, command):
    flags = f"{patients} --precision {precision} --device {DEVICE} --algorithm IRM --hparams anneal_steps=5"
    train(f"{flags} --n_epochs 1")
    train(f"--resume --n_epochs 2 --device {DEVICE}")
    train(f"{flags} --n_epochs 2", "unbroken")
    assert_same_run("run", "unbroken")
    write_patients("new.csv", [row for row in read_rows("patients.csv") if row["site"] == "D"])
    command("predict run new.csv")
    assert_same_predictions("predictions.csv")


def test_a_compiled_featurizer_changes_no_result_and_its_failure_gets_one_message(
    patients, train, refused, monkeypatch
):
    from shiftzoo.models.precision import _forward

    patients += " --optimizer SGD"  # whose step is not compiled whole
    _forward.cache_clear()
    graphs, compile = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda it: compile(it, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    train(f"{patients} --n_epochs 1", "plain")
    train(f"{patients} --n_epochs 1 --compile")
    assert graphs
    assert_same_run("run", "plain")
    _forward.cache_clear()
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda it: compile(it, backend=lambda *_: 1 / 0))
    assert "failed under --compile" in refused(f"{patients} --compile", "other")
    assert "act on a featurizer" in refused(f"{patients} --precision bf16 --model linear", "other")
    assert "act on a featurizer" in refused(f"{patients} --compile --model linear", "other")
    _forward.cache_clear()


@pytest.mark.parametrize("bad_row", [-1, 16])
def test_steps_taken_on_trust_give_the_same_run(bad_row, patients, train, monkeypatch):
    from shiftzoo.algorithms.stepping.gradient_algorithm import GradientAlgorithm

    update, trusted = GradientAlgorithm.update, []

    def sometimes_poisoned(self, batch):
        trusted.append(self.steppers["model"].unread_norms is not None)
        return update(self, poisoned(batch) if self.t > 8 and bad_row in batch.ids else batch)

    monkeypatch.setattr(GradientAlgorithm, "update", sometimes_poisoned)
    flags = (
        f"{patients} --device {DEVICE} --algorithm groupDRO --n_epochs 4 --log_every 5 --checkpoint_every 7 "
        "--max_grad_norm 0.3 --scheduler cosine --model_kwargs dropout=0.2 batch_norm=true"
    )
    assert (train(flags, "checked")["skipped_steps"] > 0) == (bad_row > 0)
    assert not any(trusted)
    trusted.clear()
    monkeypatch.setattr(deferred_checks, "pays", lambda algorithm: True)
    train(flags)
    assert (trusted[0], trusted[-1]) == (True, bad_row < 0)
    assert_same_run("run", "checked")


def test_the_profile_accounts_for_the_whole_run(patients, train, monkeypatch):
    ticks = iter(range(0, 10**15, 10**9))
    monkeypatch.setattr("time.perf_counter_ns", lambda: next(ticks))
    train(f"{patients} --n_epochs 2 --profile")
    seconds = {
        name.strip(): float(it)
        for name, it in re.findall(r"(?m)^([a-z ]+)\| ([\d.]+) +\| \d+%", Path("run/log.txt").read_text())
    }
    assert (seconds["training steps"], seconds["evaluation"], seconds["checkpoints"]) == (16, 2, 2)
    assert sum(seconds.values()) == next(ticks) / 1e9 - 1


def test_a_run_on_a_table_imports_nothing_heavy_that_it_does_not_use(patients, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    words = ["train", *patients.split()]
    script = f"import sys; from shiftzoo.cli.main import main; main({words}); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    modules = set(printed.stdout.splitlines()[-1].split())
    assert "torch" in modules
    heavy = "torch._dynamo sympy sklearn matplotlib jinja2 rich pooch timm transformers loky ray submitit"
    assert modules & set(heavy.split()) == set()
