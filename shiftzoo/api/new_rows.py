"""From the arguments of `evaluate` and `adapt` to their work, for a run or for a table of past predictions."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from shiftzoo.adaptation.advice import advice_for
from shiftzoo.adaptation.driver import adapt
from shiftzoo.config import OF_PAST_TABLE, Config, checked
from shiftzoo.core.errors import RunFailed, UserError, listing, warn
from shiftzoo.core.randomness import PROCESS_LOCK
from shiftzoo.data.io.files import OPTIONS
from shiftzoo.fitting.stand_in import StandIn
from shiftzoo.monitoring.driver import Evaluation
from shiftzoo.monitoring.findings import Findings
from shiftzoo.monitoring.inquiry import Deployed, Inquiry
from shiftzoo.monitoring.observed import Sample, signals_of
from shiftzoo.options import AdaptOptions, EvaluateOptions, RowOptions
from shiftzoo.report.adaptation_words import adaptation_text
from shiftzoo.report.fit_verdict import sentences_of
from shiftzoo.report.monitoring_files import checked_output, findings_page, validation_page, write_evaluation
from shiftzoo.report.monitoring_json import as_plain_data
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
    checked_output(options)
    if data is None:
        return _validation_of(model, options, flags, console)
    with console.showing_warnings():
        evaluation = Evaluation(_inquiry("evaluate", model, data, y, groups, options, flags), options.metric)
        findings = evaluation.findings()
        _check_alarms(findings, options)
        if findings.n_trained_on and not findings.follows_files:
            warn(f"The model learned from {findings.n_trained_on:,} of the labelled rows, so the scores flatter it.")
        advice = advice_for(evaluation, findings)
    found = as_plain_data(findings, advice) | {"warnings": console.warnings}
    write_evaluation(found, lambda: findings_page(findings, found), options)
    return found


def fail_if_alarmed(found: dict[str, Any], options: EvaluateOptions) -> None:
    """Raise RunFailed with what has drifted or dropped, if the `options` ask for that."""
    alarms, lines = [alarm for alarm in found.get("alarms", []) if getattr(options, alarm["flag"])], []
    if names := [alarm["column"] or "the predictions" for alarm in alarms if alarm["flag"] == "fail_on_drift"]:
        lines.append(f"Drift in: {listing(names, len(names))}")
    lines += [alarm["text"] for alarm in alarms if alarm["flag"] == "fail_on_drop"][:1]
    if lines:
        raise RunFailed("\n".join([*lines, found["verdict"][0]]))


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


def _validation_of(model: Model, options: EvaluateOptions, flags: dict[str, Any], console: Console) -> dict[str, Any]:
    """For a table of past predictions alone, the figures and the page that `fit` would give."""
    if not isinstance(model, Past):
        raise UserError("Give the new rows to evaluate the run on. The page of a fit itself is its report.html.")
    if options.fail_on_drift or options.fail_on_drop:
        raise UserError("An alarm judges new rows. Give those after the past predictions, or leave it out.")
    with console.showing_warnings():
        stand_in = _stand_in(model, options, flags, _reading("evaluate", options, flags))
        summary = {"found": json.loads(json_bytes(stand_in.found())), "warnings": console.warnings, "splits": {}}
    config = stand_in.config.settings()
    found = sentences_of(config, summary) | {"warnings": console.warnings, "found": summary["found"]}
    write_evaluation(found, lambda: validation_page(config, summary), options)
    return found


def _check_alarms(found: Findings, options: EvaluateOptions) -> None:
    """Refuse an alarm that could never be raised. Where labels come late, the other one may stand in meanwhile."""
    if options.fail_on_drift and not (found.drift or found.drift_of_predictions):
        raise UserError(
            "--fail_on_drift cannot judge: the run has no summary of its inputs. Pass --source with its data."
        )
    if not options.fail_on_drop:
        return
    if not found.alarms.has_limits:
        raise UserError(
            "--fail_on_drop cannot judge: the run has no held-out predictions of this model. Evaluate the run that it "
            "was made from, or adapt it with labels."
        )
    targets = listing(map(repr, found.inquiry.roles.targets))
    if not found.labelled and not options.fail_on_drift:
        raise UserError(
            f"--fail_on_drop needs labels, and no row has one in {targets}. Until then, add --fail_on_drift."
        )
    if not found.labelled:
        warn(f"No row has a label in {targets} yet, so --fail_on_drop has judged nothing.")


def _reading(method: str, options: RowOptions, flags: dict[str, Any]) -> Config:
    own = {name: value for name, value in flags.items() if name not in (*OF_PAST_TABLE, "device", "source_y")}
    return reading_of(method, own, vars(options))


def _inquiry(
    method: str, model: Model, data: Any, y: Any, groups: Any, options: RowOptions, flags: dict[str, Any]
) -> Inquiry:
    reading = _reading(method, options, flags)
    if isinstance(model, Past):
        deployed = _deployed(_stand_in(model, options, flags, reading))
        options = dataclasses.replace(options, target=None, domain=None, time=None)  # which new rows may lack
    else:
        given = [name for name in (*OF_PAST_TABLE, "prediction", "decide") if (flags | vars(options)).get(name)]
        if given:
            raise UserError(f"--{given[0]} is for a table of past predictions. A run knows that, so leave it out.")
        deployed = model(flags.get("device"))
    return Inquiry(deployed, data, reading, options, y, groups, flags.get("source_y"))


def _stand_in(past: Past, options: RowOptions, flags: dict[str, Any], reading: Config) -> StandIn:
    if not options.prediction:
        raise UserError("Say which column holds the past predictions, with --prediction. Or give a run's folder.")
    if options.source is not None:
        raise UserError("The table of past predictions is the source. Leave out --source.")
    settings = {name: flags[name] for name in OF_PAST_TABLE if name in flags}
    settings |= {name: getattr(options, name) for name in _OF_BOTH_TABLES if getattr(options, name)}
    return StandIn(
        past.data, checked(settings) | {name: getattr(reading, name) for name in OPTIONS if name in flags}, options
    )


def _deployed(model: StandIn) -> Deployed:
    reference = model.reference
    assert reference.held_out is not None
    signals = signals_of(model.predictor, model.held_out_rows, reference.summaries or [])
    held_out = Sample.of_source(reference.held_out, signals)
    return Deployed(Path(model.config.dataset), model.predictor, reference, model.record, held_out)


def _with_text(flags: dict[str, Any]) -> dict[str, Any]:
    """`flags` with text in place of paths."""
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
