"""A table's target: which rows have one, and whether it is classes or a number.

It is classes if it is text, codes or declared categories, has two values, or has up to 10 whole numbers. Numbers that
may be either need `--task`: 11 to 20 whole numbers, or more that count from 0 or 1 and are about equally common. Among
classes, marks such as `?`, `NA` and `#N/A` are gaps. But `none` is a class, and so is `NA` or `-` beside codes such as
`EU` or `+`.
"""

import re
from collections.abc import Sequence

import numpy as np

from shiftzoo.core.arrays import Floats, Ints
from shiftzoo.core.errors import UserError, listing, warn
from shiftzoo.data.encoding.categories import TRUTHS
from shiftzoo.data.encoding.gap_codes import gap_codes
from shiftzoo.data.encoding.kinds import holds_codes, holds_digits_as_text
from shiftzoo.data.io.column import Column, Mask
from shiftzoo.data.io.numbers import mostly_numbers, share_of_numbers
from shiftzoo.data.io.spelling import folded
from shiftzoo.data.io.table import Table
from shiftzoo.data.settings import DataSettings

MAX_CLASSES = 10_000
SURELY_CLASSES, MAYBE_CLASSES = 10, 20
"""Up to so many whole numbers are classes, and up to so many may as well be a score."""
_ANSWERS = {"none", "nil", "missing"}
"""Spellings of a missing number that are a class among words."""
SKIP = "Remove the row, or pass --skip_missing_targets."
_OR_CLASSES = " or --task classification"


def rows_with_target(config: DataSettings, table: Table, targets: Sequence[str]) -> Ints:
    """For `--skip_missing_targets`: the positions of the rows to keep. It warns of the others."""
    columns = [Column(table, name) for name in targets]
    if config.labels:
        absent = np.all([column.missing for column in columns], axis=0)
    else:
        target, rows = columns[0], np.arange(len(table))
        numeric = _is_numeric(config, target, rows)
        absent = _absent(config, target, numeric)
        if _may_be_amounts(config, target, rows, numeric):
            absent = absent | _holds_gap_code(config, target.numbers(_OR_CLASSES, allow_infinite=True))
    if absent.all():
        raise UserError(f"No row has a value of {listing(targets)}. Check the target, and --missing_values.")
    if absent.any():
        first = table.where(int(absent.argmax()))
        warn(f"Passed over {absent.sum():,} of {len(table):,} rows, which have no target. The first is {first}.")
    return np.flatnonzero(~absent)


def read_target(config: DataSettings, target: Column, rows: Ints) -> tuple[Ints | Floats, list[str]]:
    """The target's values and no classes, or each row's class number and the names of the classes.

    Text, codes, declared categories, two values, or a few whole numbers in `rows` are classes.
    """
    target.refuse(target.empty, "is empty, but every row needs a target", SKIP)
    numeric = _is_numeric(config, target, rows)
    fix = SKIP if numeric or not config.judges_columns else f"{SKIP} If it is a class, name it in --true_values."
    target.refuse(_absent(config, target, numeric), "marks a missing value, but every row needs a target", fix)
    if target.missing.any() and not config.true_values:
        example = target.cells[int(target.missing.argmax())].as_py()
        warn(
            f"The target '{example}' is read as a class. If it marks a missing value, pass "
            f"--missing_values '{example}' --skip_missing_targets."
        )
    if _may_be_amounts(config, target, rows, numeric):
        values = target.numbers(_OR_CLASSES)
        if not config.skip_missing_targets:
            problem = "lies apart from the other targets, and may mark a missing one"
            fix = "If so, pass --skip_missing_targets. If it is real, name it in --true_values."
            target.refuse(_holds_gap_code(config, values), problem, fix)
        if config.task == "regression" or not _are_classes(config, target.name, values[rows]):
            return values, []
    codes, classes = target.levels(config.match_case)
    if len(classes) > MAX_CLASSES:
        raise UserError(f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Check --target.")
    return codes, classes


def _may_be_amounts(config: DataSettings, target: Column, rows: Ints, numeric: bool) -> bool:
    return config.task == "regression" or (numeric and config.task is None and not _names_classes(config, target, rows))


def _holds_gap_code(config: DataSettings, values: Floats) -> Mask:
    return np.isin(values, gap_codes(values, config.true_values) if config.judges_columns else [])


def _are_classes(config: DataSettings, name: str, values: Floats) -> bool:
    """Whether a numeric target is classes. If it could be either, the user is asked."""
    distinct, counts = np.unique(values, return_counts=True)
    if (distinct % 1).any():
        return len(distinct) <= 2
    if len(distinct) <= SURELY_CLASSES or not config.judges_columns:
        return len(distinct) <= MAYBE_CLASSES
    is_numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    is_balanced = counts.min() >= max(10, counts.max() / 1.5)
    if len(distinct) <= MAYBE_CLASSES or (is_numbered and is_balanced):
        raise UserError(
            f"The target '{name}' holds {len(distinct):,} whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f}, "
            "which may be amounts or the codes of classes. Pass --task regression or --task classification."
        )
    return False


def _is_numeric(config: DataSettings, target: Column, rows: Ints) -> bool:
    """Whether it holds numbers, though a word such as `pending` may stand among them."""
    if target.is_typed:
        return True
    sample = target.sample(rows)
    if not sample or mostly_numbers(sample):
        return bool(sample)
    if not config.judges_columns or config.task is not None or share_of_numbers(sample) <= 0.5:
        return False
    with_digits = {text for text in sample if any(map(str.isdigit, text))}
    has_fractions = any(re.search(r"[.,]\d*[1-9]", text) for text in with_digits)
    is_measured = len(with_digits) > (2 if has_fractions else SURELY_CLASSES)
    return is_measured and share_of_numbers(list(with_digits)) > 0.8


def _absent(config: DataSettings, target: Column, numeric: bool) -> Mask:
    """A mask of the rows without a target. Among words, `none` is a class, and so is `NA` beside codes such as `EU`."""
    if numeric or config.task == "regression":
        return target.missing | (target.infinite & (config.task != "classification"))
    if config.by_first_rules:
        return target.empty
    if not config.judges_columns or target.declared == "category" or not target.missing.any():
        return target.empty | target.named_missing
    codes, texts = target.distinct
    code_lengths = {len(texts[code]) for code in set(codes[~target.missing]) if _is_code(texts[code])}
    class_words = _ANSWERS | set(map(folded, config.true_values))
    class_words |= {mark for mark in ("na", "-", "--") if len(mark) in code_lengths}
    is_class: Mask = np.array([folded(text) in class_words for text in texts])[codes]
    return target.named_missing | (target.missing & ~is_class)


def _is_code(text: str) -> bool:
    """Such as `EU` or `+`, but not `NO` or `Y`."""
    return text == text.upper() and not any(folded(text) in words for words in TRUTHS)


def _names_classes(config: DataSettings, target: Column, rows: Ints) -> bool:
    """Whether these numbers are names, however many there are."""
    if config.by_first_rules:
        return False
    table = target.table
    others = [Column(table, name) for name in table.names if name != target.name and not table.why_unreadable(name)]
    is_text = holds_digits_as_text(target, rows) and (not others or any(column.is_typed for column in others))
    return target.declared == "category" or is_text or holds_codes(target, rows)
