"""`--keep_runs winners` changes which files a study has, and none of its results."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from helpers import read_json, read_rows
from shiftzoo.learners.ridge import Ridge
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import Design

pytestmark = [
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
    pytest.mark.usefixtures("no_baselines"),
]
HERE = "compare --n_workers 0"


def results(folder):
    return read_rows(f"{folder}/results.csv"), read_rows(f"{folder}/summary.csv")


def kept(folder="few"):
    return {path.name.partition("_")[2] for path in Path(folder).glob("runs/*/*/*")}


def test_reports_other_rules_and_extending_give_what_whole_folders_give(patients, said):
    flags = f"{HERE} {patients} --algorithms LISA ridge --n_epochs 3 --lr 0.02 --n_trials 2 --n_seeds 2"
    said(f"{flags} --log_dir all --keep_runs all")
    said(f"{flags} --log_dir few")
    assert results("few") == results("all")
    assert kept() == {"seed500", "seed501"}
    assert len(pd.read_parquet("few/histories.parquet")) == 4 * 2 * 2
    assert not any("alone_because" in read_json(path) for path in Path("all").glob("runs/LISA*/*/*/outcome.json"))

    for folder in ("all", "few"):
        shutil.rmtree(next(Path(folder).glob("runs/linear*/*/*seed500")))  # so that the search's runs stand in
        assert "scikit-learn" not in said(f"report {folder} --selection oracle --output {folder}_oracle")
    assert results("few_oracle") == results("all_oracle")

    assert "of which 16 are done" in said(f"{HERE} --log_dir few --n_trials 3")
    said(f"{HERE} --log_dir all --n_trials 3 --keep_runs winners")  # which also packs the folders that it has
    assert results("few") == results("all")
    assert kept("all") == kept()
    assert "of which 18 are done" in said(f"{HERE} --log_dir few --retrain LISA")
    assert results("few") == results("all")

    Path("few/histories.parquet").write_bytes(Path("few/histories.parquet").read_bytes().replace(b"runs/", b"ruts/"))
    assert "histories.parquet is damaged" in said("report few", 2)


def test_where_the_searchs_own_winner_counts_its_folder_stays(patients, said):
    flags = "--protocol domainbed --algorithms ERM --n_steps 3 --n_trials 3 --n_seeds 1"
    said(f"{HERE} {patients} {flags}")
    (run,) = Path("study").glob("*/*/runs/*/*/*")
    assert (
        float(read_rows("study/results.csv")[0]["value"])
        == read_json(run / "summary.json")["splits"]["test"]["acc_avg"]
    )


def test_a_search_that_was_stopped_keeps_what_its_tasks_had_finished(patients, said, monkeypatch):
    flags = f"{HERE} {patients} --algorithms ERM ridge --n_epochs 1 --n_trials 2 --n_seeds 2"
    said(f"{flags} --log_dir all --keep_runs all")
    fit, fits = Ridge.fit_arrays, []

    def once_only(*arguments):
        if fits:
            raise KeyboardInterrupt
        fits.append(1)
        return fit(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Ridge, "fit_arrays", once_only)
        said(f"{flags} --log_dir few", 1)
    assert len(list(Path("few").glob("runs/*/*/histories/*.parquet"))) == 3
    assert "12 in the search, of which 10 are done" in said(f"{HERE} --log_dir few")
    assert results("few") == results("all")
    assert kept() == {"seed500", "seed501"}
    assert len(pd.read_parquet("few/histories.parquet")) == 12


def test_a_study_that_has_its_table_and_no_folder_of_runs_counts_its_search_as_done(patients, said):
    said(f"{HERE} {patients} --algorithms ERM --n_epochs 1 --n_trials 2 --n_seeds 1")
    before = results("study")
    shutil.rmtree("study/runs")  # as after a kill between the search and the winners' runs
    assert "4 in the search, of which 4 are done" in said(HERE)
    assert results("study") == before


def test_a_long_task_stores_its_runs_as_it_goes(patients, said, monkeypatch):
    fit, n_parts = Ridge.fit_arrays, []

    def counting(*arguments):
        n_parts.append(len(list(Path("study").glob("runs/linear*/*/histories/*.parquet"))))
        return fit(*arguments)

    monkeypatch.setattr(Ridge, "fit_arrays", counting)
    monkeypatch.setattr("shiftzoo.study.work.UNSTORED_SECONDS", 0)
    said(f"{HERE} {patients} --algorithms ERM ridge --n_epochs 1 --n_trials 3 --n_seeds 2")
    assert n_parts[:3] == [0, 2, 4]


def test_a_history_that_an_earlier_release_left_in_a_folder_is_kept(patients, said):
    said(f"{HERE} {patients} --algorithms ERM ridge --n_epochs 1 --n_trials 2 --n_seeds 1 --keep_runs all")
    run = RunFolder(next(Path("study/runs").glob("linear*/*/trial0_seed0")))
    run.remove(set(run.files()) - {run.history})
    outcome = json.dumps(read_json(run.path / "outcome.json") | {"history_alone": True})
    OwnedFolder(run.path, "study").write(run.path / "outcome.json", outcome.encode())
    assert not run.config.exists()
    assert "9 in the search, of which 6 are done" in said(f"{HERE} --log_dir study --n_trials 3 --keep_runs winners")


def test_a_copy_without_its_hidden_files_reports_and_continues(patients, said):
    flags = f"{HERE} {patients} --algorithms ERM --n_epochs 1 --n_seeds 2"
    said(f"{flags} --n_trials 2")
    shutil.copytree("study", "copy", ignore=shutil.ignore_patterns(".*"))
    said("report copy")
    assert results("copy") == results("study")
    for folder in ("study", "copy"):
        said(f"{flags} --n_trials 3 --log_dir {folder}")
    assert results("copy") == results("study")

    shutil.copytree("study", "cut", ignore=shutil.ignore_patterns(".*"))
    Path("cut/histories.parquet").write_bytes(Path("study/histories.parquet").read_bytes()[:-100])
    assert "histories.parquet is damaged" in said("report cut", 2)


def test_asking_for_predictions_gives_every_run_its_folder(patients, said):
    said(f"{HERE} {patients} --algorithms ERM --n_epochs 1 --n_seeds 1 --n_trials 2 --save_pred true")
    assert len(list(Path("study").glob("runs/ERM*/*/trial*_seed0/test_pred.csv"))) == 2


def test_an_edit_of_a_method_in_the_package_is_noticed_and_an_upgrade_is_not(patients, said, monkeypatch):
    flags = f"{HERE} {patients} --algorithms IRM --n_epochs 1 --n_trials 1"
    said(f"{flags} --n_seeds 1")
    Path("edited.py").write_text("# Another IRM")
    monkeypatch.setattr(sys.modules["shiftzoo.algorithms.invariant.irm"], "__file__", "edited.py")
    assert "invariant.irm has changed since the study began" in said(f"{flags} --n_seeds 2", 2)

    design = Design.load(Path("study"))
    dataclasses.replace(design, sources=design.sources | {"release": "an earlier one"}).save(Path("study"))
    said(f"{flags} --n_seeds 2")


def test_a_deleted_file_that_a_plugin_imports_is_an_edit_even_if_it_was_empty(patients, said, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("empty_helper.py").touch()
    Path("mine.py").write_text("import empty_helper\nfrom shiftzoo.algorithms import ERM\nclass Mine(ERM): ...\n")
    words = f"compare {patients} --plugin mine.py --algorithms Mine --n_epochs 1 --n_trials 1 --n_seeds 1 --n_workers 0"
    said(words)
    Path("empty_helper.py").unlink()
    assert "empty_helper.py has changed since the study began" in said(words, status=2)
