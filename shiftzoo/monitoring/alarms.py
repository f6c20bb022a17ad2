"""What is wrong now, and since when: the findings that `--fail_on_drift` and `--fail_on_drop` go by.

The alarms judge the latest period, with the last few if it is small, and all rows together. They pass over:

- the rows that the model learned from, with all earlier periods, unless there are no periods and no other rows;
- the labels of a period in which a column that the model leans on was broken, if that is whole in the latest;
- in a folder of dated files, what is over: drift before the latest rows, and the labels of a drop that has ended.

In such a folder, a score that dropped in all domains together keeps its alarm until a later period is over half of
the way back, both from the drop and from the end of its own band.

Each of the largest domains is judged too, on its own latest rows: for a drop, and for a plainly broken column.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shiftzoo.data.io.column import Mask
from shiftzoo.evaluation.intervals import FEW_TEST_ROWS
from shiftzoo.monitoring.domains import Domains
from shiftzoo.monitoring.drift import ColumnDrift, are_alike
from shiftzoo.monitoring.drops import ENOUGH_LABELS, ENOUGH_ROWS, FALSE_ALARMS, Drop, Watch, with_chances
from shiftzoo.monitoring.observed import Observed
from shiftzoo.monitoring.timeline import Timeline, Window

ROWS_TO_SHOW_A_FAULT, FEWEST_LABELS_OF_A_DOMAIN, PERIODS_OF_NEWS = 10, 10, 3
FALSE_MENTIONS = 0.2
"""The chance that some healthy domain is named as poor."""
POOR_PERIODS, MISSES_OF_A_DOMAIN = 2, 3
"""So many periods in a row are judged together: of all rows if they are poor, of a domain if they miss their band."""
LASTING = 3
"""So many dated files in a row that score worse than the median to expect may be worth adapting to, with no alarm."""
MOST_CHECKS = 1000
"""Of domains times columns."""

Found = tuple[ColumnDrift, Window]


@dataclass(frozen=True)
class Drifted:
    """A column, or the predictions, that has drifted in a `window`."""

    drift: ColumnDrift
    window: Window
    since: str | None

    @property
    def where(self) -> str | None:
        """The periods or the domain, unless it is in all the rows."""
        return self.window.where


@dataclass(frozen=True)
class Alarms:
    """What is wrong, and what that was judged on."""

    drifted: list[Drifted]
    drops: list[Drop]
    poor_domains: list[Drop]
    """Those whose latest scores are clearly worse than expected, even if that is not enough for an alarm."""
    silent_domains: dict[str, str]
    """Those that lack recent labels, each with the last period that has some."""
    first_period: int
    """The position of the first that is judged. The model learned from it, unless it is 0."""
    n_rows: int
    n_labels: int
    """How many of each were judged."""
    scored_periods: list[int]
    """The positions of those that these labels are of."""
    has_limits: bool
    """Whether the run can say what score to expect."""
    present: Window
    """The labelled rows that the model would be adapted to."""
    is_present_worse: bool
    """Whether those are of several files that all scored worse than usual, though nothing raises an alarm."""
    passed_drift: list[str]
    """The inputs that the model leans on and that had drifted in those rows, but have not in the latest file."""
    n_recent_labels: int
    """Those since something has been wrong, if that is known."""
    mended: list[str]
    """The periods whose labels were passed over, since a column was broken."""
    recovered: str | None
    """The last period that was worse than expected, if the labels have recovered since and that is news."""

    @property
    def columns(self) -> list[str]:
        """The names of those that have drifted."""
        return [own.drift.column for own in self.drifted if not own.drift.is_of_predictions]

    @property
    def broken(self) -> list[Drifted]:
        """Those of them that seem to be broken; or if no column explains it, the predictions."""
        broken = [own for own in self.drifted if own.drift.is_broken]
        return [own for own in broken if not own.drift.is_of_predictions] or broken


@dataclass(frozen=True)
class Judge:
    """Finds the `Alarms` of the `new` rows."""

    new: Observed
    timeline: Timeline
    domains: Domains
    drifts_in: Callable[[Mask], list[ColumnDrift]]
    """Gives the changes of the columns and the predictions, for the rows under a mask."""
    watch: Watch
    ranking_watch: Watch | None

    @property
    def watches(self) -> list[Watch]:
        """That of the metric, and then any other of the ranking."""
        return list(dict.fromkeys(filter(None, [self.watch, self.ranking_watch])))

    def alarms(self, is_learned: Mask, first_period: int) -> Alarms:
        """Those of drift, and then those of the labels, given the rows that the model learned from."""
        timeline = self.timeline
        rows = (timeline.g >= first_period) & ~is_learned if timeline.names else np.ones(len(timeline.g), bool)
        mended = self._mended(rows)
        drifted = self._drifted(rows & ~np.isin(timeline.g, list(mended)) if timeline.is_of_files else rows)

        spoiled = [period for period, is_leaned_on in mended.items() if is_leaned_on]
        labelled = rows & self.new.is_labelled & (self.new.outcomes.weights > 0) & ~np.isin(timeline.g, spoiled)
        recovered = self._poor_but_over(labelled) if timeline.is_of_files else []
        labelled &= ~np.isin(timeline.g, recovered)
        domains = self._domains_in(labelled)
        drops = self._drops(labelled, domains) if labelled.any() else []
        if not drops and timeline.is_of_files:
            drops = self._earlier_drops(labelled)

        is_news = recovered and not (drops or drifted) and recovered[-1] in timeline.periods_in(rows)[-PERIODS_OF_NEWS:]
        recent = self._since_first(drops or drifted, labelled)
        since_recovery = labelled & (timeline.g > max(recovered, default=-1))
        worse = None if drops or drifted else self._worse_than_usual(since_recovery)
        present = worse or self._present(recent & ~is_learned)
        return Alarms(
            drifted=drifted,
            drops=drops,
            poor_domains=self._poor_domains(domains),
            silent_domains=self.domains.silent(rows),
            first_period=first_period,
            n_rows=int(rows.sum()),
            n_labels=int(labelled.sum()),
            scored_periods=timeline.periods_in(labelled),
            has_limits=any(watch.foresight.of_rows(np.inf, {}) for watch in self.watches),
            present=present,
            is_present_worse=worse is not None,
            passed_drift=self._passed_drift(present, drifted),
            n_recent_labels=int(recent.sum()),
            mended=[timeline.names[k] for k in spoiled],
            recovered=timeline.names[recovered[-1]] if is_news else None,
        )

    def _mended(self, rows: Mask) -> dict[int, bool]:
        """The periods in which a column was broken that is whole in the latest rows; and if the model leans on it.

        Few rows may fail to show a fault, so the latest must also differ from the broken ones.
        """
        latest, mended = list(self.timeline.latest(rows, ROWS_TO_SHOW_A_FAULT, ROWS_TO_SHOW_A_FAULT)), {}
        if not latest:
            return {}
        still_broken = {own.position for own in self.drifts_in(latest[-1].rows) if own.is_broken}
        broken: list[ColumnDrift] = []
        for k in reversed(self.timeline.periods_in(rows & (self.timeline.g < latest[-1].periods[0]))):
            then = self.timeline.g == k
            broken = [own for own in self.drifts_in(then) if own.is_broken or any(map(own.shows_fault_of, broken))]
            still_broken |= {own.position for own in broken if are_alike(own, self.new.sample, then, latest[-1].rows)}
            if whole := [own for own in broken if own.position not in still_broken]:
                mended[k] = any(own.is_leaned_on for own in whole)
        return dict(sorted(mended.items()))

    def _drifted(self, rows: Mask) -> list[Drifted]:
        if not rows.any():
            return []
        latest, whole = list(self.timeline.latest(rows, 1, ENOUGH_ROWS)), Window(self.timeline.name_of(rows), rows)
        windows = latest if latest and self.timeline.is_of_files else [*latest, whole]
        found = [(drift, window) for window in windows for drift in self.drifts_in(window.rows) if drift.drifted]
        alone, among_others = self._faults_of_domains(rows)
        found = [*alone, *found, *among_others]
        first_of_each: dict[int | None, Drifted] = {}
        for drift, window in sorted(found, key=lambda pair: not pair[0].is_broken):
            if drift.position not in first_of_each:
                first_of_each[drift.position] = Drifted(drift, window, self._since(drift, window))
        return list(first_of_each.values())

    def _faults_of_domains(self, rows: Mask) -> tuple[list[Found], list[Found]]:
        """The plainly broken columns of single domains: those that no other domain has broken, and the rest."""
        most = MOST_CHECKS // max(1, len(self.new.sample.signals))
        domains = self.domains.largest(rows, FEW_TEST_ROWS, FEW_TEST_ROWS)[:most]
        broken = [(drift, window) for window in domains for drift in self.drifts_in(window.rows) if drift.is_broken]
        n_broken = Counter(drift.position for drift, _ in broken)
        alone, among_others = [], []
        for drift, window in broken:
            if not drift.is_plainly_broken:
                continue
            if len(domains) > 1 and n_broken[drift.position] == 1:
                alone.append((drift, window))
            else:
                among_others.append((drift, window))
        return alone, among_others

    def _since(self, now: ColumnDrift, window: Window) -> str | None:
        def had_drifted(period: int) -> bool:
            then = self.drifts_in((self.timeline.g == period) & window.among)
            if now.is_broken:
                return any(own.shows_fault_of(now) for own in then)
            return any(own.drifted for own in then if own.position == now.position)

        return self.timeline.since(window, had_drifted)

    def _poor_but_over(self, labelled: Mask) -> list[int]:
        """The periods that were worse than expected, if each score in which they were has recovered since."""
        poor: set[int] = set()
        lasting: set[int] = set()
        for watch in self.watches:
            missed = [k for k in self.timeline.periods_in(labelled) if watch.is_outside(watch.of_periods[k])]
            last_over = self._last_recovered(watch, missed, labelled)
            poor.update(missed)
            lasting.update(k for k in missed if k > last_over)
        return sorted(poor - lasting)

    def _last_recovered(self, watch: Watch, missed: list[int], labelled: Mask) -> int:
        """The last of the `missed` periods after which the score recovered, before the next of them. -1 if none."""
        g = self.timeline.g
        for k, next_missed in reversed(list(itertools.pairwise([*missed, len(self.timeline.names)]))):
            later = (k < g) & (g < next_missed)
            if not (labelled & later).any():
                continue
            poor = watch.band_of(labelled & (g == k) & ~self.domains.awaiting_labels(later))
            gap = poor.score - poor.median
            if watch.is_outside(poor) and watch.has_recovered(gap, labelled & later, must_be_sure=True):
                return k
        return -1

    def _poor_domains(self, domains: list[Window]) -> list[Drop]:
        """Their drops by a milder limit than an alarm's."""
        chance = min(FALSE_ALARMS, FALSE_MENTIONS / max(1, len(domains)))
        return list(filter(None, (self.watch.drop(window, chance) for window in domains)))

    def _drops(self, labelled: Mask, domains: list[Window]) -> list[Drop]:
        """Those of the latest rows first, and those of the single `domains` last."""
        latest = list(self.timeline.latest(labelled, FEW_TEST_ROWS, ENOUGH_LABELS))
        is_latest = any((own.rows == labelled).all() for own in latest)
        whole = [] if is_latest else [Window(self._name_of(labelled), labelled)]
        checks = with_chances([latest, whole, domains])
        drops = [drop for window, chance in checks for drop in self._drops_in(window, chance)]
        for watch in self.watches:
            for run in _lasting(watch, labelled, domains):
                known = {own.window.domain for own in drops if own.metric == watch.metric and own.since}
                if not known & {None, run.domain}:
                    found, first = self._drops_in(run, FALSE_ALARMS), self.timeline.names[run.periods[0]]
                    drops += [replace(own, since=first) for own in found if own.metric == watch.metric]
        return sorted(drops, key=lambda drop: (bool(drop.window.domain), not drop.since))

    def _earlier_drops(self, labelled: Mask) -> list[Drop]:
        """Those of all domains together that raised an alarm when a poor period was the latest, and still last."""
        watch_of = {watch.metric: watch for watch in self.watches}
        for k in reversed(self.timeline.periods_in(labelled)[:-1]):
            if not any(watch.is_outside(watch.of_periods[k]) for watch in self.watches):
                continue
            then, later = labelled & (self.timeline.g <= k), labelled & (self.timeline.g > k)
            lasting = [
                replace(drop, is_earlier=True)
                for drop in self._drops(then, self._domains_in(then))
                if not drop.window.domain and drop.kind != "labels"
                if not watch_of[drop.metric].has_recovered(drop.score - drop.expected, later, must_be_sure=False)
            ]
            if lasting:
                return lasting
        return []

    def _domains_in(self, labelled: Mask) -> list[Window]:
        return self.domains.largest(labelled, FEWEST_LABELS_OF_A_DOMAIN, ENOUGH_LABELS)

    def _drops_in(self, window: Window, chance: float) -> list[Drop]:
        of_ranking = self.ranking_watch.drop_of_ranking(window, chance) if self.ranking_watch else None
        if self.ranking_watch is self.watch and of_ranking:
            return [of_ranking]
        if of_ranking and of_ranking.kind == "ranking" and self.new.outcomes.task == "regression":
            # A correlation also falls if the targets vary less, which is no harm while the errors are as usual.
            of_ranking = of_ranking if self.watch.is_poor(self.watch.band_of(window.rows)) else None
        return list(filter(None, [self.watch.drop(window, chance), of_ranking]))

    def _since_first(self, alarms: Sequence[Drop] | Sequence[Drifted], rows: Mask) -> Mask:
        """Of the `rows`, those from the period on in which the first of the `alarms` began, if that is known."""
        starts = [self.timeline.names.index(alarm.since) for alarm in alarms if alarm.since]
        return rows & (self.timeline.g >= min(starts, default=0))

    def _present(self, rows: Mask) -> Window:
        """Of dated files, only the last few that have enough labels."""
        if self.timeline.is_of_files and rows.any():
            return list(self.timeline.latest(rows, 1, ENOUGH_LABELS))[-1]
        return Window(self._name_of(rows), rows)

    def _passed_drift(self, present: Window, drifted: list[Drifted]) -> list[str]:
        if not self.timeline.is_of_files or not present.periods:
            return []
        then = self.drifts_in(self.timeline.g == present.periods[-1])
        now = {own.drift.position for own in drifted} | {None}
        return [own.column for own in then if own.drifted and own.is_leaned_on and own.position not in now]

    def _worse_than_usual(self, labelled: Mask) -> Window | None:
        """The last three dated files that have labels, if each scored worse than the median to expect."""
        last = self.timeline.periods_in(labelled)[-LASTING:] if self.timeline.is_of_files else []
        bands = (self.watch.of_periods[k] for k in last)
        if len(last) == LASTING and all(self.watch.metric.is_worse(band.score, band.median) for band in bands):
            return self.timeline.starting_at(last[0], labelled)
        return None

    def _name_of(self, labelled: Mask) -> str | None:
        return None if (labelled == self.new.is_labelled).all() else self.timeline.name_of(labelled)


def _lasting(watch: Watch, labelled: Mask, domains: list[Window]) -> Iterator[Window]:
    """The last periods if all were poor; and those of each of the `domains`, if all of them missed their band."""
    yield from watch.last_runs(labelled, watch.is_poor, POOR_PERIODS)
    for latest in domains:
        if latest.among is None or not watch.is_poor(watch.band_of(latest.rows)):
            continue
        for run in watch.last_runs(latest.among, watch.is_outside, MISSES_OF_A_DOMAIN):
            yield replace(run, domain=latest.domain)
