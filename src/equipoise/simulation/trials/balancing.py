"""Permuted blocks and minimization in a batch of trials.

Each draw depends on the one before, so participants are taken one at a time. Most designs have few possible sets of
weights. The allocation stages then work out all of them beforehand, and each draw looks its weights up in a table.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from equipoise.allocation.balanced import block_places, preferred_arms, shares_favouring
from equipoise.allocation.draw import pick
from equipoise.allocation.ppb import apportion
from equipoise.arrays import Integers, Mask
from equipoise.design import Design
from equipoise.simulation.cohort import Cohort, Numbers

LARGEST_TABLE = 2**16


class Arrivals(NamedTuple):
    """Some consecutive participants. Arrays are [participant, trial], and an axis that does not vary has length 1."""

    places: slice
    available: Integers
    """The arms that each can be given, packed by `to_bits`."""
    restriction: Integers
    """The row of `eligibility_groups` that each is restricted to. Balance is kept separately for each."""
    joining: Mask
    """Who is enrolled."""

    def each(self, array: Numbers) -> Numbers:
        """Returns the array with a row for each participant."""
        return np.broadcast_to(array, (self.places.stop - self.places.start, *array.shape[1:]))


def to_bits(arms: Mask) -> Integers:
    """Packs arms[..., arm, trial] into one number for each trial, with a bit for each arm."""
    bits: Integers = (arms * (1 << np.arange(arms.shape[-2], dtype=np.int32))[:, None]).sum(-2, np.int32)
    return bits


def from_bits(bits: Integers, design: Design) -> Mask:
    """Unpacks bits[row] into a mask[row, arm]."""
    arms: Mask = ((bits & (1 << np.arange(len(design.arms), dtype=np.int32))[:, None]) > 0).T
    return arms


class Strata:
    """Gives a column number to each combination of trial, restriction and some factors' levels."""

    def __init__(self, design: Design, cohort: Cohort, factors: Sequence[Numbers]) -> None:
        participants, self._trials = cohort.tickets.shape
        subgroups = cohort.subgroups(design)  # these can be drawn again later, so they are read when they are needed
        self._subgroups = next((levels for levels in factors if levels is subgroups), None)
        strata = np.zeros((participants, 1), np.int64)
        for levels in (each for each in factors if each is not subgroups):
            strata = strata * (int(levels.max()) + 1) + levels
            if strata.max() >= participants:  # most combinations are empty: number only those that occur
                strata = np.array([np.unique(column, return_inverse=True)[1] for column in strata.T]).T
        self._strata, self._stratum_count = strata, int(strata.max()) + 1
        self._restriction_count = 1 if cohort.groups is None else 1 + len(design.eligibility)
        subgroup_count = 1 if self._subgroups is None else len(design.subgroups)
        self.column_count = subgroup_count * self._restriction_count * self._stratum_count * self._trials

    def columns(self, places: slice, restriction: Integers) -> Integers:
        """Returns the columns[participant, trial] of some participants."""
        if self._subgroups is not None:
            restriction = self._subgroups[places] * np.int64(self._restriction_count) + restriction
        strata = restriction * self._stratum_count + self._strata[places]
        columns: Integers = strata * self._trials + np.arange(self._trials)
        return columns


def _factors(design: Design, cohort: Cohort) -> list[Numbers]:
    by_site = design.allocation.stratify_by_site
    return [*cohort.levels, cohort.sites] if by_site and cohort.sites is not None else [*cohort.levels]


class WeightTable:
    """Draws as `pick` does, from any row of weights[row, arm]."""

    def __init__(self, weights: Integers) -> None:
        self._cumulative = np.ascontiguousarray(weights.T[:-1].cumsum(0), np.int32)

    def draw(self, rows: Integers, tickets: Numbers) -> Numbers:
        arms: Numbers = np.add.reduce((self._cumulative.take(rows, 1) <= tickets).view(np.int8), 0, np.int8)
        return arms


class Blocks:
    """Keeps the places that are left on each arm in the current block of each stratum."""

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self._design, self._cohort = design, cohort
        self._strata = Strata(design, cohort, _factors(design, cohort))
        self._left = np.zeros((len(design.arms), self._strata.column_count), np.int64)

    def draw(self, arrivals: Arrivals) -> Numbers:
        """Returns arms[participant, trial]. Only those who are joining take a place in a block."""
        columns = self._strata.columns(arrivals.places, arrivals.restriction)
        tickets, size_tickets = self._cohort.tickets[arrivals.places], self._cohort.size_tickets_of(arrivals.places)
        available, joining = arrivals.each(arrivals.available), arrivals.each(arrivals.joining)
        arms = np.empty(columns.shape, np.int8)
        for index, own in enumerate(columns):
            left = self._left.take(own, 1).T
            places = block_places(self._design, left, from_bits(available[index], self._design), size_tickets[index])
            arms[index] = pick(apportion(places), tickets[index, :, None])[:, 0]
            for arm, stored in enumerate(self._left):
                stored[own] = np.where(joining[index], places[:, arm] - (arms[index] == arm), left[:, arm])
        return arms


