"""The `config` that a guest reads, and what its source says of its hyperparameters and its needs."""

import ast
import dataclasses
import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from shiftzoo.algorithms.base.needs import Needs
from shiftzoo.algorithms.base.registry import algorithms, is_ours
from shiftzoo.core import hparams
from shiftzoo.core.errors import UserError

UNSET = "<unset>"
"""The default of a hyperparameter whose default was in the user's own run_expt.py."""
_OF_THE_RUN = {
    *"""additional_train_transform algo_log_metric algorithm batch_size dataset dataset_kwargs device distinct_groups
    download eval_epoch eval_only eval_splits evaluate_all_splits frac gradient_accumulation_steps groupby_fields
    load_featurizer_only log_dir log_every loss_function lr max_grad_norm max_token_length model model_kwargs n_epochs
    n_groups_per_batch no_group_logging optimizer optimizer_kwargs pretrained_model_path progress_bar randaugment_n
    resize_scale resume root_dir save_best save_last save_pred save_step scheduler scheduler_kwargs
    scheduler_metric_name scheduler_metric_split seed split_scheme target_resolution train_loader uniform_over_groups
    unlabeled_batch_size unlabeled_n_groups_per_batch unlabeled_split unlabeled_version use_wandb val_metric
    val_metric_decreasing version wandb_api_key_path wandb_kwargs weight_decay""".split()
}
"""WILDS's flags that are settings here too."""
_ALWAYS = {
    "use_data_parallel": False,
    "use_unlabeled_y": False,
    "eval_loader": "standard",
    "process_outputs_function": "multiclass_logits_to_pred",
    "process_pseudolabels_function": "pseudolabel_multiclass_logits",
}
_OF_ALGORITHMS = {
    "groupDRO": "group_dro_step_size",
    "deepCORAL": "coral_penalty_weight",
    "IRM": "irm_lambda irm_penalty_anneal_iters",
    "DANN": "dann_penalty_weight dann_classifier_lr dann_featurizer_lr dann_discriminator_lr",
    "AFN": "afn_penalty_weight safn_delta_r hafn_r",
    "FixMatch": "self_training_lambda self_training_threshold",
    "PseudoLabel": "pseudolabel_T2",
    "ERM": "",
}
"""WILDS's algorithms and their flags, for which the built-in namesakes lend defaults and search ranges."""


class UnsetHParam(UserError, AttributeError):
    """As an `AttributeError`, it lets `getattr(config, name, default)` work."""


class GuestConfig(SimpleNamespace):
    """The run's settings under WILDS's names, with the guest's hyperparameters. The guest may change or copy it."""

    def __getattr__(self, name: str) -> Any:
        fix = f"Set it: --hparams {name}=VALUE"
        if name not in vars(self).get("_unset", ()):  # it is read in a way that its source does not show
            fix = f"Give the class `{name} = hparam(DEFAULT, 'what it is')`, with hparam from shiftzoo.algorithms"
        raise UnsetHParam(f"The plugin reads config.{name}, which has no default. {fix}.")


def guest_config(host: Any) -> GuestConfig:
    """The config for the guest of the algorithm `host`."""
    config = host.config
    values = {name: getattr(config, name) for name in _OF_THE_RUN} | _ALWAYS
    values["distinct_groups"] = config.train_loader == "group" and config.distinct_groups is not False
    values["n_epochs"] = config.n_epochs or math.ceil(host.n_train_steps / host.context.steps_per_epoch)
    own = {next(iter(spec.aliases), name): getattr(host, name) for name, spec in hparams.declared(type(host)).items()}
    values |= {name: value for name, value in own.items() if value != UNSET}
    values["_unset"] = [name for name in own if name not in values]
    # A function, since copying the config must not copy the host.
    return GuestConfig(**values | {"device": host.device, "host": lambda: host})


def hparams_read_in(source: Sequence[ast.AST]) -> dict[str, hparams.HParam]:
    """A hyperparameter for each `config.NAME` in `source` that is no setting of the run."""
    known: dict[str, Any] = {"use_hafn": hparams.hparam(False, "as in WILDS")}
    for algorithm, flags in _OF_ALGORITHMS.items():
        specs, names = hparams.declared(algorithms()[algorithm]), hparams.spellings(algorithms()[algorithm])
        known |= {flag: dataclasses.replace(specs[names[flag]], aliases=(), only_if={}) for flag in flags.split()}
    own = hparams.HParam(UNSET, "the file reads it from config", Any, None, None, None, (), {})
    return {name: known.get(name, own) for name in _read(source) if name not in {*_OF_THE_RUN, *_ALWAYS}}


def needs_of(guest: type, source: Sequence[ast.AST]) -> Needs:
    """The `needs` that it declares; else those of the algorithm of WILDS that it is; else what its source suggests."""
    declared = getattr(guest, "needs", None)
    if isinstance(declared, Needs):
        return declared
    if kind := namesake_of(guest):
        needs: Needs = kind.needs
        return needs
    nodes = [node for tree in source for node in ast.walk(tree)]
    asserted = set(_read([node.test for node in nodes if isinstance(node, ast.Assert)]))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    by_domain = "train_loader" in asserted or bool(names & {"split_into_groups", "n_domains"})
    balanced = "uniform_over_groups" in asserted
    return Needs(
        groups="domains" if by_domain else "cells" if balanced else None,
        sampler="groups" if "train_loader" in asserted else "balanced" if balanced else "standard",
        unlabeled="optional" if "unlabeled_batch" in names else "no",
    )


def namesake_of(guest: type) -> Any:
    """Our class for the algorithm of WILDS that has the name of `guest` or of one of its bases. ERM does not count."""
    names = [base.__name__ for base in guest.__mro__ if base.__name__ in algorithms()]
    kinds = [algorithms()[name] for name in names if algorithms().name_of(name) in _OF_ALGORITHMS.keys() - {"ERM"}]
    return next(filter(is_ours, kinds), None)


def _read(source: Sequence[ast.AST]) -> Iterator[str]:
    """The names that are read from `config`, or from what it is assigned or passed to."""
    nodes = [node for tree in source for node in ast.walk(tree)]
    holders = {"config"}
    for node in nodes:
        if isinstance(node, ast.Assign):
            targets, values = (getattr(side, "elts", [side]) for side in (node.targets[0], node.value))
            pairs = zip(map(ast.unparse, targets), map(ast.unparse, values), strict=False)
            holders |= {target for target, value in pairs if value == "config" or value.endswith("copy(config)")}
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if function := functions.get(ast.unparse(call.func).rpartition(".")[2]):
            names = [arg.arg for arg in function.args.args if arg.arg != "self"]
            passed = [
                *zip(names, call.args, strict=False),
                *((keyword.arg or "", keyword.value) for keyword in call.keywords),
            ]
            holders |= {name for name, value in passed if ast.unparse(value) in holders}
    for node in nodes:
        match node:
            case ast.Attribute(holder, name, ast.Load()) if ast.unparse(holder) in holders:
                yield name
            case ast.Call(ast.Name("getattr" | "hasattr"), [holder, ast.Constant(str(name)), *_]):
                if ast.unparse(holder) in holders:
                    yield name
