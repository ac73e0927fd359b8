"""Giving the next participants of a batch of trials their arms, by the method that each trial has reached."""

import numpy as np

from equipoise.allocation.draw import pick
from equipoise.allocation.schedule import method_of
from equipoise.arrays import Integers, Mask
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.trials.balancing import Blocks, Minimization
from equipoise.simulation.trials.offers import NO_LOOK, Offers
from equipoise.simulation.trials.roster import Roster, between, stretches


class Assigner:
    """Blocks and minimization start afresh, unless they carry on from an `earlier` one."""

    def __init__(self, roster: Roster, offers: Offers, earlier: "Assigner | None" = None) -> None:
        design = roster.design
        self._roster, self._offers, self._trials = roster, offers, np.arange(roster.trials)
        self._burn_in = design.allocation.burn_in or 0
        stages = [(enrolled, looked) for enrolled in (0, self._burn_in) for looked in (False, True)]
        methods = [method_of(design, enrolled, has_probabilities=looked) for enrolled, looked in stages]
        self._uses_blocks = np.array(methods) == "blocks"
        self._blocks = Blocks(design, roster.cohort) if "blocks" in methods else None
        self.minimization = Minimization(design, roster.cohort) if "minimization" in methods else None
        if earlier:
            self._blocks, self.minimization = earlier._blocks or self._blocks, earlier.minimization

    def assign(self, stop: Integers, admits: Mask, given: int | None = None) -> None:
        """Fill the places up to stop[trial]. People are turned away unless a trial admits[trial, subgroup] theirs."""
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
            who = joining(slice(place, place + 1))
            self._assign_one(place, moving if who is None else who[0], in_blocks, given)
            place += 1
        for some in stretches(place, last, roster.trials):
            roster.keep(some, *self._by_weights(some), joining(some))
        roster.next_place = stop

    def _in_blocks(self) -> Mask:
        stage = 2 * (self._roster.enrolled >= self._burn_in) + (self._offers.standing != NO_LOOK)
        in_blocks: Mask = self._uses_blocks.take(stage)
        return in_blocks

    def _assign_one(self, place: int, joining: Mask, in_blocks: Mask, given: int | None) -> None:
        """An arm that is given takes no place in a block, though minimization counts it."""
        offers, one = self._offers, slice(place, place + 1)
        if (kinds := offers.kinds(one)) is None:
            available, restriction, group = offers.available[0].T, offers.restriction[0], offers.group[0]
        else:
            whose = kinds[0], self._trials
            available = offers.available[kinds[0], :, self._trials]
            restriction, group = offers.restriction[whose], offers.group[whose]
        arms = np.full_like(self._trials, given or 0)
        if given is None and (joining & ~in_blocks).any():
            minimizing = self.minimization
            arms = minimizing.draw(place, restriction, available) if minimizing else self._by_weights(one)[0][0]
        if given is None and self._blocks and (drawing := joining & in_blocks).any():
            arms = np.where(drawing, self._blocks.draw(place, restriction, available, drawing), arms)
        if self.minimization:
            self.minimization.remember(place, restriction, arms, joining)
        self._roster.keep(one, arms[None], group, joining[None])

    def _by_weights(self, some: slice) -> tuple[Numbers, Numbers]:
        """The arms[participant, trial] and their groups."""
        offers, tickets = self._offers, self._roster.cohort.tickets[some].T
        picks = [pick(weights.T, tickets).T for weights in offers.weights]
        if (kinds := offers.kinds(some)) is None:
            return picks[0], offers.group[0]
        return np.take_along_axis(np.array(picks), kinds[None], 0)[0], offers.group[kinds, self._trials]
