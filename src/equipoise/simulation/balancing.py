"""What permuted blocks and minimization remember of earlier participants, in a batch of trials."""

from collections.abc import Sequence

import numpy as np

from equipoise.allocation.balanced import block_places, minimization_shares
from equipoise.allocation.draw import pick
from equipoise.allocation.ppb import Integers, Mask, apportion
from equipoise.design import Design
from equipoise.simulation.cohort import Cohort, Numbers


class Counts:
    """A count for each arm, trial, eligibility group and combination of the factors' levels.

    groups[participant, trial] is filled in as participants are admitted.
    """

    def __init__(self, design: Design, cohort: Cohort, factors: Sequence[Numbers], groups: Integers | None) -> None:
        participants, trials = cohort.tickets.shape
        strata = np.zeros((participants, 1), np.int64)
        for levels in factors:
            strata = strata * (int(levels.max()) + 1) + levels
            if strata.max() >= participants:  # most combinations are empty: number only those that occur
                strata = np.array([np.unique(column, return_inverse=True)[1] for column in strata.T]).T
        self._strata, self._groups, self._trials = strata, groups, np.arange(trials)
        self._per_group = (int(strata.max()) + 1) * trials
        group_count = 1 if groups is None else 1 + len(design.eligibility)
        self._counts = np.zeros((len(design.arms), group_count * self._per_group), np.int64)

    def get(self, participant: int) -> Integers:
        """[trial, arm], in the participant's stratum."""
        return self._counts.take(self._places(participant), 1).T

    def set(self, participant: int, counts: Integers) -> None:
        places = self._places(participant)
        for stored, count in zip(self._counts, counts.T, strict=True):
            stored[places] = count

    def add(self, participant: int, arms: Integers, change: Mask | Integers) -> None:
        self._counts.ravel()[arms * self._counts.shape[1] + self._places(participant)] += change

    def _places(self, participant: int) -> Integers:
        places: Integers = self._strata[participant] * len(self._trials) + self._trials
        return places if self._groups is None else places + self._groups[participant] * self._per_group


class Blocks:
    """The places left in the current block of each stratum and eligibility group."""

    def __init__(self, design: Design, cohort: Cohort, groups: Integers | None) -> None:
        self._design, self._cohort = design, cohort
        self._left = Counts(design, cohort, cohort.levels, groups)

    def draw(self, participant: int, available: Mask, drawing: Mask) -> Integers:
        """The participant's arm[trial]. Only the trials that are `drawing` remember it."""
        sizes = self._cohort.size_tickets
        left = self._left.get(participant)
        places = block_places(self._design, left, available, sizes[participant % len(sizes)])
        arms = pick(apportion(places), self._cohort.tickets[participant, :, None])[:, 0]
        self._left.set(participant, places if drawing.all() else np.where(drawing[:, None], places, left))
        self._left.add(participant, arms, drawing * -1)
        return arms


class Minimization:
    """The participants on each arm, at each level of each factor, in each eligibility group."""

    def __init__(self, design: Design, cohort: Cohort, groups: Integers | None) -> None:
        self._design, self._cohort = design, cohort
        factors = [[levels] for levels in cohort.levels] or [[]]
        self._alike = [Counts(design, cohort, factor, groups) for factor in factors]

    def draw(self, participant: int, available: Mask) -> Integers:
        alike = np.array([counts.get(participant).T for counts in self._alike]).transpose(2, 0, 1)
        weights = apportion(minimization_shares(self._design, alike, available))
        return pick(weights, self._cohort.tickets[participant, :, None])[:, 0]

    def remember(self, participant: int, arms: Integers, drawing: Mask) -> None:
        for counts in self._alike:
            counts.add(participant, arms, drawing)
