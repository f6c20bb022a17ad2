"""The manual's commands and code work, and its flags and links exist."""

import functools
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import shiftzoo
from helpers import ROOT, manual_example
from shiftzoo.algorithms import ERM
from shiftzoo.cli import train, wilds_flags
from shiftzoo.cli.main import COMMANDS, main
from shiftzoo.config import SETTINGS, checked
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.fitting import candidates

PAGES = {path.relative_to(ROOT / "docs").as_posix(): path for path in sorted((ROOT / "docs").rglob("*.md"))}
PAGES["README.md"] = ROOT / "README.md"
WALK = "deployment.md"
SHORTER = {
    "fit": "--models boosting --n_workers 0",
    "train": "--n_epochs 1",
    "compare": "--n_epochs 1 --n_trials 1 --n_seeds 1 --n_workers 0",
}
NOT_HERE = re.compile(
    r"--download|--launcher|--model (?!boosting)|PACS|CelebA|--format wilds|--precision|--compile|--algorithms all"
)
"""What takes the network, a cluster or minutes. Only the flags of such a command are checked."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    ours = (re.sub(r"^(python|torchrun .*) run_expt.py", "shiftzoo train", line) for line in lines)
    return [shlex.split(line, comments=True)[1:] for line in ours if line.startswith("shiftzoo ")]


@pytest.fixture
def frame():
    """The files that the manual speaks of."""
    shutil.copytree(ROOT / "examples", "examples")
    runpy.run_path("examples/patients.py")
    return pd.read_csv("patients.csv")


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page != WALK])
def test_the_commands_run(page, frame, capsys):
    if page in ("README.md", "adding-an-algorithm.md"):
        Path("worst_group.py").write_text(blocks(page, "python")[0])
    if page == "monitoring.md":
        exec(blocks(page, "python")[0], {})
    for name, *words in commands(page):
        if NOT_HERE.search(" ".join(words)):
            if name in ("train", "compare"):
                flags, _ = train.build_parser().flags_and_others(words)
                assert checked({flag: value for flag, value in flags.items() if flag != "config"})
            continue
        shorter = "" if "boosting" in words else SHORTER.get(name, "")
        assert main([name, *words, *shorter.split()]) == 0, (words, capsys.readouterr().err)


def test_the_walk_through_runs_as_written_and_prints_what_it_shows(real_data, monkeypatch, capsys):
    script = ROOT / blocks(WALK, "sh")[0].split()[1]
    monkeypatch.setattr(sys, "argv", [str(script), str(real_data)])
    runpy.run_path(str(script), run_name="__main__")
    for name, *words in commands(WALK):
        assert main([name, *words, *["--n_workers", "0"] * (name == "fit")]) == 0, words
    # Only each excerpt's first line, without its figures: the network's last digits differ between machines.
    openings = (block.splitlines()[0] for block in blocks(WALK, "text"))
    printed, *shown = (re.sub(r"[-+]?[\d.,]+|\s+", "", it) for it in (capsys.readouterr().out, *openings))
    assert len(shown) >= 4
    assert [text for text in shown if text not in printed] == []


def test_no_two_pages_write_to_the_same_place():
    usual = {"compare": "study", "fit": "model", "predict": "predictions.csv"}
    pages_of = {}
    for page in PAGES:
        for name, *words in commands(page):
            flag = "--output" if name == "predict" else "--log_dir"
            if place := words[words.index(flag) + 1] if flag in words else usual.get(name):
                pages_of.setdefault(place, set()).add(page)
    assert {place: pages for place, pages in pages_of.items() if len(pages) > 1} == {}


def test_the_dataset_plugin_trains(frame, train):
    Path("wards.py").write_text(*blocks("your-data.md", "python"))
    try:
        flags = "--plugin wards.py --dataset wards --root_dir . --dataset_kwargs min_age=40"
        assert train(flags, log_dir="wards")["best_epoch"] < 20
    finally:
        DATASETS.remove("wards")


def test_the_architecture_pages_method_learns(patients, train):
    Path("mine.py").write_text(manual_example("architecture.md", "SingleModelAlgorithm"))
    assert train(f"{patients} --plugin mine.py --algorithm SmallLogits")["splits"]["test"]["acc_avg"] > 0.7


@pytest.fixture
def reference():
    return runpy.run_path(str(ROOT / "docs" / "make_reference.py"))


def test_the_reference_is_up_to_date(reference):
    for name, text in reference["pages"]().items():
        assert PAGES[f"reference/{name}"].read_text() == text, "Run python docs/make_reference.py"


def test_each_public_name_has_an_example_that_runs(reference):
    public = reference["public_objects"]()
    assert {f"shiftzoo.{name}" for name in shiftzoo.__all__} <= public.keys()
    shown_with_the_learner = {"shiftzoo.learners.table.Arrays", "shiftzoo.predictors.table.TablePredictor"}
    assert {name for name, thing in public.items() if ">>> " not in thing.__doc__} == shown_with_the_learner
    # In a process of their own, since they register a metric, a learner and a dataset.
    Path("examples.txt").write_text(PAGES["reference/python.md"].read_text().replace("\n```", "\n\n```"))
    ran = subprocess.run([sys.executable, "-m", "doctest", "-o", "ELLIPSIS", "examples.txt"], capture_output=True)
    assert ran.returncode == 0, ran.stdout.decode()


def test_the_settings_file_trains(train):
    Path("irm.toml").write_text(*blocks("training.md", "toml"))
    assert train("--config irm.toml --n_epochs 1")["algorithm"] == "IRM"


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
def test_the_python_runs(frame, monkeypatch):
    class MyMethod(ERM):
        pass

    compare, short = shiftzoo.compare, {"n_epochs": 1, "n_trials": 1, "n_seeds": 1, "test_domains": ["Hull"]}
    monkeypatch.setattr(shiftzoo, "compare", lambda *args, **kwargs: compare(*args, **kwargs, **short))
    monkeypatch.setattr(candidates, "USUAL_MODELS", {})
    monkeypatch.setattr(shiftzoo, "fit", functools.partial(shiftzoo.fit, n_workers=0))
    x = frame[["age", "dose"]].to_numpy(float)
    names = {"frame": frame, "X": x, "y": frame["outcome"], "sites": frame["hospital"], "MyMethod": MyMethod}
    names["new_frame"] = pd.read_csv("new_patients.csv")
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["run"].summary["algorithm"] == "VREx"
    assert "MyMethod" in set(names["comparison"].summary["algorithm"])
    assert names["model"].score(x, frame["outcome"]) > 0.7


def test_every_flag_that_is_named_exists(reference):
    own = "".join(path.read_text() for path in (ROOT / "benchmarks").glob("*.py"))
    flags = [flag for command in COMMANDS for flag in reference["flags_of"](reference["parser_of"](command))]
    of_others = {"nproc_per_node", "nnodes", "node_rank", "master_addr", "basetemp", "help"}
    of_others |= {"data_dir", "output_dir", "test_envs", "n_hparams", "holdout_fraction", "steps"}
    known = {*SETTINGS, *flags, *wilds_flags.ALL, *re.findall(r'"--(\w+)"', own), *of_others}
    named = {
        (page, flag) for page, path in PAGES.items() for flag in re.findall(r"(?<![\w-])--([a-z]\w+)", path.read_text())
    }
    assert {(page, flag) for page, flag in named if flag not in known} == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings], (
            anchor
        )
    assert page == "README.md" or f"(docs/{page})" in PAGES["README.md"].read_text()
