"""A run that is killed, interrupted or out of disk loses nothing."""

import itertools
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch

from helpers import assert_same_run, csv_files, fork_context, patient_rows, read_json, write_patients
from shiftzoo.algorithms.stepping.gradient_algorithm import GradientAlgorithm
from shiftzoo.cli.main import main
from shiftzoo.models.hardware import choose_device
from shiftzoo.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests fork, and send POSIX signals")

NOISY = "--n_epochs 3 --log_every 3 --checkpoint_every 5 --model_kwargs dropout=0.2 batch_norm=true width=8"


def run_in_child(flags, prepare):
    def child():
        prepare()
        os._exit(main(["train", *flags.split(), "--log_dir", "run"]))

    process = fork_context().Process(target=child)
    process.start()
    process.join(120)
    return process.exitcode


def signal_at_batch(number, which=signal.SIGKILL):
    def prepare():
        update, calls = GradientAlgorithm.update, iter(range(1, 10**6))

        def counted(self, batch):
            if next(calls) == number:
                os.kill(os.getpid(), which)
            return update(self, batch)

        GradientAlgorithm.update = counted

    return prepare


def copy_before_every_file_operation():
    """Each copy of the run's folder holds what a kill at that moment would leave."""
    numbers, copying = itertools.count(1), threading.Lock()

    def hook(event, arguments):
        ours = event in ("open", "os.rename", "os.remove", "os.truncate") and str(arguments[0]).startswith("run/")
        if ours and not copying.locked():
            with copying:
                copy = Path("left", str(next(numbers)))
                copy.mkdir(parents=True)
                if Path("run").exists():
                    shutil.copytree("run", copy / "run")

    sys.addaudithook(hook)


@pytest.mark.parametrize(
    "flags",
    [
        "--algorithm ERM --optimizer SGD --optimizer_kwargs momentum=0.9 --scheduler MultiStepLR "
        "--scheduler_kwargs milestones=1,2",
        "--algorithm groupDRO --gradient_accumulation_steps 3 --checkpoint_every 1 --scheduler cosine",
        "--algorithm IRM --hparams anneal_steps=10 --scheduler StepLR --eval_every 7",
        "--algorithm deepCORAL --scheduler ReduceLROnPlateau --scheduler_kwargs patience=0 threshold=0.9",
        "--algorithm DANN --hparams reversal_width=8",
        "--algorithm DANN --hparams mode=alternating disc_width=8 disc_steps=2 --scheduler linear",
        "--algorithm NoisyStudent --unlabeled_split test --checkpoint_every 2",
        "--algorithm XRM --combine SAM EMA AFR --hparams XRM.first_stage_fraction=0.2 AFR.first_stage_fraction=0.3",
        "--algorithm DiWA --gradient_accumulation_steps 2 --checkpoint_every 1 --scheduler StepLR",
    ],
    ids=lambda flags: flags.split()[1],
)
@pytest.mark.pitfall("Resume changes the result")
def test_killed_again_and_again(flags, patients, train):
    flags = f"{patients} {NOISY} {flags}"
    train(flags, "unbroken")
    for batch in (2, 7, 5, 6):
        assert run_in_child(f"{flags} --resume", signal_at_batch(batch)) == -signal.SIGKILL
    train("--resume")
    assert_same_run("unbroken", "run")


@pytest.mark.pitfall("Resume changes the result")
def test_killed_before_every_file_operation(patients, train):
    flags = f"{patients} {NOISY} --algorithm groupDRO --n_epochs 2 --log_every 6 --checkpoint_every 12"
    train(flags, "unbroken")
    assert run_in_child(flags, copy_before_every_file_operation) == 0
    assert_same_run("unbroken", "run")
    copies = list(Path("left").iterdir())
    assert len(copies) > 50
    for copy in copies:
        shutil.rmtree("run")
        if (copy / "run").exists():
            (copy / "run").rename("run")
        train(f"{flags} --resume")
        assert_same_run("unbroken", "run")


