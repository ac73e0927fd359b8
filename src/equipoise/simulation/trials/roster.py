"""Who has been assigned to which arm in a batch of trials, and which arms they could have had."""

import numpy as np

from equipoise.arrays import Integers, Mask
from equipoise.design import Design
from equipoise.simulation.cohort import Cohort, Numbers

NOBODY = -1
AT_ONCE = 2**15
"""The participants in one array operation, over all trials. This many stay in the processor's cache."""


def stretch_length(trials: int) -> int:
    return max(AT_ONCE // trials, 1)


def stretches(start: int, stop: int, trials: int) -> list[slice]:
    """Cuts the places from `start` to `stop` into pieces that fit in the processor's cache."""
    step = stretch_length(trials)
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def count_true(chosen: Mask) -> Integers:
    """Returns chosen.sum(0). NumPy adds bytes many times faster, so it adds at most 255 rows at a time."""
    total = np.zeros(chosen.shape[1:], np.int64)
    for first in range(0, len(chosen), 255):
        total += chosen[first : first + 255].view(np.uint8).sum(0, np.uint8)
    return total


def between(some: slice, start: Integers, stop: Integers) -> Mask | None:
    """Marks which of some[participant, trial] lie from start[trial] up to stop[trial]. Returns None if all do."""
    if start.max() <= some.start and some.stop <= stop.min():
        return None
    index = np.arange(some.start, some.stop)[:, None]
    return (start <= index) & (index < stop)


class Roster:
    """The assignments of a batch. A participant's place is their index in the cohort. Groups are as in `LookData`."""

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self.design, self.cohort = design, cohort
        self.size, self.trials = cohort.tickets.shape
        self.days = np.arange(self.size, dtype=float)[:, None] if cohort.days is None else cohort.days
        self.arms = np.full((self.size, self.trials), NOBODY, np.int8)
        self.groups = np.zeros((self.size, self.trials), np.int16)
        self.duplicates = np.zeros(self.size, bool)
        self.next_place = np.zeros(self.trials, np.int64)
        self.enrolled = np.zeros(self.trials, np.int64)
        """The number of participants in each trial, without duplicates and people who were turned away."""
        self.arms_added: list[int] = []
        """The places before which arms were added."""
        self.offered = np.ones((1, len(design.arms)), bool)
        """[group, arm]"""
        self.subgroups = np.zeros(1, np.int64)
        """[group]"""

    def groups_of(self, subgroup: int, offered: Mask) -> Integers:
        """Returns the group[row] of those who are offered[row, arm], and adds any group that is new."""
        groups = np.zeros(len(offered), np.int64)
        if subgroup == 0 and offered.all():
            return groups
        distinct, which = np.unique(offered, axis=0, return_inverse=True)
        for index, arms in enumerate(distinct):
            known = np.flatnonzero((self.offered == arms).all(-1) & (self.subgroups == subgroup))
            groups[which.ravel() == index] = known[0] if len(known) else len(self.offered)
            if not len(known):
                self.offered, self.subgroups = np.vstack([self.offered, arms]), np.append(self.subgroups, subgroup)
        return groups

    def keep(self, some: slice, arms: Numbers, groups: Numbers, joining: Mask | None) -> None:
        """Store the assignments of those who are joining[participant, trial]. None stands for all."""
        where = True if joining is None else joining
        self.arms[some] = arms if joining is None else np.where(joining, arms.astype(np.int8), self.arms[some])
        if len(self.offered) > 1:
            np.copyto(self.groups[some], groups, "unsafe", where)
        self.enrolled += some.stop - some.start if joining is None else count_true(joining)

    def counts(self, some: slice | Integers) -> Mask:
        """[participant, trial]: who is enrolled."""
        enrolled: Mask = (self.arms[some] != NOBODY) & ~self.duplicates[some, None]
        return enrolled

    def so_far(self) -> slice:
        return slice(0, int(self.next_place.max()))

    def arms_of(self, some: slice | Integers) -> Integers:
        """Returns arms that can be used as indices. Someone who has no arm is given arm 0."""
        arms: Integers = np.maximum(self.arms[some], 0).astype(np.int64)
        return arms

    def by_group(self, chosen: Mask, some: slice | Integers) -> Integers:
        """[trial, group, arm]: the number of some participants who are chosen[participant, trial]."""
        arms, counts = self.arms[some], np.zeros((len(self.offered), len(self.design.arms), self.trials), np.int64)
        groups = self.groups[some] if len(counts) > 1 else None
        for group, by_arm in enumerate(counts):
            members = chosen if groups is None else chosen & (groups == group)
            if members.any():
                by_arm[:] = [count_true(members & (arms == arm)) for arm in range(len(by_arm))]
        return counts.transpose(2, 0, 1)

    def by_subgroup(self) -> Integers:
        """[trial, subgroup, arm]: the number who are enrolled."""
        some, members = self.so_far(), np.arange(len(self.design.subgroups))[:, None] == self.subgroups
        enrolled: Integers = members @ self.by_group(self.counts(some), some)
        return enrolled
