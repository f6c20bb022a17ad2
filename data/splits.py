"""Dividing rows into train, val, id_test and test."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shiftzoo.core.arrays import Ints
from shiftzoo.core.errors import UserError, listing, suggestion, warn
from shiftzoo.core.randomness import stream
from shiftzoo.data.domainbed import domainbed_splits
from shiftzoo.data.io.column import Mask
from shiftzoo.data.settings import DataSettings

SPLITS = ("train", "val", "id_val", "ood_val", "id_test", "test", "oracle_val")
"""Every split that a dataset can have, in the order of the logs. The last has a test domain's rows, for an oracle."""
SOURCE_SPLITS = SPLITS[:4]
"""Those that may steer a model."""
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    **dict.fromkeys(["valid", "validation", "dev"], "val"),
    **dict.fromkeys(["testing", "holdout"], "test"),
}
"""What people call them."""
_NOT_FOR_DOMAINBED = (
    "--protocol domainbed splits each domain itself, so it needs data that has domains and no splits of its own. "
    "Name the --domain and the --test_domains, or leave it out."
)


def _rows_of_domains(domains: Ints, names: Sequence[str], wanted: Sequence[str] | None, flag: str) -> Mask:
    """A mask of the rows in the `wanted` domains. `domains` has each row's index into `names`."""
    if wanted and not names:
        raise UserError(f"{flag} needs --domain COLUMN, the column that names each row's domain.")
    positions = []
    for name in wanted or ():
        exact = [i for i, other in enumerate(names) if other == name]
        alike = exact or [i for i, other in enumerate(names) if other.lower() == name.lower()]
        if len(alike) != 1:
            fix = "Separate domains with spaces." if "," in name else suggestion(name, names)
            raise UserError(f"{flag}: the data has no domain '{name}'. {fix}")
        positions += alike
    return np.isin(domains, positions)


def held_out_rows(config: DataSettings, domains: Ints, names: Sequence[str]) -> tuple[Mask, Mask]:
    """Masks of the rows in the validation domains, and of those in the test domains.

    With `--train_domains`, the test domains are all that neither it nor `--val_domains` names.
    """
    if config.train_domains and config.test_domains:
        raise UserError("Training on some domains alone tests on all the others. Leave out --test_domains.")
    in_train, in_test, in_val = (
        _rows_of_domains(domains, names, getattr(config, flag), f"--{flag}")
        for flag in ("train_domains", "test_domains", "val_domains")
    )
    if config.train_domains:
        in_test = ~in_train & ~in_val
        if (in_train & in_val).any() or not in_test.any():
            raise UserError(
                "--train_domains must leave out those for validation, and one or more to test on. Name fewer."
            )
    if both := [names[domain] for domain in np.unique(domains[in_test & in_val])]:
        raise UserError(
            f"The domain {listing(both)} is in both --val_domains and --test_domains. Give it to one of them."
        )
    return in_val, in_test


def rows_by_split(split_of: NDArray[Any]) -> dict[str, Ints]:
    """The row numbers of each split that occurs, given the name of each row's split."""
    return {name: np.flatnonzero(split_of == name) for name in SPLITS if name in split_of}


def training_pool(not_held_out: Mask) -> Ints:
    """The row numbers that the mask marks, or a `UserError` if there are none."""
    if not not_held_out.any():
        raise UserError("Every domain is held out, so no rows are left to train on. Hold out fewer domains.")
    return np.flatnonzero(not_held_out)


def split_rows(
    config: DataSettings,
    domains: Ints,
    names: Sequence[str],
    classes: Ints,
    fixed_test: Mask | None = None,
    units: Ints | None = None,
) -> dict[str, Ints]:
    """Hold out the domains that `config` names, and fill the other splits at random, evenly by domain and class.

    `fixed_test` marks a dataset's official test rows, which serve unless test domains are named.
    """
    in_val, in_test = held_out_rows(config, domains, names)
    if config.tests_on_domains:
        fixed_test = None
    if config.protocol == "domainbed":
        if not names or fixed_test is not None:
            raise UserError(_NOT_FOR_DOMAINBED)
        training_pool(~in_test & ~in_val)
        return finished(config, domainbed_splits(domains, config.split_seed, in_val, in_test))
    if fixed_test is not None:
        in_test, in_val = fixed_test, in_val & ~fixed_test
    held_out = {name: np.flatnonzero(mask) for name, mask in (("val", in_val), ("test", in_test)) if mask.any()}
    shares = {}
    if config.test_share and fixed_test is None:
        shares["id_test" if config.tests_on_domains else "test"] = config.test_share
    if not config.val_domains:
        shares["val"] = config.val_share
    pool = training_pool(~in_test & ~in_val)
    drawn = random_shares(config, pool, shares, [domains, classes], units)
    return finished(config, {"val": pool[:0]} | held_out | drawn)


