"""The methods for styles, for fine-tuning and their like, against values worked out by hand or by another library."""

import copy
import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from helpers import build, first_rows, flat, read_rows, toy_dataset
from shiftzoo.algorithms.finetuning.linear_probe import probes
from shiftzoo.algorithms.styles.fact import amplitude_mix
from shiftzoo.conformance.bench import as_images, blobs, steps, trained
from shiftzoo.core.draws import Draws
from shiftzoo.core.errors import UserError
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.losses import CrossEntropy

pytestmark = [
    pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning"),
    pytest.mark.usefixtures("float64"),
]
SGD = {"optimizer": "SGD", "lr": 0.1}


class Given(Draws):
    def __init__(self, **values):
        self.values = values

    def take(self, name, choose):
        return torch.tensor(self.values[name])

    def go_to(self, step, batch):
        pass


def maps(*rows):
    return torch.tensor(rows, dtype=torch.float64).unsqueeze(1).requires_grad_()


def test_mixstyle_blends_mean_and_spread_and_holds_them_constant():
    x = maps([1, 2, 3], [6, 10, 14])  # means 2 and 10, deviations 1 and 4
    new = build("MixStyle").restyle(x, Given(a=[[[0.5]], [[0.0]]], partners=[1, 0]))
    np.testing.assert_allclose(new.detach(), [[[3.5, 6, 8.5]], [[1, 2, 3]]], atol=1e-5)
    np.testing.assert_allclose(torch.autograd.grad(new[0, 0, 0], x)[0], [[[2.5, 0, 0]], [[0, 0, 0]]], atol=1e-5)


def test_dsu_moves_a_style_by_the_batchs_spread_of_styles():
    x = maps([1, 2, 3], [6, 10, 14])  # over rows, the means deviate by 8 / sqrt 2 and the deviations by 3 / sqrt 2
    root = math.sqrt(2)
    new = build("DSU").restyle(x, Given(e=[[[[root]], [[0.0]]], [[[0.0]], [[-root]]]]))
    np.testing.assert_allclose(new.detach(), [[[-2, 2, 6]], [[-2, 2, 6]]], atol=1e-5)
    assert torch.autograd.grad(new[0, 0, 0], x)[0][1].any()


def test_efdmix_blends_values_of_equal_rank_and_both_rows_get_a_gradient():
    x = maps([3, 1, 2], [20, 30, 10])
    new = build("EFDMix").restyle(x, Given(a=[[[0.5]], [[1.0]]], partners=[1, 0]))
    np.testing.assert_allclose(new.detach(), [[[16.5, 5.5, 11]], [[20, 30, 10]]])
    np.testing.assert_allclose(torch.autograd.grad(new[0, 0, 0], x)[0], [[[1, 0, 0]], [[0, 0.5, 0]]])


@pytest.mark.parametrize("name", ["MixStyle", "DSU", "EFDMix"])
def test_a_style_acts_in_training_alone_and_as_often_as_asked(name):
    def changed_steps(p):
        algorithm = build(name, as_images(blobs(), 8), model="cnn", hparams={"p": p, "layers": "stage1"}, n_steps=60)
        count = 0
        for batch in steps(algorithm):
            plain = algorithm.model(batch.x).detach()
            assert torch.allclose(algorithm.predict(batch), plain)
            count += not torch.allclose(algorithm.update(batch)["y_pred"], plain, 0, 1e-12)
        return count

    assert (changed_steps(0), changed_steps(1)) == (0, 60)
    assert 18 <= changed_steps(0.5) <= 42


def test_a_run_lists_the_layers_that_it_hooked_and_an_unknown_one_is_refused(train, refused):
    flags = "--algorithm MixStyle --model test_resnet --model_kwargs pretrained=false --n_steps 2 --frac 0.1"
    train(flags)
    assert [row["layer"][:14] for row in read_rows("run/found_layers.csv")] == [f"network.layer{i}" for i in (1, 2, 3)]
    assert "runs no layer 'stage5'" in refused(f"{flags} --hparams layers=stage1,stage5", "other")
    with pytest.raises(UserError, match="cannot be shared"):
        build("DSU", distributed=True)