class TabulatedBlocks:
    """Gives the same arms as `Blocks`, several times faster.

    A block's state is one number, which encodes the places left on every arm. The table has a row for each block size,
    set of available arms and state. A row gives the weights, and the state that follows each arm.
    """

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self._cohort, self._strata = cohort, Strata(design, cohort, _factors(design, cohort))
        self._states = np.zeros(self._strata.column_count, np.int64)
        self._shape, limits = _table_shape(design), _place_limits(design)
        size, bits, state = np.indices(self._shape).reshape(3, -1)
        nobody = bits == 0  # these rows are for people who do not join, and they leave the state as it is
        available = from_bits(bits, design) | nobody[:, None]
        places = block_places(design, np.transpose(np.unravel_index(state, limits)), available, size)
        self._weights = WeightTable(apportion(places))
        strides = np.array([math.prod(limits[arm + 1 :]) for arm in range(len(limits))])
        self._next_state = np.where(nobody[:, None], state[:, None], (places @ strides)[:, None] - strides)

    def draw(self, arrivals: Arrivals) -> Numbers:
        (size_count, set_count, state_count), arm_count = self._shape, self._next_state.shape[1]
        size = self._cohort.size_tickets_of(arrivals.places) % size_count if size_count > 1 else 0
        first_set = size * np.int32(set_count)  # the size tickets may be single bytes, which would overflow
        first_rows = arrivals.each((first_set + arrivals.available * arrivals.joining) * state_count)
        columns = self._strata.columns(arrivals.places, arrivals.restriction)
        tickets, arms = self._cohort.tickets[arrivals.places], np.empty(columns.shape, np.int8)
        for index, own in enumerate(columns):
            rows = self._states.take(own) + first_rows[index]
            arms[index] = drawn = self._weights.draw(rows, tickets[index])
            self._states[own] = self._next_state.take(rows * arm_count + drawn)
        return arms


def blocks_for(design: Design, cohort: Cohort) -> Blocks | TabulatedBlocks:
    return (TabulatedBlocks if math.prod(_table_shape(design)) <= LARGEST_TABLE else Blocks)(design, cohort)


def _place_limits(design: Design) -> list[int]:
    """For each arm, one more than the places that it has in the largest block."""
    rounds = max(design.block_sizes) // sum(design.ratio)
    return [rounds * share + 1 for share in design.ratio]


def _table_shape(design: Design) -> tuple[int, int, int]:
    return len(design.block_sizes), 2 ** len(design.arms), math.prod(_place_limits(design))


class Minimization:
    """Keeps the number of participants on each arm, at each level of each factor."""

    def __init__(self, design: Design, cohort: Cohort) -> None:
        self._design, self._cohort = design, cohort
        factors = [[levels] for levels in _factors(design, cohort)] or [[]]
        self._factors = [Strata(design, cohort, factor) for factor in factors]
        *self._first_columns, column_count = np.cumsum([0, *(each.column_count for each in self._factors)])
        self._counts: Numbers = np.zeros((len(design.arms), column_count), np.int32)
        self._restrictions = np.zeros(cohort.tickets.shape, np.int16)
        self._counted = np.zeros(cohort.tickets.shape, bool)
        self._weights = _minimization_table(design) if 4 ** len(design.arms) <= LARGEST_TABLE else None

    def assign(self, arrivals: Arrivals, arms: Numbers, drawing: Mask) -> None:
        """Fills in arms[participant, trial] in the trials that are `drawing`, and counts everyone who joins."""
        places, any_drawing = arrivals.places, drawing.any()
        available, joining = arrivals.each(arrivals.available), arrivals.each(arrivals.joining)
        tickets = self._cohort.tickets[places]
        for index, columns in enumerate(self._columns(places, arrivals.restriction)):
            if any_drawing:
                np.copyto(arms[index], self._draw(columns, available[index], tickets[index]), where=drawing)
            self._count(columns, arms[index], joining[index])
        if self._cohort.groups is not None:
            np.copyto(self._restrictions[places], arrivals.restriction, "unsafe", joining)
        self._counted[places] |= joining

    def recount(self, place: int, arms: Integers, sign: int) -> None:
        """Takes an earlier participant out of the counts (-1), or puts them back (+1)."""
        one = slice(place, place + 1)
        self._count(self._columns(one, self._restrictions[one].astype(np.int64))[0], arms, sign * self._counted[place])

    def _columns(self, places: slice, restriction: Integers) -> Integers:
        """Returns columns[participant, factor, trial] of the counts."""
        pairs = zip(self._first_columns, self._factors, strict=True)
        return np.stack([first + factor.columns(places, restriction) for first, factor in pairs], 1)

    def _count(self, columns: Integers, arms: Numbers, change: Numbers) -> None:
        self._counts.ravel()[arms.astype(np.int64) * self._counts.shape[1] + columns] += change.astype(np.int32)

    def _draw(self, columns: Integers, bits: Integers, tickets: Numbers) -> Numbers:
        design, available = self._design, from_bits(bits, self._design)
        preferred = preferred_arms(design, self._counts.take(columns, 1).T, available)
        if self._weights:
            return self._weights.draw(bits << len(design.arms) | to_bits(preferred.T), tickets)
        return pick(apportion(shares_favouring(design, preferred, available)), tickets[:, None])[:, 0]


def _minimization_table(design: Design) -> WeightTable:
    """It has a row for each set of available arms and each set of preferred arms."""
    available, preferred = np.indices([2 ** len(design.arms)] * 2).reshape(2, -1)
    possible = (preferred & available) > 0  # the other rows are never used, but their arithmetic needs some arms
    available, preferred = (np.where(possible, bits, -1) for bits in (available, preferred & available))
    return WeightTable(apportion(shares_favouring(design, from_bits(preferred, design), from_bits(available, design))))
