"""Networks from timm and Hugging Face load, read colours and train as those libraries mean them to.

They are tiny, with random weights. The hub is a cache folder that the tests fill.
"""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image

import shiftzoo
from helpers import (
    assert_same_predictions,
    build,
    read_json,
    read_rows,
    write_image_model,
    write_images,
    write_reviews,
    write_text_model,
)
from shiftzoo.conformance.bench import as_images, blobs
from shiftzoo.core.errors import UserError
from shiftzoo.core.tensors import load_weights
from shiftzoo.models import pretrained
from shiftzoo.models.lora import add_lora
from shiftzoo.predictors.base import Predictor

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
PICTURES = "--dataset pictures --test_domains night --n_threads 1"
REVIEWS = "--dataset reviews.csv --target mood --domain shop --test_domains C --n_threads 1"
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
OLD, NEW = "a" * 40, "b" * 40


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("eva02_tiny_patch14_224", {"depth": 1, "embed_dim": 16, "num_heads": 2, "img_size": 28}),
        ("beit_base_patch16_224", {"depth": 1, "embed_dim": 16, "num_heads": 2, "img_size": 32}),
        ("swinv2_tiny_window8_256", {"depths": [1], "embed_dim": 8, "num_heads": [2], "img_size": 32}),
    ],
    ids=["EVA-02", "BEiT", "SwinV2"],
)
def test_lora_trains_where_timm_reads_the_weight_of_qkv_itself(name, sizes):
    network = timm.create_model(name, num_classes=0, **sizes).eval()
    for key, weight in network.named_parameters():
        if key.endswith(("q_bias", "v_bias", "norm1.weight")):  # timm may start these at 0
            weight.detach().normal_()
    x = torch.rand(2, 3, sizes["img_size"], sizes["img_size"])
    before = network(x)
    add_lora(network, 2, None, 0.0, [])
    after = network(x)
    torch.testing.assert_close(after, before)
    after[:, 0].sum().backward()
    (update,) = [weight for key, weight in network.named_parameters() if "lora_B" in key]
    assert update.grad.abs().max() > 0


def test_an_update_that_would_get_no_gradient_is_refused():
    """torch's MultiheadAttention, in SigLIP's head, reads the weight of its out_proj without calling it."""
    config = transformers.SiglipVisionConfig(**SIZES, image_size=16, patch_size=8)
    transformers.SiglipVisionModel(config).save_pretrained("siglip")
    Path("siglip/preprocessor_config.json").write_text('{"size": {"height": 16, "width": 16}}')
    x = torch.rand(1, 3, 16, 16)
    with pytest.raises(UserError, match=r"cannot train \S*head.attention.out_proj"):
        pretrained.backbone("siglip", x, False, lora_rank=2, lora_layers=["out_proj"])


def drop_weights(folder, change):
    weights = safetensors.torch.load_file(f"{folder}/model.safetensors")
    safetensors.torch.save_file(change(weights), f"{folder}/model.safetensors", {"format": "pt"})


def test_a_checkpoint_whose_keys_have_a_prefix_is_refused(refused):
    write_images(per_class=4)
    write_image_model()
    drop_weights("tiny_dino", lambda weights: {f"module.{key}": weight for key, weight in weights.items()})
    for flags in ("--model tiny_dino", "--featurizer tiny_dino --model ridge"):
        assert "so they would be random" in refused(f"{PICTURES} {flags}")


def test_a_checkpoint_may_lack_what_the_features_do_not_use():
    network = transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=16, patch_size=8), False).eval()
    network.save_pretrained("vit")
    Path("vit/preprocessor_config.json").write_text('{"size": 16}')
    x = torch.rand(2, 3, 16, 16)
    features = pretrained.backbone("vit", x, False, normalize="no").eval()(x)
    torch.testing.assert_close(features, network(x).last_hidden_state[:, 0])

    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    encoder, tokens = transformers.T5EncoderModel(config).eval(), torch.tensor([[3, 4, 5]])
    encoder.save_pretrained("t5")
    Path("t5/config.json").write_text(json.dumps(read_json("t5/config.json") | {"is_encoder_decoder": True}))
    features = pretrained.backbone("t5", tokens, False).eval()(tokens)
    torch.testing.assert_close(features, encoder(tokens).last_hidden_state.mean(1))


