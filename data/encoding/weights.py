"""`--weight`: how much each row counts.

A network's batches are drawn in proportion to the weights, and a group's or class's size is its weight. Unlabeled rows
count alike. AFR and DFR's exact solver refuse weights. EIIL, EM and XRM infer their groups without them, SWAD picks its
steps without them, and each warns of that.
"""

from collections.abc import Mapping

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError
from shiftzoo.data.io.column import Column


def read_weights(column: Column, splits: Mapping[str, Ints]) -> Floats:
    """The numbers in `column`. None may be missing or negative, and each of the `splits` needs one above 0."""
    column.refuse(column.missing | column.infinite, "is no weight", "Give every row a finite one, or remove the row.")
    weights = column.numbers()
    column.refuse(weights < 0, "is a negative weight", "Give 0 for a row that is not to count.")
    for name, rows in splits.items():
        if not weights[rows].any():
            raise UserError(
                f"Every row of the {name} split has 0 in '{column.name}'. Check --weight, or split otherwise."
            )
    return weights