@pytest.mark.parametrize("which", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(which, patients, train):
    flags = f"{patients} {NOISY} --algorithm groupDRO"
    train(flags, "unbroken")
    assert run_in_child(flags, signal_at_batch(13, which)) == 1
    assert read_json("run/summary.json")["status"] == "interrupted"
    assert load_checkpoint(Path("run/last.safetensors"))["at"]["step"] == 13
    train("--resume")
    assert_same_run("unbroken", "run")


def test_a_full_disk_leaves_the_last_checkpoint_whole(patients, train):
    import resource

    flags = f"{patients} {NOISY}"
    train(flags, "unbroken")
    run_in_child(flags, signal_at_batch(10))
    before = Path("run/last.safetensors").read_bytes()
    limit = (len(before) // 2,) * 2
    assert run_in_child("--resume", lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)) == 1
    assert Path("run/last.safetensors").read_bytes() == before
    assert not list(Path("run").glob("*.partial"))
    train("--resume")
    assert_same_run("unbroken", "run")


def damage(path):
    contents = bytearray(Path(path).read_bytes())
    contents[len(contents) // 2] ^= 1
    Path(path).write_bytes(contents)


@pytest.mark.pitfall("Resume silently restarts")
def test_a_damaged_checkpoint_gives_way_to_the_one_before(patients, train):
    train(f"{patients} {NOISY}", "unbroken")
    run_in_child(f"{patients} {NOISY}", signal_at_batch(18))
    damage("run/last.safetensors")
    assert "is damaged" in train("--resume")["warnings"][0]
    assert_same_run("unbroken", "run")


@pytest.mark.parametrize(
    ("harm", "flags", "message"),
    [
        (lambda: [damage(f"run/{name}.safetensors") for name in ("last", "previous")], "", "is damaged"),
        (lambda: [Path(f"run/{name}.safetensors").unlink() for name in ("last", "previous")], "", "is missing"),
        (lambda: damage("run/val_eval.csv"), "", "val_eval.csv was changed"),
        (lambda: write_patients("patients.csv", patient_rows()[:-1]), "", "data differs"),
        (lambda: Path("run/config.json").unlink(), "--dataset colored_digits", "already holds a run"),
        (list, "--lr 0.5", "lr is 0.001 there and 0.5 here"),
        (list, "--algorithm ERM", "algorithm is IRM there and ERM here"),
        (list, "--irm_lambda 3", "hparams is"),
        (list, "--n_epochs 2", "n_epochs is 3 there and 2 here"),
        (list, "--n_epochs 9", "cannot be made longer"),
    ],
)
@pytest.mark.pitfall("Resume silently restarts")
def test_resume_never_silently_restarts(harm, flags, message, patients, refused):
    run_in_child(f"{patients} {NOISY} --algorithm IRM --scheduler cosine", signal_at_batch(18))
    harm()
    before = csv_files("run")
    assert message in refused(f"--resume {flags}")
    assert csv_files("run") == before


def test_a_finished_run_stays_as_it_is_or_is_made_longer(patients, train):
    train(f"{patients} {NOISY}", "unbroken")
    train(f"{patients} {NOISY} --n_epochs 2")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    train("--resume")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before
    Path("patients.csv").rename("moved.csv")
    train("--resume --n_epochs 3 --dataset moved.csv")
    assert_same_run("unbroken", "run")


def test_a_run_on_the_cpu_stays_there_beside_a_gpu(patients, train, command, monkeypatch):
    train(f"{patients} {NOISY}", "unbroken")
    train(f"{patients} {NOISY} --n_epochs 2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "Changed since" not in command("train --resume --n_epochs 3 --log_dir run")
    assert_same_run("unbroken", "run")
    assert "Changed since" not in command("train --eval_only --log_dir run")


@pytest.mark.parametrize(
    ("name", "begun_on", "expected"),
    [
        ("auto", None, "cuda:0"),
        ("auto", "cpu", "cpu"),
        ("auto", "cuda:1", "cuda:1"),
        ("auto", "cuda:2", "cuda:0"),
        ("auto", "mps:0", "cuda:0"),
        ("cuda", "cpu", "cuda:0"),
        ("cpu", "cuda:1", "cpu"),
    ],
)
def test_a_run_goes_back_to_its_device_unless_told_otherwise(name, begun_on, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert str(choose_device(name, begun_on)) == expected
