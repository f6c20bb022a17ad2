"""WDGRL, SupCon, DIVA and JEM against values that are known without them."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from torch import nn
from torch.distributions import Normal, kl_divergence

import shiftzoo
from helpers import build, first_rows, flat, read_rows, toy_dataset
from shiftzoo.algorithms import ERM, ByRow
from shiftzoo.algorithms.base.inference import outputs_on
from shiftzoo.algorithms.base.memory import Memory
from shiftzoo.algorithms.generative.diva import gaussian_kl
from shiftzoo.core.errors import UserError
from shiftzoo.data.batch import Batch
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.settings import with_defaults


def digits(split):
    return tensors_of(load_dataset(with_defaults({"dataset": "rotated_digits"})).splits[split]).spread_out(9999)


def passing_on():
    """A network whose features are its inputs."""
    featurizer = nn.Linear(5, 5)
    nn.init.eye_(featurizer.weight), nn.init.zeros_(featurizer.bias)
    return featurizer, nn.Linear(5, 2)


def critics_estimate(distance):
    wdgrl = build(
        "WDGRL",
        toy_dataset(n_domains=2),
        lr=0.0,
        hparams={"critic_lr": 3e-3},
        model=f"{__file__}:passing_on",
        model_kwargs={},
    )
    generator = torch.Generator().manual_seed(0)

    def gaussians(n):
        g = torch.arange(n) % 2
        return Batch(torch.randn(n, 5, generator=generator) + g[:, None] * distance / 5**0.5, g, torch.stack([g, g], 1))

    for _ in range(80):
        wdgrl.update(gaussians(256))
    return wdgrl.evaluate(gaussians(20_000))["penalty"].item()


@pytest.mark.parametrize("distance", [1.0, 2.0])
def test_the_critic_recovers_the_distance_between_shifted_gaussians(distance, record_property):
    record_property("figures", estimate := critics_estimate(distance))
    assert estimate == pytest.approx(distance, rel=0.2)


def test_w_is_the_mean_over_the_groups_present_of_their_scores_lead():
    wdgrl = build("WDGRL")
    wdgrl.critic = nn.Identity()
    scores = torch.tensor([[1.0, 9, 0, 2], [3, 9, 1, 4], [0, 9, 7, 0], [6, 9, 2, 5]])
    w, leads = wdgrl.distance(scores, torch.tensor([0, 0, 2, 3]))
    assert leads.tolist() == [1 - 3, 3 - 3, 7 - 1, 5 - 2]
    assert w.item() == pytest.approx((-1 + 6 + 3) / 3)


def test_the_critic_takes_its_steps_on_each_batch_and_can_be_clamped():
    wdgrl = build("WDGRL", hparams={"lipschitz": "clamp", "critic_lr": 0.1})
    wdgrl.update(first_rows(wdgrl, 16))
    steps = {name: next(iter(it.optimizer.state.values()))["step"] for name, it in wdgrl.steppers.items()}
    assert steps == {"model": 1, "critic": 5}
    assert flat(wdgrl.critic).abs().max() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("name", "part", "mode"), [("WDGRL", "critic", {}), ("DANN", "discriminator", {"mode": "alternating"})]
)
def test_the_pool_doubles_the_critics_batches_and_matching_moves_the_model(name, part, mode):
    def trained(**hparams):
        torch.manual_seed(0)
        algorithm, sizes = build(name, hparams=mode | hparams), set()
        getattr(algorithm, part).register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
        for start in (0, 16):
            algorithm.update(first_rows(algorithm, start + 16, start))
        return algorithm, sizes

    (plain, sizes), (matching, _) = trained(), trained(matching_weight=1e3)
    assert (sizes, trained(pool_size=100)[1]) == ({16}, {16, 32})
    assert matching.get_log()["matching_loss"] > 0
    assert not torch.equal(flat(plain.model), flat(matching.model))


def test_a_memory_keeps_the_latest_rows_and_ignores_evaluation():
    memory, nothing = Memory(4, value=torch.tensor(0)), torch.empty(0, dtype=torch.long)
    for added, kept in [([1, 2, 3], [1, 2, 3]), ([4, 5], [2, 3, 4, 5]), (range(6, 12), [8, 9, 10, 11])]:
        memory.train().add(torch.tensor(added))
        memory.eval().add(torch.tensor([99]))
        assert sorted(memory.joined_to(nothing)[0].tolist()) == kept


@pytest.mark.usefixtures("float64")
def test_supcon_contrasts_a_class_across_domains_with_keys_that_follow():
    supcon = build("SupCon", hparams={"momentum": 0.75}, lr=0.1)
    earlier, batch = first_rows(supcon, 10), first_rows(supcon, 16, 10)
    old_keys, before = supcon.key_encoder(earlier.x), flat(supcon.key_encoder)
    supcon.update(earlier)
    after = flat(nn.Sequential(supcon.model.featurizer, supcon.head))
    torch.testing.assert_close(flat(supcon.key_encoder), 0.75 * before + 0.25 * after)

    keys = list(zip([*supcon.key_encoder(batch.x), *old_keys], [*batch.metadata, *earlier.metadata], strict=True))
    expected = []
    for query, (domain, y) in zip(supcon.head(supcon.model.featurizer(batch.x)).detach(), batch.metadata, strict=True):
        odds = [(math.exp(torch.cosine_similarity(query, key, 0) / 0.1), d, c) for key, (d, c) in keys]
        total = sum(it for it, d, c in odds if c != y or d != domain)
        expected.append(np.mean([-math.log(it / total) for it, d, c in odds if c == y and d != domain]))
    np.testing.assert_allclose(supcon.update(batch)["contrast_loss"].detach(), expected)


def test_the_divergence_is_torchs():
    q, p = torch.randn(2, 3, 8, generator=torch.Generator().manual_seed(0))
    expected = kl_divergence(*(Normal(it[:, :4], (it[:, 4:] / 2).exp()) for it in (q, p))).sum(1)
    torch.testing.assert_close(gaussian_kl(q, p), expected)


def domain_accuracies(diva):
    """Of a linear model on the domain latent and on the class latent, over rows that DIVA has not trained on."""
    rows = digits("id_test")
    with torch.no_grad():
        latents = diva.eval().latent_means(rows.x)[:2]
    return [float(cross_val_score(LogisticRegression(max_iter=2000), z, rows.metadata[:, 0]).mean()) for z in latents]


def test_diva_keeps_the_domain_out_of_the_class_latent_and_the_report_shows_its_sheet(command, record_property):
    run = shiftzoo.train("rotated_digits", algorithm="DIVA", log_dir="run", device="cpu", quiet=True)
    from_domain, from_class = domain_accuracies(run._predictor.algorithm)
    record_property("figures", {"from the domain latent": from_domain, "from the class latent": from_class})
    assert from_domain > from_class + 0.25
    assert run.summary["splits"]["id_test"]["acc_avg"] > 0.85
    assert float(read_rows("run/val_algo.csv")[-1]["reconstruction_loss_group:2"]) > 0
    with Image.open("run/found_sheet.png") as sheet:
        assert sheet.size == (10 * 66, (2 + 5) * 66)
    command("report run")
    assert "their reconstructions" in (page := Path("run/report.html").read_text())
    assert "data:image/png;base64" in page
    Path("run/found_sheet.png").write_bytes(Path("run/found_sheet.png").read_bytes()[:500])
    assert "found_sheet.png is not as the run wrote it" in command("report run", 2)


def test_diva_warms_up_and_learns_from_unlabeled_rows():
    diva = build("DIVA", hparams={"warmup_steps": 4, "beta": 2.0}, unlabeled_split="val", lr=0.0)
    batch = next(diva.train_loader().epoch(0))
    alone, objectives = batch.replace(unlabeled=None), []
    for _ in range(6):
        objectives.append(diva.evaluate(alone)["objective"].item())
        results = diva.update(batch)
    found = diva.evaluate(alone)
    kl = sum(found[f"{part}_kl"].mean().item() for part in ("class", "domain", "rest")) / 5
    np.testing.assert_allclose(np.array(objectives) - objectives[0], kl * np.array([0, 0.5, 1, 1.5, 2, 2]), atol=1e-5)
    assert results["unlabeled_loss"].requires_grad
    assert len(results["y_pred"]) == len(results["class_kl"]) == len(batch.y)


def noise_auroc(run):
    x = digits("id_test").x
    noise = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    return roc_auc_score([0] * len(x) + [1] * len(x), run.predict(torch.cat([x, noise]))["energy"])


@pytest.mark.parametrize("mode", ["langevin", "denoising"])
def test_jems_energy_tells_digits_from_noise_and_is_logged_by_group(mode, record_property):
    run = shiftzoo.train("rotated_digits", algorithm="JEM", hparams={"mode": mode}, device="cpu", quiet=True)
    record_property("figures", auroc := float(noise_auroc(run)))
    assert auroc > 0.9
    assert run.summary["splits"]["id_test"]["acc_avg"] > 0.85
    logged = pd.read_csv(run.path / "val_algo.csv").iloc[run.summary["best_epoch"]]
    for group, energy in run.predictions("val").groupby("group")["energy"].mean().items():
        assert logged[f"energy_group:{group}"] == pytest.approx(energy, abs=1e-4)
    assert (run.path / "found_samples.png").exists()


def test_in_a_table_a_value_far_outside_the_training_range_has_a_high_energy():
    x = np.random.default_rng(0).normal(size=(500, 4))
    run = shiftzoo.train(x, x[:, 0] > 0, algorithm="JEM", n_epochs=40, choose_epoch="last", device="cpu", quiet=True)
    for shift in 10 * np.concatenate([np.eye(4), -np.eye(4)]):
        assert roc_auc_score([0] * 500 + [1] * 500, run.predict(np.concatenate([x, x + shift]))["energy"]) > 0.9


def test_a_field_by_row_is_averaged_over_each_groups_rows_whatever_the_batches():
    class FirstInput(ERM):
        logged_fields = [ByRow("first")]

        def objective(self, results):
            results["first"] = results["batch"].x[:, 0]
            return self.mean_loss(results)

    algorithm = build("FirstInput", eval_batch_size=3)
    val = algorithm.context.val
    outputs_on(algorithm, val, logged=True)
    assert algorithm.get_log()["first_group:1"] == pytest.approx(val.x[1::4, 0].mean().item())
    algorithm.log.batches[0]["first"] = torch.zeros(())
    with pytest.raises(UserError, match="one number for each labeled row"):
        algorithm.get_log()
