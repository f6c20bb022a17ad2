"""No command deletes or replaces a file that shiftzoo did not write."""

import os
import random
import shutil
from pathlib import Path

import pytest
from PIL import Image

import shiftzoo
from helpers import ROOT, read_json, read_rows, write_patients
from shiftzoo.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DATA = "--target ill --domain site --test_domains D --batch_size 64 --device cpu"
TRAIN = f"train --dataset patients.csv {DATA} --n_epochs 1"
COMPARE = f"compare --dataset patients.csv {DATA} --n_epochs 1 --algorithms ERM --n_trials 1 --n_workers 0"


@pytest.fixture(autouse=True)
def table(patients):
    pass


def mine(*names):
    """Write a file of the user's at each name, and return a check that they are all as they were."""
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"my own {path.name}\n")
    return lambda: all(Path(name).read_text() == f"my own {Path(name).name}\n" for name in names)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def without_records(folder):
    """As a release that kept no record left it."""
    for record in Path(folder).rglob(".shiftzoo-files"):
        record.unlink()


def test_a_folder_of_the_users_is_no_run_and_a_clash_is_named(command):
    intact = mine("work/groups.csv", "work/log.txt")
    shutil.copy("patients.csv", "work/found_items.csv")
    flags = f"train --dataset work/found_items.csv {DATA} --n_epochs 1 --log_dir work"
    for more in ("", "--overwrite", "--resume"):
        assert "would replace: groups.csv, log.txt" in command(f"{flags} {more}", status=2)
    assert intact()
    Path("work/groups.csv").unlink(), Path("work/log.txt").unlink()
    command(flags), command(f"{flags} --overwrite")
    assert Path("work/found_items.csv").read_bytes() == Path("patients.csv").read_bytes()


def test_resuming_leaves_files_named_like_logs_and_half_written_files(command):
    command(f"{TRAIN} --log_dir run")
    intact = mine("run/train_rows.csv", "run/ood_val_eval.csv", "run/summary.json.partial", "run/epoch_7.safetensors")
    command("train --resume --n_epochs 2 --log_dir run")
    command(f"{TRAIN} --log_dir run --overwrite")
    assert intact()
    assert "train_rows.csv" in command(f"{TRAIN} --log_dir run --overwrite --monitor_rows", status=2)
    assert read_json("run/summary.json")["status"] == "completed"


@pytest.mark.parametrize("name", ["config.json", "val_eval.csv", "best.safetensors", "test_pred.csv", ".lock"])
def test_a_file_put_in_the_place_of_ours_is_not_ours(name, command):
    command(f"{TRAIN} --log_dir run")
    mine(f"run/{name}")
    before = contents("run")
    assert name in command(f"{TRAIN} --log_dir run --overwrite", status=2)
    assert contents("run") == before


def test_a_table_that_was_edited_is_kept_and_a_checkpoint_that_was_cut_is_replaced(command):
    command(f"{TRAIN} --log_dir run"), command("report run")
    edited = Path("run/results.tex").read_text() + "% for the paper\n"
    Path("run/results.tex").write_text(edited)
    assert "results.tex (changed since)" in command("report run", status=2)
    os.truncate("run/last.safetensors", 100)
    command(f"{TRAIN} --log_dir run --overwrite")
    assert Path("run/results.tex").read_text() == edited


def test_a_record_cannot_reach_outside_its_folder(command):
    command(f"{TRAIN} --log_dir run")
    intact = mine("notes.txt")
    with Path("run/.shiftzoo-files").open("a") as record:
        record.write(f'\n["../notes.txt", "run", ""]\n["{Path("notes.txt").absolute()}", "run", ""]\n["cut sho')
    command(f"{TRAIN} --log_dir run --overwrite")
    assert intact()


