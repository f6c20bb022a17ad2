"""No command loses a user's file or a finished run, wherever a write fails, it is killed, or another one meets it."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
import torch

import shiftzoo
from helpers import clinic, read_json, read_rows
from shiftzoo.cli.main import main
from shiftzoo.fitting import driver as fit_driver
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors import new_rows
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study import driver as study_driver
from shiftzoo.study.archive import Trial, add_part, row_of
from shiftzoo.study.design import Job

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DATA = "--dataset rows.csv --target ill --domain site"
NETWORK = f"train {DATA} --n_epochs 2 --device cpu --model_kwargs width=4"
RIDGE = f"train {DATA} --model ridge"
FIT = f"fit {DATA} --models constant --n_folds 2 --n_workers 0"
ADAPT = "adapt base labelled.csv"
COMPARE = f"compare {DATA} --test_domains C --model ridge --algorithms ERM --n_trials 1 --n_seeds 1 --n_workers 0"
NEW_ROWS = clinic(5, 9)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Tables, the run `base`, and one finished run of each command, with an export and a file of the user's."""
    folder = tmp_path_factory.mktemp("prepared")
    with contextlib.chdir(folder):
        clinic(90, 0, "ABC").to_csv("rows.csv", index=False)
        clinic(30, 1, offset=2).to_csv("labelled.csv", index=False)
        for name, words in [("base", RIDGE), ("trained", NETWORK), ("fitted", FIT), ("adapted", ADAPT)]:
            assert main([*words.split(), "--log_dir", name]) == 0
            Path(name, "notes.txt").write_text("mine")
        assert main("export trained --format safetensors".split()) == 0
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("kept"), dirs_exist_ok=True)


@pytest.fixture(autouse=True)
def here(prepared, isolated, no_baselines, monkeypatch):
    """Each test begins with those files, at the path that the runs have stored."""
    folder, copy = prepared
    shutil.rmtree(folder)
    monkeypatch.chdir(shutil.copytree(copy, folder))


def contents(folder):
    """Every file that a user sees."""
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return {path: Path(folder, path).read_bytes() for path in paths if not any(p[0] == "." for p in path.parts)}


def model_in(folder):
    """What tells a finished run from any other: its summary and its predictions. None if there is no such run."""
    try:
        run = shiftzoo.load_run(folder)
        return run.predict(NEW_ROWS).to_csv(), run.summary["steps"], run.summary["splits"]["val"]["log_loss"]
    except shiftzoo.UserError:
        return None


