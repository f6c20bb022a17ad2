"""The flags of WILDS's run_expt.py that are not settings here. Each is accepted where it is true of us, or refused."""

from shiftzoo.core.errors import UserError
from shiftzoo.core.values import convert

ONLY_VALUE = {
    "eval_loader": "standard",
    "process_outputs_function": "multiclass_logits_to_pred",
    "process_pseudolabels_function": "pseudolabel_multiclass_logits",
    "use_unlabeled_y": "false",
}

_REFUSED_BECAUSE = {
    "batches are made without a DataLoader": "loader_kwargs unlabeled_loader_kwargs eval_loader",
    "predictions follow the task": "process_outputs_function process_pseudolabels_function",
    "the losses take no options": "loss_kwargs",
    "the labels of unlabeled rows are never read": "use_unlabeled_y",
    "the model and --resize_scale decide how inputs are prepared": "transform",
}
REFUSED = {flag: reason for reason, flags in _REFUSED_BECAUSE.items() for flag in flags.split()}

_SHARED = (
    "algorithm algo_log_metric batch_size coral_penalty_weight dann_classifier_lr dann_discriminator_lr "
    "dann_featurizer_lr dann_penalty_weight dataset dataset_kwargs device distinct_groups download eval_epoch "
    "eval_only eval_splits evaluate_all_splits frac gradient_accumulation_steps group_dro_step_size groupby_fields "
    "irm_lambda irm_penalty_anneal_iters load_featurizer_only log_dir log_every loss_function lr max_grad_norm model "
    "model_kwargs n_epochs n_groups_per_batch no_group_logging optimizer optimizer_kwargs pretrained_model_path "
    "progress_bar resume root_dir save_best save_last save_pred save_step scheduler scheduler_kwargs "
    "scheduler_metric_name scheduler_metric_split seed train_loader uniform_over_groups val_metric "
    "val_metric_decreasing weight_decay additional_train_transform randaugment_n unlabeled_split unlabeled_batch_size "
    "unlabeled_n_groups_per_batch teacher_model_path soft_pseudolabels noisystudent_dropout_rate self_training_lambda "
    "self_training_threshold pseudolabel_T2 afn_penalty_weight safn_delta_r hafn_r version "
    "unlabeled_version split_scheme target_resolution resize_scale max_token_length use_wandb wandb_kwargs "
    "wandb_api_key_path"
)
SWITCHES = {
    "use_hafn": {True: ("mode", "hard"), False: ("mode", "stepwise")},
    "noisystudent_add_dropout": {False: ("dropout", "0")},
}
"""True/false flags, and the hyperparameter that each value sets."""
ALL = frozenset([*_SHARED.split(), *REFUSED, *SWITCHES])


def expanded(name: str) -> str:
    """The WILDS flag that `name` abbreviates, or else `name`. That list is closed, so this stays unambiguous."""
    matches = [flag for flag in ALL if flag.startswith(name)]
    return matches[0] if len(matches) == 1 else name


def switched(name: str, values: list[str], algorithm: str | None) -> dict[str, list[str]]:
    """A switch as the flag of the hyperparameter that it sets, if any."""
    owners = ("afn", "safn", "hafn") if name == "use_hafn" else ("noisystudent",)
    if algorithm is not None and algorithm.casefold() not in owners:
        raise UserError(f"--{name} does nothing for {algorithm}. Leave it out.")
    setting = SWITCHES[name].get(convert(" ".join(values) or True, bool, f"--{name}"))
    return {} if setting is None else {setting[0]: [setting[1]]}


def check_unused(name: str, values: list[str]) -> None:
    """Refuse one of the `REFUSED` flags, unless its value is what happens here anyway."""
    if [value.casefold() for value in values] != [ONLY_VALUE.get(name)]:
        raise UserError(f"WILDS's flag --{name} has no use here: {REFUSED[name]}. Leave it out.")
