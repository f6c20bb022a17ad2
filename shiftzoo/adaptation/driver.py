"""`shiftzoo adapt` from start to end. Nothing is written until the whole of the new run is ready."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.adaptation.labelled import LEAST_LABELS, MOST_LABELS, Adapted, adapted_with_labels
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing
from shiftzoo.monitoring.chunks import Chunk, paths_in
from shiftzoo.monitoring.inquiry import Inquiry
from shiftzoo.monitoring.observed import observe
from shiftzoo.monitoring.roles import labels_in
from shiftzoo.options import AdaptOptions
from shiftzoo.predictors.adapted import calibrated_part
from shiftzoo.predictors.reference import Reference
from shiftzoo.runs.console import Console
from shiftzoo.runs.folder import RunFolder
from shiftzoo.runs.settings import ADAPTED
from shiftzoo.training.run_writer import RunWriter

MOST_UNLABELLED = 100_000


def adapt(inquiry: Inquiry, options: AdaptOptions, console: Console) -> dict[str, Any]:
    """Write the adapted run that `options` ask for, and return its summary."""
    folder, algorithm = RunFolder(Path(str(options.log_dir)).expanduser()), options.algorithm
    if options.hparams and not algorithm:
        raise UserError("--hparams needs --algorithm, which says whose they are.")
    if algorithm:  # only these methods need the zoo, and torch
        from shiftzoo.adaptation.unlabelled import adapted_without_labels, method_named

        algorithm = method_named(algorithm).name
        if options.source is not None:
            raise UserError(f"{algorithm} adapts to the new rows alone. Leave out --source.")
    _check_destination(folder, inquiry, options.overwrite)
    ids, whole, n_rows = _gathered(inquiry, needs_labels=not algorithm)
    model, (source, reference) = inquiry.predictor, inquiry.source_and_reference()
    if algorithm:
        held_out = reference.held_out if calibrated_part(model) is model else None
        predictor, found = adapted_without_labels(
            model, held_out, model.encoder.encode(whole.inputs), algorithm, options.hparams
        )
        if reference.by_position:  # its rows are known by the files of the other folder
            reference = Reference(reference.held_out, None, None, reference.summaries)
        adapted = Adapted(predictor, reference, found | {"n_rows": n_rows})
    else:
        roles = dataclasses.replace(inquiry.roles, true_values=None)  # the rows with a code for a gap are gone already
        new = observe(model, [whole], roles, reference, unlike_training=True)
        adapted = adapted_with_labels(model, reference, new, whole.table, ids, roles.domain, source, options.seed)
        adapted.summary["found"].update(n_rows=n_rows)

    with folder.locked():
        _check_destination(folder, inquiry, options.overwrite)
        origin = {
            "run": str(inquiry.model.path.absolute()),
            "input": inquiry.name,
            "algorithm": algorithm,
            "seed": options.seed,
        }
        record = inquiry.model.record | {"log_dir": str(folder.path), ADAPTED: origin}
        with folder.replacement() as target:
            writer = RunWriter(target, console, {}, record | {"save_best": True, "keep_history": False})
            if "val" in adapted.summary["splits"]:
                writer.log("val_eval.csv", {"epoch": 0, **adapted.summary["splits"]["val"]})
            try:
                summary = writer.write(lambda: adapted)
            except BaseException:
                target.clear()
                raise
        console.write_to(folder.log)
        return summary


def _check_destination(folder: RunFolder, inquiry: Inquiry, overwrite: bool) -> None:
    holds_work = folder.holds_run() or folder.holds_study()
    if holds_work and not inquiry.model.is_table and inquiry.model.path.resolve().is_relative_to(folder.path.resolve()):
        raise UserError(f"{folder.path} holds the run to adapt, which stays as it is. Choose another --log_dir.")
    was_cut_short = folder.made_by() == "adapt" and not folder.summary.exists()
    if not (overwrite or was_cut_short):
        folder.check_unused("adapt")
    past = inquiry.model.path if inquiry.model.is_table else None
    read = [path for data in (inquiry.data, inquiry.options.source, past) for path in paths_in(data)]
    if any(Path(path).resolve() == folder.path.resolve() for path in read):
        raise UserError(f"The run's files would be read as data in {folder.path}. Choose another --log_dir.")
    folder.check_free(folder.needed_by(Config(), ["val"]))


def _gathered(inquiry: Inquiry, needs_labels: bool) -> tuple[Any, Chunk, int]:
    """The rows to adapt to, as their positions and as one chunk; and the number of all rows."""
    kept, ids, n_rows, most = [], [], 0, MOST_LABELS if needs_labels else MOST_UNLABELLED
    for chunk in inquiry.chunks():
        wanted = np.arange(len(chunk))
        if needs_labels:
            wanted = np.flatnonzero(labels_in(chunk.table, len(chunk), inquiry.roles, inquiry.predictor)[1])
        if len(wanted):
            kept.append(chunk.take(wanted))
        ids.append(n_rows + wanted)
        n_rows += len(chunk)
        if sum(map(len, ids)) > most:
            fix = ", or add them to the training data and fit again" if needs_labels else ""
            raise UserError(
                f"Adapting takes up to {most:,} {'labelled ' if needs_labels else ''}rows. Give a random sample{fix}."
            )
    if not kept:
        raise UserError(
            f"These rows have no labels in {listing(inquiry.roles.targets)}. Label {LEAST_LABELS} or more of them, or "
            "name their column with --target. To adapt without labels, which can do harm, name a method with "
            "--algorithm, such as BBSE or Tent."
        )
    return np.concatenate(ids), Chunk.joined(kept), n_rows
