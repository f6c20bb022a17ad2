"""How DomainBed and SubpopBench train a network, and how they search. Whatever the user sets comes first.

A search draws the very values that theirs does: each from a generator seeded by a hash of the draw and the name.

Differences from DomainBed:

- Validation images are not augmented, and training images are cropped after they are resized, not before.
- A domain's rows are drawn in shuffled passes, not with replacement.
- A method's own hyperparameters are drawn by our generator, so their values differ. RDM's ranges are the same for every
  dataset. SANDMask's `tau` is 0.5, since DomainBed's 1 masks every gradient.
- The MNIST datasets are dealt to their domains by another generator, and the network is our `cnn`.

Differences from SubpopBench:

- Waterbirds' images are not stretched to a square before the crop.
- A text's features are the mean of its tokens, and the text optimizer decays the weights but not the biases.
- The MLP's size is not searched.
- With `attributes_from=test`, the draw is chosen by the worst class. SubpopBench's sweep still uses the true groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftzoo.algorithms.composition.combination import recipe_of
from shiftzoo.config import Config
from shiftzoo.core import hparams
from shiftzoo.core.model_names import origin
from shiftzoo.data.dataset import Dataset
from shiftzoo.data.datasets.catalog import find_dataset
from shiftzoo.data.domainbed import seed_hash
from shiftzoo.data.encoding.tokens import Tokens
from shiftzoo.data.io.images import Images
from shiftzoo.data.samplers import AUTOMATIC_GROUPS_PER_BATCH
from shiftzoo.runs.settings import Settings

PROTOCOLS = ("domainbed", "subpopbench")


@dataclass(frozen=True)
class Searched:
    """A setting's default, and how a search draws it."""

    default: Any
    draw: Callable[[np.random.RandomState], Any]


def _powers_of_ten(default: float, low: float, high: float) -> Searched:
    return Searched(default, lambda rng: 10 ** rng.uniform(low, high))


def _powers_of_two(default: int, low: float, high: float) -> Searched:
    return Searched(default, lambda rng: int(2 ** rng.uniform(low, high)))


def _whole_numbers(default: int, low: float, high: float) -> Searched:
    return Searched(default, lambda rng: int(rng.uniform(low, high)))


def _one_of(default: float, options: list[float]) -> Searched:
    return Searched(default, lambda rng: float(rng.choice(options)))


_SGD = {"optimizer": "SGD", "optimizer_kwargs": {"momentum": 0.9}}
_SUBPOP_RATES = {"lr": _powers_of_ten(1e-3, -4, -2), "weight_decay": _powers_of_ten(1e-4, -6, -3)}
_REGIMES: dict[tuple[str, str], Settings] = {
    ("domainbed", "large"): {
        "lr": _powers_of_ten(5e-5, -5, -3.5),
        "weight_decay": _powers_of_ten(0.0, -6, -2),
        "batch_size": _powers_of_two(32, 3, 5.5),
        "resnet_dropout": _one_of(0.0, [0, 0.1, 0.5]),
    },
    ("domainbed", "small"): {
        "lr": _powers_of_ten(1e-3, -4.5, -2.5),
        "weight_decay": 0.0,
        "batch_size": _powers_of_two(64, 3, 9),
    },
    ("subpopbench", "large"): _SGD | _SUBPOP_RATES | {"batch_size": _powers_of_two(108, 6, 6.75)},
    ("subpopbench", "small"): _SGD | _SUBPOP_RATES | {"batch_size": _powers_of_two(256, 7, 10)},
    ("subpopbench", "text"): {
        **_SUBPOP_RATES,
        "lr": _powers_of_ten(1e-5, -5.5, -4),
        "batch_size": _powers_of_two(32, 3, 5.5),
        "last_layer_dropout": _one_of(0.5, [0, 0.1, 0.5]),
        "optimizer": "AdamW",
        "scheduler": "linear_schedule_with_warmup",
        "max_grad_norm": 1.0,
    },
}
"""By protocol and kind of network, under the benchmark's own names. DomainBed's batch is that of one domain."""
_OF_METHODS: dict[tuple[str, str, str], Settings] = {
    ("domainbed", "large", "ADRMX"): {"lr": _one_of(3e-5, [2e-5, 3e-5, 4e-5, 5e-5])},
    ("domainbed", "small", "ADRMX"): {"lr": _one_of(3e-3, [5e-4, 1e-3, 2e-3, 3e-3])},
    ("domainbed", "large", "ARM"): {"batch_size": 8},
    ("domainbed", "large", "RDM"): {"batch_size": _whole_numbers(88, 70, 100)},
    ("subpopbench", "large", "LfF"): {"batch_size": _powers_of_two(54, 5, 5.75)},
    ("subpopbench", "small", "LfF"): {"batch_size": _powers_of_two(128, 7, 9)},
    ("subpopbench", "text", "LfF"): {"batch_size": _powers_of_two(16, 3, 4)},
}
"""Where a benchmark gives one method a rate or a batch size of its own."""
_COMMON: Settings = {"n_steps": 5001, "n_epochs": None, "eval_every": 300, "max_grad_norm": None}
_COMMON |= {"optimizer": "Adam", "optimizer_kwargs": {}, "scheduler": None, "scheduler_kwargs": {}}
_GOES_WITH = {"n_steps": "n_epochs", "n_epochs": "n_steps", "optimizer_kwargs": "optimizer"}
_GOES_WITH |= {"scheduler_kwargs": "scheduler", "uniform_over_groups": "train_loader"}