@contextlib.contextmanager
def before_each_change(action):
    """Call `action` before each write, rename and deletion below the working folder, but for those of `action`."""
    busy = []

    def hooked(function, changes=lambda *arguments: True):
        def call(path, *arguments, **keywords):
            if not busy and changes(*arguments) and Path(path).absolute().is_relative_to(Path.cwd()):
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return function(path, *arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patched:
        for name in ("rename", "replace", "unlink"):
            patched.setattr(os, name, hooked(getattr(os, name)))
        patched.setattr(Path, "open", hooked(Path.open, lambda mode="r", *_: mode[0] in "wa"))
        yield


def status_if_change_fails(words, number):
    """The command's exit status, if its change of that number meets a full disk."""
    changes = itertools.count()

    def fail():
        if next(changes) == number:
            raise OSError(errno.ENOSPC, "No space left on device")

    with before_each_change(fail):
        return main(words.split())


def states_during(words, folder, every=1):
    """Run the command, and copy `folder` as a kill would leave it before every so many changes. Returns the copies."""
    changes, copies = itertools.count(), []

    def copy():
        if (number := next(changes)) % every == 0 and Path(folder).exists():
            copies.append(shutil.copytree(folder, f"killed_at_{number}"))

    with before_each_change(copy):
        assert main(words.split()) == 0
    return copies


REPLACEMENTS = {
    "train": ("trained", f"{NETWORK} --seed 1 --overwrite", 3),
    "a run made longer": ("trained", "train --resume --n_epochs 3", 5),
    "adapt over a fit": ("fitted", f"{ADAPT} --overwrite", 5),
    "fit": ("fitted", f"{FIT} --drop age --overwrite", 41),
    "a fit extended": ("fitted", f"{FIT} --n_trials 2 --metric log_loss", 23),
}


@pytest.mark.parametrize(("old", "words", "every"), REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_wherever_a_command_is_killed_the_folder_has_the_old_run_or_the_new(old, words, every, command):
    before = model_in(old)
    copies = states_during(f"{words} --log_dir {old}", old, every)
    after, found = model_in(old), [model_in(copy) for copy in copies]
    assert None not in (before, after)
    assert found == [before] * found.count(before) + [after] * found.count(after)
    assert 0 < found.count(before) < len(found)
    assert all(Path(copy, "notes.txt").read_text() == "mine" for copy in copies)
    command(f"{words} --log_dir {(copy := random.Random(0).choice(copies))}")
    assert model_in(copy) == after
    assert contents(copy).keys() == contents(old).keys()
    assert not list(Path(copy).glob(".shiftzoo-*/"))


@pytest.mark.parametrize(("old", "words", "every"), REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_wherever_a_write_fails_the_folder_has_the_old_run_or_the_new(old, words, every):
    changes, before = itertools.count(), model_in(old)
    with before_each_change(changes.__next__):
        assert main(f"{words} --log_dir {shutil.copytree(old, 'unbroken')}".split()) == 0
    after, part = model_in("unbroken"), next(changes) // 4
    for number in (start * part + random.Random(start).randrange(part) for start in range(4)):
        folder = shutil.copytree(old, f"failed_at_{number}")
        status = status_if_change_fails(f"{words} --log_dir {folder}", number)
        assert model_in(folder) in ([before, after] if status else [after]), number
        assert Path(folder, "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("adapted", f"{ADAPT} --log_dir adapted --overwrite"),
        ("fitted", f"{FIT} --models boosting --log_dir fitted --overwrite"),
        ("trained", f"{RIDGE} --log_dir trained --overwrite"),
        ("trained", "export trained --format safetensors --overwrite"),
    ],
)
def test_a_limit_on_the_size_of_files_leaves_the_old_result_as_it_was(folder, words, command):
    import resource

    before, usual = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000 if "export" in words else 3000, usual[1]))
    try:
        said = command(words, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "run the command again" in said
    assert contents(folder) == before


def test_a_full_disk_is_named_when_it_cannot_take_the_workers_copy_of_the_rows(command):
    import resource

    clinic(5000, 0).to_csv("many.csv", index=False)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        said = command("fit --dataset many.csv --target ill --models ridge --n_workers 1 --log_dir many", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "cannot write" in said


def test_a_member_that_meets_a_full_disk_makes_no_poorer_blend(command, monkeypatch):
    usual, before = TableLearner._fit, contents("fitted")

    def train(self, *arguments):
        if self.config.model == "ridge":
            raise OSError(errno.ENOSPC, "No space left on device")
        return usual(self, *arguments)

    monkeypatch.setattr(TableLearner, "_fit", train)
    assert "free some space" in command(f"{FIT} --log_dir fitted --overwrite", status=1)
    assert contents("fitted") == before


def test_a_failed_write_mixes_no_old_report_or_scores_with_new_ones(command):
    Path("runs").mkdir()
    command(f"{RIDGE} --test_domains C --log_dir runs/a"), command("report runs --output page")
    command(f"{RIDGE} --test_domains C --seed 1 --log_dir runs/b"), command("train --eval_only --log_dir runs/a")
    for folder, words, number in [
        ("page", "report runs --output page", 4),
        ("runs/a", "train --eval_only --log_dir runs/a", 9),
    ]:
        before = contents(folder)
        assert status_if_change_fails(words, number) != 0
        assert contents(folder) == before


def test_an_interrupted_overwrite_keeps_the_old_run_and_resumes_the_new(command):
    class Interrupt(shiftzoo.Callback):
        def on_epoch_end(self, progress):
            (progress.folder / "plot.txt").write_text("the callback's")
            signal.raise_signal(signal.SIGINT)

    before = model_in("trained")
    settings = {"target": "ill", "domain": "site", "n_epochs": 2, "device": "cpu", "seed": 1, "tensorboard": True}
    with pytest.raises(shiftzoo.RunFailed, match="--resume in place of --overwrite"):
        shiftzoo.train("rows.csv", log_dir="trained", overwrite=True, callbacks=[Interrupt()], **settings)
    assert model_in("trained") == before
    assert "unfinished one that was to replace it" in command("train --resume --log_dir trained --n_epochs 8", 2)
    command("train --resume --log_dir trained")
    assert model_in("trained") == model_in(shiftzoo.train("rows.csv", log_dir="unbroken", **settings).path) != before
    assert Path("trained/plot.txt").exists()
    assert len(list(Path("trained/tensorboard").glob("events.*"))) == 2
    assert ".shiftzoo" not in Path("trained/log.txt").read_text()


def test_a_run_that_diverges_replaces_none(command, said):
    before = contents("trained")
    assert "diverged" in command(f"{NETWORK} --optimizer SGD --lr 1e30 --log_dir trained --overwrite", status=1)
    assert contents("trained") == before
    assert "is already complete" in said("train --resume --log_dir trained")


@pytest.mark.parametrize(("words", "every"), [(FIT, 37), (ADAPT, 7)], ids=["fit", "adapt"])
def test_the_same_command_finishes_what_was_killed_and_the_message_says_so(words, every, command):
    copies = states_during(f"{words} --log_dir new", "new", every)
    unfinished = [copy for copy in copies if any(Path(copy).glob("**/[cs]*.json")) and model_in(copy) is None]
    assert len(unfinished) >= 2
    for copy in (unfinished[0], unfinished[-1]):
        advice = f"Run the same `shiftzoo {words.split()[0]}` command again"
        for other in (f"predict {copy} rows.csv", f"report {copy}", f"{RIDGE} --log_dir {copy}"):
            assert advice in command(other, status=2)
        command(f"{words} --log_dir {copy}")
        assert model_in(copy) == model_in("new")


@pytest.mark.parametrize("study_was_left", [False, True])
def test_a_fit_does_not_take_an_adapted_run_for_its_own(study_was_left, command):
    shutil.copytree("fitted", "blend")
    command("adapt blend labelled.csv --log_dir fitted --overwrite")
    if study_was_left:  # as by an earlier release
        shutil.copytree("blend/study", "fitted/study", dirs_exist_ok=True)
    before = contents("fitted")
    assert "already holds a run" in command(f"{FIT} --log_dir fitted", status=2)
    assert contents("fitted") == before
    assert Path("fitted/study").exists() == study_was_left


def test_a_run_leaves_the_comparison_and_the_report_beside_it(command):
    command(f"{COMPARE} --log_dir base/study")
    before = contents("base/study")
    command(f"{RIDGE} --log_dir base --overwrite"), command(f"{RIDGE} --log_dir base/study")
    assert before.items() <= contents("base/study").items()


def test_an_export_outlives_a_model_that_is_trained_on(said):
    before = Path("trained/export/model.safetensors").read_bytes()
    text = said("train --resume --n_epochs 3 --log_dir trained")
    (kept,) = Path("trained").rglob("model.safetensors")
    assert (kept.read_bytes(), kept.parent.parent.name) == (before, "earlier_exports")
    assert str(kept.parent) in text


def test_an_export_outlives_a_blend_that_is_extended(command):
    command("export fitted --format onnx")
    before = sorted(contents("fitted/export").values())
    command(f"{FIT} --metric log_loss --log_dir fitted")
    assert sorted(contents("fitted/earlier_exports").values()) == before
    assert not Path("fitted/export").exists()


@pytest.mark.parametrize(
    ("module", "late", "early"),
    [(fit_driver, FIT, RIDGE), (study_driver, COMPARE, f"{COMPARE} --seed 1")],
    ids=["fit", "compare"],
)
def test_work_that_is_finished_while_a_command_reads_its_data_stays(module, late, early, command, monkeypatch):
    usual, finished = module.launcher_for, {}

    def meanwhile(*arguments):
        monkeypatch.setattr(module, "launcher_for", usual)
        assert main(f"{early} --log_dir shared".split()) == 0
        finished.update(contents("shared"))
        return usual(*arguments)

    monkeypatch.setattr(module, "launcher_for", meanwhile)
    command(f"{late} --log_dir shared", status=2)
    assert contents("shared") == finished


def test_a_launcher_that_refuses_costs_no_run(command, monkeypatch):
    def refuse(self, design, folder):
        raise shiftzoo.UserError("No cluster answers.")

    command(COMPARE)
    before = contents("study")
    monkeypatch.setattr(study_driver.InProcess, "open", refuse)
    command(f"{COMPARE} --retrain ERM", status=2)
    assert contents("study") == before


def test_no_sequence_of_commands_loses_a_run_that_it_was_not_told_to_replace(capsys):
    """One command in three meets a full disk. A fit may extend a fit, and `--resume` a run."""
    makers = [RIDGE, NETWORK, ADAPT, "adapt fitted labelled.csv", FIT]
    commands = [f"{words} --log_dir work{flag}" for words in makers for flag in ("", " --overwrite")]
    commands += [f"{COMPARE} --log_dir work", "report work", "train --eval_only --log_dir work"]
    commands += ["predict work rows.csv --output work/mine.csv --overwrite", "export work --format wilds --overwrite"]
    statuses = set()
    for seed, start in enumerate(["fitted", "trained", "adapted"]):
        rng = random.Random(seed)
        shutil.rmtree("work", ignore_errors=True)
        shutil.copytree(start, "work")
        Path("work/mine.csv").write_bytes(mine := b"row_id,prediction_by_nurse\r\n0,yes\r\n")
        for words in rng.sample(commands, 10):
            before = model_in("work")
            statuses.add(status := status_if_change_fails(words, rng.randrange(40) if rng.random() < 1 / 3 else -1))
            assert (after := model_in("work")) is not None, (seed, words)
            if not words.endswith("--log_dir work --overwrite") or status == 2:
                assert after == before, (seed, words)
            assert (Path("work/notes.txt").read_text(), Path("work/mine.csv").read_bytes()) == ("mine", mine)
    assert statuses == {0, 1, 2}


def edited(edit):
    frame = edit(pd.read_csv("out.csv"))
    frame.to_csv("out.csv", index=False, lineterminator="\r\n")
    return Path("out.csv").read_bytes()


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.assign(notes="call back"),
        lambda frame: frame.assign(notes="call back")[["row_id", "notes", *frame.columns[1:]]],
        lambda frame: frame[["row_id"]].assign(patient="Ann", prediction_by_nurse="yes"),
        lambda frame: frame.iloc[[0, 5, 3]],
        lambda frame: frame.assign(prob_notes="call back"),
    ],
    ids=["a last column", "an inner column", "another table", "chosen rows", "a name like ours"],
)
def test_predictions_that_someone_has_worked_on_are_not_replaced(edit, command):
    command("predict base rows.csv --output out.csv")
    before = edited(edit)
    assert "did not write out.csv" in command("predict base rows.csv --output out.csv --overwrite", status=2)
    assert Path("out.csv").read_bytes() == before


