"""`shiftzoo export`."""

from pathlib import Path

from shiftzoo.cli.flags import Parser
from shiftzoo.options import ExportOptions


def main(argv: list[str]) -> int:
    """Write the export that `argv` asks for, and return the exit status."""
    description = "Write a run's best model, or its predictions, for other programs."
    parser = Parser("export RUN --format FORMAT [flags]", description, {"RUN": "the run's folder"})
    parser.add_options(ExportOptions)
    flags = parser.flags(argv)
    run, options = flags["run"], ExportOptions.take(flags)
    if options.format is None:
        parser.error("the following arguments are required: --format")

    # Imported late, so that --help is quick.
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.predictors.export import write_export
    from shiftzoo.runs.console import Console

    console = Console()
    with console.showing_warnings():
        output = None if options.output is None else Path(options.output)
        files = write_export(run, options.format, output, options.overwrite, lambda: Predictor.load(run, "cpu"))
    for path in files:
        console.say(f"Wrote {path}")
    return 0
