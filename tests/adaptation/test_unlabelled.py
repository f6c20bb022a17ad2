"""`adapted_without_labels`, on runs that are loaded from their folders."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import shiftzoo
from helpers import TEST_TIME
from shiftzoo.adaptation.unlabelled import adapted_without_labels
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.data.io.files import frame_table
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.blend import BlendPredictor
from shiftzoo.predictors.wrapper import WrapperPredictor
from shiftzoo.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def sample(n, share=0.5, offset=0.0, seed=0):
    """`a` is normal about -1 or 1, so the log-odds are 2 a plus those of `share`. The rows are sorted by class."""
    rng, y = np.random.default_rng(seed), (np.arange(n) < share * n).astype(int)
    return pd.DataFrame({"a": rng.normal(size=n) + 2 * y - 1 + offset, "b": rng.normal(size=n), "y": y})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("runs"), sample(1500)
    network = {"n_epochs": 4, "lr": 0.01, "device": "cpu", "model_kwargs": {"batch_norm": True, "width": 8}}
    kinds = {"mlp": network, "ridge": {"model": "ridge"}, "boosting": {"model": "boosting"}}
    for name, settings in (kinds | {"number": {"model": "ridge", "target": "b"}}).items():
        shiftzoo.train(frame, **{"target": "y"} | settings, log_dir=folder / name, quiet=True)
    return folder


def load(runs, name):
    if name != "blend":
        return Predictor.load(runs / name, "cpu")
    members = {it: (0.5, load(runs, it)) for it in ("mlp", "boosting")}
    return BlendPredictor.of(members["mlp"][1].settings, members["mlp"][1].schema, members)


def predicted(predictor, frame):
    return predictor.predict(frame_table(frame)).values


def adapt(predictor, frame, name, **hparams):
    source = sample(4000, seed=1)
    held_out = Outcomes(readout_of(predictor.dataset), predicted(predictor, source), source.y.values, np.ones(4000))
    rows = predictor.encoder.encode(frame_table(frame.drop(columns="y")))
    return adapted_without_labels(predictor, held_out, rows, name, hparams)


@pytest.mark.parametrize("name", ["BBSE", "EM"])
@pytest.mark.parametrize("kind", ["mlp", "boosting", "blend"])
def test_a_known_label_shift_is_recovered(kind, name, runs):
    predictor, new = load(runs, kind), sample(4000, share=0.8, seed=2)
    adapted, report = adapt(predictor, new, name)
    before, after, bayes = predicted(predictor, new)[:, 1], predicted(adapted, new)[:, 1], expit(2 * new.a + np.log(4))
    assert report["method"] == {"EM": "LabelShiftEM"}.get(name, name)
    assert before.mean() < 0.7
    assert after.mean() == pytest.approx(0.8, abs=0.03)
    assert np.abs(after - bayes).mean() < np.abs(before - bayes).mean() / 2


def test_norm_undoes_an_offset_in_the_inputs(runs):
    predictor, new = load(runs, "mlp"), sample(1000, offset=2.0, seed=2)
    adapted, _ = adapt(predictor, new, "norm")
    before, after = ((predicted(it, new).argmax(1) == new.y).mean() for it in (predictor, adapted))
    assert before < 0.65
    assert after == pytest.approx(0.841, abs=0.03)  # the best possible


@pytest.mark.parametrize("name", TEST_TIME)
def test_the_result_saves_and_loads_and_leaves_the_original(name, runs, tmp_path):
    predictor, new = load(runs, "mlp"), sample(203, share=0.6, offset=0.2, seed=2)
    before = predicted(predictor, new)
    adapted, report = adapt(predictor, new, name)
    after = predicted(adapted, new)
    assert isinstance(adapted, WrapperPredictor)
    assert json.loads(json.dumps(report)) == report
    assert not report["undone"]
    assert f"for {(before.argmax(1) != after.argmax(1)).sum()} of 203 rows" in report["sentences"][-1]
    assert np.abs(after - before).max() > 0.01
    np.testing.assert_array_equal(predicted(predictor, new), before)

    shutil.copytree(runs / "mlp", tmp_path / "new")
    folder = RunFolder(tmp_path / "new")
    folder.save(folder.best, adapted.state)
    folder.save(folder.schema, adapted.schema | {"kind": adapted.kind})
    loaded = Predictor.load(tmp_path / "new", "cpu")
    np.testing.assert_array_equal(predicted(loaded, new), after)
    np.testing.assert_array_equal(predicted(pickle.loads(pickle.dumps(adapted)), new), after)
    own = [it for key, it in (loaded.state | loaded.state.get("weights", {})).items() if isinstance(it, torch.Tensor)]
    assert sum(it.numel() for it in own) < len(new) / 2
    loaded.use_float64()
    np.testing.assert_allclose(predicted(loaded, new), after, atol=1e-5)
    if name != "LAME":
        np.testing.assert_allclose(predicted(loaded, new[7:8]), predicted(loaded, new)[7:8], atol=1e-12)


def test_lame_suits_trees_and_leaves_a_few_rows_alone(runs):
    predictor, new = load(runs, "boosting"), sample(200, seed=2)
    adapted, _ = adapt(predictor, new, "LAME", k="3")
    assert np.abs(predicted(adapted, new) - predicted(predictor, new)).max() > 0.1
    with pytest.warns(ShiftzooWarning, match="needs 10 rows and got 3"):
        np.testing.assert_array_equal(predicted(adapted, new[:3]), predicted(predictor, new[:3]))


def test_adaptations_stack(runs):
    predictor, new = load(runs, "mlp"), sample(200, offset=1.0, seed=2)
    normed, _ = adapt(predictor, new, "Norm")
    still, _ = adapt(normed, new, "Tent", lr="0")
    np.testing.assert_allclose(predicted(still, new), predicted(normed, new), atol=1e-6)
    templates, _ = adapt(normed, new, "T3A")
    assert torch.equal(templates.model.featurizer[2].running_mean, normed.model.featurizer[2].running_mean)
    reweighted, _ = adapt(normed, new, "BBSE")
    with pytest.raises(UserError, match="Apply Tent to the run that this one was made from"):
        adapt(reweighted, new, "Tent")


def test_a_collapse_gives_back_the_original(runs):
    predictor = load(runs, "ridge")
    adapted, report = adapt(predictor, sample(500, offset=2.0, seed=2), "EM")
    assert adapted is predictor
    assert report["undone"]
    assert "collapsed to the class '1'" in report["sentences"][0]


def test_hyperparameters_are_converted(runs):
    _, report = adapt(load(runs, "mlp"), sample(40), "tent", lr="1e-2", batch_size="20", passes="2")
    assert report["hparams"] == {"adapt_lr": 0.01, "adapt_batch_size": 20, "passes": 2, "adapt_optimizer": "Adam"}
    assert "in 4 steps" in report["sentences"][0]
    _, report = adapt(load(runs, "mlp"), sample(40), "SAR", fixed_layers="head,featurizer.5")
    assert "moved 16 scales and shifts" in report["sentences"][0]


@pytest.mark.parametrize(
    ("kind", "name", "hparams", "n_rows", "words"),
    [
        ("mlp", "Tnet", {}, 20, "Did you mean 'Tent'"),
        ("mlp", "groupDRO", {}, 20, "not a method that adapts a run without labels"),
        ("mlp", "Tent", {"lr": "fast"}, 20, "'lr' must be"),
        ("mlp", "Tent", {"pases": "2"}, 20, "Did you mean 'passes'"),
        ("mlp", "Tent", {}, 9, "needs 10 new rows or more, and got 9"),
        ("mlp", "BBSE", {}, 20, "held-out source rows, and this run has none"),
        ("boosting", "Norm", {}, 20, "Use BBSE, LabelShiftEM or LAME"),
        ("number", "LAME", {}, 20, "only for classification"),
    ],
)
def test_refusals(kind, name, hparams, n_rows, words, runs):
    predictor = load(runs, kind)
    with pytest.raises(UserError, match=words):
        adapted_without_labels(predictor, None, predictor.encoder.encode(frame_table(sample(n_rows))), name, hparams)
