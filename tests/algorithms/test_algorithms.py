"""The contract of the base classes, and the rules that the reference values do not reach."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import (
    BUILT_IN,
    build,
    first_rows,
    flat,
    poisoned,
    same_tensors,
    toy_dataset,
)
from shiftzoo.algorithms import SingleModelAlgorithm
from shiftzoo.algorithms.alignment.distances import coral, features_and_groups
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.conformance.bench import snapshot, steps
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.data.dataset import Rows
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.losses import CrossEntropy, Metric, SquaredError
from shiftzoo.training.settings import with_defaults

FIVE = ["ERM", "groupDRO", "IRM", "deepCORAL", "DANN"]


@pytest.mark.parametrize("name", FIVE)
@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_skipped_step_leaves_no_trace(name, accumulation):
    settings = {"model_kwargs": {"width": 8, "batch_norm": True}, "gradient_accumulation_steps": accumulation}
    clean, troubled = (build(name, scheduler="linear", **settings) for _ in range(2))
    batch = first_rows(clean, 16)
    for bad in [*[batch] * (accumulation - 1), poisoned(batch)]:
        troubled.update(bad)
    assert (troubled.t, troubled.skips.total) == (0, 1)
    for algorithm, _ in itertools.product((clean, troubled), range(4)):
        algorithm.update(batch)
    assert same_tensors(clean.state_dict(), troubled.state_dict())


@pytest.mark.pitfall("Wrong scale")
def test_group_dro_with_step_0_and_equal_groups_is_erm(float64):
    erm, dro = build("ERM", optimizer="SGD", lr=0.1), build("groupDRO", optimizer="SGD", lr=0.1, hparams={"eta": 0})
    for algorithm in (erm, dro):
        algorithm.update(first_rows(algorithm, 32))
    torch.testing.assert_close(flat(erm.model), flat(dro.model), atol=1e-14, rtol=0)


def losses_of(values):
    """Regression results in which group e has the loss values[e]."""
    return {"y_pred": torch.tensor(values).sqrt(), "y_true": torch.zeros(len(values)), "g": torch.arange(len(values))}


@pytest.mark.pitfall("Weights overflow")
def test_group_dro_survives_huge_losses_and_a_small_weight_recovers():
    dro = build("groupDRO", toy_dataset(n_domains=2))
    dro.loss = SquaredError()
    for _ in range(3):
        assert dro.objective(losses_of([1e4, 0.0])).isfinite()
    assert dro.log_q.exp().tolist() == [1, 0]
    for _ in range(4):
        dro.objective(losses_of([0.0, 1e4]))
    assert dro.log_q.exp().tolist() == pytest.approx([0, 1])


def test_group_dro_adjustment_adds_c_over_root_size(float64):
    dro = build("groupDRO", toy_dataset(n=7, n_domains=2), hparams={"eta": 1, "adjustment": 2})
    dro.loss = SquaredError()
    adjusted = [1 + 2 / math.sqrt(4), 1 + 2 / math.sqrt(3)]
    q = [math.exp(loss) / sum(map(math.exp, adjusted)) for loss in adjusted]
    assert dro.objective(losses_of([1.0, 1.0])).item() == pytest.approx(q[0] * adjusted[0] + q[1] * adjusted[1])
    assert dro.log_q.exp().tolist() == pytest.approx(q)


@pytest.mark.pitfall("Schedule comes loose")
def test_the_schedule_outlives_irms_reset():
    irm = build("IRM", lr=0.8, scheduler="StepLR", scheduler_kwargs={"gamma": 0.5}, hparams={"anneal_steps": 2})
    for _ in range(3):
        irm.update(first_rows(irm, 16))
        irm.step_schedulers(is_epoch=True)
    assert irm.optimizer.param_groups[0]["lr"] == pytest.approx(0.1)
    assert {state["step"].item() for state in irm.optimizer.state.values()} == {1}


def test_irm_statistic_in_closed_form_and_by_differentiation(float64):
    outputs, y = torch.randn(7, 3), torch.randint(3, (7,))
    loss = CrossEntropy()
    torch.testing.assert_close(loss.slopes(outputs, y), Metric.slopes(loss, outputs, y))
    # d/ds (3s - 1)^2 at s = 1 is 2 x 2 x 3.
    assert SquaredError().scale_derivative(torch.tensor([[3.0]]), torch.tensor([[1.0]])).item() == 12


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20), st.sampled_from([1, 2, 6]))
def test_coral_equals_the_loop_over_pairs(groups, d):
    g = torch.tensor(groups)
    z = torch.randn(len(g), d, dtype=torch.float64, generator=torch.Generator().manual_seed(len(g)))
    usable = [z[g == group] for group in range(4) if (g == group).sum() > 1]
    distances = [
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in itertools.combinations(usable, 2)
    ]
    assert coral(z, g, 4).item() == pytest.approx(float(sum(distances)) / max(1, len(distances)), abs=1e-10)


def test_each_position_of_a_sequence_counts_as_a_row():
    z, g = features_and_groups({"features": torch.zeros(2, 3, 5), "g": torch.tensor([4, 7])})
    assert z.shape == (6, 5)
    assert g.tolist() == [4, 4, 4, 7, 7, 7]


def test_dann_takes_k_discriminator_steps_for_each_of_the_models():
    dann = build("DANN", hparams={"mode": "alternating", "disc_steps": 2})
    moved = []
    for _ in range(6):
        before = flat(dann.model), flat(dann.discriminator)
        dann.update(first_rows(dann, 16))
        moved.append(
            (not torch.equal(before[0], flat(dann.model)), not torch.equal(before[1], flat(dann.discriminator)))
        )
    assert moved == [(False, True), (True, False), (False, True)] * 2


def test_the_log_holds_means_weighted_by_rows():
    class Logged(SingleModelAlgorithm):
        logged_fields = ["extra", "group_size"]

    algorithm = build("Logged", toy_dataset(n_domains=3))
    sure, unsure = [math.log(3), 0.0], [0.0, 0.0]
    for g, y, outputs, extra in [([0, 0, 1], [0, 1, 0], [sure] * 3, 1.0), ([0], [0], [unsure], torch.tensor(5.0))]:
        results = {"g": torch.tensor(g), "y_true": torch.tensor(y), "y_pred": torch.tensor(outputs)}
        algorithm.update_log(results | {"extra": extra, "group_size": torch.tensor([len(g), 0, 1])})
    right, wrong, even, nan = math.log(4 / 3), math.log(4), math.log(2), math.nan
    expected = {
        **{"loss_group:0": (right + wrong + even) / 3, "loss_group:1": right, "loss_group:2": nan},
        "loss_avg": (2 * right + wrong + even) / 4,
        **{"acc_group:0": 2 / 3, "acc_group:1": 1, "acc_group:2": nan, "acc_avg": 3 / 4},
        **{"objective": nan, "extra": 2, "size_group:0": 2.5, "size_group:1": 0, "size_group:2": 1},
        **{"count_group:0": 3, "count_group:1": 1, "count_group:2": 0, "count": 4},
    }
    assert list(algorithm.get_log()) == list(expected)
    assert algorithm.get_log() == pytest.approx(expected, nan_ok=True)
    algorithm.reset_log()
    assert math.isnan(algorithm.get_log()["loss_avg"])


def test_inputs_and_targets_may_be_nested():
    class TwoTargets(Metric):
        name = "loss"

        def rows(self, y_pred, y_true):
            return CrossEntropy().rows(y_pred, y_true["label"]) * y_true["weight"][0]

    dataset = toy_dataset()
    for split, rows in dataset.with_rows(tensors_of).splits.items():
        dataset.splits[split] = Rows(
            *as_arrays([{"a": rows.x[:, :2], "b": [rows.x[:, 2], (rows.x[:, 3:],)]}, rows.y, rows.metadata, rows.ids])
        )
    nested, plain = build("ERM", dataset), build("ERM")
    nested.loss, nested.log.metrics = TwoTargets(), [TwoTargets()]
    x, y, metadata = first_rows(nested, 16)
    for _ in range(2):
        nested.update(Batch(x, {"label": y, "weight": (torch.ones(16),)}, metadata))
        plain.update(first_rows(plain, 16))
    torch.testing.assert_close(flat(nested.model), flat(plain.model))
    assert nested.get_log()["loss_avg"] == pytest.approx(plain.get_log()["loss_avg"])


def test_dann_refuses_a_single_domain():
    with pytest.raises(UserError, match="only one"), pytest.warns(match="only one group"):
        build("DANN", toy_dataset(n_domains=1))


@pytest.mark.pitfall("Tiny groups give NaN")
@pytest.mark.parametrize("name", BUILT_IN)
def test_four_rows_from_four_groups_stay_finite(name):
    algorithm = build(name, n_steps=4)
    for batch in steps(algorithm):
        one_of_each = np.unique(batch.metadata[:, 0], return_index=True)[1]
        assert torch.as_tensor(algorithm.update(batch.take(torch.from_numpy(one_of_each)))["objective"]).isfinite()
    assert algorithm.skips.total == 0


@pytest.mark.pitfall("Evaluation is random or changes state")
def test_evaluating_twice_with_augmentation_and_batchnorm():
    digits = load_dataset(with_defaults({"dataset": "colored_digits", "frac": 0.2}))
    noisy = {"model": "cnn", "model_kwargs": {"batch_norm": True, "dropout": 0.5}}
    algorithm = build("groupDRO", digits, additional_train_transform="randaugment", **noisy)
    algorithm.update(next(algorithm.train_loader().epoch(0)))
    before, train = snapshot(algorithm), tensors_of(digits.splits["train"])
    first, second = (outputs_on(algorithm, train, logged=True) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(first, algorithm.model.eval()(train.x / 255))
    assert same_tensors(before, snapshot(algorithm))
