"""Methods on networks with dropout, BatchNorm and other libraries' names, and under the benchmarks' protocols."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import transformers

from helpers import build, first_rows, toy_dataset, write_images, write_patients
from shiftzoo.algorithms import ERM, IRM, Model
from shiftzoo.algorithms.base.registry import algorithms
from shiftzoo.algorithms.composition.new_domain import NewDomain, network_outputs
from shiftzoo.algorithms.test_time.norm_layers import scales_and_shifts
from shiftzoo.conformance.bench import as_images, blobs
from shiftzoo.core import hparams
from shiftzoo.data.datasets.catalog import load_dataset
from shiftzoo.data.tensor_rows import TensorRows
from shiftzoo.learners.catalog import learner_for
from shiftzoo.models import pretrained
from shiftzoo.training.settings import with_defaults

pytestmark = pytest.mark.filterwarnings("ignore::shiftzoo.core.errors.ShiftzooWarning")
TABLE = {"dataset": "patients.csv", "target": "ill", "domain": "site", "test_domains": ["D"]}
NO_DRIFT = math.log(0.1) / 2
"""MIRO's penalty for one layer whose output has not changed, at its first variance."""


def write_dino(n_blocks, **options):
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    torch.manual_seed(0)
    config = transformers.Dinov2Config(**sizes, num_hidden_layers=n_blocks, **options)
    transformers.Dinov2Model(config).save_pretrained("dino")
    Path("dino/preprocessor_config.json").write_text('{"crop_size": 16}')


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("test_resnet", {"pretrained": False, "dropout": 0.5, "freeze_batch_norm": True}),
        ("test_resnet", {"pretrained": False}),
        ("dino", {}),
        ("mlp", {"dropout": 0.5, "batch_norm": True}),
        ("cnn", {"dropout": 0.5}),
    ],
    ids=["dropout on the features", "live BatchNorm", "dropout within", "mlp", "cnn"],
)
def test_miro_finds_no_drift_until_the_weights_have_moved(model, options):
    if model == "dino":
        write_dino(2, hidden_dropout_prob=0.3, attention_probs_dropout_prob=0.3)
    algorithm = build("MIRO", as_images(blobs(), 16), model=model, model_kwargs=options, lr=0.01, val_metric="loss_avg")
    original = {name: value.clone() for name, value in algorithm.original.state_dict().items()}
    first = algorithm.update(first_rows(algorithm, 16))
    assert first["penalty"].item() == pytest.approx(NO_DRIFT, abs=1e-4)
    second = algorithm.update(first_rows(algorithm, 16))
    assert second["drifts"][0].abs().max() > 1e-3
    assert second["drifts"][0].requires_grad
    torch.testing.assert_close(algorithm.original.state_dict(), original)
    counts = [value for name, value in algorithm.model.state_dict().items() if name.endswith("num_batches_tracked")]
    assert all(count == (0 if options.get("freeze_batch_norm") else 2) for count in counts)


def test_miros_classifier_still_sees_the_dropout():
    options = {"pretrained": False, "dropout": 0.5}
    algorithm = build("MIRO", as_images(blobs(), 16), model="test_resnet", model_kwargs=options, val_metric="loss_avg")
    batch = first_rows(algorithm, 32)
    torch.manual_seed(0)
    plain = algorithm.model.train()(batch.x)
    torch.manual_seed(0)
    torch.testing.assert_close(algorithm.update(batch)["y_pred"], plain)


def moved_by_sar(featurizer, side):
    """The names of the scales and shifts that SAR changes, and of all that there are."""
    torch.manual_seed(0)
    x, ids = torch.rand(8, 3, side, side), torch.arange(8)
    width = featurizer.eval()(x).shape[1]
    model, rows = Model(featurizer, torch.nn.Linear(width, 3), width).eval(), TensorRows(x, None, ids[:, None], ids)
    for weight in scales_and_shifts(model).values():
        weight.detach().add_(0.1)  # timm starts the last scale of a residual branch at 0, which stops its gradients
    domain = NewDomain(rows, network_outputs(model, rows, 8), None, 0, model)
    learned = algorithms()["SAR"]({"entropy_margin": 2, "lr": 10, "reset_below": 0}).adapt(domain).learned
    return learned.keys() & scales_and_shifts(model).keys(), set(scales_and_shifts(model))


def test_sar_leaves_the_last_three_of_twelve_blocks_and_the_final_norm_of_a_hugging_face_model():
    write_dino(12)
    moved, every = moved_by_sar(pretrained.backbone("dino", torch.rand(1, 3, 16, 16), False), 16)
    assert len(every) == 50
    assert moved == {name for name in every if any(f".{block}.norm" in name for block in range(9))}
    assert len(moved) == 36


@pytest.mark.parametrize(
    ("name", "sizes", "top"),
    [
        ("test_resnet", {}, ["layer4"]),
        ("test_convnext", {"ls_init_value": 1.0}, ["stages.3", "head"]),
        ("test_vit", {"depth": 16, "embed_dim": 8, "img_size": 64}, [*(f"blocks.{n}" for n in range(12, 16)), "norm"]),
    ],
)
def test_sar_leaves_the_top_of_timms_networks(name, sizes, top):
    network = timm.create_model(name, num_classes=0, **sizes)
    moved, every = moved_by_sar(pretrained.ImageBackbone(network).normalizing("no", 3, [0.0], [1.0]), 64)
    assert every - moved == {key for key in every if any(f"network.{part}." in key for part in top)}


