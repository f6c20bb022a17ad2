"""Saving and loading nested state."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import load_tensors
from shiftzoo.runs.checkpoint import DamagedCheckpoint, checkpoint_bytes, load_checkpoint

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)


STATES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.integers() | st.sampled_from(["tensor", "a/b"]), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(STATES)
def test_a_checkpoint_gives_back_what_was_saved(tmp_path_factory, state):
    path = tmp_path_factory.getbasetemp() / "round_trip.safetensors"
    tensors = {
        "a": {"b": torch.eye(3)[:, 1]},
        "a/b": torch.tensor(True),
        "empty": torch.zeros(0, 2, dtype=torch.bfloat16),
    }
    path.write_bytes(checkpoint_bytes({"state": state, **tensors}))
    loaded = load_tensors(path)
    assert loaded.pop("state") == state
    torch.testing.assert_close(loaded, tensors)


def test_every_truncation_of_a_checkpoint_is_noticed():
    path = Path("c.safetensors")
    path.write_bytes(checkpoint_bytes({"w": torch.arange(4.0), "step": 3}))
    contents = path.read_bytes()
    for length in range(len(contents)):
        path.write_bytes(contents[:length])
        with pytest.raises(DamagedCheckpoint):
            load_checkpoint(path)
