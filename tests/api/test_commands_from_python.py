"""Whatever a command takes, its twin in Python takes."""

import argparse
import inspect
import re
from pathlib import Path

import pandas as pd
import pytest

import shiftzoo
from helpers import clinic, read_json
from shiftzoo.cli.main import COMMANDS, main
from shiftzoo.config import OF_PAST_TABLE, SETTINGS
from shiftzoo.data.io.files import OPTIONS
from shiftzoo.options import AdaptOptions, EvaluateOptions, FitOptions, StudyOptions

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
TWINS = {
    "train": (shiftzoo.train, SETTINGS),
    "fit": (shiftzoo.fit, [*SETTINGS, *vars(FitOptions()), "config", "selection"]),
    "compare": (shiftzoo.compare, [*SETTINGS, *vars(StudyOptions()), "config"]),
    "check": (shiftzoo.check, SETTINGS),
    "predict": (shiftzoo.Run.predict, OPTIONS),
    "evaluate": (shiftzoo.evaluate, [*OPTIONS, *OF_PAST_TABLE, *vars(EvaluateOptions()), "device"]),
    "adapt": (shiftzoo.adapt, [*OPTIONS, *OF_PAST_TABLE, *vars(AdaptOptions()), "device"]),
    "export": (shiftzoo.Run.export, ["output"]),
}
"""Each command's twin, and the flags that it takes through `**keywords`. `export` calls its output `path`."""
TABLE = {"target": "ill", "quiet": True}


@pytest.fixture(autouse=True)
def tables():
    for seed, name in enumerate("ab"):
        clinic(50, seed).drop(columns="site").to_csv(f"{name}.csv", index=False)


@pytest.fixture
def run():
    return shiftzoo.train("a.csv", n_epochs=1, device="cpu", log_dir="run", **TABLE)


@pytest.mark.parametrize("name", TWINS)
def test_every_flag_is_a_keyword(name, monkeypatch):
    flags = set()

    def note_flags(parser, *_):
        flags.update(action.dest for action in parser._actions if action.option_strings)
        raise SystemExit

    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", note_flags)
    with pytest.raises(SystemExit):
        main([name])
    twin, others = TWINS[name]
    assert flags - {*inspect.signature(twin).parameters, *others} == {"help", "help_all"}


@pytest.mark.usefixtures("no_baselines")
def test_several_files_a_file_of_settings_and_a_dry_run():
    Path("settings.toml").write_text('target = "ill"\nseed = 3\n')
    files, options = ["a.csv", Path("b.csv")], {"config": "settings.toml", "n_workers": 0, "quiet": True}
    study = {"model": "ridge", "algorithms": ["ERM"], "n_trials": 1, "n_seeds": 1}
    shiftzoo.fit(files, dry_run=True, **options), shiftzoo.compare(files, dry_run=True, **study, **options)
    assert not any(Path().glob("*/"))
    fitted = shiftzoo.fit(files, models=["ridge"], **options)
    assert (fitted.summary["found"]["n_rows"], fitted.config["domain"], fitted.config["seed"]) == (100, "file", 3)
    assert set(shiftzoo.compare(tuple(files), **study, **options).results["test_domain"]) == {"a", "b"}
    trained = shiftzoo.train(dataset=files, algorithm="IRM", irm_lambda=5, n_epochs=1, **TABLE)
    assert (trained.config["domain"], 5 in trained.config["hparams"].values()) == ("file", True)


def test_predict_keeps_columns_and_writes_the_commands_file(run, command):
    command("predict run b.csv --keep ward --device cpu")
    for data in ("b.csv", pd.read_csv("b.csv").set_axis(range(50, 0, -1))):
        frame = run.predict(data, keep=["ward"], device="cpu", output="mine.csv", overwrite=True)
        assert frame["ward"].tolist() == pd.read_csv("b.csv")["ward"].tolist()
        assert Path("mine.csv").read_bytes() == Path("predictions.csv").read_bytes()
    with pytest.raises(shiftzoo.UserError, match="exists"):
        run.predict("b.csv", output="mine.csv")
    with pytest.raises(shiftzoo.UserError, match="is the input"):
        run.predict("b.csv", output="b.csv", overwrite=True)


def test_evaluate_and_adapt_take_their_commands_flags(run):
    options = {"output": "found.json", "json": True, "device": "cpu"}
    assert run.evaluate("b.csv", fail_on_drift=True, **options)["score"] == read_json("found.json")["score"]
    with pytest.raises(shiftzoo.UserError, match="exists"):
        run.evaluate("b.csv", overwrite=False, **options)
    with pytest.raises(shiftzoo.RunFailed, match="Drift in: age"):
        run.evaluate(clinic(300, 2).assign(age=99), overwrite=True, fail_on_drift=True, **options)
    assert read_json("found.json")["drifted"] == ["age"]
    assert run.adapt("b.csv", log_dir="new", device="cpu", quiet=True).summary["found"]["n_rows"] == 50


def test_export_takes_its_commands_flags(run, command):
    for format in ("safetensors", "wilds"):
        run.export(format=format), run.export(format=format, overwrite=True)
        ours = {path: path.read_bytes() for path in Path("run/export").glob("[!.]*")}
        command(f"export run --format {format} --overwrite")
        assert {path: path.read_bytes() for path in Path("run/export").glob("[!.]*")} == ours
    with pytest.raises(shiftzoo.UserError, match="exists"):
        run.export("run/export/model.safetensors")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_a_screen_and_help_all_has_the_rest(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    texts = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main([name, flag])
        texts.append(capsys.readouterr().out)
    assert len(texts[0].splitlines()) <= 35
    assert set(re.findall(r"--\w+", texts[0])) <= set(re.findall(r"--\w+", texts[1]))
    if name == "train":
        assert all(f"--{setting} " in texts[1] for setting in SETTINGS)
    if name == "fit":
        assert re.search(r"--test_share X .*\(default: 0\)", texts[1])
        assert "--val_domains" not in texts[1]
