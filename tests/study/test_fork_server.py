"""The process that workers are forked from runs nobody else's code, since a fork after computing can hang."""

import os
import subprocess
import sys
from pathlib import Path

from helpers import ROOT


def test_it_loads_the_built_in_methods_and_no_installed_one():
    Path("installed_zoo.py").write_text("")
    Path("installed_zoo-1.dist-info").mkdir()
    Path("installed_zoo-1.dist-info/METADATA").write_text("Name: installed_zoo\nVersion: 1")
    Path("installed_zoo-1.dist-info/entry_points.txt").write_text("[shiftzoo.algorithms]\nmine = installed_zoo\n")
    code = """
import sys
import shiftzoo.study.fork_server
print(any(name.endswith(".irm") for name in sys.modules), "installed_zoo" in sys.modules)
sys.modules["shiftzoo.algorithms.base.registry"].algorithms()
print("installed_zoo" in sys.modules)
"""
    own = {
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(Path.cwd())]),
        "PYTHONSAFEPATH": "1",
        "SHIFTZOO_FORK_SERVER": "1",
    }
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | own, text=True)
    assert printed.split() == ["True", "False", "True"]
