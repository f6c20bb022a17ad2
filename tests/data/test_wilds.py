"""WILDS's datasets, through the real package, on miniature folders in its layouts."""

import csv
import itertools
import shutil
import subprocess
import sys
import threading
import types
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from helpers import ROOT, last_weights, read_json, read_rows, write_text_model
from shiftzoo.config import Config
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.datasets.wilds_defaults import SETS, UNSERVED
from shiftzoo.data.datasets.wilds_sets import _as_wilds_expects, _opened
from shiftzoo.training.settings import with_defaults

N = 120
I = np.arange(N)  # noqa: E741
Y = I // 10 % 2
IDENTITIES = "male female LGBTQ christian muslim other_religions black white".split()
OTHER_MARKS = "identity_any severe_toxicity obscene threat insult identity_attack sexual_explicit".split()
TEXTS = [f"the {['bad', 'good'][y]} thing" for y in Y]


def folder_of(name, version, pictures=()):
    folder = Path("data", f"{name}_v{version}")
    (folder / "splits").mkdir(parents=True)
    (folder / f"RELEASE_v{version}.txt").touch()
    for i, picture in enumerate(pictures):
        (folder / picture).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (10, 12), (i * 37 % 256, 200 * int(Y[i]), 0)).save(folder / picture)
    return folder


def cycled(*values):
    return list(itertools.islice(itertools.cycle(values), N))


def table(path, quoted=False, index=False, **columns):
    pd.DataFrame(columns).to_csv(path, index=index, quoting=csv.QUOTE_NONNUMERIC if quoted else csv.QUOTE_MINIMAL)


def waterbirds():
    files = [f"{i}.png" for i in I]
    table(folder_of("waterbirds", "1.0", files) / "metadata.csv", y=Y, place=I % 2, split=I % 3, img_filename=files)


def celebA():
    files = [f"{i}.png" for i in I]
    folder = folder_of("celebA", "1.0", [f"img_align_celeba/{file}" for file in files])
    table(folder / "list_attr_celeba.csv", image_id=files, Blond_Hair=2 * Y - 1, Male=2 * (I % 2) - 1)
    table(folder / "list_eval_partition.csv", image_id=files, partition=I % 3)


def camelyon17():
    folder = folder_of(
        "camelyon17", "1.0", [f"patches/patient_004_node_1/patch_patient_004_node_1_x_{i}_y_0.png" for i in I]
    )
    places = {"patient": "004", "node": 1, "x_coord": I, "y_coord": 0}
    table(folder / "metadata.csv", index=True, **places, tumor=Y, slide=I % 10, center=I % 5, split=(I % 7 == 0) * 1)


def civilcomments():
    marks = {name: (I % (k + 2) == 0) * 0.9 for k, name in enumerate(IDENTITIES + OTHER_MARKS)}
    columns = {"comment_text": TEXTS, "toxicity": Y * 0.8, "split": cycled(*["train"] * 7, *["val", "test"] * 3)}
    table(folder_of("civilcomments", "1.0") / "all_data_with_identities.csv", index=True, **columns, **marks)


def reviews(name, version, scheme, more_splits=(), **columns):
    folder = folder_of(name, version)
    table(folder / "reviews.csv", quoted=True, **columns)
    table(folder / "splits" / f"{scheme}.csv", split=[*cycled(0, 0, 0, 1, 2, 3, 4, -1, 0, 1, 3), *more_splits])


def amazon(n_extra_users=3):
    """The unlabeled splits are in the same file: 11 and 12 by the labeled users, and 13 by many others."""
    more = [11, 12, *[13] * n_extra_users]
    users = [*(f"u{i % 6}" for i in I), "u1", "u2", *(f"extra{i}" for i in range(n_extra_users))]
    columns = {"reviewerID": users, "asin": "a", "category": "books", "reviewYear": 2014}
    texts, stars = TEXTS + ["a thing"] * len(more), [*(1 + 4 * Y), *[3] * len(more)]
    reviews("amazon", "2.1", "user", more, **columns, reviewText=texts, overall=stars)


