"""The outcomes that count at a given time, kept up to date one participant at a time."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from datetime import UTC, datetime, timedelta
from operator import attrgetter

import numpy as np

from equipoise.allocation.schedule import Counter
from equipoise.arrays import Floats, Mask
from equipoise.design import Design, Target, Value
from equipoise.design.outcomes.time_to_event import days_field
from equipoise.trial.state.arms import ArmSet, every_arm
from equipoise.trial.state.roster import LONG_AGO, Participant

TallySnapshot = dict[str, list[list[list[int | float]]]]
"""[target][group][arm][cell], as a look logs it."""
Group = tuple[ArmSet, int]
"""The arms that were available to some participants, and their subgroup."""
Values = Mapping[str, Value | None]

SCALE = 1074
"""Every double is a whole multiple of 2^-1074, so sums in that unit are exact and corrections leave no residue."""
DAY = timedelta(days=1)

_NO_WAIT = datetime.max.replace(tzinfo=UTC)
_since = attrgetter("since")


def cutoff(target: Target, now: datetime) -> datetime:
    """The latest time of randomization whose follow-up has passed by `now`."""
    return now - timedelta(days=target.follow_up_days) if target.follow_up_days else _NO_WAIT


def is_reported(target: Target, values: Values) -> bool:
    """Whether each of the target's outcomes is known or declared missing."""
    return target.components.keys() <= values.keys()


def time_at_risk(
    target: Target, participants: Sequence[Participant], now: datetime
) -> tuple[Mask, Mask, Floats, Floats]:
    """For a time to event: who counts, whose event counts, their days at risk, and their latest assessment's day."""
    outcome, name = target.time_to_event, target.name
    assert outcome is not None
    event = np.array([each.values.get(name) for each in participants], float)
    days = np.array([each.values.get(days_field(name)) for each in participants], float)
    elapsed = np.array([(now - each.since) / DAY for each in participants], float)
    assessed = outcome.assessed(elapsed)
    counted = ~np.isnan(days) & (assessed > 0)
    happened, at_risk = outcome.known_after(event == 1, np.nan_to_num(days), elapsed)
    return counted, happened & counted, at_risk, assessed


class _Tally:
    """One target's sums[group][arm][cell] over those who were randomized by `cutoff`."""

    def __init__(self, target: Target, arms: int) -> None:
        self.target = target
        self.cutoff = LONG_AGO if target.follow_up_days else _NO_WAIT
        self.counted = self.excluded = 0
        self.sums: dict[Group, list[list[int]]] = {}
        self._arms = arms

    def add_group(self, group: Group) -> None:
        self.sums[group] = [[0] * (len(self.target.cells) or 3) for _ in range(self._arms)]

    def count(self, group: Group, arm: int, values: Values, sign: int) -> None:
        seen = self.target.observe(values)
        if seen is None:
            self.excluded += sign * is_reported(self.target, values)
            return
        self.counted += sign
        sums = self.sums[group][arm]
        if self.target.cells:
            sums[int(seen)] += sign
        else:
            numerator, denominator = seen.as_integer_ratio()
            shift = SCALE + 1 - denominator.bit_length()
            sums[0] += sign
            sums[1] += sign * numerator << shift
            sums[2] += sign * numerator * numerator << 2 * shift

    def snapshot(self) -> list[list[list[int | float]]]:
        logged: Callable[[list[int]], list[int | float]] = list if self.target.cells else _moments
        return [list(map(logged, group)) for group in self.sums.values()]


def _moments(sums: list[int]) -> list[int | float]:
    """The count, the mean and the sum of squared deviations, each rounded once from the exact sums."""
    n, total, squares = sums
    if not n:
        return [0, 0.0, 0.0]
    return [n, total / (n << SCALE), (n * squares - total * total) / (n << 2 * SCALE)]


