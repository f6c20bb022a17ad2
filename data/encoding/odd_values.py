"""Counting the values that a model cannot use as they are, so that a file gets one warning for each kind."""

from collections import Counter
from dataclasses import dataclass, field

from shiftzoo.core.errors import counted, listing, warn
from shiftzoo.data.column_encoding import Encoding
from shiftzoo.data.io.table import Table

FAR = 20
"""In standard deviations from the mean of training. A far value is also twice as far out as any of training's."""
MANY_CATEGORIES, LEAST_ROWS = 10, 3
"""Among more than so many categories, one with fewer rows is not kept: it would teach a model, and name, just those."""
MOST_UNSEEN = 1000
"""How many of a column's unseen categories are remembered, so that a column of ids does not fill the memory."""


@dataclass
class OddValues:
    """Those of one column of one file, over all its chunks. The column's encoding fills them in."""

    name: str
    n_rows: int = 0
    n_infinite: int = 0
    first_infinite: str = ""
    """Where it stands in the file."""
    n_far: int = 0
    first_far: str = ""
    """The first value that lies beyond `FAR`."""
    n_gaps: int = 0
    """Gaps among numbers that had none in training."""
    gap_codes: set[str] = field(default_factory=set)
    n_unseen: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    """The rows of each of the commonest categories that training lacked."""
    n_known: int = 0
    """How many categories training had."""
    has_many_unseen: bool = False
    """Whether a chunk had more of them than training's rare categories would explain."""


class OddValueCounts:
    """The `OddValues` of every column that is read for a model with these `columns`."""

    def __init__(self, columns: list[Encoding]) -> None:
        self._imputes = any(fitted.imputing for fitted in columns)
        self._files: dict[str, dict[str, OddValues]] = {}

    def of(self, table: Table, names: list[str]) -> list[OddValues]:
        """The counts to which the columns `names` of this chunk add."""
        columns = self._files.setdefault(table.parts[0][1].source, {})
        found = [columns.setdefault(name, OddValues(name)) for name in names]
        for odd in found:
            odd.n_rows += len(table)
        return found

    def warn(self, unlike_training: bool = True) -> None:
        """Warn of infinite values. With `unlike_training`, also of far values, new gaps and unseen categories."""
        for source, columns in self._files.items():
            for odd in columns.values():
                column = f"Column '{odd.name}' of {source}" if len(self._files) > 1 else f"Column '{odd.name}'"
                if odd.n_infinite:
                    warn(
                        f"{column} is infinite in {counted(odd.n_infinite, 'row')}, first in {odd.first_infinite}. "
                        "That counts as missing."
                    )
                if unlike_training:
                    self._warn_of_differences(column, odd)

    def _warn_of_differences(self, column: str, odd: OddValues) -> None:
        if odd.n_far:
            advice = "Check their unit." if 10 * odd.n_far >= odd.n_rows else "Trust those rows' predictions less."
            warn(
                f"{column} has values far beyond any of training, in {odd.n_far:,} of {counted(odd.n_rows, 'row')}, "
                f"such as '{odd.first_far}'. {advice}"
            )
        if odd.n_gaps:
            written = f" (such as {listing(sorted(odd.gap_codes))})" if odd.gap_codes else ""
            fate = "are imputed" if self._imputes else "count as its mean"
            warn(
                f"{column} has missing values{written} in {counted(odd.n_gaps, 'row')}, and training had none. "
                f"They {fate}."
            )
        if odd.n_known and odd.has_many_unseen:
            named = nameable(odd.unseen, odd.n_known)
            values = ", ".join(named[:3]) or "rare ones"
            if len(named) > 3:
                values += " and others"
            advice = "" if list(odd.unseen) == ["(missing)"] else ", so check their spelling"
            warn(
                f"{column} has values that training lacked, in {odd.n_unseen:,} of {counted(odd.n_rows, 'row')}: "
                f"{values}. They count as none of its categories{advice}."
            )


def nameable(unseen: Counter[str], n_known: int) -> list[str]:
    """Those of a column's `unseen` values that a message may name, the commonest first. Messages are stored too."""
    least = LEAST_ROWS if len(unseen) + n_known > MANY_CATEGORIES else 1
    return [text for text, n_rows in unseen.most_common() if n_rows >= least]