def yelp():
    columns = {"user_id": "u", "business_id": "b", "city": "c", "state": "s", "year": 2012 + I % 3}
    reviews("yelp", "1.0", "time", **columns, text=TEXTS, stars=1 + 4 * Y)


def iwildcam():
    files = [f"{i}.png" for i in I]
    table(
        folder_of("iwildcam", "2.0", [f"train/{file}" for file in files]) / "metadata.csv",
        **{"filename": files, "y": Y + (I % 7 == 0), "location_remapped": I % 4, "sequence_remapped": I},
        **{"datetime": "2013-05-01 10:20:30.000", "split": cycled("train", "val", "test", "id_val", "id_test")},
    )


def rxrx1():
    experiments = cycled("HEPG2-01", "HEPG2-02", "RPE-01", "RPE-02")
    sites = 1 + (I % 7 == 0)
    files = [f"images/{name}/Plate1/w{i}_s{site}.png" for i, name, site in zip(I, experiments, sites, strict=True)]
    table(
        folder_of("rxrx1", "1.0", files) / "metadata.csv",
        **{"experiment": experiments, "cell_type": [name[:-3] for name in experiments], "plate": 1, "site": sites},
        **{"well": [f"w{i}" for i in I], "sirna_id": Y, "dataset": cycled("train", "val", "test")},
    )


def domainnet():
    files = [f"{i}.png" for i in I]
    table(
        folder_of("domainnet", "1.0", files) / "metadata.csv",
        **{"image_path": files, "domain": cycled("real", "sketch", "clipart"), "split": cycled("train", "test")},
        **{"category": [["aircraft_carrier", "airplane"][y] for y in Y], "y": Y, "quoted": True},
    )


def fmow():
    folder = folder_of("fmow", "1.1", [f"images/rgb_img_{i}.png" for i in I])
    table(folder / "country_code_mapping.csv", **{"alpha-3": ["KEN", "FRA"], "region": ["Africa", "Europe"]})
    years, seconds = cycled(2002, 2005, 2014, 2016, 2017), cycled("17", "56.643")
    table(
        folder / "rgb_metadata.csv",
        timestamp=[f"{year}-06-01T10:30:{seconds}Z" for year, seconds in zip(years, seconds, strict=True)],
        **{"split": cycled("train", "val", "test"), "category": [["airport", "barn"][y] for y in Y]},
        country_code=cycled("KEN", "FRA", "KEN", "FRA", "ATA", "KEN", "FRA"),
    )


def poverty():
    """WILDS sets 2,000 rows of the training countries aside."""
    folder, rows = folder_of("poverty", "1.1"), np.arange(2100)
    (folder / "images").mkdir()
    for i in rows:
        np.savez(folder / "images" / f"landsat_poverty_img_{i}.npz", x=np.full((8, 4, 4), i % 13 / 13, np.float32))
    countries = [["angola", "benin"][i % 2] if i < 40 else ["ghana", "kenya"][i % 2] for i in rows]
    table(folder / "dhs_metadata.csv", country=countries, urban=rows % 3 == 0, wealthpooled=rows % 13 / 5 + rows % 2)


@pytest.fixture
def torch_scatter(monkeypatch):
    """Only WILDS's own `eval`, which is the yardstick here, gets this stand-in."""

    def scatter(src, index, dim_size, reduce):
        return torch.zeros(dim_size, dtype=src.dtype).scatter_reduce(0, index, src, reduce, include_self=False)

    return lambda: monkeypatch.setitem(sys.modules, "torch_scatter", types.SimpleNamespace(scatter=scatter))


