"""`shiftzoo evaluate`."""

import sys
from pathlib import Path

from shiftzoo.cli.flags import add_output_flags, add_role_flags, add_run_and_input, known_flags, reading_config
from shiftzoo.cli.parser import Parser

USUAL_PAGE = Path("evaluation.html")


def main(argv: list[str]) -> int:
    """Evaluate the run on the rows that `argv` names, and return the exit status."""
    parser = Parser(
        prog="shiftzoo evaluate",
        description="Say how a run does on new rows. With labels: its scores, and why they fell. Without: which "
        "columns drifted, and an estimate of the score.",
    )
    add_run_and_input(parser)
    add_role_flags(parser)
    parser.add_argument("--time", metavar="COLUMN", help="report each period apart; otherwise as in training")
    parser.add_argument("--metric", metavar="NAME", help="the score to lead with; otherwise the run's own")
    add_output_flags(parser, f"the page or JSON file to write; otherwise {USUAL_PAGE}, which replaces the last one")
    parser.add_argument(
        "--json", action="store_true", help="give the figures as JSON, in place of the verdict and the page"
    )
    parser.add_argument("--fail_on_drift", action="store_true", help="exit with status 1 if a column has drifted")
    flags = known_flags(parser, argv)
    output = flags["output"] or (None if flags["json"] else USUAL_PAGE)
    overwrite = flags["overwrite"] or flags["output"] is None

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.diagnostics.evaluation import Evaluation
    from shiftzoo.diagnostics.inquiry import Inquiry
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.report.evaluation_files import (
        check_can_judge_drift,
        check_output,
        evaluation_json,
        fail_if_drifted,
        write_evaluation,
    )
    from shiftzoo.report.evaluation_words import with_verdict
    from shiftzoo.runs.console import Console

    if output is not None:
        output = output.expanduser()
        check_output(output, flags["json"], overwrite)
    config, console = reading_config(flags), Console()
    with console.showing_warnings():
        roles = {name: flags[name] for name in ("source", "target", "domain", "time", "report_by", "true_values")}
        inquiry = Inquiry(flags["run"], Predictor.load(flags["run"], config.device), flags["input"], config, **roles)
        found = with_verdict(Evaluation(inquiry, flags["metric"]).found() | {"warnings": console.warnings})
    if flags["fail_on_drift"]:
        check_can_judge_drift(found)

    if output is None:
        sys.stdout.write(evaluation_json(found).decode())
    else:
        write_evaluation(output, found, overwrite)
        console.say(
            "\n".join([*found["verdict"], *found["notes"], f"\nThe {'JSON' if flags['json'] else 'page'} is {output}"])
        )
    if flags["fail_on_drift"]:
        fail_if_drifted(found)
    return 0
