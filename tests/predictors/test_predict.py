"""`shiftzoo predict` and `shiftzoo export`."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open

import shiftzoo
from helpers import (
    assert_same_predictions,
    inputs_of,
    patient_rows,
    read_rows,
    write_image_model,
    write_images,
    write_patients,
    write_reviews,
    write_text_model,
)
from shiftzoo.core.extras import require
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.encoding.images import resized
from shiftzoo.data.io import layout
from shiftzoo.predictors import new_rows
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.export import as_onnx
from shiftzoo.training.settings import gather, with_defaults

HELD_OUT = [row for row in patient_rows() if row["site"] == "D"]
pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--algorithm {name}" for name in ("ERM", "URM", "ARM", "MTL", "JTT", "DiWA", "NoisyStudent", "ERMPlusPlus")),
        "--algorithm IRM --combine EMA DFR --infer_groups xrm",
        "--target age --drop ill --save_best false",
    ],
)
def test_the_test_rows_get_the_runs_own_predictions(flags, patients, train, command):
    train(f"{patients} --n_epochs 3 {flags}")
    Path("patients.csv").unlink()
    columns = ["ward", "dose", "site"] + ["age"] * ("--target" not in flags)
    write_patients("new.csv", [{"extra": "x"} | {name.upper(): row[name] for name in columns} for row in HELD_OUT])
    command("predict run new.csv --output out.csv")
    assert_same_predictions("out.csv")


def test_chunks_and_another_way_of_saving_change_nothing(patients, train, command, monkeypatch):
    train(f"{patients} --n_epochs 2")
    monkeypatch.setattr(layout, "CELLS_AT_ONCE", 35)
    monkeypatch.setattr(new_rows, "ROWS_AT_ONCE", 1)
    lines = [";".join(row.values()).replace(".", ",") for row in HELD_OUT]
    Path("new.csv").write_text("\n".join(["New patients", ";".join(HELD_OUT[0]), *lines]), encoding="utf-16")
    command("predict run new.csv --keep dose")
    assert_same_predictions("predictions.csv")
    assert [(row["row_id"], row["dose"]) for row in read_rows("predictions.csv")] == [
        (str(i), row["dose"].replace(".", ",")) for i, row in enumerate(HELD_OUT)
    ]


def test_a_method_that_adapts_keeps_new_domains_apart(patients, train, command):
    train(f"{patients} --algorithm ARM --n_epochs 2")
    others = [row | {"site": site, "dose": "9"} for row in HELD_OUT[:9] for site in ("A", "F")]
    write_patients("new.csv", [*(row | {"site": "E"} for row in HELD_OUT), *others])
    command("predict run new.csv")
    write_patients("first.csv", read_rows("predictions.csv")[: len(HELD_OUT)])
    assert_same_predictions("first.csv")


def test_names_that_a_spreadsheet_would_run_stay_text(train, command):
    write_patients(
        "t.csv", [row | {"ill": {"yes": "=1+1", "no": "007"}[row["ill"]], "ward": "@x"} for row in patient_rows()]
    )
    train("--dataset t.csv --target ill --n_epochs 10")
    command("predict run t.csv --keep ward")
    assert {(row["ward"], row["prediction"]) for row in read_rows("predictions.csv")} == {
        ("'@x", "'=1+1"),
        ("'@x", "007"),
    }


def test_a_bad_input_loses_nothing(patients, train, command):
    train(f"{patients} --n_epochs 1")
    Path("out.csv").write_text("mine")
    assert "--overwrite" in command("predict run patients.csv --output out.csv", status=2)
    assert "is the input" in command("predict run patients.csv --output patients.csv --overwrite", status=2)
    for rows, words in [
        ([*HELD_OUT, HELD_OUT[0] | {"dose": "high"}], "'dose', line 62: 'high'"),
        ([{"age": 3, "site": "A"}], "needs the columns dose, ward"),
    ]:
        write_patients("new.csv", rows)
        assert words in command("predict run new.csv --output out.csv --overwrite", status=2)
    assert [path.read_text() for path in Path().glob("out*")] == ["mine"]
    assert "no run in" in command("predict nowhere new.csv", status=2)


def test_an_unseen_category_is_pointed_out(patients, train, command):
    train(f"{patients} --n_epochs 1")
    write_patients("new.csv", [HELD_OUT[0] | {"ward": "north"}])
    assert "'ward' has values that training lacked" in command("predict run new.csv")


def test_a_warning_comes_once_and_counts_the_whole_of_a_long_file(patients, train, command):
    train(f"{patients} --model linear")
    rows = pd.read_csv("patients.csv").sample(70_000, replace=True, random_state=0).reset_index(drop=True)
    rows = rows.astype({"age": float})
    rows.loc[::5000, ["ward", "age"]] = ["north", 9000]
    rows.loc[7::10_000, "age"] = np.inf
    rows.loc[69_999, "ward"] = "attic"
    rows.to_csv("new.csv", index=False)
    printed = command("predict run new.csv")
    assert printed.count("far beyond any") == printed.count("training lacked") == printed.count("infinite") == 1
    assert "'ward' has values that training lacked, in 15 of 70,000 rows: north, attic." in printed
    assert "'age' is infinite in 7 rows, first in line 9." in printed
    evaluated = command("evaluate run new.csv")
    assert evaluated.count("infinite") == evaluated.count("'age' is infinite in 7 rows, first in line 9.") == 1


def test_a_spelling_that_changes_part_way_is_named_although_training_had_rare_categories(train, command):
    shops = [f"shop {letter}" for letter in "abcdefghijkl"] * 20 + ["kiosk x", "kiosk y", "kiosk z"]
    rows = pd.DataFrame({"shop": shops, "spent": np.arange(len(shops)) % 12 * 1.5 + 0.25})
    rows.to_csv("shops.csv", index=False)
    train("--dataset shops.csv --target spent --task regression --model ridge --not_ids shop")
    new = rows.head(240).sample(200_000, replace=True, random_state=0).reset_index(drop=True)
    new.loc[110_000:, "shop"] = new["shop"].str.replace("shop", "store")
    new.assign(note="a long remark, so that the file has several chunks").to_csv("new.csv", index=False)
    (warning,) = [line for line in command("predict run new.csv").splitlines() if "training lacked" in line]
    assert "in 90,000 of 200,000 rows: store " in warning
    assert " and others." in warning


def test_among_several_files_a_warning_names_its_own(patients, train, command):
    train(f"{patients} --model linear")
    rows = pd.read_csv("patients.csv").head(20)
    Path("new").mkdir()
    rows.to_csv("new/a.csv", index=False)
    rows.assign(ward="attic").to_csv("new/b.csv", index=False)
    (warning,) = [line for line in command("predict run new").splitlines() if "training lacked" in line]
    assert "b.csv has values that training lacked, in 20 of 20 rows: attic." in warning


def test_a_plugin_that_predicts_from_counts_works_and_one_that_has_changed_is_refused(patients, train, command):
    source = """
