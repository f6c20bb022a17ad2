"""`Encoding`: how one column becomes a model's inputs. Its kinds are in data/encoding/, but for the two simplest."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

Record = dict[str, Any]
"""An encoding as a run stores it: its `kind`, and its fields."""


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """What was fitted to a column's training rows. A field that a stored run lacks has its default."""

    kind: ClassVar[str]
    is_tabular: ClassVar[bool] = True
    """Whether the column becomes numbers, and does not go to a network for images or text."""

    column: str
    unit: str | None = None
    """`seconds` for a column of durations."""
    habit: str | None = None
    """The decimal mark or date order of the training file."""
    imputing: dict[str, Any] | None = None
    """With `--impute em`, the first column holds the mixture of all."""

    @cached_property
    def input_names(self) -> list[str]:
        """A name for each of the column's inputs, such as `ward = east`."""
        return []

    @property
    def n_inputs(self) -> int:
        """How many inputs the column becomes."""
        return len(self.input_names)

    @property
    def is_sparse(self) -> bool:
        """Whether its inputs are kept in a sparse matrix until a batch is made."""
        return False

    def record(self) -> Record:
        """Its stored form."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"kind": self.kind} | {name: value for name, value in values.items() if value is not None}


def are_tabular(columns: Sequence[Encoding]) -> bool:
    """Whether there are `columns`, and they become numbers. Images or tokens never stand beside other kinds."""
    return bool(columns) and columns[0].is_tabular


@dataclass(frozen=True, kw_only=True)
class ImageColumn(Encoding):
    """The paths of images."""

    kind = "image"
    is_tabular = False

    column: str = "file"
    bands: int | None = None
    """The commonest number among the training images."""
    extent: list[float] | None = None
    """The least and the greatest value of the training images that have more than 8 bits."""
    levels: list[str] | None = None
    """For a folder of images, what each of its levels names."""


class TokenColumn(Encoding):
    """Text for a pretrained model's tokenizer."""

    kind = "tokens"
    is_tabular = False
