"""Dispatching to a command, and turning its errors into one message and an exit status."""

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence

import shiftzoo
from shiftzoo.core.errors import RunFailed, UserError, suggestion
from shiftzoo.core.text import printable

COMMANDS = {
    "fit": ("fit", "fit the best model for a domain that nobody has seen yet"),
    "train": ("train", "train one algorithm on one dataset"),
    "compare": ("compare", "say which methods help on a dataset, and how sure that is"),
    "report": ("report", "make tables and a page from runs on disk"),
    "inspect": ("inspection", "show how a dataset is read and split"),
    "predict": ("predict", "apply a run's model to new rows"),
    "evaluate": ("evaluate", "say how a run does on new rows, with labels or without"),
    "adapt": ("adapt", "make a new run that is adjusted to new rows"),
    "export": ("export", "write a run's model for other programs"),
    "list": ("listing", "show the algorithms, datasets or models"),
    "check": ("check", "test that an algorithm is sound"),
}
"""Each command's module, imported only when it is run, and its help."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or else in the program's arguments, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name must not end a run on a narrow encoding
    if argv is None:  # searching torch's objects for garbage would take half a second at each end of the program
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
        atexit.register(gc.freeze)
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None and words[:1] != ["train"]:  # a run handles the signal itself
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that temporary files are removed
    overwrites = any(word.startswith("--overwrite") for word in words)
    try:
        return _dispatch(words)
    except UserError as error:
        message, status = f"Error: {error}", 2
    except RunFailed as error:
        message, status = str(error), 1
    except KeyboardInterrupt:
        message, status = "Stopped.", 1
        if words[:1] in (["fit"], ["compare"], ["adapt"]):
            message += " The same command starts it again." if overwrites else " The same command continues it."
    except BrokenPipeError:
        return 1
    except OSError as error:
        from shiftzoo.runs.files import is_out_of_space  # late, so that --help is quick

        if not is_out_of_space(error):
            raise
        resumes = words[0] in ("train", "compare") and not overwrites
        then = "add --resume" if resumes else "run the command again"
        message = f"Error: cannot write ({error.strerror}). What was saved is whole: free some space, then {then}."
        status = 1
    print(printable(message), file=sys.stderr)
    return status


def _dispatch(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        status: int = importlib.import_module(f"shiftzoo.cli.{COMMANDS[argv[0]][0]}").main(argv[1:])
        return status
    if argv[:1] == ["--version"]:
        print(f"shiftzoo {shiftzoo.__version__}")
    elif argv and argv[0] not in ("-h", "--help", "--help-all"):
        raise UserError(f"'{argv[0]}' is not a command. {suggestion(argv[0], COMMANDS)}")
    else:
        print(f"usage: shiftzoo COMMAND [flags]\n\n{shiftzoo.__doc__}\n")
        print("\n".join(f"  {name:10}{help}" for name, (_, help) in COMMANDS.items()))
        print("\n`shiftzoo COMMAND --help` shows a command's flags, and `shiftzoo --version` the version.")
    return 0
