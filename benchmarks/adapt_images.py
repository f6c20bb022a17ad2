"""What adaptation without labels does for images: accuracy on corrupted MNIST, and on held-out domains of PACS.

    python benchmarks/adapt_images.py --root_dir DATA [--suites mnist pacs]

DATA holds `mnist` and `pacs_sample`. A network is trained by ERM, and each method, with its default hyperparameters,
adapts it to each new domain's images as `shiftzoo adapt` does. The adapted model is scored on those same images. A
star marks a cell in which a collapse was undone. It uses one thread.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

import shiftzoo
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import Adaptation
from shiftzoo.algorithms.composition.new_domain import NewDomain, SourceRows
from shiftzoo.data.dataset import Rows
from shiftzoo.data.datasets.digits import load_mnist, rotate
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.readouts import readout_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.runs.display import table

METHODS = ["Norm", "Tent", "EATA", "SAR", "T3A", "LAME", "BBSE", "LabelShiftEM"]
COMMON = {"device": "cpu", "n_threads": 1, "quiet": True, "test_share": 0, "evaluate_all_splits": False}
N_TRAIN, N_TEST, N_SEEDS = 20_000, 3_000, 3
PACS_SIDE = 64

Scores = dict[str, tuple[float, bool]]
"""For the unadapted model and each method: the accuracy, and whether the method was undone."""


def noisy(x: Tensor) -> Tensor:
    return x + 0.5 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "unchanged": lambda x: x,
    "noise": noisy,
    "blur": lambda x: F.avg_pool2d(F.avg_pool2d(x, 5, 1, 2), 5, 1, 2),
    "low contrast": lambda x: 0.4 + 0.2 * x,
    "haze": lambda x: x + torch.linspace(0, 0.8, x.shape[-1]) * (1 - x),
    "turned by 30 degrees": lambda x: rotate((255 * x).round().byte(), 30) / 255,
}


def scores(run: shiftzoo.Run, predictor: Predictor, rows: Rows, y: np.ndarray, methods: list[str] = METHODS) -> Scores:
    """`y` has the positions of the rows' classes, which only the scoring reads."""
    val, classes = run.predictions("val"), predictor.classes
    labels = torch.tensor([classes.index(str(label)) for label in val["label"]])
    p = torch.tensor(val[[f"prob_{name}" for name in classes]].to_numpy())
    source, outputs = SourceRows(p.log(), labels, torch.ones(len(val))), torch.from_numpy(predictor.outputs(rows))
    domain = NewDomain(
        tensors_of(rows), outputs, readout_of(predictor.dataset), predictor.config.seed, predictor.model, source
    )
    results = {"Unadapted": Adaptation(outputs)} | {name: algorithms()[name]()(domain) for name in methods}
    return {name: (float((it.outputs.argmax(1).numpy() == y).mean()), it.undone) for name, it in results.items()}


def mnist(root: Path, folder: Path) -> Iterator[tuple[str, list[Scores]]]:
    images, digits = load_mnist(DataSettings(root_dir=str(root)))
    x, y = torch.from_numpy(images).unsqueeze(1) / 255, digits
    network = {"model": "cnn", "model_kwargs": {"batch_norm": True}, "n_epochs": 2, "batch_size": 64}
    runs = [
        shiftzoo.train(x[:N_TRAIN], y[:N_TRAIN], seed=seed, log_dir=folder / f"mnist{seed}", **network, **COMMON)
        for seed in range(N_SEEDS)
    ]
    test_x, test_y = x[60_000:], y[60_000:]
    domains = {name: (corrupt(test_x[:N_TEST]), test_y[:N_TEST]) for name, corrupt in CORRUPTIONS.items()}
    skewed = np.concatenate([np.flatnonzero(test_y == digit)[: 900 if digit == 3 else 25] for digit in range(10)])
    domains["noise, and 80% threes"] = noisy(test_x[skewed]), test_y[skewed]
    predictors = [Predictor.load(run.path, "cpu") for run in runs]
    for name, (inputs, labels) in domains.items():
        rows = predictors[0].encoder.encode(inputs.clamp(0, 1))
        yield f"MNIST, {name}", [scores(*model, rows, labels) for model in zip(runs, predictors, strict=True)]


def pacs(root: Path, folder: Path) -> Iterator[tuple[str, list[Scores]]]:
    """To take minutes on a CPU, it trains once, on the photos, with small images, and skips the slowest methods."""
    data, domains = root / "pacs_sample", ["art_painting", "cartoon", "sketch"]
    network = {"model": "resnet18.a1_in1k", "target_resolution": [PACS_SIDE], "n_epochs": 3, "batch_size": 32}
    network |= {"lr": 1e-3, "eval_every": 10**6}  # in so few steps, the default rate learns next to nothing
    run = shiftzoo.train(data, test_domains=domains, log_dir=folder / "pacs", **network, **COMMON)
    print(f"Accuracy on held-out photos: {run.summary['splits']['val']['acc_avg']:.1%}", flush=True)
    predictor, methods = Predictor.load(run.path, "cpu"), [name for name in METHODS if name not in ("EATA", "SAR")]
    for domain in domains:
        paths, column = sorted((data / domain).glob("*/*")), predictor.dataset.preprocessing[0].column
        rows = predictor.encoder.encode(frame_table(pd.DataFrame({column: map(str, paths)})))
        y = np.array([predictor.classes.index(path.parent.name) for path in paths])
        yield f"PACS, {domain}", [scores(run, predictor, rows, y, methods)]


def cell(method: str, seeds: list[Scores]) -> str:
    if method not in seeds[0]:
        return "not run"
    accuracies, undone = zip(*(it[method] for it in seeds), strict=True)
    return f"{100 * np.mean(accuracies):.1f}" + "*" * any(undone)


def main() -> None:
    suites = {"mnist": mnist, "pacs": pacs}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root_dir", type=Path, required=True)
    parser.add_argument("--suites", nargs="+", choices=suites, default=list(suites))
    args = parser.parse_args()
    torch.set_num_threads(1)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for name, seeds in (row for suite in args.suites for row in suites[suite](args.root_dir, Path(folder))):
            lines.append([name, *(cell(method, seeds) for method in ["Unadapted", *METHODS])])
            print(f"{time.process_time():.0f} s:", *lines[-1], file=sys.stderr, flush=True)
    print(table(["New domain", "Unadapted", *METHODS], lines, 160))
    print(f"\n{time.process_time() / 60:.1f} minutes of CPU")


if __name__ == "__main__":
    main()
