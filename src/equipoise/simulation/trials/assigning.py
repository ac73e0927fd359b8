"""Gives the next participants of a batch of trials their arms, by the method that each trial has reached."""

import numpy as np

from equipoise.allocation.draw import pick
from equipoise.allocation.schedule import method_of
from equipoise.arrays import Integers, Mask
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.trials.balancing import Arrivals, Minimization, blocks_for, to_bits
from equipoise.simulation.trials.offers import NO_LOOK, Offers
from equipoise.simulation.trials.roster import Roster, between, stretch_length, stretches


class Assigner:
    """Blocks and minimization start afresh, unless they carry on from an `earlier` assigner."""

    def __init__(self, roster: Roster, offers: Offers, earlier: "Assigner | None" = None) -> None:
        design = roster.design
        self._roster, self._offers, self._trials = roster, offers, np.arange(roster.trials)
        self._burn_in = design.allocation.burn_in or 0
        stages = [(enrolled, looked) for enrolled in (0, self._burn_in) for looked in (False, True)]
        methods = [method_of(design, enrolled, has_probabilities=looked) for enrolled, looked in stages]
        self._uses_blocks = np.array(methods) == "blocks"
        self._blocks = blocks_for(design, roster.cohort) if "blocks" in methods else None
        self.minimization = Minimization(design, roster.cohort) if "minimization" in methods else None
        if earlier:
            self._blocks, self.minimization = earlier._blocks or self._blocks, earlier.minimization

    def assign(self, stop: Integers, admits: Mask, given: int | None = None) -> None:
        """Fills the places up to stop[trial]. A participant joins only if admits[trial, subgroup] is true."""
        roster, start = self._roster, self._roster.next_place
        moving = stop > start
        place, last = int(start[moving].min()), int(stop[moving].max())
        subgroups, everyone = roster.cohort.subgroups(roster.design), admits[moving].all()

        def joining(some: slice) -> Mask | None:
            due = between(some, start, stop)
            if everyone:
                return due
            admitted = admits[self._trials, 0 if subgroups is None else subgroups[some]]
            return np.broadcast_to(admitted if due is None else due & admitted, roster.arms[some].shape)

        while place < last:
            in_blocks = self._in_blocks() & moving & (place < stop)
            if given is None and not self.minimization and not in_blocks.any():
                break
            some = slice(place, min(place + self._steady_length(in_blocks), last))
            who = joining(some)
            self._assign_in_turn(some, moving[None] if who is None else who, in_blocks, given)
            place = some.stop
        for some in stretches(place, last, roster.trials):
            roster.keep(some, *self._by_weights(some), joining(some))
        roster.next_place = stop

    def _in_blocks(self) -> Mask:
        stage = 2 * (self._roster.enrolled >= self._burn_in) + (self._offers.standing != NO_LOOK)
        in_blocks: Mask = self._uses_blocks.take(stage)
        return in_blocks

    def _steady_length(self, in_blocks: Mask) -> int:
        """How many participants to take next, so that no trial's burn-in ends among them."""
        left = self._burn_in - self._roster.enrolled
        return int(left.min(where=in_blocks & (left > 0), initial=stretch_length(self._roster.trials)))

    def _assign_in_turn(self, some: slice, joining: Mask, in_blocks: Mask, given: int | None) -> None:
        """An arm that is `given` takes no place in a block, though minimization counts it."""
        offers, roster, kinds = self._offers, self._roster, self._offers.kinds(some)

        def own(by_kind: Integers) -> Integers:
            return by_kind[:1] if kinds is None else by_kind[kinds, self._trials]

        restriction = np.zeros((1, 1), np.int64) if roster.cohort.groups is None else own(offers.restriction)
        arrivals = Arrivals(some, own(to_bits(offers.available)), restriction, joining)
        drawing = joining.any(0) & (given is None)
        in_blocks, others = drawing & in_blocks, drawing & ~in_blocks
        arms = np.full(roster.arms[some].shape, given or 0, np.int8)
        if others.any() and not self.minimization:
            arms[:] = self._by_weights(some)[0]
        if self._blocks and in_blocks.any():
            np.copyto(arms, self._blocks.draw(arrivals._replace(joining=joining & in_blocks)), where=in_blocks)
        if self.minimization:
            self.minimization.assign(arrivals, arms, others)
        roster.keep(some, arms, own(offers.group), None if joining.all() else arrivals.each(joining))

    def _by_weights(self, some: slice) -> tuple[Numbers, Numbers]:
        """Draws arms[participant, trial] with the weights in force, and returns them with their groups."""
        offers, tickets = self._offers, self._roster.cohort.tickets[some].T
        picks = [pick(weights.T, tickets).T for weights in offers.weights]
        if (kinds := offers.kinds(some)) is None:
            return picks[0], offers.group[0]
        return np.take_along_axis(np.array(picks), kinds[None], 0)[0], offers.group[kinds, self._trials]