class _EventTimes:
    """For a time to event: when each event comes to count, and when each participant's follow-up is complete."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.times: dict[str, list[datetime]] = {"counted": [], "followed": []}

    def count(self, since: datetime, values: Values, sign: int) -> None:
        outcome, name = self.target.time_to_event, self.target.name
        if outcome is None or name not in values:
            return
        days = values.get(days_field(name))
        happened = days is not None and values[name] == 1 and float(days) <= outcome.follow_up_days
        if days is not None and not happened and float(days) < outcome.follow_up_days:
            return
        time = since + DAY * float(outcome.counts_after(np.array(float(days or 0))))
        for times in self.times.values() if happened else [self.times["followed"]]:
            if sign > 0:
                insort(times, time)
            else:
                del times[bisect_left(times, time)]


class Tallies:
    """Every target's tally, by group.

    The tallies at a time depend on the log and that time alone. Asking about another time, earlier or
    later, only moves the participants between the two in or out.
    """

    def __init__(self, design: Design, participants: Iterable[Participant] = (), *, final: bool = False) -> None:
        """At the `final` look, an outcome that never came is missing."""
        self._design, targets = design, design.targets.values()
        self._tallies = {each.name: _Tally(each, len(design.arms)) for each in targets if not each.time_to_event}
        self._events = {each.name: _EventTimes(each) for each in targets if each.time_to_event}
        self._by_subgroup = design.subgroup_factor is not None
        self._delayed = any(each.follow_up_days for each in targets)
        self._absent: dict[str, Value | None] = dict.fromkeys(design.fields) if final else {}
        self._queue: list[Participant] = []
        """Everyone by their time of randomization, if any outcome has follow-up."""
        self._duplicates: dict[int, datetime] = {}
        self._groups: list[Group] = []
        self._size = 0
        for participant in participants:
            self.enrol(participant)

    def copy(self, twins: Mapping[int, Participant]) -> "Tallies":
        """Returns a copy that refers to `twins`, which are the copied participants by their seq."""
        twin = copy(self)
        shared = {id(target): target for target in self._design.targets.values()}
        twin._tallies, twin._events = deepcopy((self._tallies, self._events), shared)
        twin._queue = [twins[participant.seq] for participant in self._queue]
        twin._groups, twin._duplicates = self._groups.copy(), self._duplicates.copy()
        return twin

    def group_of(self, participant: Participant) -> Group:
        return participant.available, self._design.subgroup_of(participant.strata) if self._by_subgroup else 0

    def enrol(self, participant: Participant) -> None:
        self._size += 1
        if (group := self.group_of(participant)) not in self._groups:
            self._add_group(group)
        if self._delayed:
            if self._queue and participant.since < self._queue[-1].since:
                insort(self._queue, participant, key=_since)
            else:
                self._queue.append(participant)
        if participant.values or participant.flags or self._absent:
            self.count(participant, 1)

    def count(self, participant: Participant, sign: int) -> None:
        """Take a participant out (-1) before their record changes, and put them back (+1) after."""
        since = participant.since
        if participant.flags and not participant.counts:
            if sign > 0:
                self._duplicates[participant.seq] = since
            else:
                del self._duplicates[participant.seq]
        elif values := (self._absent | participant.values if self._absent else participant.values):
            group = self.group_of(participant)
            for tally in self._tallies.values():
                if since <= tally.cutoff:
                    tally.count(group, participant.arm, values, sign)
            for events in self._events.values():
                events.count(since, values, sign)

    def reached(self, counter: Counter, now: datetime) -> int:
        """How far a rule's `looks` have got: the counted outcomes or events, or the participants who are followed."""
        name, count = counter
        if name in self._events:
            return bisect_right(self._events[name].times[count], now)
        self._move_to(now)
        tally = self._tallies[name]
        return tally.counted + tally.excluded if count == "followed" else tally.counted

    def reported_share(self, target: Target, now: datetime) -> float:
        """The share of due outcomes that are reported. A time to event is due at each assessment, until the event."""
        if target.time_to_event:
            everyone = [each for each in self._queue if each.counts]
            _, _, at_risk, assessed = time_at_risk(target, everyone, now)
            settled = np.array([each.values.get(target.name, 0) != 0 for each in everyone], bool)
            due, reported = int((assessed > 0).sum()), int(((assessed > 0) & (settled | (at_risk >= assessed))).sum())
        else:
            passed = cutoff(target, now)
            due = bisect_right(self._queue, passed, key=_since) if target.follow_up_days else self._size
            due -= sum(since <= passed for since in self._duplicates.values())
            reported = self.reached((target.name, "followed"), now)
        return reported / due if due else 1.0

    @property
    def groups(self) -> list[Group]:
        """The participants' groups, in order of first appearance."""
        return list(self._groups) or [(every_arm(self._design), 0)]

    def snapshot(self, now: datetime) -> TallySnapshot:
        if not self._groups:
            nobody = Tallies(self._design)
            nobody._add_group(self.groups[0])
            return nobody.snapshot(now)
        self._move_to(now)
        return {
            name: self._event_tally(target, now) if name in self._events else self._tallies[name].snapshot()
            for name, target in self._design.targets.items()
        }

    def _event_tally(self, target: Target, now: datetime) -> list[list[list[int | float]]]:
        everyone = [each for each in self._queue if each.counts]
        counted, happened, at_risk, _ = time_at_risk(target, everyone, now)
        cells: dict[Group, list[list[int]]] = {group: [[] for _ in self._design.arms] for group in self._groups}
        for place in np.flatnonzero(counted).tolist():
            cells[self.group_of(everyone[place])][everyone[place].arm].append(place)
        return [
            [[len(places), int(happened[places].sum()), math.fsum(at_risk[places])] for places in group]
            for group in cells.values()
        ]

    def _add_group(self, group: Group) -> None:
        self._groups.append(group)
        for tally in self._tallies.values():
            tally.add_group(group)

    def _move_to(self, now: datetime) -> None:
        """Count in those whose follow-up has passed by `now`, or count them out if `now` is earlier than before."""
        for tally in self._tallies.values() if self._delayed else ():
            moved = cutoff(tally.target, now)
            if moved == tally.cutoff:
                continue
            old, new = (bisect_right(self._queue, time, key=_since) for time in (tally.cutoff, moved))
            for each in self._queue[min(old, new) : max(old, new)]:
                if each.counts and (values := self._absent | each.values if self._absent else each.values):
                    tally.count(self.group_of(each), each.arm, values, 1 if new > old else -1)
            tally.cutoff = moved
