"""`shiftzoo report`."""

from pathlib import Path

from shiftzoo.cli.flags import Parser
from shiftzoo.options import ReportOptions


def main(argv: list[str]) -> int:
    """Write the report that `argv` asks for, and return the exit status."""
    description = "Make tables and a page from runs on disk, without training."
    parser = Parser(
        "report DIR [flags]", description, {"DIR": "a study, a run, a folder of runs, or a DomainBed sweep"}
    )
    parser.add_options(ReportOptions)
    flags = parser.flags(argv)
    options = ReportOptions.take(flags)

    # Imported late, so that --help is quick.
    from shiftzoo.report.writing import report
    from shiftzoo.runs.console import Console

    console = Console()
    with console.showing_warnings():
        report(flags["dir"], console, Path(options.output) if options.output else None, options.selection, options.goal)
    return 0
