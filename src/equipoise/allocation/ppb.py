"""Probabilities and weights as integer parts per billion, so that replay does not depend on rounding."""

import numpy as np

from equipoise.arrays import Floats, Integers

PPB = 10**9
SUBPARTS = 1024
MOST_ARMS = 20
FAILED = -1
"""Stands for a probability whose integral did not reach its accuracy."""


def to_ppb(probabilities: Floats) -> Integers:
    """The nearest whole parts, or FAILED for NaN."""
    return np.fmax(np.rint(probabilities * PPB), FAILED).astype(np.int64)


def apportion(shares: Floats | Integers) -> Integers:
    """weights[B, arm] in proportion to shares[B, arm] that sum to PPB.

    Each is rounded down, and the parts left over go to the largest remainders, the earlier arm first.
    So each weight is within one part of its share, and a share of zero stays zero. Remainders are compared
    in 1,024ths of a part, so that floating-point error does not settle a tie.
    """
    fine = np.rint(shares * (PPB * SUBPARTS / shares.sum(-1, keepdims=True))).astype(np.int64)
    weights: Integers = fine // SUBPARTS
    remainders = (fine - weights * SUBPARTS).T.astype(np.int16, order="C")
    priority = remainders * MOST_ARMS - np.arange(len(remainders), dtype=np.int16)[:, None]
    rank = (priority[:, None] > priority).sum(0, dtype=np.int8).T
    weights += rank < PPB - weights.sum(-1, keepdims=True)
    return weights
