"""What `--weight` does not reach. Batches are drawn by the weights, so that is only what reads whole splits."""

from shiftzoo.algorithms.base.recipe import Recipe
from shiftzoo.core.errors import UserError, warn

_PARTLY = dict.fromkeys(["EIIL", "EM", "XRM"], "infers its groups") | {"SWAD": "chooses the steps to average"}


def check_weights(recipe: Recipe) -> None:
    """Refuse a method that would fit its model to unweighted rows, and warn of one that only decides by them."""
    for layer in recipe.layers():
        name = layer.kind.name
        if name == "AFR":
            raise UserError("AFR fits its classifier with weights of its own, and would ignore --weight. Use JTT.")
        if name == "DFR" and layer.hparams.get("solver") == "exact":
            raise UserError("DFR's exact solver would ignore --weight. Use --hparams solver=steps.")
        if name in _PARTLY:
            warn(f"{name} trains by --weight, but {_PARTLY[name]} with all rows counting alike.")
