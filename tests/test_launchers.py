"""Studies on Ray and on Slurm. With SHIFTZOO_TEST_SLURM set, the Slurm on the PATH is used instead of a stand-in."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shiftzoo
from helpers import ROOT, read_rows
from ray_nodes import LOOPBACK
from shiftzoo.algorithms import ERM
from shiftzoo.study.design import Design, Job
from shiftzoo.study.launchers import InProcess, slurm
from shiftzoo.study.launchers.base import Ending
from shiftzoo.study.launchers.parcel import Parcel
from shiftzoo.study.pool import Pool
from shiftzoo.study.work import outcome_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
]
STUDY = (
    "compare --dataset patients.csv --target ill --domain site --test_domains D --n_epochs 2 --device cpu "
    "--n_trials 2 --n_seeds 2"
)
MINE = f"{STUDY} --plugin private/mine.py --algorithms Mine"


@pytest.fixture
def private_plugin(patients):
    """A plugin that only the study's own process can read, and that kills the first worker to train it."""
    Path("private").mkdir()
    Path("private/weights_of_mine.py").write_text("WEIGHT = 0.1")
    Path("private/mine.py").write_text(f"""
import os, pathlib, signal
from weights_of_mine import WEIGHT
from shiftzoo.algorithms import ERM
class Mine(ERM):
    def objective(self, results):
        if os.getpid() != {os.getpid()}:
            pathlib.Path("ran_" + str(os.getppid())).write_text(__file__)
            if not os.path.exists("killed"):
                pathlib.Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().objective(results) + WEIGHT * results["y_pred"].square().mean()
""")
    yield
    sys.modules.pop("weights_of_mine", None)


def assert_same_as_here(command, flags, monkeypatch):
    command(f"{MINE} --n_workers 0 --log_dir here")
    pack = Parcel.pack
    monkeypatch.setattr(Parcel, "pack", lambda *arguments: (pack(*arguments), shutil.rmtree("private"))[0])
    command(f"{MINE} {flags}")
    assert Path("killed").exists()
    assert {Path(it.read_text()).parents[1] for it in Path().glob("ran_*")} == {Path("study/plugins").absolute()}
    assert "Mine" in {row["algorithm"] for row in read_rows("study/results.csv")}
    assert Path("study/results.csv").read_bytes() == Path("here/results.csv").read_bytes()


@pytest.fixture
def ray_cluster(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    words = [sys.executable, ROOT / "tests" / "ray_nodes.py"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        yield cluster.stdout.readline().strip()


def test_two_ray_nodes_with_a_worker_killed(private_plugin, ray_cluster, command, monkeypatch):
    assert ray_cluster.startswith("127.0.0.1:")
    assert_same_as_here(command, f"--launcher ray --launcher_kwargs address={ray_cluster}", monkeypatch)
    assert len(list(Path().glob("ran_*"))) == 2  # a worker's parent is its node


@pytest.fixture
def slurm_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 0.5)
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.1)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    if os.environ.get("SHIFTZOO_TEST_SLURM"):
        return
    for folder in ("bin", "queue"):
        Path(folder).mkdir()
    for name in ("sbatch", "srun", "squeue", "scancel"):
        Path("bin", name).write_text(f'#!/bin/sh\nexec {sys.executable} {ROOT}/tests/slurm_stand_in.py {name} "$@"\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_QUEUE", str(tmp_path / "queue"))


def test_slurm_with_a_job_killed(private_plugin, slurm_cluster, command, monkeypatch):
    assert_same_as_here(command, "--launcher slurm --n_workers 1 --launcher_kwargs time=10", monkeypatch)
    assert all("#SBATCH --time=10\n" in it.read_text() for it in Path("study/slurm").glob("*_submission.sh"))
    assert len(list(Path("study/slurm").glob("*_submission.sh"))) == 3  # the search, its rest, and the fresh seeds


def test_slurms_refusal_and_jobs_that_never_start_end_the_study(patients, slurm_cluster, command, monkeypatch):
    assert "invalid partition" in command(f"{STUDY} --launcher slurm --launcher_kwargs partition=nowhere", status=2)
    monkeypatch.setattr(sys, "executable", "/bin/false")
    assert "ended before it began to train" in command(f"{STUDY} --launcher slurm --n_workers 1", status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--launcher dask", "Choices: local, ray, slurm"),
        ("--launcher_kwargs address=x", "acts only with --launcher ray or slurm"),
        ("--launcher ray --launcher_kwargs adress=x", "Did you mean 'address'"),
        ("--launcher ray --launcher_kwargs address=local", "No Ray cluster answers"),
        ("--launcher ray --n_workers 0", "--n_workers must lie in"),
        ("--launcher slurm --launcher_kwargs array=1-5", "sets sbatch's --array itself"),
        ("--launcher slurm --launcher_kwargs a;b=1", "not an option of sbatch"),
    ],
)
def test_bad_launchers_are_refused(flags, words, patients, command):
    assert words in command(f"{STUDY} {flags}", status=2)


def test_what_cannot_reach_a_cluster_is_refused(patients):
    class Unsaved(ERM):
        pass

    table = {"data": "patients.csv", "target": "ill", "domain": "site", "quiet": True}
    with pytest.raises(shiftzoo.UserError, match="only this process has"):
        shiftzoo.compare(**table, algorithms=[Unsaved], launcher="ray")
    with pytest.raises(shiftzoo.UserError, match="not an option of sbatch"):
        shiftzoo.compare(**table, algorithms=["ERM"], launcher="slurm", launcher_kwargs={"comment": "a\nrm -r ~"})


def stored_design():
    return Design.load(ROOT / "tests" / "stored_runs" / "format_1" / "study")


def test_a_node_with_another_version_or_without_the_folder_refuses(tmp_path):
    parcel = Parcel.pack(stored_design(), tmp_path)
    with pytest.raises(shiftzoo.UserError, match="--log_dir that all the nodes share"):
        parcel.execute(())
    with pytest.raises(shiftzoo.UserError, match="same version on every node"):
        dataclasses.replace(parcel, version="0.0").execute(())


@pytest.mark.parametrize(("saves", "n_tries", "status"), [(False, 2, "crashed"), (True, 5, "missing")])
def test_a_run_that_keeps_saving_outlives_any_number_of_time_limits(saves, n_tries, status, tmp_path):
    job, tries = Job("D", "", "ERM", 0, 0), []
    checkpoint = tmp_path / job.path / "last.safetensors"
    checkpoint.parent.mkdir(parents=True)

    class Limited(InProcess):
        def wait(self):
            tries.append(self._task)
            checkpoint.touch()
            os.utime(checkpoint, (len(tries) * saves,) * 2)
            return [(self._task, Ending.DIED if len(tries) < 5 else Ending.DONE)]

    finished = []
    with Pool(stored_design(), tmp_path, 0, Limited(0, "cpu", {})) as pool:
        pool.run([job], lambda: finished.append(job))
    assert (len(tries), outcome_of(tmp_path, job)["status"], finished) == (n_tries, status, [job])
