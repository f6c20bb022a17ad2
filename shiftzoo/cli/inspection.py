"""`shiftzoo inspect`."""

from shiftzoo.cli.flags import Parser
from shiftzoo.config import OF_DATA


def main(argv: list[str]) -> int:
    """Describe the dataset that `argv` names, and return the exit status."""
    parser = Parser(
        "inspect --dataset NAME_OR_PATH [flags]",
        "Show how a dataset is read and split, and how far its domains differ, without training.",
    )
    main = ["dataset", "target", "domain", "time", "test_domains", "drop", "categorical", "keep_together"]
    parser.add_settings([*OF_DATA, "protocol", "model", "groupby_fields"], main)
    parser.add_config()
    flags, others = parser.flags_and_others(argv if not argv or argv[0].startswith("-") else ["--dataset", *argv])
    if others:
        parser.error(f"--{next(iter(others))} has no bearing on how the data is read")

    # Imported late, so that --help is quick.
    from shiftzoo.data.datasets.catalog import load_dataset
    from shiftzoo.report.inspection import inspection
    from shiftzoo.runs.console import Console
    from shiftzoo.training.settings import gather, with_defaults

    console, file = Console(), flags.pop("config", None)
    with console.showing_warnings():
        config = with_defaults(gather(flags, file))
        console.say(inspection(config, load_dataset(config)))
    return 0
