import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import shiftzoo
from helpers import BUILT_IN, ROOT, assert_same_run, csv_files, flat, last_weights, read_json
from ranks import on_ranks
from shiftzoo.algorithms import ERM
from shiftzoo.cli.main import main
from shiftzoo.conformance.bench import Bench, snapshot, trained
from shiftzoo.core import process_group
from shiftzoo.data.encoding.mixture import Mixture
from shiftzoo.models.hardware import choose_device
from shiftzoo.models.sharing import share_rows
from shiftzoo.training import interrupts
from shiftzoo.training.run_writer import RunWriter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")

# 61 rows share out unevenly.
DIGITS = "--dataset rotated_digits --frac 0.4 --batch_size 61 --n_epochs 3 --device cpu --log_every 2"


def run(flags, log_dir):
    """The exit status, and what was printed."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        return main(["train", *flags.split(), "--log_dir", log_dir]), out.getvalue()


def assert_close_runs(a, b):
    assert csv_files(a).keys() == csv_files(b).keys()
    for name in csv_files(a):
        pd.testing.assert_frame_equal(pd.read_csv(Path(a, name)), pd.read_csv(Path(b, name)), rtol=0, atol=1e-6)
    torch.testing.assert_close(last_weights(a), last_weights(b), rtol=0, atol=1e-6)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "flags",
    [
        "--algorithm ERM --model cnn --model_kwargs batch_norm=true --monitor_rows --max_grad_norm 0.5",
        "--algorithm groupDRO --gradient_accumulation_steps 2",
        "--algorithm IRM",
        "--algorithm deepCORAL --unlabeled_split test",
        "--algorithm DANN --hparams reversal_width=16",
        "--algorithm groupDRO --infer_groups em --hparams n_components=3",
        "--algorithm EM --hparams space=features per_class=true n_starts=1",
    ],
)
def test_two_processes_match_one(flags):
    assert run(f"{DIGITS} {flags}", "one")[0] == 0
    leader, follower = on_ranks(lambda rank: run(f"{DIGITS} {flags}", "two" if rank == 0 else "elsewhere"))
    assert leader[0] == 0
    assert "Shared among 2 processes" in leader[1]
    assert follower == (0, "")
    assert not Path("elsewhere").exists()
    assert_close_runs("one", "two")


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
@pytest.mark.usefixtures("float64")
def test_every_algorithm_matches_one_process():
    quick = {"EIIL": {"exact": True}, "DANN": {"reversal_width": 8}, "NoisyStudent": {"dropout": 0}}

    def weights(name):
        bench = Bench({"algorithm": name, "hparams": quick.get(name, {})})
        options = {"width": 6} | ({} if name == "FACT" else {"depth": 1})
        algorithm = bench.short({"n_steps": 6, "distributed": True, "model_kwargs": options})
        return snapshot(trained(algorithm))

    names = [name for name in BUILT_IN if name not in ("MixStyle", "DSU", "EFDMix")]  # which refuse it

    def shared(rank):
        with process_group.together():
            return {name: weights(name) for name in names}

    found = on_ranks(shared)
    for name in names:
        for own in found:
            torch.testing.assert_close(own[name], weights(name), rtol=0, atol=1e-6, msg=lambda text, n=name: n + text)


class Counting(nn.Linear):
    sizes = []

    def forward(self, x):
        self.sizes.append((self.training, len(x)))
        return super().forward(x)


def test_each_process_featurizes_its_share_and_every_row_is_evaluated_once():
    x = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))

    class Fresh(shiftzoo.Callback):
        def on_fit_start(self, progress):
            Counting.sizes.clear()

        def on_fit_end(self, progress):
            self.sizes = list(Counting.sizes)

    def work(rank):
        settings = {"batch_size": 35, "n_epochs": 1, "device": "cpu", "distributed": True, "log_dir": "run"}
        done = shiftzoo.train(
            x, x[:, 0] > 0, model=lambda: (Counting(3, 4), nn.Linear(4, 2)), callbacks=[seen := Fresh()], **settings
        )
        return seen.sizes, done.summary["status"]

    (first, status), (second, also) = on_ranks(work)
    assert status == also == "completed"
    assert [[n for training, n in sizes if training] for sizes in (first, second)] == [[17] * 4, [18] * 4]
    assert sum(n for training, n in first + second if not training) == 200


@pytest.mark.usefixtures("float64")
def test_gradients_of_inputs_and_of_gradients_pass_through_three_processes():
    def penalty_gradients(shared):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2))
        x = torch.randn(7, 3, requires_grad=True)
        if shared:
            share_rows(network)
        with process_group.together(shared):
            (slopes,) = torch.autograd.grad(network(x).sin().sum(), x, create_graph=True)
            slopes.square().sum().backward()
        return [slopes.detach(), x.grad, network[1].running_var, *(it.grad for it in network.parameters())]

    for found in on_ranks(lambda rank: penalty_gradients(True), 3):
        torch.testing.assert_close(found, penalty_gradients(False), rtol=0, atol=1e-10)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1)])

    def forward(self, x):
        return torch.cat([self.experts[int(row)](row) if row >= 0 else row for row in x])


@pytest.mark.parametrize("rows", [[0.5, 0.2, 1.5, 1.2], [0.5, 1.5, -1, -1]])
def test_the_processes_rows_may_go_through_different_weights_or_none(rows):
    def gradients(shared):
        torch.manual_seed(0)
        share_rows(network := Experts())
        with process_group.together(shared):
            network(torch.tensor(rows).unsqueeze(1)).square().sum().backward()
        return [it.grad for it in network.parameters()]

    for found in on_ranks(lambda rank: gradients(True)):
        torch.testing.assert_close(found, gradients(False))


def test_activation_checkpointing_is_right_or_refused():
    class Saving(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=self.reentrant)

    def gradients(shared, reentrant=False):
        torch.manual_seed(0)
        share_rows(network := Saving(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2), nn.Tanh())))
        network.reentrant = reentrant
        with process_group.together(shared):
            network(torch.randn(4, 2)).sum().backward()
        return [it.grad for it in network.parameters()]

    def both(rank):
        with pytest.raises(shiftzoo.UserError, match="use_reentrant=False"):
            gradients(True, reentrant=True)
        return gradients(True)

    torch.testing.assert_close(on_ranks(both), [gradients(False)] * 2)


def test_dropout_differs_between_rows_and_steps_and_leaves_the_generators_alike():
    def masks(rank):
        torch.manual_seed(0)
        share_rows(network := nn.Dropout())
        with process_group.together():
            return torch.cat([network(torch.ones(5, 64)), network(torch.ones(5, 64))]), torch.rand(3)

    first, second = on_ranks(masks)
    torch.testing.assert_close(first, second)
    assert len(first[0].unique(dim=0)) == 10


def test_each_process_sums_only_its_share_of_the_mixtures_rows(monkeypatch):
    x, sizes, posterior = torch.arange(22.0).view(11, 2), [], Mixture.posterior
    start = Mixture(torch.ones(1).double(), torch.zeros(1, 2).double(), torch.ones(1, 2).double(), 1)
    monkeypatch.setattr(Mixture, "posterior", lambda self, x: sizes.append(len(x)) or posterior(self, x))

    def step(rank):
        with process_group.together():
            return start.step(x, 0.0)[1].means.tolist(), sizes

    assert on_ranks(step) == [([[10, 11]], [5]), ([[10, 11]], [6])]


@pytest.mark.parametrize(("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)])
def test_losing_a_process_ends_the_job_and_it_resumes_exactly(victim, number):
    class Mortal(ERM):
        doomed = False

        def objective(self, results):
            if self.doomed and self.training and self.t == 10:
                os.kill(os.getpid(), number)
            return super().objective(results)

    flags = f"{DIGITS} --algorithm Mortal --model_kwargs dropout=0.3 batch_norm=true"

    def broken(rank):
        Mortal.doomed = rank == victim
        return run(flags, "broken")

    outcomes = on_ranks(broken)
    assert outcomes[1 - victim][0] == 1
    assert "add --resume" in outcomes[1 - victim][1]
    assert read_json("broken/summary.json")["status"] == ("interrupted" if victim else "running")
    (resumed, whole), _ = on_ranks(lambda rank: (run("--resume", "broken"), run(flags, "whole")))
    assert resumed[0] == whole[0] == 0
    assert f"Resuming after step {11 if number == signal.SIGTERM else 7}" in resumed[1]
    assert_same_run("whole", "broken")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_that_torchrun_repeats_waits_for_the_save(number, monkeypatch):
    class Signalled(ERM):
        def objective(self, results):
            if self.training and self.t == 2:
                signal.raise_signal(number)
                signal.raise_signal(number)
            return super().objective(results)

    note = RunWriter._note_failure
    monkeypatch.setattr(RunWriter, "_note_failure", lambda *arguments: (signal.raise_signal(number), note(*arguments)))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    leader, _ = on_ranks(lambda rank: run(f"{DIGITS} --algorithm Signalled", "run"))
    assert read_json("run/summary.json")["status"] == "interrupted"
    assert f"Stopped by {number.name} and saved after step 3" in leader[1]
    assert Path("run/last.safetensors").exists()


def test_a_second_ctrl_c_acts_at_once_and_sigterm_acts_again_after_the_save(monkeypatch):
    def signals(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
        with interrupts.Interrupts():
            signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGTERM, lambda *_: usual.append("acted"))
        with interrupts.Interrupts():
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
        usual.append("saved")
        signal.raise_signal(signal.SIGTERM)
        return usual

    usual = []
    monkeypatch.setattr(interrupts, "GRACE_SECONDS", 0, raising=False)
    assert on_ranks(signals, 1) == [["saved", "acted"]]


def test_a_callers_group_that_takes_no_cpu_tensors_as_with_nccl():
    def work(rank):
        with process_group.together():
            found = (
                process_group.from_leader(f"from {rank}"),
                process_group.largest(rank, -rank),
                process_group.total(torch.ones(1)).item(),
            )
        return found, run(f"{DIGITS} --n_epochs 1", "run")[0]

    assert on_ranks(work, backend="cuda:gloo") == [(("from 0", [1, 0], 2), 0)] * 2


@pytest.mark.parametrize(
    ("local_rank", "name", "index"), [(1, "auto", 1), (1, "cuda", 1), (3, "auto", 1), (1, "cuda:0", 0), (1, "0", 0)]
)
def test_separate_runs_under_torchrun_take_a_gpu_each(local_rank, name, index, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    assert choose_device(name) == torch.device("cuda", index)


def test_what_cannot_be_shared_is_refused_once_and_leaves_no_run():
    class Peeking(ERM):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.model.featurizer[1].register_forward_hook(lambda _, inputs, output: vars(self).update(seen=output))

        def objective(self, results):
            return self.mean_loss(results) + self.seen.square().max()

    cases = {
        "--algorithm MIRO --hparams layers=1": "MIRO cannot be shared",
        "--algorithm MIRO --hparams layers=1 --combine SWAD": "MIRO cannot be shared",
        "--algorithm Peeking": "different objectives",
        "--compile": "across processes",
    }
    leader, follower = on_ranks(lambda rank: [run(f"{DIGITS} {flags}", "run") for flags in cases])
    assert follower == [(2, "")] * len(cases)
    for (status, printed), words in zip(leader, cases.values(), strict=True):
        assert status == 2
        assert words in printed
    assert not Path("run/config.json").exists()


def test_the_flag_needs_processes_and_python_joins_them_only_if_asked(refused):
    assert "torchrun" in refused("--distributed")

    def alone(rank):
        return flat(shiftzoo.train(n_steps=2, seed=rank, log_dir=f"run{rank}", device="cpu", quiet=True).model)

    assert not torch.equal(*on_ranks(alone))


def test_torchrun():
    """Its store listens on every interface, so it runs in a network of its own that has only loopback."""
    inside = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, ip and user namespaces")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1"]
    done = subprocess.run(
        [*inside, *launch, str(ROOT / "run_expt.py"), *DIGITS.split()],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Best epoch") == 1
    assert read_json("logs/config.json")["versions"]["processes"] == "2"
    assert not Path("logs-2").exists()
