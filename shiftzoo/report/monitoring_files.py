"""An evaluation as a page or as JSON. Each file holds its own checksum, so that only an unedited one is replaced.

Keys:
    verdict, notes, warnings: The sentences that are printed
    action: What to do: `nothing`, `mend`, `label`, `adapt` or `fit`. For `label`, `labels_wanted` says how many.
    alarms: What is wrong now. Each has the `flag` that it fails, its `kind`, `where` it was found, the period `since`
        which it has been so, and a `text`. The kinds are `broken` and `drift` with their `column`, `predictions`, and
        with a `metric`, its `score` and its `limit`: `score`, `ranking` and `signal`.
    adapting: With labels, the `gains` of adapting to `n_labels` of the latest, each with its 95% interval
    run, input, source: The paths as you gave them
    metric, rows, labelled, score, low, high: The figures for all rows. An undefined number is `null`.
    expected: The `score` that the run's held-out rows foresee for a new domain of this size, with the `low` and `high`
        ends of a 90% prediction interval. For an adapted run, or a fit on random folds, it is for more rows like
        those. Where a fit scored small domains together, the rows of a single one get an interval of their own.
        It is `null` for a run of `train` that held out no domain or later time.
    estimate: If labels are missing, the best guess of the score without them: the expected one, or the held-out one
    positive: Of two classes, the one that F1 and average precision are scores of
    held_out, other_scores: The score to compare with, and more metrics
    groups, periods: Lists with the same figures for each. A period also has the keys below.
    confusion, residuals, calibration: With labels, the shape of the errors
    decisions, held_out_decisions: For two classes, the `recall`, `specificity`, `precision` and share `flagged`
    validation: With labels, for `all` rows and for `groups`, `periods` and `classes`: the `events`, the means
        `observed` and `expected`, and the `discrimination`, `slope` and `level`, each with its 95% interval
    why: `total`, `inputs` and `relation`, each with its interval, or else `withheld`. `inputs` is the sum of
        `leaving_inputs` and `new_inputs`.
    region: The `rule` of the failing region, its `share` of the rows, and the loss `inside`, `outside` and `in_source`
    drift, drifted: Each column's `size`, `reliance` and `changes`, and the names of the columns in `alarms`. A
        change's `usual` is the greatest size that the source's own domains or periods showed.
"""

import json
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiftzoo.adaptation.advice import advice_for
from shiftzoo.core.errors import RunFailed, UserError, listing, warn
from shiftzoo.core.text import folders_in
from shiftzoo.fitting.stand_in import StandIn
from shiftzoo.monitoring.driver import Evaluation
from shiftzoo.monitoring.findings import Findings
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.options import EvaluateOptions
from shiftzoo.report.fit_verdict import sentences_of
from shiftzoo.report.monitoring_json import as_plain_data
from shiftzoo.runs.console import Console
from shiftzoo.runs.destination import OutputKind, check_destination, check_kind, writing_output
from shiftzoo.runs.files import beginning, json_bytes

_BLANK = "shiftzoo evaluation 00000000"
_SEAL = re.compile(rb"shiftzoo evaluation [0-9a-f]{8}")
_MOST_BYTES = 1 << 28


def evaluation_json(found: dict[str, Any]) -> bytes:
    """`found` as JSON."""
    return _sealed(json_bytes({"written_by": _BLANK} | found))


def evaluate(inquiry: Callable[[], Inquiry], options: EvaluateOptions, console: Console) -> dict[str, Any]:
    """The findings with their verdict, which are also written to the `output` of `options`, if there is one."""
    path = _checked_output(options)
    with console.showing_warnings():
        evaluation = Evaluation(inquiry(), options.metric)
        findings = evaluation.findings()
        _check_alarms(findings, options)
        if findings.n_trained_on:
            warn(f"The model learned from {findings.n_trained_on:,} of the labelled rows, so the scores flatter it.")
        advice = advice_for(evaluation, findings)
    found = as_plain_data(findings, advice) | {"warnings": console.warnings}
    if path is not None:
        with writing_output(path, _KIND, options.overwrite) as file:
            file.write(evaluation_json(found) if options.json else _page(findings, found))
    return found


