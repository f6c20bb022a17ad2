"""An ONNX export takes raw columns, and gives what `predict` gives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftzoo
from helpers import inputs_of
from shiftzoo.core.errors import ShiftzooWarning
from shiftzoo.core.extras import require
from shiftzoo.data.io.files import frame_table
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.blend import BlendPredictor
from shiftzoo.predictors.export import as_onnx
from shiftzoo.predictors.linear import LinearPredictor
from shiftzoo.runs.settings import lasting_settings

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")

TOWNS = ["McAllen", "ÅRHUS", "İzmir", "Straße  Nord", " Padded ", "St. Ives.", "東京", "NA", None]
OPTIONS = {
    "constant": {},
    "ridge": {},
    "forest": {"model_kwargs": {"n_estimators": 5}},
    "boosting": {"model_kwargs": {"n_estimators": 10}},
    "mlp": {"n_epochs": 1},
    "tabm": {"n_epochs": 1},
}


def table(n_rows=800, seed=0):
    """Columns of every kind, each of which the target `y` depends on."""
    rng = np.random.default_rng(seed)
    town, shop, ward, days = (rng.integers(n, size=n_rows) for n in (len(TOWNS), 40, 4, 3000))
    dose, age, pair = rng.normal(size=n_rows), rng.integers(20, 30, n_rows), rng.normal(size=(n_rows, 2))
    y = dose + age / 3 + town % 3 + 2 * (shop % 2) + ward % 2 + (days % 28 < 8) + pair[:, 1] + (town > 6)
    frame = pd.DataFrame({"dose": dose, "age": age, "pair": list(pair), "same": 1.0, "y": y})
    frame["town"], frame["shop"] = np.array(TOWNS, object)[town], [f"Shop {it}" for it in shop]
    frame["ward"], frame["smokes"] = pd.Categorical(np.array([1, 2, 3.5, 4])[ward]), pd.Categorical(dose > 0)
    frame["day"] = pd.Timestamp("2019-01-01") + pd.to_timedelta(days * 6, "h")
    for name in ("dose", "pair", "ward", "day"):
        frame[name] = frame[name].where(rng.random(n_rows) > 0.1, None)
    return frame


def new_rows():
    """The training rows, and others with what those lacked."""
    odd = table(60, 1).astype({"age": float})
    odd.loc[:9, ["town", "shop"]] = "never seen"
    odd.loc[10:19, ["age", "same", "shop"]] = [np.nan, 7.0, None]
    odd.loc[20:24, "dose"] = [1e9, -1e12, np.inf, 40, -np.inf]
    odd.loc[25:27, "day"] = pd.to_datetime(["1970-01-01", "1900-05-05", "2200-01-01"])
    return pd.concat([table().astype({"age": float}), odd], ignore_index=True).drop(columns="y")


def trained(model, n_classes=None, frame=None, **settings):
    frame = table() if frame is None else frame
    if n_classes:
        frame = frame.assign(y=pd.qcut(frame["y"], n_classes, labels=["low", "mid", "top"][:n_classes]))
    shiftzoo.train(frame, target="y", model=model, log_dir=model, quiet=True, **OPTIONS[model] | settings)
    return Predictor.load(Path(model), "cpu")


def blended(members, **schema):
    shares = np.arange(1, len(members) + 1) / sum(range(len(members) + 1))
    entries = [
        {"name": it.config.model, "weight": share, "kind": it.kind, "settings": lasting_settings(it.config)}
        | {"schema": it.schema, "state": it.state}
        for it, share in zip(members, shares, strict=True)
    ]
    return BlendPredictor(entries[0]["settings"], members[0].schema | schema, {"members": entries})


def session_of(model):
    return require("onnxruntime", "onnx", "This test").InferenceSession(model)


def raw(frame):
    """A frame's columns in the forms that the manual names."""

    def values(column):
        if column.name == "pair":
            return np.stack([np.full(2, np.nan) if it is None else it for it in column])
        if column.dtype.kind == "M":
            return ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        if column.dtype.kind in "fi":
            return column.to_numpy(float)
        return np.array(["" if pd.isna(it) else str(it) for it in column])

    return {name: values(column) for name, column in frame.items()}


