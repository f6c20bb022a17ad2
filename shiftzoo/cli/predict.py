"""`shiftzoo predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shiftzoo.cli.flags import READING, RUN_AND_INPUT, Parser
from shiftzoo.config import Config, checked
from shiftzoo.options import PredictOptions


def main(argv: list[str]) -> int:
    """Write the predictions that `argv` asks for, and return the exit status."""
    description = "Apply a run's best model to new rows, and write a CSV file."
    parser = Parser("predict RUN INPUT [flags]", description, RUN_AND_INPUT)
    parser.add_options(PredictOptions)
    parser.add_settings(READING)
    flags = parser.flags(argv)
    run, data, options = flags.pop("run"), flags.pop("input"), PredictOptions.take(flags)

    # Imported late, so that --help is quick.
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.predictors.conformal import ConformalPredictor, with_coverage
    from shiftzoo.predictors.explained import with_reasons
    from shiftzoo.predictors.input_check import InputCheck, training_summaries
    from shiftzoo.predictors.new_rows import predictions_for
    from shiftzoo.predictors.prediction_file import check_predictions_path, columns_at, write_predictions_file
    from shiftzoo.report.prediction_words import coverage_sentences, reasons_sentence, warn_or_refuse
    from shiftzoo.runs.console import Console

    output, reading, console = Path(options.output).expanduser(), Config(**checked(flags)), Console()
    check_predictions_path(output, options.overwrite, data)
    with console.showing_warnings():
        covered = with_coverage(Predictor.load(run, reading.device), run, options.coverage, options.coverage_by)
        predictor = with_reasons(covered, run, options.explain)
        check = InputCheck(predictor, training_summaries(run, predictor))

        def frames() -> Iterator[Any]:
            yield from predictions_for(predictor, data, reading, check, options.keep)
            warn_or_refuse(check.findings(), options.force)  # before the file is put in its place

        n_rows = write_predictions_file(
            output, frames(), options.overwrite, lambda: columns_at(predictor, data, reading)
        )
    console.say(f"Wrote predictions for {n_rows:,} rows to {output}")
    if isinstance(covered, ConformalPredictor):
        console.say(" ".join(coverage_sentences(covered.basis)))
    if options.explain:
        console.say(reasons_sentence(predictor.dataset))
    return 0