@pytest.mark.parametrize("recorded", [True, False])
def test_what_describes_a_run_goes_with_it_and_nothing_else_does(recorded, command):
    command(f"{TRAIN} --log_dir run --combine SWAD --monitor_rows --keep_history --save_step 1 --tensorboard")
    command("report run"), command("train --eval_only --log_dir run"), command("export run --format safetensors")
    command("report run --output elsewhere")
    if not recorded:
        without_records(".")
    theirs = ["found_items.csv", "found_x.png", "epoch_5.safetensors", "export/notes.csv", "tensorboard/events.txt"]
    intact = mine(*(f"run/{name}" for name in theirs))
    command(f"{TRAIN} --log_dir run --overwrite"), command(f"{TRAIN} --log_dir fresh")
    left, fresh = ({it.relative_to(folder).as_posix() for it in contents(folder)} for folder in ("run", "fresh"))
    assert left - fresh == set(theirs)
    assert intact()
    assert Path("elsewhere/report.html").exists()


def test_a_released_run_is_overwritten_but_for_what_it_did_not_write(command):
    shutil.copytree(ROOT / "tests/stored_runs/format_1/run", "run")
    intact = mine("run/found_groups.csv", "run/train_rows.csv", "run/history.safetensors", "run/log.txt")
    assert "would replace: log.txt." in command(f"{TRAIN} --log_dir run --overwrite", status=2)
    assert intact()
    Path("run/log.txt").unlink()
    intact = mine("run/found_groups.csv", "run/train_rows.csv", "run/history.safetensors")
    copies = [shutil.copy("run/best.safetensors", "run/epoch_1.safetensors")]
    copies.append(shutil.copy("run/val_eval.csv", "run/ood_val_eval.csv"))
    command(f"{TRAIN} --log_dir run --overwrite --test_share 0")
    assert intact()
    assert all(map(os.path.exists, copies))
    assert not list(Path("run").glob("id_test_*"))


def test_a_finding_in_the_way_costs_no_training(command):
    intact = mine("run/found_segments.csv")
    assert "found_segments.csv" in command(f"{TRAIN} --log_dir run --combine SWAD", status=2)
    assert intact()
    Path("run/found_segments.csv").rename("kept.csv")
    command("train --resume --log_dir run")
    assert len(read_rows("run/val_eval.csv")) == 1


def test_the_default_folder_is_one_with_nothing_in_the_way(command):
    intact = mine("logs/log.txt")
    command(f"{TRAIN} --overwrite")
    assert intact()
    assert Path("logs-2/config.json").exists()


def test_a_users_files_stay_off_the_page_and_out_of_the_logs(command):
    command(f"{TRAIN} --log_dir run")
    Image.new("RGB", (2, 2)).save("run/found_on_holiday.png")
    command("report run")
    assert "found_on_holiday" not in Path("run/report.html").read_text()
    shutil.copy("run/val_eval.csv", "run/ood_val_eval.csv"), mine("run/my_eval.csv")
    assert set(shiftzoo.load_run("run").logs["split"]) == {"train", "val", "id_test", "test"}


def test_no_output_is_an_input_or_a_part_of_a_run(command):
    command(f"{TRAIN} --log_dir run"), command(f"{TRAIN} --log_dir other")
    Path("folder").mkdir()
    write_patients("folder/a.csv"), write_patients("folder/b.csv")
    before = contents(".")
    for words, reason in [
        ("predict run patients.csv --output run/best.safetensors --overwrite", "part of a run"),
        ("predict run patients.csv --output other/test_pred.csv --overwrite", "part of a run"),
        ("predict run patients.csv --output run/previous.safetensors", "part of a run"),
        ("export run --format safetensors --output run/best.safetensors --overwrite", "part of a run"),
        ("predict run folder --output folder/a.csv --overwrite", "is the input"),
        ("predict run folder --output patients.csv --overwrite", "did not write patients.csv"),
        ("export run --format safetensors --output patients.csv --overwrite", "did not write patients.csv"),
        ("train --dataset run/val_pred.csv --target label --log_dir run --overwrite", "is an input"),
        (f"{TRAIN} --pretrained_model_path run --log_dir run --overwrite", "is an input"),
        (f"train --dataset folder {DATA} --log_dir folder", "would be read as tables"),
        (f"train --dataset folder/*.csv {DATA} --log_dir folder", "would be read as tables"),
    ]:
        assert reason in command(words, status=2), words
    assert contents(".") == before


