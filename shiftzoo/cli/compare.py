"""`shiftzoo compare`."""

import argparse

from shiftzoo.cli.flags import Parser
from shiftzoo.config import NOT_FOR_STUDIES, SETTINGS
from shiftzoo.core.values import convert
from shiftzoo.options import StudyOptions, WorkerOptions
from shiftzoo.study import fork_server

MAIN = ["dataset", "target", "domain", "test_domains", "plugin", "hparams", "protocol", "log_dir"]
HELPS = {
    "test_domains": "the domains to hold out in turn; otherwise all of them",
    "hparams": "hyperparameters to fix for the methods that have them",
    "log_dir": "the study's folder (default: study)",
    "save_last": "keep each run's last checkpoint",
    **{name: f"{SETTINGS[name].metadata['help']}; otherwise it is searched" for name in ("lr", "weight_decay")},
    "resume": argparse.SUPPRESS,
}
"""Where `compare` differs from `train`."""


def main(argv: list[str]) -> int:
    """Run the study that `argv` describes, write its report, and return the exit status."""
    parser = Parser(
        "compare --dataset NAME_OR_PATH [--algorithms NAME ...] [flags]",
        "Tune and test several methods alike, and say which reliably beat ERM. The same command resumes the study in "
        "--log_dir, or extends it with more methods, trials or seeds.",
    )
    parser.add_settings([*(name for name in SETTINGS if name not in NOT_FOR_STUDIES), "resume"], MAIN, **HELPS)
    parser.add_options(StudyOptions, more=["launcher", "launcher_kwargs", "datasets", "single_source", "stack"])
    parser.add_config()
    flags, others = parser.flags_and_others(argv)
    if others.keys() & {"algorithm", "combine", "infer_groups"}:
        parser.error(f"Unknown flag --{next(iter(others))}. Did you mean --algorithms")
    if others:
        parser.error(f"Unknown flag --{next(iter(others))}. A method's own go in --hparams NAME=VALUE")
    if not convert(flags.pop("resume", True), bool, "--resume"):
        parser.error("A study always resumes. To start again, choose another --log_dir")
    options = StudyOptions.take(flags)
    start_workers_early(options)

    # Imported late, so that --help is quick.
    from shiftzoo.report.writing import report
    from shiftzoo.runs.console import Console
    from shiftzoo.study.planning import gather_for_study
    from shiftzoo.study.suite import run_comparison

    console = Console()
    folder = run_comparison(gather_for_study(flags), options, console)
    if not options.dry_run:
        report(folder, console)
    return 0


def start_workers_early(options: WorkerOptions) -> None:
    """If there are to be workers on this machine, have their imports go on beside this process's."""
    if options.launcher == "local" and options.n_workers != 0 and not options.dry_run:
        fork_server.start()
