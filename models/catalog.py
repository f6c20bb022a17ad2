"""From `--model` and its options to a network."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from shiftzoo.core import hparams
from shiftzoo.core.errors import UserError
from shiftzoo.core.model_names import FROM_PYTHON, LEARNERS, first_model, full_name, origin
from shiftzoo.core.pytree import Tree
from shiftzoo.core.values import keyword_options
from shiftzoo.data.dataset import LABEL
from shiftzoo.data.io.hub import at_revision, split_revision
from shiftzoo.models import networks, own, pretrained, tabm
from shiftzoo.models.networks import MODELS, Model
from shiftzoo.models.settings import ModelSettings
from shiftzoo.models.zero_shot import zero_shot_head

HEAD = {"width": 128, "depth": 1, "dropout": 0.2, "batch_norm": False}
"""The network that is trained on frozen features, and its defaults."""
_FROZEN = {"n_epochs": 20, "optimizer": "AdamW", "weight_decay": 0.01}
_FINE_TUNING = {"lr": 5e-5, "batch_size": 32, "eval_batch_size": 64, "n_epochs": 5}
_ACTS_ONLY_WITH = {
    **dict.fromkeys(["lora_alpha", "lora_dropout", "lora_layers"], "lora_rank"),
    **dict.fromkeys(["prompts", "class_names"], "zero_shot"),
}
_ONLY_IF_GIVEN = {"pooling", "no_decay", *_ACTS_ONLY_WITH, *_ACTS_ONLY_WITH.values()}
"""Options that a stored run may lack, and must not gain. A new run fills in the first two once its inputs are known."""
_TABM = {"optimizer": "AdamW", "lr": 2e-3, "weight_decay": 3e-4, "batch_size": 256, "n_epochs": 50}


def model_name(spelling: str) -> str:
    """The official name for a value of `--model`."""
    kind = origin(spelling)
    return {"built-in": MODELS.name_of, "learner": LEARNERS.name_of}.get(kind, full_name)(spelling)


def model_defaults(name: str, frozen: bool, lora: bool = False) -> dict[str, Any]:
    """The settings of a run that suit this kind of network."""
    if name == "tabm":
        return dict(_TABM)
    is_pretrained = origin(name) in ("timm", "hub")
    if lora and is_pretrained:
        return _FINE_TUNING | {"lr": 5e-4}
    if frozen:
        return dict(_FROZEN)
    return dict(_FINE_TUNING) if is_pretrained else {}


def checked_options(config: ModelSettings) -> dict[str, Any]:
    """`--model_kwargs`, checked and with their defaults."""
    kind, given = origin(config.model), config.model_kwargs
    if config.featurizer:
        _check_featurizer(config, config.featurizer)
    if kind == "learner":
        return hparams.resolve(LEARNERS[config.model], given, n_steps=1, lr=1.0)
    if kind == "built-in":
        if config.freeze_featurizer:
            raise UserError(f"--freeze_featurizer needs a pretrained network, and {config.model} is not. Set --model.")
        return networks.model_options(config.model, given)
    head = {}
    if config.freeze_featurizer:
        head = _only(networks.model_options("mlp", HEAD | _only(given, HEAD)), HEAD)
        given = _without(given, HEAD)
        idle = given.keys() & ({"pretrained", "freeze_batch_norm", *_ONLY_IF_GIVEN} - {"pooling"})
        if idle and kind != "own":
            raise UserError(f"--model_kwargs {idle.pop()} does nothing with --freeze_featurizer. Leave it out.")
    if kind == "own":
        return head | given
    try:
        options = keyword_options(pretrained.backbone, given, "--model_kwargs", config.model)
    except UserError:
        if kind == "timm":  # as is any name that is misspelt
            pretrained.timm_knowing(split_revision(config.model)[0])
        raise
    for name, needed in _ACTS_ONLY_WITH.items():
        if name in given and not options[needed]:
            raise UserError(f"--model_kwargs {name} acts only with {needed}. Add that, or leave it out.")
    if options["zero_shot"] and (options["pooling"] == "tokens" or not options["pretrained"]):
        raise UserError("--model_kwargs zero_shot needs the pretrained weights and pooling. Leave those as they are.")
    options = _without(options, _ONLY_IF_GIVEN - given.keys())
    return head | _only(options, ["normalize", "pooling"]) if head else options


def _check_featurizer(config: ModelSettings, name: str) -> None:
    if origin(name) in ("built-in", "learner") or name == FROM_PYTHON:
        raise UserError(
            f"--featurizer {name} is not a pretrained network. Give a timm or Hugging Face name, or file.py:function."
        )
    if config.freeze_featurizer:
        raise UserError("A --featurizer is always frozen, and --freeze_featurizer is for --model. Keep one of the two.")
    if origin(config.model) in ("timm", "hub") or config.model == "cnn":
        raise UserError(
            f"--model {config.model} cannot take the features of a --featurizer. Use a model for tables, such as "
            "ridge or mlp."
        )


def build_model(config: ModelSettings, example: Tree, n_outputs: int, about: own.AboutRows | None = None) -> Model:
    """The network that is trained."""
    if config.freeze_featurizer:
        return networks.build_model("mlp", example, n_outputs, _only(config.model_kwargs, HEAD))
    if config.model == "tabm":
        loss = config.loss_function or _usual_loss(about)
        return tabm.TabM(*tabm.members(example, **config.model_kwargs), n_outputs, loss)
    if origin(config.model) == "built-in":
        return networks.build_model(config.model, example, n_outputs, config.model_kwargs)
    return _outside_model(
        config, config.model, example, n_outputs, config.model_kwargs, config.supplied.weights_follow, about
    )


def frozen_featurizer(config: ModelSettings, example: Tree, n_outputs: int) -> nn.Module:
    """The pretrained network of `--featurizer` or `--freeze_featurizer`, in evaluation mode."""
    model = _outside_model(
        config, first_model(config), example, n_outputs, frozen_options(config), weights_follow=False
    )
    return model.featurizer.requires_grad_(False).eval()


def frozen_options(config: ModelSettings) -> dict[str, Any]:
    """Those of the frozen network. A `--featurizer` has the defaults, since `--model_kwargs` are the model's."""
    if not config.featurizer:
        return _without(config.model_kwargs, HEAD)
    return {} if origin(config.featurizer) == "own" else {"pooling": "pooler"}


