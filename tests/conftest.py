import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from helpers import read_json, write_patients
from shiftzoo.algorithms.base.registry import _import_plugin, algorithms
from shiftzoo.cli.main import main
from shiftzoo.learners.table import TableLearner
from shiftzoo.predictors.base import _KINDS

# One thread keeps tests that run side by side quick, and makes it safe to fork.
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and cache, and the classes that it defines are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHIFTZOO_CACHE", f"{tmp_path}-cache")
    registry = algorithms()
    before, kinds = {name: registry[name] for name in registry}, set(_KINDS)
    yield
    for kind in [kind for kind in _KINDS if kind.startswith("own ") and kind not in kinds]:
        if not _KINDS[kind].__module__.startswith("shiftzoo."):
            del _KINDS[kind]
    for name in [name for name in registry if registry[name] is not before.get(name)]:
        registry.remove(name)
    for name in before.keys() - set(registry):
        registry.add(name, before[name], before[name].aliases)
    _import_plugin.cache_clear()


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """`fsync` only checks its descriptor. It guards against a power cut; what a killed process wrote stays anyway."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(autouse=True)
def frozen_heap():
    """A study collects garbage after every stack, and would otherwise search all that earlier tests have imported."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_baselines(monkeypatch):
    """A comparison that is planned in this process gets only its networks and the models that it names."""
    monkeypatch.setattr(TableLearner, "is_baseline_for", classmethod(lambda cls, dataset: False))


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def real_data():
    folder = os.environ.get("SHIFTZOO_TEST_DATA")
    if not folder:
        pytest.skip("needs the real datasets: set SHIFTZOO_TEST_DATA to the folder that holds them")
    return Path(folder)


@pytest.fixture
def patients(tmp_path):
    """Flags for a small table of 240 rows from four sites, with site D held out."""
    write_patients(tmp_path / "patients.csv")
    return "--dataset patients.csv --target ill --domain site --test_domains D --batch_size 16 --device cpu"


@pytest.fixture
def train(capsys):
    """Run `shiftzoo train`, expect success, and return the summary."""

    def run(flags, log_dir="run"):
        assert main(["train", *flags.split(), "--log_dir", log_dir]) == 0, capsys.readouterr().err
        return read_json(f"{log_dir}/summary.json")

    return run


@pytest.fixture
def refused(capsys):
    """Run `shiftzoo train`, expect exit status 2, and return the message."""

    def run(flags, log_dir="run"):
        capsys.readouterr()
        assert main(["train", *flags.split(), "--log_dir", log_dir]) == 2
        (message,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Warning")]
        return message

    return run


@pytest.fixture
def command(capsys):
    """Run any command, expect this exit status, and return what it wrote to stderr."""

    def run(words, status=0):
        capsys.readouterr()
        outcome, printed = main(words.split()), capsys.readouterr().err
        assert outcome == status, printed
        return printed

    return run


@pytest.fixture
def said(capsys):
    """Run a command, and return all that it printed."""

    def run(words, status=0):
        capsys.readouterr()
        outcome, printed = main(words.split()), capsys.readouterr()
        assert outcome == status, printed.err
        return printed.err + printed.out

    return run


def pytest_collection_finish():
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """Show the figures that some tests record."""
    for report in terminalreporter.stats.get("passed", []):
        for _, figures in report.user_properties:
            terminalreporter.write_line(f"{report.head_line}: {figures}")