def test_fact_mixes_amplitudes_as_numpys_full_transform_does():
    images = torch.rand(2, 3, 5, 6, generator=torch.Generator().manual_seed(0))
    spectra = np.fft.fft2(images.numpy())
    amplitude = 0.7 * abs(spectra) + 0.3 * abs(spectra[::-1])
    expected = np.fft.ifft2(amplitude * np.exp(1j * np.angle(spectra))).real.clip(0, 1)
    np.testing.assert_allclose(amplitude_mix(images, torch.tensor([1, 0]), torch.tensor(0.3)), expected, atol=1e-12)
    torch.testing.assert_close(amplitude_mix(8 * images - 4, torch.tensor([1, 0]), torch.tensor(0.0)), 8 * images - 4)


def test_facts_objective_and_teacher():
    fact = build("FACT", hparams={"ramp_steps": 2, "temperature": 2.0}, **SGD)
    start, batch = flat(fact.model), first_rows(fact, 4)
    fact.update(batch)
    torch.testing.assert_close(flat(fact.teacher), (start + flat(fact.model)) / 2)

    fact.draws, student = Given(a=[[[[0.9]]]] * 4, partners=[1, 2, 3, 0]), copy.deepcopy(fact.model)
    mixed = amplitude_mix(batch.x, torch.tensor([1, 2, 3, 0]), torch.tensor(0.9))
    loss = sum(F.cross_entropy(student(x), batch.y) for x in (batch.x, mixed)) / 2
    divergence = 0
    for taught, shown in ((batch.x, mixed), (mixed, batch.x)):
        p, q = (fact.teacher(taught) / 2).softmax(1), (student(shown) / 2).softmax(1)
        divergence += (p * (p / q).log()).sum(1).mean()
    results = fact.update(batch)
    assert results["penalty"].item() == pytest.approx(divergence.item(), rel=1e-9)
    assert results["objective"].item() == pytest.approx((loss + 2 * math.exp(-5 / 4) * divergence).item(), rel=1e-12)


def test_c_mixup_draws_partners_by_the_kernel_of_their_targets():
    algorithm = build("CMixup", hparams={"bandwidth": 0.5})
    partners = algorithm.partners(torch.zeros(20_000, 1), torch.tensor([[0.0], [0.5], [-1.0], [9.0]]))
    kernel = np.exp([0, -0.5, -2, -162])
    np.testing.assert_allclose(np.bincount(partners, minlength=4) / 20_000, kernel / kernel.sum(), atol=0.01)


def test_c_mixup_trains_on_blends_of_inputs_and_of_targets():
    algorithm = build("CMixup")
    batch, (x, y, _) = first_rows(algorithm, 2), first_rows(algorithm, 4)
    algorithm.draws = Given(others=[2, 3], partners=[[0.0, 0, 0, 1e3], [1e3, 0, 0, 0]], lam=0.25)
    blends, targets = (0.25 * it[:2] + 0.75 * it[[3, 0]] for it in (x, y))
    expected = (algorithm.model(blends) - targets).square().mean().item()
    assert algorithm.update(batch)["objective"].item() == pytest.approx(expected, rel=1e-12)


def test_sagm_steps_with_the_mean_of_two_gradients():
    sagm = build("SAGM", hparams={"rho": 0.5, "alpha": 0.1}, **SGD)
    batch, twin, start = first_rows(sagm, 16), copy.deepcopy(sagm.model), flat(sagm.model)

    def gradient_at(weights):
        torch.nn.utils.vector_to_parameters(weights, twin.parameters())
        parts = torch.autograd.grad(F.cross_entropy(twin(batch.x), batch.y), list(twin.parameters()))
        return torch.cat([part.flatten() for part in parts])

    g = gradient_at(start)
    expected = start - 0.1 * (g + gradient_at(start + (0.5 / g.norm() - 0.1) * g)) / 2
    sagm.update(batch)
    torch.testing.assert_close(flat(sagm.model), expected, rtol=0, atol=1e-10)


