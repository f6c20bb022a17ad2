"""A run's model or predictions in the forms that other programs read."""

import contextlib
import csv
import io
import json
import mmap
import platform
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

import safetensors.torch

from shiftzoo.core.errors import UserError
from shiftzoo.core.extras import require
from shiftzoo.core.text import csv_cell, folders_in, without_folders
from shiftzoo.data.dataset import LABEL
from shiftzoo.models.lora import merged
from shiftzoo.predictors.base import Predictor
from shiftzoo.predictors.network import NetworkPredictor
from shiftzoo.predictors.standalone import Standalone
from shiftzoo.predictors.wrapper import WrapperPredictor, innermost
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.destination import OutputKind, check_destination, writing_output
from shiftzoo.runs.files import beginning
from shiftzoo.runs.folder import RunFolder

_WILDS_ENDING = "_epoch:best_pred.csv"


def write_export(
    run: Path, format: str, output: Path | None, overwrite: bool, load: Callable[[], Predictor]
) -> list[Path]:
    """Export the `run`, whose predictor `load` gives, to `output` or into its `export` folder. Returns the files."""
    output = output and output.expanduser()
    if format == "wilds":
        named = wilds_files(RunFolder(run))
        named = archived(named) if platform.system() == "Windows" else named
        files = {(output or run / "export") / name: contents for name, contents in named.items()}
        for path in files:
            check_destination(path, overwrite)
    else:
        predictor, path = load(), output or run / "export" / f"model.{format}"
        if not innermost(predictor).has_model:
            raise UserError("A run that corrects another model's predictions has no export. Use `shiftzoo predict`.")
        check_destination(path, overwrite)
        files = {path: as_onnx(predictor) if format == "onnx" else as_safetensors(predictor)}
    with contextlib.ExitStack() as stack:  # no file is replaced until all are whole
        for path, contents in files.items():
            file = stack.enter_context(writing_output(path, FORMATS[format], overwrite, run))
            file.write(contents)
            file.flush()
    return list(files)


def description(predictor: Predictor) -> dict[str, str]:
    """What a reader needs to make the inputs and to name the outputs."""
    config = predictor.config
    facts = {"classes": predictor.classes, "preprocessing": predictor.schema["preprocessing"]}
    if labels := predictor.dataset.label_names:
        facts["labels"] = labels
    if scale := predictor.dataset.target_scale:
        facts["target"] = {"mean": scale.mean, "std": scale.std}
    names = (
        "algorithm",
        "loss_function",
        "featurizer",
        "model",
        "model_kwargs",
        "target_resolution",
        "resize_scale",
        "pixel_range",
        "max_token_length",
    )
    settings = {name: getattr(config, name) for name in names}
    escaped_folders = [json.dumps(folder)[1:-1] for folder in folders_in(settings)]
    return {"shiftzoo": without_folders(json.dumps(facts | settings), escaped_folders)}


def as_safetensors(predictor: Predictor) -> bytes:
    """The network's weights as a safetensors file."""
    if isinstance(predictor, WrapperPredictor):
        raise UserError("safetensors holds a network's weights, and this run was adapted beyond those. Use onnx.")
    if not isinstance(predictor, NetworkPredictor):
        raise UserError(f"safetensors holds a network's weights, and {predictor.config.model} is no network. Use onnx.")
    weights = merged(Standalone(predictor)).state_dict()
    tensors = {name.removeprefix("model."): tensor.detach().clone().contiguous() for name, tensor in weights.items()}
    return safetensors.torch.save(tensors, description(predictor))


def as_onnx(predictor: Predictor) -> bytes:
    """The model as an ONNX file, which was checked against the model under onnxruntime."""
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx", "--format onnx")
    from shiftzoo.predictors.onnx.assembly import checked_model

    model = checked_model(predictor)
    for key, value in description(predictor).items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def wilds_files(folder: RunFolder) -> dict[str, bytes]:
    """The leaderboard's prediction files: one class id or value on each line, in the dataset's order."""
    folder.check_finished()
    config = folder.stored_config() or {}
    schema = load_checkpoint(folder.schema)
    if schema.get("label_names"):
        raise UserError("The leaderboard's files hold one prediction for each row, and this run has several labels.")
    ids = {csv_cell(name): str(i) for i, name in enumerate(schema["fields"].get(LABEL, []))}
    dataset = Path(config["dataset"]).stem.strip("<>")
    replicate = (
        f"fold:{config['dataset_kwargs'].get('fold', 'A')}" if dataset == "poverty" else f"seed:{config['seed']}"
    )
    files = {}
    for split, (_, counts) in schema["splits"].items():
        path = folder.path / f"{split}_pred.csv"
        if split == "train" or not path.exists():
            continue
        with path.open(newline="", encoding="utf-8") as file:
            lines = [ids.get(row["prediction"], row["prediction"]) + "\n" for row in csv.DictReader(file)]
        if config["frac"] < 1 or len(lines) != counts.sum():
            raise UserError(f"The leaderboard needs every row of {split}, and this run used --frac or trained on some.")
        files[f"{dataset}_split:{split}_{replicate}{_WILDS_ENDING}"] = "".join(lines).encode()
    if not files:
        raise UserError(f"{folder.path} holds no predictions. Train without --save_pred false.")
    return files


def archived(files: dict[str, bytes]) -> dict[str, bytes]:
    """The leaderboard's files in one zip file, for Windows, where a name cannot hold the colons that WILDS expects."""
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in files.items():
            archive.writestr(name, lines)
    return {"wilds_predictions.zip": contents.getvalue()}


def _is_onnx_export(path: Path) -> bool:
    start = beginning(path, 16)
    if b"pytorch" not in start and b"shiftzoo" not in start:  # the name of the producer
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return re.search(rb'(?s)\n\x08shiftzoo\x12.{1,5}\{"classes"', contents) is not None


def _is_safetensors_export(path: Path) -> bool:
    return beginning(path, 64)[8:].startswith(rb'{"__metadata__":{"shiftzoo":"{\"classes\"')


def _is_wilds_export(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return re.fullmatch(rb"[-+\d.e\n]+", path.read_bytes()) is not None
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(_WILDS_ENDING) for name in archive.namelist())


FORMATS = {
    "onnx": OutputKind("an ONNX export", _is_onnx_export),
    "safetensors": OutputKind("a safetensors export", _is_safetensors_export),
    "wilds": OutputKind("an export for WILDS", _is_wilds_export),
}
