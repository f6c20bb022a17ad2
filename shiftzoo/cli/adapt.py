"""`shiftzoo adapt`."""

import shlex
from pathlib import Path

from shiftzoo.cli.flags import add_role_flags, add_run_and_input, known_flags, reading_config
from shiftzoo.cli.parser import Parser
from shiftzoo.core.values import pairs


def main(argv: list[str]) -> int:
    """Write the adapted run that `argv` describes, and return the exit status."""
    parser = Parser(
        prog="shiftzoo adapt",
        description="Make a new run that is adjusted to the rows of a new domain, and leave the old one as it is. "
        "With 20 labels or more, it chooses how by cross-validation on them.",
    )
    add_run_and_input(parser)
    parser.add_argument("--log_dir", type=Path, required=True, metavar="DIR", help="the new run's folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in --log_dir")
    add_role_flags(parser)
    help = "adapt without labels, which can do harm: BBSE, EM, Norm, Tent, EATA, SAR, T3A or LAME"
    parser.add_argument("--algorithm", metavar="NAME", help=help)
    help = "the hyperparameters of --algorithm"
    parser.add_argument("--hparams", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=help)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the folds (default: 0)")
    flags = known_flags(parser, argv)

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.adaptation.driver import adapt
    from shiftzoo.diagnostics.inquiry import Inquiry
    from shiftzoo.predictors.base import Predictor
    from shiftzoo.report.adaptation_words import adaptation_text
    from shiftzoo.runs.console import Console

    config, console, hparams = reading_config(flags), Console(), pairs(flags["hparams"], "--hparams")
    with console.showing_warnings():
        roles = {name: flags[name] for name in ("source", "target", "domain", "report_by", "true_values")}
        inquiry = Inquiry(flags["run"], Predictor.load(flags["run"], config.device), flags["input"], config, **roles)
        summary = adapt(
            inquiry, flags["log_dir"], console, flags["algorithm"], hparams, flags["seed"], flags["overwrite"]
        )
    console.say(adaptation_text(summary["found"]))
    command = [
        "shiftzoo",
        "predict",
        str(flags["log_dir"]),
        "NEW_ROWS",
        *["--coverage", "0.9"] * (not flags["algorithm"]),
    ]
    console.say(f"\nTo use the new run: {shlex.join(command)}")
    return 0
