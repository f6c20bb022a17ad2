"""LoRA, through peft: a network's weights are frozen, and some of its layers learn an update of low rank.

Such a layer gives W x + (alpha / rank) B A dropout(x), where B starts at zero (Hu et al. 2021,
https://arxiv.org/abs/2106.09685).
"""

import copy
from collections.abc import Sequence
from typing import Any

from torch import nn

from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.core.extras import require
from shiftzoo.core.pytree import Tree
from shiftzoo.models.surgery import acting_weights

QUERY_AND_VALUE = ("q_proj", "v_proj", "query", "value", "q_lin", "v_lin", "q", "v", "qkv")
"""What libraries call the projections that the paper adapts. In `qkv`, timm joins them with the key's."""


def add_lora(network: nn.Module, rank: int, alpha: float | None, dropout: float, layers: Sequence[str]) -> None:
    """Freeze `network`, and give an update to the layers whose names end in one of `layers`, or else to attention."""
    peft = require("peft", "pretrained", "--model_kwargs lora_rank")
    names = [name for name, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    endings = dict.fromkeys(name.rpartition(".")[2] for name in names)
    matches = {end: [name for name in names if f".{name}".endswith(f".{end}")] for end in layers or QUERY_AND_VALUE}
    for end in layers:
        if not matches[end]:
            raise UserError(f"--model_kwargs lora_layers: the network has no layer '{end}'. {suggestion(end, endings)}")
    chosen = [name for found in matches.values() for name in found]
    if not chosen:
        raise UserError(
            "LoRA finds no attention in this network. Name its layers with --model_kwargs lora_layers=A,B. "
            + suggestion("", endings)
        )
    config = peft.LoraConfig(r=rank, lora_alpha=alpha or rank, lora_dropout=dropout, target_modules=chosen)
    peft.inject_adapter_in_model(config, network)
    for name in chosen:
        attention: Any = network.get_submodule(name.rpartition(".")[0])
        # Otherwise timm's EVA-02, BEiT and SwinV2 read the weight of `qkv` themselves, and never call the layer.
        if hasattr(attention, "qkv_bias_separate"):
            attention.qkv_bias_separate = True


def check_updates_train(featurizer: nn.Module, example: Tree) -> None:
    """Refuse updates that get no gradient. A layer that the features do not use at all may have one among others."""
    layers = _updated_layers(featurizer)
    updates = {name: layer.lora_B["default"].weight for name, layer in layers.items()}
    bases = {name: layer.get_base_layer().weight for name, layer in layers.items()}
    acting = acting_weights(featurizer, example, [*updates.values(), *bases.values()])
    idle = [name for name in layers if updates[name] not in acting]
    bypassed = [name for name in idle if bases[name] in acting]
    if bypassed or len(idle) == len(layers):
        names = listing((name.removeprefix("network.") for name in bypassed or idle), 3)
        raise UserError(
            f"LoRA cannot train {names}: the network computes its features without calling that layer, so the update "
            "gets no gradient. Name others with --model_kwargs lora_layers=A,B."
        )


def merged(network: nn.Module) -> nn.Module:
    """`network`, or if it has updates, a copy in which each is added to its layer. That loads without peft."""
    if _updated_layers(network):
        network = copy.deepcopy(network)
    for name, layer in _updated_layers(network).items():
        layer.merge()
        network.set_submodule(name, layer.base_layer)
    return network


def _updated_layers(network: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in network.named_modules() if hasattr(layer, "lora_B")}
