"""`stem` and `stage1` to `stage4` name the layers that a reader of each architecture would expect."""

import pytest
import torch
from torch import nn

from shiftzoo.core.errors import UserError
from shiftzoo.models.networks import build_model
from shiftzoo.models.stages import Stages

IMAGES = torch.rand(1, 3, 64, 64)


def named(network, x=IMAGES, what="stages"):
    stages = Stages(network, x)
    return [stages.name_of(layer) for layer in getattr(stages, what)]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("resnet18", {}, [f"layer{i}.1" for i in (1, 2, 3, 4)]),
        ("test_convnext", {}, [f"stages.{i}" for i in range(4)]),
        ("test_vit", {"img_size": 64, "depth": 8}, [f"blocks.{i}" for i in (1, 3, 5, 7)]),
    ],
)
def test_timms_networks(name, options, expected):
    import timm

    network = timm.create_model(name, num_classes=0, **options)
    assert named(network) == expected
    if name == "resnet18":
        assert named(network, what="stem") == ["conv1", "maxpool"]
        assert named(network, IMAGES[:, :, :8, :8]) == expected


def test_a_hugging_face_resnet_is_not_cut_inside_its_residual_branches():
    from transformers import ResNetConfig, ResNetModel

    network = ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[8] * 4, depths=[2] * 4, layer_type="basic"))
    assert named(network) == [f"encoder.stages.{i}" for i in range(4)]


def test_our_networks_and_a_users():
    assert named(build_model("cnn", IMAGES, 2, {}).featurizer) == ["relu1", "relu2"]
    assert named(build_model("mlp", IMAGES, 2, {"depth": 3}).featurizer) == ["2", "4", "6"]
    own = nn.Sequential(*(nn.Sequential(nn.Conv2d(3, 3, 3, 2), nn.ReLU()) for _ in range(3)), nn.Flatten()).train()
    assert named(own) == ["0.1", "1.1", "2.1"]
    assert own.training
    assert Stages(own, IMAGES).named(["stage2", "0.0"], "Mine") == [own[1][1], own[0][0]]
    with pytest.raises(UserError, match="Mine's layers: the featurizer runs no layer 'stage4'"):
        Stages(own, IMAGES).named(["stage4"], "Mine")
