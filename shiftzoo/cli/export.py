"""`shiftzoo export`."""

from pathlib import Path

from shiftzoo.cli.outputs import add_output_flags, writable
from shiftzoo.cli.parser import Parser


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="shiftzoo export", description="Write a run's best model, or its predictions, for other programs."
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("--format", required=True, type=str.lower, choices=["onnx", "safetensors", "wilds"])
    add_output_flags(parser, "the file to write, or for wilds the folder; otherwise it goes into RUN/export")
    args = parser.parse_args(argv)

    # Imported late, so that --help does not wait for torch.
    from shiftzoo.trained import export
    from shiftzoo.trained.predictor import Predictor
    from shiftzoo.training.console import Console
    from shiftzoo.training.files import write_atomically
    from shiftzoo.training.folder import RunFolder

    console = Console()
    with console.showing_warnings():
        if args.format == "wilds":
            folder = args.output or args.run / "export"
            files = {
                writable(folder / name, args.overwrite): it
                for name, it in export.wilds_files(RunFolder(args.run)).items()
            }
        else:
            predictor = Predictor.load(args.run, "cpu")
            path = writable(args.output or args.run / "export" / f"model.{args.format}", args.overwrite)
            files = {path: (export.as_onnx if args.format == "onnx" else export.as_safetensors)(predictor)}
    for path, contents in files.items():
        write_atomically(path, contents)
        console.say(f"Wrote {path}")
    return 0
