"""A trial run again on the simulation's engine, with other tickets and everything else as it happened.

If no arm differs, then who came, what was reported and corrected when, and so when looks fell, would have been
the same whatever the arms. A script holds all of that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from equipoise.allocation.look import rounded
from equipoise.allocation.ppb import Floats, Integers
from equipoise.analysis.history import Counted
from equipoise.design import Design, Target
from equipoise.simulation.cohort import Cohort, Numbers
from equipoise.simulation.counting import stretches
from equipoise.simulation.engine import Trials
from equipoise.simulation.variants import binding


@dataclass(frozen=True)
class Script:
    """Look i comes after assigned[i] assignments, of which enrolled[i] count, and tests bounds[i, rule].

    `counted` says what each target's tally held at each look. `given` has the arms that were not drawn, by
    place, and `duplicates` the (assignments by then, place) of each one found. `levels` and `groups` are a cohort's.
    """

    design: Design
    size: int
    assigned: Integers
    enrolled: Integers
    bounds: Integers
    counted: Mapping[str, Counted]
    given: Mapping[int, int]
    duplicates: Sequence[tuple[int, int]] = ()
    levels: tuple[Integers, ...] = ()
    groups: Integers | None = None


class Rerun(Trials):
    """A batch of trials that follow a script. last_look[trial] is the look that ended one, if any did."""

    def __init__(self, script: Script, tickets: Numbers, size_tickets: Numbers) -> None:
        cohort = Cohort(tickets, size_tickets, _unused, levels=script.levels, groups=script.groups)
        super().__init__(binding(script.design), cohort, lambda *_: rounded)
        self.last_look = np.zeros_like(self.enrolled)
        self._given = script.given
        self._interruptions = sorted([*script.duplicates, *((place, place) for place in script.given)], reverse=True)
        known = {
            name: _Changes(
                self.design.targets[name], script.counted[name], len(script.assigned), self.tallies[name].cells
            )
            for name in self._watched
        }
        for look, bounds in enumerate(script.bounds):
            self._assign(int(script.assigned[look]))
            rows = np.flatnonzero(~self.ended)
            if not len(rows):
                return
            for name, changes in known.items():
                self.tallies[name].cells = changes.at(look, self.arms, self._groups)
            self.last_look[rows] = look
            # The power n/2N goes by the participants who count, which leaves out duplicates.
            assigned, self.enrolled = self.enrolled, np.full_like(self.enrolled, script.enrolled[look])
            self._look(rows, np.broadcast_to(bounds, (len(assigned), len(bounds))))
            self.enrolled = assigned
        self._assign(script.size)

    def _assign(self, stop: int) -> None:
        while self._interruptions and self._interruptions[-1][0] < stop:
            assigned, place = self._interruptions.pop()
            self._enrol(np.where(self.ended, self.enrolled, assigned))
            if place == assigned:
                self._take_given(place)
            elif self._minimization:
                self._minimization.remember(place, np.maximum(self.arms[place], 0).astype(np.int64), ~self.ended * -1)
        self._enrol(np.where(self.ended, self.enrolled, stop))

    def _take_given(self, place: int) -> None:
        """An arm that was not drawn takes no place in a block, though minimization counts it."""
        going = ~self.ended
        self.arms[place, going] = self._given[place]
        self.enrolled = self.enrolled + going
        if self._groups is not None and self.cohort.groups is not None:
            self._groups[place] = self.cohort.groups[place]
        if self._minimization:
            self._minimization.remember(place, np.full_like(self.enrolled, self._given[place]), going)


class _Changes:
    """One target's tallies from look to look. Unlike in a simulation, outcomes come in any order, and can go."""

    def __init__(self, target: Target, counted: Counted, looks: int, empty: Floats) -> None:
        moments = np.concatenate([counted.first, counted.last])
        order = np.argsort(moments, kind="stable")
        self._target, self._sums = target, empty.copy("F")
        self._starts = np.searchsorted(moments[order], np.arange(looks + 1)).tolist()
        self._places, self._values = np.tile(counted.places, 2)[order], np.tile(counted.values, 2)[order, None]
        self._signs = np.repeat([1.0, -1.0], len(counted.places))[order, None]
        # Sums are taken about a typical value, so that the squares do not cancel.
        self._centre = float(np.median(counted.values)) if len(counted.values) else 0.0

    def at(self, look: int, arms: Integers, groups: Integers | None) -> Floats:
        """cells[trial, group, arm, cell]. Those of a trial that has ended are not to be read."""
        trials, group_count, arm_count, _ = self._sums.shape
        flat, stride = self._sums.reshape(-1, order="F"), trials * group_count * arm_count
        for some in stretches(self._starts[look], self._starts[look + 1], trials):
            places, values, signs = self._places[some], self._values[some], self._signs[some]
            where = np.maximum(arms[places], 0) * np.int64(trials * group_count) + np.arange(trials)
            if groups is not None:
                where += groups[places] * trials
            if self._target.categorical:
                _add(flat, where + values.astype(np.int64) * stride, signs)
            else:
                for power in range(3):
                    _add(flat, where + power * stride, signs * (values - self._centre) ** power)
        if self._target.categorical:
            return self._sums
        number, total, squares = np.moveaxis(self._sums, -1, 0)
        shift = total / np.maximum(number, 1)
        return np.asfortranarray(np.stack([number, self._centre + shift, np.maximum(squares - total * shift, 0)], -1))


def _add(sums: Floats, where: Integers, amounts: Floats) -> None:
    sums += np.bincount(where.ravel(), np.broadcast_to(amounts, where.shape).ravel(), len(sums))


def _unused(*_: object) -> NoReturn:
    raise AssertionError("a re-run takes its outcomes from the script")
