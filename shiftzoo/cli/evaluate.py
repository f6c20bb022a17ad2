"""`shiftzoo evaluate`."""

import sys

from shiftzoo.cli.flags import MODEL_AND_INPUT, READING, Parser
from shiftzoo.config import OF_PAST_TABLE
from shiftzoo.options import EvaluateOptions


def main(argv: list[str]) -> int:
    """Evaluate the model on the rows that `argv` names, and return the exit status."""
    parser = Parser(
        "evaluate RUN [INPUT] [flags]",
        "Say how a model does on new rows, with labels or without, and what to do. A folder of dated files is "
        "followed over time. For past predictions alone, it writes the validation page of `fit`.",
        MODEL_AND_INPUT,
    )
    parser.add_options(EvaluateOptions, more=["decide"])
    parser.add_settings([*READING, *OF_PAST_TABLE])
    flags = parser.flags(argv)
    if not flags.keys() & {"output", "json"}:
        flags |= {"output": "evaluation.html", "overwrite": True}

    # Imported late, so that --help is quick.
    from shiftzoo.api.deployment import model_of
    from shiftzoo.api.new_rows import evaluation_of, fail_if_alarmed
    from shiftzoo.report.monitoring_files import evaluation_json
    from shiftzoo.runs.console import Console

    model, data, console = model_of(flags.pop("run"), flags), flags.pop("input"), Console()
    options = EvaluateOptions.take(flags)
    found = evaluation_of(model, data, None, None, options, flags, console)
    if options.output is None:
        sys.stdout.write(evaluation_json(found).decode())
    else:
        closing = f"\nThe {'JSON' if options.json else 'page'} is {options.output}"
        console.say("\n".join([*found["verdict"], *found["notes"], closing]))
    fail_if_alarmed(found, options)
    return 0
