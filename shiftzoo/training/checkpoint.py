"""Checkpoints: safetensors files, so loading one runs no code.

Each tensor of a nested state is stored under its path. Everything else goes into the file's metadata as JSON, with a
checksum of the whole.
"""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, listing
from shiftzoo.training.files import write_atomically

FORMAT = 1
"""The version of everything in a run's folder."""


class DamagedCheckpoint(UserError):
    pass


def check_format(version: Any, path: Path) -> None:
    if version != FORMAT:
        raise UserError(f"{path} has format {version!r}, and this shiftzoo reads format {FORMAT}. Upgrade shiftzoo.")


def save_checkpoint(path: Path, state: Mapping[str, Any], keep_old_as: Path | None = None) -> None:
    tensors: dict[str, Tensor] = {}
    outline = _outline(state, "", tensors, {})
    header = json.dumps({"format": FORMAT, "checksum": _checksum(outline, tensors), "state": outline})
    write_atomically(path, safetensors.torch.save(tensors, {"shiftzoo": header}), keep_old_as)


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["shiftzoo"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version, whole = header["format"], header["checksum"] == _checksum(header["state"], tensors)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError):
        version, whole = FORMAT, False
    check_format(version, path)
    if not whole:
        raise DamagedCheckpoint(f"{path} is damaged, or is not a shiftzoo checkpoint. Restore it from a copy.")
    state: dict[str, Any] = _filled(header["state"], tensors)
    return state


def load_weights(network: nn.Module, weights: Mapping[str, Any], source: Path) -> None:
    """Load all of `weights`, or say why they do not fit."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        faults = listing((line.strip().rstrip(". ")[:150] for line in str(error).splitlines()[1:]), most=2)
        raise UserError(
            f"{source} holds the weights of another architecture: {faults}. "
            "Use the --model, --model_kwargs and data that it was trained with."
        ) from None


def _outline(value: Any, path: str, tensors: dict[str, Tensor], names: dict[Any, str]) -> Any:
    if isinstance(value, Tensor):
        # A network that is reached by several paths, such as a wrapper's model, is stored once, under the first.
        place = value.device, value.data_ptr(), value.dtype, value.shape, value.stride()
        if place not in names:
            names[place] = path if path not in tensors else f"{path}#{len(tensors)}"
            tensors[names[place]] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": names[place]}
    prefix = f"{path}/" if path else ""
    if isinstance(value, Mapping):
        return {"dict": [[key, _outline(item, f"{prefix}{key}", tensors, names)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{prefix}{index}", tensors, names) for index, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UserError(f"Cannot save {path}, a {type(value).__name__}. Keep state as tensors, numbers, lists and dicts.")


def _filled(outline: Any, tensors: dict[str, Tensor]) -> Any:
    match outline:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": items}:
            return {key: _filled(item, tensors) for key, item in items}
        case {"list": items}:
            return [_filled(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_filled(item, tensors) for item in items)
    return outline


def _checksum(outline: Any, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps(outline).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data, checksum)
    return checksum
