"""Where a study's workers run. With SHIFTZOO_TEST_SLURM set, the Slurm on the PATH is used instead of a stand-in."""

import dataclasses
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from slurm_stand_in import alive, live_jobs

import shiftzoo
from helpers import ROOT, read_rows
from ray_nodes import LOOPBACK
from shiftzoo.algorithms import ERM
from shiftzoo.core.errors import RunFailed
from shiftzoo.models.hardware import choose_device
from shiftzoo.options import WorkerOptions
from shiftzoo.study.design import Design, Job
from shiftzoo.study.driver import launcher_for
from shiftzoo.study.launchers import InProcess, choose_launcher, local, slurm
from shiftzoo.study.launchers.base import Ending, on_device
from shiftzoo.study.launchers.payload import Payload
from shiftzoo.study.outcomes import outcome_of
from shiftzoo.study.pool import Pool
from shiftzoo.study.work import execute_task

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
import glob, os, pathlib, signal, time
from weights_of_mine import WEIGHT
from shiftzoo.algorithms import ERM
class Mine(ERM):
    def objective(self, results):
        if os.getpid() != {os.getpid()}:
            pathlib.Path("ran_" + str(os.getppid())).write_text(__file__)
            if not os.path.exists("killed"):
                pathlib.Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            # Holding this node's only CPU makes Ray send the next task to the other. Else one node may get them all.
            until = os.path.getmtime("killed") + 90 * os.path.exists("two_nodes")
            while len(glob.glob("ran_*")) < 2 and time.time() < until:
                time.sleep(0.1)
        return super().objective(results) + WEIGHT * results["y_pred"].square().mean()
""")
    yield
    sys.modules.pop("weights_of_mine", None)


def assert_same_as_here(command, flags, monkeypatch, study=MINE):
    command(f"{study} --n_workers 0 --log_dir here")
    pack = Payload.pack
    with monkeypatch.context() as patched:
        patched.setattr(Payload, "pack", lambda *arguments: (pack(*arguments), shutil.rmtree("private"))[0])
        command(f"{study} {flags}")
    assert Path("killed").exists()
    assert {Path(it.read_text()).parents[1] for it in Path().glob("ran_*")} == {Path("study/plugins").absolute()}
    assert "Mine" in {row["algorithm"] for row in read_rows("study/results.csv")}
    assert Path("study/results.csv").read_bytes() == Path("here/results.csv").read_bytes()


def assert_same_fit(command, flags):
    fit = "fit --dataset patients.csv --target ill --domain site --models ridge --n_folds 2"
    command(f"{fit} --n_workers 0 --log_dir fitted_here")
    command(f"{fit} {flags}")
    assert Path("model/best.safetensors").read_bytes() == Path("fitted_here/best.safetensors").read_bytes()


@pytest.fixture
def ray_cluster(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    words = [sys.executable, ROOT / "tests" / "ray_nodes.py"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        yield cluster.stdout.readline().strip()


@pytest.mark.usefixtures("no_baselines")
def test_two_ray_nodes_with_a_worker_killed(private_plugin, ray_cluster, command, monkeypatch):
    assert ray_cluster.startswith("127.0.0.1:")
    Path("two_nodes").touch()
    # As one stack, the runs of the plugin would be one task, which only one node can get.
    unstacked = f"{MINE} --stack false --n_trials 1"
    assert_same_as_here(command, f"--launcher ray --launcher_kwargs address={ray_cluster}", monkeypatch, unstacked)
    assert len(list(Path().glob("ran_*"))) == 2  # a worker's parent is its node
    assert_same_fit(command, f"--launcher ray --launcher_kwargs address={ray_cluster}")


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


@pytest.mark.usefixtures("no_baselines")
def test_slurm_with_a_job_killed(private_plugin, slurm_cluster, command, monkeypatch):
    options = "time=10" if os.environ.get("SHIFTZOO_TEST_SLURM") else "time=10 clusters=other partition=hidden"
    Path("troubles").write_text("fine late")
    assert_same_as_here(command, f"--launcher slurm --n_workers 1 --launcher_kwargs {options}", monkeypatch)
    assert all("#SBATCH --time=10\n" in it.read_text() for it in Path("study/slurm").glob("*_submission.sh"))
    assert len(list(Path("study/slurm").glob("*_submission.sh"))) == 3  # the search, its rest, and the fresh seeds


def test_a_fit_on_slurm_gives_the_same_model(patients, slurm_cluster, command):
    assert_same_fit(command, "--launcher slurm --n_workers 1 --time_limit 600")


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
        ("--launcher slurm --launcher_kwargs parsable=true", "cannot follow its jobs"),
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
    payload = Payload.pack(stored_design(), tmp_path)
    with pytest.raises(shiftzoo.UserError, match="--log_dir that all the nodes share"):
        payload.execute(())
    with pytest.raises(shiftzoo.UserError, match="same version on every node"):
        dataclasses.replace(payload, version="0.0").execute(())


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
    with Pool(stored_design(), tmp_path, Limited(0, "cpu", {})) as pool:
        pool.run_tasks([(job,)], lambda: finished.append(job))
    assert (len(tries), outcome_of(tmp_path, job)["status"], finished) == (n_tries, status, [job])


def tasks(n):
    return deque((Job("D", "", "ERM", 0, seed),) for seed in range(n))


def opened(name, options=None, n_workers=None, device=None):
    """A launcher on the stored study. `device` is the flag, or None if the user gave none."""
    design = stored_design()
    settings = {name: value for name, value in design.settings.items() if name != "device"}
    launcher = choose_launcher(name, options or {}, n_workers, device or "auto")
    Path("study.json").touch()
    launcher.open(dataclasses.replace(design, settings=settings | ({"device": device} if device else {})), Path.cwd())
    return launcher


@pytest.fixture
def queue(slurm_cluster, monkeypatch):
    """The stand-in's queue. Its jobs only sleep."""
    if os.environ.get("SHIFTZOO_TEST_SLURM"):
        pytest.skip("needs the stand-in")
    Path("sleeper").write_text("#!/bin/sh\nexec sleep 100\n")
    Path("sleeper").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(Path("sleeper").absolute()))
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(slurm, "QUEUE_SECONDS", 0)
    yield Path("queue")
    for job in live_jobs(Path("queue")):
        end_job(job)


