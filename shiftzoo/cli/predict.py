"""`shiftzoo predict`."""

import itertools
from pathlib import Path

from shiftzoo.cli.flags import add_output_flags, add_run_and_input, known_flags, reading_config
from shiftzoo.cli.parser import Parser
from shiftzoo.core.errors import UserError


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
    flags = known_flags(parser, argv)
    output = (flags["output"] or Path("predictions.csv")).expanduser()
    if output.suffix.lower() in (".parquet", ".xlsx", ".json", ".jsonl", ".gz", ".tsv"):
        raise UserError(f"Predictions are written as CSV, so {output.name} would mislead. End the name in .csv.")

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.data.io.files import table_files
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.predictors.conformal import ConformalPredictor, with_coverage
    from shiftzoo.predictors.new_rows import predictions_for
    from shiftzoo.runs.console import Console
    from shiftzoo.runs.csv_rows import frame_bytes
    from shiftzoo.runs.destination import check_destination, writable, writing_output
    from shiftzoo.runs.files import spreadsheet_bytes

    check_destination(output, table_files(str(flags["input"])))
    writable(output, flags["overwrite"])
    config = reading_config(flags)
    console, n_rows = Console(), 0
    with console.showing_warnings():
        predictor = with_coverage(
            Predictor.load(flags["run"], config.device), flags["run"], flags["coverage"], flags["coverage_by"]
        )
        frames = predictions_for(predictor, flags["input"], config, flags["keep"])
        first = next(frames)
        with writing_output(output) as file:
            file.write(spreadsheet_bytes([first.columns]))
            for frame in itertools.chain([first], frames):
                file.write(frame_bytes(frame))
                n_rows += len(frame)
    console.say(f"Wrote predictions for {n_rows:,} rows to {output}")
    if isinstance(predictor, ConformalPredictor):
        console.say(predictor.sentence)
    return 0
