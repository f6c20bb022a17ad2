"""Featurizers from timm and Hugging Face.

An image's features from a Hugging Face model are its pooled output, as in CLIP, SigLIP and BEiT. For ViT and DeiT, or
with `pooling=tokens`, they are its class token, or else the mean of its last states. Position embeddings are
interpolated to the image's size. A text's features are the mean of its tokens' last states.

Weights whose names hold a word of `no_decay` have no weight decay. With AdamW and a BERT or GPT model, the default is
`bias,LayerNorm.weight`, as in WILDS. Methods that group the weights themselves, such as DANN and MIRO, decay them all.
A checkpoint that lacks a weight on which the features depend is refused.
"""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, suggestion, warn
from shiftzoo.core.extras import require
from shiftzoo.core.model_names import BUILT_IN, learners, origin
from shiftzoo.core.pytree import Tree
from shiftzoo.core.values import convert
from shiftzoo.data.io.hub import (
    at_revision,
    commit_of,
    hub_model,
    image_processing,
    lacks_weights,
    split_revision,
    unavailable,
)
from shiftzoo.models.image_statistics import Statistics, listed_statistics
from shiftzoo.models.lora import add_lora, check_updates_train
from shiftzoo.models.surgery import acting_weights
from shiftzoo.models.zero_shot import check_reads_text

Normalize = Annotated[str, ("as_trained", "each", "no")]
Pooling = Annotated[str | None, ("pooler", "tokens")]
USUAL_SIDE = 224


class Backbone(nn.Module):
    """A featurizer around a library's `network`, followed by dropout. It can keep BatchNorm in evaluation mode."""

    no_decay: Sequence[str] = ()
    """The weights whose names hold any of these are exempt from weight decay."""
    freeze_batch_norm = False

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.dropout = network, nn.Dropout(0.0)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_batch_norm:
            for module in self.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        return self


