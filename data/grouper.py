"""Groups: the combinations of the values of some metadata fields."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

import numpy as np

from shiftzoo.core.arrays import Ints, as_array
from shiftzoo.core.errors import UserError, listing, suggestion

Codes = TypeVar("Codes")
MAX_GROUPS = 20_000


class Grouper:
    """Numbers every combination of `groupby_fields`, the first field varying fastest, as WILDS does.

    `fields` names the columns of the metadata, in order, and the values of each.
    """

    def __init__(self, fields: Mapping[str, Sequence[str]], groupby_fields: Sequence[str]) -> None:
        for field in groupby_fields:
            if field not in fields:
                raise UserError(f"--groupby_fields: the data has no field '{field}'. {suggestion(field, fields)}")
        if len(set(groupby_fields)) < len(groupby_fields):
            raise UserError(f"--groupby_fields names a field twice: {listing(groupby_fields)}. Keep one.")
        self.groupby_fields = list(groupby_fields)
        self._values = [list(fields[field]) for field in groupby_fields]
        self._columns = [list(fields).index(field) for field in groupby_fields]
        self.n_groups = math.prod(map(len, self._values))
        if self.n_groups > MAX_GROUPS:
            raise UserError(
                f"The fields {listing(groupby_fields)} form {self.n_groups:,} groups, and the limit is {MAX_GROUPS:,}. "
                "Group by fewer fields, or put a continuous column into bands first."
            )

    @overload
    def metadata_to_group(self, metadata: Codes, return_counts: Literal[False] = False) -> Codes: ...
    @overload
    def metadata_to_group(self, metadata: Codes, return_counts: Literal[True]) -> tuple[Codes, Codes]: ...
    def metadata_to_group(self, metadata: Any, return_counts: bool = False) -> Any:
        """Each row's group index, from an array or a tensor of rows x fields.

        With `return_counts` it also gives a tensor's number of rows in each group, as floats, like WILDS.
        """
        if not self._columns:
            g = metadata[:, :0].sum(1)
        else:
            g, stride = metadata[:, self._columns[0]], len(self._values[0])
            for column, values in zip(self._columns[1:], self._values[1:], strict=True):
                g = g + stride * metadata[:, column]
                stride *= len(values)
        return (g, g.bincount(minlength=self.n_groups).float()) if return_counts else g

    def counts(self, metadata: Any) -> Ints:
        """The number of rows in each of the `n_groups` groups, from an array or a tensor on the CPU."""
        return np.bincount(as_array(self.metadata_to_group(metadata)), minlength=self.n_groups)

    def values_of(self, group: int) -> dict[str, str]:
        """A group's value of each field: `{"hospital": "va", "y": "1"}`."""
        found = {}
        for field, values in zip(self.groupby_fields, self._values, strict=True):
            group, position = divmod(group, len(values))
            found[field] = values[position]
        return found

    def group_str(self, group: int) -> str:
        """A group's name for people: `hospital = va, y = 1`."""
        return ", ".join(f"{field} = {value}" for field, value in self.values_of(group).items()) or "all rows"

    def group_field_str(self, group: int) -> str:
        """A group's name as WILDS writes it in a CSV header: `y:1_hospital:va`."""
        name = "_".join(f"{field}:{value}" for field, value in reversed(self.values_of(group).items()))
        return name.replace(" ", "") or "rows:all"

    def column_names(self) -> list[str]:
        """Each group's `group_field_str`. Names that would coincide end in `#` and the index."""
        names = [self.group_field_str(group) for group in range(self.n_groups)]
        uses = Counter(names)
        return [name if uses[name] == 1 and "#" not in name else f"{name}#{group}" for group, name in enumerate(names)]
