"""The settings that WILDS 2.0's examples use for each of its datasets."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WildsSet:
    """A WILDS dataset's kind of inputs (text, images or bands), its training groups and its default settings."""

    summary: str
    inputs: str
    groupby_fields: list[str]
    settings: dict[str, Any]
    hparams: dict[str, float] = field(default_factory=dict)
    """By WILDS's flags. Each applies to the algorithms that have it."""


def _weights(coral: float, dann: float | None = None, featurizer_lr: float = 0, head_lr: float = 0) -> dict[str, float]:
    weights = {"irm_lambda": 1.0, "coral_penalty_weight": coral}
    rates = {"dann_featurizer_lr": featurizer_lr, "dann_classifier_lr": head_lr, "dann_discriminator_lr": head_lr}
    return weights if dann is None else weights | {"dann_penalty_weight": dann} | rates


def _run(model: str, batch: int, lr: float, decay: float, epochs: int, metric: str, groups: int = 4) -> dict[str, Any]:
    return {
        "model": model,
        "batch_size": batch,
        "lr": lr,
        "weight_decay": decay,
        "n_epochs": epochs,
        "val_metric": metric,
        "n_groups_per_batch": groups,
    }


def _images(side: int, **more: Any) -> dict[str, Any]:
    return {"target_resolution": [side, side], **more}


_SGD = {"optimizer": "SGD", "optimizer_kwargs": {"momentum": 0.9}}
_DECAYING = {"scheduler": "StepLR", "scheduler_kwargs": {"gamma": 0.96}}
_BERT = {"optimizer": "AdamW", "max_grad_norm": 1.0, "scheduler": "linear_schedule_with_warmup"}
_DISTILBERT = "distilbert-base-uncased"

SETS = {
    "amazon": WildsSet(
        "Star ratings of reviews by new users",
        "text",
        ["user"],
        _run(_DISTILBERT, 8, 1e-5, 0.01, 3, "10th_percentile_acc", 2)
        | _BERT
        | {"max_token_length": 512, "no_group_logging": True},
        _weights(1.0, 1.0, 1e-6, 1e-5),
    ),
    "camelyon17": WildsSet(
        "Tumours in tissue from a new hospital",
        "images",
        ["hospital"],
        _run("densenet121", 32, 1e-3, 0.01, 10, "acc_avg", 2) | _SGD | _images(96, model_kwargs={"pretrained": False}),
        _weights(0.1, 0.1, 1e-4, 1e-3),
    ),
    "celebA": WildsSet(
        "Hair colour, judged by sex",
        "images",
        ["male", "y"],
        _run("resnet50", 64, 1e-3, 0.0, 200, "acc_wg") | _SGD | _images(224, resize_scale=1.0),
    ),
    "civilcomments": WildsSet(
        "Toxic comments, judged by the identities that they mention",
        "text",
        ["black", "y"],
        _run(_DISTILBERT, 16, 1e-5, 0.01, 5, "acc_wg", 1) | _BERT | {"max_token_length": 300},
        _weights(10.0, 1.0, 1e-6, 1e-5),
    ),
    "domainnet": WildsSet(
        "345 objects, from photographs to sketches",
        "images",
        ["category"],
        _run("resnet50", 96, 0.0007035737028722148, 1e-4, 25, "acc_avg")
        | _SGD
        | _images(224, dataset_kwargs={"source_domain": "real", "target_domain": "sketch"}, n_groups_per_batch=None),
        _weights(1.0, 1.0, 1e-3, 1e-2),
    ),
    "fmow": WildsSet(
        "Land use in satellite images of later years",
        "images",
        ["year"],
        _run("densenet121", 32, 1e-4, 0.0, 60, "acc_worst_region", 8) | _DECAYING | _images(224),
        _weights(0.1, 1.0, 1e-5, 1e-4),
    ),
    "iwildcam": WildsSet(
        "Animal species at new camera traps",
        "images",
        ["location"],
        _run("resnet50", 16, 3e-5, 0.0, 12, "F1-macro_all", 2) | _images(448, no_group_logging=True),
        _weights(10.0, 0.1, 3e-6, 3e-5),
    ),
    "poverty": WildsSet(
        "Wealth from satellite images of new countries; regression",
        "bands",
        ["country"],
        _run("resnet18", 64, 1e-3, 0.0, 200, "r_wg", 8)
        | _DECAYING
        | {"model_kwargs": {"pretrained": False, "normalize": "no"}},
        _weights(0.1, 0.1, 1e-4, 1e-3),
    ),
    "rxrx1": WildsSet(
        "Genetic treatments of cells in new experiments",
        "images",
        ["experiment"],
        _run("resnet50", 72, 1e-3, 1e-5, 90, "acc_avg", 9)
        | {"scheduler": "cosine_schedule_with_warmup", "scheduler_kwargs": {"num_warmup_steps": 5415}}
        | _images(256, model_kwargs={"normalize": "each"}, additional_train_transform="weak"),
        _weights(0.1),
    ),
    "waterbirds": WildsSet(
        "Land and water birds on either background",
        "images",
        ["background", "y"],
        _run("resnet50", 128, 1e-5, 1.0, 300, "acc_wg") | _SGD | _images(224, resize_scale=256 / 224),
    ),
    "yelp": WildsSet(
        "Star ratings of reviews from later years",
        "text",
        ["year"],
        _run("bert-base-uncased", 8, 2e-6, 0.01, 3, "acc_avg", 2) | _BERT | {"max_token_length": 512},
    ),
}

UNSERVED = {
    "bdd100k": "has several labels for each image",
    "encode": "is a genome with a label at each position",
    "globalwheat": "is object detection",
    "ogb-molpcba": "is made of graphs",
    "py150": "is code completion",
    "sqf": "is judged by precision at a fixed recall",
}
