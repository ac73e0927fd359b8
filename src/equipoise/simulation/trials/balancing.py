"""What permuted blocks and minimization remember of earlier participants, in a batch of trials.

Balance is kept apart for each subset of arms that participants are restricted to: their restriction[trial].
"""

from collections.abc import Sequence

import numpy as np

from equipoise.allocation.balanced import block_places, minimization_shares
from equipoise.allocation.draw import pick
from equipoise.allocation.ppb import apportion
from equipoise.arrays import Integers, Mask
from equipoise.design import Design
from equipoise.simulation.cohort import Cohort, Numbers


class Counts:
    """A count for each arm, trial, restriction and combination of some factors' levels."""

    def __init__(self, design: Design, cohort: Cohort, factors: Sequence[Numbers]) -> None:
        participants, trials = cohort.tickets.shape
        subgroups = cohort.subgroups(design)  # these can be drawn again later, so they are read when they are needed
        self._subgroups = next((levels for levels in factors if levels is subgroups), None)
        strata = np.zeros((participants, 1), np.int64)
        for levels in (each for each in factors if each is not subgroups):
            strata = strata * (int(levels.max()) + 1) + levels
            if strata.max() >= participants:  # most combinations are empty: number only those that occur
                strata = np.array([np.unique(column, return_inverse=True)[1] for column in strata.T]).T
        restrictions = 1 if cohort.groups is None else 1 + len(design.eligibility)
        self._shape = 1 if self._subgroups is None else len(design.subgroups), restrictions, int(strata.max()) + 1
        self._strata, self._trials = strata, np.arange(trials)
        self.counts = np.zeros((len(design.arms), np.prod(self._shape) * trials), np.int64)

    def columns(self, place: int, restriction: Integers) -> Integers:
        """[trial]: the participant's columns of `counts`."""
        if self._subgroups is not None:
            restriction = self._subgroups[place] * np.int64(self._shape[1]) + restriction
        columns: Integers = (restriction * self._shape[2] + self._strata[place]) * len(self._trials) + self._trials
        return columns

    def add(self, columns: Integers, arms: Integers, change: Mask | Integers) -> None:
        self.counts.ravel()[arms * self.counts.shape[1] + columns] += change


def _factors(design: Design, cohort: Cohort) -> list[Numbers]:
    return (
        [*cohort.levels, cohort.sites]
        if design.allocation.stratify_by_site and cohort.sites is not None
        else [*cohort.levels]
    )


class Blocks:
    """The places left in the current block of each stratum."""

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self._design, self._cohort = design, cohort
        self._left = Counts(design, cohort, _factors(design, cohort))

    def draw(self, place: int, restriction: Integers, available: Mask, drawing: Mask) -> Integers:
        """The participant's arm[trial]. Only the trials that are `drawing` remember it."""
        sizes, columns = self._cohort.size_tickets, self._left.columns(place, restriction)
        left = self._left.counts.take(columns, 1).T
        places = block_places(self._design, left, available, sizes[place % len(sizes)])
        arms = pick(apportion(places), self._cohort.tickets[place, :, None])[:, 0]
        kept = places if drawing.all() else np.where(drawing[:, None], places, left)
        for stored, count in zip(self._left.counts, kept.T, strict=True):
            stored[columns] = count
        self._left.add(columns, arms, drawing * -1)
        return arms


class Minimization:
    """The participants on each arm, at each level of each factor."""

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self._design, self._cohort = design, cohort
        factors = [[levels] for levels in _factors(design, cohort)] or [[]]
        self._alike = [Counts(design, cohort, factor) for factor in factors]
        self._restrictions = np.zeros(cohort.tickets.shape, np.int16)
        self._remembered = np.zeros(cohort.tickets.shape, bool)

    def draw(self, place: int, restriction: Integers, available: Mask) -> Integers:
        alike = np.array([each.counts.take(each.columns(place, restriction), 1) for each in self._alike])
        weights = apportion(minimization_shares(self._design, alike.transpose(2, 0, 1), available))
        return pick(weights, self._cohort.tickets[place, :, None])[:, 0]

    def remember(self, place: int, restriction: Integers, arms: Integers, joining: Mask) -> None:
        np.copyto(self._restrictions[place], restriction, "unsafe", joining)
        self._remembered[place] |= joining
        for each in self._alike:
            each.add(each.columns(place, restriction), arms, joining)

    def recount(self, place: int, arms: Integers, sign: int) -> None:
        """Take an earlier participant out (-1), or put them back (+1)."""
        for each in self._alike:
            each.add(each.columns(place, self._restrictions[place].astype(int)), arms, sign * self._remembered[place])
