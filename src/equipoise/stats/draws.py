"""Probabilities from joint draws, each the share of the draws in which an event holds.

Two values tie if they differ by at most `TIE` times their draw's magnitude.
"""

from collections.abc import Callable

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.stats.posteriors import JointDraws

TIE = 1e-12


def _share(happened: Mask | Floats) -> Floats:
    # Along a contiguous axis NumPy sums pairwise, which keeps 100,000 split ties exact to 1e-12.
    share: Floats = np.ascontiguousarray(happened.swapaxes(-1, -2)).mean(-1)
    return share


def _slack(post: JointDraws) -> Floats:
    return TIE * post.magnitude[..., None]


def _for_each_mask(post: JointDraws, among: Mask, shares: Callable[[Mask], Floats]) -> Floats:
    """Apply `shares` to masks [..., 1, arms]. For a single set of draws, each distinct mask is done once."""
    if post.values.ndim > 2 or not among.size:
        return shares(among[..., None, :])
    masks, which = np.unique(among.reshape(-1, among.shape[-1]), axis=0, return_inverse=True)
    return np.take([shares(mask[None]) for mask in masks], which.reshape(among.shape[:-1]), axis=0)


def best(post: JointDraws, among: Mask) -> Floats:
    def shares(mask: Mask) -> Floats:
        values = np.where(mask, post.values, -np.inf)
        leads = mask & (values >= values.max(-1, keepdims=True) - _slack(post))
        return _share(leads / np.maximum(leads.sum(-1, keepdims=True), 1))

    return _for_each_mask(post, among, shares)


def exceeds(post: JointDraws, threshold: Floats) -> Floats:
    return _share(post.values - np.atleast_1d(threshold)[..., None, :] > _slack(post))


def exceeds_control(post: JointDraws, control: int, margin: float) -> Floats:
    return _share(post.values - post.values[..., [control]] - margin > _slack(post))


def near_control(post: JointDraws, control: int, margin: float) -> Floats:
    return _share(margin - np.abs(post.values - post.values[..., [control]]) > _slack(post))


def range_below(post: JointDraws, margin: float, among: Mask) -> Floats:
    def shares(mask: Mask) -> Floats:
        top = np.where(mask, post.values, -np.inf).max(-1, keepdims=True)
        bottom = np.where(mask, post.values, np.inf).min(-1, keepdims=True)
        return _share(margin - np.maximum(top - bottom, 0) > _slack(post))

    return _for_each_mask(post, among, shares)[..., 0]