def test_an_output_replaces_only_its_own_kind(command):
    predict, export = "predict trained rows.csv", "export trained --format safetensors"
    for words in (f"{predict} --keep ward age --coverage 0.5", "predict base labelled.csv", f"{predict} --keep site"):
        command(f"{words} --output table --overwrite")
    command(f"{export} --output weights")
    OwnedFolder(Path("trained/export"), "export").write(Path("trained/export/model.onnx"), b"onnx")
    before = contents(".")
    for words in (
        f"{export} --output table",
        f"{predict} --output weights",
        f"{export} --output trained/export/model.onnx",
    ):
        assert "did not write" in command(f"{words} --overwrite", status=2)
    assert contents(".") == before


@pytest.mark.parametrize("meanwhile", ["predict", "save"])
def test_an_output_is_one_commands_and_whole(meanwhile, command, monkeypatch):
    usual, statuses = new_rows.predictions_for, []

    def in_two_chunks(*arguments):
        monkeypatch.setattr(new_rows, "predictions_for", usual)
        (frame,) = usual(*arguments)
        yield frame[:40]
        if meanwhile == "predict":
            statuses.append(main("predict trained labelled.csv --output out/p.csv --overwrite".split()))
        else:
            Path("out/p.csv").write_text("mine")
        yield frame[40:]

    monkeypatch.setattr(new_rows, "predictions_for", in_two_chunks)
    if meanwhile == "predict":
        assert "Another command is writing" in command("predict base rows.csv --output out/p.csv")
        assert (statuses, len(read_rows("out/p.csv"))) == ([2], 90)
    else:
        command("predict base rows.csv --output out/p.csv", status=2)
        assert Path("out/p.csv").read_text() == "mine"
    assert [path.name for path in Path("out").iterdir()] == ["p.csv"]


