"""Taking a network's first weights from another run, whose classes or target may differ from this one's.

Outputs are matched by the names of the classes or labels, and a new class starts from random weights. A numeric target
of the same name is at first predicted as that run predicted it, though a Gaussian's `std` follows the new spread.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from shiftzoo.config import Config
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.tensors import as_tensors, load_weights
from shiftzoo.data.column_encoding import are_tabular
from shiftzoo.data.dataset import LABEL, Dataset
from shiftzoo.data.encoding.earlier import stored_columns
from shiftzoo.data.io.spelling import folded
from shiftzoo.models.networks import Model, OneLogit
from shiftzoo.predictors.schema import Schema
from shiftzoo.runs.checkpoint import load_checkpoint
from shiftzoo.runs.folder import RunFolder
from shiftzoo.training.inputs import folder_of_weights

Weights = dict[str, Tensor]


class Transfer:
    """Loads weights into the networks of a run on `dataset`. It keeps none of the dataset's rows."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        scale = dataset.target_scale
        self._config, self._columns, self._frozen = config, dataset.preprocessing, as_tensors(dataset.frozen)
        self._outputs = dataset.label_names or dataset.fields.get(LABEL)
        self._scale = None if scale is None else (scale.mean, scale.std)

    def load(self, model: Model, location: str, featurizer_only: bool) -> None:
        """`location` is a run's folder or a checkpoint. Each output of `model` gets the meaning that it has here."""
        path, folder = Path(location).expanduser(), folder_of_weights(location)
        path = folder.best if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"There is no {path} to take weights from. Give a run's folder or one of its checkpoints.")
        state = load_checkpoint(path)
        weights = as_tensors(_under("model.", state.get("algorithm", state)))
        if not weights:
            raise UserError(f"{path} holds no network's weights. Give the folder of a run that trained a network.")
        if not self._config.by_first_rules:
            self._check_columns(path)
            if folder.schema.is_file():
                schema = load_checkpoint(folder.schema)
                weights = self._for_our_features(model, weights, as_tensors(schema["frozen"]))
                weights = weights if featurizer_only else self._for_our_outputs(model, weights, schema, path)
            elif not featurizer_only:
                warn(f"{path} is not in a completed run's folder, so its outputs are taken to mean what this run's do.")
        if featurizer_only:
            load_weights(model.featurizer, _under("featurizer.", weights), path)
        else:
            load_weights(model, weights, path)

    def _check_columns(self, path: Path) -> None:
        if not are_tabular(self._columns):
            return
        ours = [replace(fitted, imputing=None) for fitted in self._columns]
        if ours != [replace(fitted, imputing=None) for fitted in stored_columns(str(path))]:
            warn(
                f"The weights in {path} do not bring this table's encoding, so they may meet other units. "
                "A run's preprocessing comes with its weights if --pretrained_model_path names the run's folder."
            )

    def _for_our_features(self, model: Model, weights: Weights, theirs: Weights | None) -> Weights:
        """With a first layer that gives the same results, although frozen features are standardized by other rows."""
        ours = self._frozen
        if ours is None or theirs is None:
            return weights
        layer = next(name for name, module in model.named_modules() if isinstance(module, nn.Linear))
        weight, bias = weights.get(f"{layer}.weight"), weights.get(f"{layer}.bias")
        if weight is None or bias is None or ours["mean"].shape != theirs["mean"].shape:
            return weights  # loading refuses them
        shift, ratio = (ours["mean"] - theirs["mean"]) / theirs["scale"], ours["scale"] / theirs["scale"]
        return weights | {f"{layer}.weight": weight * ratio, f"{layer}.bias": bias + weight @ shift.to(weight.dtype)}

    def _for_our_outputs(self, model: Model, weights: Weights, schema: Schema, path: Path) -> Weights:
        if self._scale is not None and schema["target"]:
            return self._rescaled(model, weights, schema["target"], path)
        if self._scale is None and not schema["target"] and self._outputs:
            theirs = schema.get("label_names") or schema["fields"][LABEL]
            return _reordered(model, weights, theirs, self._outputs, path)
        return weights

    def _rescaled(self, model: Model, weights: Weights, scale: list[float], path: Path) -> Weights:
        """With a last layer that predicts the same values, although the target is standardized by other rows."""
        assert self._scale is not None
        (old_mean, old_std), (mean, std) = scale, self._scale
        record, counts = RunFolder(path.parent).stored_config() or {}, self._config.loss_function == "poisson"
        if (old_mean, old_std) == (mean, std):
            return weights
        same_target = folded(str(record.get("target"))) == folded(str(self._config.target))
        same_link = counts == (record.get("loss_function") == "poisson")
        if not (same_target and same_link and _is_linear(model, weights) and "classifier.bias" in weights):
            warn(
                f"{path} was trained for another target or loss, or does not end in a linear layer, so its "
                "predictions start out shifted to this target's mean and spread."
            )
            return weights
        weight, bias = weights["classifier.weight"].clone(), weights["classifier.bias"].clone()
        if counts:
            bias[0] += math.log(old_mean / mean)
        else:
            weight[0], bias[0] = weight[0] * old_std / std, (bias[0] * old_std + old_mean - mean) / std
        return weights | {"classifier.weight": weight, "classifier.bias": bias}


def _under(prefix: str, weights: Weights) -> Weights:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _reordered(model: Model, weights: Weights, theirs: Sequence[str], ours: Sequence[str], path: Path) -> Weights:
    """With the last layer's rows matched by the names of the classes or labels. A new one keeps its random row."""
    index = {folded(name): i for i, name in enumerate(theirs)}
    exact = {name: i for i, name in enumerate(theirs)}
    sources = {i: exact.get(name, index[folded(name)]) for i, name in enumerate(ours) if folded(name) in index}
    if len(theirs) == len(ours) and list(sources.values()) == list(range(len(ours))):
        return weights
    if isinstance(model.classifier, OneLogit) and len(theirs) == 2 and sources:
        sign = 1 if all(new == old for new, old in sources.items()) else -1
        return {key: sign * value if key.startswith("classifier.") else value for key, value in weights.items()}
    if not sources or not _is_linear(model, weights) or len(weights["classifier.weight"]) != len(theirs):
        if len(theirs) == len(ours):  # otherwise loading refuses them
            warn(f"The outputs {listing(theirs, 5)} of {path} are taken for {listing(ours, 5)}, in that order.")
        return weights
    if new := [name for i, name in enumerate(ours) if i not in sources]:
        warn(f"{path} has no output for {listing(new, 5)}, which start from random weights.")
    head = {f"classifier.{key}": value.clone() for key, value in model.classifier.state_dict().items()}
    for key in head.keys() & weights.keys():
        head[key][list(sources)] = weights[key][list(sources.values())].to(head[key].dtype)
    return weights | head


def _is_linear(model: Model, weights: Weights) -> bool:
    """Whether both networks end in a linear layer on as many features."""
    stored = weights.get("classifier.weight")
    return isinstance(model.classifier, nn.Linear) and stored is not None and stored.shape[1:] == (model.d_features,)
