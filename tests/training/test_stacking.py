"""A run in a stack is the run that it would have been alone."""

import math
import os
import random
import signal
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from helpers import BUILT_IN, STACKABLE, observer_in, read_json, read_rows
from shiftzoo.algorithms import ERM, hparam
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.conformance.bench import NOISY, SHORT, Bench, blobs
from shiftzoo.core import hparams
from shiftzoo.core.errors import Interrupted
from shiftzoo.optim.stacked import StackedOptimizer
from shiftzoo.runs.csv_logs import HeldLogs
from shiftzoo.study import work
from shiftzoo.study.design import Job
from shiftzoo.study.tasks import broken_up, tasks_for
from shiftzoo.training.fitted_network import training_noise
from shiftzoo.training.observer import Observer
from shiftzoo.training.stacked.limits import most_runs, why_cannot_stack
from shiftzoo.training.stacked.merging import Unstackable
from shiftzoo.training.stacked.stack import Stack
from shiftzoo.training.stacked.trainer import Member, StackTrainer
from shiftzoo.training.trainer import Diverged, Trainer
from shiftzoo.training.usual_step import why_class_cannot_stack

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def runs_of(name, *settings, dataset=None, rates=(1e-3, 3e-3, 1e-2)):
    """A function that builds one of the runs. The first and the last share a seed."""
    dataset = dataset or blobs()

    def build(place):
        own = {"seed": place % 2, "lr": rates[place], "weight_decay": 0.01 * place, "log_dir": f"stacked{place}"}
        own["hparams"] = hparams.draw(algorithms()[name], place, SHORT["n_steps"], rates[place]) if place else {}
        common = {"max_grad_norm": 0.7, "log_every": 3, "keep_history": True, "save_last": False}
        return Bench({"algorithm": name}).experiment(SHORT, common, own, *settings, dataset=dataset)

    return build


def stacked(build, checkpoint=None):
    members = [Member(build(place), observer_in(f"stacked{place}", HeldLogs)) for place in range(3)]
    StackTrainer(members, build(0), checkpoint).train()
    return members


def assert_as_alone(member, experiment):
    alone = Trainer(experiment, observer_in(f"{member.observer.folder.path}_alone"))
    for folder in (alone.observer.folder, member.observer.folder):
        folder.path.mkdir()
    with training_noise(experiment.algorithm):
        alone.train()
    member.observer.logs.flush()
    assert (member.ending, member.at, member.best.step) == ("completed", alone.at, alone.best.step)
    close = {"rtol": 1e-8, "atol": 1e-8}
    torch.testing.assert_close(member.best.weights, alone.best.weights, **close)
    if not alone.at.stopped_early:
        torch.testing.assert_close(member.algorithm.state_dict(), alone.algorithm.state_dict(), **close)
    for name in ("train_algo.csv", "train_eval.csv", "val_algo.csv", "val_eval.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(it.observer.folder.path / name) for it in (member, alone)), **close)


def assert_all_as_alone(build):
    for place, member in enumerate(stacked(build)):
        assert_as_alone(member, build(place))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", STACKABLE)
def test_a_stacked_run_matches_the_run_alone(name, device, float64):
    assert len(STACKABLE) >= 25
    build = runs_of(name, {"device": device})
    assert why_cannot_stack(build(0)) is None
    assert_all_as_alone(build)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("groupDRO", NOISY | {"optimizer": "SGD", "optimizer_kwargs": {"momentum": 0.9}}),
        ("FixMatch", NOISY | {"optimizer": "SGD"}),
        ("IRM", {"scheduler": "StepLR", "optimizer": "AdamW", "eval_every": 5, "eval_batch_size": 40}),
        ("EQRM", {"scheduler": "cosine", "additional_train_transform": "weak"}),
        ("ERM", {"scheduler": "ReduceLROnPlateau", "scheduler_kwargs": {"patience": 0, "threshold": 0.05}}),
        ("VREx", {"patience": 1, "eval_every": 1, "val_metric": "acc_wg"}),
    ],
)
def test_so_it_does_with_noise_schedules_and_early_stopping(name, settings, device, float64):
    assert_all_as_alone(runs_of(name, settings, {"device": device}))


