"""Building the tiny problem of the reference values around the real algorithm classes."""

import json
import os
import re
from pathlib import Path

import torch
from torch import nn

from shiftzoo.algorithms import Context, Recipe
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.config import Config
from shiftzoo.core.draws import Draws
from shiftzoo.data.batch import Batch
from shiftzoo.data.grouper import Grouper
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.evaluation.losses import Accuracy, CrossEntropy
from shiftzoo.models.networks import Model

PATH = Path(os.environ.get("SHIFTZOO_REFERENCE_VALUES") or Path(__file__).with_name("reference_values.json"))
REFERENCE = json.loads(PATH.read_text())
SIZES = REFERENCE["sizes"]


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def named_tensors(network, prefix=""):
    """A network's parameters under the file's names: Wk and bk for the k-th linear layer, gaink and shiftk after it."""
    found, k = {}, 0
    for module in network.modules():
        if isinstance(module, nn.Linear):
            k += 1
            found |= {f"W{k}": module.weight, f"b{k}": module.bias}
        elif isinstance(module, nn.BatchNorm1d):
            found |= {f"gain{k}": module.weight, f"shift{k}": module.bias}
    return {prefix + name: value for name, value in found.items()}


def assign(tensors, values):
    assert tensors.keys() == values.keys()
    with torch.no_grad():
        for name, target in tensors.items():
            assert target.shape == tensor(values[name]).shape, name
            target.copy_(tensor(values[name]))


def new_model():
    featurizer = nn.Sequential(nn.Linear(SIZES["inputs"], SIZES["hidden"]), nn.Tanh())
    model = Model(featurizer, nn.Linear(SIZES["hidden"], SIZES["classes"]), SIZES["hidden"])
    assign(named_tensors(model), REFERENCE["initial_weights"])
    return model


def layer_widths(case, network):
    """The output widths of the linear layers of one of the case's extra networks."""
    extra = case.get("initial_extra", {})
    return [len(values) for name, values in extra.items() if re.fullmatch(rf"{network}\.b\d+", name)]


def batches(case):
    for labeled, unlabeled in zip(REFERENCE["batches"][case["batches"]], REFERENCE["unlabeled"], strict=True):
        y, g = torch.tensor(labeled["y"]), torch.tensor(labeled["g"])
        batch = Batch(tensor(labeled["x"]), y, torch.stack([g, y], dim=1), ids=torch.arange(len(y)))
        if case["uses_unlabeled"]:
            g = torch.tensor(unlabeled["g"])
            metadata = torch.stack([g, torch.zeros_like(g)], dim=1)
            taught = tensor(unlabeled["teacher_probs"]) if case["algorithm"] == "NoisyStudent" else None
            batch.unlabeled = Batch(tensor(unlabeled["x"]), taught, metadata, x_strong=tensor(unlabeled["x_strong"]))
        yield batch


def training_rows(case):
    """The batch that is repeated; or else rows that have the file's counts, of which only the counts matter."""
    if case["batches"] == "repeated":
        batch = next(batches(case))
        return TensorRows(*batch, batch.ids)
    counts = torch.tensor(REFERENCE["train_counts"])
    cell = torch.arange(counts.numel()).repeat_interleave(counts.flatten())
    y, g = cell // counts.shape[1], cell % counts.shape[1]
    return TensorRows(torch.zeros(len(y), SIZES["inputs"]), y, torch.stack([g, y], dim=1), torch.arange(len(y)))


class RecordedDraws(Draws):
    def __init__(self, recorded):
        super().__init__(0, torch.device("cpu"))
        self.recorded = recorded

    def take(self, name, choose):
        if name == "coin":  # not recorded, as LISA's probability is 0 or 1
            return super().take(name, choose)
        return torch.tensor(self.recorded[name])


def construct(case, hparams, n_steps):
    n_groups = SIZES["groups"] + case["uses_unlabeled"]
    fields = {"g": list(map(str, range(n_groups))), "y": list(map(str, range(SIZES["classes"])))}
    rows = training_rows(case)
    unlabeled = TensorRows(rows.x, None, rows.metadata, rows.ids) if case["uses_unlabeled"] else None
    context = Context(rows, rows, fields, ["g", "y"], SIZES["classes"], n_steps, new_model, unlabeled=unlabeled)
    config = Config(optimizer="SGD", lr=REFERENCE["lr"], context=context)
    recipe = Recipe(algorithms()[case["algorithm"]], hparams)
    grouper = Grouper(fields, ["g", "y"] if recipe.needs().groups == "cells" else ["g"])
    return recipe.build(config, new_model(), grouper, CrossEntropy(), Accuracy(), n_steps)