def test_workers_add_to_the_list_of_a_studys_parts_in_turn(monkeypatch):
    usual, inside, most = OwnedFolder._record, [], []

    def slowly(self, *arguments, **keywords):
        inside.append(True)
        time.sleep(0.05)
        most.append(len(inside))
        usual(self, *arguments, **keywords)
        inside.pop()

    monkeypatch.setattr(OwnedFolder, "_record", slowly)
    jobs = [Job("C", "", "ERM", trial, 0) for trial in range(3)]
    parts = [[Trial(job, {"status": "completed"}, [{"test": torch.zeros(2)}])] for job in jobs]
    threads = [threading.Thread(target=add_part, args=[Path("study"), part]) for part in parts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert max(most) == 1
    assert all(row_of(Path("study"), job) for job in jobs)


STUDY = {"target": "ill", "domain": "site", "model": "ridge", "algorithms": ["ERM"], "n_trials": 1, "n_seeds": 1}


@pytest.mark.parametrize("options", [{"n_workers": 1}, {"n_workers": 0, "single_source": True}], ids=str)
def test_a_comparison_stores_no_copy_of_a_frame(options, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("scratch").absolute()))
    rows, before = pd.read_csv("rows.csv"), set(Path().rglob("*"))
    frame = rows.assign(email=[f"person{number}@example.org" for number in range(len(rows))])
    found = shiftzoo.compare(frame, drop=["email"], quiet=True, **STUDY, **options)
    for path in (path for path in set(Path().rglob("*")) - before if path.is_file()):
        contents = pd.read_parquet(path).to_csv().encode() if path.name == "histories.parquet" else path.read_bytes()
        assert b"example.org" not in contents, path
        assert not contents.startswith(b"PAR1"), path
    from_file = shiftzoo.compare("rows.csv", log_dir="other", quiet=True, **STUDY | options | {"n_workers": 0})
    assert found.results["value"].equals(from_file.results["value"])
    with pytest.raises(shiftzoo.UserError, match="data differs"):
        shiftzoo.compare(frame[1:], quiet=True)
    with pytest.raises(shiftzoo.UserError, match="Pass it again"):
        shiftzoo.compare(quiet=True)


