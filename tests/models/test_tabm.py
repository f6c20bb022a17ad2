import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import shiftzoo
from helpers import ON_ANY_CLASSES, assert_same_predictions, assert_same_run, build, first_rows
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.core.errors import UserError
from shiftzoo.evaluation.likelihoods import GaussianLoss
from shiftzoo.models.tabm import TabM, members

K, SMALL = 3, "--model tabm --model_kwargs k=3 width=8"
REFUSED = """ADRMX AFR ARM CnC DFR DIVA DSU EFDMix Fishr JEM LPFT MIRO MixStyle MTL RSC SagNet SupCon Transfer
    WiSEFT""".split()


def scrambled(loss):
    torch.manual_seed(0)
    x = torch.randn(6, 5)
    model = TabM(*members(x, k=K, width=8, dropout=0.0), 2, loss)
    for parameter in model.parameters():
        parameter.detach().normal_(0, 0.7)
    return model, x


def each_member(model, x):
    """Members x rows x outputs, by the paper's formula."""
    outputs = []
    for m in range(K):
        z = x
        for layer in model.featurizer.layers:
            z = (layer.s[m] * ((layer.r[m] * z) @ layer.linear.weight.T) + layer.bias[m]).relu()
        head = model.classifier.linear
        outputs.append(z @ head.weight.chunk(K)[m].T + head.bias.chunk(K)[m])
    return torch.stack(outputs)


@pytest.mark.parametrize(
    ("loss", "link"),
    [
        ("cross_entropy", lambda it: it.softmax(-1)),
        ("multitask_bce", torch.sigmoid),
        ("mse", lambda it: it),
        ("poisson", torch.exp),
    ],
)
def test_it_predicts_the_mean_of_the_members_predictions(loss, link, float64):
    model, x = scrambled(loss)
    torch.testing.assert_close(link(model.eval()(x)), link(each_member(model, x)).mean(0))


def test_a_gaussian_has_the_moments_of_the_mixture(float64):
    model, x = scrambled("gaussian")
    each, outputs = each_member(model, x), model.eval()(x)
    square = torch.stack([GaussianLoss.variance(it) + it[:, 0] ** 2 for it in each]).mean(0)
    torch.testing.assert_close(outputs[:, 0], each[..., 0].mean(0))
    torch.testing.assert_close(GaussianLoss.variance(outputs) + outputs[:, 0] ** 2, square)


def test_the_expected_loss_is_the_mean_of_the_members_losses(float64):
    algorithm = build("ERM", model="tabm", model_kwargs={"k": K, "width": 8, "dropout": 0.0})
    algorithm.model.load_state_dict(scrambled("cross_entropy")[0].state_dict())
    few = first_rows(algorithm.train(), 6)
    results = algorithm.process_batch(few.take(torch.arange(6).repeat(3000)))
    each = each_member(algorithm.model, few.x)
    is_of_member = torch.isclose(results["y_pred"].view(-1, 1, 6, 2), each).all(-1)
    assert (is_of_member.sum(1) == 1).all()
    assert (is_of_member.double().mean(0) - 1 / K).abs().max() < 0.04
    expected = np.mean([F.cross_entropy(it, few.y).item() for it in each])
    assert algorithm.objective(results).item() == pytest.approx(expected, rel=0.03)
    assert F.nll_loss(each.softmax(-1).mean(0).log(), few.y) < 0.9 * expected


def test_members_start_out_different_only_in_their_first_signs_and_their_heads():
    first, second = members(torch.zeros(1, 40), k=K)[0].layers
    assert set(first.r.unique().tolist()) == {-1, 1}
    assert len(first.r.unique(dim=0)) == K
    assert all((it == 1).all() for it in (first.s, second.r, second.s))


@pytest.mark.parametrize(
    ("settings", "y", "loss"),
    [
        ({}, np.arange(40) % 3, "cross_entropy"),
        ({"task": "regression"}, np.arange(40) / 7, "mse"),
        ({"labels": ["a", "b"]}, np.arange(80).reshape(40, 2) % 3 % 2, "multitask_bce"),
    ],
)
@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
def test_the_mean_follows_the_target(settings, y, loss):
    x = np.random.default_rng(0).normal(size=(40, 3))
    run = shiftzoo.train(x, y, model="tabm", n_steps=2, log_dir="run", quiet=True, **settings)
    assert run.model.loss_name == loss
    assert run._predictor.kind == "NetworkPredictor"  # so the trained model gave the same outputs


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
@pytest.mark.parametrize("name", ON_ANY_CLASSES)
def test_an_algorithm_takes_steps_or_is_refused_before_training(name):
    settings = {"model": "tabm", "model_kwargs": {"k": K, "width": 8}, "batch_size": 16}
    if algorithms().name_of(name) in REFUSED:
        with pytest.raises(UserError, match=r"ensemble|one linear layer"):
            build(name, **settings)
        return
    algorithm = build(name, **settings)
    batch = next(iter(algorithm.train_loader().epoch(0)))
    assert algorithm.update(batch)["y_pred"].shape == algorithm.predict(batch).shape == (len(batch.y), 2)


def test_options_that_need_one_network_are_refused():
    for name, hparams in (("Mixup", {"mix": "features"}), ("EM", {"space": "features"})):
        with pytest.raises(UserError, match="ensemble"):
            build(name, model="tabm", hparams=hparams)
    model, x = scrambled("mse")
    with pytest.raises(UserError, match="only together"):
        model.featurizer(x)


def test_it_learns_resumes_and_predicts(patients, train):
    flags = f"{patients} {SMALL} --algorithm groupDRO --lr 0.02"
    assert train(f"{flags} --n_epochs 6")["splits"]["test"]["acc_avg"] > 0.75
    train(f"{flags} --n_epochs 3", "resumed")
    train("--resume --n_epochs 6", "resumed")
    assert_same_run("run", "resumed")
    rows = shiftzoo.load_run("run").predict("patients.csv")
    rows.iloc[3::4].to_csv("test.csv")
    assert_same_predictions("test.csv")


def test_onnx_gives_the_mean_for_any_number_of_rows():
    runtime = pytest.importorskip("onnxruntime")
    model, x = scrambled("cross_entropy")
    program = torch.onnx.export(model.eval(), (x[:3],), dynamic_shapes=({0: "rows"},), dynamo=True)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    (logits,) = session.run(None, {"x": x.numpy()})
    np.testing.assert_allclose(np.exp(logits), each_member(model, x).softmax(-1).mean(0).detach(), atol=1e-5)


@pytest.mark.parametrize("flags", ["--model tabm --combine EMA", "--model_kwargs clip=true --algorithm DiWA"])
def test_inputs_are_held_to_their_range_in_training(flags, patients, train):
    train(f"{patients} {flags} --n_epochs 4 --lr 0.01")
    run, frame = shiftzoo.load_run("run"), pd.read_csv("patients.csv")
    doses = frame.dose[run.predictions("train").row_id]
    rows = frame.iloc[[0] * 4].assign(dose=[doses.max() - 1, doses.max(), doses.max() + 1, 1e6])
    inside, *beyond = run.predict(rows).prob_yes
    assert beyond == pytest.approx([beyond[0]] * 3, abs=1e-6)
    assert abs(beyond[0] - inside) > 1e-4
