"""An epoch of our training loop in each precision, against a plain float32 loop on the same network.

    python benchmarks/precision.py --root_dir DATA [--variants fp32 bf16 bf16+compile] [--threads 2]
    python benchmarks/precision.py --model resnet50 --device cuda --batch_size 64

The small CNN trains on colored_mnist, and is scored on the validation rows after the last epoch. Any other model gets
random weights and made-up images of 3 x 224 x 224. Each loop takes one epoch in turn, and the gain is the median over
epochs after the first. The plain loop has its inputs on the device already, and neither loop evaluates or saves.
`waiting` is a variant that reads the gradient's norm in every step, as a CPU does.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from workload import StepsOnly, hardware, make_dataset, plain_epoch

from shiftzoo.core.errors import ShiftzooWarning
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.models.hardware import repeatable
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.display import table
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.callbacks import Callback
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults


class EpochByEpoch(StepsOnly):
    epochs_allowed = 0

    @property
    def done(self) -> bool:
        return self.at.epoch >= self.epochs_allowed

    def one_epoch(self) -> None:
        self.epochs_allowed += 1
        self.train()


def loop_of(variant: str, settings: dict[str, Any], dataset: Dataset, folder: Path) -> tuple[Callable[[], None], Any]:
    precision, *more = variant.replace("plain", "fp32").split("+")
    config = with_defaults(settings | {"precision": precision, "compile": "compile" in more})
    if "waiting" in more:
        config.supplied = type(config.supplied)(callbacks=(Callback(),))
    experiment = build_experiment(config, dataset)
    model = experiment.algorithm.model
    if variant != "plain":
        return EpochByEpoch(experiment, Observer(folder=RunFolder(folder), logs=CsvLogs(folder))).one_epoch, model
    x, y, _ = next(tensors_of(dataset.splits["train"]).batches(10**9)).to(experiment.algorithm.device)
    return plain_epoch(model, x, y, config.batch_size, clip=False), model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root_dir", default="datasets")
    parser.add_argument("--model", default="cnn")
    parser.add_argument("--variants", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ShiftzooWarning)
    torch.manual_seed(0)
    settings = {"model": args.model, "device": args.device, "batch_size": args.batch_size, "n_epochs": args.epochs}
    if args.model == "cnn":
        settings |= {"dataset": "colored_mnist", "root_dir": args.root_dir}
        dataset = load_dataset(with_defaults(settings))
    else:
        settings |= {"model_kwargs": {"pretrained": False}, "val_metric": "acc_avg"}
        dataset = make_dataset(25 * args.batch_size, 3, 224, 224)

    times: dict[str, list[float]] = {variant: [] for variant in ["plain", *args.variants]}
    with tempfile.TemporaryDirectory() as folder, repeatable(args.threads):
        loops = {variant: loop_of(variant, settings, dataset, Path(folder)) for variant in times}
        for _ in range(args.epochs):
            for variant, (one_epoch, _) in loops.items():
                start = time.perf_counter()
                one_epoch()
                if args.device == "cuda":
                    torch.cuda.synchronize()
                times[variant].append(time.perf_counter() - start)

    rows, val = [], dataset.splits["val"]
    for variant, (_, model) in loops.items():
        with torch.no_grad():
            right = sum(
                (model.eval()(x.to(args.device)).argmax(1).cpu() == y).sum() for x, y, _ in tensors_of(val).batches(128)
            )
        (first, *later), plain = times[variant], times["plain"][1:]
        gain = statistics.median(theirs / ours for ours, theirs in zip(later, plain, strict=True))
        figures = [first, statistics.median(later), gain, 100 * right / len(val)]
        rows.append([variant, *(f"{figure:.2f}" for figure in figures)])
    print(f"{hardware(args.device)}, {args.threads} threads, {args.model}")
    print(table(["loop", "first epoch, s", "later epochs, s", "gain", "val accuracy"], rows))


if __name__ == "__main__":
    main()