def assert_matches(predictor, frame, atol=2e-6):
    session = session_of(as_onnx(predictor))
    expected = predictor.predict(frame_table(frame, predictor.config))
    values, *decided = session.run(None, raw(frame))
    np.testing.assert_allclose(values, expected.values, rtol=1e-5, atol=atol)
    if decided:
        weighted = expected.values * (predictor.dataset.decision_weights or 1)
        is_clear = np.diff(np.sort(weighted))[:, -1] > 1e-5
        assert list(decided[0][is_clear]) == [predictor.classes[it] for it in weighted.argmax(1)[is_clear]]
    return session


@pytest.mark.parametrize("n_classes", [2, 3, None])
def test_linear_models_trees_and_their_blend_match_predict(n_classes):
    members = [trained(model, n_classes) for model in ("constant", "ridge", "forest", "boosting")]
    blend = blended(members, decision_weights=n_classes and [1.0, 3.0, 0.5][:n_classes])
    for predictor in (*members, blend):
        session = assert_matches(predictor, new_rows())
    assert [it.name for it in session.get_outputs()] == ["probabilities"] * bool(n_classes) + ["prediction"]
    gaps = new_rows().iloc[:1].assign(town=None, shop=None)
    np.testing.assert_allclose(session.run(None, raw(gaps))[0], blend.predict(frame_table(gaps)).values, atol=2e-6)


def test_a_blend_with_a_network_matches_predict():
    assert_matches(blended([trained(model, 3) for model in ("boosting", "mlp")]), new_rows(), atol=1e-4)


def test_a_network_takes_every_column_or_else_its_encoded_inputs():
    frame = new_rows().rename(columns={"age": "inputs"})
    predictor = trained("mlp", frame=table().rename(columns={"age": "inputs"}))
    session, expected = session_of(as_onnx(predictor)), predictor.predict(frame_table(frame)).values
    columns = raw(frame.rename(columns={"inputs": "inputs_"}))
    encoded = inputs_of(predictor.encoder.encode(frame_table(frame))).numpy()
    for given in (columns, {session.get_inputs()[0].name: encoded}):
        (found,) = session.run(None, given)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["shiftzoo.columns"])["inputs"] == "inputs_"
    del columns["town"]
    with pytest.raises(Exception, match="needs the column town"):
        session.run(None, columns)


def test_other_spellings_are_read_as_predict_reads_them():
    frame = table().assign(code=np.tile(["007", "12", "030", "5"], 200), ill=np.tile(["Yes", "no"], 400))
    spelled = {
        "town": ["mcallen", "MCALLEN", " McAllen", "århus", "Århus", "st. ives", "n/a", "NULL"],
        "code": ["7", "7.0", "007", "12.0", "12.00", "30", "5", "6"],
        "ill": ["YES", "y", "True", "1", "0", "false", "N", "maybe"],
    }
    assert_matches(trained("ridge", frame=frame), frame.drop(columns="y").iloc[:8].assign(**spelled))


@pytest.mark.parametrize("model", ["ridge", "boosting"])
def test_any_spacing_and_the_case_of_any_letter_are_read_as_predict_reads_them(model):
    towns = [
        "McAllen\t",
        "\u00a0McAllen",
        "åRHUS",
        "A\u030arhus",
        "STRASSE\tnord",
        "straße\u00a0Nord",
        "ST. IVES",
        "東京 ",
    ]
    predictor, rows = trained(model), table().drop(columns="y").iloc[:8]
    assert_matches(predictor, rows.assign(town=towns))
    clean = ["McAllen", "McAllen", "ÅRHUS", "ÅRHUS", "Straße  Nord", "Straße  Nord", "St. Ives.", "東京"]
    found, expected = (predictor.predict(frame_table(rows.assign(town=names))).values for names in (towns, clean))
    np.testing.assert_array_equal(found, expected)


