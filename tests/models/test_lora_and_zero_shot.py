"""LoRA, and heads made from the names of classes. The networks are tiny, with random weights."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from helpers import BUILT_IN, assert_same_predictions, build, read_json, read_rows, write_image_model, write_images
from shiftzoo.conformance.bench import as_images, blobs, trained
from shiftzoo.core.errors import UserError
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.optim.averaging import lora_layers, set_weights, weights_of
from shiftzoo.predictors.base import Predictor
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
PICTURES = "--dataset pictures --test_domains night"
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def with_lora(name="ERM", dataset=None, hparams=None, **options):
    settings = {"model": "tiny_dino", "model_kwargs": {"lora_rank": 2} | options, "n_steps": 6, "batch_size": 16}
    settings |= {"val_metric": "loss_avg", "hparams": hparams or {}}
    return build(name, dataset or as_images(blobs(32), 16), **settings)


def test_only_the_updates_and_the_head_train_and_a_layer_follows_the_formula():
    write_image_model()
    algorithm = with_lora(lora_alpha=6)
    before = {name: p.clone() for name, p in algorithm.model.named_parameters()}
    moved = [name for name, p in trained(algorithm).model.named_parameters() if not torch.equal(p, before[name])]
    assert len(moved) == 6
    assert all("lora_" in name or name.startswith("classifier") for name in moved)
    layer, x = lora_layers(algorithm.model)[0], torch.randn(3, 16)
    product = layer.lora_B["default"].weight @ layer.lora_A["default"].weight
    torch.testing.assert_close(layer(x), layer.base_layer(x) + 3 * x @ product.T)


def test_averaging_takes_the_mean_of_the_products_and_not_of_the_factors():
    write_image_model()
    model, vectors, wholes = with_lora().model, [], []
    layer = lora_layers(model)[0]
    for _ in range(2):
        a, b = (factor["default"].weight.detach().normal_() for factor in (layer.lora_A, layer.lora_B))
        vectors, wholes = [*vectors, weights_of(model)], [*wholes, layer.base_layer.weight + b @ a]
    set_weights(model, sum(vectors) / 2)
    torch.testing.assert_close(layer(torch.eye(16)) - layer.base_layer.bias, (sum(wholes) / 2).T)


def test_every_algorithm_trains_with_lora():
    write_image_model()
    datasets = {regression: as_images(blobs(32, regression), 16) for regression in (False, True)}
    options = {"JEM": {"mode": "denoising"}, "EIIL": {"exact": True}}
    for name in BUILT_IN:
        if name == "ARM":
            with pytest.raises(UserError, match="appends a band"):
                with_lora(name)
            algorithm = build(name, datasets[False], model="test_resnet", model_kwargs={"pretrained": False}, n_steps=2)
        else:
            algorithm = with_lora(name, datasets[name == "CMixup"], options.get(name))
        frozen = {p: p.clone() for p in algorithm.model.parameters() if not p.requires_grad}
        assert trained(algorithm).skips.total == 0, name
        averages = name in ("DiWA", "EMA", "ERMPlusPlus", "SWAD", "WiSEFT")  # which adds the updates to the weights
        assert averages or all(torch.equal(p, before) for p, before in frozen.items()), name


def test_a_run_with_lora_predicts_and_exports_plain_weights(train, command, refused):
    write_images()
    write_image_model()
    train(f"{PICTURES} --model tiny_dino --model_kwargs lora_rank=2 --n_epochs 2 --lr 0.05 --combine EMA")
    command("predict run pictures/night --output new.csv")
    assert_same_predictions("new.csv", atol=1e-5)
    command("export run --format safetensors --output weights.safetensors")
    plain = build("ERM", as_images(blobs(), 16), model="tiny_dino", model_kwargs={}).model
    plain.classifier = torch.nn.Linear(16, 2)
    plain.load_state_dict(safetensors.torch.load_file("weights.safetensors"))
    x = torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(plain.eval()(x), Predictor.load(Path("run"), "cpu").model.eval()(x), atol=1e-5, rtol=0)
    for options, message in (
        ("tiny_dino --model_kwargs lora_rank=2 lora_layers=quer", "no layer 'quer'"),
        ("tiny_dino --model_kwargs lora_alpha=2", "acts only with lora_rank"),
        ("test_resnet --model_kwargs pretrained=false lora_rank=2", "finds no attention"),
        ("tiny_dino --model_kwargs zero_shot=true", "needs a SigLIP or CLIP model"),
    ):
        assert message in refused(f"{PICTURES} --model {options}", "other")


def write_towers(family):
    import transformers

    words = "[PAD] [UNK] [CLS] this is a photo of . red green sketch [MASK] [SEP]".split()
    Path(family).mkdir()
    Path(family, "vocab.txt").write_text("\n".join(words))
    tokenizer = transformers.DistilBertTokenizer.from_pretrained(family, do_lower_case=False)
    tokenizer.save_pretrained(family)
    text = SIZES | {"vocab_size": len(words), "max_position_embeddings": 12, "eos_token_id": 13, "bos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(
        vision_config=SIZES | {"image_size": 16, "patch_size": 8}, text_config=text, projection_dim=8
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.logit_scale.detach().fill_(2)
    model.save_pretrained(family)
    Path(family, "preprocessor_config.json").write_text('{"size": 16, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    return model, tokenizer


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_a_zero_shot_head_gives_the_probabilities_of_the_whole_model(family, train, command, refused):
    write_images(per_class=6)
    model, tokenizer = write_towers(family)
    test = load_dataset(with_defaults({"dataset": "pictures", "test_domains": ["night"]})).splits["test"]
    x = torch.from_numpy(test.store.resized([16], None).read(test.x))
    texts = [f"this is a photo of {name}." for name in ("green", "red")]
    tokens = tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt")["input_ids"]
    expected = model(input_ids=tokens, pixel_values=x).logits_per_image.softmax(1).detach()

    train(f"{PICTURES} --featurizer {family} --model zero_shot")
    np.testing.assert_allclose([float(row["prob_red"]) for row in read_rows("run/test_pred.csv")], expected[:, 1], 1e-4)
    train(
        f"{PICTURES} --model {family} --model_kwargs zero_shot=true --algorithm WiSE-FT --hparams alpha=0 --n_epochs 1",
        "wise",
    )
    assert_same_predictions("wise/test_pred.csv", atol=1e-4)
    assert read_json("wise/config.json")["model_kwargs"]["zero_shot"]
    command("predict wise pictures/night --output new.csv")
    assert_same_predictions("new.csv", atol=1e-4)
    train(f"{PICTURES} --featurizer {family} --model zero_shot --model_kwargs class_names=Red,Green", "swapped")
    found = [float(row["prob_red"]) for row in read_rows("swapped/test_pred.csv")]
    np.testing.assert_allclose(found, expected[:, 0], 1e-4)
    assert "has no {}" in refused(f"{PICTURES} --featurizer {family} --model zero_shot --model_kwargs prompts=a", "bad")