@pytest.mark.parametrize("name", SETS)
def test_a_run_has_wilds_splits_columns_and_scores(name, train, command, torch_scatter):
    globals()[name]()
    small = {"images": "--model cnn --target_resolution 8", "text": "--model mlp", "bands": "--model mlp"}[
        SETS[name].inputs
    ]
    train(f"--dataset {name} --root_dir data {small} --n_epochs 2 --batch_size 8 --scheduler none --n_threads 1")
    command("export run --format wilds --output leaderboard")

    torch_scatter()
    source = _opened(Config(dataset=name, root_dir="data"), read_json("run/config.json")["dataset_kwargs"], None)
    assert set(read_json("run/summary.json")["splits"]) == set(source.split_dict)
    for split in set(source.split_dict) - {"train"}:
        subset = source.get_subset(split)
        (file,) = Path("leaderboard").glob(
            f"{name}_split:{split}_{'fold:A' if name == 'poverty' else 'seed:0'}_epoch:best_pred.csv"
        )
        predictions = torch.from_numpy(np.loadtxt(file)).to(subset.y_array.dtype).view_as(subset.y_array)
        theirs, _ = source.eval(predictions, subset.y_array, subset.metadata_array)
        theirs = {column: value for column, value in theirs.items() if "user:extra" not in column}
        ours = read_json("run/summary.json")["splits"][split]
        assert list(read_rows(f"run/{split}_eval.csv")[0])[: len(theirs) + 1] == ["epoch", *theirs]
        for column, value in theirs.items():
            empty = not column.startswith("count") and theirs.get(f"count_{column.partition('_')[2]}") == 0
            if name == "civilcomments" and column == "acc_wg":  # WILDS counts an empty group's 0.0
                value = min(ours[key] for key in theirs if key.startswith("acc_y") and ours[key] is not None)
            assert ours[column] == (None if empty else pytest.approx(float(value), abs=1e-5)), column


def test_wilds_defaults_apply_and_yield_to_flags():
    config = with_defaults({"dataset": "camelyon17", "algorithm": "deepCORAL"})
    assert (config.model, config.model_kwargs["pretrained"], config.optimizer_kwargs) == (
        "densenet121",
        False,
        {"momentum": 0.9},
    )
    assert (config.n_groups_per_batch, config.hparams) == (2, {"penalty_weight": 0.1})
    config = with_defaults({"dataset": "camelyon17", "model": "resnet18", "optimizer": "Adam"})
    assert (config.model_kwargs["pretrained"], config.optimizer_kwargs, config.n_groups_per_batch) == (True, {}, None)


def test_groupdro_trains_on_wilds_groups_and_a_text_model_reads_the_comments(train):
    civilcomments()
    write_text_model()
    train("--dataset civilcomments --root_dir data --algorithm groupDRO --model tiny_bert --n_steps 2 --n_threads 1")
    assert read_json("run/config.json")["groupby_fields"] == ["black", "y"]


@pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
def test_amazons_groups_are_the_users_of_the_splits_in_use():
    amazon(21_694)
    settings = {"dataset": "amazon", "root_dir": "data", "model": "mlp"}
    for more in ({}, {"unlabeled_split": "test_unlabeled"}):
        dataset = load_dataset(with_defaults(settings | more))
        assert sorted(dataset.fields["user"]) == ["u0", "u1", "u2", "u3", "u4", "u5"]
    (group,) = dataset.cells.metadata_to_group(dataset.unlabeled["test_unlabeled"].metadata).tolist()
    assert dataset.cells.group_str(group) == "user = u2"


def test_celeba_is_cropped_to_a_square_and_enlarged_to_224():
    config = with_defaults({"dataset": "celebA"})
    assert (config.target_resolution, config.resize_scale) == ([224, 224], 1.0)