def test_typographic_marks_are_read_as_predict_reads_them():
    frame = table().replace({"town": {"McAllen": "Val-d\u2019Oise"}})
    towns = ["Val-d'Oise", "Val\u2013d'Oise", "val\u2013d\u2019oise", "Val d'Oise"]
    assert_matches(trained("ridge", frame=frame), frame.drop(columns="y").iloc[:4].assign(town=towns))


@pytest.mark.parametrize("model", ["ridge", "boosting", "mlp"])
def test_codes_for_gaps_are_read_as_predict_reads_them(model):
    frame = table()
    frame.loc[::9, "dose"], frame.loc[::9, "y"] = -999, 30
    rows = frame.drop(columns="y").iloc[:12].astype({"age": float})
    rows.loc[1:3, ["dose", "age"]] = [[np.nan, 9999], [-9999, -999], [-998, 999]]
    assert_matches(trained(model, frame=frame), rows, atol=1e-4)


@pytest.mark.parametrize("settings", [{"impute": "em"}, {"match_case": True}, {"missing_values": ["25", "McAllen"]}])
def test_the_settings_of_the_encoding_are_followed(settings):
    assert_matches(trained("ridge", **settings), new_rows(), atol=1e-4)


@pytest.mark.parametrize("model", ["forest", "boosting"])
def test_a_row_on_a_threshold_goes_the_same_way(model):
    x = np.random.default_rng(0).integers(8, size=(300, 1)).astype(np.float32) / 8
    shiftzoo.train(x, np.sin(9 * x[:, 0]), model=model, task="regression", log_dir="run", quiet=True, **OPTIONS[model])
    predictor, middles = Predictor.load(Path("run")), np.arange(16, dtype=np.float32)[:, None] / 16
    rows = np.concatenate([middles, np.nextafter(middles, 9), np.nextafter(middles, -9)])
    (found,) = session_of(as_onnx(predictor)).run(None, {"inputs": rows})
    np.testing.assert_allclose(found, predictor.predict(rows).values, atol=1e-6)


def test_a_class_that_training_lacked_keeps_its_place():
    frame = table().assign(site=np.repeat(list("ABCD"), 200))
    frame["y"] = np.where(frame["site"] == "D", "a", np.where(frame["y"] > 11, "b", "c"))
    assert_matches(trained("boosting", frame=frame, domain="site", test_domains=["D"]), new_rows())


def test_the_command_replaces_its_own_export(command):
    trained("ridge", 2, table().rename(columns={"age": "prediction"}))
    for _ in range(2):
        command("export ridge --format onnx --output model.onnx --overwrite")
    require("onnx", "onnx", "This test").checker.check_model("model.onnx", full_check=True)
    assert "prediction_" in [it.name for it in session_of("model.onnx").get_inputs()]
    assert "Use onnx" in command("export ridge --format safetensors", status=2)


def test_words_are_refused_unless_a_network_can_take_them_encoded():
    frame = table(100)[["dose", "shop", "y"]]
    with pytest.raises(shiftzoo.UserError, match="text of shop into words"):
        as_onnx(trained("ridge", frame=frame, text=["shop"]))
    network = trained("mlp", frame=frame, text=["shop"])
    with pytest.warns(ShiftzooWarning, match="only the encoded `inputs`"):
        assert [it.name for it in session_of(as_onnx(network)).get_inputs()] == ["inputs"]


def test_a_member_of_another_kind_is_named():
    class Squared(LinearPredictor):
        def forward(self, x):
            return super().forward(x) ** 2

    ridge = trained("ridge")
    with pytest.raises(shiftzoo.UserError, match="member 'ridge' is none of them"):
        as_onnx(blended([Squared(lasting_settings(ridge.config), ridge.schema, ridge.state)]))
