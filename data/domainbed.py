"""DomainBed's splits, row for row. Each domain is cut into 80% *in* and 20% *out*, by a hash of the trial's seed."""

import hashlib

import numpy as np

from shiftzoo.core.arrays import Ints
from shiftzoo.data.io.column import Mask

OUT_SHARE = 0.2


def seed_hash(*arguments: int | str) -> int:
    """The seed that DomainBed and SubpopBench derive from some Python values."""
    return int.from_bytes(hashlib.md5(str(arguments).encode(), usedforsecurity=False).digest(), "big") % 2**31


def out_rows(domains: Ints, trial: int) -> Mask:
    """A mask of the *out* rows. `domains` has each row's domain, numbered in DomainBed's order."""
    is_out = np.zeros(len(domains), dtype=np.bool_)
    for domain in np.unique(domains).tolist():
        rows = np.random.RandomState(seed_hash(trial, domain)).permutation(np.flatnonzero(domains == domain))
        is_out[rows[: int(len(rows) * OUT_SHARE)]] = True
    return is_out


def domainbed_splits(domains: Ints, trial: int, in_val: Mask, in_test: Mask) -> dict[str, Ints]:
    """Train on the source domains' *in* and validate on their *out*. Test on a test domain's *in*.

    A test domain's *out* is `oracle_val`. Validation domains give their *in* as val, and their *out* as `ood_val`.
    """
    is_out, is_source = out_rows(domains, trial), ~in_val & ~in_test
    masks = {"train": is_source & ~is_out, "id_val" if in_val.any() else "val": is_source & is_out}
    if in_val.any():
        masks |= {"val": in_val & ~is_out, "ood_val": in_val & is_out}
    masks |= {"test": in_test & ~is_out, "oracle_val": in_test & is_out}
    return {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any() or name == "val"}