def test_overwrite_replaces_our_earlier_outputs(command):
    command(f"{TRAIN} --log_dir run")
    Path("reserved.csv").touch()
    for words in [
        "predict run patients.csv --keep ward",
        "predict run patients.csv --output reserved.csv",
        *(f"export run --format {kind}{to}" for kind in ("safetensors", "wilds") for to in ("", f" --output {kind}")),
    ]:
        command(f"{words} --overwrite"), command(f"{words} --overwrite")
    assert len(read_rows("predictions.csv")) == len(read_rows("reserved.csv")) == 240


@pytest.mark.parametrize("recorded", [True, False])
def test_a_studys_damaged_files_are_named_and_made_again(recorded, command):
    command(f"{COMPARE} --n_seeds 4 --keep_runs all")
    results = Path("study/results.csv").read_bytes()
    if not recorded:
        without_records("study")
    first, second, third, fourth = sorted(Path("study/runs").glob("ERM*/*/*"))[1:5]
    (baseline,) = Path("study/runs").glob("linear*/*/trial0_seed0")
    damaged = [first / "outcome.json", second / "history.safetensors", fourth / "history.safetensors"]
    damaged += [baseline / "history.safetensors", Path("study/stacks.json"), *[third / "config.json"] * recorded]
    for path in damaged:
        os.truncate(path, path.stat().st_size // 2)
    said = command("compare --n_workers 0")
    assert all(f"{path} is damaged" in said for path in damaged), said
    assert Path("study/results.csv").read_bytes() == results


def test_a_run_with_a_damaged_summary_resumes(command):
    command(f"{TRAIN} --log_dir run")
    splits = read_json("run/summary.json")["splits"]
    os.truncate("run/summary.json", 60)
    assert "summary.json is damaged" in command("train --resume --log_dir run")
    assert read_json("run/summary.json")["splits"] == splits


LIKE_OURS = """
    config.json summary.json groups.csv log.txt best.safetensors last.safetensors previous.safetensors
    schema.safetensors history.safetensors epoch_0.safetensors epoch_9.safetensors train_algo.csv val_eval.csv
    test_pred.csv ood_val_eval.csv id_val_pred.csv train_rows.csv found_hardest.csv found_items.csv found_items.png
    summary.json.partial last.safetensors.partial report.html.partial eval_only_best/summary.json
    eval_only_best/ood_val_eval.csv eval_only_mine/val_eval.csv tensorboard/events.mine export/model.safetensors
    predictions.csv predictions.csv.partial report.html results.csv results.md results.tex summary.csv study.json
    stacks.json test_labels/D-3f39d5.safetensors stacks/0123456789abcdef/0.safetensors .lock
""".split()
COMMANDS = [
    f"{TRAIN} --log_dir work",
    f"{TRAIN} --log_dir work --overwrite",
    f"{TRAIN} --log_dir work --overwrite --monitor_rows --keep_history --save_step 1",
    f"{TRAIN} --log_dir work --resume --n_epochs 2",
    "train --log_dir work --eval_only",
    f"{COMPARE} --n_seeds 1 --log_dir work",
    "report work",
    "predict work patients.csv --output work/predictions.csv --overwrite",
    "export work --format safetensors --overwrite",
]


@pytest.mark.usefixtures("no_baselines")
def test_no_sequence_of_commands_changes_a_foreign_file(capsys):
    """Files appear at random moments, also where ours were. The user moves away some of those that we name."""
    succeeded = set()
    for seed in range(6):
        rng, theirs = random.Random(seed), {}
        shutil.rmtree("work", ignore_errors=True)
        for words in [COMMANDS[5 * (seed % 2)], *rng.choices(COMMANDS, k=14)]:
            capsys.readouterr()
            status, said = main(words.split()), capsys.readouterr().err
            assert status in (0, 2), (seed, words, said)
            assert {path: path.exists() and path.read_bytes() for path in theirs} == theirs, (seed, words)
            succeeded |= {words} if status == 0 else set()
            for path in [path for path in theirs if status == 2 and path.name in said and rng.random() < 0.9]:
                path.unlink()
                del theirs[path]
            if rng.random() < 0.2:
                without_records("work")
            for path in (Path("work", name) for name in rng.sample(LIKE_OURS, 2)):
                if not path.exists() or rng.random() < 0.2:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    theirs[path] = rng.choice([b"a,b\n1,2\n", b'{"mine": 1}', b"my notes"])
                    path.write_bytes(theirs[path])
    assert succeeded == set(COMMANDS)
