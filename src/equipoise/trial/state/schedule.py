"""When looks fall due, and which stopping rules run at each."""

import math
from datetime import datetime

import numpy as np

from equipoise.allocation.ppb import Integers
from equipoise.allocation.stopping import NOT_DUE, final_bounds, interim_bounds, looks_reached
from equipoise.design import Design
from equipoise.trial.events import LookCause
from equipoise.trial.state.tallies import Tallies


class Schedule:
    """With an external posterior, rules on the allocation's target wait for a look that someone asks for."""

    def __init__(self, design: Design, analysed: dict[str, int] | None = None) -> None:
        self._design = design
        rule = design.allocation
        self._external = design.target.name if rule.posterior else None
        self.next_allocation: float = (rule.burn_in or 0) if rule.adaptive or rule.update_every else math.inf
        self.analysed = dict.fromkeys(design.targets, 0) | (analysed or {})
        """For each target, the most counted outcomes that its stopping rules have seen."""
        self._next_analyses = self._find_next_analyses()

    def copy(self) -> "Schedule":
        twin = Schedule(self._design, self.analysed)
        twin.next_allocation = self.next_allocation
        return twin

    def analysis_due(self, tallies: Tallies, now: datetime) -> bool:
        waiting = self._next_analyses
        return bool(waiting) and any(tallies.counted(target, now) >= needed for target, needed in waiting)

    def bounds(self, cause: LookCause, tallies: Tallies, now: datetime, *, has_draws: bool) -> Integers:
        """bounds[rule] for a look about to be taken."""
        design = self._design
        if cause == "final":
            bounds = final_bounds(design)
        else:
            taken = looks_reached(design, {name: np.array([n]) for name, n in self.analysed.items()})
            reached = looks_reached(design, {name: np.array([tallies.counted(name, now)]) for name in self.analysed})
            bounds = interim_bounds(design, taken, reached, np.array([cause != "stopping"]))[0]
        if self._waits(cause) or not has_draws:
            bounds[[design.target_of(rule).name == self._external for rule in design.stopping]] = NOT_DUE
        return bounds

    def look_taken(self, cause: LookCause, tallies: Tallies, now: datetime, enrolled: int) -> None:
        rule = self._design.allocation
        if cause in ("allocation", "upload") and enrolled >= self.next_allocation:
            every = rule.update_every
            self.next_allocation = enrolled + every - (enrolled - (rule.burn_in or 0)) % every if every else math.inf
        if cause != "final":
            for name, seen in self.analysed.items():
                if (counted := tallies.counted(name, now)) > seen and not (
                    name == self._external and self._waits(cause)
                ):
                    self.analysed[name] = counted
            if self._next_analyses:
                self._next_analyses = self._find_next_analyses()

    @staticmethod
    def _waits(cause: LookCause) -> bool:
        return cause in ("allocation", "stopping")

    def _find_next_analyses(self) -> list[tuple[str, int]]:
        return [
            (name, needed)
            for rule in self._design.stopping
            if "interim" in rule.at and (name := self._design.target_of(rule).name) != self._external
            for needed in [look for look in rule.looks or () if look > self.analysed[name]][:1]
        ]
