"""What is known of one target's outcomes in a batch of trials, and their tallies."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from equipoise.allocation.schedule import INSTANT
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Target
from equipoise.models.tallies import observed
from equipoise.simulation.cohort import Numbers, Observed
from equipoise.simulation.trials.roster import Roster, between, stretches


class Known(NamedTuple):
    """Arrays are [participant, trial]. Someone is `followed` once nothing more of their outcome is to come."""

    counted: Mask
    followed: Mask
    values: Numbers
    days: Floats | None = None


def arrived_by(days: Floats, today: Floats) -> Integers:
    """How many of the rising days[participant, trial] are at most today[trial], by bisection."""
    if days.shape[1] == 1:
        return np.searchsorted(days[:, 0], today, side="right")
    trials = np.arange(len(today))
    count = np.zeros(len(today), np.int64)
    for power in reversed(range(len(days).bit_length())):
        more = np.minimum(count + 2**power, len(days))
        count += (more - count) * (days.take((more - 1) * len(today) + trials) <= today)
    return count


def at_places(days: Floats, places: Integers) -> Floats:
    """days[participant, trial] at places[trial], or at the nearest place that there is."""
    found: Floats = np.take_along_axis(days, places.clip(0, len(days) - 1)[None], 0)[0]
    return found


class Tally(ABC):
    def __init__(self, target: Target, roster: Roster) -> None:
        self.target, self.roster = target, roster
        self._sums = np.zeros((0, len(target.cells) or 3, len(roster.design.arms), roster.trials))
        self._centre: float | None = None
        """Measurements are summed about a typical value, so that their squares do not cancel."""

    @abstractmethod
    def known(self) -> Known:
        """What is known of each participant so far."""

    def reported_share(self) -> Floats:
        """[trial]: the share of the due outcomes that has been reported."""
        return np.ones(self.roster.trials)

    @property
    def cells(self) -> Floats:
        """[trial, group, arm, cell], as in `models.tallies`."""
        sums = self._for_every_group()
        if not (self.target.categorical or self.target.time_to_event):
            number, total, squares = sums.swapaxes(0, 1)
            shift = total / np.maximum(number, 1)
            mean = ((self._centre or 0.0) + shift) * (number > 0)
            sums = np.stack([number, mean, np.maximum(squares - total * shift, 0)], 1)
        return sums.transpose(3, 0, 2, 1)

    def _for_every_group(self) -> Floats:
        """Returns sums[group, cell, arm, trial], after making room for any new groups."""
        if new := len(self.roster.offered) - len(self._sums):
            self._sums = np.concatenate([self._sums, np.zeros((new, *self._sums.shape[1:]))])
        return self._sums

    def _add(self, some: slice | Integers, arms: Integers, outcomes: Observed, sign: int = 1) -> None:
        """Add the outcomes that are present to the sums, or take them away."""
        sums, (values, present, days) = self._for_every_group(), outcomes
        groups, cells, arm_count, trials = sums.shape
        flat, stride = sums.reshape(-1), arm_count * trials
        where = arms * trials + np.arange(trials)
        if groups > 1:
            where += self.roster.groups[some] * np.int64(cells * stride)

        def picked(array: Numbers) -> Numbers:
            whole = np.broadcast_to(array, where.shape)
            return whole.ravel() if present is None else whole[present]

        if self.target.categorical:
            where += values.astype(np.int64) * stride
            flat += sign * np.bincount(picked(where), minlength=len(flat))
        elif len(places := picked(where)):
            values = picked(values).astype(float)
            if days is None:
                self._centre = float(np.median(values)) if self._centre is None else self._centre
                values -= self._centre
            for cell, amounts in enumerate((None, values, values**2 if days is None else picked(days))):
                flat += sign * np.bincount(places + cell * stride, amounts, len(flat))


class GivenTally(Tally):
    """Outcomes that are the same in every trial. They come in any order, and can be corrected."""

    def __init__(self, target: Target, roster: Roster) -> None:
        super().__init__(target, roster)
        self._values, self._days = np.full((roster.size, 1), np.nan), np.zeros((roster.size, 1))
        self._followed = np.zeros((roster.size, 1), bool)
        self.reported = 1.0

    def record(self, places: Integers, values: Floats, days: Floats | None, followed: Mask | None) -> None:
        self.count(places[~np.isnan(self._values[places, 0])], -1)
        self._values[places, 0], self._days[places, 0] = values, 0 if days is None else days
        self._followed[places, 0] = ~np.isnan(values) if followed is None else followed
        self.count(places, 1)

    def count(self, places: Integers, sign: int) -> None:
        """Take some participants out (-1) before anything about them changes, and put them back (+1) after."""
        roster, given = self.roster, self._values[places, 0]
        if self.target.categorical:
            for cell in np.unique(given[~np.isnan(given)]):
                some = places[given == cell]
                counts = roster.by_group(roster.counts(some), some)
                self._for_every_group()[:, int(cell)] += sign * counts.transpose(1, 2, 0)
            return
        for part in stretches(0, len(places), roster.trials):
            some = places[part]
            counted, _, values, days = self._known(some)
            self._add(some, roster.arms_of(some), Observed(values, None if counted.all() else counted, days), sign)

    def known(self) -> Known:
        return self._known(self.roster.so_far())

    def reported_share(self) -> Floats:
        return np.full(self.roster.trials, self.reported)

    def _known(self, some: slice | Integers) -> Known:
        enrolled, values = self.roster.counts(some), self._values[some]
        days = self._days[some] if self.target.time_to_event else None
        return Known(enrolled & ~np.isnan(values), enrolled & self._followed[some], np.nan_to_num(values), days)


class TimedTally(Tally):
    """Outcomes that become known as time passes. A `count` is "counted" or "followed", as in a stopping rule."""

    @abstractmethod
    def advance(self, today: Floats) -> None:
        """Count what is known by today[trial], which never goes back."""

    @abstractmethod
    def reached(self, count: str) -> Integers:
        """[trial]: the number of outcomes of that kind so far."""

    @abstractmethod
    def earliest_day(self, count: str, wanted: Integers, places: Integers) -> Floats:
        """The first day[trial] on which the count could reach wanted[trial], if places[trial] people enrol in all."""

    @abstractmethod
    def complete_day(self) -> Floats:
        """The day[trial] by which everyone who is enrolled will have been followed."""

    def _observe(self, some: slice, arms: Integers) -> Observed:
        assert self.roster.cohort.observe is not None
        return self.roster.cohort.observe(self.target, some, arms)


class PromptTally(TimedTally):
    """Each outcome counts when its follow-up ends. So they count in order of arrival, and each is added once."""

    def __init__(self, target: Target, roster: Roster) -> None:
        super().__init__(target, roster)
        self._followed = np.zeros(roster.trials, np.int64)

    def advance(self, today: Floats) -> None:
        roster, followed = self.roster, self.roster.next_place.copy()
        if wait := self.target.follow_up_days:
            followed = np.minimum(followed, arrived_by(roster.days, today - wait + INSTANT))
        moving = followed > self._followed
        if not moving.any():
            return
        for some in stretches(self._followed[moving].min(), followed[moving].max(), roster.trials):
            arms = roster.arms_of(some)
            values, present, _ = self._observe(some, arms)
            due = between(some, self._followed, followed)
            counted = due if present is None else present if due is None else due & present
            self._add(some, arms, Observed(values, counted))
        self._followed = followed

    def known(self) -> Known:
        some = self.roster.so_far()
        values, present, _ = self._observe(some, self.roster.arms_of(some))
        followed = np.arange(some.stop)[:, None] < self._followed
        return Known(followed if present is None else followed & present, followed, values)

    def reached(self, count: str) -> Integers:
        return self._followed if count == "followed" else observed(self.target, self.cells).sum((1, 2)).astype(np.int64)

    def earliest_day(self, count: str, wanted: Integers, places: Integers) -> Floats:
        """The count is reached on that very day, unless some of the next outcomes turn out to be missing."""
        needed = self._followed + wanted - self.reached(count)
        return np.where(needed <= places, at_places(self.roster.days, needed - 1) + self.target.follow_up_days, np.inf)

    def complete_day(self) -> Floats:
        return at_places(self.roster.days, self.roster.next_place - 1) + self.target.follow_up_days


class DelayedTally(TimedTally):
    """Times to events, and outcomes that are reported late. They count out of order, so each look counts afresh."""

    def __init__(self, target: Target, roster: Roster) -> None:
        super().__init__(target, roster)
        shape = roster.size, roster.trials
        self._lags = roster.cohort.lags.get(target.name, np.zeros((roster.size, 1)))
        self._values, self._days, self._present = np.zeros(shape), np.zeros(shape), np.ones(shape, bool)
        self._counts_from = {count: np.full(shape, np.inf) for count in ("counted", "followed")}
        self._noted = np.zeros(roster.trials, np.int64)
        self._today = np.full(roster.trials, -np.inf)
        self._stale = False

    def advance(self, today: Floats) -> None:
        self._note_arrivals()
        self._today, self._stale = today + INSTANT, True

    @property
    def cells(self) -> Floats:
        if self._stale:
            some, (counted, _, values, days) = self.roster.so_far(), self.known()
            self._sums, self._stale = np.zeros_like(self._sums), False
            self._add(some, self.roster.arms_of(some), Observed(values, counted, days))
        return super().cells

    def known(self) -> Known:
        some, outcome = self.roster.so_far(), self.target.time_to_event
        followed, present = self._counts_from["followed"][some] <= self._today, self._present[some]
        if outcome is None:
            return Known(followed & present, followed, self._values[some])
        elapsed = self._today - self.roster.days[some] - self._lags[some]
        happened, at_risk = outcome.known_after(self._values[some] == 1, self._days[some], elapsed)
        return Known(self.roster.counts(some) & present & (outcome.assessed(elapsed) > 0), followed, happened, at_risk)

    def reported_share(self) -> Floats:
        """A time to event is due at each assessment, until the event."""
        some, outcome, known = self.roster.so_far(), self.target.time_to_event, self.known()
        elapsed, reported = self._today - self.roster.days[some], known.followed
        due = elapsed >= self.target.follow_up_days
        if outcome is not None and known.days is not None:
            assessed = outcome.assessed(elapsed)
            due, reported = assessed > 0, reported | (known.counted & (known.days >= assessed))
        due &= self.roster.counts(some)
        return np.where(due.any(0), (due & reported).sum(0) / np.maximum(due.sum(0), 1), 1.0)

    def reached(self, count: str) -> Integers:
        reached: Integers = (self._counts_from[count][self.roster.so_far()] <= self._today).sum(0)
        return reached

    def earliest_day(self, count: str, wanted: Integers, places: Integers) -> Floats:
        """Those who have yet to arrive are assumed to count at the earliest time that anyone can."""
        self._note_arrivals()
        outcome, index = self.target.time_to_event, np.arange(self.roster.size)[:, None]
        soonest = self.roster.days + self._lags + (outcome.assess_every_days if outcome else self.target.follow_up_days)
        days = np.where((self._noted <= index) & (index < places), soonest, self._counts_from[count])
        return np.where(wanted <= places, at_places(np.sort(days, 0), wanted - 1), np.inf)

    def complete_day(self) -> Floats:
        self._note_arrivals()
        some = self.roster.so_far()
        day: Floats = self._counts_from["followed"][some].max(0, where=self.roster.counts(some), initial=0)
        return day

    def _note_arrivals(self) -> None:
        """Keep the new participants' outcomes, and the days from which they will count."""
        roster, outcome = self.roster, self.target.time_to_event
        moving = roster.next_place > self._noted
        if not moving.any():
            return
        some = slice(self._noted[moving].min(), roster.next_place[moving].max())
        values, present, days = self._observe(some, roster.arms_of(some))
        present = np.ones(values.shape, bool) if present is None else present
        wait, counts, ends = np.array(self.target.follow_up_days), present, np.True_
        if outcome is not None and days is not None:  # someone who drops out is never followed to the end
            wait, counts = outcome.counts_after(days * present), present & (values == 1)
            ends = counts | ~present | (days >= outcome.follow_up_days)
            self._days[some] = days
        day, enrolled = roster.days[some] + self._lags[some] + wait, roster.counts(some)
        self._values[some], self._present[some] = values, present
        self._counts_from["counted"][some] = np.where(enrolled & counts, day, np.inf)
        self._counts_from["followed"][some] = np.where(enrolled & ends, day, np.inf)
        self._noted = roster.next_place.copy()


def tally_for(target: Target, roster: Roster) -> Tally:
    cohort = roster.cohort
    if cohort.observe is None:
        return GivenTally(target, roster)
    return (DelayedTally if target.time_to_event or target.name in cohort.lags else PromptTally)(target, roster)
