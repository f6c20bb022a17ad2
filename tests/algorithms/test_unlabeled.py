"""Unlabeled rows, and weak and strong views."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import last_weights, patient_rows, read_json, read_rows, same_tensors, write_patients
from shiftzoo.conformance.bench import steps
from shiftzoo.data.augment import ImageViews, boxes
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.experiment import build_experiment
from shiftzoo.training.settings import canonical, with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


@pytest.fixture
def on_patients(patients):
    def build(algorithm, **settings):
        table = {"dataset": "patients.csv", "target": "ill", "domain": "site", "test_domains": ["D"], "device": "cpu"}
        config = with_defaults(canonical({"algorithm": algorithm, **table, **settings}))
        return build_experiment(config, load_dataset(config))

    return build


@pytest.mark.parametrize("name", ["deepCORAL", "DANN", "AFN", "PseudoLabel", "FixMatch"])
@pytest.mark.pitfall("Unlabeled rows from the wrong place")
def test_every_unlabeled_batch_is_from_the_held_out_domain_and_has_no_label(name, on_patients):
    experiment = on_patients(name, unlabeled_split="test", unlabeled_batch_size=40)
    batches = [batch.unlabeled for batch in experiment.algorithm.train_loader().epoch(0)]
    assert {i for batch in batches for i in batch.ids.tolist()} == set(range(3, 240, 4))
    for batch in batches:
        assert batch.y is None
        assert batch.metadata.tolist() == [[3, 0]] * 40


@pytest.mark.parametrize(("flags", "adaptation"), [("--unlabeled_split test", True), ("", False)])
def test_a_run_that_saw_test_inputs_says_so(flags, adaptation, patients, train, capsys):
    summary = train(f"{patients} --algorithm PseudoLabel --n_epochs 1 {flags}")
    assert summary["adaptation"] is adaptation
    assert ("This is adaptation" in capsys.readouterr().out) is adaptation
    assert any("training rows' own inputs" in warning for warning in summary["warnings"]) is not adaptation


def test_one_labeled_domain_and_one_unlabeled_are_enough_to_align(patients, train):
    flags = "--algorithm DANN --hparams reversal_width=8 --test_domains B C --unlabeled_split test --n_epochs 1"
    assert train(f"{patients} {flags}")["warnings"] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--unlabeled_split test", "ERM does not use unlabeled rows"),
        ("--algorithm MMD --unlabeled_split test_unlabeled", "no split 'test_unlabeled'"),
        ("--algorithm MMD --unlabeled_batch_size 4", "acts only with --unlabeled_split"),
        ("--algorithm MMD --unlabeled_split test --unlabeled_n_groups_per_batch 2", "unlabeled rows hold only 1"),
        ("--algorithm FixMatch --randaugment_n 3", "acts only on images"),
        ("--algorithm IRM --use_hafn", "does nothing for IRM"),
    ],
)
def test_flags_that_would_do_nothing(flags, words, patients, refused):
    assert words in refused(f"{patients} {flags}")


def test_wilds_flags_for_these_methods(patients, train):
    train(f"{patients} --n_epochs 1 --algorithm AFN --use_hafn --hafn_r 3 --afn_penalty_weight 0.1", "afn")
    assert read_json("afn/config.json")["hparams"] == {"mode": "hard", "radius": 3, "penalty_weight": 0.1}
    flags = "--algorithm NoisyStudent --teacher_model_path afn --noisystudent_add_dropout false --soft_pseudolabels"
    train(f"{patients} --n_epochs 1 {flags}")
    assert read_json("run/config.json")["hparams"]["dropout"] == 0
    assert {row["stage"] for row in read_rows("run/train_algo.csv")} == {"student 1"}


def test_the_student_gets_the_teachers_label_for_each_row(on_patients):
    experiment = on_patients("NoisyStudent", unlabeled_split="test", n_steps=100, lr=0.01)
    algorithm, test = experiment.algorithm, tensors_of(experiment.dataset.splits["test"])
    for batch in steps(algorithm):
        if algorithm.stage != "teacher":
            break
        algorithm.update(batch)
    assert (batch.unlabeled.y.argmax(1) == test.y[test.positions(batch.unlabeled.ids)]).float().mean() > 0.7


def test_a_tables_views_swap_whole_columns(on_patients):
    context = on_patients("ERM").algorithm.context
    x = context.train.x.repeat(20, 1)
    weak, strong = (view(x, np.random.default_rng(0)) for view in (context.views.weak, context.views.strong))
    assert (weak != x)[:, :2].float().mean() == pytest.approx(0.05, abs=0.015)
    assert (strong != x)[:, :2].float().mean() == pytest.approx(0.3, abs=0.03)
    assert (strong[:, 2:].sum(1) == 1).all()  # each row is still in exactly one ward
    assert set(strong[:, 0].tolist()) <= set(x[:, 0].tolist())


@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_image_views_repeat_and_stay_in_range(channels, height, width, seed):
    x = torch.rand(16, channels, height, width, generator=torch.Generator().manual_seed(seed))
    original = x.clone()
    first, second = (ImageViews(2).strong(x, np.random.default_rng(seed)) for _ in range(2))
    assert torch.equal(x, original)
    assert torch.equal(first, second)
    assert first.shape == x.shape
    assert 0 <= first.min() <= first.max() <= 1 + 1e-6


def test_the_weak_view_shifts_by_up_to_an_eighth():
    x = torch.zeros(200, 1, 16, 16)
    x[:, 0, 8, 8] = 1
    _, _, rows, columns = ImageViews(2).weak(x, np.random.default_rng(0)).nonzero().T
    assert len(rows) == 200
    assert set(rows.tolist()) == set(columns.tolist()) == {6, 7, 8, 9, 10}


def test_a_box_is_clipped_at_the_edge():
    mask = boxes(torch.zeros(2, 3, 8, 8), torch.tensor([0.5, 0.5]), torch.tensor([[0.5, 0.5], [0.0, 0.5]]))
    assert mask.sum((1, 2, 3)).tolist() == [16, 8]


def test_fixmatch_has_two_views_of_the_same_rows(on_patients):
    experiment = on_patients("FixMatch", unlabeled_split="test")
    unlabeled, test = (
        next(experiment.algorithm.train_loader().epoch(0)).unlabeled,
        tensors_of(experiment.dataset.splits["test"]),
    )
    plain = test.x[test.positions(unlabeled.ids)]
    assert 0 < (unlabeled.x != plain).float().mean() < 0.1 < (unlabeled.x_strong != plain).float().mean() < 0.5


@pytest.mark.pitfall("Test data steers training")
@pytest.mark.parametrize("algorithm", ["PseudoLabel", "NoisyStudent", "DIVA"])
def test_the_labels_of_unlabeled_rows_steer_nothing(algorithm, patients, train):
    flags = f"{patients} --algorithm {algorithm} --unlabeled_split test --n_epochs 3"
    first = train(flags, "a")
    write_patients("patients.csv", [row | {"ill": "no"} if row["site"] == "D" else row for row in patient_rows()])
    assert train(flags, "b")["best_epoch"] == first["best_epoch"]
    assert same_tensors(last_weights("a"), last_weights("b"))
