"""Probabilities and weights as integer parts per billion, which outlive any library's last digits."""

import numpy as np

from equipoise.arrays import Floats as Floats
from equipoise.arrays import Integers as Integers
from equipoise.arrays import Mask as Mask
from equipoise.arrays import take as take

PPB = 10**9
FAILED = -1
"""Stands for a probability that the integrator could not vouch for."""


def to_ppb(probabilities: Floats) -> Integers:
    """The nearest whole parts, or FAILED for NaN."""
    return np.fmax(np.rint(probabilities * PPB), FAILED).astype(np.int64)


def apportion(shares: Floats | Integers) -> Integers:
    """weights[B, arm] in proportion to shares[B, arm] that sum to PPB.

    Each is rounded down, and the parts left over go to the largest remainders, the earlier arm first.
    So no weight is a whole part from its share, and a share of zero stays zero. Remainders are compared
    in 1,024ths of a part, so that floating-point error does not settle a tie.
    """
    fine = np.rint(shares * (PPB * 1024 / shares.sum(-1, keepdims=True))).astype(np.int64)
    weights: Integers = fine >> 10
    claim = (fine.T & 1023).astype(np.int16, order="C") * 32
    claim -= np.arange(len(claim), dtype=np.int16)[:, None]
    rank = (claim[:, None] > claim).sum(0, dtype=np.int8).T
    weights += rank < PPB - weights.sum(-1, keepdims=True)
    return weights
