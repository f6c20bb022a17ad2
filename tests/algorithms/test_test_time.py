"""The test-time methods, against values worked out by hand or in closed form, and their place in a run."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

from helpers import TEST_TIME, load_tensors, patient_rows, read_json, read_rows, same_tensors, write_patients
from shiftzoo.algorithms import BBSE, EATA, LAME, SAR, T3A, Config, LabelShiftEM, Model, Norm, Tent
from shiftzoo.algorithms.composition.adapter import collapse
from shiftzoo.algorithms.composition.new_domain import NewDomain, SourceRows, network_outputs
from shiftzoo.core.errors import UserError
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.readouts import Classes

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
NORMED = "--n_epochs 2 --model_kwargs batch_norm=true width=8"


def domain_of(x=None, model=None, p=None, source=None):
    """From inputs and a network, or from probabilities."""
    x = torch.as_tensor(p if x is None else x, dtype=torch.float64)
    ids = torch.arange(len(x))
    rows = TensorRows(x, None, ids.unsqueeze(1), ids)
    outputs = network_outputs(model, rows, 1000) if p is None else torch.tensor(p, dtype=torch.float64).log()
    return NewDomain(rows, outputs, Classes(list("abc")[: outputs.shape[1]]), 0, model, source)


def source_of(p, y, weights=None):
    weights = torch.ones(len(y)) if weights is None else torch.tensor(weights)
    return SourceRows(torch.tensor(p, dtype=torch.float64).log(), torch.tensor(y), weights)


def shares(result):
    return result.outputs.softmax(1).numpy()


A, B = [0.8, 0.2], [0.2, 0.8]
RIGHT_4_IN_5 = source_of([A, B, A, B], [0, 0, 1, 1], [4.0, 1.0, 1.0, 4.0])


def test_bbse_solves_the_confusion_matrix():
    # M = [[.4, .1], [.1, .4]] and m = [.35, .65] give w = [.5, 1.5].
    result = BBSE()(domain_of(p=[A] * 7 + [B] * 13, source=RIGHT_4_IN_5))
    np.testing.assert_allclose(result.learned["offsets"].exp(), [0.5, 1.5], atol=1e-8)
    np.testing.assert_allclose(shares(result)[0], [4 / 7, 3 / 7], atol=1e-8)
    assert "'b' from 50.0% to 75.0%" in result.sentences[0]


def test_soft_bbse_counts_probabilities():
    # M = [[.34, .16], [.16, .34]], and m = [.59, .41] gives w = [1.5, .5]. Counting classes would give m = [1, 0].
    result = BBSE({"soft": "true"}).adapt(domain_of(p=[[0.59, 0.41]] * 10, source=RIGHT_4_IN_5))
    np.testing.assert_allclose(result.learned["offsets"].exp(), [1.5, 0.5], atol=1e-8)


@pytest.mark.pitfall("A class that is never predicted makes BBSE fail")
def test_bbse_changes_nothing_if_the_predictions_say_nothing():
    result = BBSE()(domain_of(p=[A] * 10, source=source_of([A] * 10, [0] * 9 + [1])))
    assert not result.undone
    np.testing.assert_allclose(shares(result), [A] * 10, atol=1e-4)


def test_em_finds_the_likeliest_shares():
    # A calibrated model says B of 65% of the rows if 75% are b: .75 * .8 + .25 * .2.
    result = LabelShiftEM()(domain_of(p=[A] * 7 + [B] * 13, source=RIGHT_4_IN_5))
    np.testing.assert_allclose(shares(result).mean(0), [0.25, 0.75], atol=1e-4)
    np.testing.assert_allclose(shares(result)[0], [4 / 7, 3 / 7], atol=1e-4)


@pytest.mark.pitfall("EM reads the uncalibrated target probabilities")
def test_em_calibrates_both_sides():
    # The same model, with its log-odds tripled and then raised by 1.
    a, b = ([1 - expit(z), expit(z)] for z in (1 - 3 * math.log(4), 1 + 3 * math.log(4)))
    domain = domain_of(p=[a] * 7 + [b] * 13, source=source_of([a, b, a, b], [0, 0, 1, 1], [4.0, 1.0, 1.0, 4.0]))
    result = LabelShiftEM()(domain)
    assert result.learned["scale"] == pytest.approx(1 / 3, abs=1e-4)
    np.testing.assert_allclose(shares(result)[0], [4 / 7, 3 / 7], atol=1e-3)
    assert abs(shares(LabelShiftEM({"calibrate": False})(domain)).mean(0)[1] - 0.75) > 0.05


def test_em_changes_nothing_without_a_shift_even_if_the_model_is_biased():
    p = [A] * 8 + [B] * 2
    result = LabelShiftEM({"calibrate": False})(domain_of(p=p, source=source_of(p, [0, 1] * 5)))
    np.testing.assert_allclose(shares(result), p, atol=1e-8)


@pytest.mark.parametrize("method", [BBSE, LabelShiftEM])
def test_label_shift_needs_source_rows_of_every_class(method):
    with pytest.raises(UserError, match="there is none of 'b'"):
        method()(domain_of(p=[A] * 10, source=source_of([A, B], [0, 1], [1.0, 0.0])))


# One BatchNorm on one input, whose result z is the log-odds. The entropy's slope in z is -z p (1 - p).

X = np.array([-9.0, -7, -6, -2, -1, 0, 1, 4, 5, 6, 9, 12]) + 3
U = (X - X.mean()) / np.sqrt(X.var() + 1e-5)
START = np.array([3.0, 0.5])


def one_norm():
    model = Model(nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(0.5)), nn.Linear(1, 2), 1).double()
    with torch.no_grad():
        model.featurizer[0].weight.fill_(START[0]), model.featurizer[0].bias.fill_(START[1])
        model.classifier.weight.copy_(torch.tensor([[0.0], [1.0]])), model.classifier.bias.zero_()
    return model


def entropies(theta):
    """Each row's entropy, its gradient in the scale and the shift, and its probability of b."""
    z = theta[0] * U + theta[1]
    p = expit(z)
    return -p * np.log(p) - (1 - p) * np.log(1 - p), (-z * p * (1 - p))[:, None] * np.stack([U, U**0], 1), p


