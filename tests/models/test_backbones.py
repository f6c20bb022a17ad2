"""Hugging Face's networks give the features that their makers meant. They are tiny here, with random weights."""

import json
from pathlib import Path

import pytest
import torch

from helpers import assert_same_predictions, load_tensors, read_json, read_rows, write_images
from shiftzoo.models import pretrained
from shiftzoo.models.image_statistics import processor_statistics

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
IMAGES = SIZES | {"image_size": 32, "patch_size": 8}
PICTURES = "--dataset pictures --test_domains night --model tiny --n_epochs 1 --device cpu --n_threads 1"


def saved(family):
    """Returns its network for images."""
    import transformers

    options = IMAGES
    if family in ("CLIP", "Siglip"):
        options = {"vision_config": IMAGES, "text_config": SIZES | {"vocab_size": 20}}
    elif family == "ConvNext":
        options = {"num_stages": 2, "hidden_sizes": [8, 8], "depths": [1, 1]}
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**options)).eval()
    model.save_pretrained("tiny")
    Path("tiny/preprocessor_config.json").write_text('{"size": {"height": 32, "width": 32}}')
    return getattr(model, "vision_model", model)


def batch(height=32, width=32):
    return torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))


def features(x, **options):
    return pretrained.backbone("tiny", x, False, normalize="no", **options).eval()(x)


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "Beit", "ConvNext"])
def test_a_model_with_its_own_pooling_is_pooled_so(family):
    network = saved(family)
    torch.testing.assert_close(features(batch()), network(batch()).pooler_output)


def test_a_vit_gives_its_class_token_at_any_size():
    network = saved("ViT")
    for x in (batch(), batch(48, 48), batch(16, 64)):
        torch.testing.assert_close(features(x), network(x, interpolate_pos_encoding=True).last_hidden_state[:, 0])


def test_a_masked_autoencoder_sees_every_patch():
    network = saved("ViTMAE")
    network.config.mask_ratio = 0.0
    states = network(batch()).last_hidden_state
    assert states.shape[1] == 1 + 16
    torch.testing.assert_close(features(batch()), states[:, 0])
    featurizer = pretrained.backbone("tiny", batch(), False).eval()
    assert torch.equal(featurizer(batch()), featurizer(batch()))


def test_a_tower_that_is_a_plain_module(monkeypatch):
    """As CLIP's and SigLIP's are in transformers 4."""
    network = saved("CLIP")

    class Tower(torch.nn.Module):
        config = network.config

        def forward(self, pixel_values):
            return network(pixel_values)

    monkeypatch.setattr(pretrained, "hub_model", lambda _: (torch.nn.ModuleDict({"vision_model": Tower()}), []))
    torch.testing.assert_close(features(batch()), network(batch()).pooler_output)


def test_the_image_settings_may_be_in_the_processors_file():
    network = saved("CLIP")
    Path("tiny/preprocessor_config.json").unlink()
    settings = {"crop_size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    Path("tiny/processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert pretrained.usual_side("tiny") == 32
    z = pretrained.backbone("tiny", batch(), False, processor_statistics("tiny", 3)).eval()(batch())
    torch.testing.assert_close(z, network(4 * batch() - 2).pooler_output)


def test_a_crop_that_is_turned_off_does_not_set_the_size():
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text("{}")
    Path("tiny/preprocessor_config.json").write_text('{"crop_size": 224, "do_center_crop": false, "size": 384}')
    assert pretrained.usual_side("tiny") == 384


@pytest.mark.parametrize("flags", ["", "--freeze_featurizer"])
def test_a_run_stored_without_a_pooling_keeps_its_tokens(flags, train, command):
    network = saved("Siglip")
    torch.testing.assert_close(features(batch(), pooling="tokens"), network(batch()).last_hidden_state.mean(1))
    write_images(per_class=4)
    train(f"{PICTURES} {flags} --model_kwargs pooling=tokens")
    record = read_json("run/config.json")
    del record["model_kwargs"]["pooling"], record["rules_version"]
    Path("run/config.json").write_text(json.dumps(record))
    command("predict run pictures/night --output new.csv")
    assert_same_predictions("new.csv", atol=1e-5)
    train("--eval_only")
    assert read_rows("run/eval_only_best/test_pred.csv") == read_rows("run/test_pred.csv")

    if flags:  # the cache holds the stored run's features, which a new one must not get
        train(f"{PICTURES} {flags}", "new")
        then, now = (load_tensors(Path(run, "schema.safetensors"))["frozen"] for run in ("run", "new"))
        assert (then["mean"] - now["mean"]).abs().max() > 0.1
        command("predict new pictures/night --output newer.csv")
        assert_same_predictions("newer.csv", "new", atol=1e-5)
