"""Running a batch of trials to their ends, with each step on the day on which a live trial would take it."""

from collections.abc import Mapping

import numpy as np

from equipoise.allocation import schedule
from equipoise.allocation.schedule import INSTANT, NOT_DUE, Cause
from equipoise.arrays import Floats, Integers, Mask
from equipoise.simulation.trials.steps import Trials
from equipoise.simulation.trials.tallies import DelayedTally, TimedTally, arrived_by, at_places

LAST_DAY = 1e15
"""After everything that will ever happen."""


def run_to_end(trials: Trials, joins: Mapping[str, int] | None = None, committee_days: float = 0.0) -> Trials:
    """Runs the trials through their final looks.

    Each arm in `joins` opens after that many participants. The committee accepts each verdict after `committee_days`.
    """
    calendar, design, joins = Calendar(trials, committee_days), trials.design, joins or {}
    size, place = trials.roster.size, trials.roster.so_far().stop
    first_look = schedule.first_allocation_look(design) if trials.watched else size
    next_look = max(first_look, place)
    while trials.recruiting.any():
        place = int(min(next_look, size, *(at for arm, at in joins.items() if not _has_joined(trials, arm))))
        if place == size:
            break
        if opened := [arm for arm, at in joins.items() if at <= place and not _has_joined(trials, arm)]:
            calendar.open_arms(place, opened)
            next_look = max(first_look, place)
        if next_look == place:
            calendar.advance(place, look=True)
            next_look = schedule.next_allocation_look(design, place)
    calendar.advance(size, look=False)
    calendar.close()
    return trials


def _has_joined(trials: Trials, arm: str) -> bool:
    return bool(trials.joined[trials.design.arms.index(arm)])


