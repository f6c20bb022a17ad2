"""Training a network to its end, and what that gives."""

import functools
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from shiftzoo.algorithms import Picture
from shiftzoo.algorithms.base.algorithm import Tables
from shiftzoo.algorithms.base.registry import is_ours
from shiftzoo.algorithms.group_algorithm import GroupAlgorithm
from shiftzoo.core import process_group
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import RunFailed, UserError
from shiftzoo.core.model_names import origin
from shiftzoo.core.randomness import derive
from shiftzoo.core.seeding import seeded
from shiftzoo.core.tensors import load_weights
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.predictions import Predictions
from shiftzoo.models.hardware import repeatable
from shiftzoo.predictors.algorithm import AlgorithmPredictor, probed
from shiftzoo.predictors.base import Predictor, State, predictor_class
from shiftzoo.predictors.network import NetworkPredictor, network_features
from shiftzoo.predictors.probes import probe_rows
from shiftzoo.predictors.reference import Reference, reference_of
from shiftzoo.predictors.schema import Schema, describe
from shiftzoo.runs import display
from shiftzoo.runs.csv_text import csv_bytes
from shiftzoo.runs.settings import lasting_settings
from shiftzoo.training.adapting import reported_predictions
from shiftzoo.training.convergence import warn_if_one_class, warn_if_still_learning
from shiftzoo.training.experiment import Experiment
from shiftzoo.training.fit_result import FitResult
from shiftzoo.training.row_monitor import hardest_rows
from shiftzoo.training.trainer import Trainer

TILE = 64
"""Smaller images are enlarged to about this many pixels a side."""


def training_noise(algorithm: GroupAlgorithm) -> AbstractContextManager[None]:
    """Within the block, torch's generators are seeded as they are for training the algorithm's run."""
    return seeded(derive(algorithm.config.seed, "training"), algorithm.device)


@contextmanager
def training_context(experiment: Experiment) -> Iterator[None]:
    """Within the block, torch has the run's threads, deterministic kernels and seeded generators."""
    with repeatable(experiment.config.n_threads or 1), training_noise(experiment.algorithm):
        yield


class FittedNetwork(FitResult):
    """The result of a `trainer` that is done. It predicts with the run's own algorithm, at its best epoch."""

    setup: Experiment

    def __init__(self, trainer: Trainer) -> None:
        best, config = trainer.best, trainer.config
        if best.epoch is None:
            raise RunFailed(f"No epoch had a usable {config.val_metric} on the val split. Choose another --val_metric.")
        self._trainer, self.setup, self.history, self.known = trainer, trainer.experiment, trainer.history, {}
        self.summary = trainer.progress() | {"best_epoch": best.epoch, "best_step": best.step, "splits": best.splits}
        self._tables: Tables | None = None
        if not self.summary["stopped_early"]:
            warn_if_still_learning(config, trainer.val_losses)

    @contextmanager
    def _at_best_epoch(self) -> Iterator[GroupAlgorithm]:
        with training_context(self.setup):
            if self._tables is None:
                self._tables = found_tables(self.setup)  # these speak of the whole run
                load_weights(self.setup.algorithm, self._trainer.best.weights, "The best epoch")
            yield self.setup.algorithm

    @cached_property
    def predictor(self) -> Predictor:  # type: ignore[override]
        """It is built anew from the best weights, as it would be from a run's folder."""
        (schema, state), config = self.schema_and_state(), self.setup.config
        kind = predictor_class(schema["kind"], config.plugin)
        return kind(lasting_settings(config), schema, state, config.device, config.supplied.model)

    def _predict(self, split: str) -> Predictions:
        config = self.setup.config
        # The other processes of a shared run take part in the predictions that are saved.
        with self._at_best_epoch(), process_group.together(bool(config.distributed and config.save_pred)):
            return reported_predictions(self.setup, self.setup.dataset.splits[split])

    def schema_and_state(self) -> tuple[Schema, State]:
        schema = describe(self.setup.source, self.setup.dataset)
        with self._at_best_epoch() as algorithm:
            schema["probed"] = probed(algorithm, schema["blank"]).numpy()
            is_plain = self.setup.config.save_best and _predicts_with_network_alone(algorithm, schema)
        kind = NetworkPredictor if is_plain else AlgorithmPredictor
        return schema | {"kind": kind.kind}, as_arrays(self._trainer.best.weights)

    def reference(self) -> Reference:
        values = self._source_values()
        with self._at_best_epoch() as algorithm:
            return reference_of(
                self.setup, values, functools.partial(network_features, algorithm.model, self.setup.config)
            )

    def findings(self) -> dict[str, bytes]:
        folder = self._trainer.observer.folder
        with self._at_best_epoch() as algorithm:
            tables = dict(self._tables or {})
            if self.setup.config.monitor_rows and folder is not None:
                tables["hardest"] = hardest_rows(folder.path, self.setup.dataset)
            return found_files(algorithm, tables)

    def closing_lines(self, folder: Path) -> list[str]:
        config, dataset = self.setup.config, self.setup.dataset
        best, n_steps = self._trainer.best, self.summary["steps"]
        if "val" in self.known:
            warn_if_one_class(config, dataset, self.known["val"].decisions)
        lines = []
        if config.patience and best.evaluations_since >= config.patience:
            lines.append(f"Stopped early: no better {config.val_metric} in {config.patience} evaluations.")
        elif self.summary["stopped_early"]:
            lines.append(f"Stopped early by the algorithm or a callback, after {n_steps} steps.")
        if n_skipped := self.summary["skipped_steps"]:
            lines.append(
                f"Skipped {n_skipped} of {n_steps} steps, the last because {self.setup.algorithm.skips.reason}."
            )
        chosen = "Last epoch" if config.choose_epoch == "last" else f"Best epoch by val {config.val_metric}"
        lines += [f"\n{chosen}: {best.epoch} (step {best.step})\n", display.group_table(dataset, best.splits)]
        if adapter := self.setup.adapter:
            lines.append(
                f"\nThis is adaptation: {adapter.name} saw the test inputs. The saved model is not adapted; "
                f"`shiftzoo adapt --algorithm {adapter.name}` adapts it to new rows."
            )
        elif self.summary["adaptation"]:
            lines.append(f"\nThis is adaptation: training saw the inputs of the {config.unlabeled_split} split.")
        return [*lines, f"\nLogs, predictions and weights are in {folder}"]


