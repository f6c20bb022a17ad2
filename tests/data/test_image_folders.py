"""What the levels of a folder of images name."""

import itertools
import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import read_json, read_rows
from shiftzoo.core.errors import ShiftzooWarning, UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore:These groups have under")
SITES, SPLITS, PETS = ["A", "B", "C"], ["train", "val", "test"], ["cat", "dog"]


def write(*levels, root="pictures", n=2):
    for folders in itertools.product(*levels):
        Path(root, *folders).mkdir(parents=True, exist_ok=True)
        for i in range(n):
            Image.new("L", (4, 4), 200 * ("cat" in folders) + i).save(Path(root, *folders, f"{i}.png"))


def read(root="pictures", **flags):
    return load_dataset(with_defaults({"dataset": str(root), **flags}))


def folders_in(dataset, split, root="pictures"):
    """How many of a split's images each folder gives, without the class's own."""
    paths = sorted(Path(root).rglob("*.png"), key=lambda path: path.parts)
    parts = (paths[i].relative_to(root).parts[:-1] for i in dataset.splits[split].ids.tolist())
    return Counter("/".join(name for name in folders if name not in PETS) for folders in parts)


@given(
    st.sampled_from([SPLITS, ["Training", "Validation", "Testing"], ["seg_train", "val2017", "test set"]]),
    st.integers(0, 2),
    st.booleans(),
)
@settings(max_examples=18)
def test_a_level_named_as_splits_is_the_split_wherever_it_stands(names, place, has_sites):
    levels = [SITES, PETS] if has_sites else [PETS]
    levels.insert(place, names)
    root = tempfile.mkdtemp(dir=".")
    write(*levels, root=root, n=1)
    dataset = read(root)
    assert dataset.fields == ({"domain": SITES, "y": PETS} if has_sites else {"y": PETS})
    for split, name in zip(SPLITS, names, strict=True):
        found = folders_in(dataset, split, root)
        assert found.total() == (6 if has_sites else 2)
        assert all(name in folders.split("/") for folders in found)


def test_a_held_out_site_gives_all_its_images():
    write(SITES, SPLITS, PETS)
    dataset = read(test_domains=["C"], val_domains=["B"])
    assert {split: folders_in(dataset, split) for split in dataset.splits} == {
        "train": {"A/train": 4},
        "val": {"B/train": 4, "B/val": 4, "B/test": 4},
        "id_val": {"A/val": 4},
        "id_test": {"A/test": 4},
        "test": {"C/train": 4, "C/val": 4, "C/test": 4},
    }


def test_only_the_splits_that_are_lacking_come_from_the_training_folder():
    write(["train", "test"], PETS, n=10)
    dataset = read(val_share=0.2)
    assert [folders_in(dataset, split) for split in SPLITS] == [{"train": 16}, {"train": 4}, {"test": 20}]
    with pytest.warns(ShiftzooWarning, match="--test_share does nothing"):
        read(test_share=0.3)
    Path("pictures/test").rename("pictures/val")
    assert list(read().splits) == ["train", "val"]
    assert folders_in(read(test_share=0.2), "test") == {"train": 4}


def test_a_site_that_is_never_trained_on_is_not_called_in_distribution():
    write(["train", "val"], ["A", "B"], PETS)
    write(["test"], ["C"], PETS)
    with pytest.warns(ShiftzooWarning, match="Passed over 4 test rows of C"):
        assert list(read(test_domains=["B"]).splits) == SPLITS


def test_a_comparison_holds_out_each_site(command):
    write(SITES, ["train", "val"], PETS)
    flags = "--target_resolution 4 --model linear --n_steps 1 --n_trials 1 --n_seeds 1 --n_workers 0 --device cpu"
    command(f"compare --dataset pictures --folder_levels domain split class --algorithms ERM {flags}")
    assert read_json("study/study.json")["domains"] == SITES
    files = list(Path("study").glob("runs/ERM*/*/*seed500/test_pred.csv"))
    assert [Counter(row["label"] for row in read_rows(file)) for file in files] == [{"cat": 4, "dog": 4}] * 3


