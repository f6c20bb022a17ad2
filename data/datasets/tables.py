"""A table becomes a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.dataset import LABEL, UNKNOWN, Dataset, Rows, TargetScale
from shiftzoo.data.datasets import table_splits
from shiftzoo.data.datasets.units import Units, find_units, warn_of_shared_units
from shiftzoo.data.encoding import imputing
from shiftzoo.data.encoding.earlier import stored_columns
from shiftzoo.data.encoding.inputs import NO_INPUTS, fit_inputs, read_inputs
from shiftzoo.data.encoding.labels import read_labels
from shiftzoo.data.encoding.measurements import Numbers
from shiftzoo.data.encoding.odd_values import OddValueCounts
from shiftzoo.data.encoding.suspects import find_giveaways, giveaway_warning
from shiftzoo.data.encoding.target import read_target, rows_with_target
from shiftzoo.data.encoding.typed import TypedColumns
from shiftzoo.data.encoding.weights import read_weights
from shiftzoo.data.io.column import Column, Mask
from shiftzoo.data.io.files import read_table, table_files
from shiftzoo.data.io.numbers import share_of_numbers
from shiftzoo.data.io.partitions import common_root, is_partition, partition_values, with_partition
from shiftzoo.data.io.table import Table, match
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import held_out_rows, pooled_splits, split_rows, training_pool

FILE, PERIOD = "file", "period"
"""The names of the domain when it is each row's file, or its stretch of time."""
_ROLES = ("domain", "split_column", "time", "keep_together", "weight")
_ONLY_IDS = "No column is left as an input, besides the ids {}. Add others, or name one of those in --not_ids."
_ACTS_ONLY_WITH = {"test_from": "time", "val_from": "time", "val_at_random": "time", "domain_bands": "domain"}


def file_dataset(config: DataSettings) -> Dataset:
    """The table files that `config` names, as one dataset."""
    table, settings = read_files(config)
    dataset = table_dataset(replace(config, **settings), table)
    return replace(dataset, settings=settings)


