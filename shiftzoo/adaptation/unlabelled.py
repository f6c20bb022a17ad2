"""Adapting a predictor to a new domain's rows, without their labels."""

from typing import Any

import torch

from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.adapter import FEWEST_ROWS, Adaptation, Adapter, adapter_named
from shiftzoo.algorithms.composition.new_domain import NewDomain, SourceRows
from shiftzoo.algorithms.test_time.label_shift import LEAST, LabelShift
from shiftzoo.algorithms.test_time.label_shift_em import LabelShiftEM
from shiftzoo.algorithms.test_time.lame import LAME
from shiftzoo.algorithms.test_time.network import NetworkAdapter
from shiftzoo.core.arrays import as_arrays
from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.values import literal
from shiftzoo.data.dataset import Rows
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.evaluation.outcomes import Outcomes
from shiftzoo.evaluation.readouts import Classes, readout_of
from shiftzoo.predictors.adapted_network import AdaptedNetworkPredictor, network_of
from shiftzoo.predictors.algorithm import AlgorithmPredictor
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.label_shift import LabelShiftPredictor
from shiftzoo.predictors.lame import LamePredictor
from shiftzoo.predictors.wrapper import WrapperPredictor, innermost


def adapted_without_labels(
    predictor: Predictor, held_out: Outcomes | None, rows: Rows, name: str, hparams: dict[str, Any]
) -> tuple[Predictor, dict[str, Any]]:
    """Adapt `predictor`, which stays as it is, to one new domain.

    Args:
        predictor: Any classifier.
        held_out: Its probabilities for labelled source rows that it did not train on. Only BBSE and EM need them.
        rows: The new domain's encoded rows.
        name: A test-time method of the registry, or EM for LabelShiftEM.
        hparams: The method's hyperparameters, as values or as text.

    Returns:
        A predictor around `predictor`, or that itself if a collapse was undone. And, as plain data, the `method`, all
        its `hparams`, whether it was `undone`, and `sentences` that say what changed.

    Raises:
        UserError: If the name or a hyperparameter is wrong, or the method cannot act on this model or so few rows.
    """
    given = {key: literal(value) if isinstance(value, str) else value for key, value in hparams.items()}
    adapter, readout = method_named(name)(given), readout_of(predictor.dataset)
    if not isinstance(readout, Classes):
        raise UserError(
            f"{adapter.name} works only for classification, and this is {predictor.dataset.task}. Adapt with labels."
        )
    _check_predictor(adapter, predictor)
    if len(rows) < FEWEST_ROWS:
        raise UserError(f"{adapter.name} needs {FEWEST_ROWS} new rows or more, and got {len(rows)}. Give it more.")
    source = None if held_out is None else _source_rows(held_out)
    outputs = torch.from_numpy(predictor.outputs(rows))
    domain = NewDomain(tensors_of(rows), outputs, readout, predictor.config.seed, network_of(predictor), source)
    result = adapter(domain)
    report = {
        "method": adapter.name,
        "hparams": adapter.hparam_values,
        "undone": result.undone,
        "sentences": result.sentences,
    }
    return predictor if result.undone else _wrapped(predictor, adapter, result), report


def method_named(name: str) -> type[Adapter]:
    """The class of the test-time method `name`. Any other name raises `UserError`."""
    kind = LabelShiftEM if name.casefold() == "em" else adapter_named(name)
    if kind is None or not _can_be_stored(kind):
        usable = [other for other in algorithms() if _can_be_stored(adapter_named(other))]
        raise UserError(f"'{name}' is not a method that adapts a run without labels. {suggestion(name, usable)}")
    return kind


def _can_be_stored(kind: type[Adapter] | None) -> bool:
    return kind is LAME or (kind is not None and issubclass(kind, LabelShift | NetworkAdapter))


def _check_predictor(adapter: Adapter, predictor: Predictor) -> None:
    trained = innermost(predictor)
    if adapter.uses_network and isinstance(trained, AlgorithmPredictor) and trained.algorithm.needs.whole_groups:
        raise UserError(
            f"{adapter.name} calls the network alone, and {predictor.config.algorithm} predicts with more than that. "
            "Use BBSE or LabelShiftEM."
        )
    adapter.check(network_of(predictor), predictor.config)
    while isinstance(adapter, NetworkAdapter) and isinstance(predictor, WrapperPredictor):
        if not isinstance(predictor, AdaptedNetworkPredictor):
            raise UserError(
                f"{adapter.name} changes the network, and this run corrects the outputs that the network gives now. "
                f"Apply {adapter.name} to the run that this one was made from, and then correct that."
            )
        predictor = predictor.inner


def _source_rows(held_out: Outcomes) -> SourceRows:
    p, y, weights = map(torch.tensor, (held_out.values, held_out.y, held_out.weights))
    return SourceRows(p.double().clamp(min=LEAST).log(), y, weights)


def _wrapped(predictor: Predictor, adapter: Adapter, result: Adaptation) -> Predictor:
    if isinstance(adapter, LabelShift):
        return LabelShiftPredictor.around(predictor, **as_arrays(result.learned))
    if isinstance(adapter, NetworkAdapter):
        return AdaptedNetworkPredictor.around(predictor, weights=as_arrays(result.learned))
    return LamePredictor.around(predictor, hparams=adapter.hparam_values)
