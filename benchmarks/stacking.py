"""Run-steps a second of a stack, over those of our own single run.

    python benchmarks/stacking.py [--algorithms ERM IRM] [--runs 4 32] [--widths 64 256] [--device cuda]

One thread, MLP 32-64-64-2, batch 64, 8 groups, Adam, clipping at norm 1. Every run has its own seed, learning rate,
weight decay and hyperparameters. A round times 200 steps of a single run and then of the stack, each with its sampler
and per-group log and without evaluation; the stack's time includes putting it together. The gain is the median over
rounds.
"""

import argparse
import itertools
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from workload import StepsOnly, hardware, make_dataset

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.core import hparams
from shiftzoo.core.errors import ShiftzooWarning
from shiftzoo.data.dataset import Dataset
from shiftzoo.runs.csv_logs import CsvLogs, HeldLogs
from shiftzoo.runs.display import table
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.experiment import Experiment, build_experiment
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults
from shiftzoo.training.stacked.trainer import Member, StackTrainer

STEPS, BATCH = 200, 64


class StepsOnlyMember(Member):
    def _evaluate(self) -> None:
        pass


class StepsOnlyStack(StackTrainer):
    def _measure(self, split: str) -> list[Any]:
        return [None] * len(self.members)


def experiment(settings: dict[str, Any], seed: int, dataset: Dataset) -> Experiment:
    lr, drawn = 1e-3 * (1 + seed / 32), hparams.draw(algorithms()[settings["algorithm"]], seed, STEPS, 1e-3)
    own = {"seed": seed, "lr": lr, "weight_decay": lr / 10, "hparams": drawn, "checkpoint_seconds": 3600}
    fixed = {"batch_size": BATCH, "n_steps": STEPS, "max_grad_norm": 1.0, "val_metric": "acc_avg", "n_threads": 1}
    return build_experiment(with_defaults(settings | own | fixed), dataset)


def seconds(train: Callable[[], None], device: str) -> float:
    start = time.perf_counter()
    train()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def one_round(settings: dict[str, Any], n_runs: int, dataset: Dataset) -> tuple[float, float]:
    """Microseconds for one step of one run, alone and stacked."""
    with tempfile.TemporaryDirectory() as folder:
        single = StepsOnly(
            experiment(settings, 0, dataset), Observer(folder=RunFolder(Path(folder)), logs=CsvLogs(Path(folder)))
        )
        members = [
            StepsOnlyMember(experiment(settings, seed, dataset), Observer(logs=HeldLogs(Path(folder))))
            for seed in range(n_runs)
        ]
        stack = StepsOnlyStack(members, experiment(settings, 0, dataset))
        alone, stacked = seconds(single.train, settings["device"]), seconds(stack.train, settings["device"])
    assert all(member.ending == "completed" for member in members)
    return 1e6 * alone / STEPS, 1e6 * stacked / STEPS / n_runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--algorithms", nargs="+", default=["ERM", "groupDRO", "IRM", "VREx"])
    parser.add_argument("--runs", nargs="+", type=int, default=[32])
    parser.add_argument("--widths", nargs="+", type=int, default=[64])
    parser.add_argument("--model", default="mlp", choices=["mlp", "cnn"], help="the cnn gets images of 2 x 14 x 14")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ShiftzooWarning)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dataset = make_dataset(STEPS * BATCH, *([32] if args.model == "mlp" else [2, 14, 14]))

    rows = []
    for name, width, n_runs in itertools.product(args.algorithms, args.widths, args.runs):
        settings = {"algorithm": name, "model": args.model, "model_kwargs": {"width": width}}
        settings |= {"device": args.device, "precision": args.precision}
        _, *pairs = (one_round(settings, n_runs, dataset) for _ in range(1 + args.rounds))  # the first warms up
        gains = [alone / stacked for alone, stacked in pairs]
        gain = statistics.median(gains)
        medians = [f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True)]
        spread = f"{min(gains):.1f} to {max(gains):.1f}"
        rows.append([name, str(width), str(n_runs), *medians, f"{gain:.1f}", spread])
    print(f"{hardware(args.device)}, {args.rounds} rounds")
    print(table(["algorithm", "width", "runs", "us alone", "us stacked", "gain", "range"], rows))


if __name__ == "__main__":
    main()
