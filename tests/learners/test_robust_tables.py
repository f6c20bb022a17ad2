"""JTT, groupDRO and anchors on models that are not networks, and refits that read no validation rows."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime

from helpers import build
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.data.dataset import Dataset, TargetScale
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.learners.anchor_boosting import AnchorLoss
from shiftzoo.learners.arrays import Arrays
from shiftzoo.learners.catalog import learner_for
from shiftzoo.learners.forest import Forest

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
SPLITS = {"train": np.arange(600), "val": np.arange(600, 900), "test": np.arange(900, 1200)}


def dataset_of(x, y, site, **more):
    fields, x = {"site": list("ABCD")}, torch.tensor(x, dtype=torch.float32)
    if y.dtype.kind == "f":
        scale = TargetScale.fit(y, SPLITS["train"])
        y, metadata, more = scale.normalized(), site[:, None], more | {"target_scale": scale}
    else:
        y, metadata, fields = torch.tensor(y), np.c_[site, y], fields | {"y": list("abc"[: y.max() + 1])}
    description = {"fields": fields, "domain_fields": ["site"], "cell_fields": list(fields)}
    return Dataset.from_rows(*as_arrays([x, y, metadata]), SPLITS, **description, **more)


def confounded(n_classes=None, **more):
    """The site moves x, and a hidden cause moves both x and y. The test site moves x further than any other."""
    rng = np.random.default_rng(0)
    site = np.where(np.arange(1200) < 900, rng.integers(3, size=1200), 3)
    hidden = rng.normal(size=1200)
    x = np.array([-1, 0, 1, 3])[site] + hidden + 0.3 * rng.normal(size=1200)
    y = 2 * hidden + 0.3 * rng.normal(size=1200)
    y = y if n_classes is None else np.digitize(y, [-0.5, 1][-(n_classes - 1) :])
    return dataset_of(np.c_[x, rng.normal(size=1200)], y, site, **more)


def learner(model, algorithm="ERM", **settings):
    return learner_for({"dataset": FROM_PYTHON, "model": model, "algorithm": algorithm, **settings})


def outputs(model, dataset, algorithm="ERM", **settings):
    return torch.from_numpy(
        learner(model, algorithm, **settings).fit(dataset).predictor.outputs(dataset.splits["test"])
    )


@pytest.mark.parametrize("most_direct", [0, 10])
@pytest.mark.parametrize("gamma", [1, 7])
def test_anchor_regression_is_least_squares_on_the_transformed_rows(gamma, most_direct, monkeypatch):
    monkeypatch.setattr("shiftzoo.learners.ridge.MOST_DIRECT", most_direct)
    counts = np.random.default_rng(1).integers(3, size=1200)
    dataset = confounded(weights=counts.astype(float))
    train = dataset.splits["train"].take(np.arange(600).repeat(counts[:600]))
    both, anchors = np.c_[train.x, train.y].astype(float), np.eye(3)[train.metadata[:, 0]]
    moved = both - both.mean(0)
    moved += (gamma**0.5 - 1) * anchors @ np.linalg.lstsq(anchors, moved)[0]
    x, y, l2 = moved[:, :2], moved[:, 2], 5 * counts[:600][counts[:600] > 0].mean()
    slopes = np.linalg.solve(x.T @ x + l2 * np.eye(2), x.T @ y)
    expected = (dataset.splits["test"].x - both.mean(0)[:2]) @ slopes + both.mean(0)[2]
    ours = outputs("ridge", dataset, "Anchor", hparams={"gamma": gamma}, model_kwargs={"l2": 5})
    np.testing.assert_allclose(ours.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "n_classes"), [("ridge", None), ("boosting", None), ("boosting", 2), ("boosting", 3)]
)
def test_anchors_are_the_plain_model_at_one_and_help_under_a_stronger_shift(model, n_classes):
    dataset = confounded(n_classes)
    options = {"n_estimators": 40, "early_stopping": False, "max_leaf_nodes": 4} if model == "boosting" else {}
    plain = outputs(model, dataset, model_kwargs=options)
    one, thirty = (outputs(model, dataset, "Anchor", hparams={"gamma": it}, model_kwargs=options) for it in (1, 30))
    np.testing.assert_allclose(one, plain, atol=1e-4)
    loss = torch.nn.functional.cross_entropy if n_classes else torch.nn.functional.mse_loss
    assert loss(thirty, tensors_of(dataset.splits["test"]).y) < 0.7 * loss(plain, tensors_of(dataset.splits["test"]).y)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_anchor_boostings_gradient_is_that_of_its_objective(n_classes):
    rng = np.random.default_rng(0)
    y = np.arange(12) % n_classes if n_classes else rng.normal(size=12)
    rows = Arrays(None, y, rng.uniform(0.5, 2, 12), n_classes, groups=rng.integers(3, size=12))
    loss, scores = AnchorLoss(rows, 5, 0.1), rng.normal(size=(12, 3) if n_classes == 3 else 12)
    numeric = approx_fprime(scores.ravel(), lambda it: loss.value(it.reshape(scores.shape))[1] * rows.weights.sum())
    np.testing.assert_allclose(loss.derivatives(scores)[0].ravel(), numeric, atol=1e-5)


@pytest.mark.parametrize("n_values", [1, 3])
def test_anchor_boosting_of_inputs_that_say_nothing_is_the_constant(n_values):
    y = np.arange(1200) % 4 // 3
    dataset = dataset_of(np.c_[np.arange(1200) % n_values], y, np.arange(1200) % 3)
    np.testing.assert_allclose(outputs("boosting", dataset, "Anchor").softmax(1)[:, 1], 0.25, atol=1e-6)


@pytest.mark.parametrize("classifies", [False, True])
def test_a_networks_anchor_penalty_is_the_projected_residual(classifies):
    algorithm, rng = build("Anchor", hparams={"gamma": 4}), torch.Generator().manual_seed(0)
    g, y_pred = torch.tensor([0, 0, 0, 1, 1]), torch.randn(5, 1 + classifies, generator=rng)
    y = torch.tensor([0, 1, 1, 0, 1]) if classifies else torch.randn(5, 1, generator=rng)
    algorithm.mean_loss = lambda results: 0.5
    r = y_pred.softmax(1)[:, 1] - y if classifies else (y_pred - y).ravel()
    expected = 0.5 + 3 * (3 * r[:3].mean() ** 2 + 2 * r[3:].mean() ** 2) / 5
    assert algorithm.objective({"g": g, "y_true": y, "y_pred": y_pred}).item() == pytest.approx(expected.item())


def test_jtt_multiplies_the_weights_of_a_first_fits_mistakes():
    y, own = np.arange(1200) % 4 // 3, 1.0 + np.arange(1200) % 2
    dataset = dataset_of(np.zeros((1200, 1)), y, y, weights=own)
    shares = outputs("constant", dataset, "JTT", hparams={"upweight": 7}).softmax(1)[0]
    np.testing.assert_allclose(shares, np.array([1 + 2 + 1, 7 * 2]) / 18)


def test_jtt_finds_mistakes_for_a_forest_that_has_none_on_its_own_rows(monkeypatch):
    seen, fit = [], Forest.fit_arrays
    monkeypatch.setattr(Forest, "fit_arrays", lambda self, train, val: seen.append(train) or fit(self, train, val))
    rng = np.random.default_rng(0)
    y = np.r_[2, rng.integers(2, size=1199)]  # with a class of one row
    dataset = dataset_of(rng.normal(size=(1200, 2)), y, y)
    outputs("extra_trees", dataset, "JTT", model_kwargs={"n_estimators": 5, "min_samples_leaf": 1})
    assert (seen[-1].weights > 1).mean() == pytest.approx(0.5, abs=0.08)
    assert seen[-1].weights.max() / seen[-1].weights.min() == pytest.approx(3)


def test_group_dro_keeps_the_round_whose_worst_group_is_best():
    site = np.arange(1200) % 3
    dataset = dataset_of(np.zeros((1200, 1)), np.array([0.0, 1.0, 5.0])[site], site)
    targets, q, rounds = dataset.splits["train"].y[:3, 0].astype(float), np.ones(3) / 3, []
    for _ in range(8):
        errors = (q @ targets - targets) ** 2
        rounds.append((errors.max(), q @ targets, 3 * q))
        q = q * np.exp(0.4 * errors) / (q @ np.exp(0.4 * errors))
    worst, mean, weights = min(rounds, key=lambda it: it[0])
    predictor = learner("constant", "groupDRO", hparams={"eta": 0.002}).fit(dataset).predictor
    assert worst < 0.8 * rounds[0][0]
    assert predictor.learned["bias"] == pytest.approx([mean])
    assert predictor.state["found"]["group_weights"] == pytest.approx([*weights, 0])


def test_fixed_group_weights_act_on_a_network_too():
    n_groups = build("groupDRO").grouper.n_groups
    algorithm = build("groupDRO", hparams={"eta": 0, "weights": [3, *[1] * (n_groups - 1)]})
    assert (algorithm.log_q[0] - algorithm.log_q[1]).exp().item() == pytest.approx(3)


@pytest.mark.parametrize("algorithm", ["ERM", "JTT", "groupDRO", "Anchor"])
def test_a_refit_repeats_the_fit_without_its_validation_rows(algorithm):
    dataset, first = confounded(2), learner("boosting", algorithm, model_kwargs={"max_leaf_nodes": 3})
    predictor, test, val = first.fit(dataset).predictor, dataset.splits["test"], dataset.splits["val"]
    settings = first.settings | first.refit_settings([{"found": predictor.state["found"]}], 1.0)
    spoilt = dataclasses.replace(val, x=-val.x, y=1 - val.y)
    other = dataclasses.replace(dataset, splits=dataset.splits | {"val": spoilt, "ood_val": spoilt})
    refits = [learner_for(settings).fit(it).predictor.outputs(test) for it in (dataset, other)]
    np.testing.assert_array_equal(*refits)
    if algorithm != "JTT":  # whose first fits had lengths of their own
        np.testing.assert_allclose(refits[0], predictor.outputs(test), atol=1e-6)


def test_a_refit_takes_the_median_length_and_the_mean_weights():
    found = [(10, [2, 0, 0]), (20, [1, 0.5, 0]), (90, [3, 1.1, 0])]
    summaries = [{"found": {"rounds": rounds, "group_weights": weights}} for rounds, weights in found]
    settings = learner("boosting", "groupDRO").refit_settings(summaries, 4.0)
    assert settings["model_kwargs"]["n_estimators"] == 40
    assert settings["hparams"]["weights"] == pytest.approx([2, 0.8, 1])
    assert learner("ridge").refit_settings([{}], 2.0) == {}


def test_a_search_draws_the_hyperparameters_that_act():
    dataset = confounded(2)
    for algorithm, name in (("JTT", "upweight"), ("groupDRO", "eta"), ("Anchor", "gamma")):
        trials = [learner("boosting", algorithm).draw(trial, 0, dataset) for trial in range(3)]
        assert "hparams" not in trials[0]
        assert trials[1]["hparams"].keys() == {name}
        assert trials[1]["hparams"] != trials[2]["hparams"]
        assert learner("boosting", algorithm, hparams={name: 2}).draw(1, 0, dataset)["hparams"] == {name: 2}
    assert learner("boosting").short_list(dataset) == ["groupDRO", "Anchor"]
    assert learner("ridge").short_list(dataset) == ["groupDRO"]


@pytest.mark.parametrize(
    ("model", "algorithm", "hparams", "words"),
    [
        ("forest", "JTT", {"first_stage_fraction": 0.3}, "acts only on a network"),
        ("forest", "Anchor", {}, "With it, use CBLoss"),
        ("forest", "Anchor", {}, "Anchor needs boosting, ridge or a network.* use --model boosting"),
        ("ridge", "Anchor", {}, "no Anchor for classification"),
        ("ridge", "groupDRO", {"weights": [1, 2]}, "only with eta=0"),
        ("ridge", "groupDRO", {"eta": 0, "weights": [1, 2]}, "each of the 8 groups"),
        ("ridge", "groupDRO", {"eta": 0, "adjustment": 1}, "does not act"),
    ],
)
def test_what_would_not_act_is_refused(model, algorithm, hparams, words):
    with pytest.raises(UserError, match=words):
        outputs(model, confounded(2), algorithm, hparams=hparams)


def test_group_dro_needs_validation_rows_of_the_training_groups():
    dataset = confounded()
    elsewhere = dataclasses.replace(dataset, splits=dataset.splits | {"val": dataset.splits["test"]})
    with pytest.raises(UserError, match="no validation row is in one"):
        outputs("ridge", elsewhere, "groupDRO")


def test_a_class_whose_rows_have_no_weight_is_not_fitted():
    y = np.arange(1200) % 3
    dataset = dataset_of(np.c_[y], y, y, weights=(y != 1).astype(float))
    assert outputs("ridge", dataset).argmax(1).unique().tolist() == [0, 2]
