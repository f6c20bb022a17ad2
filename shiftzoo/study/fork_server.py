"""A process that imports what workers need while the command does its own imports, and from which they are forked.

It computes nothing, so it has no threads or GPU state that a fork would break. The workers share its memory.
"""

import gc
import importlib
import multiprocessing
import multiprocessing.context
import os
import signal
import sys
from pathlib import Path

_PRELOADED = ("shiftzoo.study.launchers.local", "sklearn.ensemble", "sklearn.linear_model")
_MARK = "SHIFTZOO_FORK_SERVER"
_started = False


def start() -> None:
    """Start it, if this is the `shiftzoo` program on Linux. Its workers would run another main script again."""
    global _started
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    is_ours = spec.name == "shiftzoo.__main__" if spec else Path(sys.argv[0]).name == "shiftzoo"
    if sys.platform != "linux" or not is_ours:
        return
    from multiprocessing import forkserver

    before = dict(os.environ)
    os.environ.update({"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1", _MARK: "1"})
    try:
        forkserver.set_forkserver_preload([__name__])
        forkserver.ensure_running()
        _started = True
    except OSError:  # such as a folder for temporary files whose path is too long for a socket
        pass
    finally:
        os.environ.clear()
        os.environ.update(before)


def context() -> multiprocessing.context.BaseContext | None:
    """What starts workers from it, or None if it was not started."""
    return multiprocessing.get_context("forkserver") if _started else None


def _preload() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command reports Ctrl-C, and this process ends with it
    del os.environ["PYTHONSAFEPATH"]
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    importlib.import_module("shiftzoo.algorithms.base.registry").import_builtins()  # an installed method may compute
    gc.freeze()
    gc.enable()


if os.environ.pop(_MARK, None):
    _preload()
