"""An epoch of ResNet-18 on a folder of images, over that of a plain torchvision loop on the same files.

    python benchmarks/image_epoch.py --folder DATA/pacs_sample [--size 112] [--epochs 4] [--workers 0 2]

Both sides have random weights, batches of 32, fused Adam, all the cores, and random crops and flips. The plain loop
decodes its files in a DataLoader, with each number of --workers. The loops take one epoch each in turn, and neither
evaluates or saves. The ratio is the median over epochs, the first included, against the quickest plain loop.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from precision import EpochByEpoch
from torchvision import transforms
from workload import hardware

from shiftzoo.core.errors import ShiftzooWarning
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.models.hardware import repeatable
from shiftzoo.runs.csv_logs import CsvLogs
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.observer import Observer
from shiftzoo.training.settings import with_defaults

BATCH = 32


class Files(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset, size: int) -> None:
        rows = dataset.splits["train"]
        self.items = list(zip((it.path for it in rows.store.files_at(rows.x)), rows.y.tolist(), strict=True))
        self.transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(size, scale=(0.7, 1)),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.items[index]
        return self.transform(torchvision.datasets.folder.pil_loader(path)), label


def plain_loop(dataset: Dataset, size: int, n_workers: int) -> Callable[[], None]:
    model = torchvision.models.resnet18(num_classes=dataset.n_outputs)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loader = torch.utils.data.DataLoader(Files(dataset, size), BATCH, shuffle=True, num_workers=n_workers)

    def epoch() -> None:
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", required=True)
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    args = parser.parse_args()
    warnings.simplefilter("ignore", ShiftzooWarning)
    settings = {"dataset": args.folder, "test_domains": ["sketch"], "model": "resnet18", "device": "cpu"}
    settings |= {"model_kwargs": {"pretrained": False}, "target_resolution": [args.size], "mirror_images": True}
    config = with_defaults(settings | {"batch_size": BATCH, "n_epochs": args.epochs})
    dataset = load_dataset(config)
    with tempfile.TemporaryDirectory() as folder, repeatable(torch.get_num_threads()):
        trainer = EpochByEpoch(
            build_experiment(config, dataset), Observer(folder=RunFolder(Path(folder)), logs=CsvLogs(Path(folder)))
        )
        loops = {f"plain, {n} workers": plain_loop(dataset, args.size, n) for n in args.workers}
        times: dict[str, list[float]] = {name: [] for name in [*loops, "ours"]}
        for _ in range(args.epochs):
            for name, epoch in (loops | {"ours": trainer.one_epoch}).items():
                start = time.perf_counter()
                epoch()
                times[name].append(time.perf_counter() - start)

    print(f"{hardware()}, {len(dataset.splits['train'])} images, view {config.additional_train_transform}")
    for name, seconds in times.items():
        print(f"{name}: {', '.join(f'{it:.1f}' for it in seconds)} s")
    quickest = min((times[name] for name in loops), key=statistics.median)
    ratio = statistics.median(ours / plain for ours, plain in zip(times["ours"], quickest, strict=True))
    print(f"Ratio {ratio:.2f}.")


if __name__ == "__main__":
    main()
