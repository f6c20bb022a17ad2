"""The ways to split a table that need one of its columns."""

import itertools

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.core.values import is_number
from shiftzoo.data.io import dates
from shiftzoo.data.io.calendars import Calendar
from shiftzoo.data.io.column import Column, Mask
from shiftzoo.data.io.numbers import share_of_numbers
from shiftzoo.data.io.table import name_key
from shiftzoo.data.settings import DataSettings
from shiftzoo.data.splits import SPLIT_NAMES, SPLITS, finished, random_shares, rows_by_split

N_PERIODS, MOST_STEPS = 4, 200
_NUMBERED: dict[float | None, str] = {0: "train", 1: "val", 2: "test"}
"""As in Waterbirds and CelebA. With only 0 and 1, either might be the training rows."""


def named_splits(column: Column) -> dict[str, Ints]:
    """The row numbers of each split that `--split_column` names, by words or by 0, 1 and 2."""
    codes, texts = column.distinct
    keys = [name_key(text).replace(" ", "_") for text in texts]
    numbers = [float(key) if is_number(key) else None for key in (key.replace(",", ".") for key in keys)]
    if set(numbers) == _NUMBERED.keys():
        warn(f"In the column '{column.name}', 0 is read as train, 1 as val and 2 as test.")
        keys = [_NUMBERED[number] for number in numbers]
    names = np.array([SPLIT_NAMES.get(key, key) for key in keys])[codes]
    column.refuse(~np.isin(names, SPLITS), "is not a split", "Use train, val, id_test or test, or all of 0, 1 and 2.")
    if "train" not in names:
        raise UserError(f"No row has 'train' in the column '{column.name}'. Check --split_column.")
    return rows_by_split(names)


def with_val(config: DataSettings, splits: dict[str, Ints], strata: list[Ints], units: Ints | None) -> dict[str, Ints]:
    """`splits` cut to `--frac`, with validation rows drawn from the training rows if there are none."""
    if "val" not in splits:
        splits = splits | random_shares(config, splits["train"], {"val": config.val_share}, strata, units)
    return finished(config, splits)


def holds_dates(column: Column) -> bool:
    """Whether most of the column's values look like dates."""
    return not column.is_typed and dates.share_of_dates(column.sample(np.arange(len(column.table))) or [""]) > 0.5


def times_of(column: Column, calendar: Calendar | None = None) -> tuple[Floats, Calendar | None]:
    """Each row's number, or its date in days; and for dates the calendar, which is `calendar` or else their own."""
    column.refuse(
        column.missing | column.infinite, "is missing, but every row needs a time", "Fill it in, or remove the row."
    )
    rows = np.arange(len(column.table))
    if holds_dates(column):
        calendar = calendar or column.calendar(rows)
        return column.dates(calendar), calendar
    if not (column.is_typed or share_of_numbers(column.sample(rows)) > 0.5):
        column.refuse(~column.missing, "is neither a date nor a number", "Write times like 2025-09-15 or 2025-09.")
    return column.numbers(), None