def validate(stand_in: Callable[[], StandIn], options: EvaluateOptions, console: Console) -> dict[str, Any]:
    """As `evaluate`, for a table of past predictions alone: the figures and the page that `fit` would give."""
    path = _checked_output(options)
    if options.fail_on_drift or options.fail_on_drop:
        raise UserError("An alarm judges new rows. Give those after the past predictions, or leave it out.")
    with console.showing_warnings():
        model = stand_in()
        summary = {"found": json.loads(json_bytes(model.found())), "warnings": console.warnings, "splits": {}}
    config = model.config.settings()
    found = sentences_of(config, summary) | {"warnings": console.warnings, "found": summary["found"]}
    if path is not None:
        with writing_output(path, _KIND, options.overwrite) as file:
            file.write(evaluation_json(found) if options.json else _validation_page(config, summary))
    return found


def fail_if_alarmed(found: dict[str, Any], options: EvaluateOptions) -> None:
    """Raise RunFailed with what has drifted or dropped, if the `options` ask for that."""
    alarms, lines = [alarm for alarm in found.get("alarms", []) if getattr(options, alarm["flag"])], []
    if names := [alarm["column"] or "the predictions" for alarm in alarms if alarm["flag"] == "fail_on_drift"]:
        lines.append(f"Drift in: {listing(names, len(names))}")
    lines += [alarm["text"] for alarm in alarms if alarm["flag"] == "fail_on_drop"][:1]
    if lines:
        raise RunFailed("\n".join([*lines, found["verdict"][0]]))


def _checked_output(options: EvaluateOptions) -> Path | None:
    if options.output is None:
        return None
    path = Path(options.output).expanduser()
    if path.suffix.lower() not in ((".json",) if options.json else (".html", ".htm")):
        raise UserError(f"{path.name} would mislead. End the name in .html, or with --json in .json.")
    check_destination(path, options.overwrite)
    check_kind(path, _KIND)
    return path


def _check_alarms(found: Findings, options: EvaluateOptions) -> None:
    """Refuse an alarm that could never be raised. Where labels come late, the other one may stand in meanwhile."""
    if options.fail_on_drift and not (found.drift or found.drift_of_predictions):
        raise UserError(
            "--fail_on_drift cannot judge: the run has no summary of its inputs. Pass --source with its data."
        )
    if not options.fail_on_drop or found.alarms.can_drop:
        return
    if found.labelled:
        raise UserError(
            "--fail_on_drop cannot judge: the run has no held-out predictions of this model. Evaluate the run that it "
            "was made from, or adapt it with labels."
        )
    targets = listing(map(repr, found.inquiry.roles.targets))
    if not options.fail_on_drift:
        raise UserError(
            f"--fail_on_drop needs labels, and no row has one in {targets}. Until then, add --fail_on_drift."
        )
    warn(f"No row has a label in {targets} yet, so --fail_on_drop has judged nothing.")


def _validation_page(config: dict[str, Any], summary: dict[str, Any]) -> bytes:
    from shiftzoo.report.fit_page import fit_page
    from shiftzoo.report.templates import rendered

    page = fit_page(Path(), config, summary) | {"seal": _BLANK}
    return _sealed(rendered("fit.html.jinja", page, folders_in([config])).encode(errors="replace"))


def _page(findings: Findings, found: dict[str, Any]) -> bytes:
    from shiftzoo.report.monitoring_page import evaluation_page  # late, since JSON needs no matplotlib

    return _sealed(evaluation_page(findings, found, _BLANK).encode(errors="replace"))


def _is_unedited(path: Path) -> bool:
    contents = beginning(path, _MOST_BYTES)
    return _SEAL.search(contents) is not None and _sealed(contents) == contents


_KIND = OutputKind("an evaluation", _is_unedited)


def _sealed(contents: bytes) -> bytes:
    blank = _SEAL.sub(_BLANK.encode(), contents, count=1)
    return blank.replace(_BLANK.encode(), f"{_BLANK[:-8]}{zlib.crc32(blank):08x}".encode(), 1)
