"""The chance that a weighted sum of independent gamma variables is positive.

With M(s) = prod (1 - s gap)^-alpha, it is the integral of M(s) / (2 pi i s) up a line to the right of
zero. The path taken here crosses the real axis at the integrand's saddle point, and bends to the side on
which the factor with the largest alpha shrinks. The integrand then falls away with little oscillation, and
the midpoint rule is good to about 1e-8.
"""

import numpy as np

from equipoise.arrays import Floats

STEP = 0.15
BEND = 0.4
NODES_AT_ONCE = 12
MAX_NODES = 1200
NEGLIGIBLE = 1e-10
NUMBERS_AT_ONCE = 4096


def prob_positive(alpha: Floats, gap: Floats) -> Floats:
    """P(sum(gap * G) > 0) over the last axis, for independent G ~ Gamma(alpha). NaN if it does not converge."""
    alpha, gap = np.broadcast_arrays(alpha, gap)
    shape, levels = gap.shape[:-1], gap.shape[-1]
    alpha, gap = alpha.reshape(-1, levels), gap.reshape(-1, levels)
    flipped = (alpha * gap).sum(1) > 0  # the smaller tail is the one to integrate
    gap = np.where(flipped[:, None], -gap, gap)
    top = gap.max(1)
    tail = np.zeros(len(top))
    possible, step = np.flatnonzero(top > 0), NUMBERS_AT_ONCE // levels
    for start in range(0, possible.size, step):
        cases = possible[start : start + step]
        tail[cases] = _along_path(alpha[cases].T.copy(), gap[cases].T.copy() / top[cases])
    return np.where(flipped, 1 - tail, tail).reshape(shape)


def _saddle(alpha: Floats, gap: Floats) -> Floats:
    """Roughly where M(s) / s is least on 0 < s < 1, by bisection on the logit of s."""
    logit, step = np.zeros(gap.shape[1]), 20.0
    for _ in range(12):
        pull = gap / (1 + np.exp(-logit) - gap)
        logit += np.where((alpha * pull).sum(0) > 1, -step, step)
        step /= 2
    saddle: Floats = 1 / (1 + np.exp(-logit))
    return saddle


def _along_path(alpha: Floats, gap: Floats) -> Floats:
    """The integral along the path s = saddle * (1 + width * (across + i up)).

    `alpha` and `gap` are [levels, cases], scaled so that the largest gap is one.
    """
    gap = _saddle(alpha, gap) * gap
    pull, height = gap / (1 - gap), -(alpha * np.log1p(-gap)).sum(0)
    width = 1 / np.sqrt(1 + (np.maximum(alpha, 1) * pull**2).sum(0))
    pull *= width
    bend = np.copysign(BEND, -gap[alpha.argmax(0), np.arange(len(height))])
    total = np.zeros(len(height))
    active = np.flatnonzero(height > np.log(NEGLIGIBLE / 100))  # exp(height) bounds the tail, by Chernoff
    for start in range(0, MAX_NODES, NODES_AT_ONCE):
        if not active.size:
            break
        v = (start + 0.5 + np.arange(NODES_AT_ONCE)[:, None]) * STEP
        across, up = bend[active] * (np.cosh(v) - 1), np.sinh(v)
        pulls, shapes = pull[:, None, active], alpha[:, None, active]
        real, imaginary = 1 - pulls * across, pulls * up
        size = height[active] - (shapes * np.log(real**2 + imaginary**2)).sum(0) / 2
        phase = (shapes * np.arctan2(imaginary, real)).sum(0)
        slope = (bend[active] * up + 1j * np.cosh(v)) / (1 / width[active] + across + 1j * up)
        terms = np.exp(size + 1j * phase) * slope
        total[active] += terms.imag.sum(0)
        active = active[np.abs(terms[-1]) > NEGLIGIBLE]
    total[active] = np.nan
    return total * (STEP / np.pi)
