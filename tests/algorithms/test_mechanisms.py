"""Per-group gradients, averages of weights, and the exact sparse fit."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from torch import nn

from helpers import build, first_rows, flat
from shiftzoo.algorithms.retraining.dfr import sparse_linear_fit
from shiftzoo.conformance.bench import steps, trained
from shiftzoo.core.errors import UserError
from shiftzoo.evaluation.losses import CrossEntropy, SquaredError
from shiftzoo.models.networks import build_model
from shiftzoo.optim import fused
from shiftzoo.optim.averaging import LossValley, greedy_members, soup
from shiftzoo.optim.group_gradients import GroupGradients

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


@pytest.mark.parametrize(
    ("model", "options", "in_one_pass"),
    [("mlp", {"dropout": 0.3}, True), ("cnn", {"channels": 2}, True), ("cnn", {"batch_norm": True}, False)],
)
def test_group_gradients_equal_a_backward_pass_for_each_group(model, options, in_one_pass, float64):
    x, y, g = torch.randn(9, 2, 5, 5), torch.randint(3, (9,)), torch.tensor([7, 2, 2, 7, 7, 4, 7, 2, 7])
    network = build_model(model, x, 3, {"width": 4, **options})
    tape = GroupGradients(network)
    with tape.recording():
        losses = CrossEntropy().rows(network(x), y)
    ours = tape.of(losses, g, differentiable=True)
    passes = [torch.autograd.grad(losses[g == e].mean(), tape.parameters, create_graph=True) for e in (2, 4, 7)]
    theirs = [torch.stack(gradients) for gradients in zip(*passes, strict=True)]
    assert tape.in_one_pass == in_one_pass
    torch.testing.assert_close(ours, theirs)
    second = [
        torch.autograd.grad(sum(it.square().sum() for it in side), tape.parameters, retain_graph=True)
        for side in (ours, theirs)
    ]
    torch.testing.assert_close(*second)


def test_an_unknown_layer_is_not_trusted_to_keep_rows_apart():
    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0))

    assert not GroupGradients(nn.Sequential(Centred(2, 2))).in_one_pass


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_short_adam_step_is_torchs(kind):
    ours = nn.Linear(5, 3)
    theirs, x = copy.deepcopy(ours), torch.randn(4, 5)
    for network, step in ((ours, fused.step), (theirs, kind.step)):
        optimizer = kind(network.parameters(), 0.1, weight_decay=0.1, fused=True)
        for i in range(5):
            optimizer.zero_grad()
            network(x).square().sum().backward(inputs=[network.bias] if i == 2 else None)
            step(optimizer)
    assert torch.equal(flat(ours), flat(theirs))


def trajectory(algorithm):
    """ERM's weights after each step on the batches of `algorithm`, which takes them too."""
    erm, weights = build("ERM"), []
    for batch in steps(algorithm):
        algorithm.update(batch)
        erm.update(batch)
        weights.append(flat(erm.model))
    return torch.stack(weights)


def test_ema_is_a_plain_mean_and_then_an_exponential_one(float64):
    ema = build("EMA", n_steps=6, hparams={"horizon": 4})
    weights = trajectory(ema)
    expected = 0.75 * (0.75 * weights[:4].mean(0) + 0.25 * weights[4]) + 0.25 * weights[5]
    torch.testing.assert_close(flat(ema.model), expected)
    batch = first_rows(ema, 8)
    torch.testing.assert_close(ema.evaluate(batch)["y_pred"], ema.model(batch.x))


def test_swad_averages_the_steps_of_its_valley_and_stops(float64):
    swad = build("SWAD", n_steps=40, hparams={"segment_steps": 2, "n_converge": 2, "n_tolerance": 2})
    losses, add = iter([3, 1, 1.1, 9, 1.2, 9, 9]), swad.valley.add
    swad.valley.add = lambda segment, loss: add(segment, next(losses))
    weights = trajectory(swad)
    assert len(weights) == 14
    torch.testing.assert_close(flat(swad.model), weights[2:10].mean(0))
    assert swad.findings()["segments"]["averaged"] == [0, 1, 1, 1, 1, 0, 0]


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
def test_swad_keeps_the_tables_of_what_it_wraps():
    assert build("LP-FT", combine=["SWAD"]).findings().keys() == {"probe", "segments"}


