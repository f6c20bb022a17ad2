"""The features of a pretrained network that does not train, computed once for each row."""

import dataclasses
import importlib.metadata
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from shiftzoo.config import Config
from shiftzoo.core.arrays import Floats, input_type
from shiftzoo.core.model_names import first_model, origin
from shiftzoo.core.pytree import Tree, leaves, tree_map
from shiftzoo.core.seeding import seeded
from shiftzoo.data.dataset import Rows
from shiftzoo.data.datasets.arrays import tensor_digest
from shiftzoo.data.encoding.tokens import Tokens
from shiftzoo.data.io.cache import Cache
from shiftzoo.data.io.hub import at_revision, hub_file
from shiftzoo.data.store import digest
from shiftzoo.data.tensor_rows import WideRows, tensors_of
from shiftzoo.models.catalog import frozen_featurizer, frozen_options
from shiftzoo.models.hardware import choose_device
from shiftzoo.models.pretrained import pinned
from shiftzoo.predictors.probes import expect_same, probe_rows, probes_like

ROWS_AT_ONCE = 32


class FrozenFeatures:
    """A frozen featurizer's outputs, cached by the contents of each row. It is loaded only if some are missing."""

    def __init__(self, config: Config, blank: Tree, n_outputs: int) -> None:
        self.blank, self.n_outputs = blank, n_outputs
        self.name, self.device = first_model(config), choose_device(config.device)
        # Even if the run records no revision, the cache's key and the weights must be of the same one.
        self.config = dataclasses.replace(config, revisions=pinned(self.name, config.revisions))

    @cached_property
    def network(self) -> nn.Module:
        with seeded(0, torch.device("cpu")):
            return frozen_featurizer(self.config, probes_like(self.blank), self.n_outputs).to(self.device)

    @cached_property
    def _identity(self) -> str:
        name, kind = at_revision(self.name, self.config.revisions), origin(self.name)
        if kind == "own":
            return _identity_of_own(self.network, self.blank, self.device)
        if kind == "timm":
            return f"{name} {importlib.metadata.version('timm')}"
        folder = hub_file(name, "config.json").parent  # in the hub's cache, it is named after the revision
        files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
        return f"{folder} {[(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]}"

    def of(self, inputs: Rows) -> Floats:
        """Rows x features."""
        rows = tensors_of(inputs)
        options = frozen_options(self.config) | self.config.image_statistics
        shapes = [tuple(leaf.shape) for leaf in leaves(self.blank)]
        cache = Cache(
            digest(f"features 2 {self._identity} {options} {shapes} {rows.store and rows.store.recipe()}".encode())
        )
        if rows.store is None or isinstance(rows.store, WideRows):
            keys = [tensor_digest(batch.x) for batch in rows.batches(1)]
        else:
            digests = rows.store.digests()
            keys = [digests[position] for position in rows.x.tolist()]
        known = cache.get(keys)
        missing = list({key: row for row, key in enumerate(keys) if key not in known}.values())
        if isinstance(rows.store, Tokens):  # texts of like length waste little on padding
            lengths = [len(rows.store.texts[position]) for position in rows.x.tolist()]
            missing.sort(key=lengths.__getitem__)
        for start in tqdm(
            range(0, len(missing), ROWS_AT_ONCE), "Computing features", disable=None, leave=False, delay=1
        ):
            some = missing[start : start + ROWS_AT_ONCE]
            with torch.no_grad():
                features = self.network(rows.batch(torch.tensor(some)).to(self.device).x)
            found = {keys[row]: z.numpy().tobytes() for row, z in zip(some, features.float().cpu(), strict=True)}
            cache.put(found)
            known |= found
        return np.stack([np.frombuffer(known[key], np.float32) for key in keys], dtype=input_type())

    def of_probes(self) -> Floats:
        """The features of the probes."""
        return self.of(probe_rows(self.blank))

    def check(self, probed: Floats) -> None:
        """Refuse a featurizer whose features of the probes are not those that were stored."""
        expect_same(self.of_probes(), probed, f"The frozen {self.name}")


def _identity_of_own(network: nn.Module, blank: Tree, device: torch.device) -> str:
    """Its weights, the source of its classes, and what it makes of inputs of both signs."""
    signed = tree_map(
        lambda leaf: (20 * leaf - 10 if leaf.is_floating_point() else leaf).to(device), probes_like(blank)
    )
    tensors = [tensor.cpu().double() for tensor in (network(signed), *network.state_dict().values())]
    codes = (getattr(module.forward, "__code__", None) for module in network.modules())
    files = {Path(code.co_filename) for code in codes if code}
    return tensor_digest(tensors) + "".join(sorted(digest(file.read_bytes()) for file in files if file.is_file()))