def moved(method, **hparams):
    learned = method(hparams).adapt(domain_of(X[:, None], one_norm())).learned
    return [learned.get(f"featurizer.0.{name}", old) for name, old in zip(("weight", "bias"), START, strict=True)]


def assert_moves_to(theta, method, **hparams):
    np.testing.assert_allclose([float(it) for it in moved(method, **hparams)], theta, atol=1e-9)


@pytest.mark.parametrize("batch_size", [12, 5])
def test_norm_takes_the_domains_statistics_and_leaves_the_original(batch_size):
    model = one_norm()
    before = copy.deepcopy(model.state_dict())
    result = Norm({"batch_size": batch_size})(domain_of(X[:, None], model))
    assert result.learned["featurizer.0.running_mean"] == pytest.approx(X.mean())
    assert "featurizer.0.weight" not in result.learned
    assert same_tensors(before, model.state_dict())
    if batch_size == len(X):
        np.testing.assert_allclose(result.outputs[:, 1], 3 * (X - X.mean()) / X.std(ddof=1) + 0.5, atol=1e-5)


@pytest.mark.pitfall("Test-time batches come in the order of the classes")
def test_sorted_rows_are_shuffled():
    x = np.repeat([-1.0, 1.0], 320)[:, None]  # in file order, every batch would have a variance of 0
    learned = Norm()(domain_of(x, one_norm())).learned
    assert learned["featurizer.0.running_var"] == pytest.approx(1, abs=0.03)


def test_tent_descends_the_entropy_without_dropout():
    theta, velocity = START, 0
    for _ in range(3):
        velocity = 0.9 * velocity + entropies(theta)[1].mean(0)
        theta = theta - 0.5 * velocity
    assert_moves_to(theta, Tent, optimizer="SGD", lr=0.5, passes=3)
    first_of_adam = START - 1e-3 * np.sign(entropies(START)[1].mean(0))
    np.testing.assert_allclose([float(it) for it in moved(Tent)], first_of_adam, atol=1e-7)