def protocol_settings(given: Settings, config: Config, dataset: Dataset, trial: int = 0) -> Settings:
    """The protocol's settings for one `trial` of its search, but for those `given`. Trial 0 has the defaults."""
    store, recipe = dataset.splits["train"].store, recipe_of(given)
    source, is_frozen = origin(config.model), config.featurizer or config.freeze_featurizer
    kind = "text" if isinstance(store, Tokens) else "large"
    if is_frozen or source == "built-in" or (source == "own" and not isinstance(store, Images | Tokens)):
        kind = "small"
    is_domainbed = config.protocol == "domainbed"
    regime = _COMMON | _REGIMES.get((str(config.protocol), kind), _REGIMES["domainbed", "large"])
    regime |= find_dataset(config.dataset, config.has_target).published
    if config.dataset == "domain_net" and kind == "large":
        regime["batch_size"] = _powers_of_two(32, 3, 5)
    method = str(config.method_protocol), kind, recipe.core.kind.name
    regime |= _OF_METHODS.get(method, {})
    if method == ("domainbed", "large", "RDM") and config.dataset in ("domain_net", "TerraIncognita"):
        regime["batch_size"] = _whole_numbers(40, 30, 60)
    seed = seed_hash(trial, config.split_seed) if is_domainbed else seed_hash(trial)
    found = dict(regime)
    for name, value in regime.items():
        if isinstance(value, Searched):
            found[name] = value.draw(np.random.RandomState(seed_hash(seed, name))) if trial else value.default

    options = {"dropout": found.pop("resnet_dropout", found.pop("last_layer_dropout", 0.0))}
    if isinstance(store, Images) and not is_frozen:
        found.setdefault("additional_train_transform", "crop_and_jitter" if is_domainbed else "none")
    else:
        found.pop("additional_train_transform", None)
    if is_domainbed:
        options["freeze_batch_norm"] = True
        found |= _from_every_domain(given, config, dataset, found["batch_size"])

    chosen = given.keys() | {name for layer in recipe.layers() for name in layer.kind.defaults}
    found = {name: value for name, value in found.items() if name not in chosen and _GOES_WITH.get(name) not in chosen}
    if "optimizer" in found and "optimizer_kwargs" in given:
        found["optimizer_kwargs"] = regime["optimizer_kwargs"] | given["optimizer_kwargs"]
    if kind != "small" and source in ("timm", "hub"):
        found["model_kwargs"] = config.model_kwargs | options | given.get("model_kwargs", {})
    if counts_steps_as_published(given, config):
        specs = hparams.declared(recipe.kind)
        steps = {name: spec.default for name, spec in specs.items() if spec.unit == "steps" and not spec.only_if}
        found["hparams"] = steps | config.hparams
    return found


def counts_steps_as_published(given: Settings, config: Config) -> bool:
    """Whether one method has the benchmark's whole length, so that its step counts are not scaled to the run."""
    has_own_length = bool(given.keys() & {"n_steps", "n_epochs"})
    return config.method_protocol in PROTOCOLS and not has_own_length and recipe_of(given).base is None


def n_train_domains(dataset: Dataset) -> int:
    """How many domains have training rows."""
    return int((dataset.domains.counts(dataset.splits["train"].metadata) > 0).sum())


def _from_every_domain(given: Settings, config: Config, dataset: Dataset, per_domain: int) -> Settings:
    """Batches with equally many rows of each source domain, for the methods that train on domains or on no groups."""
    needs = recipe_of(given).needs()
    n_domains = n_train_domains(dataset)
    found: Settings = {"batch_size": per_domain * n_domains}
    if needs.groups in ("classes", "attributes") or needs.sampler == "subsampled" or config.infer_groups:
        return found
    if n_domains > AUTOMATIC_GROUPS_PER_BATCH and not given.keys() & {"train_loader", "groupby_fields"}:
        found["n_groups_per_batch"] = (
            n_domains if config.batch_size % n_domains == 0 or "batch_size" not in given else None
        )
    return found | {"train_loader": "group", "uniform_over_groups": True}