def _outside_model(
    config: ModelSettings,
    name: str,
    example: Tree,
    n_outputs: int,
    options: Mapping[str, Any],
    weights_follow: bool,
    about: own.AboutRows | None = None,
) -> Model:
    """The network `name`, which is the user's own or a library's."""
    is_stored = config.supplied.weights_follow or config.supplied.record is not None
    if origin(name) == "own":
        network = own.own_network(name, config.supplied.model, example, n_outputs, options, about)
        network, example = own.wrap_for_metadata(network, example, about)
        model = own.as_model(network, example, n_outputs, heeds_in_place=config.rules_version >= 3)
        if not is_stored and name == config.model and not config.freeze_featurizer and config.loss_function != "model":
            own.refuse_probabilities(model, example)
        return model.train()
    if config.supplied.weights_follow or config.by_first_rules:
        options = {"pooling": None, **options}
    name = at_revision(name, config.revisions)
    featurizer = pretrained.backbone(name, example, weights_follow, config.image_statistics, is_stored, **options)
    width = own.output_of(featurizer, example).shape[1]
    classifier = nn.Linear(width, n_outputs)
    if options.get("zero_shot") and not weights_follow:
        classes = about.fields.get(LABEL) if about else None
        head = zero_shot_head(name, classes, options.get("class_names", ()), options.get("prompts", ()))
        classifier.load_state_dict({"weight": head.weight, "bias": torch.zeros(n_outputs)})
    return Model(featurizer, classifier, width)


def _usual_loss(about: own.AboutRows | None) -> str:
    """That of the example's targets, for a run that has not yet settled its own."""
    assert about is not None
    if about.y.is_floating_point():
        return "mse"
    return "multitask_bce" if about.y.ndim == 2 else "cross_entropy"


def _only(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def _without(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}
