"""Featurizers from timm and Hugging Face."""

from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn

from shiftzoo.core.errors import UserError, suggestion
from shiftzoo.core.extras import require
from shiftzoo.core.hub import from_hub, hub_json, unavailable
from shiftzoo.core.model_names import BUILT_IN, origin
from shiftzoo.core.trees import Tree

Normalize = Annotated[str, ("as_trained", "each", "no")]
USUAL_SIDE = 224
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Backbone(nn.Module):
    def __init__(self, network: nn.Module, dropout: float, freeze_batch_norm: bool) -> None:
        super().__init__()
        self.network, self.dropout, self.freeze_batch_norm = network, nn.Dropout(dropout), freeze_batch_norm

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.freeze_batch_norm else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


class ImageBackbone(Backbone):
    """Takes values from 0 to 1."""

    mean: Tensor
    std: Tensor

    def normalizing(self, how: str, channels: int, mean: list[float], std: list[float]) -> Self:
        self.normalize = how
        for name, values in (("mean", torch.tensor(mean)), ("std", torch.tensor(std))):
            values = values if len(values) == channels else values.mean(0, keepdim=True)
            self.register_buffer(name, values.view(-1, 1, 1), persistent=False)
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.normalize == "each":
            x = (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True).clamp(min=1e-6)
        elif self.normalize == "as_trained":
            x = (x - self.mean) / self.std
        z = self.network(x)
        if not isinstance(z, Tensor):
            z = z.last_hidden_state
            has_class_token = any(
                "cls_token" in name or "class_embedding" in name for name, _ in self.named_parameters()
            )
            z = z.mean((2, 3)) if z.ndim == 4 else z[:, 0] if has_class_token else z.mean(1)
        return self.dropout.forward(z)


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
    *,
    pretrained: bool = True,
    dropout: Annotated[float, "[0, 1)"] = 0.0,
    freeze_batch_norm: bool = False,
    normalize: Normalize = "as_trained",
) -> nn.Module:
    is_image = isinstance(example, Tensor) and example.ndim == 4
    if origin(name) == "timm":
        if not is_image:
            raise UserError(f"--model {name} is for images, and these rows are not images. Use --model mlp.")
        network = _from_timm(name, example.shape[1:], pretrained and not weights_follow)
        statistics = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        return ImageBackbone(network, dropout, freeze_batch_norm).normalizing(normalize, example.shape[1], *statistics)

    network = from_hub("AutoModel", name)
    network = network if pretrained else type(network)(network.config)
    network = getattr(network, "vision_model" if is_image else "text_model", network)
    network = (network.get_encoder() if network.config.is_encoder_decoder else network).to(torch.get_default_dtype())
    is_text = isinstance(example, Tensor) and example.dtype == torch.long
    if not (is_image or is_text) or is_text != (network.main_input_name == "input_ids" and _reads_tokens(network)):
        raise UserError(f"--model {name} does not read this kind of input. Choose a model that does.")
    if is_text:
        return TextBackbone(network, dropout, freeze_batch_norm)
    processing = hub_json(name, "preprocessor_config.json")
    statistics = processing.get("image_mean", _IMAGENET[0]), processing.get("image_std", _IMAGENET[1])
    return ImageBackbone(network, dropout, freeze_batch_norm).normalizing(normalize, example.shape[1], *statistics)


def usual_side(name: str) -> int:
    """The size of the images that a model was made for."""
    if origin(name) == "timm":
        return int(_timm(name).get_pretrained_cfg(name).input_size[-1])
    processing = hub_json(name, "preprocessor_config.json")
    size = processing.get("crop_size") or processing.get("size") or USUAL_SIDE
    return int(size.get("height") or size.get("shortest_edge") or USUAL_SIDE if isinstance(size, dict) else size)


def _reads_tokens(network: Any) -> bool:
    return hasattr(network.config, "vocab_size")


def _timm(name: str) -> Any:
    timm = require("timm", "pretrained", f"--model {name} is not one of {', '.join(BUILT_IN)}. As a timm name, it")
    if not timm.is_model(name) or ("." in name and not timm.models.is_model_pretrained(name)):
        raise UserError(f"Unknown model '{name}'. {suggestion(name, [*BUILT_IN, *timm.list_models()])}")
    return timm


def _from_timm(name: str, shape: tuple[int, ...], pretrained: bool) -> Any:
    timm = _timm(name)
    sized = {"img_size": tuple(shape[1:])} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0, in_chans=shape[0], **sized)
    except Exception as error:  # the hub's errors, and timm's own if a model has no weights
        raise unavailable(name, error) from None
