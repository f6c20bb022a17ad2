"""The settings in examples/irm_paper do what the papers describe. benchmarks/irm_paper.py runs them in full."""

import tomllib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import ROOT, flat, read_rows
from shiftzoo.core.tensors import as_tensors
from shiftzoo.data.datasets import digits
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.digits import load_mnist
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.settings import gather, with_defaults

FOLDER = ROOT / "examples" / "irm_paper"


def penalty(method, network, environments):
    """From the definitions, with a gradient for each row."""
    found = []
    for x, y in environments:
        z, scale = network[:-1](x), torch.ones((), requires_grad=True)
        logits = network[-1](z)[:, 0]
        loss = F.binary_cross_entropy_with_logits(scale * logits, y)
        by_row = (logits.sigmoid() - y).unsqueeze(1) * F.pad(z, (0, 1), value=1.0)
        found.append((loss, torch.autograd.grad(loss, scale, create_graph=True)[0], by_row.var(0, correction=0)))
    losses, slopes, variances = map(torch.stack, zip(*found, strict=True))
    penalties = {
        "irm": slopes.square().mean(),
        "vrex": (losses[0] - losses[1]).square(),
        "fishr": (variances - variances.mean(0)).square().sum(),
    }
    return losses.mean(), penalties.get(method, 0)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("method", "l2"),
    [("erm", 0.001), ("grayscale", 0.00086029), *((it, 0.00110794568) for it in ("irm", "vrex", "fishr"))],
)
def test_the_steps_are_those_of_a_plain_loop(method, l2, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (140, 8, 8), generator=generator).byte()
    monkeypatch.setattr(digits, "load_mnist", lambda config: (images.numpy(), np.arange(140) % 10))
    penalized = "hparams" in tomllib.loads((FOLDER / f"{method}.toml").read_text())
    config = with_defaults(
        gather({"device": "cpu", "hparams": {"anneal_steps": 2} if penalized else {}}, FOLDER / f"{method}.toml")
    )
    algorithm = build_experiment(config, load_dataset(config)).algorithm

    rows, width = algorithm.context.train, config.model_kwargs["width"]
    layers = [nn.Linear(rows.x[0].numel(), width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)]
    network = nn.Sequential(*layers)
    nn.utils.vector_to_parameters(flat(algorithm.model), network.parameters())
    for layer in layers[::2]:
        assert not layer.bias.any()
        assert layer.weight.abs().max().item() == pytest.approx((6 / sum(layer.weight.shape)) ** 0.5, rel=0.05)
    environments = [
        (rows.x[it].flatten(1) / 255, rows.y[it].double()) for it in (rows.metadata[:, 0] == e for e in (0, 1))
    ]
    optimizer = torch.optim.Adam(network.parameters(), config.lr)
    for step in range(5):
        (batch,) = algorithm.train_loader().epoch(step)
        algorithm.update(batch)
        loss, extra = penalty(method, network, environments)
        weight = 91257.186 if penalized and step >= 2 else 1
        optimizer.zero_grad()
        ((loss + l2 * sum(it.square().sum() for it in network.parameters()) + weight * extra) / weight).backward()
        optimizer.step()
    torch.testing.assert_close(flat(algorithm.model), flat(network), rtol=0, atol=1e-9)


def test_the_data_is_the_papers(real_data):
    config = with_defaults({"dataset": "irm_mnist", "root_dir": str(real_data)})
    dataset, (images, labels) = load_dataset(config), as_tensors(load_mnist(config))
    train, test = tensors_of(dataset.splits["train"]), tensors_of(dataset.splits["test"])
    assert (train.ids.tolist(), test.ids.tolist()) == (list(range(50_000)), list(range(50_000, 60_000)))
    assert torch.equal(test.x.sum(1), images[50_000:60_000, ::2, ::2])
    assert train.metadata[:, 0].bincount().tolist() == [25_000, 25_000]
    parts = [train.take((train.metadata[:, 0] == domain).nonzero()[:, 0]) for domain in (0, 1)]
    for rows, flipped in zip([*parts, test], (0.2, 0.1, 0.9), strict=True):
        assert (rows.y != (labels[rows.ids] < 5)).double().mean() == pytest.approx(0.25, abs=0.015)
        assert (rows.x.flatten(2).sum(2).argmax(1) != rows.y).double().mean() == pytest.approx(flipped, abs=0.01)


def test_the_last_epoch_can_be_the_result_whatever_validation_says(train, refused):
    flags = "--n_epochs 6 --val_metric acc_avg --val_metric_decreasing true --dataset rotated_digits"
    assert train(flags, "best")["best_epoch"] == 0
    summary = train(f"{flags} --choose_epoch last")
    assert summary["splits"]["test"]["acc_avg"] == float(read_rows("run/test_eval.csv")[5]["acc_avg"])
    assert summary["best_epoch"] == 5
    assert "--choose_epoch best" in refused("--choose_epoch last --patience 2", "other")
    assert "for two classes" in refused("--dataset rotated_digits --model_kwargs one_logit=true", "other")
