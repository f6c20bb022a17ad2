from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import shiftzoo
from helpers import read_json, write_image_model, write_images, write_reviews, write_text_model
from shiftzoo.data.io.files import frame_table
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
TEXT = "--dataset reviews.csv --target mood --domain shop --test_domains C --text review"
IMAGES = "--dataset pictures --test_domains night"
COLOURS = """
from torch import nn

def means():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def assert_predicts_as_in_its_run(rows):
    stored = pd.read_csv("run/test_pred.csv").filter(like="prob_")
    np.testing.assert_allclose(shiftzoo.load_run("run").predict(rows)[stored.columns], stored, atol=1e-4)


@pytest.mark.parametrize("model", ["ridge", "forest", "boosting", "constant", "tabm --n_steps 40 --lr 0.01"])
def test_any_model_takes_the_features_of_text(model, train):
    write_reviews()
    write_text_model()
    summary = train(f"{TEXT} --featurizer ./tiny_bert --model {model}")
    assert summary["splits"]["test"]["acc_avg"] > 0.7 or model == "constant"
    assert_predicts_as_in_its_run(pd.read_csv("reviews.csv").query("shop == 'C'")[["review"]])


def test_the_inputs_are_the_networks_own_features(train):
    from transformers import AutoModel, AutoTokenizer

    write_reviews()
    write_text_model()
    train(f"{TEXT} --featurizer ./tiny_bert --model ridge")
    texts = ["the good thing", "very very bad"]
    tokens = AutoTokenizer.from_pretrained("tiny_bert")(texts, return_tensors="pt", return_token_type_ids=False)
    expected = AutoModel.from_pretrained("tiny_bert")(**tokens).last_hidden_state.mean(1)
    predictor = shiftzoo.load_run("run")._predictor
    x = predictor.encoder.encode(frame_table(pd.DataFrame({"review": texts}), predictor.config)).x
    frozen = predictor.schema["frozen"]
    torch.testing.assert_close(torch.from_numpy(x * frozen["scale"] + frozen["mean"]), expected, atol=1e-5, rtol=0)


def test_with_the_same_head_it_is_freeze_featurizer(train):
    write_images()
    write_image_model()
    common = f"{IMAGES} --n_epochs 2 --optimizer AdamW --weight_decay 0.01"
    train(f"{common} --featurizer ./tiny_dino --model_kwargs width=128 depth=1 dropout=0.2")
    train(f"{common} --model ./tiny_dino --freeze_featurizer", "released")
    assert read_json("run/config.json")["model"] == "mlp"
    assert Path("run/test_pred.csv").read_bytes() == Path("released/test_pred.csv").read_bytes()
    assert len(shiftzoo.load_run("run").predict("pictures/night")) == 24


@pytest.mark.parametrize(("flags", "n_epochs"), [("", 100), ("--rules_version 2", 20)])
def test_on_few_rows_a_frozen_networks_head_gets_more_epochs(flags, n_epochs, train):
    write_images()
    write_image_model()
    train(f"{IMAGES} --model ./tiny_dino --freeze_featurizer --patience 1 {flags}")
    assert read_json("run/config.json")["n_epochs"] == n_epochs


def test_a_network_of_ones_own_gives_features_of_images(train):
    write_images()
    Path("colours.py").write_text(COLOURS)
    assert train(f"{IMAGES} --featurizer colours.py:means --model ridge")["splits"]["test"]["acc_avg"] == 1
    assert read_json("run/config.json")["featurizer"] == f"{Path('colours.py').absolute()}:means"
    assert set(shiftzoo.load_run("run").predict("pictures/night/red")["prediction"]) == {"red"}


def test_none_is_no_featurizer():
    assert with_defaults({"featurizer": "none"}).featurizer is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--featurizer mlp", "not a pretrained network"),
        ("--featurizer resnet18 --freeze_featurizer", "Keep one"),
        ("--featurizer resnet18 --model resnet18", "model for tables"),
        ("--featurizer resnet18 --model cnn", "model for tables"),
        ("--featurizer resnet18 --model ridge", "finds nothing to read"),
    ],
)
def test_what_cannot_act_is_refused(flags, message, patients, refused):
    assert message in refused(f"{patients.partition(' --batch_size')[0]} {flags}")
