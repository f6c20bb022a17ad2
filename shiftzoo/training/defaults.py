"""The defaults of a run. Later wins: the algorithm's, the model's, the dataset's."""

from shiftzoo.algorithms.base.registry import BESIDE_BUILT_IN
from shiftzoo.algorithms.composition.combination import flat_hparams, recipe_of
from shiftzoo.config import SETTINGS, Config
from shiftzoo.core import hparams
from shiftzoo.core.model_names import origin
from shiftzoo.core.settings import RULES_VERSION
from shiftzoo.data.datasets.catalog import find_dataset
from shiftzoo.models.catalog import model_defaults, model_name
from shiftzoo.runs.settings import Settings


def defaults_for(given: Settings) -> Settings:
    """The defaults that go with the settings `given`.

    A default that belongs to another, such as `model_kwargs` to `model`, is left out if the user has replaced that one.
    """
    protocol, featurizer = given.get("protocol"), given.get("featurizer")
    freezes = given.get("freeze_featurizer", False)
    of_methods = Config(protocol=protocol, rules_version=given.get("rules_version", RULES_VERSION)).method_protocol
    recipe = recipe_of(given).under(of_methods)
    frozen = freezes or bool(featurizer)
    entry = find_dataset(given.get("dataset", Config.dataset), bool(given.get("target") or given.get("labels")))
    own = dict(entry.defaults)
    if featurizer:  # a dataset's own model reads images or text
        own = {name: value for name, value in own.items() if name not in ("model", "model_kwargs")}
    if protocol in ("domainbed", "subpopbench"):
        own.pop("val_metric", None)
        if own.get("model") == "resnet50" or (own.get("model") == "cnn" and "folder_levels" in entry.accepts):
            own["model"] = "resnet50.tv_in1k"  # torchvision's first weights, as in the published tables
    elif protocol:
        own = {name: value for name, value in own.items() if name != "domain"} | {"val_share": 0.1}
    if "model" in own:
        own["model"] = model_name(own["model"])
    for name in ("model", "optimizer", "scheduler"):
        if given.get(name, own.get(name)) != own.get(name):
            own.pop(f"{name}_kwargs", None)
    model = given.get("model", own.get("model", Config.model))
    if frozen:  # a dataset's settings for training are those of its whole network
        of_training = "optimization", "batches"
        own = {name: value for name, value in own.items() if SETTINGS[name].metadata["section"] not in of_training}
        own["model_kwargs"] = {
            name: value for name, value in own.get("model_kwargs", {}).items() if name != "pretrained"
        }
    defaults = recipe.defaults() | model_defaults(model, freezes, "lora_rank" in given.get("model_kwargs", {})) | own
    is_small = frozen or origin(model) == "built-in"
    defaults["hparam_defaults"] = "small" if is_small and not of_methods else "published"

    by_domains = recipe.needs().groups == "domains" and "groupby_fields" not in given
    if (defaults | given).get("train_loader") != "group" or not by_domains:
        defaults.pop("n_groups_per_batch", None)
    if origin(featurizer or model) != "hub":
        defaults.pop("max_token_length", None)
    if given.get("time") or given.get("split_column") or given.get("train_domains"):
        defaults.pop("test_domains", None)
    if given.get("n_steps") is not None:
        defaults["n_epochs"] = None
    if given.get("eval_splits"):
        defaults["evaluate_all_splits"] = False
    tuned_by_wilds = given.get("algorithm", "").removesuffix(BESIDE_BUILT_IN) in ("IRM", "deepCORAL", "DANN")
    if of_methods:
        defaults["hparams"] = defaults.get("hparams", {}) | flat_hparams(recipe, given.get("algorithm", "ERM"))
    elif tuned_by_wilds and not frozen:
        names = hparams.spellings(recipe.core.kind)
        defaults["hparams"] = {names[flag]: value for flag, value in entry.hparams.items() if flag in names}
    return defaults