def test_top_folders_that_flags_hold_out_are_domains():
    write(SPLITS, PETS, n=10)
    dataset = read(test_domains=["test"], val_domains=["val"])
    assert dataset.fields["domain"] == ["test", "train", "val"]
    assert {split: folders_in(dataset, split) for split in dataset.splits} == {
        "train": {"train": 17},
        "val": {"val": 20},
        "id_test": {"train": 3},
        "test": {"test": 20},
    }


def test_a_class_may_be_called_train():
    write(SITES, ["car", "train"], n=4)
    assert read().fields == {"domain": SITES, "y": ["car", "train"]}


def test_a_level_with_one_name_is_passed_through():
    write(["set"], SITES, PETS, ["images"], n=4)
    assert read().fields == {"domain": SITES, "y": PETS}


@pytest.mark.parametrize(
    "layouts",
    [
        [(["north", "south"], SITES, PETS)],
        [(SPLITS, ["cat"], ["p1", "p2"]), (SPLITS, ["dog"], ["p3", "p4"])],
        [(SPLITS, PETS, ["images"])],
        [(["A", "B", "D"], PETS), (["C"], ["test"], PETS)],
        [(SITES, ["train", "test", "extra"])],
        [(["val", "test"], PETS)],
        [(SPLITS,)],
    ],
    ids=["three names", "patients", "one name last", "one site is split", "not all splits", "no train", "no classes"],
)
def test_folders_that_cannot_be_explained_get_the_flag(layouts):
    for levels in layouts:
        write(*levels)
    with pytest.raises(UserError, match="--folder_levels"):
        read()


def test_the_flag_says_what_each_level_names():
    write(["north", "south"], ["A", "B"], PETS, ["p1", "p2"])
    assert read(folder_levels=["other", "domain", "class"]).fields == {"domain": ["A", "B"], "y": PETS}
    dataset = read(folder_levels=["domain", "domain", "class", "other"], test_domains=["south/B"])
    assert folders_in(dataset, "test") == {"south/B/p1": 4, "south/B/p2": 4}
    for levels, words in (
        ("domain other", "needs a class"),
        ("domain class other other other", "names 5 levels"),
        ("split domain class", "not named as splits: north, south"),
    ):
        with pytest.raises(UserError, match=words):
            read(folder_levels=levels.split())


def test_doubtful_folders_are_read_with_a_warning():
    write(SITES, PETS, n=4)
    write(["A"], ["cat"], ["more"])
    with pytest.warns(ShiftzooWarning, match="2 images lie deeper.*A/cat/more.*--folder_levels domain class"):
        assert sum(map(len, read().splits.values())) == 26


def test_folders_that_may_be_classes_or_patients_are_refused():
    write(["cat"], ["p1", "p2"], root="patients", n=4)
    write(["dog"], ["p3", "p4"], root="patients", n=4)
    with pytest.raises(UserError, match="--folder_levels class other"):
        read("patients")
    assert read("patients", folder_levels=["class", "other"]).fields == {"y": ["cat", "dog"]}
    with pytest.warns(ShiftzooWarning, match="read as domain/class"):
        assert read("patients", rules_version=2).fields == {"domain": ["cat", "dog"], "y": ["p1", "p2", "p3", "p4"]}


def test_a_run_stored_without_levels_keeps_its_reading(train):
    write(SITES, ["train", "val"], PETS)
    flags = "--dataset pictures --test_domains C --target_resolution 4 --n_epochs 1 --device cpu"
    train(f"{flags} --folder_levels domain class")
    record = read_json("run/config.json")
    del record["folder_levels"], record["pixel_range"], record["rules_version"]
    Path("run/config.json").write_text(json.dumps(record))
    assert train("--resume --n_epochs 2")["steps"] == 2
    assert read(rules_version=1, test_domains=["C"]).fields["y"] == ["train", "val"]
