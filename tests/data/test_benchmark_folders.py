"""Miniature copies of other benchmarks' folders, and a dataset in a plugin."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import shiftzoo
from helpers import read_json, write_images, write_patients
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import DATASETS, load_dataset
from shiftzoo.data.datasets.subpopbench import LAYOUTS
from shiftzoo.data.tensor_rows import tensors_of
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")


def loaded(name, **settings):
    return load_dataset(with_defaults({"dataset": name, "root_dir": "data", **settings}))


def sizes(dataset):
    return {name: len(rows) for name, rows in dataset.splits.items()}


def write(path, contents):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, pd.DataFrame):
        contents.to_csv(path, index=False)
    else:
        Image.new("RGB", (4, 4), contents).save(path)


def write_subpop(name, splits=(0, 1, 2)):
    """Row i has the class i % 2 and the attribute i // 2 % 2, and its input tells its class."""
    layout, rows = LAYOUTS[name], pd.DataFrame({"id": range(8 * len(splits)), "split": np.repeat(splits, 8)})
    rows = rows.assign(y=rows["id"] % 2, a=rows["id"] // 2 % 2, filename=rows["id"][::-1].to_numpy())
    inputs = Path("data", layout.inputs or "elsewhere")
    if inputs.suffix == ".csv":
        texts = [f'a "{["bad", "good"][y]}" thing,\nsaid twice' for y in rows["y"][::-1]]
        write(inputs, pd.DataFrame({"id": rows["id"], "comment_text": texts}))
    elif inputs.suffix == ".npy":
        inputs.parent.mkdir(parents=True)
        np.save(inputs, np.stack([rows["y"][::-1], rows["id"]], 1))
    else:
        rows["filename"] = [
            f"{'' if layout.inputs else inputs.absolute()}/birds/{i}.png".lstrip("/" * bool(layout.inputs))
            for i in rows["id"]
        ]
        for file, y in zip(rows["filename"], rows["y"], strict=True):
            write(inputs / file, (255 * y, 0, 0))
    write(Path("data", layout.metadata), rows)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_of_subpopbenchs_folders_opens_with_its_own_splits_and_each_row_has_its_own_input(name):
    splits = {"backgrounds": ("train", "val", "test", "mixed_rand", "no_fg"), "living17": (0, 1, 2, 3)}
    write_subpop(name, splits.get(name, (0, 1, 2)))
    dataset = loaded(f"subpop_{name}", model="mlp")
    assert sizes(dataset) == {"train": 8, "val": 8, "test": 8} | ({"id_test": 8} if name in splits else {})
    assert dataset.splits["test"].ids[0] == (24 if name in splits else 16)
    assert dataset.cell_fields == ["a", "y"]
    x, y, metadata = next(tensors_of(dataset.splits["test"]).batches(8))
    assert metadata.tolist() == [[i // 2 % 2, i % 2] for i in range(8)]
    assert any((column > column.mean()).tolist() == y.bool().tolist() for column in x.flatten(1).T[:20])


def test_subpopbenchs_unknown_attributes_and_its_messages():
    write_subpop("waterbirds")
    for first_known, n_known in (("train", 3), ("val", 2), ("test", 1)):
        dataset = loaded("Waterbirds", protocol="subpopbench", dataset_kwargs={"attributes_from": first_known})
        known = [bool(rows.metadata[:, 0].any()) for rows in dataset.splits.values()]
        assert known == [False] * (3 - n_known) + [True] * n_known
    write_subpop("cxr_multisite", (0.0, 1.0, 2.0, 3.0))
    with pytest.warns(match="Passed over the 8 rows whose split is 3\\. To"):
        assert sizes(loaded("CXRMultisite")) == {"train": 8, "val": 8, "test": 8}
    for name, message in (("subpop_celeba", "no file .*metadata_celeba.csv"), ("MultiNLI", "as pickles")):
        with pytest.raises(UserError, match=message):
            loaded(name)


def write_tableshift(folder="data/acsincomedomain_split_varname_DIVISIONdomain_split_ood_value_01"):
    rng, info = np.random.default_rng(0), {"target": "PINCP", "domain_label_colname": "DIVISION"}
    for split in ("train", "validation", "id_test", "ood_validation", "ood_test"):
        shards = list(itertools.product([0] if "ood" in split else [1, 2], range(2)))
        for domain, shard in shards:
            age = rng.normal(size=15)
            rows = pd.DataFrame({"AGEP": age, "SEX_1": age > 9, "DIVISION": domain, "PINCP": (age > 0) * 1.0})
            write(f"{folder}/{split}/{domain}/{split}_{shard:05}.csv", rows)
        info[f"n_{split}"] = 15 * len(shards)
    Path(folder, "info.json").write_text(json.dumps(info))
    return Path(folder)


def test_tableshifts_cache_opens_and_its_rows_of_the_test_domains_never_train(train, command):
    cache = write_tableshift()
    dataset = loaded("acsincome")
    assert sizes(dataset) == {"train": 60, "val": 60, "id_test": 60, "test": 30, "oracle_val": 30}
    assert [it.column for it in dataset.preprocessing] == ["AGEP", "SEX_1"]
    assert tensors_of(loaded("acsincome", fold=0).splits["train"]).metadata[:, 0].unique().tolist() == [1, 2]
    assert train("--dataset tableshift_acsincome --root_dir data --model ridge")["splits"]["test"]["acc_avg"] > 0.9
    command("train --resume --log_dir run")
    (cache / "train/1/train_00001.csv").unlink()
    with pytest.raises(UserError, match=r"has 45 rows, and info\.json says 60"):
        loaded("acsincome")
    (cache / "info.json").write_text('{"target": "PINCP", "domain_label_colname": "DIVISION", "n_train": null}')
    with pytest.raises(UserError, match="splits' sizes"):
        loaded("acsincome")
    write_tableshift("data/acsincomeother")
    with pytest.raises(UserError, match="several caches"):
        loaded("acsincome")
    assert sizes(loaded("acsincome", dataset_kwargs={"folder": "acsincomeother"}))["train"] == 60


def test_spawrious_has_domainbeds_backgrounds():
    backgrounds = "beach desert dirt jungle mountain snow".split()
    for place in itertools.product("01", backgrounds, ("bulldog", "corgi", "dachshund", "labrador"), range(10)):
        write("data/{}/{}/{}/{}.png".format(*place), (0, 0, 0))

    def corgis(variant):
        dataset = loaded(f"Spawrious{variant}", dataset_kwargs={"per_class": 10})
        assert tensors_of(dataset.splits["test"]).metadata[:, 0].unique().tolist() == [0]
        assert len({file.path for file in dataset.splits["test"].store.files}) == sum(sizes(dataset).values())
        rows = [row for it in dataset.splits.values() for row in it.metadata.tolist() if row[2] == 1]
        return Counter((domain, dataset.fields["background"][background]) for domain, background, _ in rows)

    assert corgis("O2O_easy") == {(0, "jungle"): 20, (1, "snow"): 9, (1, "beach"): 1, (2, "snow"): 8, (2, "beach"): 2}
    assert corgis("M2M_hard") == {(0, "jungle"): 10, (0, "dirt"): 10, (1, "beach"): 10, (2, "snow"): 10}
    with pytest.raises(UserError, match="has 10 images, and O2O_hard takes 3072"):
        loaded("SpawriousO2O_hard")


def test_sviro_opens_and_a_folder_with_a_datasets_name_is_given_as_a_path():
    write_images("data/sviro", 4)
    assert sizes(loaded("SVIRO", test_domains=["night"]))["test"] == 8
    Path("data/anes").mkdir()
    write_patients("data/anes/rows.csv")
    assert sum(sizes(loaded("./anes", target="ill")).values()) == 240


PLUGIN = """
import numpy as np
import pandas as pd
import shiftzoo


@shiftzoo.dataset(target="ill", domain="site", n_epochs=2)
def wards(root_dir, *, n_rows: int = 240):
    '''Patients of four sites.'''
    return pd.read_csv(root_dir / "patients.csv")[:n_rows]


@shiftzoo.dataset("Points", test_domains=["2"], n_epochs=1)
def arrays(root_dir):
    x = np.random.default_rng(0).normal(size=(90, 3))
    return x, x[:, 0] > 0, np.arange(90) % 3
"""


@pytest.fixture
def forgotten_datasets():
    before = set(DATASETS)
    yield
    for name in set(DATASETS) - before:
        DATASETS.remove(name)


def test_a_dataset_can_be_a_plugin(patients, train, refused, said, forgotten_datasets, no_baselines):
    Path("mine.py").write_text(PLUGIN)
    own = train("--plugin mine.py --dataset wards --root_dir . --test_domains D --batch_size 16 --device cpu")
    assert own["splits"] == train(f"{patients} --n_epochs 2", "file")["splits"]
    assert "Patients of four sites." in said("list datasets wards --plugin mine.py")
    train("--plugin mine.py --dataset points", "arrays")
    train("--resume --n_epochs 2", "arrays")
    assert (read_json("arrays/config.json")["domain"], len(shiftzoo.load_run("arrays").predict(np.eye(3)))) == (
        "group",
        3,
    )
    assert "n_rows must be a whole number" in refused("--plugin mine.py --dataset wards --dataset_kwargs n_rows=x", "a")
    assert "cannot read its files" in refused("--plugin mine.py --dataset wards", "a")
    quick = "--algorithms ERM --n_trials 1 --n_seeds 1 --n_workers 0"
    said(f"compare --plugin mine.py --datasets wards points --root_dir . {quick}")
    assert pd.read_csv("study/results.csv").groupby("dataset")["test_domain"].nunique().to_dict() == {
        "Points": 3,
        "wards": 4,
    }
