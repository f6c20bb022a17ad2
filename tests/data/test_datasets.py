"""The built-in datasets: on small files written here, and on the real ones where they are at hand."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch

from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets import digits, uci
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.digits import rotate
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.settings import with_defaults


def load(name, root_dir=".", **settings):
    return load_dataset(with_defaults({"dataset": name, "root_dir": str(root_dir), **settings}))


def load_homemade(name, **settings):
    with pytest.warns(match="differs from the published file"):
        return load(name, **settings)


def write(path, contents):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def sizes(dataset):
    return {split: len(rows) for split, rows in dataset.splits.items()}


def test_colour_gives_the_label_away_in_training_only():
    dataset = load("colored_digits")
    agreement = {split: (rows.metadata[:, 1] == rows.y).mean() for split, rows in dataset.splits.items()}
    assert agreement["train"] == pytest.approx(0.95, abs=0.02)
    assert [agreement["val"], agreement["test"]] == pytest.approx([0.5, 0.5], abs=0.08)
    train = tensors_of(dataset.splits["train"])
    assert torch.equal(train.x.sum((2, 3)).argmax(1), train.metadata[:, 1])
    assert train.metadata[:, 0].unique().tolist() == [0, 1, 2]
    assert sorted(np.concatenate([rows.ids for rows in dataset.splits.values()]).tolist()) == list(range(1797))


def test_the_seed_leaves_the_data_alone():
    assert load("rotated_digits", seed=1).fingerprint() == load("rotated_digits").fingerprint()
    assert load("rotated_digits", split_seed=1).fingerprint() != load("rotated_digits").fingerprint()


def test_rotation_is_anticlockwise():
    images = torch.arange(32, dtype=torch.uint8).reshape(2, 1, 4, 4)
    assert torch.equal(rotate(images, 90), images.rot90(1, (2, 3)))


def test_heart_disease_files():
    for hospital in uci.HEART_FILES:
        lines = [f"{40 + i},1,4,120,{(i % 2) * (200 + i)},?,0,150,0,.7,?,?,?,{i % 5}" for i in range(10)]
        write(f"heart_disease/processed.{hospital}.data", "\n".join(lines))
    dataset = load_homemade("heart_disease", test_domains=["hungarian"])
    assert dataset.splits["test"].ids.tolist() == list(range(10, 20))
    assert dataset.splits["test"].y.tolist() == [0, 1, 1, 1, 1] * 2
    (cholesterol,) = [fit for fit in dataset.preprocessing if fit.column == "chol"]
    assert cholesterol.flag_missing
    assert cholesterol.mean > 200


def test_adult_files():
    def lines(n, end):
        return "".join(
            f"{20 + i}, ?, 1, HS-grad, 9, Divorced, Sales, Wife, White, {['Male', 'Female'][i % 2]}, 0, 0, 40, Peru, "
            f"{['<=50K', '>50K'][i % 3 == 0]}{end}\n"
            for i in range(n)
        )

    write("adult/adult.data", lines(20, "") + "\n")
    write("adult/adult.test", "|1x3 Cross validator\n" + lines(4, "."))
    dataset = load_homemade("adult")
    assert sizes(dataset) == {"train": 17, "val": 3, "test": 4}
    assert dataset.fields == {"sex": ["Female", "Male"], "y": ["<=50K", ">50K"]}
    assert dataset.splits["test"].y.tolist() == [1, 0, 0, 1]


def test_bike_sharing_leaves_out_what_leaks():
    rows = [f"{i},2011-01-01,{1 + i % 4},0,{i % 24},0.{i},{i},{i},{2 * i}" for i in range(40)]
    write("bike_sharing/hour.csv", "\n".join(["instant,dteday,season,yr,hr,temp,casual,registered,cnt", *rows]))
    dataset = load_homemade("bike_sharing")
    assert [fit.column for fit in dataset.preprocessing] == ["hr", "temp", "yr"]
    assert dataset.task == "regression"


def test_sentences_keep_their_quotes_and_odd_line_breaks():
    for source in uci.SENTIMENT_FILES.values():
        lines = [f'"so it\x85was {["dull", "fine"][i % 2]}  \t{i % 2}\n' for i in range(10)]
        write(f"sentiment_sentences/{source.name}", "".join(lines))
    dataset = load_homemade("sentiment_sentences")
    assert dataset.splits["test"].y.tolist() == [0, 1] * 5
    assert dataset.preprocessing[0].words == ["dull", "fine", "it", "so", "was"]


def write_mnist():
    for prefix, n in (("train", 50), ("t10k", 10)):
        images = np.full((n, 6, 6), 255, dtype=np.uint8).tobytes()
        write(f"mnist/{prefix}-images-idx3-ubyte.gz", gzip.compress(struct.pack(">4I", 2051, n, 6, 6) + images))
        digits = bytes(i % 10 for i in range(n))
        write(f"mnist/{prefix}-labels-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 2049, n) + digits))


def test_mnist_files():
    write_mnist()
    test = tensors_of(load_homemade("colored_mnist", dataset_kwargs={"label_noise": 0}).splits["test"])
    assert test.y.tolist() == (test.ids % 10 >= 5).tolist()
    assert test.batch(torch.arange(3)).x.sum((1, 2, 3)).tolist() == [36] * 3
    test = load_homemade("rotated_mnist").splits["test"]
    assert test.y.tolist() == (test.ids % 10).tolist()


@pytest.mark.parametrize(
    "contents", [b"<html>", gzip.compress(b"\0\0\x08\x03", mtime=0), gzip.compress(bytes(100), mtime=0)[:-9]]
)
def test_a_damaged_mnist_file(contents):
    write_mnist()
    write("mnist/t10k-images-idx3-ubyte.gz", contents)
    with pytest.raises(UserError, match=r"t10k-images.* is damaged"):
        load_homemade("colored_mnist")


def test_the_pinned_hashes_are_those_of_the_real_files(real_data):
    for source in [
        *uci.HEART_FILES.values(),
        *uci.ADULT_FILES,
        uci.BIKE_FILE,
        *uci.SENTIMENT_FILES.values(),
        *digits.MNIST_FILES,
    ]:
        assert source.matches((real_data / source.folder / source.name).read_bytes()), source.name


@pytest.mark.parametrize(
    ("name", "n_rows", "n_test"),
    [
        ("heart_disease", 920, 200),
        ("adult", 48_842, 16_281),
        ("bike_sharing", 17_379, 4232),
        ("sentiment_sentences", 3000, 1000),
        ("colored_mnist", 70_000, 23_333),
    ],
)
def test_no_real_row_is_lost(name, n_rows, n_test, real_data):
    counts = sizes(load(name, real_data))
    assert (sum(counts.values()), counts["test"]) == (n_rows, n_test)
