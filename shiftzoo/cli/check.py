"""`shiftzoo check`."""

from shiftzoo.cli.flags import Parser
from shiftzoo.config import OF_MODEL_AND_DATA
from shiftzoo.core.text import printable


def main(argv: list[str]) -> int:
    """Run the checks that `argv` asks for, and return 1 if any fails."""
    parser = Parser(
        "check NAME [--plugin FILE] [--model MODEL] [--dataset NAME_OR_PATH] [flags]",
        "Run on an algorithm the checks that every built-in one passes. The exit status is 1 if any fails. They use a "
        "small network and synthetic rows, or else --model and a few rows of --dataset.",
    )
    parser.add_argument("algorithm", metavar="NAME", help="the algorithm")
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="a file with more algorithms; repeat it for several",
    )
    parser.add_argument("--only", nargs="+", action="extend", metavar="CHECK", help="run just these checks")
    own = {"model": "the network to check it with", "dataset": "the data to take a few rows from"}
    parser.add_settings(OF_MODEL_AND_DATA, ["hparams", "combine", "infer_groups", *own], **own)
    method = parser.flags(argv)

    # Imported late, so that --help is quick.
    from shiftzoo.conformance.report import CHECKS, outcomes
    from shiftzoo.runs.console import Console

    names = method.pop("only") or list(CHECKS)
    statuses: list[str] = []
    with Console().showing_warnings():
        for outcome in outcomes(method, names):
            print(printable(str(outcome)), flush=True)
            statuses.append(outcome.status)
    n_skipped = statuses.count("skip")
    skipped = f", and skipped {n_skipped}" if n_skipped else ""
    print(f"\n{method['algorithm']} passed {statuses.count('ok')} of {len(names) - n_skipped} checks{skipped}.")
    return int("FAIL" in statuses)