def read_files(config: DataSettings) -> tuple[Table, dict[str, Any]]:
    """Their rows, and the settings that follow from them. Without `--domain`, each of several files is a domain."""
    more = (table_files(name) if is_partition(Path(name)) else [Path(name)] for name in config.more_files)
    paths = [*table_files(config.dataset), *(path for some in more for path in some)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError(f"--dataset names a file twice: {listing(paths)}. Keep one.")
    root = common_root([config.dataset, *config.more_files])
    partitions = [{} if config.by_first_rules else partition_values(path, root) for path in paths]
    tables = [
        with_partition(read_table(path, config), partition) for path, partition in zip(paths, partitions, strict=True)
    ]
    table = Table.stacked(tables)
    by_file = FILE if match(FILE, table.names) is None else f"source {FILE}"
    # The files of a partitioned table are its writer's own affair, and may have any names.
    if len(paths) > 1 and (config.domain == by_file or (config.domain is None and not any(partitions))):
        stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
        stems = stems if len(set(stems)) == len(stems) else [f"{path.parent.name}/{path.name}" for path in paths]
        table.put(by_file, np.repeat(stems, [len(part) for part in tables]))
        return table, {"domain": by_file}
    return table, {}


def table_dataset(
    config: DataSettings, table: Table, inputs: Rows | None = None, kinds: Mapping[str, str] | None = None
) -> Dataset:
    """Split and encode the user's table, which is emptied to free its memory.

    It predicts `--target` or `--labels`, and the cells are domain x class. Every column with no other role is an input,
    unless `inputs` has ready ones for the table's rows. `kinds` settles how some columns are encoded.
    """
    if config.labels and config.target is not None:
        raise UserError("--target and --labels both say what to predict. Keep one.")
    if config.target:
        targets = [table.find(config.target, "--target")]
    elif config.labels:
        targets = [table.find(name, "--labels") for name in config.labels]
    else:
        raise UserError(f"Say which column to predict with --target. The data has: {listing(table.names)}.")
    if config.skip_missing_targets:
        kept, n_rows = rows_with_target(config, table, targets), len(table)
        if len(kept) < n_rows:
            table.keep_rows(kept)
            return _with_row_ids(_dataset(config, table, targets, inputs and inputs.take(kept), kinds), kept, n_rows)
    return _dataset(config, table, targets, inputs, kinds)


def benchmark_dataset(
    config: DataSettings, table: Table, target: str, categorical: Sequence[str] = (), fixed_test: Mask | None = None
) -> Dataset:
    """Like `table_dataset`, for a table whose columns are known, so that no ids or codes for gaps are looked for.

    `categorical` has more columns for the flag of that name, and `fixed_test` marks the official test rows.
    """
    present = [name for name in categorical if name in table.names]
    config = replace(config, is_benchmark=True, categorical=present + config.categorical)
    return _dataset(config, table, [table.find(target, "--target")], fixed_test=fixed_test)


def _with_row_ids(dataset: Dataset, ids: Ints, n_rows: int) -> Dataset:
    """A dataset of some of a table's `n_rows` rows, numbered by their positions `ids` in the whole."""
    dataset = dataset.with_rows(lambda rows: replace(rows, ids=ids[rows.ids]))

    def spread(values: Any, gap: float) -> Any:
        if values is None:
            return None
        by_id = np.full(n_rows, gap)
        by_id[ids] = values
        return by_id

    scale = dataset.target_scale
    return replace(
        dataset,
        target_scale=scale and replace(scale, values=spread(scale.values, np.nan)),
        units=spread(dataset.units, -1),
        weights=spread(dataset.weights, 0.0),
        times=spread(dataset.times, np.nan),
    )


def _dataset(
    config: DataSettings,
    table: Table,
    targets: list[str],
    inputs: Rows | None = None,
    kinds: Mapping[str, str] | None = None,
    fixed_test: Mask | None = None,
) -> Dataset:
    """In turn: the groups, the targets, any ids and subjects, the splits, and the inputs' encoding."""
    if config.by_first_rules:
        table.count_durations(table.names)
    labels = targets if config.labels else []

    def named(flag: str, name: str) -> str:
        found = table.find(name, f"--{flag}")
        if found in targets:
            fix = "In groups, the label is called y." if flag in ("groupby_fields", "report_by") else "Choose another."
            raise UserError(f"--{flag} names the target column, '{found}'. {fix}")
        return found

    roles = {role: Column(table, named(role, getattr(config, role))) for role in _ROLES if getattr(config, role)}
    _refuse_conflicts(config, fixed_test is not None)
    codes: dict[str, Ints] = {}
    fields: dict[str, list[str]] = {}
    if config.domain:
        codes[config.domain], fields[config.domain] = _groups(config, roles["domain"], config.domain_bands)
    units = _groups(config, roles["keep_together"], is_unit=True)[0] if config.keep_together else None

    splits, times, is_dated = None, None, bool(config.time) and table_splits.holds_dates(roles["time"])
    if config.time:
        splits, times, periods, period_names = table_splits.split_by_time(config, roles["time"], units)
        if not config.domain:
            codes[PERIOD], fields[PERIOD] = periods, period_names
    elif config.split_column:
        splits = table_splits.named_splits(roles["split_column"])
    domain_fields = list(fields)
    domains, domain_names = next(iter(codes.values()), np.zeros(len(table), np.int64)), next(iter(fields.values()), [])

    groupings = [item.split(",") if match(item, table.names) is None else [item] for item in config.report_by]
    reported = [name for grouping in groupings for name in grouping]
    for flag, wanted in (("groupby_fields", config.groupby_fields or []), ("report_by", reported)):
        if LABEL in wanted and LABEL in table.names and LABEL not in targets:
            warn(f"In --{flag}, y means the target, not the column called y. To group by that column, rename it.")
        for name in wanted:
            if name not in (LABEL, *fields):
                codes[name], fields[name] = _groups(config, Column(table, named(flag, name)))

    _, in_test = held_out_rows(config, domains, domain_names)
    visible = splits["train"] if splits else training_pool(~in_test)
    values, classes = (
        (read_labels(table, labels), []) if labels else read_target(config, Column(table, targets[0]), visible)
    )
    if classes:
        values = codes[LABEL] = values.astype(np.int64)
        fields[LABEL] = classes
    elif LABEL in reported:
        raise UserError("--report_by names y, but this target has no classes. Leave y out.")

    with_role = [*targets, *(column.name for column in roles.values())]
    dropped = {named("drop", name) for name in config.drop}
    declared = {named("categorical", name): "category" for name in config.categorical}
    declared |= {named("text", name): "text" for name in config.text} | dict(kinds or {})
    if config.image:
        declared[named("image", config.image)] = "image"
    names = _input_names(table, {*with_role, *dropped}) if inputs is None else []
    found = Units()
    if inputs is None and config.judges_columns:
        exempt = {*declared, *with_role, *(named("not_ids", name) for name in config.not_ids), *_lent(config, table)}
        exempt |= {table.find(name, "--report_by") for name in fields if match(name, table.names)}
        found = find_units(table, names, dropped, exempt, targets, visible, are_given=units is not None)
        names = [name for name in names if name not in found.id_columns]
        units = found.codes if units is None else units

    strata = codes.get(LABEL, np.zeros_like(domains))
    if splits is None:
        splits = split_rows(config, domains, domain_names, strata, fixed_test, units)
    else:
        splits = table_splits.with_val(config, splits, [periods] if config.time else [domains, strata], units)
    if config.keep_together and units is not None:
        table_splits.check_units(roles["keep_together"], units, splits)
    if config.fold is not None:
        splits = pooled_splits(splits)  # here already, so that the encoding is fitted to all of these rows
    warn_of_shared_units(found, {name: rows for name, rows in splits.items() if config.fold is None or name != "val"})
    weights = read_weights(roles["weight"], splits) if config.weight else None

    fitted, train = [], splits["train"]
    giveaways: list[str] = []
    if inputs is None:
        time = roles["time"].name if is_dated else None
        if time and (time in dropped or with_role.count(time) > 1):
            time = None
        if not names and not time:
            raise UserError(_ONLY_IDS.format(listing(found.id_columns)) if found.id_columns else NO_INPUTS)
        fitted = fit_inputs(config, table, names, declared, train, time)
        for column in values.T if labels else [values]:
            known = train[column[train] != UNKNOWN] if labels else train
            giveaways += [name for name in find_giveaways(table, fitted, known, column, units) if name not in giveaways]
    if giveaways:
        warn(giveaway_warning(giveaways))
    for k, name in enumerate(labels):
        if len(set(values[train, k]) - {UNKNOWN}) < 2:
            warn(f"The training rows do not have both answers for the label '{name}', so the model cannot learn it.")
    if config.impute == "em" and not any(isinstance(column, Numbers) for column in fitted):
        raise UserError("--impute em fills in numbers, and no input column holds any. Leave it out.")
    if inputs is None:
        odd = OddValueCounts(fitted)
        inputs = Rows.of_inputs(np.arange(len(table)), read_inputs(config, table, fitted, odd))
        odd.warn(unlike_training=config.pretrained_model_path is not None)
    table.clear()  # its text takes more memory than the inputs
    if config.impute == "em" and isinstance(inputs.store, TypedColumns) and not fitted[0].imputing:
        dense = np.concatenate([dense for dense, _ in inputs.store.pieces(train, fill_gaps=False)])
        fitted[0] = replace(fitted[0], imputing=imputing.fit(dense, fitted))

    scale = None if classes or labels else TargetScale.fit(values.astype(np.float64), train)
    cell_fields, *more = groupings or [[*domain_fields, LABEL] if classes else domain_fields]
    return Dataset.from_rows(
        inputs.x,
        values if scale is None else scale.normalized(),
        np.array(list(codes.values()), dtype=np.int64).reshape(len(codes), len(inputs)).T,
        splits,
        store=inputs.store,
        fields=fields,
        domain_fields=domain_fields,
        cell_fields=cell_fields,
        more_groupings=more,
        units=units,
        unit_column=config.keep_together or found.column,
        id_columns=found.id_columns,
        giveaways=giveaways,
        weights=weights,
        times=times,
        times_are_dates=is_dated,
        target_scale=scale,
        preprocessing=fitted,
        label_names=labels or None,
    )


def _refuse_conflicts(config: DataSettings, has_fixed_test: bool) -> None:
    if config.domain == LABEL:
        raise UserError("The domain column cannot be called y, which is the label's name in the logs. Rename it.")
    if config.val_at_random and config.val_from:
        raise UserError("--val_at_random and --val_from both choose the validation rows. Keep one.")
    ways = [f"--{name}" for name in ("time", "split_column") if getattr(config, name)]
    if ways and (config.tests_on_domains or config.val_domains or has_fixed_test or len(ways) > 1):
        raise UserError(f"{ways[0]} decides the splits, and so do other settings of this run. Choose one way to split.")
    for name, needed in _ACTS_ONLY_WITH.items():
        if getattr(config, name) and not getattr(config, needed):
            raise UserError(f"--{name} acts only with --{needed}. Add that, or leave it out.")


def _lent(config: DataSettings, table: Table) -> set[str]:
    """The table's columns that the weights of `--pretrained_model_path` take."""
    columns = stored_columns(config.pretrained_model_path) if config.pretrained_model_path else []
    return {match(fitted.column, table.names) or fitted.column for fitted in columns}


def _input_names(table: Table, used: set[str]) -> list[str]:
    names = [name for name in table.names if name not in used]
    if table.names[0] in {"unnamed 1", "Unnamed: 0"} - used:
        warn("The first column has no name, so it is taken for a row index and is not an input. To use it, name it.")
        return names[1:]
    return names


def _groups(
    config: DataSettings, column: Column, n_bands: int | None = None, is_unit: bool = False
) -> tuple[Ints, list[str]]:
    empty = column.missing if n_bands or column.is_typed else column.empty
    needed = "a value" if is_unit else "a group"
    column.refuse(empty, f"is empty, but every row needs {needed}", "Fill it in, or remove the row.")
    if n_bands:
        values = column.numbers()
        starts = np.unique(np.quantile(values, np.arange(n_bands) / n_bands, method="lower"))
        return np.searchsorted(starts, values, "right") - 1, [f"from {start:.12g}" for start in starts]
    codes, names = column.levels(config.match_case or is_unit)
    fractions = len(names) > 20 and share_of_numbers(names) > 0.9 and any("." in name or "," in name for name in names)
    if not is_unit and (fractions or len(names) > max(50, len(codes) / 2)):
        raise UserError(
            f"Column '{column.name}' has {len(names):,} different values in {len(codes):,} rows, so it does not form "
            "groups. To cut a measurement into domains, add --domain_bands 4; for dates use --time, and for the "
            "ids of people --keep_together."
        )
    return codes, names
