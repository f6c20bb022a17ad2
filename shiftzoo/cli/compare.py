"""`shiftzoo compare`."""

from typing import Any

from shiftzoo.cli.flags import add_config_flag, add_setting_flags, parse_flags
from shiftzoo.cli.parser import Parser
from shiftzoo.config import NOT_FOR_STUDIES, SETTINGS
from shiftzoo.core.values import convert, pairs
from shiftzoo.study import fork_server

SELECTION_HELP = (
    "what chooses settings and epochs: val (the default), val_domain, leave_one_out, domain_folds, worst_group, "
    "worst_class or oracle"
)
GOAL_HELP = "average or worst_group: what the verdict and the advice go by; it follows --selection and --val_metric"


def main(argv: list[str]) -> int:
    """Run the study that `argv` describes, write its report, and return the exit status."""
    parser = Parser(
        prog="shiftzoo compare",
        usage="shiftzoo compare --dataset NAME_OR_PATH [--algorithms NAME ...] [flags]",
        description="Tune and test several methods alike, and say which reliably beat ERM. The same command resumes "
        "the study in --log_dir (by default, study), or extends it with more methods, trials or seeds.",
    )
    own = parser.add_argument_group("the study")
    help = "methods, such as IRM groupDRO+SWAD, or all; otherwise a short list that suits the data"
    own.add_argument("--algorithms", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    help = "models to cross with the methods, such as mlp boosting; the first is that of ERM"
    own.add_argument("--models", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    help = "several datasets, for the tables that papers print"
    own.add_argument("--datasets", nargs="+", action="extend", default=[], metavar="NAME_OR_PATH", help=help)
    own.add_argument("--single_source", action="store_true", help="train on each domain alone, and test on the others")
    help = "settings to try for each method, its defaults first (default: 5, or the protocol's)"
    own.add_argument("--n_trials", type=int, metavar="N", help=help)
    help = "seeds for each setting, and fresh ones for its winner; for domainbed, repeats of it all (default: 3)"
    own.add_argument("--n_seeds", type=int, metavar="N", help=help)
    own.add_argument("--goal", metavar="GOAL", help=GOAL_HELP)
    own.add_argument("--selection", metavar="RULE", help=SELECTION_HELP)
    help = "delete the runs of these methods and train them again, as after a change to your plugin"
    own.add_argument("--retrain", nargs="+", action="extend", default=[], metavar="NAME", help=help)
    help = "all gives each run of the search a folder, and not only a row of one table (default: winners)"
    own.add_argument("--keep_runs", metavar="all|winners", help=help)
    add_worker_flags(own)
    help = "train small runs of one shape together, which is faster (default: true)"
    own.add_argument("--stack", nargs="?", const=True, metavar="true|false", help=help)
    own.add_argument("--dry_run", action="store_true", help="print the plan, and train nothing")
    own.add_argument("--resume", nargs="?", const=True, metavar="true", help="not needed: a study always resumes")
    add_config_flag(parser)
    add_setting_flags(parser, [name for name in SETTINGS if name not in NOT_FOR_STUDIES])
    flags, others = parse_flags(parser, argv)
    for name in others:
        fix = (
            "Did you mean --algorithms" if name in NOT_FOR_STUDIES[:3] else "A method's own go in --hparams NAME=VALUE"
        )
        parser.error(f"Unknown flag --{name}. {fix}")

    start_workers_early(flags)
    # Imported late, so that --help does not wait for torch.
    from shiftzoo.report.writing import report
    from shiftzoo.runs.console import Console
    from shiftzoo.study.planning import gather_for_study
    from shiftzoo.study.suite import run_comparison

    of_study = "n_trials", "n_seeds", "selection", "n_workers", "dry_run", "launcher", "stack", "goal", "models"
    options = {name: flags.pop(name) for name in (*of_study, "datasets", "single_source", "retrain", "keep_runs")}
    options["names"] = flags.pop("algorithms")
    options["launcher_kwargs"] = pairs(flags.pop("launcher_kwargs"), "--launcher_kwargs")
    if not convert(flags.pop("resume") or True, bool, "--resume"):
        parser.error("A study always resumes. To start again, choose another --log_dir")
    given, console = gather_for_study(flags), Console()
    folder = run_comparison(given, console, **options)
    if not options["dry_run"]:
        report(folder, console)
    return 0


def add_worker_flags(group: Any) -> None:
    """Add the flags that say where a study's runs are done to an argument `group`."""
    help = "by default one for each GPU or core, or 8 Slurm jobs; 0 for none"
    group.add_argument("--n_workers", type=int, metavar="N", help=help)
    help = "where the workers run (default: local)"
    group.add_argument("--launcher", default="local", metavar="local|ray|slurm", help=help)
    help = "for ray, address and gpus; for slurm, any option of sbatch, such as partition=gpu gres=gpu:1"
    group.add_argument("--launcher_kwargs", nargs="*", action="extend", default=[], metavar="NAME=VALUE", help=help)


def start_workers_early(flags: dict[str, Any]) -> None:
    """If `flags` ask for workers on this machine, have their imports go on beside this process's."""
    if flags["launcher"] == "local" and flags["n_workers"] != 0 and not flags["dry_run"]:
        fork_server.start()
