"""An evaluation as a page or as JSON. Each file holds its own checksum, so that only an unedited one is replaced.

Keys:
    verdict, notes, warnings: The sentences that are printed
    run, input, source: The paths as you gave them
    metric, rows, labelled, score, low, high, estimate: The figures for all rows. An undefined number is `null`.
    expected: The `score` that the run's held-out rows foresee for a new domain of this size, with the `low` and `high`
        ends of a 90% prediction interval. For an adapted run, or a fit on random folds, it is for more rows like
        those. Where a fit scored small domains together, the rows of a single one get an interval of their own.
        It is `null` for a run of `train` that held out no domain or later time.
    positive: Of two classes, the one that F1 and average precision are scores of
    held_out, estimator, other_scores: The score to compare with, the estimate's method and its measured errors, and
        more metrics
    groups, periods: Lists with the same figures for each. A period also has the keys below.
    confusion, residuals, calibration: With labels, the shape of the errors
    decisions: With labels of two classes, the `recall`, `specificity`, `precision` and share `flagged`
    validation: With labels, for `all` rows and for `groups`, `periods` and `classes`: the `events`, the means
        `observed` and `expected`, and the `discrimination`, `slope` and `level`, each with its 95% interval
    why: `total`, `inputs` and `relation`, each with its interval, or else `withheld`. `inputs` is the sum of
        `leaving_inputs` and `new_inputs`.
    region: The `rule` of the failing region, its `share` of the rows, and the loss `inside`, `outside` and `in_source`
    drift, drifted: Each column's `size`, `reliance` and `changes`, and the names that `--fail_on_drift` gives
"""

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import RunFailed, UserError, listing, warn
from shiftzoo.monitoring.driver import Evaluation
from shiftzoo.monitoring.findings import Findings
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.options import EvaluateOptions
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
    path = None if options.output is None else Path(options.output).expanduser()
    if path is not None:
        if path.suffix.lower() not in ((".json",) if options.json else (".html", ".htm")):
            raise UserError(f"{path.name} would mislead. End the name in .html, or with --json in .json.")
        check_destination(path, options.overwrite)
        check_kind(path, _KIND)
    with console.showing_warnings():
        findings = Evaluation(inquiry(), options.metric).findings()
        if findings.n_trained_on:
            warn(f"The model learned from {findings.n_trained_on:,} of the labelled rows, so the scores flatter it.")
    found = as_plain_data(findings) | {"warnings": console.warnings}
    if options.fail_on_drift and not findings.drift:
        raise UserError(
            "--fail_on_drift cannot judge: the run has no summary of its inputs. Pass --source with its data."
        )
    if path is not None:
        with writing_output(path, _KIND, options.overwrite) as file:
            file.write(evaluation_json(found) if options.json else _page(findings, found))
    return found


def fail_if_drifted(found: dict[str, Any]) -> None:
    """Raise RunFailed with the names of any columns that have drifted."""
    if found["drifted"]:
        raise RunFailed(f"Drift in: {listing(found['drifted'], len(found['drifted']))}")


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