def test_a_berts_biases_and_layer_norms_do_not_decay(train):
    """AdamW moves a weight by at most `lr` in a step, and this decay halves it."""
    from transformers import BertConfig, BertModel

    civilcomments()
    write_text_model()
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    network = BertModel(BertConfig(vocab_size=11, **sizes))
    for weight in network.parameters():
        torch.nn.init.uniform_(weight, 1, 2)
    network.save_pretrained("tiny_bert")
    flags = "--dataset civilcomments --root_dir data --model tiny_bert --scheduler none --n_threads 1"
    train(f"{flags} --n_steps 1 --lr 1e-6 --weight_decay 5e5")
    after = last_weights("run")
    for name, share in (
        ("embeddings.LayerNorm.weight", 1),
        ("encoder.layer.0.output.dense.bias", 1),
        ("encoder.layer.0.output.dense.weight", 0.5),
    ):
        expected = share * network.get_parameter(name).detach()
        torch.testing.assert_close(after[f"model.featurizer.network.{name}"], expected)


@pytest.fixture
def camelyon17_host(monkeypatch):
    """Serves the miniature archive, of which the first `n_bytes` arrive."""
    camelyon17()
    contents = Path(shutil.make_archive("archive", "gztar", "data/camelyon17_v1.0")).read_bytes()
    shutil.rmtree("data")

    class Host(BaseHTTPRequestHandler):
        n_bytes = None

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(contents)))
            self.end_headers()
            self.wfile.write(contents[: self.n_bytes])

        def log_message(self, *args):
            pass

    with _as_wilds_expects():
        from wilds.datasets.camelyon17_dataset import Camelyon17Dataset
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Host) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(Camelyon17Dataset._versions_dict["1.0"], "download_url", url)
        yield Host
        server.shutdown()


def downloaded():
    return _opened(Config(dataset="camelyon17", root_dir="data", download=True), {}, None)


def test_a_lost_connection_is_called_that_and_the_next_try_works(camelyon17_host):
    camelyon17_host.n_bytes = 1000
    with pytest.raises(UserError, match="download of camelyon17 failed"):
        downloaded()
    camelyon17_host.n_bytes = None
    assert len(downloaded()) == N
    names = sorted(path.name for path in Path("data/camelyon17_v1.0").iterdir())
    assert names == ["RELEASE_v1.0.txt", "metadata.csv", "patches", "splits"]


def test_a_wilds_download_keeps_the_users_files(camelyon17_host):
    (folder := Path("data/camelyon17_v1.0")).mkdir(parents=True)
    (folder / "metadata.csv").write_text("mine")
    with pytest.raises(UserError, match=r"could replace what it holds: metadata\.csv"):
        downloaded()
    assert (folder / "metadata.csv").read_text() == "mine"

    (folder / "metadata.csv").unlink()
    shutil.copy("archive.tar.gz", folder)
    camelyon17_host.n_bytes = 0
    assert len(downloaded()) == N
    assert (folder / "archive.tar.gz").read_bytes() == Path("archive.tar.gz").read_bytes()


def test_an_unlabeled_split(train, capsys):
    domainnet()
    flags = (
        "--dataset domainnet --root_dir data --model cnn --target_resolution 8 --batch_size 8 --n_steps 2 --n_threads 1"
    )
    assert train(f"{flags} --algorithm deepCORAL --unlabeled_split test_unlabeled")["adaptation"]
    assert float(read_rows("run/train_algo.csv")[0]["penalty"]) > 0
    assert "unlabeled 20" in capsys.readouterr().out


@pytest.mark.parametrize("name", UNSERVED)
def test_a_set_that_is_not_served_is_refused_by_name(name, refused):
    assert f"WILDS's {name} " in refused(f"--dataset {name}")


def test_missing_files_are_explained(refused):
    assert "--download" in refused("--dataset waterbirds --root_dir data")


def test_a_run_needs_neither_the_network_nor_torch_scatter():
    waterbirds()
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
sys.modules["torch_scatter"] = None
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("NETWORK")
        raise OSError
sys.addaudithook(forbid)
from shiftzoo.cli.main import main
sys.exit(main("train --dataset waterbirds --root_dir data --model cnn --target_resolution 8 --n_steps 1".split()))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "NETWORK" not in result.stdout
