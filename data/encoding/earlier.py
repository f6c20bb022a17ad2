"""The encoding of an earlier run: the one that is resumed or evaluated, or the one that lends its weights."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.column_encoding import Encoding, are_tabular
from shiftzoo.data.encoding.features import from_records
from shiftzoo.data.encoding.measurements import Season
from shiftzoo.data.io.table import match
from shiftzoo.data.settings import DataSettings


def earlier_columns(
    config: DataSettings, names: Sequence[str], time: str | None, given: Mapping[str, str]
) -> list[Encoding] | None:
    """The fitted columns to use for the inputs `names`, or None if they are to be fitted anew.

    `time` is the column of `--time`, and `given` has the kinds that flags ask for.
    """
    record = config.supplied.record or {}
    if "preprocessing" in record:
        columns = from_records(record["preprocessing"])
        if not are_tabular(columns):
            return None
        lacking, extra = _differences(columns, names, time)
        if odd := lacking + ([] if config.pretrained_model_path else extra):
            raise UserError(
                f"The data differs from what the run was trained on, in the columns {listing(odd)}. "
                "Restore that data, or choose another --log_dir for a new run."
            )
        return columns
    source = config.pretrained_model_path
    columns = [] if source is None or config.by_first_rules else stored_columns(source)
    if not are_tabular(columns):
        return None
    lacking, extra = _differences(columns, names, time)
    if lacking:
        raise UserError(
            f"The weights in {source} take the columns {listing(lacking)}, which are not among this table's inputs. "
            "Give them under those names and in no other role, or leave out --pretrained_model_path."
        )
    kinds = {fitted.column: fitted.kind for fitted in columns}
    if clashes := [name for name, kind in kinds.items() if given.get(match(name, given) or "", kind) != kind]:
        raise UserError(
            f"The weights in {source} read {listing(clashes)} in another way than --categorical or --text asks. "
            "Leave that out, or --pretrained_model_path."
        )
    if extra:
        warn(f"The weights in {source} were trained without these columns, so they are not inputs: {listing(extra)}.")
    return columns


def stored_columns(location: str) -> list[Encoding]:
    """The fitted columns of the run whose folder or checkpoint this is. There are none if there is no run."""
    path = Path(location).expanduser()
    file = (path if path.is_dir() else path.parent) / "config.json"
    if not file.is_file():
        return []
    try:
        return from_records(json.loads(file.read_bytes()).get("preprocessing", []))
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        raise UserError(f"{file} is damaged, so the weights' preprocessing is unknown. Restore it.") from None


def _differences(columns: list[Encoding], names: Sequence[str], time: str | None) -> tuple[list[str], list[str]]:
    """The fitted columns that are not among the inputs, and the inputs that were not fitted."""
    offered = {*names, time} if time else set(names)
    found = [match(fitted.column, offered) for fitted in columns]
    lacking = [
        fitted.column
        for fitted, name in zip(columns, found, strict=True)
        if name is None or (name == time and not isinstance(fitted, Season))
    ]
    return lacking, sorted(set(names) - set(found))
