"""Arrays and torch datasets, handed over from Python. Their inputs reach the network as they are."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from shiftzoo.core.arrays import Ints, as_array, input_type
from shiftzoo.core.errors import UserError
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.data.dataset import Dataset, Rows
from shiftzoo.data.datasets.tables import table_dataset
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.store import Store, digest


def as_inputs(x: Any) -> Tree:
    """Arrays or tensors, alone or in a tuple or dict, as arrays. Integers stay so only as pixels or in a tensor."""
    if isinstance(x, dict):
        return {key: as_inputs(part) for key, part in x.items()}
    if isinstance(x, tuple):
        return tuple(map(as_inputs, x))
    is_tensor = hasattr(x, "detach")
    try:
        array = np.array(as_array(x.float() if is_tensor and "bfloat" in str(x.dtype) else x), order="C")
        if array.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise UserError("The inputs are not an array of numbers. For text or categories, pass a DataFrame.") from None
    if not ((array.dtype == np.uint8 and array.ndim == 4) or (is_tensor and array.dtype == np.int64)):
        with np.errstate(over="ignore"):
            array = array.astype(input_type(), copy=False)
    if not np.isfinite(array).all():
        raise UserError("The inputs hold NaN or infinity. To have missing values filled in, pass a DataFrame.")
    return array


def is_torch_dataset(data: Any) -> bool:
    """Whether `data` is one. It does not import torch to find that out."""
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].utils.data.Dataset)


@dataclass
class Items(Store):
    """The inputs of a torch Dataset whose items are x, (x, y) or (x, y, group)."""

    items: Any
    contents: list[str]
    """A digest of each input."""
    targets: list[Any] | None = None
    groups: list[Any] | None = None

    @classmethod
    def of(cls, items: Any) -> "Items":
        """Wrap a torch Dataset. Every item is read once, for its target, its group and a hash of its input."""
        import torch

        from shiftzoo.core.seeding import seeded

        if not hasattr(items, "__len__") or len(items) == 0:
            raise UserError("The Dataset has no length, or no items. Give it __len__ and __getitem__.")
        contents, rest = [], []
        with seeded(0, torch.device("cpu")):  # so that random transforms give the same fingerprint every time
            for position in range(len(items)):
                x, *labels = _parts(items[position])
                if len(labels) > 2 or any(np.asarray(label).size != 1 for label in labels):
                    raise UserError(
                        f"Item {position} of the Dataset is not (x, y) or (x, y, group). Return one of those."
                    )
                contents.append(tensor_digest(_collated([x])))
                rest.append([np.asarray(label).item() for label in labels])
        return cls(items, contents, *map(list, zip(*rest, strict=True)))

    def read(self, positions: Ints) -> Tree:
        return _collated([_parts(self.items[position])[0] for position in positions.tolist()])

    def digests(self) -> list[str]:
        return self.contents


def _parts(item: Any) -> list[Any]:
    return list(item) if isinstance(item, tuple | list) else [item]


def _collated(inputs: list[Any]) -> Tree:
    import torch

    dtype = torch.get_default_dtype()
    try:
        batch = torch.utils.data.default_collate(inputs)
        return tree_map(lambda leaf: leaf.to(dtype) if leaf.is_floating_point() else leaf, batch)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"The Dataset's inputs do not form a batch ({error}). Return tensors of one shape.") from None


def tensor_digest(x: Tree) -> str:
    """A hash of the values of all the tensors in `x`."""
    return digest(b"".join(as_array(leaf).tobytes() for leaf in leaves(x)))


def array_dataset(config: DataSettings, x: Any, labels: pd.DataFrame) -> Dataset:
    """A dataset of the inputs `x`. `labels` has the target, and any columns that the settings name."""
    x = as_inputs(x)
    if lengths := {len(leaf) for leaf in leaves(x)} - {len(labels)}:
        raise UserError(f"There are {lengths.pop()} rows of inputs and {len(labels)} of targets. Give one for each.")
    return table_dataset(config, frame_table(labels, config), Rows.of_inputs(x))