def test_the_norms_of_other_libraries_count_as_normalization_layers():
    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    assert len(scales_and_shifts(transformers.T5EncoderModel(config))) == 3
    assert len(scales_and_shifts(torch.nn.Sequential(timm.layers.RmsNorm(4), torch.nn.RMSNorm(4)))) == 2


def under_protocol(protocol, algorithm, **settings):
    settings = {"protocol": protocol, "algorithm": algorithm} | (
        settings if "dataset" in settings else TABLE | settings
    )
    return learner_for(settings), load_dataset(with_defaults(settings))


@pytest.mark.parametrize(
    ("protocol", "algorithm", "expected"),
    [
        ("domainbed", "IRM", {"penalty_weight": 100, "anneal_steps": 500}),
        ("domainbed", "Fishr", {"penalty_weight": 1000, "anneal_steps": 1500}),
        ("domainbed", "IB_ERM", {"ib_weight": 100}),
        ("domainbed", "MMD", {"penalty_weight": 1}),
        ("domainbed", "CausIRL_MMD", {"penalty_weight": 1}),
        ("domainbed", "IGA", {"penalty_weight": 1000}),
        ("domainbed", "DANN", {"penalty_weight": 1, "mode": "alternating"}),
        ("domainbed", "Mixup", {"pairing": "groups"}),
        ("subpopbench", "Mixup", {"pairing": "batch"}),
        ("subpopbench", "JTT", {"upweight": 10}),
        ("subpopbench", "CVaRDRO", {"alpha": 0.1}),
        ("subpopbench", "DFR", {"l1_weight": 0.1}),
    ],
)
def test_a_protocol_has_its_benchmarks_defaults_on_a_small_network(protocol, algorithm, expected):
    """The values are those of each benchmark's hparams_registry.py."""
    write_patients("patients.csv")
    learner, dataset = under_protocol(protocol, algorithm)
    assert expected.items() <= learner.prepare(dataset).config.hparams.items()


def test_a_protocol_searches_its_benchmarks_ranges_around_what_the_user_sets():
    write_patients("patients.csv")
    learner, dataset = under_protocol("domainbed", "IRM")
    weights = [learner.draw(trial, 0, dataset)["hparams"]["penalty_weight"] for trial in range(1, 20)]
    assert 1e4 < max(weights) <= 1e5
    learner, dataset = under_protocol("domainbed", "DANN")
    assert {"grad_penalty", "disc_steps", "penalty_weight"} <= learner.draw(1, 0, dataset)["hparams"].keys()
    learner, dataset = under_protocol("domainbed", "DANN", hparams={"mode": "reversal", "penalty_weight": 3})
    assert learner.prepare(dataset).config.hparams.items() >= {"mode": "reversal", "penalty_weight": 3}.items()
    learner, dataset = under_protocol("domainbed", "IRM", n_steps=500, hparam_defaults="small")
    assert learner.prepare(dataset).config.hparams.items() >= {"penalty_weight": 1, "anneal_steps": 50}.items()


def test_wild_times_protocol_has_the_published_defaults_too():
    assert with_defaults({"protocol": "eval_fix"}).hparam_defaults == "published"


def test_domainbed_gives_arm_batches_of_eight_rows_of_each_domain():
    write_images(per_class=5)
    learner, dataset = under_protocol("domainbed", "ARM", dataset="pictures", test_domains=["night"])
    assert learner.draw(1, 0, dataset)["batch_size"] == 2 * 8


def test_what_a_subclass_sets_is_not_searched():
    class Off(IRM):
        penalty_weight = 0.0

    class NoDecay(ERM):
        defaults = {"weight_decay": 0.0}

    drawn = hparams.draw(Off, 1, 5000, 1e-3)
    assert set(drawn) == {"anneal_steps"}
    assert hparams.resolve(Off, drawn, 5000, 1e-3, small=True)["penalty_weight"] == 0
    drawn = learner_for({"algorithm": "NoDecay"}).draw(1, 0, toy_dataset())
    assert drawn["weight_decay"] == 0
    assert drawn["lr"] != with_defaults({}).lr


@pytest.mark.parametrize("name", ["DANN", "CausIRL_MMD"])
def test_a_built_in_method_with_a_default_of_its_own_is_still_searched(name):
    assert "penalty_weight" in hparams.draw(algorithms()[name], 1, 5000, 1e-3)


def test_arm_widens_the_range_that_an_mlp_clips_to(patients, train):
    summary = train(f"{patients} --algorithm ARM --model_kwargs clip=true --n_epochs 6 --lr 0.01")
    assert summary["splits"]["test"]["acc_avg"] > 0.7


def test_a_hub_models_commit_is_found_before_anything_else_has_used_the_hub(tmp_path, monkeypatch):
    refs = tmp_path / "models--maker--net" / "refs"
    refs.mkdir(parents=True)
    (refs / "main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    code = "from shiftzoo.data.io.hub import commit_of; print(commit_of('maker/net'))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "a" * 40
