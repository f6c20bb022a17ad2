"""`shiftzoo fit`."""

import time

from shiftzoo.cli.compare import add_worker_flags, start_workers_early
from shiftzoo.cli.flags import add_config_flag, add_setting_flags, parse_flags
from shiftzoo.cli.parser import Parser
from shiftzoo.config import NOT_FOR_STUDIES, SETTINGS
from shiftzoo.core.values import pairs


def main(argv: list[str]) -> int:
    """Fit the model that `argv` describes, write its page, and return the exit status."""
    started = time.monotonic()
    parser = Parser(
        prog="shiftzoo fit",
        usage="shiftzoo fit --dataset PATH --target COLUMN [--domain COLUMN | --time COLUMN] [flags]",
        description="Fit the best model for a domain that is not in the data, and say how far to trust it. The same "
        "command continues the work in --log_dir (by default, model), or extends it with more models or trials.",
    )
    own = parser.add_argument_group("the fit")
    help = "accuracy, balanced_accuracy, auroc, average_precision, f1, log_loss, brier, rmse, mae or r2"
    own.add_argument("--metric", metavar="NAME", help=f"{help} (default: accuracy or rmse)")
    own.add_argument("--goal", metavar="GOAL", help="average (the default) or worst_group")
    own.add_argument("--time_limit", type=float, metavar="SECONDS", help="blend what has finished by then")
    help = "besides the constant and the linear model (default: a shrunk one, boosting, extra_trees and tabm)"
    own.add_argument("--models", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    help = "methods to try with each model besides ERM, such as groupDRO Anchor"
    own.add_argument("--algorithms", "--algorithm", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    own.add_argument("--n_trials", type=int, metavar="N", help="settings to try for each model (default: 1)")
    own.add_argument("--selection", choices=["domain_folds"], help="not needed: it is the only rule")
    add_worker_flags(own)
    own.add_argument("--dry_run", action="store_true", help="print the plan, and train nothing")
    own.add_argument(
        "--overwrite", nargs="?", const=True, default=False, metavar="true", help="start again in --log_dir"
    )
    own.add_argument("--resume", action="store_true", help="not needed: a fit always resumes")
    add_config_flag(parser)
    add_setting_flags(parser, [name for name in SETTINGS if name not in NOT_FOR_STUDIES])
    flags, others = parse_flags(parser, argv)
    for name in others:
        parser.error(f"Unknown flag --{name}")

    start_workers_early(flags)
    # Imported late, so that --help does not wait for torch.
    from shiftzoo.report.writing import report
    from shiftzoo.runs.console import Console
    from shiftzoo.study.fit.driver import run_fit
    from shiftzoo.study.planning import gather_for_study

    del flags["selection"], flags["resume"]
    of_fit = "models algorithms metric goal n_trials time_limit n_workers launcher dry_run".split()
    options, console = {name: flags.pop(name) for name in of_fit}, Console()
    options["launcher_kwargs"] = pairs(flags.pop("launcher_kwargs"), "--launcher_kwargs")
    folder = run_fit(gather_for_study(flags), console, **options, started=started)
    if not options["dry_run"]:
        report(folder, console)
    return 0