def split_by_time(
    config: DataSettings, column: Column, units: Ints | None
) -> tuple[dict[str, Ints], Floats, Ints, list[str]]:
    """Make the latest rows test, and those before them val, unless val is to be drawn at random.

    Returns:
        The row numbers of each split; each row's time; its period, which can serve as its domain; and their names.
    """
    own_times, calendar = times_of(column, None if config.judges_columns else Calendar())
    times, dated = own_times, calendar is not None
    if units is not None:  # a unit goes where its last row does, so that training holds nothing later than the cut
        latest = np.full(units.max() + 1, -np.inf)
        np.maximum.at(latest, units, times)
        times = latest[units]

    test_from = _cut(config.test_from, "--test_from", calendar, times, config.test_share)
    if config.protocol == "eval_fix" and dated and np.isfinite(test_from):
        test_from = _start_of_year(test_from, config.test_from)
    before = times[times < test_from]
    val_from = _cut(config.val_from, "--val_from", calendar, before, config.val_share / (1 - config.test_share))
    members = {"train": times < val_from, "val": (val_from <= times) & (times < test_from), "test": times >= test_from}
    if config.val_at_random or config.protocol == "eval_fix":
        val_from, members = test_from, {"train": times < test_from, "test": members["test"]}
    if test_from == np.inf:
        del members["test"]
    empty = [name for name, mask in members.items() if not mask.any()]
    if empty or val_from > test_from:
        raise UserError(
            f"Split by '{column.name}', no rows are left for {listing(empty or ['val'])}. It needs at least three "
            "different times, and --val_from must lie after the first and before --test_from."
        )
    if moved := np.count_nonzero(~members["train"] & (own_times < val_from)):
        warn(f"To be kept together with later ones, {moved:,} rows from before the cut are held out too.")
    periods, names = _steps(column, times, dated) if config.protocol == "eval_fix" else _periods(times, members, dated)
    if config.horizon and "test" in members:
        members["test"] &= periods < periods[members["test"]].min() + config.horizon
    return {name: np.flatnonzero(mask) for name, mask in members.items()}, own_times, periods, names


def _start_of_year(day: float, given: str | None) -> float:
    """A cut within a year would test on a period that was trained on."""
    start = float(np.datetime64(int(np.floor(day)), "D").astype("datetime64[Y]").astype("datetime64[D]").astype(int))
    if given is not None and start != day:
        raise UserError(f"Wild-Time's protocols test on whole years, and --test_from is {given}. Give the year alone.")
    return start


def _periods(times: Floats, members: dict[str, Mask], dated: bool) -> tuple[Ints, list[str]]:
    """A few stretches of the training times, and one for each later split."""
    early = np.quantile(times[members["train"]], np.arange(N_PERIODS) / N_PERIODS, method="lower")
    starts = np.unique([*early, *(times[mask].min() for mask in members.values())])
    names = [dates.period_from(start, dated) for start in starts]
    names = names if len(set(names)) == len(names) else [f"{name} ({i + 1})" for i, name in enumerate(names)]
    return np.searchsorted(starts, times, "right") - 1, names


def _steps(column: Column, times: Floats, dated: bool) -> tuple[Ints, list[str]]:
    """Wild-Time's periods: each number, or each calendar year."""
    if dated:
        times = np.floor(times).astype("datetime64[D]").astype("datetime64[Y]").astype(np.float64) + 1970
    steps, periods = np.unique(times, return_inverse=True)
    if len(steps) > MOST_STEPS:
        raise UserError(
            f"Wild-Time's protocols take each value of '{column.name}' as a period, and it has {len(steps):,}. The "
            f"limit is {MOST_STEPS}: give --time a column of years, months or the like."
        )
    return periods, [np.format_float_positional(step, trim="-") for step in steps]


def _cut(given: str | None, flag: str, calendar: Calendar | None, times: Floats, share: float) -> float:
    if given is None:
        distinct = np.unique(times)
        if share == 0 or len(distinct) < 2:
            return np.inf
        return float(max(np.quantile(times, 1 - share, method="higher"), distinct[1]))
    dated = calendar is not None
    parts = dates.parse(f"{given}-01" if dated and len(given) == 4 else given)
    try:
        value = float(dates.to_days([parts], None, calendar)[0] if calendar else given)
    except ValueError:
        value = np.nan
    if not np.isfinite(value) or (dated and parts and "first" in parts):
        raise UserError(f"{flag} must be {'a date such as 2025-09-15' if dated else 'a number'}, but got '{given}'.")
    return value


def check_units(column: Column, units: Ints, splits: dict[str, Ints]) -> None:
    """Refuse splits that part the rows of a unit. `units` has each row's code in the `--keep_together` column."""
    for first, second in itertools.combinations(splits, 2):
        clashes, rows = np.zeros(len(units), dtype=np.bool_), splits[second]
        clashes[rows] = np.isin(units[rows], units[splits[first]])
        fix = "Held-out domains and --split_column are never overruled: move or remove those rows."
        column.refuse(clashes, f"has rows in both {first} and {second}, so it cannot be kept together", fix)
