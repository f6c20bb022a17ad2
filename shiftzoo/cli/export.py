"""`shiftzoo export`."""

from pathlib import Path

from shiftzoo.cli.flags import add_output_flags
from shiftzoo.cli.parser import Parser


def main(argv: list[str]) -> int:
    """Write the export that `argv` asks for, and return the exit status."""
    parser = Parser(
        prog="shiftzoo export", description="Write a run's best model, or its predictions, for other programs."
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("--format", required=True, type=str.lower, choices=["onnx", "safetensors", "wilds"])
    add_output_flags(parser, "the file to write, or for wilds the folder; otherwise it goes into RUN/export")
    args = parser.parse_args(argv)

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.predictors.export import write_export
    from shiftzoo.runs.console import Console

    console = Console()
    with console.showing_warnings():
        files = write_export(
            args.run, args.format, args.output, args.overwrite, lambda: Predictor.load(args.run, "cpu")
        )
    for path in files:
        console.say(f"Wrote {path}")
    return 0
