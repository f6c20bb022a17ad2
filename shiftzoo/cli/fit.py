"""`shiftzoo fit`."""

import argparse
import time

from shiftzoo.cli.compare import start_workers_early
from shiftzoo.cli.flags import Parser
from shiftzoo.config import NOT_FOR_FIT, NOT_FOR_STUDIES, SETTINGS
from shiftzoo.options import FitOptions

MAIN = [
    "dataset",
    "target",
    "positive",
    "domain",
    "time",
    "drop",
    "keep_together",
    "test_domains",
    "log_dir",
    "overwrite",
    "plugin",
]
HELPS = {
    "dataset": "table files, a folder, or a name from `shiftzoo list datasets`",
    "time": "a column of dates or numbers; each fold holds out later rows",
    "test_domains": "domains to set aside, which are only scored",
    "test_share": "the share of rows to set aside, which are only scored (default: 0)",
    "fold_rows": "cut the folds from a sample of this many rows (default: 50000)",
    "log_dir": "the model's folder (default: model)",
    "overwrite": "start again in --log_dir",
    "model": "a model to try, whose options are in --model_kwargs",
    **{
        name: f"{SETTINGS[name].metadata['help']}; each network has its own"
        for name in ("batch_size", "n_epochs", "lr")
    },
    **dict.fromkeys([*NOT_FOR_FIT, "resume"], argparse.SUPPRESS),
}
"""Where `fit` differs from `train`."""


def main(argv: list[str]) -> int:
    """Fit the model that `argv` describes, write its page, and return the exit status."""
    started = time.monotonic()
    parser = Parser(
        "fit --dataset PATH --target COLUMN [--domain COLUMN | --time COLUMN] [flags]",
        "Fit the best model for a domain that is not in the data, and say how far to trust it. The same command "
        "continues the work in --log_dir, or extends it with more models or trials.",
    )
    parser.add_settings([*(name for name in SETTINGS if name not in NOT_FOR_STUDIES), "resume"], MAIN, **HELPS)
    parser.add_options(FitOptions, more=["launcher", "launcher_kwargs"])
    parser.add_config()
    parser.add_argument("--algorithm", dest="algorithms", nargs="+", action="extend", help=argparse.SUPPRESS)
    parser.add_argument("--selection", choices=["domain_folds"], help=argparse.SUPPRESS)
    flags = parser.flags(argv)
    del flags["selection"]
    options = FitOptions.take(flags)
    start_workers_early(options)

    # Imported late, so that --help is quick.
    from shiftzoo.fitting.driver import run_fit
    from shiftzoo.report.writing import report
    from shiftzoo.runs.console import Console
    from shiftzoo.study.planning import gather_for_study

    console = Console()
    folder = run_fit(gather_for_study(flags), options, console, started=started)
    if not options.dry_run:
        report(folder, console)
    return 0