@pytest.mark.parametrize("layer", [nn.LayerNorm(4), nn.GroupNorm(2, 4)], ids=["LayerNorm", "GroupNorm"])
def test_tent_moves_other_norm_layers_and_nothing_else(layer):
    torch.manual_seed(0)
    model = Model(nn.Sequential(nn.Linear(1, 4), layer), nn.Linear(4, 2), 4).double()
    assert set(Tent().adapt(domain_of(X[:, None], model)).learned) == {"featurizer.1.weight", "featurizer.1.bias"}


def test_eata_filters_weighs_and_holds_back():
    bound, theta, velocity, m, n_kept = 0.4 * math.log(2), START, 0, None, []
    p = entropies(START)[2]
    fisher = np.array([((p - (p > 0.5)) * U).mean(), (p - (p > 0.5)).mean()]) ** 2
    for _ in range(3):
        h, slopes, p = entropies(theta)
        both = np.stack([1 - p, p], 1)
        kept = h < bound
        if m is not None:
            kept &= both @ m / np.linalg.norm(both, axis=1) / np.linalg.norm(m) < 0.72
        m = both[kept].mean(0) if m is None else 0.9 * m + 0.1 * both[kept].mean(0)
        gradient = (np.exp(bound - h)[:, None] * slopes)[kept].mean(0) + 2 * 100 * fisher * (theta - START)
        velocity = 0.9 * velocity + gradient
        theta, n_kept = theta - 0.5 * velocity, [*n_kept, kept.sum()]
    assert 0 < n_kept[1] < n_kept[0] < len(X)
    assert_moves_to(theta, EATA, lr=0.5, passes=3, d_margin=0.72, fisher_weight=100)


@pytest.mark.pitfall("EATA's cosine test rejects every row with few classes")
def test_eata_keeps_stepping_with_two_classes_and_takes_no_step_without_rows():
    domain = domain_of(X[:, None], one_norm())
    assert "in 3 steps" in EATA({"passes": 3})(domain).sentences[0]
    assert "in 1 step." in EATA({"passes": 3, "d_margin": 0.05})(domain).sentences[0]
    assert_moves_to(START, EATA, entropy_margin=1e-6)


def sar_step(theta, rho):
    """Its gradient, its loss, and the rows that the second test drops."""
    h, slopes, _ = entropies(theta)
    first = h < 0.4 * math.log(2)
    g = slopes[first].mean(0)
    h, slopes, _ = entropies(theta + rho * g / np.linalg.norm(g))
    kept = first & (h < 0.4 * math.log(2))
    return slopes[kept].mean(0), h[kept].mean(), first.sum() - kept.sum()


def test_sar_steps_with_the_gradient_uphill_of_the_rows_that_stay_confident():
    gradient, _, dropped = sar_step(START, 1.0)
    assert dropped > 0
    assert_moves_to(START - 0.5 * gradient, SAR, lr=0.5, rho=1.0)
    assert_moves_to(START, SAR, entropy_margin=1e-6)


@pytest.mark.pitfall("SAR's average survives a reset")
def test_sar_starts_afresh_when_the_entropy_gets_too_low():
    gradient, first, _ = sar_step(START, 0.05)
    after_one = START - 20 * gradient
    average = 0.9 * first + 0.1 * sar_step(after_one, 0.05)[1]
    assert average < first
    # Only the second step trips it. Had the average been kept, it would still be too low at the third.
    reset_below = (average + first) / 2 * math.log(1000) / math.log(2)
    for passes, theta in ((1, after_one), (2, START), (3, after_one)):
        assert_moves_to(theta, SAR, lr=20, passes=passes, reset_below=reset_below)


def test_sar_leaves_the_top_layers():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(1, 3))
    for name in ("layer3", "layer4"):
        layers.add_module(name, nn.Sequential(nn.LayerNorm(3)))
    model = Model(layers, nn.Linear(3, 2), 3).double()
    learned = SAR({"entropy_margin": 2}).adapt(domain_of(X[:, None], model)).learned
    assert set(learned) == {"featurizer.layer3.0.weight", "featurizer.layer3.0.bias"}
    with pytest.raises(UserError, match="fixed_layers cover all"):
        SAR({"fixed_layers": ["layer3", "layer4"]}).check(model, Config())


