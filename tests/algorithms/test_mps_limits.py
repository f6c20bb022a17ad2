"""Methods avoid the operators that Apple's GPUs lack. These run on the CPU, so they do not show that MPS works."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import build, first_rows, toy_dataset
from shiftzoo.models.hardware import choose_device

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
aten = torch.ops.aten


class LikeMPS(TorchDispatchMode):
    """Refuses what has no MPS kernel in torch 2.7. A CPU tensor without axes may mix with any device's."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket
        assert name not in (aten.index_copy, aten.index_copy_)
        if name is aten.special_ndtri:
            assert args[0].is_cpu
            assert args[0].ndim == 0
        if name is aten._adaptive_avg_pool2d:
            assert all(side % size == 0 for side, size in zip(args[0].shape[2:], args[1], strict=True))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "hparams"), [("TRM", {"anneal_steps": 0}), ("ANDMask", {}), ("IGA", {})])
def test_no_step_needs_index_copy(name, hparams):
    algorithm = build(name, hparams=hparams)
    with LikeMPS():
        algorithm.update(first_rows(algorithm, 16))
    assert algorithm.t == 1


def test_eqrm_takes_the_normal_quantile_on_the_cpu():
    outputs, ids = torch.zeros(8, 2, device="meta"), torch.zeros(8, dtype=torch.long, device="meta")
    eqrm = build("EQRM", hparams={"anneal_steps": 0})
    with LikeMPS():
        assert eqrm.objective({"y_pred": outputs, "y_true": ids, "g": ids}).is_meta


def test_diva_shrinks_images_of_any_size_as_adaptive_pooling_does(float64):
    dataset = toy_dataset(16)
    for split, rows in dataset.splits.items():
        dataset.splits[split] = type(rows)(torch.rand(len(rows), 1, 48, 48).numpy(), rows.y, rows.metadata, rows.ids)
    with LikeMPS():
        diva = build("DIVA", dataset, model="mlp")
        diva.update(first_rows(diva, 8))

    @given(st.integers(1, 230), st.integers(1, 230))
    def same_as_torch(height, width):
        x = torch.rand(2, 1, height, width)
        expected = F.adaptive_avg_pool2d(x, (min(height, 32), min(width, 32)))
        torch.testing.assert_close(diva.shrunk(x), expected, atol=1e-14, rtol=0)

    same_as_torch()


def test_the_device_that_a_run_records_can_be_named_again(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device(str(choose_device("mps"))) == torch.device("mps", 0)
