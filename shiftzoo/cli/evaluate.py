"""`shiftzoo evaluate`."""

import sys

from shiftzoo.cli.flags import READING, RUN_AND_INPUT, Parser
from shiftzoo.config import Config, checked
from shiftzoo.options import EvaluateOptions


def main(argv: list[str]) -> int:
    """Evaluate the run on the rows that `argv` names, and return the exit status."""
    parser = Parser(
        "evaluate RUN INPUT [flags]",
        "Say how a run does on new rows. With labels: its scores, and why they fell. Without: which columns drifted, "
        "and an estimate of the score.",
        RUN_AND_INPUT,
    )
    parser.add_options(EvaluateOptions)
    parser.add_settings(READING)
    flags = parser.flags(argv)
    if not flags.keys() & {"output", "json"}:
        flags |= {"output": "evaluation.html", "overwrite": True}
    run, data, options = flags.pop("run"), flags.pop("input"), EvaluateOptions.take(flags)

    # Imported late, so that --help is quick.
    from shiftzoo.monitoring.inquiry import Inquiry
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.report.monitoring_files import evaluate, evaluation_json, fail_if_drifted
    from shiftzoo.runs.console import Console

    reading, console = Config(**checked(flags)), Console()
    found = evaluate(
        lambda: Inquiry(run, Predictor.load(run, reading.device), data, reading, options), options, console
    )
    if options.output is None:
        sys.stdout.write(evaluation_json(found).decode())
    else:
        closing = f"\nThe {'JSON' if options.json else 'page'} is {options.output}"
        console.say("\n".join([*found["verdict"], *found["notes"], closing]))
    if options.fail_on_drift:
        fail_if_drifted(found)
    return 0