def test_cnc_builds_its_sets_from_the_first_models_mistakes_and_contrasts_them():
    cnc = build("CnC", n_steps=10, batch_size=16, hparams={"n_each": 2, "first_stage_fraction": 0.1})
    batches, train = steps(cnc), cnc.context.train
    cnc.update(next(batches))
    cnc.model.classifier.bias.detach()[1] -= cnc.model(train.x).diff().median().item()  # it errs in both classes
    first_guesses = cnc.model(train.x).argmax(1)
    batch = next(batches)
    assert cnc.stage == "contrast"
    assert torch.equal(cnc.guesses, first_guesses)
    y, guess = batch.y.view(2, 4, 2), first_guesses[batch.ids].view(2, 4, 2)
    for c in (0, 1):  # A, P, N and N'
        assert y[c].tolist() == [[c, c], [c, c], [1 - c, 1 - c], [1 - c, 1 - c]]
        assert guess[c].tolist() == [[c, c], [1 - c, 1 - c], [c, c], [1 - c, 1 - c]]

    def con(anchor, positives, negatives):
        closeness = [math.exp(F.cosine_similarity(anchor, row, dim=0) / 0.1) for row in (*positives, *negatives)]
        return np.mean([-math.log(it / sum(closeness)) for it in closeness[:2]])

    with torch.no_grad():
        sets, loss = cnc.model.featurizer(batch.x).view(2, 4, 2, -1), F.cross_entropy(cnc.model(batch.x), batch.y)
    contrast = np.mean([con(a[0], p, n) + con(p[0], a, other) for a, p, n, other in sets])
    assert cnc.update(batch)["objective"].item() == pytest.approx(0.75 * contrast + 0.25 * loss.item(), rel=1e-9)


def test_cnc_draws_its_sets_from_a_subsample():
    cnc = trained(build("CnC", blobs(), n_steps=5, subsample_groups=True, groupby_fields=["domain", "y"]))
    assert len(cnc.train_loader().guesses) == len(cnc.train_loader().rows) < 96


def test_the_probe_is_scikit_learns_logistic_regression_on_standardized_features():
    rows, weights = tensors_of(blobs().splits["train"]), np.arange(96) % 3.0
    z = 5 + 3 * rows.x
    scaled = ((z - z.mean()) / z.std(correction=0)).numpy()
    for strength, weight, bias in list(probes(z, rows.y, weights, CrossEntropy(), 3))[5:8]:
        theirs = LogisticRegression(C=strength, tol=1e-10, max_iter=1000).fit(scaled, rows.y, weights)
        np.testing.assert_allclose((z @ weight.T + bias).softmax(1), theirs.predict_proba(scaled), atol=2e-4)


def test_lp_ft_begins_from_the_probe_and_then_trains_everything():
    algorithm = build("LP-FT", toy_dataset(), model_kwargs={"width": 64, "depth": 1}, n_steps=3)
    model, val = algorithm.model, algorithm.context.val
    featurizer = flat(model.featurizer)
    assert (model(val.x).argmax(1) == val.y).double().mean() < 0.7
    batches = steps(algorithm)
    batch = next(batches)
    assert (model(val.x).argmax(1) == val.y).double().mean() > 0.9
    assert torch.equal(flat(model.featurizer), featurizer)
    algorithm.update(batch)
    assert not torch.equal(flat(model.featurizer), featurizer)


def test_wise_ft_ends_between_the_probed_and_the_fine_tuned_weights():
    settings = {"n_steps": 6, "model_kwargs": {"width": 8, "batch_norm": True}, "lr": 0.05}
    tuned = build("LP-FT", **settings)
    tuned.probe()
    first = copy.deepcopy(tuned.model.state_dict())
    last = trained(tuned).model.state_dict()
    wise = trained(build("WiSE-FT", hparams={"alpha": 0.25}, **settings))
    expected = {key: 0.75 * first[key] + 0.25 * it if it.is_floating_point() else it for key, it in last.items()}
    torch.testing.assert_close(dict(wise.model.state_dict()), expected)
    assert not torch.allclose(flat(wise.model), flat(tuned.model))
