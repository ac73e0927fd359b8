"""The tallies of a batch of trials, which grow as follow-up passes."""

import numpy as np

from equipoise.allocation.ppb import Floats, Integers, Mask
from equipoise.design import Target
from equipoise.models.tallies import observed, pool
from equipoise.simulation.cohort import Cohort

AT_ONCE = 2**15
"""Participants in one array operation: few enough to stay in the processor's cache."""


def stretches(start: int, stop: int, trials: int) -> list[slice]:
    step = max(AT_ONCE // trials, 1)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def between(some: slice, start: Integers, stop: Integers) -> Mask | None:
    """Which of some[participant, trial] are from start[trial] up to stop[trial]; None if all are."""
    if start.max() <= some.start and some.stop <= stop.min():
        return None
    index = np.arange(some.start, some.stop)[:, None]
    return (start <= index) & (index < stop)


def arrived_by(days: Floats, now: Floats) -> Integers:
    """How many of the rising days[participant, trial] are at most now[trial], by bisection."""
    if days.shape[1] == 1:
        return np.searchsorted(days[:, 0], now, side="right")
    trials = np.arange(len(now))
    count = np.zeros(len(now), np.int64)
    for power in reversed(range(len(days).bit_length())):
        more = np.minimum(count + 2**power, len(days))
        count += (more - count) * (days.take((more - 1) * len(now) + trials) <= now)
    return count


class Tally:
    """One target's cells[trial, group, arm, cell], over the first followed[trial] participants."""

    def __init__(self, target: Target, trials: int, groups: int, arms: int) -> None:
        self.target = target
        self.cells = np.zeros((trials, groups, arms, len(target.cells) or 3), order="F")
        self.followed = np.zeros(trials, np.int64)

    @property
    def counted(self) -> Integers:
        """Outcomes[trial], which leaves out participants who have none."""
        counted: Integers = observed(self.target, self.cells).sum((1, 2)).astype(np.int64)
        return counted

    def advance(self, cohort: Cohort, arms: Integers, groups: Integers | None, followed: Integers) -> None:
        """Count the participants up to followed[trial], who got arms[participant, trial]."""
        moving = followed > self.followed
        if not moving.any():
            return
        trials, group_count, arm_count, _ = self.cells.shape
        for some in stretches(self.followed[moving].min(), followed[moving].max(), trials):
            given = arms[some].astype(np.int64)
            values, present = cohort.observe(self.target, some, given)
            due = between(some, self.followed, followed)
            place = given * (trials * group_count) + np.arange(trials)
            if groups is not None:
                place += groups[some] * np.int64(trials)
            counts = due if present is None else present if due is None else due & present
            if self.target.categorical:
                place += values * np.int64(trials * group_count * arm_count)
                self._count(place, counts)
            else:
                which = ... if counts is None else counts
                self._measure(place[which].ravel(), np.broadcast_to(values, place.shape)[which].ravel())
        self.followed = np.maximum(self.followed, followed)

    def _count(self, place: Integers, counts: Mask | None) -> None:
        found = np.bincount(place.ravel() if counts is None else place[counts], minlength=self.cells.size)
        self.cells += found.reshape(self.cells.shape, order="F")

    def _measure(self, place: Integers, values: Floats) -> None:
        size = self.cells.size // 3
        number = np.bincount(place, minlength=size)
        mean = np.bincount(place, values, size) / np.maximum(number, 1)
        squares = np.bincount(place, (values - mean[place]) ** 2, size)
        both = np.array([self.cells.T.reshape(3, size), [number, mean, squares]])
        merged = pool(self.target, both.transpose(2, 0, 1)[:, :, None])
        self.cells = np.asfortranarray(merged.reshape(self.cells.shape, order="F"))
