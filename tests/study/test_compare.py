"""`shiftzoo compare`: planning, running, resuming and extending a study."""

import contextlib
import io
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from helpers import ROOT, patient_rows, read_json, read_rows, write_patients
from shiftzoo.algorithms import ERM
from shiftzoo.cli.main import main
from shiftzoo.study.design import Design, Job
from shiftzoo.study.driver import chooser_for
from shiftzoo.study.selection import RULES

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
DATA = "--dataset patients.csv --target ill --domain site --batch_size 32 --n_epochs 3 --lr 0.01 --device cpu"
STUDY = f"compare {DATA} --test_domains C D --algorithms VREx --n_trials 2 --n_seeds 2"
BASELINES = ["constant", "gradient boosting", "linear model", "random forest"]
HERE = "--n_workers 0"


def stamps(folder="study"):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("outcome.json")}


def run_folder(row, folder="study"):
    return Path(folder, Job(row["test_domain"], "", row["algorithm"], int(row["trial"]), int(row["seed"])).path)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The folder of `STUDY`, with its baselines, and what it printed. Tests only read it."""
    home = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patched, contextlib.redirect_stdout(io.StringIO()) as printed:
        patched.chdir(home)
        patched.setenv("SHIFTZOO_CACHE", str(home / "cache"))
        write_patients("patients.csv")
        assert main([*STUDY.split(), *HERE.split(), "--keep_runs", "all"]) == 0
    return home / "study", printed.getvalue()


def test_a_study_reports_its_winners_fresh_runs(unbroken, patients):
    folder, printed = unbroken
    shutil.copytree(folder, "study")
    results = [row for row in read_rows("study/results.csv") if row["group"] == "all"]
    assert {row["algorithm"] for row in results} == {"ERM", "ReSample", "VREx", *BASELINES}
    assert (len(results), {row["seed"] for row in results}) == (7 * 2 * 2, {"500", "501"})
    for row in results:
        summary = read_json(run_folder(row) / "summary.json")
        assert (float(row["value"]), int(row["epoch"])) == (
            pytest.approx(summary["splits"]["test"]["acc_avg"]),
            summary["best_epoch"],
        )
        scores = [
            np.mean(
                [
                    read_json(run_folder(row | {"trial": trial, "seed": seed}) / "summary.json")["splits"]["val"][
                        "acc_avg"
                    ]
                    for seed in (0, 1)
                ]
            )
            for trial in (0, 1)
        ]
        assert int(row["trial"]) == np.argmax(scores)

    same = [
        read_json(run_folder({"test_domain": "C", "algorithm": it, "trial": 1, "seed": 1}) / "config.json")
        for it in ("ERM", "VREx")
    ]
    assert len({(it["seed"], it["lr"], it["weight_decay"], it["n_epochs"], it["data_fingerprint"]) for it in same}) == 1

    page = Path("study/report.html").read_text()
    ill = [np.mean([row["ill"] == "yes" for row in patient_rows() if row["site"] == site]) for site in "CD"]
    assert f"commonest class would average {100 * np.mean([max(it, 1 - it) for it in ill]):.1f}%" in page
    assert "tested on C (60 rows), D (60 rows), each in turn" in page

    (advice,) = [line for line in printed.splitlines() if line.startswith("shiftzoo train")]
    assert main(shlex.split(advice)[1:]) == 0
    assert len(read_rows("logs/train_pred.csv")) + len(read_rows("logs/val_pred.csv")) == 240


@pytest.mark.usefixtures("no_baselines")
def test_a_study_is_extended_and_judged_anew_without_redoing_a_run(patients, command):
    command(f"{STUDY} {HERE}")
    before = stamps()
    command("report study --selection worst_class --output other")
    assert {row["selection"] for row in read_rows("other/results.csv")} == {"worst_class"}
    assert stamps() == before
    command(f"compare --algorithms SD --n_seeds 3 {HERE}")
    assert before.items() < stamps().items()
    command(f"{STUDY} --algorithms SD --n_seeds 3 {HERE} --log_dir at_once")
    assert Path("study/results.csv").read_bytes() == Path("at_once/results.csv").read_bytes()
    assert "other values of lr" in command("compare --lr 0.5", status=2)
    assert "no result for --selection leave_one_out" in command("report study --selection leave_one_out", status=2)
    write_patients("patients.csv", patient_rows(244))
    assert "data differs" in command("compare", status=2)


def choices(folder, rule):
    chooser = chooser_for(design := Design.load(Path(folder)), Path(folder), rule)
    winners = {method: chooser.winner(method, "D") for method in design.methods}
    return {
        method: (it, [chooser.evaluation(job, it) for job in chooser.jobs_of(method, "D", it.trial, fresh=False)])
        for method, it in winners.items()
    }


@pytest.mark.pitfall("Test data steers training")
@pytest.mark.usefixtures("no_baselines")
def test_shuffled_test_labels_change_no_choice_but_the_oracles(patients, command):
    flags = (
        f"compare {DATA} --test_domains D --algorithms ERM --n_trials 3 --n_seeds 1 --selection leave_one_out {HERE}"
    )
    command(f"{flags} --log_dir true")
    rows = patient_rows()
    labels = iter(random.Random(0).sample([row["ill"] for row in rows if row["site"] == "D"], 60))
    shuffled = [row | {"ill": next(labels)} if row["site"] == "D" else row for row in rows]
    write_patients("patients.csv", shuffled)
    command(f"{flags} --log_dir shuffled")
    for folder, table in (("true", rows), ("shuffled", shuffled)):
        write_patients("patients.csv", table)
        command(f"compare --selection domain_folds {HERE} --log_dir {folder}")
    for rule in RULES:
        assert (choices("true", rule) == choices("shuffled", rule)) == (rule != "oracle"), rule
    command("report true --selection oracle")
    for name in ("report.html", "results.md", "results.tex", "results.csv", "summary.csv"):
        assert "oracle" in Path("true", name).read_text()


@pytest.mark.usefixtures("no_baselines")
def test_leave_one_out_takes_the_epoch_that_is_best_over_the_domains_left_out(patients, command):
    study = "--algorithms ERM --n_trials 1 --n_seeds 1 --selection leave_one_out --keep_runs all"
    command(f"compare {DATA} --n_epochs 6 --test_domains D {study} {HERE}")
    logs = [read_rows(Path("study", Job("D", left, "ERM", 0, 0).path, "val_eval.csv")) for left in "ABC"]
    best = np.mean([[float(row["acc_avg"]) for row in log] for log in logs], axis=0).argmax()
    assert [log[0][f"count_y:no_site:{left}"] != "0.0" for log, left in zip(logs, "ABC", strict=True)] == [True] * 3
    assert {int(row["epoch"]) for row in read_rows("study/results.csv") if row["algorithm"] == "ERM"} == {best}


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killed_at_random_moments_and_in_workers_it_gives_the_same_results(unbroken, patients, command):
    def n_stored():
        """Of the search's tasks, and of the winners' runs."""
        return len(
            [*Path("study").glob("runs/*/*/histories/*.parquet"), *Path("study").glob("runs/*/*/*/outcome.json")]
        )

    words, rng = [sys.executable, "-m", "shiftzoo", *STUDY.split(), "--n_workers", "2"], random.Random(0)
    for kill in (os.kill, os.killpg):
        n_done = n_stored() + rng.randint(3, 6)
        study = subprocess.Popen(
            words, env=os.environ | {"PYTHONPATH": str(ROOT)}, start_new_session=True, stderr=subprocess.DEVNULL
        )
        while n_stored() < n_done and study.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.03))
        kill(study.pid, signal.SIGKILL)
        assert study.wait() == -signal.SIGKILL
    command(f"{STUDY} {HERE}")
    assert Path("study/results.csv").read_bytes() == (unbroken[0] / "results.csv").read_bytes()


@pytest.mark.pitfall("Divergence goes unflagged")
def test_crashes_divergence_and_dead_workers_stop_nothing(patients, command):
    Path("faulty.py").write_text("""
