"""`shiftzoo adapt`."""

import shlex

from shiftzoo.cli.flags import MODEL_AND_INPUT, READING, Parser
from shiftzoo.config import OF_PAST_TABLE
from shiftzoo.core.text import printable
from shiftzoo.options import AdaptOptions


def main(argv: list[str]) -> int:
    """Write the adapted run that `argv` describes, and return the exit status."""
    parser = Parser(
        "adapt RUN INPUT... --log_dir DIR [flags]",
        "Make a new run that is adjusted to the rows of a new domain, and leave the old one as it is. With 20 labels "
        "or more, it chooses how by cross-validation on them.",
        MODEL_AND_INPUT,
    )
    parser.add_options(AdaptOptions, more=["metric", "decide"])
    parser.add_settings([*READING, *OF_PAST_TABLE])
    flags = parser.flags(argv)
    if "log_dir" not in flags:
        parser.error("the following arguments are required: --log_dir")

    # Imported late, so that --help is quick.
    from shiftzoo.api.deployment import adapt

    run, data = flags.pop("run"), flags.pop("input")
    adapt(run, data, **flags)
    coverage = [] if "algorithm" in flags else ["--coverage", "0.9"]
    command = shlex.join(["shiftzoo", "predict", flags["log_dir"], "NEW_ROWS", *coverage])
    print(printable(f"\nTo use the new run: {command}"))
    return 0
