"""`shiftzoo check`."""

from shiftzoo.cli.flags import add_setting_flags, known_flags
from shiftzoo.cli.parser import Parser
from shiftzoo.config import OF_MODEL_AND_DATA
from shiftzoo.core.text import printable


def main(argv: list[str]) -> int:
    """Run the checks that `argv` asks for, and return 1 if any fails."""
    parser = Parser(
        prog="shiftzoo check",
        usage="shiftzoo check NAME [--plugin FILE] [--model MODEL] [--dataset NAME_OR_PATH] [flags]",
        description="Run on an algorithm the checks that every built-in one passes. The exit status is 1 if any fails. "
        "They use a small network and synthetic rows, or else --model and a few rows of --dataset.",
    )
    parser.add_argument("algorithm", metavar="NAME")
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE", help="a file with more algorithms")
    for flag, metavar, help in (
        ("--hparams", "NAME=VALUE", "check it with these hyperparameters"),
        ("--combine", "NAME", "check it combined with these methods"),
        ("--only", "CHECK", "run just these checks"),
    ):
        parser.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=help)
    parser.add_argument("--infer_groups", "--infer-groups", metavar="NAME", help="check it on inferred groups")
    add_setting_flags(parser, OF_MODEL_AND_DATA)
    method = known_flags(parser, argv)

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.conformance.report import CHECKS, outcomes
    from shiftzoo.runs.console import Console

    names, passed = method.pop("only") or list(CHECKS), 0
    with Console().showing_warnings():
        for outcome in outcomes(method, names):
            print(printable(str(outcome)), flush=True)
            passed += outcome.passed
    print(f"\n{method['algorithm']} passed {passed} of {len(names)} checks.")
    return int(passed < len(names))
