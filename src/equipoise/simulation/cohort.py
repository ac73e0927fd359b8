"""Everything that chance decides about a batch of trials, as the engine's argument.

Arrays are [participant, trial], in order of arrival. One that is the same in every trial has one column.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from equipoise.allocation.ppb import PPB, Floats, Integers, Mask
from equipoise.design import Design, Target

Numbers = NDArray[Any]
"""Of the narrowest type that holds them, since there is one for each participant of each trial."""
Observe = Callable[[Target, slice, Integers], tuple[Numbers, Mask | None]]
"""(target, some participants, their arms) -> their cells or scores, and who has one (None: everyone)."""


@dataclass(frozen=True)
class Cohort:
    """`size_tickets` start over if they run out. `days` may be None where no outcome has follow-up.

    `levels` numbers the levels of each stratum factor, and then the sites if the design stratifies by site.
    `groups` are rows of `eligibility_groups`.
    """

    tickets: Numbers
    size_tickets: Numbers
    observe: Observe
    days: Floats | None = None
    levels: tuple[Numbers, ...] = ()
    groups: Numbers | None = None


def eligibility_groups(design: Design) -> Mask:
    """[group, arm]: first every arm, and then each subset that a participant may be restricted to."""
    return np.array([[arm in subset for arm in design.arms] for subset in [design.arms, *design.eligibility]])


def random_tickets(design: Design, rng: np.random.Generator, participants: int, trials: int) -> tuple[Numbers, Numbers]:
    """Tickets for the draws, and for the sizes of the blocks that the design expects to open."""
    in_blocks = participants if design.allocation.rule == "blocks" else design.allocation.burn_in or 1
    return _tickets(rng, (participants, trials)), _tickets(rng, (in_blocks, trials))


def uniform(rng: np.random.Generator, shape: tuple[int, int]) -> Numbers:
    """From 0 up to 1, in steps of 2^-24."""
    bits = _bits(rng, shape)
    bits >>= 8
    return np.multiply(bits.view(np.int32), np.float32(2**-24), dtype=np.float32)


def _tickets(rng: np.random.Generator, shape: tuple[int, int]) -> Numbers:
    """The chance of a ticket under any weight is right to 2^-32, which is less than a part."""
    tickets = np.empty(shape, np.int32)
    np.multiply(_bits(rng, shape), PPB / 2**32, out=tickets, casting="unsafe")
    return tickets


def _bits(rng: np.random.Generator, shape: tuple[int, int]) -> Numbers:
    """32 random bits each, several times faster than the generator's own methods give them."""
    size = shape[0] * shape[1]
    return rng.bit_generator.random_raw((size + 1) // 2).view(np.uint32)[:size].reshape(shape)
