"""Folds hold out whole domains or later rows, and nothing of them reaches the rows that are trained on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftzoo import UserError
from shiftzoo.core.model_names import FROM_PYTHON
from shiftzoo.core.settings import Supplied
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.tables import table_dataset
from shiftzoo.data.folds import folds_of
from shiftzoo.data.io.files import frame_table
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def table(n=200, **columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=n), "target": rng.normal(size=n), **columns})


def load(frame, **settings):
    config = with_defaults({"dataset": FROM_PYTHON, "target": "target", "test_share": 0, "fold": 0} | settings)
    config = replace(config, supplied=Supplied(lambda config: table_dataset(config, frame_table(frame, config))))
    return config, load_dataset(config)


def folds(frame, **settings):
    return folds_of(*load(frame, **settings))


@settings(max_examples=15)
@given(st.lists(st.integers(8, 60), min_size=2, max_size=40), st.integers(2, 6))
def test_every_domain_is_held_out_once_and_whole(sizes, n_folds):
    sites = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    found = folds(table(len(sites), site=sites), domain="site", n_folds=n_folds)
    assert (found.kind, len(found.each)) == ("domains", min(n_folds, len(sizes)))
    assert sorted(np.concatenate([it.held_out for it in found.each])) == list(range(len(sites)))
    for fold in found.each:
        assert sorted([*fold.train, *fold.val, *fold.held_out]) == list(range(len(sites)))
        assert not set(sites[fold.held_out]) & set(sites[[*fold.train, *fold.val]])


def test_five_hundred_domains_make_four_even_folds_of_neighbours():
    found = folds(table(2000, site=np.arange(2000) // 4), domain="site")
    assert [it.held_out.tolist() for it in found.each] == np.arange(2000).reshape(4, -1).tolist()
    assert found.each[1].name == "125, 126, 127 and 122 more"


def test_time_goes_forward_and_a_day_is_never_split():
    days = np.random.default_rng(0).integers(20, size=300)
    found = folds(table(300, day=days, site=days % 3), time="day", domain="site", val_at_random=True)
    assert (found.kind, len(found.each)) == ("time", 4)
    for fold in found.each:
        assert sorted([*fold.train, *fold.val]) == np.flatnonzero(days < days[fold.held_out].min()).tolist()
    assert days[found.each[-1].held_out].max() == 19


@pytest.mark.parametrize("columns", [{}, {"site": "A"}])
def test_one_domain_or_none_gives_plain_folds_and_says_so(columns):
    found = folds(table(**columns), **({"domain": "site"} if columns else {}))
    assert [len(it.held_out) for it in found.each] == [50] * 4
    assert found.sentence() == (
        "4 folds of random rows. The data has one domain or none, so the folds say nothing of a shift."
    )


@pytest.mark.parametrize("kind", ["domains", "rows"])
def test_a_unit_is_never_on_both_sides(kind):
    frame = table(400, site=np.arange(400) // 100, person=(np.arange(400) + 2) // 4)
    for fold in folds(frame, domain="site", keep_together="person", folds_of=kind).each:
        train, val, held_out = (set(frame.person[it]) for it in (fold.train, fold.val, fold.held_out))
        assert len(train | val | held_out) == len(train) + len(val) + len(held_out) == 101


def test_a_domain_that_holds_a_whole_class_is_named():
    frame = table(site=list("ABCD") * 50)
    frame["target"] = np.where((frame.site == "B") & (frame.x > 0), "yes", "no")
    found = folds(frame, domain="site")
    assert [it.name for it in found.each] == ["A", "C", "D"]
    assert found.notes == ["Not held out, since too few rows or classes would be left to train on: B."]


def test_a_folds_target_is_scaled_by_its_training_rows_and_test_rows_stay_out():
    frame = table(site=list("ABCD") * 50)
    frame["target"] += 100 * (frame.site == "B")
    _, dataset = load(frame, domain="site", test_domains=["D"], fold=2)
    sites = {name: set(frame.site[rows.ids]) for name, rows in dataset.splits.items()}
    assert sites == {"train": {"A", "C"}, "val": {"A", "C"}, "ood_val": {"B"}, "test": {"D"}}
    train = frame.target[dataset.splits["train"].ids]
    expected = (frame.target[frame.site == "B"] - train.mean()) / train.std(ddof=0)
    np.testing.assert_allclose(dataset.splits["ood_val"].y.ravel(), expected, rtol=1e-5)
    with pytest.raises(UserError, match="this data makes 3 folds"):
        load(frame, domain="site", test_domains=["D"], fold=4)


def test_fold_zero_trains_on_every_row_of_a_dataset_that_is_no_table():
    usual, pooled = (load_dataset(with_defaults({"dataset": "rotated_digits", "fold": it})) for it in (None, 0))
    assert pooled.splits["train"].ids.tolist() == sorted([*usual.splits["train"].ids, *usual.splits["val"].ids])
    assert pooled.splits["test"].ids.tolist() == usual.splits["test"].ids.tolist()


def test_a_sample_is_said():
    found = folds(table(1000, site=np.arange(1000) % 4), domain="site", fold_rows=200)
    assert sum(len(it.held_out) for it in found.each) == 200
    assert "a sample of 200 of the 1,000 rows" in found.sentence()


def test_far_values_are_clipped_and_training_values_never():
    x = np.r_[np.linspace(-1, 1, 299), 40, 1e12, -1e12]
    frame = table(302, site=["A"] * 300 + ["B"] * 2).assign(x=x)
    _, dataset = load(frame, domain="site", test_domains=["B"])
    expected = (x[:300] - x[:300].mean()) / x[:300].std()
    np.testing.assert_allclose(tensors_of(dataset.splits["train"]).x.ravel(), expected, atol=1e-5)
    assert tensors_of(dataset.splits["test"]).x.ravel().tolist() == pytest.approx([expected.max(), -8])


def test_a_few_huge_values_do_not_flatten_the_rest():
    x = np.where(np.arange(200) % 50 == 0, 123456789, np.linspace(0, 1, 200))
    inputs = tensors_of(load(table().assign(x=x))[1].splits["train"]).x.ravel().numpy()
    assert inputs[x < 2].std() == pytest.approx(1, abs=1e-5)
    assert set(inputs[x > 2]) == {8}


@pytest.mark.parametrize(
    ("bad", "words"), [(np.nan, "is no weight"), (-1, "negative weight"), (np.inf, "is no weight")]
)
def test_a_weight_must_be_a_number_from_zero_up(bad, words):
    with pytest.raises(UserError, match=words):
        load(table(w=[bad, *[1.0] * 199]), weight="w")


def test_rows_of_no_weight_are_in_no_fold():
    frame = table(day=np.arange(200), w=np.arange(200) >= 50).astype({"w": int})
    found = folds(frame, time="day", weight="w", val_at_random=True)
    assert [min(*it.train, *it.val) for it in found.each] == [50] * 4


@pytest.mark.parametrize("kind", ["domains", "rows"])
def test_a_rare_class_is_trained_on_and_held_out(kind):
    frame = table(400, site=np.arange(400) // 100).assign(target=np.isin(np.arange(400), [5, 105, 205]))
    found = folds(frame, domain="site", folds_of=kind)
    assert (found.kind, len(found.each)) == (kind, 4)
    assert all(frame.target[it.train].any() for it in found.each)
    assert sorted(frame.target[it.held_out].sum() for it in found.each) == [0, 1, 1, 1]
