"""From the arguments of `evaluate` and `adapt` to their work, for a run or for a table of past predictions."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from shiftzoo.adaptation.driver import adapt
from shiftzoo.config import OF_PAST_TABLE, Config, checked
from shiftzoo.core.errors import UserError
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.data.io.files import OPTIONS
from shiftzoo.fitting.stand_in import StandIn
from shiftzoo.monitoring.inquiry import Deployed, Inquiry
from shiftzoo.monitoring.observed import Sample, signals_of
from shiftzoo.options import AdaptOptions, EvaluateOptions, RowOptions
from shiftzoo.report.adaptation_words import adaptation_text
from shiftzoo.report.monitoring_files import evaluate, fail_if_alarmed, validate
from shiftzoo.runs.console import Console
from shiftzoo.runs.files import json_bytes

_OF_BOTH_TABLES = ("target", "domain", "time", "report_by", "true_values")


@dataclasses.dataclass(frozen=True)
class Past:
    """A table of past predictions: a path or a DataFrame."""

    data: Any


Model = Past | Callable[[str | None], Deployed]
"""Or what opens a run on a device."""


def evaluation_of(
    model: Model, data: Any, y: Any, groups: Any, options: EvaluateOptions, flags: dict[str, Any], console: Console
) -> dict[str, Any]:
    """The findings, which are also written where `options` say. `flags` has the other flags."""
    if data is not None:
        return evaluate(lambda: _inquiry("evaluate", model, data, y, groups, options, flags), options, console)
    if not isinstance(model, Past):
        raise UserError("Give the new rows to evaluate the run on. The page of a fit itself is its report.html.")
    return validate(lambda: _stand_in("evaluate", model, options, flags), options, console)


def evaluated(model: Model, data: Any, y: Any, groups: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """`evaluation_of` for a call from Python."""
    flags = _with_text({"overwrite": True} | flags)
    options, console = EvaluateOptions.take(flags), Console(quiet=True)
    with PROCESS_LOCK:
        found = evaluation_of(model, data, y, groups, options, flags, console)
    console.raise_unshown()
    fail_if_alarmed(found, options)
    return dict(json.loads(json_bytes(found)))


def adapted(model: Model, data: Any, y: Any, groups: Any, flags: dict[str, Any], quiet: bool) -> None:
    """Write the adapted run that the `flags` ask for."""
    flags = _with_text(flags)
    options, console = AdaptOptions.take(flags), Console(quiet)
    if options.metric and not isinstance(model, Past):
        raise UserError("A run is adapted for the metric that it was made for. Leave out --metric.")
    with PROCESS_LOCK, console.showing_warnings():
        summary = adapt(_inquiry("adapt", model, data, y, groups, options, flags), options, console)
    console.say(adaptation_text(summary["found"]))
    console.raise_unshown()


def reading_of(method: str, flags: dict[str, Any], others: Iterable[str] = ()) -> Config:
    """How to read a table. The `method` takes no more `flags`, but for the `others`."""
    if unknown := flags.keys() - set(OPTIONS):
        raise UserError(f"{method} has no option '{unknown.pop()}'. It takes {', '.join([*others, *OPTIONS])}.")
    return Config(**checked(flags))


def _inquiry(
    method: str, model: Model, data: Any, y: Any, groups: Any, options: RowOptions, flags: dict[str, Any]
) -> Inquiry:
    device, source_y = flags.pop("device", None), flags.pop("source_y", None)
    if isinstance(model, Past):
        deployed = _deployed(_stand_in(method, model, options, flags))
        options = dataclasses.replace(options, target=None, domain=None, time=None)  # which new rows may lack
    else:
        given = [
            *flags.keys() & set(OF_PAST_TABLE),
            *(own for own in ("prediction", "decide") if getattr(options, own)),
        ]
        if given:
            raise UserError(f"--{min(given)} is for a table of past predictions. A run knows that, so leave it out.")
        deployed = model(device)
    return Inquiry(deployed, data, reading_of(method, flags, vars(options)), options, y, groups, source_y)


def _stand_in(method: str, past: Past, options: RowOptions, flags: dict[str, Any]) -> StandIn:
    """It takes its settings out of `flags`, but for those that say how to read a file."""
    if not options.prediction:
        raise UserError("Say which column holds the past predictions, with --prediction. Or give a run's folder.")
    if options.source is not None:
        raise UserError("The table of past predictions is the source. Leave out --source.")
    settings = {name: flags.pop(name) for name in flags.keys() & set(OF_PAST_TABLE)}
    settings |= {name: getattr(options, name) for name in _OF_BOTH_TABLES if getattr(options, name)}
    flags.pop("device", None)
    reading_of(method, flags, [*vars(options), *OF_PAST_TABLE])
    return StandIn(past.data, checked(settings | flags), options)


def _deployed(model: StandIn) -> Deployed:
    reference = model.reference
    assert reference.held_out is not None
    signals = signals_of(model.predictor, model.held_out_rows, reference.summaries or [])
    held_out = Sample.of_source(reference.held_out, signals)
    return Deployed(Path(model.config.dataset), model.predictor, reference, model.record, held_out)


def _with_text(flags: dict[str, Any]) -> dict[str, Any]:
    """`flags` with text in place of paths."""
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
