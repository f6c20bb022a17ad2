"""The files that a run reads, none of which may be a file that it writes or deletes."""

from pathlib import Path

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import DATASETS
from shiftzoo.data.io.files import table_files
from shiftzoo.runs.folder import RunFolder


def source_files(config: Config) -> list[Path]:
    """The tables, plugins and first weights that these settings name."""
    paths = [] if config.dataset in DATASETS else table_files(config.dataset)
    paths += map(Path, [*config.more_files, *config.plugin])
    if config.pretrained_model_path is not None:
        weights = Path(config.pretrained_model_path)
        paths.append(RunFolder(weights).best if weights.is_dir() else weights)
    return paths


def refuse_inputs_among_outputs(folder: RunFolder, config: Config) -> None:
    """Refuse a run that would delete one of its inputs, or whose logs would become part of its data."""
    ours = {path.resolve() for part in (folder, *folder.subfolders()) for path in part.owned("run", "report", "export")}
    for path in source_files(config):
        in_study = folder.holds_study() and path.resolve().is_relative_to(folder.study.resolve())
        if path.resolve() in ours or (in_study and RunFolder(path.parent).owns(path)):
            raise UserError(f"{path} is an input, and a part of the run in {folder.path}. Choose another --log_dir.")
    data, log = Path(config.dataset), folder.groups.absolute()
    is_table = config.has_target and config.dataset not in DATASETS
    if is_table and (data.resolve() == folder.path.resolve() or log.match(config.dataset)) and data != log:
        raise UserError(
            f"The logs in {folder.path} would be read as tables of --dataset {data}. Choose another --log_dir."
        )
