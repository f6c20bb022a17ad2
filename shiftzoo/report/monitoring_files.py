"""An evaluation as a page or as JSON. Each file holds its own checksum, so that only an unedited one is replaced.

Keys:
    verdict, notes, warnings: The sentences that are printed
    action: What to do: `nothing`, `mend`, `label`, `undo`, `adapt` or `fit`. `labels_wanted` says how many to label.
    alarms: What is wrong now. Each has the `flag` that it fails, its `kind`, `where` it was found, the period `since`
        which it has been so, and a `text`. The kinds are `broken` and `drift` with their `column`, `predictions`, and
        with a `metric`, its `score` and its `limit`: `score`, `ranking`, `signal`, and `harm` for an adapted model that
        does far worse than its original. For `labels`, which are all of one class, those count the rows of the others.
    adapting: With labels, the `gains` of adapting to `n_labels` of the latest, each with its 95% interval
    run, input, source: The paths as you gave them
    metric, rows, labelled, score, low, high: The figures for all rows. An undefined number is `null`.
    expected: The `score` that the run's held-out rows foresee for a new domain of this size, with the `low` and `high`
        ends of a 90% prediction interval. For an adapted run, or a fit on random folds, it is for more rows like
        those, or after adapting to one period, for a later one.
        Rows of domains that the held-out rows have are set against those domains' own past, in the same mix.
        Where a fit scored small domains together, the rows of a single new one get an interval of their own.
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

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiftzoo.core.errors import UserError
from shiftzoo.core.text import folders_in
from shiftzoo.monitoring.findings import Findings
from shiftzoo.options import EvaluateOptions
from shiftzoo.runs.destination import OutputKind, check_destination, check_kind, writing_output
from shiftzoo.runs.files import beginning, json_bytes

_BLANK = "shiftzoo evaluation 00000000"
_SEAL = re.compile(rb"shiftzoo evaluation [0-9a-f]{8}")
_MOST_BYTES = 1 << 28


def evaluation_json(found: dict[str, Any]) -> bytes:
    """`found` as JSON."""
    return _sealed(json_bytes({"written_by": _BLANK} | found))


def write_evaluation(found: dict[str, Any], page: Callable[[], bytes], options: EvaluateOptions) -> None:
    """Write `found` or its `page` to the `output` of `options`, if there is one."""
    if path := checked_output(options):
        with writing_output(path, _KIND, options.overwrite) as file:
            file.write(evaluation_json(found) if options.json else page())


def checked_output(options: EvaluateOptions) -> Path | None:
    """The `output` of `options`, unless it may not be written."""
    if options.output is None:
        return None
    path = Path(options.output).expanduser()
    if path.suffix.lower() not in ((".json",) if options.json else (".html", ".htm")):
        raise UserError(f"{path.name} would mislead. End the name in .html, or with --json in .json.")
    check_destination(path, options.overwrite)
    check_kind(path, _KIND)
    return path


def validation_page(config: dict[str, Any], summary: dict[str, Any]) -> bytes:
    """The page of `fit`, for a table of past predictions."""
    from shiftzoo.report.fit_page import fit_page
    from shiftzoo.report.templates import rendered

    page = fit_page(Path(), config, summary) | {"seal": _BLANK}
    return _sealed(rendered("fit.html.jinja", page, folders_in([config])).encode(errors="replace"))


def findings_page(findings: Findings, found: dict[str, Any]) -> bytes:
    """The page of the `findings`, which as plain data are `found`."""
    from shiftzoo.report.monitoring_page import evaluation_page  # late, since JSON needs no matplotlib

    return _sealed(evaluation_page(findings, found, _BLANK).encode(errors="replace"))


def _is_unedited(path: Path) -> bool:
    contents = beginning(path, _MOST_BYTES)
    return _SEAL.search(contents) is not None and _sealed(contents) == contents


_KIND = OutputKind("an evaluation", _is_unedited)


def _sealed(contents: bytes) -> bytes:
    blank = _SEAL.sub(_BLANK.encode(), contents, count=1)
    return blank.replace(_BLANK.encode(), f"{_BLANK[:-8]}{zlib.crc32(blank):08x}".encode(), 1)
