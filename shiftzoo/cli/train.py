"""`shiftzoo train`, which is also `python run_expt.py`."""

from typing import Any

from shiftzoo.cli.flags import Parser
from shiftzoo.config import SETTINGS
from shiftzoo.core.errors import UserError, nearest
from shiftzoo.runs.stopwatch import Stopwatch

MAIN = """algorithm hparams plugin dataset download target domain test_domains groupby_fields model n_epochs batch_size
lr weight_decay val_metric seed device log_dir resume overwrite"""
OF_DOMAINBED = {"data_dir": "root_dir", "output_dir": "log_dir", "test_envs": "test_domains"}
"""Our names for flags of DomainBed's, which are too unlike them to be guessed."""


def build_parser() -> Parser:
    """The parser of `shiftzoo train`, with a flag for every setting."""
    parser = Parser(
        "train [--algorithm NAME] [--dataset NAME_OR_PATH] [flags]",
        "Train one algorithm on one dataset, evaluate every split, and write per-group logs. A dataset or an algorithm "
        "may have its own defaults; a run's config.json shows what it used.",
    )
    parser.add_settings(SETTINGS, MAIN.split())
    parser.add_config()
    return parser


def main(argv: list[str]) -> int:
    """Train the run that `argv` describes, and return the exit status."""
    stopwatch = Stopwatch()
    flags, others = build_parser().flags_and_others(argv)

    # Imported late, so that --help is quick.
    from shiftzoo.learners.run import run
    from shiftzoo.runs.console import Console
    from shiftzoo.training.distributed import LeaderFailed, n_processes
    from shiftzoo.training.settings import gather

    console = Console(stopwatch=stopwatch)
    with console.showing_warnings():
        if others:
            flags["hparams"] = flags.get("hparams", []) + _hparam_pairs(others, flags)
        file = flags.pop("config", None)
        given = gather(flags, file)
    if given.get("distributed") is None and n_processes() > 1:
        given["distributed"] = True
    try:
        run(given, console)
    except LeaderFailed as error:
        return error.status
    return 0


def _hparam_pairs(others: dict[str, list[str]], flags: dict[str, Any]) -> list[str]:
    """`--irm_lambda 5` is another way to write `--hparams irm_lambda=5`."""
    from shiftzoo.algorithms.base.registry import algorithms
    from shiftzoo.core.hparams import spellings

    known = algorithms(flags.get("plugin", ()))
    names = {spelling for algorithm in known for spelling in spellings(known[algorithm])}
    for name in others:
        if name not in names:
            guess = OF_DOMAINBED.get(name) or nearest(name, [*SETTINGS, *sorted(names)])
            raise UserError(f"Unknown flag --{name}. " + (f"Did you mean --{guess}?" if guess else "See --help-all."))
    return [f"{name}={' '.join(values) or 'true'}" for name, values in others.items()]
