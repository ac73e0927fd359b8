"""Widens intervals and p-values to allow for interim looks that could have ended the trial."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from equipoise.arrays import Integers
from equipoise.design import Design


def stopping_sizes(design: Design, looked_at: Iterable[int] = ()) -> Integers:
    """The sample sizes at which the design can give a verdict, in rising order, and then its full size.

    Looks by the calendar have no planned sizes, so the sizes that the trial really `looked_at` are used for them.
    """
    rule, size = design.allocation, design.max_participants
    every = range(rule.burn_in or 0, size, rule.update_every) if rule.update_every else rule.update_at or ()
    regular = [*every, *(looked_at if rule.update_every_days else ())]
    sizes = {n for each in design.stopping if "interim" in each.at for n in each.looks or regular}
    return np.array([*sorted(n for n in sizes if 0 < n < size), size])


def level_at_each(sizes: Integers, level: float) -> float:
    """The level that each interval needs for all of those at `sizes` to hold together with chance `level`.

    This is Pocock's constant boundary.
    """
    return math.erf(brentq(lambda c: _chance_to_cross(sizes, c) - (1 - level), 1, 10) / math.sqrt(2))


def widened_level(sizes: Integers, level: float) -> float:
    """The level of an interval whose data a verdict ended early.

    A trial that runs to its end keeps its usual interval, which can miss too. So the early ends get only half of the
    error. With all of it, a design with Pocock's own bounds would cover a true null 92.5% of the time.
    """
    return level_at_each(sizes, (1 + level) / 2) if len(sizes) > 1 else level


def repeated_p_value(sizes: Integers, nominal: float) -> float:
    """The chance under the null of a one-sided p-value this small at any of `sizes`."""
    return max(min(_chance_to_cross(sizes, -ndtri(nominal)) / 2, 0.5), nominal) if 0 < nominal < 0.5 else nominal


def _chance_to_cross(sizes: Integers, c: float) -> float:
    """A random walk leaves c standard errors with a chance of about 2 Phi(-c) + c phi(c) sum g exp(-0.583 c sqrt(g)).

    The sum is over the gaps g between the sizes' logarithms. That gives c to about 0.02.
    """
    gaps = np.diff(np.log(sizes))
    crossing = c * math.exp(-c * c / 2) / math.sqrt(2 * math.pi) * (gaps * np.exp(-0.583 * c * gaps**0.5)).sum()
    return float(math.erfc(c / math.sqrt(2)) + crossing)
