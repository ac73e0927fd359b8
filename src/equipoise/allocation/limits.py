"""Shares in proportion to scores, as far as each arm's limits allow."""

import numpy as np

from equipoise.arrays import Floats

TINY = 1e-200


def within_limits(score: Floats, low: Floats, high: Floats) -> Floats:
    """clip(lambda * score, low, high)[B, arm], with the lambda that makes each row's total 1.

    Each round scales the free arms to fill what is left, and then fixes some arms at a limit. If the total shortfall
    under the minimums exceeds the total excess over the maximums, lambda can only fall, so the arms under their
    minimum are fixed. Otherwise those over their maximum are. The result is exact, in at most one round an arm.

    A score of zero counts as a tiny one, so such arms share equally whatever the others cannot take.
    The limits must be feasible.
    """
    free = np.where(low < high, np.fmax(score, TINY), 0.0)
    settled = np.where(low < high, 0.0, low)
    while True:
        left = 1 - settled.sum(-1, keepdims=True)
        wanted = free * (left / np.maximum(free.sum(-1, keepdims=True), TINY))
        allowed = np.where(free > 0, wanted.clip(low, high), 0.0)
        gap = allowed - wanted
        if not gap.any():
            shares: Floats = settled + wanted
            return shares
        settle = np.where(gap.sum(-1, keepdims=True) > 0, gap > 0, gap < 0)
        settled = np.where(settle, allowed, settled)
        free = np.where(settle, 0.0, free)
