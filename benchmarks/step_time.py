"""Time per step of the real training loop, over that of a plain PyTorch loop doing ERM.

    python benchmarks/step_time.py [--algorithms ERM IRM] [--rounds 15] [--compile]

One thread, MLP 100-128-128-2, batch 128, 8 groups, and on both sides fused Adam and clipping at norm 1. A round times
200 steps of each algorithm, each right after 200 of the plain loop, so that a slow moment falls on both alike. The
ratio is the median over rounds. Our side is `Trainer.train`, with its sampler and its per-group CSV log; it leaves out
the evaluation and the checkpoint at the end of an epoch, which the plain loop does not have either. The work between
stages is included, and in so short a run it is most of the time of EIIL. With --compile, one step before the
200 does the compiling, and its time is shown by itself.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from workload import StepsOnly, hardware, make_dataset, plain_epoch

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.display import table
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults

STEPS, BATCH = 200, 128
COMPILED = ["ERM", "groupDRO", "IRM"]
"""The methods that --compile times, unless others are named."""

Loop = Callable[[], int]
"""Trains, and returns the number of steps that it took."""


def plain_loop(dataset: Dataset) -> Loop:
    model = nn.Sequential(nn.Linear(100, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    epoch = plain_epoch(model, tensors_of(dataset.splits["train"]).x, tensors_of(dataset.splits["train"]).y, BATCH)
    return lambda: epoch() or STEPS


def our_loop(name: str, dataset: Dataset, folder: Path, compiled: bool) -> Loop:
    settings = {"batch_size": BATCH, "n_steps": STEPS, "max_grad_norm": 1.0, "val_metric": "acc_avg", "device": "cpu"}
    config = with_defaults({"algorithm": name, "model_kwargs": {"width": 128}, "compile": compiled, **settings})
    trainer = StepsOnly(build_experiment(config, dataset), Observer(folder=RunFolder(folder), logs=CsvLogs(folder)))
    if compiled:
        start = time.perf_counter()
        trainer._update(next(trainer.algorithm.train_loader().epoch(0)))
        print(f"{name} compiled in {time.perf_counter() - start:.1f} s")
    return lambda: trainer.train() or trainer.at.step


def microseconds_a_step(loop: Loop) -> float:
    start = time.perf_counter()
    n_steps = loop()
    return (time.perf_counter() - start) / n_steps * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algorithms", nargs="+")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ShiftzooWarning)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dataset = make_dataset(STEPS * BATCH, 100)

    names = [algorithms().name_of(name) for name in args.algorithms or (COMPILED if args.compile else algorithms())]
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as folder:
        microseconds_a_step(plain_loop(dataset))  # to warm up
        for _ in range(args.rounds):
            for name in list(times):
                try:
                    ours = our_loop(name, dataset, Path(folder), args.compile)
                except UserError as error:  # such as a method for images
                    print(f"{name} is left out: {error}")
                    del times[name]
                    continue
                plain = microseconds_a_step(plain_loop(dataset))
                times[name].append((microseconds_a_step(ours), plain))

    rows = []
    for name, pairs in times.items():
        ratios = [ours / plain for ours, plain in pairs]
        ratio = statistics.median(ratios)
        medians = [f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True)]
        rows.append([name, *medians, f"{ratio:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
    print(f"{hardware()}, {args.rounds} rounds")
    print(table(["algorithm", "us a step", "plain loop", "ratio", "range"], rows))


if __name__ == "__main__":
    main()
