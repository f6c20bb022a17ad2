"""Looking up a category's weights gives what multiplying by its zeros and one gives."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import sparse

from helpers import STACKABLE, assert_same_predictions, observer_in, patient_rows, read_rows, write_patients
from shiftzoo.conformance.bench import SHORT, Bench, blobs
from shiftzoo.data import indexed, tensor_rows
from shiftzoo.data.dataset import Rows
from shiftzoo.data.indexed import IndexedRows, linear
from shiftzoo.data.tensor_rows import WideRows, tensors_of
from shiftzoo.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def test_a_row_with_fewer_categories_gets_nothing_from_the_filling(monkeypatch):
    monkeypatch.setattr(indexed, "LEAST_ZEROS", 1)
    wide = WideRows(np.float32([[1], [2], [3]]), sparse.csr_matrix([[1, 0, 1], [0, 0, 0], [0, 1, 0]]))
    layer = torch.nn.Linear(4, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[1.0, 10, 100, 1000]]), torch.tensor([0.5])
    rows = indexed.indexed_if_wide(tensors_of(Rows.of_inputs(np.arange(3), wide)))
    assert linear(rows.batch(torch.tensor([2, 0, 1])).x, layer).tolist() == [[103.5], [1011.5], [2.5]]


def wide_blobs():
    dataset = blobs()
    n = 1 + max(int(rows.ids.max()) for rows in dataset.splits.values())
    dense = np.zeros((n, dataset.splits["train"].x.shape[1]))
    for rows in dataset.splits.values():
        dense[rows.ids] = rows.x
    store = WideRows(dense, sparse.csr_matrix((np.ones(n), (np.arange(n), np.arange(n) % 7)), shape=(n, 500)))
    return dataset.with_rows(lambda rows: dataclasses.replace(rows, x=rows.ids, store=store))


@pytest.mark.parametrize("name", STACKABLE)
def test_a_method_trains_as_on_the_spelled_out_rows(name, float64, monkeypatch, tmp_path):
    states, read, calls = [], IndexedRows.read, []
    monkeypatch.setattr(IndexedRows, "read", lambda *arguments: calls.append(least) or read(*arguments))
    for least in (500, 501):
        monkeypatch.setattr(indexed, "LEAST_ZEROS", least)
        experiment = Bench({"algorithm": name}).experiment(SHORT, {"device": "cpu"}, dataset=wide_blobs())
        Trainer(experiment, observer_in(tmp_path / str(least))).train()
        states.append(experiment.algorithm.state_dict())
    torch.testing.assert_close(*states, rtol=1e-8, atol=1e-8)
    assert 501 not in calls
    assert calls or name not in ("ERM", "groupDRO", "IRM", "deepCORAL")


def test_the_saved_model_predicts_what_the_run_reported(patients, train, command, monkeypatch):
    monkeypatch.setattr(indexed, "LEAST_ZEROS", 20)
    monkeypatch.setattr(tensor_rows, "MOST_CELLS_JOINED", 0)
    write_patients("patients.csv", [row | {"bed": f"b{i % 37}"} for i, row in enumerate(patient_rows(600))])
    read, calls = IndexedRows.read, []
    monkeypatch.setattr(IndexedRows, "read", lambda *arguments: calls.append(1) or read(*arguments))
    train(f"{patients} --n_epochs 2")
    assert calls
    write_patients("new.csv", [row for row in read_rows("patients.csv") if row["site"] == "D"])
    command("predict run new.csv")
    assert_same_predictions("predictions.csv")
