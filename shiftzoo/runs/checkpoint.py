"""Checkpoints: safetensors files, so loading one runs no code.

Each array of a nested state is stored under its path. Everything else goes into the file's metadata as JSON, with a
checksum of the whole.
"""

import functools
import json
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from shiftzoo.core.arrays import as_array, as_arrays, memory_key
from shiftzoo.core.errors import UserError
from shiftzoo.runs.files import beginning

FORMAT = 1
"""The version of everything in a run's folder."""


class DamagedCheckpoint(UserError):
    """A file that cannot be read as a checkpoint, or that fails its checksum."""


def check_format(version: Any, path: Path) -> None:
    """Refuse the file at `path` unless `version` is the format that this release reads."""
    if version != FORMAT:
        raise UserError(f"{path} has format {version!r}, and this shiftzoo reads format {FORMAT}. Upgrade shiftzoo.")


def checkpoint_bytes(state: Mapping[str, Any]) -> bytes:
    """The contents of a checkpoint of `state`: arrays, tensors, numbers, text and None, nested in any way."""
    arrays: dict[str, Any] = {}
    outline = json.dumps(_outline(state, "", arrays, {}))
    header = {"shiftzoo": f'{{"format": {FORMAT}, "checksum": {_checksum(outline, arrays)}, "state": {outline}}}'}
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        return safetensors.numpy.save(arrays, header)
    import torch
    from safetensors.torch import save

    return save({name: torch.as_tensor(array).clone() for name, array in arrays.items()}, header)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """The state that was saved at `path`, with NumPy arrays. Raises DamagedCheckpoint if it is not whole."""
    return read_checkpoint(beginning(path, -1), path)


def read_checkpoint(contents: bytes, path: Path) -> dict[str, Any]:
    """The inverse of `checkpoint_bytes`. `path` is the file that a refusal names."""
    try:
        entries = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        text = entries.pop("__metadata__")["shiftzoo"]
        if any(entry["dtype"].startswith(("BF", "F8", "C")) for entry in entries.values()):  # types of torch's alone
            from safetensors.torch import load

            arrays = as_arrays(load(contents))
        else:
            arrays = safetensors.numpy.load(contents)
        header, outline = json.loads(text), text.partition('"state": ')[2][:-1]
        version, whole = header["format"], header["checksum"] == _checksum(outline, arrays)
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError):
        version, whole = FORMAT, False
    check_format(version, path)
    if not whole:
        raise DamagedCheckpoint(f"{path} is damaged, or is not a shiftzoo checkpoint. Restore it from a copy.")
    state: dict[str, Any] = _filled(header["state"], arrays)
    return state


def _outline(value: Any, path: str, arrays: dict[str, Any], names: dict[Any, str]) -> Any:
    """`value` as JSON, with a name in place of each array. The arrays are added to `arrays` under those names."""
    if value is None or isinstance(value, float | int | str):
        return value
    if hasattr(value, "data_ptr") or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        # A network that is reached by several paths, such as a wrapper's model, is stored once, under the first.
        key = memory_key(value)
        if key not in names:
            names[key] = path if path not in arrays else f"{path}#{len(arrays)}"
            array = as_array(value)
            arrays[names[key]] = np.asarray(array, order="C") if isinstance(array, np.ndarray) else array.contiguous()
        return {"tensor": names[key]}
    prefix = f"{path}/" if path else ""
    if isinstance(value, Mapping):
        return {"dict": [[key, _outline(item, f"{prefix}{key}", arrays, names)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{prefix}{index}", arrays, names) for index, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    raise UserError(f"Cannot save {path}, a {type(value).__name__}. Keep state as tensors, numbers, lists and dicts.")


def _filled(outline: Any, arrays: dict[str, Any]) -> Any:
    """The inverse of `_outline`."""
    match outline:
        case {"tensor": name}:
            return arrays[name]
        case {"dict": items}:
            return {key: _filled(item, arrays) for key, item in items}
        case {"list": items}:
            return [_filled(item, arrays) for item in items]
        case {"tuple": items}:
            return tuple(_filled(item, arrays) for item in items)
    return outline


@functools.cache
def _type_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _checksum(outline: str, arrays: dict[str, Any]) -> int:
    checksum = zlib.crc32(outline.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}torch.{_type_name(array.dtype)}{tuple(array.shape)}".encode(), checksum)
        if not isinstance(array, np.ndarray):
            array = array.reshape(-1).view(sys.modules["torch"].uint8).numpy()
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return checksum
