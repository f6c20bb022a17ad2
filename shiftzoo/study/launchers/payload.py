"""What a worker on another machine is sent. It must see the study's folder and the data, but not the plugins."""

import dataclasses
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import shiftzoo
from shiftzoo.algorithms.base.registry import module_of_plugin
from shiftzoo.core.errors import UserError
from shiftzoo.data.store import digest
from shiftzoo.runs.ownership import OwnedFolder
from shiftzoo.study.design import Design, Task
from shiftzoo.study.work import execute_task


@dataclass(frozen=True)
class Payload:
    """A study's design and folder, with the working folder and shiftzoo version of the process that launched it."""

    design: Design
    folder: Path
    working_folder: Path
    version: str

    @classmethod
    def pack(cls, design: Design, folder: Path) -> "Payload":
        """Make the payload, and copy each plugin into the study's folder with the modules it imported beside it."""
        payload = cls(design, folder, Path.cwd(), shiftzoo.__version__)
        for plugin in map(Path, design.plugins):
            for place, file in ({Path(plugin.name): plugin} | _imported_by(plugin)).items():
                copy = payload._copy_of(plugin).parent / place
                if not (copy.is_file() and copy.read_bytes() == file.read_bytes()):
                    OwnedFolder(copy.parent, "study").write(copy, file.read_bytes())
        return payload

    def execute(self, task: Task) -> None:
        """Run `task` on this worker. Raises UserError if it has another shiftzoo or cannot see the study's folder."""
        if self.version != shiftzoo.__version__:
            raise UserError(
                f"{socket.gethostname()} has shiftzoo {shiftzoo.__version__}, and this machine {self.version}. "
                "Install the same version on every node."
            )
        if not (self.folder / "study.json").exists():
            raise UserError(
                f"{socket.gethostname()} cannot see {self.folder}. Choose a --log_dir that all the nodes share."
            )
        if self.working_folder.is_dir():  # where `--model module:function` looks
            os.chdir(self.working_folder)
        design = self.design
        if design.plugins:
            plugins = [self._plugin_path(Path(path), expected) for path, expected in design.plugins.items()]
            design = dataclasses.replace(design, settings=design.settings | {"plugin": plugins})
        execute_task(design, self.folder, task)

    def _copy_of(self, plugin: Path) -> Path:
        return self.folder / "plugins" / digest(bytes(plugin))[:12] / plugin.name

    def _plugin_path(self, plugin: Path, expected: str) -> str:
        """The plugin's own path if that file has the digest `expected`, since it may read others; else its copy's."""
        key = plugin, expected
        if key not in _PLUGIN_PATHS:  # once, since a second file would define its classes again
            whole = plugin.is_file() and digest(plugin.read_bytes()) == expected
            _PLUGIN_PATHS[key] = str(plugin if whole else self._copy_of(plugin))
        return _PLUGIN_PATHS[key]


_PLUGIN_PATHS: dict[tuple[Path, str], str] = {}


def _imported_by(plugin: Path) -> dict[Path, Path]:
    """The source files of the loaded modules that were found through the plugin, by their place beside its copy."""
    files, own = {}, f"{module_of_plugin(plugin)}."
    for name, module in list(sys.modules.items()):
        stem = Path(*name.removeprefix(own).split("."))
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        place = stem / "__init__.py" if file.name == "__init__.py" else Path(f"{stem}.py")
        if name.startswith(own) or (file == plugin.parent / place and name.split(".")[0] != "shiftzoo"):
            files[place] = file
    return files