def test_swad_warns_and_keeps_the_last_segment_if_the_loss_never_settles(float64):
    swad = build("SWAD", n_steps=7, hparams={"segment_steps": 4})
    with pytest.warns(match="still falling"):
        weights = trajectory(swad)
    torch.testing.assert_close(flat(swad.model), weights[4:].mean(0))


@given(st.lists(st.integers(1, 6), min_size=1, max_size=15), st.integers(1, 4))
def test_the_valley_is_the_mean_of_its_span(losses, n_converge):
    segments = torch.eye(len(losses))
    valley = LossValley(segments[0], len(losses), n_converge, 99, 0.3)
    for segment, loss in zip(segments, losses, strict=True):
        valley.add(segment, loss)
    torch.testing.assert_close(valley.average(), segments[list(valley.span)].mean(0))


@pytest.mark.parametrize("name", ["SWAD", "DiWA"])
def test_batchnorm_is_measured_again_for_averaged_weights(name):
    algorithm = trained(build(name, n_steps=10, lr=0.05, batch_size=96, model_kwargs={"width": 8, "batch_norm": True}))
    _, linear, norm, *_ = algorithm.model.featurizer
    torch.testing.assert_close(norm.running_mean, linear(algorithm.context.train.x).mean(0), atol=1e-5, rtol=0)
    assert norm.momentum == 0.1


def test_a_greedy_soup_takes_ties_and_leaves_what_hurts():
    members = list(torch.tensor([[9.0], [1.0], [-3.0], [-2.0]]))
    # 1 alone scores -1; with -2 it is -0.5; -3 would take it to -1.3, and 9 to -2.7.
    assert greedy_members(members, [-9, -1, -3, -2], lambda weights: -weights.abs().item()) == [1, 3]
    assert greedy_members(members, [0, 3, 2, 1], lambda weights: 0.0) == [1, 2, 3, 0]
    assert torch.equal(soup(members[:1]), members[0])
    with pytest.raises(UserError, match="differ in shape"):
        soup([torch.zeros(2), torch.zeros(3)])


def test_diwas_members_share_a_start_and_its_result_is_their_mean():
    diwa, starts = build("DiWA", n_steps=20), {}
    for batch in steps(diwa):
        starts.setdefault(diwa.stage, flat(diwa.model))
        diwa.update(batch)
    assert list(starts) == ["start", "member 1", "member 2", "member 3"]
    assert torch.equal(starts["member 1"], starts["member 3"])
    assert len(diwa.members.unique(dim=0)) == 3
    torch.testing.assert_close(flat(diwa.model), diwa.members.mean(0))


def test_the_sparse_fit_agrees_with_scikit_learns_lasso(float64):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 6))
    y = x[:, :1] - 0.5 * x[:, 1:2] + 3 + 0.1 * rng.normal(size=(40, 1))
    weight, bias = sparse_linear_fit(torch.tensor(x), torch.tensor(y), SquaredError(), 1, l1_weight=0.2)
    lasso = Lasso(alpha=0.1, tol=1e-12).fit(x, y)  # it halves the squared error
    assert [*weight[0].tolist(), bias.item()] == pytest.approx([*lasso.coef_, *lasso.intercept_], abs=1e-5)
    assert (weight == 0).sum() == 4


def test_sam_steps_groupdros_weights_once():
    plain, sharp = build("groupDRO"), build("groupDRO", combine=["SAM"], hparams={"rho": 1.0})
    for algorithm in (plain, sharp):
        algorithm.update(first_rows(algorithm, 32))
    assert torch.equal(plain.log_q, sharp.inner.log_q)
    assert not torch.equal(flat(plain.model), flat(sharp.model))


def test_sams_second_pass_makes_the_same_draws():
    sam = build("Mixup", combine=["SAM"], hparams={"rho": 0, "alpha": 2}, model_kwargs={"dropout": 0.5})
    results = sam.update(first_rows(sam, 32))
    assert results["perturbed_objective"] == results["objective"]


def test_subsampling_keeps_the_same_few_rows_of_every_cell():
    subg = build("SUBG", groupby_fields=["domain", "y"])
    first, second = ({i for batch in subg.train_loader().epoch(epoch) for i in batch.ids.tolist()} for epoch in (0, 1))
    train = subg.context.train
    assert first == second
    assert set(subg.grouper.counts(train.metadata[sorted(first)]).tolist()) == {
        subg.grouper.counts(train.metadata).min().item()
    }