from shiftzoo.algorithms import ERM
class Adjusted(ERM):
    def process_batch(self, batch):
        results = super().process_batch(batch)
        return results | {"y_pred": results["y_pred"] - self.context.class_counts() / 10}
"""
    Path("mine.py").write_text(source)
    train(f"{patients} --plugin mine.py --algorithm Adjusted --n_epochs 1")
    write_patients("new.csv", HELD_OUT)
    command("predict run new.csv --device cpu")
    assert_same_predictions("predictions.csv")

    from shiftzoo.algorithms.base.registry import _import_plugin

    Path("mine.py").write_text(source.replace("/ 10", "/ 1000"))
    _import_plugin.cache_clear()
    assert "no longer gives" in command("predict run new.csv --overwrite --device cpu", status=2)


def inputs_of_test_rows():
    config = with_defaults(gather({}, Path("run/config.json")))
    rows = resized(config, load_dataset(config).splits["test"])
    return inputs_of(rows)


def test_an_array_for_a_run_on_arrays(train, command):
    train("--n_epochs 1")
    np.save("digits.npy", inputs_of_test_rows())
    command("predict run digits.npy")
    assert_same_predictions("predictions.csv")
    np.save("flat.npy", np.zeros((3, 128)))
    assert "(2, 8, 8)" in command("predict run flat.npy --overwrite", status=2)


@pytest.mark.parametrize("kind", ["table", "regression", "frozen images", "text"])
def test_onnxruntime_gives_the_runs_predictions(kind, patients, train, command):
    if kind == "frozen images":
        write_images(), write_image_model()
    if kind == "text":
        write_reviews(), write_text_model()
    flags = {
        "table": f"{patients} --algorithm URM --combine EMA --model_kwargs batch_norm=true dropout=0.5",
        "regression": f"{patients} --target age",
        "frozen images": "--dataset pictures --model tiny_dino --freeze_featurizer",
        "text": "--dataset reviews.csv --target mood --drop shop --model tiny_bert --max_token_length 16",
    }[kind]
    train(f"{flags} --n_epochs 1 --n_threads 1")
    command("export run --format onnx")
    session = require("onnxruntime", "onnx", "This test").InferenceSession("run/export/model.onnx")
    (outputs,) = session.run(None, {"inputs": inputs_of_test_rows().numpy()})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["shiftzoo"])["classes"]
    columns = [f"prob_{name}" for name in classes] if classes else ["prediction"]
    expected = [[float(row[name]) for name in columns] for row in read_rows("run/test_pred.csv")]
    np.testing.assert_allclose(outputs.reshape(len(outputs), -1), expected, rtol=1e-4, atol=1e-5)


def test_safetensors_load_into_a_plain_network(patients, train, command):
    train(f"{patients} --model linear --combine SWAD --n_epochs 2")
    command("export run --format safetensors --output weights.safetensors")
    with safe_open("weights.safetensors", "pt") as file:
        weight, bias = file.get_tensor("classifier.weight"), file.get_tensor("classifier.bias")
        assert json.loads(file.metadata()["shiftzoo"])["classes"] == ["no", "yes"]
    expected = [float(row["prob_yes"]) for row in read_rows("run/test_pred.csv")]
    assert (inputs_of_test_rows() @ weight.T + bias).softmax(1)[:, 1].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_method_that_needs_more_than_its_network_is_not_exported(patients, train, command):
    train(f"{patients} --algorithm MTL --n_epochs 1")
    assert "more than its network" in command("export run --format onnx", status=2)


def test_a_value_in_another_unit_is_pointed_out(patients, train, command):
    train(f"{patients} --n_epochs 1")
    assert "Warning" not in command("predict run patients.csv --output same.csv")
    write_patients("new.csv", [row | {"dose": "900"} for row in patient_rows(3)])
    assert "such as '900'. Check their unit" in command("predict run new.csv --output found.csv")


def test_a_spike_is_no_other_unit(train, command):
    rows = patient_rows(2000)
    rows[:3] = [row | {"dose": "900"} for row in rows[:3]]
    write_patients("spiky.csv", rows)
    train("--dataset spiky.csv --target ill --model ridge")
    assert "Warning" not in command("predict run spiky.csv --output same.csv")
    write_patients("new.csv", [rows[0] | {"dose": "9000"}, *rows[3:]])
    said = command("predict run new.csv --output found.csv")
    assert ("in 1 of 1,998 rows, such as '9000'" in said, "unit" in said) == (True, False)


def test_weights_past_what_an_onnx_file_holds_are_refused(patients, train):
    train(f"{patients} --n_epochs 1")
    predictor = Predictor.load(Path("run"), "cpu")
    predictor.model.register_buffer("wide", torch.zeros(1).expand(23_500, 23_500))
    with pytest.raises(shiftzoo.UserError, match=r"2\.06 GiB.*safetensors"):
        as_onnx(predictor)


def test_on_windows_the_leaderboards_files_are_archived(patients, train, command, monkeypatch):
    train(f"{patients} --n_epochs 1")
    command("export run --format wilds --output plain")
    monkeypatch.setattr("platform.system", lambda: "Windows")
    for _ in range(2):
        command("export run --format wilds --output archived --overwrite")
    (path,) = Path("archived").iterdir()
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert ":" not in path.name
    assert files == {path.name: path.read_bytes() for path in Path("plain").iterdir()}


@pytest.mark.filterwarnings("error")
def test_a_runs_predictions_are_read_exactly_and_without_a_warning(patients, train):
    train(f"{patients} --n_epochs 1")
    written = [float(row["prob_yes"]) for row in read_rows("run/train_pred.csv")]
    assert shiftzoo.load_run("run").predictions("train")["prob_yes"].tolist() == written