@pytest.mark.parametrize(
    ("size", "first"), [(1, [12 / 13, 5 / 13]), (2, [12 / 13 + 1, 5 / 13]), ("none", [12 / 13 + 1.8, 5 / 13 + 0.6])]
)
@pytest.mark.pitfall("T3A drops an entry when told to keep all")
def test_t3a_averages_the_most_confident_entries(size, first):
    model = Model(nn.Identity(), nn.Linear(2, 2), 2).double()
    with torch.no_grad():
        model.classifier.weight.copy_(torch.eye(2)), model.classifier.bias.fill_(0.3)
    # Class a has the margins 7, 1 (its own weights) and 0.1. Class b has two entries along its own weights.
    x = np.array([[12, 5], [0.4, 0.3], [0, 2]])
    result = T3A({"filter_K": size}).adapt(domain_of(x, model))
    templates = np.array([first / np.linalg.norm(first), [0, 1]])
    np.testing.assert_allclose(result.outputs, x @ templates.T, atol=1e-9)


def test_lame_gives_a_doubtful_row_the_class_of_its_neighbours():
    x = [[1, 0.01 * i] for i in range(6)] + [[0.01 * i, 1] for i in range(6)]
    p = [[0.4, 0.6]] + [A] * 5 + [B] * 6
    y = shares(LAME()(domain_of(x, p=p)))
    assert y.argmax(1).tolist() == [0] * 6 + [1] * 6
    neighbours = np.kron(np.eye(2), np.ones((6, 6))) - np.eye(12)
    odds = p * np.exp(neighbours @ y)
    np.testing.assert_allclose(y, odds / odds.sum(1, keepdims=True), atol=1e-7)


@pytest.mark.parametrize(
    ("affinity", "k", "between"), [("rbf", 2, math.exp(-0.5)), ("rbf", 1, math.exp(-0.5)), ("linear", 5, 0.6)]
)
def test_lames_dense_affinities(affinity, k, between):
    p = np.array([A, [0.4, 0.6]])
    y = shares(LAME({"affinity": affinity, "k": k}).adapt(domain_of([[2, 0], [3, 4]], p=p)))
    odds = p * np.exp(np.array([[1, between], [between, 1]]) @ y)
    np.testing.assert_allclose(y, odds / odds.sum(1, keepdims=True), atol=1e-7)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([A] * 5 + [B] * 5, [B] * 10, "'b', which went from 50.0% to 100.0% of the rows"),
        ([A] * 10, [[0.999, 0.001]] * 10, "'a', which went from 80.0% to 99.9% of the probability"),
        ([A] * 10, [[math.nan] * 2] * 10, "not finite"),
        ([A] * 5 + [B] * 5, [A] * 9 + [B], None),
        ([A] * 10, [[0.9, 0.1]] * 10, None),
        ([A] * 99 + [B], [A] * 99 + [B], None),
    ],
)
def test_what_counts_as_a_collapse(before, after, words):
    found = collapse(torch.tensor(before).log(), torch.tensor(after).log(), Classes(["a", "b"]))
    assert found is None if words is None else words in found


@pytest.mark.pitfall("Entropy minimization collapses to one class")
def test_a_collapse_is_undone():
    model = one_norm()
    with torch.no_grad():
        model.featurizer[0].weight.fill_(0.1)
    domain, reckless = domain_of(X[:, None] - 6, model), Tent({"lr": 20, "optimizer": "SGD"})
    assert domain.outputs.argmax(1).unique().tolist() == [0, 1]
    assert reckless.adapt(domain).outputs.argmax(1).unique().tolist() == [1]
    result = reckless(domain)
    assert result.undone
    assert torch.equal(result.outputs, domain.outputs)
    assert "Tent was undone, since it collapsed to the class 'b'" in result.sentences[0]


# In a run.


def probabilities(run, split="test"):
    return {row["row_id"]: row["prob_yes"] for row in read_rows(f"{run}/{split}_pred.csv")}


