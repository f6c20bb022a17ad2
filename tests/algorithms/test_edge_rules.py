"""The rules of single methods that the reference values do not reach."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import BUILT_IN, build, first_rows, flat, poisoned, same_tensors, toy_dataset
from shiftzoo.algorithms.alignment.distances import GAMMAS, mmd
from shiftzoo.algorithms.mixing.rsc import _top_share
from shiftzoo.algorithms.robust.chi_square_dro import constrained_weights
from shiftzoo.conformance.bench import snapshot, steps
from shiftzoo.core.errors import UserError
from shiftzoo.evaluation.losses import SquaredError

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
SGD = {"optimizer": "SGD", "lr": 0.1}
NORMED = {"width": 8, "batch_norm": True}
QUICK = {"EIIL": {"exact": True}, "DANN": {"reversal_width": 8}}


def objective_on(name, losses, g=None, **hparams):
    """The objective when the rows have these losses."""
    algorithm = build(name, hparams=hparams)
    algorithm.loss = SquaredError()
    y_pred = torch.tensor(losses).sqrt().unsqueeze(1)
    return algorithm.objective(
        {"y_pred": y_pred, "y_true": 0 * y_pred, "g": torch.tensor(g or [0] * len(losses))}
    ).item()


def step_of(name, rows, **hparams):
    algorithm = build(name, hparams=hparams, **SGD)
    before = flat(algorithm.model)
    algorithm.update(algorithm.context.train.batch(torch.tensor(rows)))
    return flat(algorithm.model) - before


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_refused_step_changes_nothing_in_any_stage(name):
    algorithm = build(name, n_steps=12, model_kwargs=NORMED, hparams=QUICK.get(name, {}))
    for step, batch in enumerate(steps(algorithm)):
        if step not in (1, 10):
            algorithm.update(batch)
            continue
        before, skipped = snapshot(algorithm), algorithm.skips.total
        algorithm.update(poisoned(batch))
        assert algorithm.skips.total == skipped + 1
        # DiWA scores its member at the end of an epoch, whether or not the last step was taken.
        assert same_tensors(
            *({k: v for k, v in it.items() if k not in ("scores", "members")} for it in (before, snapshot(algorithm)))
        )


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "Fish"])
@pytest.mark.pitfall("BatchNorm drifts")
def test_extra_passes_leave_batchnorm_alone(name):
    algorithm = build(name, model_kwargs=NORMED, hparams=QUICK.get(name, {}))
    algorithm.update(next(algorithm.train_loader().epoch(0)))
    (norm, _) = (it for it in algorithm.model.modules() if isinstance(it, torch.nn.BatchNorm1d))
    assert norm.num_batches_tracked == 1


def test_fish_interpolates_batchnorm_statistics():
    whole, half = (build("Fish", model_kwargs=NORMED, hparams={"meta_lr": share}) for share in (1.0, 0.5))
    for fish in (whole, half):
        fish.update(first_rows(fish, 16))
    assert half.model.featurizer[2].num_batches_tracked == 4
    torch.testing.assert_close(half.model.featurizer[2].running_mean, whole.model.featurizer[2].running_mean / 2)


@pytest.mark.parametrize(
    ("name", "hparams", "share"),
    [
        *((name, {}, 1) for name in ("ANDMask", "IGA", "MLDG", "Transfer", "MMD", "CAD", "VREx", "SANDMask")),
        ("Fish", {"meta_lr": 0.25}, 0.25),
        ("EQRM", {"anneal_steps": 0, "lr_after": 0.1}, 1),
        ("RDM", {"anneal_steps": 0, "lr_after": 0.1, "variance_weight": 0}, 1),
        ("TRM", {"anneal_steps": 0}, 1),
        ("Fishr", {"anneal_steps": 0}, 1),
        ("RSC", {"feature_drop": 0}, 1),
        ("RSC", {"batch_drop": 0}, 1),
        ("CVaRDRO", {"alpha": 1}, 1),
        ("ChiSquareDRO", {"rho": 0}, 1),
        ("Focal", {"gamma": 0}, 1),
        ("SAM", {"rho": 0}, 1),
    ],
    ids=str,
)
def test_cases_that_reduce_to_erm(name, hparams, share, float64):
    one_domain = list(range(0, 64, 4))
    ours, erm = step_of(name, one_domain, **hparams), share * step_of("ERM", one_domain)
    if "Mask" in name:  # weights with no gradient count as masked, which scales up the rest of their tensor
        ours, erm = ours.sign(), erm.sign()
    torch.testing.assert_close(ours, erm, atol=1e-12, rtol=0)


def test_mldg_trains_on_two_domains():
    assert step_of("MLDG", [0, 1, 4, 5]).abs().sum() > 0


def test_cvar_takes_the_largest_losses():
    assert objective_on("CVaRDRO", [1.0, 4.0, 2.0, 3.0], alpha=0.1) == pytest.approx(4)
    assert objective_on("CVaRDRO", [1.0, 4.0, 2.0, 3.0], alpha=0.375) == pytest.approx((4 + 0.5 * 3) / 1.5)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.floats(0.001, 8))
def test_chi_square_weights_are_the_worst_within_the_radius(values, rho):
    losses = torch.tensor(sorted(values, reverse=True), dtype=torch.float64)
    n, n_tied, weights = len(values), values.count(max(values)), constrained_weights(losses, rho)
    if n / n_tied <= 1 + 2 * rho:
        expected = (losses == losses[0]).double() / n_tied
    else:
        low, high = -1e6, float(max(values))
        for _ in range(100):
            expected = (losses - (low + high) / 2).clamp(min=0)
            expected /= expected.sum()
            too_far = (n * expected - 1).square().mean() / 2 > rho
            low, high = (low, (low + high) / 2) if too_far else ((low + high) / 2, high)
    torch.testing.assert_close(weights, expected, atol=1e-7, rtol=0)


def test_eqrm_gives_the_quantile_of_the_kernel_density(float64):
    losses = [1.0, 2.0, 6.0]
    risk = objective_on("EQRM", losses, [0, 1, 2], quantile=0.9, anneal_steps=0)
    bandwidth = 1.06 * np.std(losses, ddof=1) * 3**-0.2
    assert np.mean([(1 + math.erf((risk - loss) / bandwidth / 2**0.5)) / 2 for loss in losses]) == pytest.approx(0.9)
    assert objective_on("EQRM", [2.0, 2.0], [0, 1], anneal_steps=0) == pytest.approx(2)


@pytest.mark.parametrize("name", ["EQRM", "RDM"])
def test_the_rate_changes_at_the_switch_and_the_schedule_goes_on(name):
    settings = {"scheduler": "StepLR", "scheduler_kwargs": {"gamma": 0.5}, "scheduler_interval": "batch"}
    algorithm = build(name, lr=0.008, hparams={"anneal_steps": 2, "lr_after": 0.0008}, **settings)
    for _ in range(3):
        algorithm.update(first_rows(algorithm, 16))
    assert algorithm.optimizer.param_groups[0]["lr"] == pytest.approx(0.0001)
    assert {state["step"].item() for state in algorithm.optimizer.state.values()} == {1}


@pytest.mark.parametrize(("name", "hparam", "value"), [("CVaRDRO", "alpha", 0), ("SANDMask", "tau", 1)])
def test_settings_that_the_peers_misread_are_refused(name, hparam, value):
    with pytest.raises(UserError, match="must lie in"):
        build(name, hparams={hparam: value})


def test_a_large_cell_keeps_its_class_balanced_weight():
    algorithm = build("CBLoss", toy_dataset(n=20_000), hparams={"beta": 0.99})
    assert algorithm.cell_weights.tolist() == pytest.approx([1, 1, 1, 1])


@pytest.mark.parametrize("name", ["LDAM", "BSoftmax", "ReWeight"])
def test_a_class_without_training_rows(name):
    dataset = toy_dataset()
    dataset.fields["y"].append("never seen")
    algorithm = build(name, dataset, groupby_fields=["y"])
    assert algorithm.update(first_rows(algorithm, 16))["objective"].isfinite()
    assert next(algorithm.buffers())[2] == 0


def test_focal_has_a_gradient_where_the_loss_is_zero():
    logits = torch.tensor([[200.0, 0.0]], requires_grad=True)
    build("Focal", hparams={"gamma": 0.5}).objective({"y_pred": logits, "y_true": torch.tensor([0])}).backward()
    assert logits.grad.isfinite().all()


def test_afn_leaves_a_zero_vector_alone():
    z = torch.zeros(2, 3, requires_grad=True)
    build("AFN").norm_term(z).backward()
    assert not z.grad.any()


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_mmd_equals_the_loop_over_pairs(groups):
    g = torch.tensor(groups)
    z = torch.randn(len(g), 3, dtype=torch.float64, generator=torch.Generator().manual_seed(len(g)))

    def kernel(a, b):
        return sum((-gamma * (a.unsqueeze(1) - b).square().sum(2)).exp().mean().item() for gamma in GAMMAS)

    pairs = list(itertools.combinations([z[g == group] for group in set(groups)], 2))
    total = sum(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in pairs)
    assert mmd(z, g, 4).item() == pytest.approx(total / max(1, len(pairs)), abs=1e-10)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=17), st.sampled_from([0.125, 0.25, 0.3, 0.5, 0.9]))
def test_rsc_mutes_from_numpys_quantile_up(values, share):
    expected = np.array(values) >= np.quantile(values, 1 - share) - 1e-9
    assert _top_share(torch.tensor([values], dtype=torch.float64), share)[0].tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["Fishr", "MTL"])
def test_an_absent_domain_keeps_its_state(name):
    algorithm = build(name)
    algorithm.update(first_rows(algorithm, 16))
    before = next(algorithm.buffers()).clone()
    algorithm.update(algorithm.context.train.batch(torch.tensor([0, 4, 1, 5])))
    assert [torch.equal(a, b) for a, b in zip(before, next(algorithm.buffers()), strict=True)] == [
        False,
        False,
        True,
        True,
    ]


def test_cutmix_weights_the_labels_by_the_pixels_kept():
    dataset = toy_dataset()
    for split, rows in dataset.splits.items():
        dataset.splits[split] = type(rows)(
            np.tile(np.float32(rows.y).reshape(-1, 1, 1, 1), (1, 1, 8, 8)), rows.y, rows.metadata, rows.ids
        )
    lisa, seen = build("LISA", dataset, hparams={"method": "cutmix", "p_same_label": 0}), []
    lisa.model.register_forward_hook(lambda _, inputs, outputs: seen.append((inputs[0], outputs.detach())))
    objective = lisa.update(first_rows(lisa, 32))["objective"]
    ((images, logits),) = seen
    ones = images.mean((1, 2, 3))
    assert images.unique().tolist() == [0, 1]
    assert len(ones.unique()) > 5
    torch.testing.assert_close(objective, torch.nn.functional.cross_entropy(logits, torch.stack([1 - ones, ones], 1)))


def test_urm_ends_the_featurizer_in_its_activation():
    urm = build("URM")
    assert urm.model.featurizer(first_rows(urm, 16).x * 100).max().item() == pytest.approx(1)


def test_miro_compares_the_named_layers():
    miro = build("MIRO", hparams={"layers": ["1", "3"]})
    assert miro.update(first_rows(miro, 16))["penalty"].item() == pytest.approx(2 * math.log(0.1) / 2)
    with pytest.raises(UserError, match="runs no layer 'stem'"):
        build("MIRO", hparams={"layers": "stem"})


@pytest.mark.parametrize("name", ["Fish", "Transfer", "SagNet"])
def test_methods_with_several_steps_on_a_batch_refuse_accumulation(name):
    with pytest.raises(UserError, match="gradient_accumulation_steps"):
        build(name, gradient_accumulation_steps=2)


@pytest.mark.parametrize("name", ["ARM", "MTL"])
def test_a_group_that_holds_the_label_cannot_reach_a_prediction(name):
    with pytest.raises(UserError, match="give the answer away"):
        build(name, groupby_fields=["domain", "y"])


def test_a_refused_second_gradient_undoes_the_first_step():
    clean, troubled = build("URM"), build("URM")
    batch = first_rows(clean, 16)
    troubled.update(batch)
    troubled.steppers["discriminator"].skip_grad_norm = 1e-9
    troubled.update(batch)
    troubled.steppers["discriminator"].skip_grad_norm = None
    for algorithm in (troubled, clean, clean):
        algorithm.update(batch)
    assert troubled.skips.total == 1
    assert same_tensors(clean.state_dict(), troubled.state_dict())


def test_accumulation_leaves_groupdros_step_size(float64):
    whole, halves = build("groupDRO"), build("groupDRO", gradient_accumulation_steps=2)
    whole.update(first_rows(whole, 32))
    halves.update(first_rows(halves, 16))
    halves.update(first_rows(halves, 32, 16))
    torch.testing.assert_close(whole.log_q, halves.log_q)