def end_job(job):
    os.killpg(int(job), signal.SIGKILL)
    assert eventually(lambda: not alive(job))


@pytest.mark.parametrize("troubles", ["fine lost", "fine late", "late lost"])
def test_an_sbatch_that_times_out_is_tried_again_and_leaves_no_second_job(troubles, queue):
    Path("troubles").write_text(troubles)
    launcher, waiting = opened("slurm", n_workers=2), tasks(4)
    launcher.take(waiting)
    first, second = sorted(it.name.partition("_")[0] for it in Path("slurm").glob("*_submitted.pkl"))
    assert not waiting
    assert len(live_jobs(queue)) == 2 + troubles.count("late")
    end_job(first)
    assert sorted(task[0].seed for task, _ in launcher.wait()) in ([0, 2], [1, 3])
    assert eventually(lambda: set(live_jobs(queue)) == {second})


def test_while_slurm_takes_no_more_jobs_the_others_go_on(queue, monkeypatch):
    monkeypatch.setattr(slurm, "RETRY_POLLS", [1], raising=False)
    Path("troubles").write_text("fine limit limit lost lost")
    launcher, waiting = opened("slurm", n_workers=2), tasks(4)
    with pytest.warns(match="QOSMaxSubmitJobPerUserLimit.*go on"):
        launcher.take(waiting)
    launcher.take(waiting)
    assert [task[0].seed for task in waiting] == [1, 3]
    end_job(*live_jobs(queue))
    launcher.wait()
    with pytest.raises(RunFailed, match=r"in 2 tries .*timed out.* run the same command later"):
        launcher.take(waiting)
    launcher.take(waiting)
    assert (len(waiting), len(live_jobs(queue))) == (0, 2)


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ({"clusters": "other"}, {}),
        ({"partition": "hidden"}, {}),
        ({}, {"SBATCH_CLUSTERS": "other"}),
        ({}, {"SQUEUE_PARTITION": "gpu", "SCANCEL_PARTITION": "gpu"}),
    ],
    ids=str,
)
def test_jobs_that_a_plain_squeue_does_not_show_are_watched_and_cancelled(options, variables, queue, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    launcher = opened("slurm", options, n_workers=2)
    launcher.take(tasks(2))
    end_job(min(live_jobs(queue)))
    assert len(launcher.wait()) == 1
    launcher.close(failed=True)
    assert not live_jobs(queue)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"requeue": False, "hold": False, "exclusive": False}, {"no-requeue": ""}),
        ({"no_requeue": False, "kill_on_invalid_dep": False}, {"requeue": "", "kill-on-invalid-dep": "no"}),
        ({"exclusive": True, "kill_on_invalid_dep": True}, {"exclusive": "", "kill-on-invalid-dep": "yes"}),
    ],
)
def test_true_and_false_are_written_as_sbatch_takes_them(options, expected, queue):
    opened("slurm", options).take(tasks(1))
    (job,) = live_jobs(queue).values()
    always = {"clusters", "job-name", "nodes", "open-mode", "output", "partition", "signal"}
    assert {name: value for name, value in job.items() if name not in always} == expected


