"""`shiftzoo inspect`."""

from shiftzoo.cli.flags import add_config_flag, add_setting_flags, parse_flags, settings_in
from shiftzoo.cli.parser import Parser


def main(argv: list[str]) -> int:
    """Describe the dataset that `argv` names, and return the exit status."""
    parser = Parser(
        prog="shiftzoo inspect",
        usage="shiftzoo inspect --dataset NAME_OR_PATH [flags]",
        description="Show how a dataset is read and split, and how far its domains differ, without training.",
    )
    add_config_flag(parser)
    names = settings_in("data", "reading a table", "images and text", "splits")
    add_setting_flags(parser, [*names, "model", "groupby_fields"])
    flags, others = parse_flags(parser, argv if not argv or argv[0].startswith("-") else ["--dataset", *argv])
    for name in others:
        parser.error(f"--{name} has no bearing on how the data is read")

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.data.datasets.catalog import load_dataset
    from shiftzoo.diagnostics.inspection import inspection
    from shiftzoo.runs.console import Console
    from shiftzoo.training.settings import gather, with_defaults

    console, file = Console(), flags.pop("config", None)
    with console.showing_warnings():
        config = with_defaults(gather(flags, file))
        console.say(inspection(config, load_dataset(config)))
    return 0