def _predicts_with_network_alone(algorithm: GroupAlgorithm, schema: Schema) -> bool:
    """Whether the bare network gives the algorithm's outputs. Two probes can show that only for built-in code."""
    config, parts = algorithm.config, [part for part in algorithm.modules() if isinstance(part, GroupAlgorithm)]
    if origin(config.model) == "own" or not all(is_ours(type(part)) for part in parts):
        return False
    if algorithm.needs.whole_groups or algorithm.row_scores(torch.from_numpy(schema["probed"])):
        return False
    try:
        plain = NetworkPredictor(lasting_settings(config), schema, as_arrays(algorithm.state_dict()), config.device)
    except UserError:  # the algorithm has changed the network
        return False
    return np.allclose(plain.outputs(probe_rows(schema["blank"])), schema["probed"], atol=1e-6)


def found_tables(experiment: Experiment) -> Tables:
    """The tables that the algorithm found, with its rows for the test splits."""
    algorithm, tables = experiment.algorithm, experiment.algorithm.findings()
    for split in experiment.splits:
        if split in ("train", "val"):
            continue
        for name, more in algorithm.findings_on(split, tensors_of(experiment.dataset.splits[split])).items():
            tables[name] = {key: [*values, *more.get(key, ())] for key, values in tables[name].items()}
    return tables


@torch.no_grad()
def found_files(algorithm: GroupAlgorithm, tables: Tables) -> dict[str, bytes]:
    """The contents of a CSV file for each of `tables`, and of a PNG file for each of the algorithm's pictures."""
    files = {
        f"found_{name}.csv": csv_bytes([columns, *zip(*columns.values(), strict=True)])
        for name, columns in tables.items()
    }
    return files | {f"found_{name}.png": as_png(picture) for name, picture in algorithm.eval().pictures().items()}


def as_png(picture: Picture) -> bytes:
    """A PNG file with the picture's images in a grid, and its caption as the Description."""
    from PIL import Image, PngImagePlugin

    n_rows, n_columns, n_channels, height, width = picture.images.shape
    tiles = picture.images.flatten(0, 1)[:, :3].float().cpu().nan_to_num().clamp(0, 1)
    tiles = tiles.expand(-1, 3, -1, -1) if n_channels == 1 else F.pad(tiles, (0, 0, 0, 0, 0, 3 - tiles.shape[1]))
    tiles = F.pad(F.interpolate(tiles, scale_factor=max(1, TILE // max(height, width))), (1, 1, 1, 1), value=1.0)
    sheet = tiles.unflatten(0, (n_rows, n_columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_itxt("Description", picture.caption.encode(errors="replace").decode())
    Image.fromarray((255 * sheet).round().byte().numpy()).save(file, "png", pnginfo=notes)
    return file.getvalue()
