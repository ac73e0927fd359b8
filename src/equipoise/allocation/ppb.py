"""Probabilities and weights as integer parts per billion, which outlive any library's last digits."""

import numpy as np

from equipoise.arrays import Floats as Floats
from equipoise.arrays import Integers as Integers
from equipoise.arrays import Mask as Mask
from equipoise.arrays import take as take

PPB = 10**9
FINER = 1024
MOST_ARMS = 20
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
    fine = np.rint(shares * (PPB * FINER / shares.sum(-1, keepdims=True))).astype(np.int64)
    weights: Integers = fine // FINER
    remainders = (fine - weights * FINER).T.astype(np.int16, order="C")
    claims = remainders * MOST_ARMS - np.arange(len(remainders), dtype=np.int16)[:, None]
    stronger_claims = (claims[:, None] > claims).sum(0, dtype=np.int8).T
    weights += stronger_claims < PPB - weights.sum(-1, keepdims=True)
    return weights