def test_a_model_that_was_saved_without_its_tokenizer_is_refused(refused):
    write_reviews()
    write_text_model()
    for file in Path("tiny_bert").iterdir():
        if file.name not in ("config.json", "model.safetensors"):
            file.unlink()
    assert "tiny_bert" in refused(f"{REVIEWS} --featurizer tiny_bert --model ridge")


def write_mobilevit(processing):
    config = transformers.MobileViTConfig(hidden_sizes=[4, 4, 4], neck_hidden_sizes=[4] * 7, image_size=32)
    transformers.MobileViTModel(config).save_pretrained("mobile")
    Path("mobile/preprocessor_config.json").write_text(json.dumps(processing))


MOBILEVIT = {"image_processor_type": "MobileViTImageProcessor", "size": 32, "crop_size": 32}
PLAIN = {"image_processor_type": "ViTImageProcessor", "size": 32}


def pixels_given_to(featurizer, x):
    given = []
    featurizer.network.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    featurizer.eval()(x)
    return given[0][0, :, 0, 0].tolist()


@pytest.mark.parametrize(
    ("processing", "expected"),
    [
        (MOBILEVIT, [1, 0.2, 0]),
        (PLAIN, [-1, -0.6, 1]),
        (PLAIN | {"do_normalize": False, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}, [0, 0.2, 1]),
        (PLAIN | {"image_mean": 0.2, "image_std": 0.4}, [-0.5, 0, 2]),
        (PLAIN | {"do_rescale": False, "do_normalize": False}, [0, 51, 255]),
    ],
    ids=["blue first", "the class's defaults", "not normalized", "scalars", "not rescaled"],
)
def test_a_network_gets_the_colours_that_its_processor_gives(processing, expected):
    write_mobilevit(processing)
    x = torch.tensor([0, 0.2, 1]).view(1, 3, 1, 1).expand(2, 3, 32, 32)
    featurizer = build("ERM", as_images(blobs(), 32), model="mobile", model_kwargs={}).model.featurizer
    assert pixels_given_to(featurizer, x) == pytest.approx(expected, abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("flags", ["--model tiny_dino --n_epochs 1", "--featurizer tiny_dino --model ridge"])
def test_a_run_that_records_no_statistics_keeps_those_of_the_file(flags, train, command):
    write_images(per_class=4)
    write_image_model()
    Path("tiny_dino/preprocessor_config.json").write_text(json.dumps(MOBILEVIT))
    train(f"{PICTURES} {flags}", "new")
    assert read_json("new/config.json")["image_statistics"] == {"channels": [2, 1, 0], "mean": [0] * 3, "std": [1] * 3}
    train(f"{PICTURES} {flags} --image_statistics channels=0,1,2 mean=0.485,0.456,0.406 std=0.229,0.224,0.225")
    train(f"{PICTURES} {flags} --rules_version 2", "second")
    assert read_json("second/config.json")["image_statistics"] == {
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }
    record = read_json("run/config.json")
    del record["image_statistics"], record["revisions"]
    Path("run/config.json").write_text(json.dumps(record))
    for run in ("run", "new"):
        command(f"predict {run} pictures/night --output {run}.csv")
        assert_same_predictions(f"{run}.csv", run, atol=1e-5)
    train("--eval_only")
    assert_same_predictions("run/eval_only_best/test_pred.csv", atol=1e-6)
    assert read_rows("run/test_pred.csv") != read_rows("new/test_pred.csv")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a folder the newest commit of a repository in a cache of the hub, which is offline."""
    cache = tmp_path / "hub"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("TRANSFORMERS_CACHE", "_is_offline_mode"):  # transformers 4 has its own copies
        if name in vars(transformers.utils.hub):
            monkeypatch.setattr(transformers.utils.hub, name, str(cache) if name.isupper() else True)

    def move_main(folder, repository, commit):
        home = cache / f"models--{repository.replace('/', '--')}"
        shutil.copytree(folder, home / "snapshots" / commit)
        (home / "refs").mkdir(exist_ok=True)
        (home / "refs" / "main").write_text(commit)

    return move_main


def with_other_weights(weights):
    return {key: weight.flip(0) if weight.ndim else weight for key, weight in weights.items()}


@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_a_run_predicts_with_its_own_revision_after_main_has_moved(library, publish, train, command, monkeypatch):
    write_images(per_class=4)
    if library == "timm":
        name, repository = "test_resnet.r160_in1k", "timm/test_resnet.r160_in1k"
        Path("weights").mkdir()
        safetensors.torch.save_file(timm.create_model(name).state_dict(), "weights/model.safetensors")
    else:
        name = repository = "lab/dino"
        write_image_model("weights")
    publish("weights", repository, OLD)
    train(f"{PICTURES} --featurizer {name} --model ridge --target_resolution 16")
    drop_weights("weights", with_other_weights)
    publish("weights", repository, NEW)
    train(f"{PICTURES} --featurizer {name} --model ridge --target_resolution 16", "later")
    assert read_rows("later/test_pred.csv") != read_rows("run/test_pred.csv")

    for cache in ("kept", "emptied"):
        if cache == "emptied":
            monkeypatch.setenv("SHIFTZOO_CACHE", "another_cache")
        command(f"predict run pictures/night --output {cache}.csv")
        assert_same_predictions(f"{cache}.csv", atol=1e-5)
    assert [read_json(f"{run}/config.json")["revisions"] for run in ("run", "later")] == [{name: OLD}, {name: NEW}]


def test_a_run_keeps_the_tokenizer_of_its_revision(publish, train):
    write_reviews()
    write_text_model()
    publish("tiny_bert", "lab/bert", OLD)
    train(f"{REVIEWS} --model lab/bert --n_epochs 1")
    rows = shiftzoo.load_run("run").predict("reviews.csv")
    for file in [Path("tiny_bert/vocab.txt"), *Path("tiny_bert").glob("tokenizer.json")]:
        file.write_text(file.read_text().replace("good", "?").replace("bad", "good").replace("?", "bad"))
    publish("tiny_bert", "lab/bert", NEW)
    assert shiftzoo.load_run("run").predict("reviews.csv").equals(rows)
    train("--eval_only")
    assert read_rows("run/eval_only_best/test_pred.csv") == read_rows("run/test_pred.csv")


@pytest.mark.usefixtures("no_baselines")
def test_a_study_goes_on_with_its_own_revision(publish, command):
    write_images(per_class=4)
    write_image_model()
    publish("tiny_dino", "lab/dino", OLD)
    budget = "--n_trials 1 --n_seeds 1 --n_workers 0"
    command(f"compare {PICTURES} --featurizer lab/dino --model ridge --algorithms ERM {budget}")
    drop_weights("tiny_dino", with_other_weights)
    publish("tiny_dino", "lab/dino", NEW)
    command("compare --algorithms ReWeight --n_workers 0")
    records = [read_json(path) for path in Path("study/runs").rglob("config.json")]
    assert {record["algorithm"] for record in records} == {"ERM", "ReSample", "ReWeight"}
    assert all(record["revisions"] == {"lab/dino": OLD} for record in records)


@pytest.mark.parametrize("last", [torch.nn.Softmax(1), torch.nn.Sigmoid()], ids=["softmax", "sigmoid"])
def test_a_network_that_gives_probabilities_is_refused(last):
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    with pytest.raises(UserError, match=f"ends in a {type(last).__name__.lower()}"):
        shiftzoo.train(x, x[:, 0] > 0, model=torch.nn.Sequential(torch.nn.Linear(3, 2), last), n_epochs=1, quiet=True)


def test_a_last_step_in_place_stays_last():
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    network = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU(inplace=True))
    with pytest.warns(match="does not end in a linear layer"):
        run = shiftzoo.train(x, x[:, 0] > 0, model=network, n_epochs=1, device="cpu", quiet=True)
    (weight, bias), x = run.model.parameters(), torch.from_numpy(x)
    torch.testing.assert_close(run.model(x), (x @ weight.T + bias).relu())


@pytest.mark.filterwarnings("ignore:The network does not end in a linear layer")
@pytest.mark.parametrize("last", [torch.nn.Identity(), torch.nn.ReLU(inplace=True)], ids=["linear", "in place"])
def test_a_run_with_the_users_network_opens_in_inference_mode(last):
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2), last)
    run = shiftzoo.train(x, x[:, 0] > 0, model=network, n_epochs=1, quiet=True, log_dir="run")
    with torch.inference_mode():
        found = shiftzoo.load_run("run", model=network).predict(x)
    pd.testing.assert_frame_equal(found, run.predict(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_weights_load_into_a_scripted_network():
    network = torch.jit.script(torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)))
    load_weights(network, {"0.weight": np.full((1, 1), 3, np.float32)}, "The run")
    assert network(torch.ones(1, 1)).item() == 3


class Versioned(torch.nn.Linear):
    """Like torchvision's MNASNet, it refuses a state dict that lacks its version."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *others):
        assert metadata["version"] == 2
        super()._load_from_state_dict(state, prefix, metadata, *others)


@pytest.mark.parametrize("algorithm", ["ERM", "JTT", "DFR", "SWAD"])
def test_a_layer_that_reads_the_version_of_its_weights_trains_and_predicts(algorithm):
    x = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    network = torch.nn.Sequential(Versioned(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    run = shiftzoo.train(x, x[:, 0] > 0, model=network, algorithm=algorithm, n_epochs=2, quiet=True, log_dir="run")
    pd.testing.assert_frame_equal(shiftzoo.load_run("run", model=network).predict(x), run.predict(x))


def write_arrows(per_class):
    rng = np.random.default_rng(0)
    arrow = np.zeros((16, 16), np.uint8)
    arrow[7:9, 3:13] = arrow[4:12, 9] = arrow[5:11, 10] = arrow[6:10, 11] = 255
    for name, picture in (("right", arrow), ("left", arrow[:, ::-1])):
        Path("arrows", name).mkdir(parents=True)
        for number in range(per_class):
            moved = np.roll(picture, rng.integers(-2, 3, 2), (0, 1)) | rng.integers(0, 40, (16, 16), np.uint8)
            Image.fromarray(moved).save(f"arrows/{name}/{number}.png")


def test_the_users_own_images_are_not_mirrored(train):
    write_arrows(120)
    assert (
        train("--dataset arrows --target_resolution 16 --n_epochs 15 --batch_size 16")["splits"]["test"]["acc_avg"] == 1
    )


@pytest.mark.parametrize(
    ("flags", "mirrors"),
    [
        ("--dataset data/PACS", False),
        ("--dataset data/PACS --mirror_images true", True),
        ("--dataset data/PACS --protocol domainbed", True),
        ("--dataset data/PACS --rules_version 2", True),
        ("--dataset PACS --root_dir data", True),
        ("--dataset PACS --root_dir data --mirror_images false", False),
    ],
)
def test_named_datasets_and_protocols_keep_their_mirroring(flags, mirrors, train):
    write_images("data/PACS", per_class=5)
    train(f"{flags} --test_domains night --model cnn --target_resolution 8 --n_steps 1")
    assert Predictor.load(Path("run")).config.mirror_images is mirrors


def test_a_name_that_timm_has_retired_is_refused_with_its_successor():
    with pytest.raises(UserError, match=r"Use convnext_tiny\.fb_in22k_ft_in1k\."):
        pretrained.usual_side("convnext_tiny_in22ft1k")