@pytest.mark.parametrize(
    ("base", "name"),
    [("", "Tent"), ("--algorithm groupDRO --infer_groups eiil --hparams exact=true --combine EMA", "T3A")],
)
def test_it_changes_the_test_predictions_and_nothing_else(base, name, patients, train, command):
    plain = train(f"{patients} {NORMED} {base}", "plain")
    summary = train(f"{patients} {NORMED} {base} --combine {name}")
    assert (plain["adaptation"], summary["adaptation"]) == (False, True)
    assert same_tensors(*(load_tensors(Path(run, "best.safetensors")) for run in ("plain", "run")))
    for file in ("train_algo.csv", "val_eval.csv", "val_pred.csv", "id_test_pred.csv"):
        assert read_rows(f"plain/{file}") == read_rows(f"run/{file}")
    assert probabilities("plain") != probabilities("run")
    rows = read_rows("run/test_pred.csv")
    loss = -np.mean([math.log(float(row[f"prob_{row['label']}"])) for row in rows])
    assert summary["splits"]["test"]["log_loss"] == pytest.approx(loss, abs=1e-4)
    command("train --eval_only --log_dir run")
    assert read_json("run/eval_only_best/summary.json")["splits"] == summary["splits"]


def test_a_domains_predictions_depend_neither_on_test_labels_nor_on_other_test_domains(patients, train):
    flags = f"{patients} {NORMED} --test_domains C --algorithm Tent --hparams lr=0.05"
    train(flags, "first")
    rows = patient_rows()
    for row in rows:
        if row["site"] in "CD":
            row["ill"] = "yes" if float(row["age"]) > 50 else "no"
        if row["site"] == "C":
            row["dose"] = str(float(row["dose"]) + 1)
    write_patients("patients.csv", rows)
    train(flags, "second")
    first, second = probabilities("first"), probabilities("second")
    assert {rows[int(i)]["site"] for i in first if first[i] != second[i]} == {"C"}


def test_a_comparison_marks_them_and_tells_of_a_collapse(patients, said, no_baselines):
    rows = patient_rows()
    write_patients("patients.csv", [row for row in rows if row["site"] != "D" or float(row["dose"]) > -0.4])
    flags = f"compare {patients} {NORMED} --lr 0.02 --n_trials 1 --n_seeds 1 --n_workers 0 --stack false"
    printed = said(f"{flags} --algorithms ERM+Norm ERM+LAME --hparams LAME.k=60")
    table = Path("study/results.md").read_text()
    assert ("ERM+Norm (adaptation)" in table, "ERM (adaptation)" in table) == (True, False)
    assert "ADAPTATION, saw the test inputs" in Path("study/report.html").read_text()
    assert "In 1 of the 1 runs of ERM+LAME, the adaptation collapsed" in printed
    assert "runs of ERM+Norm" not in printed
    scores = {(row["algorithm"], row["metric"]): row["value"] for row in read_rows("study/summary.csv")}
    assert scores["ERM+LAME", "acc_avg"] == scores["ERM", "acc_avg"] != scores["ERM+Norm", "acc_avg"]
    (summary,) = Path("study").glob("runs/*LAME*/*/*seed500/summary.json")
    assert any("site = D have the unadapted predictions" in it for it in read_json(summary)["warnings"])


def test_they_run_only_by_name(patients, said, command, no_baselines):
    printed = said(f"compare {patients} {NORMED} --algorithms all --dry_run")
    assert "groupDRO" in printed
    assert not [name for name in TEST_TIME if name in printed]
    fit = "fit --dataset patients.csv --target ill --domain site --models mlp --algorithms BBSE"
    assert "`fit` has none" in command(fit, status=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--combine Norm", "Norm needs BatchNorm layers, and this model has none. Train mlp or cnn with"),
        ("--combine Tent", "Tent needs BatchNorm, GroupNorm or LayerNorm"),
        ("--combine T3A --model_kwargs one_logit=true", "T3A needs a model whose classifier is one linear layer"),
        ("--combine T3A --model linear", "T3A acts on learned features"),
        ("--combine BBSE --target age", "BBSE works only for classification"),
        ("--combine BBSE --model boosting", "`shiftzoo adapt`"),
        ("--combine BBSE Tent", "do the same job"),
        ("--combine LAME --algorithm ARM", "its predictions need more than a network"),
    ],
)
def test_what_cannot_work_is_refused_before_training(flags, words, patients, refused):
    assert words in refused(f"{patients.replace('--batch_size 16', '')} {flags}")
    assert not Path("run").exists()
