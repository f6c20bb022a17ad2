"""The algorithms that need no gradients, as a weight for each row."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import adapter_named
from shiftzoo.algorithms.reweighting.reweight import ReWeight
from shiftzoo.config import Config
from shiftzoo.core import hparams
from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing
from shiftzoo.core.model_names import learners
from shiftzoo.core.randomness import stream
from shiftzoo.data.samplers import equal_subsample

WITHOUT_GRADIENTS = "ERM ReSample RWY SUBG SUBY ReWeight SqrtReWeight CBLoss JTT groupDRO".split()
"""The algorithms that can train any model which takes row weights. rounds.py has the last two."""
FOR_NETWORKS = "first_stage_fraction"
"""The hyperparameter that shares out a network's steps."""


def algorithm_hparams(config: Config, solved: Container[str]) -> dict[str, Any]:
    """The algorithm's hyperparameters. It is refused unless it is row weights, or is `solved` by the model."""
    known = algorithms()
    usable = [name for name in known if name in WITHOUT_GRADIENTS or name in solved]
    for name in (config.algorithm, *config.combine, config.infer_groups):
        if name is not None and adapter_named(name):
            raise UserError(
                f"In a run, {name} goes around a network, and --model {config.model} is not one. Use --model mlp. "
                "Or train without it and use `shiftzoo adapt`, where BBSE, LabelShiftEM and LAME suit every model."
            )
        if name is not None and name not in usable:
            others = [model for model in learners() if name in learners()[model].solves]
            needs = f"{listing(others)} or a network" if others else "the gradients of a network"
            raise UserError(
                f"{name} needs {needs}, and --model {config.model} is not one. With it, use "
                f"{', '.join(usable[:-1])} or {usable[-1]}. For {name}, use --model {next(iter(others), 'mlp')}."
            )
    if FOR_NETWORKS in config.hparams:
        raise UserError(f"The hyperparameter '{FOR_NETWORKS}' acts only on a network. Leave it out.")
    values = hparams.resolve(known[config.algorithm], config.hparams, 1, 1.0, config.hparam_defaults == "small")
    return _acting(values)


def drawn_hparams(config: Config, chosen: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """The algorithm's hyperparameters in one trial of a search. Those `chosen` by the user stay."""
    return _acting(
        hparams.draw(algorithms()[config.algorithm], seed, 1, 1.0, chosen, config.hparam_defaults == "small")
    )


def _acting(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != FOR_NETWORKS}


def row_weights(config: Config, g: Ints, may_leave_out: bool) -> Floats:
    """The weight of each row, given the rows' groups `g`. A row that subsampling leaves out has 0.

    Where rows may not be left out, groups get equal weight instead.
    """
    kept = np.arange(len(g))
    if config.subsample_groups and may_leave_out:
        kept = equal_subsample(g, stream(config.seed, "subsample"))
    weights, algorithm = np.zeros(len(g)), algorithms()[config.algorithm]
    weights[kept] = 1
    if issubclass(algorithm, ReWeight):
        weights *= algorithm.weight_by_size(torch.from_numpy(np.bincount(g)).double(), config.hparams).numpy()[g]
    if config.uniform_over_groups or config.subsample_groups:
        weights[kept] /= np.bincount(g[kept])[g[kept]]
    return weights
