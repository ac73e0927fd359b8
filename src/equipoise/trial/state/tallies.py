"""The outcomes that count at a given time, kept up to date one participant at a time."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from equipoise.design import Design, Target, Value
from equipoise.trial.state.arms import ArmSet, every_arm
from equipoise.trial.state.roster import LONG_AGO, Participant

TallySnapshot = dict[str, list[list[list[int | float]]]]
"""[target][group][arm][cell], as a look logs it."""

SCALE = 1074
"""Every double is a whole multiple of 2^-1074, so sums in that unit are exact and corrections leave no residue."""

_NO_WAIT = datetime.max.replace(tzinfo=UTC)
_since = attrgetter("since")


def cutoff(target: Target, now: datetime) -> datetime:
    """Follow-up has passed for those who were randomized at or before this time."""
    return now - timedelta(days=target.follow_up_days) if target.follow_up_days else _NO_WAIT


class _Tally:
    """One target's sums[group][arm][cell] over those who were randomized by `cutoff`."""

    def __init__(self, target: Target, arms: int) -> None:
        self.target = target
        self.cutoff = LONG_AGO if target.follow_up_days else _NO_WAIT
        self.counted = 0
        self.sums: dict[ArmSet, list[list[int]]] = {}
        self._arms = arms

    def add_group(self, group: ArmSet) -> None:
        self.sums[group] = [[0] * (len(self.target.cells) or 3) for _ in range(self._arms)]

    def count(self, participant: Participant, values: Mapping[str, Value | None], sign: int) -> None:
        seen = self.target.observe(values)
        if seen is None:
            return
        self.counted += sign
        sums = self.sums[participant.available][participant.arm]
        if self.target.cells:
            sums[int(seen)] += sign
        else:
            numerator, denominator = seen.as_integer_ratio()
            shift = SCALE + 1 - denominator.bit_length()
            sums[0] += sign
            sums[1] += sign * numerator << shift
            sums[2] += sign * numerator * numerator << 2 * shift

    def frozen(self) -> list[list[list[int | float]]]:
        logged: Callable[[list[int]], list[int | float]] = list if self.target.cells else _moments
        return [list(map(logged, group)) for group in self.sums.values()]


def _moments(sums: list[int]) -> list[int | float]:
    n, total, squares = sums
    if not n:
        return [0, 0.0, 0.0]
    return [n, total / (n << SCALE), (n * squares - total * total) / (n << 2 * SCALE)]


class Tallies:
    """Every target's tally, by the group of arms that were available to each participant.

    The tallies at a time depend on the log and that time alone. Asking about another time, earlier or
    later, only moves the participants between the two in or out.
    """

    def __init__(self, design: Design, participants: Iterable[Participant] = (), *, final: bool = False) -> None:
        """At the `final` look, an outcome that never came is missing."""
        self._design = design
        self._tallies = {name: _Tally(target, len(design.arms)) for name, target in design.targets.items()}
        self._delayed = [tally for tally in self._tallies.values() if tally.target.follow_up_days]
        self._absent: dict[str, Value | None] = dict.fromkeys(design.outcomes) if final else {}
        self._queue: list[Participant] = []
        self._groups: list[ArmSet] = []
        for participant in participants:
            self.enrol(participant)

    def copy(self, twins: Mapping[int, Participant]) -> "Tallies":
        """For a copy of the roster, whose participants are given by their seq."""
        twin = Tallies(self._design)
        twin._queue, twin._groups = [twins[participant.seq] for participant in self._queue], self._groups.copy()
        for tally, own in zip(twin._tallies.values(), self._tallies.values(), strict=True):
            tally.cutoff, tally.counted, tally.sums = own.cutoff, own.counted, deepcopy(own.sums)
        return twin

    def enrol(self, participant: Participant) -> None:
        if participant.available not in self._groups:
            self._add_group(participant.available)
        if self._delayed:
            if self._queue and participant.since < self._queue[-1].since:
                insort(self._queue, participant, key=_since)
            else:
                self._queue.append(participant)
        if participant.values or self._absent:
            self.count(participant, 1)

    def count(self, participant: Participant, sign: int) -> None:
        """Take a participant out (-1) before their record changes, and put them back (+1) after."""
        values, since = self._values(participant), participant.since
        for tally in self._tallies.values():
            if since <= tally.cutoff:
                tally.count(participant, values, sign)

    def counted(self, target: str, now: datetime) -> int:
        self._move_to(now)
        return self._tallies[target].counted

    @property
    def groups(self) -> list[ArmSet]:
        """In order of first appearance."""
        return list(self._groups) or [every_arm(self._design)]

    def frozen(self, now: datetime) -> TallySnapshot:
        if not self._groups:
            nobody = Tallies(self._design)
            nobody._add_group(every_arm(self._design))
            return nobody.frozen(now)
        self._move_to(now)
        return {name: tally.frozen() for name, tally in self._tallies.items()}

    def _add_group(self, group: ArmSet) -> None:
        self._groups.append(group)
        for tally in self._tallies.values():
            tally.add_group(group)

    def _values(self, participant: Participant) -> Mapping[str, Value | None]:
        if participant.flags and not participant.counts:
            return {}
        return self._absent | participant.values if self._absent else participant.values

    def _move_to(self, now: datetime) -> None:
        for tally in self._delayed:
            moved = cutoff(tally.target, now)
            old, new = (bisect_right(self._queue, time, key=_since) for time in (tally.cutoff, moved))
            for participant in self._queue[min(old, new) : max(old, new)]:
                tally.count(participant, self._values(participant), 1 if new > old else -1)
            tally.cutoff = moved
