"""The rules that do not adapt. Each gives shares[B, arm], which `apportion` turns into weights."""

import math

import numpy as np

from equipoise.allocation.ppb import Floats, Integers, Mask
from equipoise.design import Design


def fixed_shares(design: Design, available: Mask) -> Integers:
    shares: Integers = available * np.array(design.ratio)
    return shares


def block_places(design: Design, left: Integers, available: Mask, size_tickets: Integers) -> Integers:
    """The places[B, arm] in the current permuted block, or in a new one where none are `left`.

    A new block's size is the (ticket mod their number)-th of `block_sizes`. It has as many rounds of the
    ratio as that size holds when every arm is available.
    """
    left = left * available
    rounds = np.array(design.block_sizes) // sum(design.ratio)
    fresh = rounds[size_tickets % len(rounds), None] * fixed_shares(design, available)
    return np.where(left.any(-1, keepdims=True), left, fresh)


def minimization_shares(design: Design, alike: Integers, available: Mask) -> Floats:
    """Pocock-Simon, from alike[B, factor, arm]: earlier participants who share each level with this one.

    The preferred arm adds least to the variance of the counts, weighted by the ratio r: it has the least
    sum over factors of (2 * count + 1) / r. Its chance is p when r is the smallest, and rises with r, as
    1 - (1 - p) * (R - r) / (R - min r) where R = sum r, so that any ratio is kept. The other arms share
    the rest by ratio, and so do arms that tie.
    """
    assert design.allocation.p is not None
    ratio = fixed_shares(design, available)
    # Python's integers, because the common multiple of twenty ratios can outgrow 64 bits.
    common = math.lcm(*design.ratio)
    inverse = np.array([common // r for r in design.ratio], np.int64 if common < 2**30 else object)
    imbalance = (2 * alike + 1).sum(1) * inverse
    least = np.where(available, imbalance, imbalance.max(-1, keepdims=True)).min(-1, keepdims=True)
    preferred = ratio * (imbalance == least)
    total = ratio.sum(-1, keepdims=True)
    smallest = np.where(available, ratio, total).min(-1, keepdims=True)
    by_ratio = np.minimum((1 - design.allocation.p) * total / np.maximum(total - smallest, 1), 1)
    shares: Floats = by_ratio * ratio / total + (1 - by_ratio) * preferred / preferred.sum(-1, keepdims=True)
    return shares