class ImageBackbone(Backbone):
    """Takes images (rows x channels x height x width) of values from 0 to 1, and gives rows x features."""

    mean: Tensor
    std: Tensor

    def normalizing(
        self, how: str, channels: int, mean: list[float], std: list[float], order: Sequence[int] = ()
    ) -> Self:
        """Set how images are normalized, and return the backbone.

        `how` is `as_trained` for the given `mean` and `std`, `each` for each image's own by channel, or `no`.
        Statistics for another number of `channels` are averaged. `order` is that in which the network takes the
        channels, if it has its own, as those trained on blue, green and red do.
        """
        self.normalize = how
        self.order = list(order) if list(order) != sorted(order) else None
        for name, values in (("mean", torch.tensor(mean)), ("std", torch.tensor(std))):
            values = values if len(values) == channels else values.mean(0, keepdim=True)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        return self

    def add_band(self, channels: int) -> None:
        """Expect one more band after the images' `channels`, which has no statistics to be normalized by."""
        self.mean = torch.cat([self.mean.expand(channels, 1, 1), self.mean.new_zeros(1, 1, 1)])
        self.std = torch.cat([self.std.expand(channels, 1, 1), self.std.new_ones(1, 1, 1)])

    def forward(self, x: Tensor) -> Tensor:
        if self.order is not None:
            x = x[:, self.order]
        if self.normalize == "each":
            x = (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True).clamp(min=1e-6)
        elif self.normalize == "as_trained":
            x = (x - self.mean) / self.std
        return self.dropout.forward(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        """The network's features (rows x features) for images that are normalized already."""
        z: Tensor = self.network(x)
        return z


class HubImageBackbone(ImageBackbone):
    """A network of Hugging Face's, whose states are pooled into one vector.

    `pooling` is `pooler` for the model's own pooled output where that was pretrained, or `tokens` for its class token,
    or else the mean of its last states. None is `tokens` with the network called as it comes, masks included, which is
    how a run that records no pooling was trained.
    """

    def __init__(self, network: Any, pooling: str | None) -> None:
        super().__init__(network)
        # ViT's and DeiT's pooler is a linear layer that their classifiers do not use, so checkpoints lack its weights.
        pooler = getattr(network, "pooler", None) or nn.Identity()
        self.pools = pooling == "pooler" and not any(isinstance(part, nn.Linear) for part in pooler.modules())
        arguments = _arguments_of(network) if pooling else ()
        self.interpolates = "interpolate_pos_encoding" in arguments
        self.shuffles = "noise" in arguments and hasattr(network.config, "mask_ratio")
        if self.shuffles:
            network.config.mask_ratio = 0.0

    def features(self, x: Tensor) -> Tensor:
        config: Any = self.network.config
        options: dict[str, Any] = {}
        if self.interpolates and x.shape[2:] != (getattr(config, "image_size", None),) * 2:
            options["interpolate_pos_encoding"] = True
        if self.shuffles:  # ViT-MAE sorts its patches by this, and would draw it at random
            n_patches = (x.shape[2] // config.patch_size) * (x.shape[3] // config.patch_size)
            options["noise"] = torch.arange(n_patches, device=x.device).float().expand(x.shape[0], -1)
        outputs = self.network(x, **options)
        pooled: Tensor | None = getattr(outputs, "pooler_output", None)
        if self.pools and pooled is not None:
            return pooled.flatten(1)
        z: Tensor = outputs.last_hidden_state
        if z.ndim == 4:
            return z.mean((2, 3))
        has_class_token = any("cls_token" in name or "class_embedding" in name for name, _ in self.named_parameters())
        return z[:, 0] if has_class_token else z.mean(1)


class EmbeddingBackbone(HubImageBackbone):
    """The image tower of a model of images and text. It gives the embedding that is compared with texts, as a unit."""

    projection: nn.Module

    def features(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(self.projection(super().features(x)))


class TextBackbone(Backbone):
    """Takes token ids with negative padding, and gives the mean of the tokens' last states."""

    def forward(self, tokens: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            tokens = tokens[:, : 1 + int(((tokens >= 0).any(0) * torch.arange(tokens.shape[1]).to(tokens)).max())]
        present = tokens >= 0
        states = self.network(input_ids=tokens.clamp(min=0), attention_mask=present.long()).last_hidden_state
        return self.dropout.forward((states * present.unsqueeze(2)).sum(1) / present.sum(1, keepdim=True).clamp(min=1))


def backbone(
    name: str,
    example: Tree,
    weights_follow: bool,
    statistics: Statistics = {},  # noqa: B006
    is_stored: bool = False,
    *,
    pretrained: bool = True,
    dropout: Annotated[float, "[0, 1)"] = 0.0,
    freeze_batch_norm: bool = False,
    normalize: Normalize = "as_trained",
    pooling: Pooling = "pooler",
    no_decay: list[str] = [],  # noqa: B006
    lora_rank: Annotated[int | None, "[1, 4096]"] = None,
    lora_alpha: Annotated[float | None, "(0, inf)"] = None,
    lora_dropout: Annotated[float, "[0, 1)"] = 0.0,
    lora_layers: list[str] = [],  # noqa: B006
    zero_shot: bool = False,
    prompts: list[str] = [],  # noqa: B006
    class_names: list[str] = [],  # noqa: B006
) -> nn.Module:
    """Build the featurizer of a timm or Hugging Face model. The keywords are its `--model_kwargs`.

    Args:
        name: The model, as `--model` names it, perhaps with `@commit`.
        example: A batch of images or of token ids.
        weights_follow: Whether saved weights are about to be loaded, so that timm's need not be fetched.
        statistics: Those that a run records for a Hugging Face model's images. For any that it lacks, it has those
            listed in the processor's file.
        is_stored: Whether a stored run is opened, which goes on with whatever weights it was trained with.

    Options:
        pretrained: False starts from random weights.
        dropout: The rate of dropout on the features
        freeze_batch_norm: Whether BatchNorm keeps its statistics in training
        normalize: How images are normalized: `as_trained`, `each` by itself, or `no`
        pooling: `tokens` takes a Hugging Face image model's class token or mean token, in place of its pooled output.
        no_decay: Weights whose names hold any of these words have no weight decay.
        lora_rank: With a rank, the network is frozen but for updates of that rank.
        lora_alpha: The updates are scaled by this over the rank. By default it is the rank.
        lora_dropout: The rate of dropout on the updates' inputs
        lora_layers: How the names of the layers that get an update end. By default they are attention's query and
            value.
        zero_shot: Whether the classifier starts from the names of the classes
        prompts: The texts that describe a class, each with {} for its name. Their embeddings are averaged.
        class_names: The names to use in those, in the order of the classes
    """
    if zero_shot:
        check_reads_text(name)
    missing: dict[str, nn.Parameter] = {}
    if origin(name) == "timm":
        featurizer = _timm_backbone(name, example, weights_follow, pretrained, normalize)
    else:
        network, lacking = hub_model(name)
        if pretrained:  # of a pooler only a normalization is ever used, which starts as it is meant to
            missing = {
                key: weight for key, weight in network.named_parameters() if key in lacking and "pooler." not in key
            }
        else:
            network = type(network)(network.config)
        featurizer = _hub_backbone(name, network, example, pooling, zero_shot)
        if isinstance(featurizer, ImageBackbone):
            _normalize_as_processor(featurizer, name, example.shape[1], normalize, statistics)
    featurizer.dropout.p, featurizer.freeze_batch_norm, featurizer.no_decay = dropout, freeze_batch_norm, no_decay
    if missing and not is_stored:
        acting = acting_weights(featurizer, example, list(missing.values()))
        if acting:
            raise lacks_weights(name, [key for key, weight in missing.items() if weight in acting])
    if pooling == "tokens" and not isinstance(featurizer, HubImageBackbone):
        raise UserError("--model_kwargs pooling acts only on a Hugging Face model of images. Leave it out.")
    if lora_rank:
        add_lora(featurizer.network, lora_rank, lora_alpha, lora_dropout, lora_layers)
        if not is_stored:
            check_updates_train(featurizer, example)
    return featurizer


def _timm_backbone(name: str, example: Tree, weights_follow: bool, pretrained: bool, normalize: str) -> Backbone:
    name, commit = split_revision(name)
    if not (isinstance(example, Tensor) and example.ndim == 4):
        raise UserError(f"--model {name} is for images, and these rows are not images. Use --model mlp.")
    timm, bands = timm_knowing(name), example.shape[1]
    source = timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": tuple(example.shape[2:])} if source.fixed_input_size else {}
    if commit is not None:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{source.hf_hub_id}@{commit}"}
    try:
        network = timm.create_model(name, pretrained and not weights_follow, num_classes=0, in_chans=bands, **options)
    except Exception as error:  # the hub's errors, and timm's own if a model has no weights
        raise unavailable(name, error) from None
    if pretrained and bands > 3:
        warn(
            f"The images have {bands} bands, and {name} was pretrained on red, green and blue. "
            "Its first layer's weights are repeated across the bands."
        )
    mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    return ImageBackbone(network).normalizing(normalize, bands, mean, std)


def _hub_backbone(name: str, network: Any, example: Tree, pooling: str | None, embeds: bool) -> Backbone:
    is_image = isinstance(example, Tensor) and example.ndim == 4
    name, _ = split_revision(name)
    projection = getattr(network, "visual_projection", nn.Identity()).to(torch.get_default_dtype())
    network = getattr(network, "vision_model" if is_image else "text_model", network)
    network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(torch.get_default_dtype())
    is_text = isinstance(example, Tensor) and example.dtype == torch.long
    reads_tokens = _arguments_of(network)[0] == "input_ids" and hasattr(network.config, "vocab_size")
    if not (is_image or is_text) or is_text != reads_tokens:
        raise UserError(f"--model {name} does not read this kind of input. Choose a model that does.")
    if is_text and embeds:
        raise UserError("--model_kwargs zero_shot is for images, and these rows are text. Leave it out.")
    if is_text:
        return TextBackbone(network)
    bands = example.shape[1]
    if bands != getattr(network.config, "num_channels", bands):
        raise UserError(
            f"The images have {bands} bands, and --model {name} takes {network.config.num_channels}. "
            "Use --model cnn or a timm model, which take any number."
        )
    if not embeds:
        return HubImageBackbone(network, pooling)
    featurizer = EmbeddingBackbone(network, pooling)
    featurizer.projection = projection
    return featurizer


def _normalize_as_processor(featurizer: ImageBackbone, name: str, bands: int, how: str, statistics: Statistics) -> None:
    statistics = listed_statistics(name) | statistics
    mean, std = (convert(statistics[key], list[float], f"--image_statistics {key}") for key in ("mean", "std"))
    order = convert(statistics.get("channels", []), list[int], "--image_statistics channels")
    if statistics.keys() - {"channels", "mean", "std"} or sorted(order) not in ([], list(range(bands))) or 0 in std:
        raise UserError(
            "--image_statistics takes values such as channels=2,1,0 mean=0,0,0 std=1,1,1, with no std of 0."
        )
    featurizer.normalizing(how, bands, mean, std, order)


def pinned(name: str, revisions: Mapping[str, str], pretrained: bool = True) -> dict[str, str]:
    """The entry of `revisions` that holds the model `name` to one commit. Empty if none of it comes from the hub."""
    if origin(name) == "hub" and not Path(name).is_dir():
        return {name: commit_of(at_revision(name, revisions))}
    if origin(name) != "timm" or not pretrained:
        return {}
    source = timm_knowing(name).get_pretrained_cfg(name)
    if not source.hf_hub_id or source.file:
        return {}
    repository = f"{source.hf_hub_id}@{revisions[name]}" if name in revisions else source.hf_hub_id
    return {name: commit_of(repository, source.hf_hub_filename or "config.json")}


def usual_side(name: str) -> int:
    """The height in pixels of the images that the model `name` was made for."""
    if origin(name) == "timm":
        name, _ = split_revision(name)
        return int(timm_knowing(name).get_pretrained_cfg(name).input_size[-1])
    processing = image_processing(name)
    crop = processing.get("do_center_crop") is not False and processing.get("crop_size")
    size = crop or processing.get("size") or USUAL_SIDE
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge") or USUAL_SIDE
    return int(size)


def _arguments_of(network: nn.Module) -> list[str]:
    return list(inspect.signature(network.forward).parameters)


def timm_knowing(name: str) -> Any:
    """The timm package. A `name` that it lacks or has retired is refused, with the nearest model's."""
    ours = [*BUILT_IN, *learners()]
    timm = require("timm", "pretrained", f"--model {name} is not one of {', '.join(ours)}. As a timm name, it")
    if not timm.is_model(name) or ("." in name and not timm.models.is_model_pretrained(name)):
        raise UserError(f"Unknown model '{name}'. {suggestion(name, [*ours, *timm.list_models()])}")
    if successor := timm.models.get_deprecated_models().get(name):
        raise UserError(f"timm has renamed {name}. Use {successor}.")
    return timm