def declared_splits(
    config: DataSettings, declared: Sequence[str], domains: Ints, names: Sequence[str], classes: Ints
) -> dict[str, Ints]:
    """Keep the splits that the data declares, and hold out every row of the domains that `config` names.

    `declared` has the name of each row's split. Beside held-out domains, the other domains' test rows are id_test and
    their validation rows id_val. Validation rows come from the training rows if there are none, and so do test rows if
    `test_share` is set.
    """
    if config.protocol == "domainbed":
        raise UserError(_NOT_FOR_DOMAINBED)
    in_val, in_test = held_out_rows(config, domains, names)
    split_of = np.array(declared, dtype=object)
    held_out = {name: mask for name, mask in (("val", in_val), ("test", in_test)) if mask.any()}
    split_of[in_val | in_test] = None
    pool = training_pool(split_of == "train")
    for name, mask in held_out.items():
        displaced = split_of == name
        unseen = displaced & ~np.isin(domains, domains[pool])
        if unseen.any():
            others = listing(names[domain] for domain in np.unique(domains[unseen]))
            warn(
                f"Passed over {unseen.sum():,} {name} rows of {others}, which is neither trained on nor held out. "
                f"To use them, add it to --{name}_domains."
            )
        split_of[displaced], split_of[unseen], split_of[mask] = f"id_{name}", None, name
    splits = rows_by_split(split_of)

    shares, test = {}, "id_test" if config.tests_on_domains else "test"
    if test not in splits and config.test_share not in (0, DataSettings.test_share):
        shares[test] = config.test_share
    if "val" not in splits:
        shares["val"] = config.val_share
    for flag, name in (("val_share", "val"), ("test_share", test)):
        if name in splits and getattr(config, flag) != getattr(DataSettings, flag):
            warn(f"--{flag} does nothing here, since the data has its own {name} rows.")
    return finished(config, splits | random_shares(config, pool, shares, [domains, classes], None))


def random_shares(
    config: DataSettings, pool: Ints, shares: Mapping[str, float], strata: list[Ints], units: Ints | None
) -> dict[str, Ints]:
    """These shares of `pool`, and the rest as train. The rows of a unit stay together, in the stratum of its first."""
    if sum(shares.values()) >= 1:
        raise UserError("--val_share and --test_share leave no rows to train on. Lower them.")
    leaders = pool if units is None else np.sort(pool[np.unique(units[pool], return_index=True)[1]])
    # Only the pool's own rows decide its order, so held-out labels have no say in who is trained on.
    keys = [stream(config.split_seed, "split").random(len(leaders)), *(stratum[leaders] for stratum in strata[::-1])]
    splits, rest, left = {}, leaders[np.lexsort(keys)], 1.0
    for name, share in shares.items():
        splits[name], rest = every_nth(rest, share / left)
        left -= share
    splits["train"] = rest
    return splits if units is None else {name: pool[np.isin(units[pool], units[rows])] for name, rows in splits.items()}


def finished(config: DataSettings, splits: dict[str, Ints]) -> dict[str, Ints]:
    """Cut each split to `--frac`, and put splits and rows in order."""
    kept: dict[str, Ints] = {}
    for name in SPLITS:
        if name not in splits:
            continue
        rows = stream(config.split_seed, "frac", name).permutation(np.sort(splits[name]))
        kept[name] = np.sort(rows[: round(len(rows) * config.frac)])
        if len(kept[name]) == 0:
            what = "values of --keep_together" if config.keep_together else "rows"
            fix = "Raise --frac." if len(rows) else f"The training domains need at least 8 {what}."
            if len(rows) == 0 and config.time:
                fix += " A later --test_from gives them more."
            raise UserError(f"No rows are left for the {name} split. {fix}")
    return kept


def pooled_splits(splits: Mapping[str, Ints]) -> dict[str, Ints]:
    """With every row that is not a test row in train. The rows of val stay in val too."""
    pool = np.unique(np.concatenate([rows for name, rows in splits.items() if name in SOURCE_SPLITS]))
    tests = {name: rows for name, rows in splits.items() if name not in SOURCE_SPLITS}
    return {"train": pool, "val": splits["val"], **tests}


def every_nth(rows: Ints, share: float) -> tuple[Ints, Ints]:
    """Take `share` of the rows at even intervals: every run of similar rows gives its share, to within one row."""
    taken = np.diff(np.floor(np.arange(len(rows) + 1) * share + 1e-9)) > 0
    return rows[taken], rows[~taken]
