"""How much wider an interval must be when a verdict chose the moment at which its data ended."""

import math

import numpy as np

from equipoise.allocation.ppb import Integers
from equipoise.design import Design


def chances_to_stop(design: Design) -> Integers:
    """The sizes at which the design's verdicts can come, rising, and then its full size."""
    rule, size = design.allocation, design.max_participants
    every = range(rule.burn_in or 0, size, rule.update_every) if rule.update_every else ()
    sizes = {n for each in design.stopping if "interim" in each.at for n in each.looks or every}
    return np.array([*sorted(n for n in sizes if 0 < n < size), size])


def level_at_each(sizes: Integers, level: float) -> float:
    """The level of intervals that hold at all of `sizes` at once with chance `level`: Pocock's constant boundary.

    A random walk leaves c standard errors with a chance of about 2 Phi(-c) + c phi(c) sum g exp(-0.583 c sqrt(g)),
    over the gaps g between the sizes' logarithms. That gives c to about 0.02.
    """
    from scipy.optimize import brentq

    gaps = np.diff(np.log(sizes))

    def excess(c: float) -> float:
        crossing = c * math.exp(-c * c / 2) / math.sqrt(2 * math.pi) * (gaps * np.exp(-0.583 * c * gaps**0.5)).sum()
        return float(math.erfc(c / math.sqrt(2)) + crossing - (1 - level))

    return math.erf(brentq(excess, 1, 10) / math.sqrt(2))