class Calendar:
    """Keeps a `today` for each trial. All trials reach each allocation look together, so that it is one batch."""

    def __init__(self, trials: Trials, committee_days: float) -> None:
        self.trials, self.roster, self.design = trials, trials.roster, trials.design
        design, batch = trials.design, trials.roster.trials
        self.today = np.zeros(batch)
        self._committee_days = committee_days
        self._tallies = {name: tally for name, tally in trials.tallies.items() if isinstance(tally, TimedTally)}
        self._own_rules = [rule for rule in design.stopping if rule.looks and "interim" in rule.at]
        self._seen = {schedule.counter_of(design, rule): np.zeros(batch, np.int64) for rule in self._own_rules}
        self._calendar_look = np.full(batch, np.inf)
        self._admitted = trials.admits.copy()
        self._awaited = schedule.targets_awaited(design, trials.models) if trials.algorithm.prompt_looks else set()
        delayed = any(isinstance(self._tallies[name], DelayedTally) for name in trials.watched)
        may_wait = design.stopping and (delayed or not design.allocation.binding)
        self._acts_between_arrivals = (
            self._own_rules or may_wait or design.allocation.update_every_days or design.subgroup_factor
        )
        """Whether anything that matters can happen between one arrival and the next."""

    def advance(self, stop: int, *, look: bool) -> None:
        """Enrols up to `stop`, and does all that falls due before the next arrival. `look` adds an allocation look."""
        if self._acts_between_arrivals:
            self._run(stop, np.full(self.roster.trials, look), to_next_arrival=True)
            return
        self.trials.enrol(stop)
        if look:
            self._move_to(np.broadcast_to(self.roster.days[stop], self.today.shape))
            self.trials.look(self._bounds("allocation"), np.flatnonzero(self.trials.recruiting))

    def open_arms(self, stop: int, arms: list[str]) -> None:
        """Opens late arms straight after the randomization that fills the places up to `stop`."""
        self._run(stop, np.zeros(self.roster.trials, bool), to_next_arrival=False)
        self.trials.amend(opened=arms)
        self._calendar_look[:] = np.inf

    def close(self) -> None:
        """Takes the final look, once everyone has been followed."""
        for tally in self._tallies.values():
            tally.advance(np.full_like(self.today, LAST_DAY))
        if self.design.stopping:
            self.trials.look(self._bounds("final"), final=True)
            self.trials.decide(LAST_DAY)

    def _run(self, stop: int, owed: Mask, *, to_next_arrival: bool) -> None:
        """Take each trial's next event in turn. An allocation look is owed[trial] once the trial reaches `stop`."""
        trials, roster = self.trials, self.roster
        while True:
            recruiting = trials.recruiting & (roster.next_place < roster.size)
            self._redraw(recruiting)
            own, decision = self._own_look_day(), trials.committee.next_decision(roster.trials)
            allocation = np.where(recruiting, self._calendar_look, np.inf)
            if self._enrol(stop, np.minimum(np.minimum(own, decision), allocation)):
                continue
            arrival = np.where(recruiting, at_places(roster.days, roster.next_place), np.inf)
            reached = recruiting & (roster.next_place >= stop)
            if (owing := owed & reached).any():
                allocation = np.where(owing, np.minimum(allocation, self._complete_day(arrival)), allocation)
            day = np.minimum(np.minimum(np.where(own < arrival, own, np.inf), decision), allocation)
            due = (day <= np.minimum(arrival, LAST_DAY)) & (to_next_arrival | ~reached)
            if not due.any():
                return
            self._move_to(np.where(due, np.maximum(day, self.today), self.today))
            deciding = due & (decision <= self.today)
            allocating = due & ~deciding & (allocation <= self.today + INSTANT)
            stopping, bounds = due & ~deciding & ~allocating, self._bounds("stopping")
            if (stopping & (bounds == NOT_DUE).all(-1)).any():
                continue  # some outcomes were missing, so those looks come later, and the others wait for them
            if allocating.any():
                bounds = np.where(allocating[:, None], self._bounds("allocation"), bounds)
                following = schedule.next_calendar_look(self.design, self._calendar_look, self.today)
                self._calendar_look = np.where(allocating, following, self._calendar_look)
                owed &= ~(allocating & reached)
            trials.decide(np.where(deciding, self.today, -np.inf))
            self._look(np.flatnonzero(allocating | stopping), bounds)

    def _enrol(self, stop: int, day: Floats) -> bool:
        """Enrol those who arrive by day[trial], until an arm may be full. Returns whether there was anyone."""
        trials, roster, start = self.trials, self.roster, self.roster.next_place
        arrived = arrived_by(roster.days, np.minimum(day, LAST_DAY))
        trials.enrol(np.minimum(np.minimum(arrived, stop), start + trials.room()))
        moved = roster.next_place > start
        self.today = np.where(moved, np.maximum(at_places(roster.days, roster.next_place - 1), self.today), self.today)
        return bool(moved.any())

    def _redraw(self, recruiting: Mask) -> None:
        """Draws later arrivals again in the trials whose recruiting subgroups have changed."""
        admits, redraw = self.trials.admits, self.roster.cohort.redraw
        if redraw and len(rows := np.flatnonzero(recruiting & (admits != self._admitted).any(-1))):
            redraw(rows, self.roster.next_place[rows], self.today[rows], admits[rows])
            self._admitted = admits.copy()

    def _own_look_day(self) -> Floats:
        """The first day[trial] on which a stopping rule could reach the next of its `looks`."""
        roster, day = self.roster, np.full_like(self.today, np.inf)
        places = np.where(self.trials.recruiting, roster.size, roster.next_place)
        for (name, count), seen in self._seen.items():
            rules = (rule for rule in self._own_rules if schedule.counter_of(self.design, rule) == (name, count))
            wanted = np.min([schedule.next_own_look(rule, seen) for rule in rules], 0).clip(max=roster.size + 1)
            day = np.minimum(day, self._tallies[name].earliest_day(count, wanted.astype(np.int64), places))
        return np.where(self.trials.ended, np.inf, day)

    def _complete_day(self, arrival: Floats) -> Floats:
        """An allocation look is taken as soon as its data are complete, or else when the next participant arrives."""
        if not self._awaited:
            return arrival
        complete = np.max([self._tallies[name].complete_day() for name in self._awaited], 0)
        return np.where(self.roster.enrolled > 0, np.minimum(complete, arrival), arrival)

    def _move_to(self, today: Floats) -> None:
        self.today = today
        for name in self.trials.watched:
            self._tallies[name].advance(today)

    def _counts(self) -> dict[schedule.Counter, Integers]:
        return {(name, count): self._tallies[name].reached(count) for name, count in self._seen}

    def _bounds(self, cause: Cause) -> Integers:
        counts = {} if cause == "final" else self._counts()
        return schedule.bounds_due(self.design, self.trials.models, cause, self._seen, counts, self.roster.trials)

    def _look(self, rows: Integers, bounds: Integers) -> None:
        self.trials.look(bounds, rows, decided_at=self.today[:, None] + self._committee_days)
        for counter, count in self._counts().items():
            self._seen[counter][rows] = count[rows]