def test_a_study_that_holds_a_copy_of_its_frame_continues():
    frame, copy = pd.read_csv("rows.csv"), Path("study/.0123456789ab/DataFrame")
    OwnedFolder(copy.parent, "study").write(copy, frame.to_parquet())
    shiftzoo.compare(copy, n_workers=0, quiet=True, **STUDY)
    assert shiftzoo.compare(frame, n_seeds=2, n_workers=0, quiet=True).results["seed"].nunique() == 2
    assert read_json("study/study.json")["settings"]["dataset"] == str(copy.absolute())


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked from a server")
def test_a_fit_keeps_no_rows_in_a_temporary_file_and_sigterm_leaves_nothing(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tmp")
    words = [sys.executable, "-m", "shiftzoo", *f"fit {DATA} --n_workers 1 --models mlp --n_epochs 9999".split()]
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(scratch)}, stderr=subprocess.PIPE, text=True) as fit:
        while fit.poll() is None and not any(Path("model/study").glob("runs/*")):
            time.sleep(0.05)
        files = [path.name for path in scratch.rglob("*") if path.is_file()]
        fit.terminate()
        said = fit.communicate(timeout=60)[1]
    assert not files
    assert not [path.name for path in scratch.iterdir() if not path.name.startswith("torchinductor")]
    assert "The same command continues it" in said
