"""The participants and tickets of a batch of trials. All of the engine's randomness comes from here.

Arrays are [participant, trial], in order of arrival. One that is the same in every trial has one column.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from equipoise.allocation.ppb import PPB
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, Target

Numbers = NDArray[Any]
"""An array of any numeric type. Those with an entry for each participant of each trial use a narrow one."""


class Observed(NamedTuple):
    """Some participants' outcomes, as they will stand once follow-up is over."""

    values: Numbers
    """The cell of a categorical target, the score of a continuous one, or 1 for an event."""
    present: Mask | None = None
    """Who has a value that counts. None stands for everyone."""
    days: Floats | None = None
    """For a time to event, the day of the event or else the last day of follow-up."""


Observe = Callable[[Target, slice, Integers], Observed]
"""Takes a target, some participants and their arms, and returns their outcomes."""
Redraw = Callable[[Integers, Integers, Floats, Mask], None]
"""Takes some trials, their next places, today and recruiting[row, subgroup]. Draws their later arrivals again."""


@dataclass(frozen=True)
class Cohort:
    tickets: Numbers
    size_tickets: Numbers
    """These choose the sizes of blocks. They are used again from the first if they run out."""
    observe: Observe | None = None
    """None if the outcomes are given one by one, with `Trials.record`."""
    days: Floats | None = None
    """The days of arrival. None stands for one participant a day."""
    levels: tuple[Numbers, ...] = ()
    """For each of the design's stratification factors, the place of the participant's level in its list."""
    groups: Numbers | None = None
    """Rows of `eligibility_groups`. None if nobody is restricted."""
    sites: Numbers | None = None
    covariates: Mapping[str, Floats] = field(default_factory=dict)
    lags: Mapping[str, Floats] = field(default_factory=dict)
    """For each target that is reported late, the days from when a report is due until it comes."""
    redraw: Redraw | None = None
    """Called when the subgroups that recruit have changed. Without it, people who cannot join use up their places."""

    def size_tickets_of(self, places: slice) -> Numbers:
        return self.size_tickets.take(np.arange(places.start, places.stop) % len(self.size_tickets), 0)

    def subgroups(self, design: Design) -> Numbers | None:
        return self.levels[list(design.strata).index(design.subgroup_factor)] if design.subgroup_factor else None


def eligibility_groups(design: Design) -> Mask:
    """[group, arm]: first every arm, and then each subset that a participant may be restricted to."""
    return np.array([[arm in subset for arm in design.arms] for subset in [design.arms, *design.eligibility]])


def random_tickets(design: Design, rng: np.random.Generator, participants: int, trials: int) -> tuple[Numbers, Numbers]:
    """Tickets for the draws, and for the sizes of the blocks that the design expects to open."""
    in_blocks = participants if design.allocation.rule == "blocks" else design.allocation.burn_in or 1
    tickets = rng.integers(PPB, size=(participants, trials), dtype=np.int32)
    return tickets, rng.integers(PPB, size=(in_blocks, trials), dtype=np.int32)