def test_so_it_does_in_regression_and_with_evaluation_in_pieces(float64, monkeypatch):
    monkeypatch.setattr("shiftzoo.training.stacked.stack.ROWS_AT_ONCE", 200)
    assert_all_as_alone(runs_of("groupDRO", dataset=blobs(regression=True)))


def test_runs_that_diverge_leave_their_neighbour_as_it_was(float64):
    build = runs_of("ERM", {"max_grad_norm": None, "optimizer": "SGD"}, rates=(1e30, 0.01, 30.0))
    overflowing, sound, far = stacked(build)
    assert_as_alone(sound, build(1))
    assert overflowing.ending in ("alone", "failed")
    with pytest.raises(Diverged) as alone:
        Trainer(build(2), Observer()).train()
    assert (far.ending, far.reason) == ("failed", str(alone.value))


def test_an_interrupted_stack_resumes_to_the_same_bits(monkeypatch):
    build, step = runs_of("IRM", NOISY, {"scheduler": "cosine"}), Stack.step
    unbroken = stacked(build)

    def interrupted(stack, parts):
        steps.append(stack.t)
        step(stack, parts)
        if len(steps) == 7:
            os.kill(os.getpid(), signal.SIGINT)

    steps = []
    monkeypatch.setattr(Stack, "step", interrupted)
    with pytest.raises(Interrupted):
        stacked(build, Path("stack.safetensors"))
    for ours, theirs in zip(stacked(build, Path("stack.safetensors")), unbroken, strict=True):
        for part in (
            lambda it: it.algorithm.state_dict(),
            lambda it: it.observer.logs.mark(),
            lambda it: it.best.weights,
        ):
            torch.testing.assert_close(part(ours), part(theirs), rtol=0, atol=0)
        assert ours.console.unwritten == theirs.console.unwritten
    assert steps == list(range(12))


def test_a_stack_that_is_interrupted_before_its_first_step_saves_and_resumes(monkeypatch):
    build = runs_of("ERM", NOISY)
    unbroken = stacked(build)
    with monkeypatch.context() as patch:
        patch.setattr(StackTrainer, "_restore", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(Interrupted, match="after step 0"):
            stacked(build, Path("stack.safetensors"))
    assert Path("stack.safetensors").exists()
    for ours, theirs in zip(stacked(build, Path("stack.safetensors")), unbroken, strict=True):
        torch.testing.assert_close(ours.algorithm.state_dict(), theirs.algorithm.state_dict(), rtol=0, atol=0)


class Plugin(ERM, register=False):
    strength = hparam(0.1, "of the penalty", search=hparams.Uniform(0.1, 1))


def test_a_plugin_stacks_without_saying_so(float64):
    class Mine(Plugin):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.twice, self.offsets = 2 * self.strength, torch.randn(3)
            self.head = nn.Linear(16, 3)

        def objective(self, results):
            noise = self.draws.uniform("noise", len(results["g"]), 1)
            penalty = (noise * self.head(results["features"]) + self.offsets).square().mean()
            return (
                self.mean_loss(results) + self.twice * penalty + self.hparam_values["strength"] / self.context.n_outputs
            )

    assert_all_as_alone(runs_of("Mine", NOISY, {"optimizer": "SGD"}))


def keeps_count(self, loss):
    self.calls = getattr(self, "calls", 0) + 1
    return loss


def compounds(self, loss):
    weight = self.strength
    weight *= 1.0001
    return weight * loss


def rebinds(self, loss):
    self.level = self.level + loss.detach()
    return loss


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda self, loss: loss * self.config.lr, "uses config.lr|unsupported operand"),
        (lambda self, loss: loss * self.scaled(1), "uses scaled"),
        (lambda self, loss: loss + self.first[0].sum(), "uses first"),
        (lambda self, loss: loss + self.first_values.sum(), "uses first_values"),
        (lambda self, loss: loss * random.random(), "Python's generator"),
        (lambda self, loss: loss * torch.rand(()), "random operation"),
        (lambda self, loss: loss if loss > 1 else 2 * loss, "data-dependent control flow"),
        (lambda self, loss: loss + sum(it.sum() for it in self.parameters() if it.requires_grad), "requires_grad"),
        (lambda self, loss: loss * (2 if isinstance(self.strength, float) and self.t == 5 else 1), "another objective"),
        (lambda self, loss: loss + self.model.train()(torch.ones(2, 6)).sum() * 0, "dropout on in evaluation"),
        (lambda self, loss: self.remember(self.teacher, loss) or loss, "in place"),
        (compounds, "in place"),
        (keeps_count, "changes calls"),
        (rebinds, "assigns to level"),
    ],
)
def test_what_a_stack_would_get_wrong_raises_an_error(change, reason):
    class Mine(Plugin):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.scaled = lambda value, strength=self.strength: strength * value
            self.first = [next(self.parameters())]
            self.first_values = self.first[0].detach()
            self.teacher = nn.Parameter(torch.zeros(()), requires_grad=False)
            self.register_buffer("level", torch.zeros(()))

        def objective(self, results):
            return change(self, self.mean_loss(results))

    with pytest.raises((Unstackable, RuntimeError, TypeError), match=reason):
        stacked(runs_of("Mine", {"model_kwargs": {"dropout": 0.1}}))


