"""Checkpoints: safetensors files, so loading one runs no code.

Each tensor of a nested state is stored under its path. Everything else goes into the file's metadata as JSON, with a
checksum of the whole.
"""

import copy
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, listing

T = TypeVar("T")

FORMAT = 1
"""The version of everything in a run's folder."""
_NUMPY_TYPES = (torch.float32, torch.float64, torch.int16, torch.int64, torch.uint8, torch.bool)


class DamagedCheckpoint(UserError):
    """A file that cannot be read as a checkpoint, or that fails its checksum."""


def check_format(version: Any, path: Path) -> None:
    """Refuse the file at `path` unless `version` is the format that this release reads."""
    if version != FORMAT:
        raise UserError(f"{path} has format {version!r}, and this shiftzoo reads format {FORMAT}. Upgrade shiftzoo.")


def checkpoint_bytes(state: Mapping[str, Any]) -> bytes:
    """The contents of a checkpoint of `state`: tensors, numbers, text and None, in nested dicts, lists and tuples."""
    tensors: dict[str, Tensor] = {}
    outline = json.dumps(_outline(state, "", tensors, {}))
    header = {"shiftzoo": f'{{"format": {FORMAT}, "checksum": {_checksum(outline, tensors)}, "state": {outline}}}'}
    if all(tensor.dtype in _NUMPY_TYPES for tensor in tensors.values()):  # the same bytes, in a third of the time
        return safetensors.numpy.save({name: tensor.numpy() for name, tensor in tensors.items()}, header)
    return safetensors.torch.save(tensors, header)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """The state that was saved at `path`, with its tensors on the CPU. Raises DamagedCheckpoint if it is not whole."""
    try:
        contents = path.read_bytes()
        tensors = safetensors.torch.load(contents)
        text = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])["__metadata__"]["shiftzoo"]
        header, outline = json.loads(text), text.partition('"state": ')[2][:-1]
        version, whole = header["format"], header["checksum"] == _checksum(outline, tensors)
    except (SafetensorError, OSError, ValueError, KeyError, TypeError):
        version, whole = FORMAT, False
    check_format(version, path)
    if not whole:
        raise DamagedCheckpoint(f"{path} is damaged, or is not a shiftzoo checkpoint. Restore it from a copy.")
    state: dict[str, Any] = _filled(header["state"], tensors)
    return state


def load_weights(network: nn.Module, weights: Mapping[str, Any], source: Path) -> None:
    """Load the state dict `weights` into `network`, or say why those from the file `source` do not fit."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        faults = listing((line.strip().rstrip(". ")[:150] for line in str(error).splitlines()[1:]), most=2)
        raise UserError(
            f"{source} holds the weights of another architecture: {faults}. "
            "Use the --model, --model_kwargs and data that it was trained with."
        ) from None


def copied(state: T, copies: dict[Any, Tensor] | None = None) -> T:
    """A deep copy of a nested state. Unlike `deepcopy` it is quick, and of a view it takes only what is in view.

    `copies` holds the tensors copied so far, so that one which occurs twice is copied once.
    """
    copies = {} if copies is None else copies
    found: Any
    if isinstance(state, Tensor):
        if (place := _place_of(state)) not in copies:
            copies[place] = state.detach().clone()
        found = copies[place]
    elif isinstance(state, dict):
        found = copy.copy(state)  # which keeps the versions of a state_dict's modules
        found.update({key: copied(item, copies) for key, item in state.items()})
    elif isinstance(state, list):
        found = [copied(item, copies) for item in state]
    else:
        found = copy.deepcopy(state)
    return cast(T, found)


def converted(state: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """A nested state with `convert` applied to whatever is of this `kind`, and with Python's numbers for NumPy's."""
    if isinstance(state, dict):
        return {key: converted(item, kind, convert) for key, item in state.items()}
    if isinstance(state, list | tuple):
        return [converted(item, kind, convert) for item in state]
    return convert(state) if isinstance(state, kind) else state.item() if isinstance(state, np.generic) else state


def _place_of(tensor: Tensor) -> Any:
    """A key that is the same for two views of the same memory in the same layout."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _outline(value: Any, path: str, tensors: dict[str, Tensor], names: dict[Any, str]) -> Any:
    """`value` as JSON, with a name in place of each tensor. The tensors are added to `tensors` under those names."""
    if value is None or isinstance(value, float | int | str):
        return value
    if isinstance(value, Tensor):
        # A network that is reached by several paths, such as a wrapper's model, is stored once, under the first.
        if (place := _place_of(value)) not in names:
            names[place] = path if path not in tensors else f"{path}#{len(tensors)}"
            tensors[names[place]] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": names[place]}
    prefix = f"{path}/" if path else ""
    if isinstance(value, Mapping):
        return {"dict": [[key, _outline(item, f"{prefix}{key}", tensors, names)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{prefix}{index}", tensors, names) for index, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    raise UserError(f"Cannot save {path}, a {type(value).__name__}. Keep state as tensors, numbers, lists and dicts.")


def _filled(outline: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `_outline`."""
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


def _checksum(outline: str, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(outline.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            if tensor.dtype not in _NUMPY_TYPES:
                tensor = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
            checksum = zlib.crc32(tensor.numpy().data, checksum)
    return checksum