import os
from shiftzoo.algorithms import ERM
class Crashes(ERM):
    def objective(self, results):
        return 1 / 0
class Diverges(ERM):
    def objective(self, results):
        return super().objective(results) * float("nan")
class Dies(ERM):
    def objective(self, results):
        os._exit(1)
""")
    methods = "--plugin faulty.py --algorithms Crashes Diverges Dies"
    flags = f"compare {DATA} --test_domains D {methods} --n_trials 1 --n_seeds 1"
    command(flags)
    assert {row["algorithm"] for row in read_rows("study/results.csv")} == {"ERM", "ReSample", *BASELINES}
    page = Path("study/report.html").read_text()
    assert all(words in page for words in ("ZeroDivisionError", "diverged", "worker died"))


@pytest.mark.usefixtures("no_baselines")
def test_a_long_runs_network_is_freed_before_the_next_run(patients, command, monkeypatch):
    networks, n_alive = weakref.WeakSet(), []

    class Counted(ERM):
        stackable = False

        def objective(self, results):
            networks.add(self.model)
            n_alive.append(len(networks))
            return super().objective(results)

    monkeypatch.setattr("shiftzoo.study.work.LONG_RUN_SECONDS", 0)
    command(f"compare {DATA} --test_domains D --algorithms Counted --n_trials 1 --n_seeds 2 {HERE}")
    assert set(n_alive) == {1}


def test_a_dry_run_says_why_methods_are_left_out_and_writes_nothing(patients, capsys):
    flags = (
        "compare --dataset patients.csv --target age --domain site --algorithms all --n_trials 2 --n_seeds 2 --dry_run"
    )
    assert main(flags.split()) == 0
    printed = capsys.readouterr().out
    assert "Left out, LDAM: LDAM works only for classification" in printed
    assert "Held out in turn: A, B, C, D" in printed
    assert not Path("study").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--algorithms IRN", "Did you mean 'IRM'"),
        ("--algorithm IRM", "Did you mean --algorithms"),
        ("--algorithms Fish+SAM", "cannot be combined"),
        ("--algorithms IRM --hparams eta=1", "No method of this comparison has"),
        ("--algorithms IRM --unlabeled_split test", "uses unlabeled rows"),
        ("--selection best", "--selection cannot be 'best'"),
        ("--n_seeds 0", "--n_seeds must lie in"),
        ("--test_domains --selection leave_one_out", "three or more domains"),
        ("--test_domains Z", "no domain 'Z'"),
        ("--log_dir .", "holds other files"),
    ],
)
def test_bad_flags_are_refused_before_any_run(flags, words, patients, command):
    assert words in command(f"compare {DATA} {flags}", status=2)
    assert not Path("study").exists()


def test_the_plan_keeps_every_flag(patients, command):
    Path("s.toml").write_text("n_steps = 7\n[hparams]\nirm_lambda = 5.0\n")
    small = f"--n_trials 1 --n_seeds 1 --n_epochs 1 --val_metric loss_avg --val_domains a --keep_runs all {HERE}"
    data = "compare --dataset patients.csv --target ill --domain site"
    command(f"{data} {small} --algorithms IRM groupDRO --config s.toml --hparams group_dro_step_size=0.25")
    design = Design.load(Path("study"))
    assert design.domains == ["B", "C", "D"]
    assert [*design.methods["IRM"]["hparams"].values(), *design.methods["groupDRO"]["hparams"].values()] == [5, 0.25]
    (config,) = map(read_json, Path("study/runs").glob("linear*/B*/trial0_seed0/config.json"))
    assert (config["val_metric"], config["val_domains"], config["n_steps"]) == ("loss_avg", ["a"], None)
    assert main("compare --lr 0.001 --dry_run".split()) != 0
    assert main(f"{data} --test_domains A B C D --log_dir other --dry_run".split()) == 0
    assert main(f"{data} --test_domains A Z --log_dir other --dry_run".split()) != 0


@pytest.mark.usefixtures("no_baselines")
def test_names_stay_text_in_every_file(command):
    names = {"A": "<script>alert(1)</script>", "B": "=1+1", "C": "../up_&_$x^$", "D": "D"}
    write_patients("patients.csv", [row | {"site": names[row["site"]]} for row in patient_rows()])
    command(f"compare {DATA} --algorithms ERM --n_trials 1 --n_seeds 1 {HERE}")
    page = Path("study/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert {row["test_domain"] for row in read_rows("study/results.csv")} == {*names.values(), "'=1+1"} - {"=1+1"}
    assert {path.name for path in Path().iterdir()} == {"patients.csv", "study"}


@pytest.mark.usefixtures("no_baselines")
def test_from_python_with_a_dataframe_and_a_class_of_ones_own(patients):
    class Halved(ERM):
        def objective(self, results):
            return super().objective(results) / 2

    settings = {"target": "age", "domain": "site", "test_domains": ["D"], "n_epochs": 2, "n_trials": 1, "n_seeds": 2}
    comparison = shiftzoo.compare(pd.read_csv("patients.csv"), algorithms=[Halved], quiet=True, **settings)
    errors = comparison.summary.set_index(["algorithm", "metric"])["value"]
    assert errors["Halved", "mse_avg"] == pytest.approx(errors["ERM", "mse_avg"], rel=1e-3)  # Adam ignores the scale
    assert errors["ERM", "mse_avg"] == pytest.approx(100, rel=0.4)
    assert list(comparison.results)[:5] == ["algorithm", "test_domain", "seed", "metric", "value"]