@pytest.mark.parametrize(
    "method",
    ["update", "_update", "backward", "evaluate", "predict", "train_loader", "get_log", "switch", "after_backward"],
)
def test_stacking_bypasses_nobodys_code(method):
    def passed_on(self, *arguments):
        return getattr(ERM, method)(self, *arguments)

    type("Mine", (ERM,), {method: passed_on})
    assert f"its own {method}" in why_cannot_stack(runs_of("Mine")(0))


def test_nor_anybodys_optimizer_or_clipping():
    class Signs(torch.optim.SGD):
        pass

    class Mine(Plugin):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.config = replace(self.config, max_grad_norm=self.strength)
            if self.config.optimizer == "SGD":
                self.optimizer = Signs(self.parameters())
            if self.config.optimizer == "AdamW":
                self.optimizer.register_step_post_hook(lambda *_: None)

    for name in ("SGD", "AdamW"):
        assert "its own optimizer or hooks" in why_cannot_stack(runs_of("Mine", {"optimizer": name})(0))
    with pytest.raises(Unstackable, match="differ in their clipping"):
        stacked(runs_of("Mine"))


def test_a_built_in_method_either_stacks_or_is_known_not_to_before_any_training():
    assert [name for name in BUILT_IN if why_class_cannot_stack(algorithms()[name]) is None] == STACKABLE


def test_the_size_of_a_stack_follows_the_model():
    def size(name="ERM", on_gpu=False, **settings):
        return most_runs(runs_of(name, {"batch_size": 64, **settings})(0), on_gpu)

    wide = {"model_kwargs": {"width": 512}}
    assert (size(), size(**wide), size(**wide, on_gpu=True)) == (64, 1, 64)
    assert 3 <= size(on_gpu=True, model_kwargs={"width": 4096}) < 16
    assert size("SWAD") == size("DANN") == size(gradient_accumulation_steps=2) == size(save_last=True) == 1


@given(
    kind=st.sampled_from(
        [
            (torch.optim.SGD, {}),
            (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3}),
            (torch.optim.SGD, {"momentum": 0.5, "nesterov": True}),
            (torch.optim.Adam, {"betas": (0.5, 0.6), "amsgrad": True}),
            (torch.optim.Adam, {}),
            (torch.optim.AdamW, {"eps": 0.1}),
        ]
    ),
    rates=st.lists(st.tuples(st.floats(0, 1), st.floats(0, 0.5), st.integers(0, 5)), min_size=1, max_size=4),
    max_norm=st.none() | st.floats(0.1, 5),
)
def test_the_stacked_optimizer_is_torchs(kind, rates, max_norm):
    def optimizers():
        generator = torch.Generator().manual_seed(0)
        for lr, decay, _ in rates:
            a, b, c = (torch.randn(it, generator=generator).double().requires_grad_() for it in ((2, 3), (), (17,)))
            yield kind[0]([{"params": [a, b]}, {"params": [c], "lr": 2 * lr}], lr, weight_decay=decay, **kind[1])

    def parameters(optimizer):
        return [it for group in optimizer.param_groups for it in group["params"]]

    ours, theirs, generator = list(optimizers()), list(optimizers()), torch.Generator().manual_seed(1)
    together = StackedOptimizer(ours)
    for step in range(5):
        gradients = [torch.randn(it.shape, generator=generator).double() for it in together.parameters]
        for place, optimizer in enumerate(theirs):
            if step == rates[place][2]:
                together.reset(place)
                optimizer.state.clear()
            norm = math.hypot(*(it[place].norm() for it in gradients))
            for parameter, gradient in zip(parameters(optimizer), gradients, strict=True):
                parameter.grad = gradient[place] * min(1, (max_norm or norm) / norm)
            optimizer.step()
        together.step(gradients, max_norm)
    torch.testing.assert_close(*([parameters(it) for it in side] for side in (ours, theirs)), rtol=1e-10, atol=1e-10)


