"""The rules that do not adapt. Each gives shares[B, arm], which `apportion` turns into weights."""

import math

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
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
    """Pocock-Simon minimization. alike[B, factor, arm] counts the earlier participants at this one's levels."""
    return shares_favouring(design, preferred_arms(design, alike, available), available)


def preferred_arms(design: Design, alike: Integers, available: Mask) -> Mask:
    """The available arms that would add least to the variance of the counts, weighted by the ratio r.

    These have the least sum over factors of (2 * count + 1) / r.
    """
    # Python's integers, because the common multiple of twenty ratios can outgrow 64 bits.
    common = math.lcm(*design.ratio)
    inverse = np.array([common // r for r in design.ratio], np.int64 if common < 2**30 else object)
    imbalance = (2 * alike.sum(1) + alike.shape[1]) * inverse
    least = np.where(available, imbalance, imbalance.max(-1, keepdims=True)).min(-1, keepdims=True)
    preferred: Mask = available & (imbalance == least)
    return preferred


def shares_favouring(design: Design, preferred: Mask, available: Mask) -> Floats:
    """The shares of a biased coin that keeps to the design's ratio r.

    A preferred arm's chance is 1 - (1 - p) * (R - r) / (R - min r), where R = sum r. That is p for the arm with the
    smallest ratio. The other arms share the rest by ratio, and so do preferred arms that tie.
    """
    assert design.allocation.p is not None
    ratio = fixed_shares(design, available)
    favoured = ratio * preferred
    total = ratio.sum(-1, keepdims=True)
    smallest = np.where(available, ratio, total).min(-1, keepdims=True)
    by_ratio = np.minimum((1 - design.allocation.p) * total / np.maximum(total - smallest, 1), 1)
    shares: Floats = by_ratio * ratio / total + (1 - by_ratio) * favoured / favoured.sum(-1, keepdims=True)
    return shares