@pytest.fixture
def devices_used(monkeypatch):
    """On a machine with 2 GPUs and 64 cores, each task only notes the device that its runs would take."""
    used = []

    def note(design, folder, task):
        used.append(str(choose_device(design.settings.get("device", "auto"))))

    def submit(function, *arguments):
        function(*arguments)
        return Future()

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(local.loky, "cpu_count", lambda: 64)
    monkeypatch.setattr(local.loky, "ProcessPoolExecutor", lambda *_, **__: SimpleNamespace(submit=submit))
    for module in ("local", "payload"):
        monkeypatch.setattr(f"shiftzoo.study.launchers.{module}.execute_task", note)
    return used


@pytest.mark.parametrize(
    ("device", "n_workers", "expected"),
    [
        (None, None, ["cuda:0", "cuda:1"]),
        ("auto", None, ["cuda:0", "cuda:1"]),
        ("AUTO", 4, ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]),
        ("cuda", None, ["cuda:0"]),
        ("cuda:1", None, ["cuda:1"]),
        ("1", 3, ["cuda:1"] * 3),
        ("cpu", None, ["cpu"] * 64),
    ],
)
def test_there_is_one_local_worker_for_each_gpu_in_use(device, n_workers, expected, devices_used):
    opened("local", n_workers=n_workers, device=device).take(tasks(100))
    assert sorted(devices_used) == expected


@pytest.mark.parametrize(
    ("methods", "n_workers"),
    [
        ([{"model": "ridge"}, {"model": "boosting"}], 64),
        ([{"model": "ridge"}, {"model": "mlp"}], 2),
        ([{"model": "ridge", "featurizer": "resnet18"}], 2),
    ],
)
def test_a_study_without_a_network_uses_the_cores_and_not_the_gpus(methods, n_workers, devices_used):
    design = dataclasses.replace(stored_design(), settings={}, methods={own["model"]: own for own in methods})
    launcher = launcher_for(design, WorkerOptions())
    launcher.open(design, Path.cwd())
    launcher.take(tasks(100))
    assert len(devices_used) == n_workers


def test_a_worker_with_a_gpu_fits_a_model_that_takes_none(patients, command, monkeypatch):
    monkeypatch.setattr(local, "execute_task", lambda design, *rest: execute_task(on_device(design, "cuda:0"), *rest))
    command(f"compare {patients.split(' --batch_size')[0]} --model ridge --algorithms ERM --n_trials 1 --n_workers 0")
    assert "ERM" in {row["algorithm"] for row in read_rows("study/results.csv")}


def test_an_apple_gpu_gets_one_local_worker(devices_used, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    opened("local").take(tasks(100))
    assert devices_used == ["mps:0"]


@pytest.mark.parametrize(
    ("gpus_up", "options", "device", "asked", "used"),
    [
        (0, {"gpus": 1}, None, 1, "cuda:0"),
        (0, {}, None, 0, "cpu"),
        (2, {}, None, 1, "cuda:0"),
        (2, {"gpus": 0}, None, 0, "cpu"),
        (2, {"gpus": 0}, "auto", 0, "cpu"),
        (2, {}, "cpu", 0, "cpu"),
    ],
    ids=str,
)
def test_ray_tasks_use_a_gpu_only_if_they_ask_for_one(
    gpus_up, options, device, asked, used, devices_used, monkeypatch, recwarn
):
    """Like Ray, this stand-in counts only the nodes that are up, and hides no GPU from a task that asks for none."""
    requests = []

    def remote(num_gpus, **_):
        requests.append(num_gpus)
        return lambda function: SimpleNamespace(remote=function)

    resources = {"CPU": 4} | ({"GPU": gpus_up} if gpus_up else {})
    ray = SimpleNamespace(is_initialized=lambda: True, cluster_resources=lambda: resources, remote=remote)
    monkeypatch.setattr("shiftzoo.study.launchers.ray_cluster.require", lambda *_: ray)
    launcher = opened("ray", options, device=device)
    launcher.take(tasks(1))
    assert (requests, devices_used, launcher.on_gpus) == ([asked], [used], bool(asked))
    assert any("no GPU yet" in str(it.message) for it in recwarn) == (asked > gpus_up)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_worker_ends_with_its_parent_even_if_getppid_never_changes_as_on_windows(monkeypatch):
    Path("sitecustomize.py").write_text("import os\nos.getppid = lambda parent=os.getppid(): parent\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), str(ROOT)]), prepend=os.pathsep)

    def endless(*_):
        Path(f"worker_{os.getpid()}").touch()
        time.sleep(600)

    def study():
        launcher = opened("local", n_workers=1)
        launcher.take(tasks(1))
        launcher.wait()

    monkeypatch.setattr(local, "execute_task", endless)
    (parent := multiprocessing.get_context("fork").Process(target=study)).start()
    started = eventually(lambda: list(Path().glob("worker_*")))
    parent.kill()
    (worker,) = [int(it.name.removeprefix("worker_")) for it in started]
    if not eventually(lambda: not alive(worker)):
        os.kill(worker, signal.SIGKILL)
        pytest.fail("the worker outlived its parent")
