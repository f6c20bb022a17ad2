import csv
import itertools
import json
import multiprocessing
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import adapter_named
from shiftzoo.conformance.bench import as_images, blobs
from shiftzoo.core.tensors import as_tensors
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import canonical, with_defaults

ROOT = Path(__file__).parent.parent
TEST_TIME = [name for name in algorithms() if adapter_named(name)]
BUILT_IN = [name for name in algorithms() if name not in TEST_TIME]
"""Those that train."""
ON_ANY_CLASSES = [name for name in BUILT_IN if name not in ("CMixup", "FACT")]
"""Those that train on a table of classes."""
STACKABLE = [name for name in BUILT_IN if algorithms()[name].stackable]


def fork_context():
    """For tests that train in a forked process."""
    if torch.cuda.is_available():
        pytest.skip("beside a GPU, torch's autograd cannot run in a fork: hide it with CUDA_VISIBLE_DEVICES=")
    return multiprocessing.get_context("fork")


def patient_rows(n=240):
    rng = np.random.default_rng(0)
    rows = []
    for i in range(n):
        dose, ward = rng.normal(), rng.choice(["east", "west"])
        ill = dose + 0.5 * rng.normal() > 0
        age = f"{50 + 10 * rng.normal():.1f}"
        rows.append(
            {"site": "ABCD"[i % 4], "age": age, "dose": f"{dose:.4f}", "ward": ward, "ill": "yes" if ill else "no"}
        )
    return rows


def clinic(n, seed, sites="D", dose_spread=1.0, offset=0.0):
    """A frame whose log odds of `ill` are 3 dose + `offset`. Nothing else bears on it, and the sites are alike."""
    rng = np.random.default_rng(seed)
    dose = (dose_spread * rng.normal(size=n)).round(4)
    columns = {"site": rng.choice(list(sites), n), "age": rng.normal(50, 10, n).round(1), "dose": dose}
    columns |= {
        "cost": (rng.random(n) < 0.1) * rng.lognormal(5, 0.5, n).round(),
        "ward": rng.choice(["east", "north", "west"], n),
    }
    return pd.DataFrame(columns | {"ill": np.where(3 * dose + offset + rng.logistic(size=n) > 0, "yes", "no")})


def write_patients(path, rows=None):
    rows = rows or patient_rows()
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_text())


def csv_files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


def same_tensors(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def last_weights(folder):
    return load_tensors(Path(folder) / "last.safetensors")["algorithm"]


def assert_same_run(a, b):
    assert len(csv_files(a)) >= 9
    assert csv_files(a) == csv_files(b)
    assert same_tensors(last_weights(a), last_weights(b))
    assert Path(a, "best.safetensors").read_bytes() == Path(b, "best.safetensors").read_bytes()
    assert read_json(f"{a}/summary.json") | {"warnings": []} == read_json(f"{b}/summary.json") | {"warnings": []}


def toy_dataset(n=96, n_domains=4):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2 * n, 5, generator=generator)
    y = (x[:, 0] > 0).long()
    return Dataset.from_rows(
        x.numpy(),
        y.numpy(),
        np.stack([np.arange(2 * n) % n_domains, y], axis=1),
        {"train": np.arange(n), "val": np.arange(n, 2 * n)},
        fields={"domain": [str(domain) for domain in range(n_domains)], "y": ["0", "1"]},
        domain_fields=["domain"],
        cell_fields=["domain"],
    )


def build(algorithm, dataset=None, **settings):
    """An algorithm as a run would build it."""
    settings = {"algorithm": algorithm, "n_steps": 100, "model_kwargs": {"width": 8}, "device": "cpu", **settings}
    if dataset is None and algorithm in ("CMixup", "FACT"):
        dataset = blobs(regression=True) if algorithm == "CMixup" else as_images(blobs(), 4)
        settings = {"val_metric": "loss_avg"} | settings
    return build_experiment(with_defaults(canonical(settings)), dataset or toy_dataset()).algorithm


def first_rows(algorithm, stop, start=0):
    return algorithm.context.train.batch(torch.arange(start, stop))


def poisoned(batch):
    return batch.replace(x=batch.x * float("nan"), features=None)


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def write_images(folder="pictures", per_class=12):
    """domain/class/file, where the class is the colour. Sizes and formats vary."""
    rng = np.random.default_rng(0)
    for domain, (channel, name), i in itertools.product(
        ("day", "dusk", "night"), enumerate(("red", "green")), range(per_class)
    ):
        pixels = rng.integers(0, 100, (20 + i, 24, 3), dtype=np.uint8)
        pixels[..., channel] += 150
        path = Path(folder, domain, name, f"{i:02}.{['png', 'JPG'][i % 2]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def write_reviews(path="reviews.csv"):
    moods = {"glad": "good", "sad": "bad"}
    rows = [
        {"shop": "ABC"[i % 3], "review": f"the {'very ' * (i % 5)}{word} thing number {i}", "mood": mood}
        for i, (mood, word) in enumerate(list(moods.items()) * 45)
    ]
    write_patients(path, rows)


def write_text_model(folder="tiny_bert"):
    from transformers import DistilBertConfig, DistilBertModel, DistilBertTokenizer

    words = "[PAD] [UNK] [CLS] [SEP] [MASK] the very good bad thing number".split()
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "vocab.txt").write_text("\n".join(words))
    DistilBertTokenizer.from_pretrained(folder).save_pretrained(folder)
    torch.manual_seed(0)
    DistilBertModel(
        DistilBertConfig(vocab_size=len(words), dim=16, n_layers=1, n_heads=2, hidden_dim=16)
    ).save_pretrained(folder)


def write_image_model(folder="tiny_dino"):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained(folder)
    Path(folder, "preprocessor_config.json").write_text('{"crop_size": {"height": 16, "width": 16}}')


def assert_same_predictions(path, run="run", split="test", atol=1e-6):
    ours, theirs = read_rows(path), read_rows(f"{run}/{split}_pred.csv")
    numeric = [name for name in theirs[0] if name.startswith("prob_")] or ["prediction"]
    if numeric != ["prediction"]:
        assert [row["prediction"] for row in ours] == [row["prediction"] for row in theirs]
    ours, theirs = ([[float(row[name]) for name in numeric] for row in rows] for rows in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=atol, atol=atol)


def load_tensors(path):
    """A checkpoint's state, with tensors in place of its arrays."""
    return as_tensors(load_checkpoint(Path(path)))


def inputs_of(rows):
    """What a network gets of all the rows, as one tensor."""
    return tensors_of(rows).batch(torch.arange(len(rows))).x


def observer_in(folder, kind=CsvLogs):
    """For a trainer whose logs and checkpoints are to go into `folder`."""
    return Observer(folder=RunFolder(Path(folder)), logs=kind(Path(folder)))


def manual_example(page, word):
    """The one block of Python on a page of the manual that holds `word`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (block,) = [block for block in blocks if word in block]
    return block
