"""Tallies: the counts and sums that every look logs, and that are all a conjugate model needs.

A categorical target's tally[..., arm, cell] counts participants. A continuous target's has three cells: their
number, their mean, and their sum of squared distances from that mean. A time to event also has three: the number of
participants, of events, and of days at risk.
"""

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.design import Target


def observed(target: Target, tally: Floats) -> Floats:
    """The number of counted outcomes on each arm."""
    return tally.sum(-1) if target.categorical else tally[..., 0]


def pool(target: Target, tallies: Floats, include: Mask | None = None) -> Floats:
    """tally[B, arm, cell] over those of tallies[B, group, arm, cell] that include[B, group] picks."""
    if include is not None:
        tallies = tallies * include[..., None, None]
    if tallies.shape[1] == 1:
        return tallies[:, 0]
    if target.categorical or target.time_to_event:
        counts: Floats = tallies.sum(1)
        return counts
    n, mean, squares = np.moveaxis(tallies, -1, 0)
    total = n.sum(1)
    centre = (n * mean).sum(1) / np.maximum(total, 1)
    return np.stack([total, centre, (squares + n * (mean - centre[:, None]) ** 2).sum(1)], -1)


def concurrent_groups(groups: Mask, arms: Mask) -> Mask:
    """[B, group]: which of groups[group, arm] had all of arms[B, arm] available."""
    had_all: Mask = ~np.any(arms[:, None, :] & ~groups, -1)
    return had_all