@given(n_jobs=st.integers(1, 150), most=st.integers(1, 4) | st.integers(1, 64), seed=st.integers(0, 9))
def test_a_resumed_study_keeps_its_stacks(n_jobs, most, seed, tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("study"), [Job("D", "", "ERM", trial, 0) for trial in range(n_jobs)]
    tasks = tasks_for(folder, jobs, {"ERM": most})
    assert [job for task in tasks for job in task] == jobs
    assert all(len(task) == 1 or 3 <= len(task) <= most for task in tasks)
    left = sorted(random.Random(seed).sample(jobs, (n_jobs + 1) // 2))
    assert tasks_for(folder, left, {"ERM": most}) == [task for task in tasks if set(task) & set(left)]
    assert broken_up(folder, tasks[0]) == tasks_for(folder, list(tasks[0]), {"ERM": most}) == [(it,) for it in tasks[0]]


STUDY = "--n_trials 2 --n_seeds 2 --n_epochs 2 --n_workers 0 --keep_runs all"


def outcomes(folder, method):
    return [read_json(it) for it in sorted(Path(folder).glob(f"runs/{method}-*/*/*seed[01]/outcome.json"))]


@pytest.mark.usefixtures("no_baselines")
def test_a_study_stacks_what_it_can_and_leaves_the_same_folders(patients, command, float64):
    Path("mine.py").write_text("""
from shiftzoo.algorithms import ERM
class Branches(ERM):
    def objective(self, results):
        loss = super().objective(results)
        return loss if loss > 0.6 else 2 * loss
class Skips(ERM):
    def objective(self, results):
        return super().objective(results) * (float("nan") if self.t == 9 and self.skips.total == 0 else 1)
""")
    flags = f"compare {patients} {STUDY} --plugin mine.py --algorithms IRM Branches Skips"
    command(flags)
    command(f"{flags} --stack false --log_dir alone")
    assert [it["stacked_with"] for it in outcomes("study", "IRM")] == [3] * 4
    assert all("control flow" in it["alone_because"] for it in outcomes("study", "Branches"))
    assert all("skipped" in it["alone_because"] for it in outcomes("study", "Skips"))
    assert not any("stacked_with" in it for it in outcomes("alone", "IRM"))
    assert read_rows("study/results.csv") == read_rows("alone/results.csv")
    ours, theirs = ({it.relative_to(top) for it in Path(top, "runs").rglob("[!.]*")} for top in ("study", "alone"))
    assert ours == theirs
    for path in (it for it in ours if it.name in ("config.json", "log.txt", "groups.csv")):
        assert Path("study", path).read_text().replace("/study/", "/alone/") == Path("alone", path).read_text()
    assert "--stack</span> <span>false" in Path("alone/report.html").read_text()


@pytest.mark.usefixtures("no_baselines")
def test_a_stack_stopped_while_it_writes_is_completed_with_the_same_runs(patients, command, monkeypatch):
    command(f"compare {patients} {STUDY} --algorithms ERM --log_dir unbroken")
    record = work.record

    def stopping(folder, job, *arguments, **details):
        if (job.method, job.trial) == ("ERM", 1):
            raise KeyboardInterrupt
        record(folder, job, *arguments, **details)

    with monkeypatch.context() as patched:
        patched.setattr(work, "record", stopping)
        command(f"compare {patients} {STUDY} --algorithms ERM", status=1)
    before = {path: path.stat().st_mtime_ns for path in Path("study").glob("runs/*/*/trial0*/*")}
    command("compare --n_workers 0")
    assert before == {path: path.stat().st_mtime_ns for path in before} != {}
    assert [it["stacked_with"] for it in outcomes("study", "ERM")] == [3] * 4
    for path in Path("unbroken").glob("runs/*/*/*/*.csv"):
        assert path.read_bytes() == Path("study", *path.parts[1:]).read_bytes()
