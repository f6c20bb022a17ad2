"""Dividing rows into train, val, id_test and test."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shiftzoo.core.config import Config
from shiftzoo.core.errors import UserError, listing, suggestion
from shiftzoo.core.randomness import stream
from shiftzoo.core.scores import Ints

VAL_SHARE = 0.15
TEST_SHARE = 0.15


def rows_of_domains(domains: Ints, names: Sequence[str], wanted: Sequence[str] | None, flag: str) -> NDArray[np.bool_]:
    if wanted and not names:
        raise UserError(f"{flag} needs --domain COLUMN, the column that names each row's domain.")
    for name in wanted or ():
        if name not in names:
            raise UserError(f"{flag}: the data has no domain '{name}'. {suggestion(name, names)}")
    return np.isin(domains, [names.index(name) for name in wanted or ()])


def training_pool(not_held_out: NDArray[np.bool_]) -> Ints:
    if not not_held_out.any():
        raise UserError("Every domain is held out, so no rows are left to train on. Hold out fewer domains.")
    return np.flatnonzero(not_held_out)


def split_rows(
    config: Config, domains: Ints, names: Sequence[str], classes: Ints, fixed_test: NDArray[np.bool_] | None = None
) -> dict[str, Ints]:
    """Hold out the domains that `config` names, and fill the other splits at random, evenly by domain and class.

    `fixed_test` marks a dataset's official test rows, which serve unless test domains are named.
    """
    in_test = rows_of_domains(domains, names, config.test_domains, "--test_domains")
    in_val = rows_of_domains(domains, names, config.val_domains, "--val_domains")
    if (in_test & in_val).any():
        both = listing(sorted(set(config.test_domains or ()) & set(config.val_domains or ())))
        raise UserError(f"The domain {both} is in both --val_domains and --test_domains. Give it to one of them.")
    if fixed_test is not None and not config.test_domains:
        in_test, in_val = fixed_test, in_val & ~fixed_test
    pool = training_pool(~in_test & ~in_val)

    # Only the pool's own rows decide its order, so held-out labels have no say in who is trained on.
    pool = pool[np.lexsort((stream(config.split_seed, "split").random(len(pool)), classes[pool], domains[pool]))]
    splits = {"val": np.flatnonzero(in_val), "test": np.flatnonzero(in_test)}
    left = 1.0
    if config.test_domains or fixed_test is None:
        splits["id_test" if config.test_domains else "test"], pool = every_nth(pool, TEST_SHARE)
        left -= TEST_SHARE
    if not config.val_domains:
        splits["val"], pool = every_nth(pool, VAL_SHARE / left)
    return finished(config, {"train": pool} | splits)


def finished(config: Config, splits: dict[str, Ints]) -> dict[str, Ints]:
    """Cut each split to `--frac`, and put splits and rows in order."""
    kept: dict[str, Ints] = {}
    for name in (name for name in ("train", "val", "id_test", "test") if name in splits):
        rows = stream(config.split_seed, "frac", name).permutation(np.sort(splits[name]))
        kept[name] = np.sort(rows[: round(len(rows) * config.frac)])
        if len(kept[name]) == 0:
            fix = "Raise --frac." if len(rows) else "The training domains need at least 8 rows."
            raise UserError(f"No rows are left for the {name} split. {fix}")
    return kept


def every_nth(rows: Ints, share: float) -> tuple[Ints, Ints]:
    """Take `share` of the rows at even intervals: every run of similar rows gives its share, to within one row."""
    taken = np.diff(np.floor(np.arange(len(rows) + 1) * share + 1e-9)) > 0
    return rows[taken], rows[~taken]
