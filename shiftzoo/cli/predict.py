"""`shiftzoo predict`."""

from pathlib import Path

from shiftzoo.cli.flags import add_output_flags, add_run_and_input, known_flags, reading_config
from shiftzoo.cli.parser import Parser


def main(argv: list[str]) -> int:
    """Write the predictions that `argv` asks for, and return the exit status."""
    parser = Parser(prog="shiftzoo predict", description="Apply a run's best model to new rows, and write a CSV file.")
    add_run_and_input(parser)
    add_output_flags(parser, "the CSV file to write; otherwise predictions.csv")
    parser.add_argument("--keep", nargs="+", action="extend", default=[], metavar="COLUMN", help="columns to copy over")
    help = "add intervals, or sets of classes, that hold the truth for this share of rows, such as 0.9"
    parser.add_argument("--coverage", metavar="X", help=help)
    parser.add_argument(
        "--coverage_by", metavar="NAME", help="calibrate each group of this column apart; y is the class"
    )
    parser.add_argument("--force", action="store_true", help="predict even if inputs that matter are unusable")
    flags = known_flags(parser, argv)
    output = (flags["output"] or Path("predictions.csv")).expanduser()

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.predictors.conformal import ConformalPredictor, with_coverage
    from shiftzoo.predictors.input_check import InputCheck, training_summaries
    from shiftzoo.predictors.new_rows import predictions_for
    from shiftzoo.predictors.prediction_file import check_predictions_path, columns_at, write_predictions_file
    from shiftzoo.runs.console import Console

    check_predictions_path(output, flags["overwrite"], flags["input"])
    config, console = reading_config(flags), Console()
    with console.showing_warnings():
        predictor = with_coverage(
            Predictor.load(flags["run"], config.device), flags["run"], flags["coverage"], flags["coverage_by"]
        )
        check = InputCheck(predictor, training_summaries(flags["run"], predictor), flags["force"])
        frames = predictions_for(predictor, flags["input"], config, check, flags["keep"])
        n_rows = write_predictions_file(
            output, frames, flags["overwrite"], lambda: columns_at(predictor, flags["input"], config)
        )
    console.say(f"Wrote predictions for {n_rows:,} rows to {output}")
    if isinstance(predictor, ConformalPredictor):
        console.say(predictor.sentence)
    return 0
