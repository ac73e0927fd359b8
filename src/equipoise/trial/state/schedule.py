"""How far a live trial has got through its schedule of looks."""

import math
from collections.abc import Mapping
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation import schedule
from equipoise.allocation.schedule import INSTANT, Cause, Counter
from equipoise.design import Design
from equipoise.models.seam import Model

SECONDS_A_DAY = 86_400


class Schedule(Struct, frozen=True, gc=False):
    next_allocation: float
    """The number of participants at which the next allocation look falls due."""
    next_day: float
    """The day, counted from 1970, on which the next one falls due by the calendar."""
    seen: Mapping[Counter, int]
    """The highest count that the stopping rules have seen, for each counter that a rule uses."""
    next_stopping: tuple[tuple[Counter, float], ...]
    """The counts at which a rule calls for a look of its own."""

    @classmethod
    def starting(cls, design: Design, models: Mapping[str, Model], seen: Mapping[Counter, int]) -> "Schedule":
        """The schedule at the start of a trial, or after an amendment."""
        counters = [(name, count) for name in design.targets for count in ("counted", "followed")]
        kept = {counter: seen.get(counter, 0) for counter in counters}
        return cls(schedule.first_allocation_look(design), math.inf, kept, _next_stopping(design, models, kept))

    def calendar_due(self, now: datetime) -> bool:
        return self.next_day < math.inf and now.timestamp() / SECONDS_A_DAY >= self.next_day - INSTANT

    def after(
        self,
        design: Design,
        models: Mapping[str, Model],
        cause: Cause,
        now: datetime,
        enrolled: int,
        counts: Mapping[Counter, int],
    ) -> "Schedule":
        """The schedule after a look whose data had reached these `counts`."""
        if cause == "final":
            return self
        next_allocation, next_day = self.next_allocation, self.next_day
        if cause in ("allocation", "upload") and (enrolled >= next_allocation or self.calendar_due(now)):
            next_allocation = schedule.next_allocation_look(design, enrolled)
            if design.allocation.update_every_days:
                today = np.array(now.timestamp() / SECONDS_A_DAY)
                next_day = float(schedule.next_calendar_look(design, np.array(next_day), today))
        seen = dict(self.seen)
        for counter, most in self.seen.items():
            if counts[counter] > most and schedule.is_judged(models[counter[0]], cause):
                seen[counter] = counts[counter]
        passed = any(seen[counter] >= count for counter, count in self.next_stopping)
        next_stopping = _next_stopping(design, models, seen) if passed else self.next_stopping
        return Schedule(next_allocation, next_day, seen, next_stopping)


def _next_stopping(
    design: Design, models: Mapping[str, Model], seen: Mapping[Counter, int]
) -> tuple[tuple[Counter, float], ...]:
    counters = ((rule, schedule.counter_of(design, rule)) for rule in design.stopping)
    counts = (
        (counter, float(schedule.next_own_look(rule, np.array(seen[counter]))))
        for rule, counter in counters
        if schedule.is_judged(models[counter[0]], "stopping")
    )
    return tuple((counter, count) for counter, count in counts if count < math.inf)
