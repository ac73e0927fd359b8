"""Tabulates densities and their distribution functions on one grid for each row of a batch. This is the fast method.

The nodes are z = centre + scale * sinh(u) for evenly spaced u: close together where the narrowest
posteriors lie, and far apart in the tails. A density that is smooth in u and dies out at both ends is
determined by such samples (Whittaker's cardinal series), so that its integral is their sum and its running
integral is a fixed matrix times them. Both conditions are checked for every arm.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from equipoise.arrays import Floats, Mask

SIZES = (48, 64, 80, 112, 160, 256, 384)
LOG_DENSITY_RANGE = 26.0  # the grid reaches to where each log density has fallen by this much
MAX_END = 2e-11  # the limit on an arm's share of its mass on the first or last node
MAX_RIPPLE = 1e-6  # the limit on its Fourier transform near the highest frequency; the error is about its square
NEGLIGIBLE = -200.0  # a floor on log densities, since an exp that underflows is ten times slower
CORE = 5.0  # an arm's core reaches this many sds on each side of its mode
STRETCH = 3.0  # the spacing stays about even over this many sds of the narrowest arm


def sizes(arms: int) -> tuple[int, ...]:
    """The numbers of nodes to try in turn. A product of more arms' curves is steeper, and needs more."""
    return SIZES[arms > 3 :]


class Table(NamedTuple):
    """Each array starts with the arms and then the rows. Divide by `mass` to get probabilities."""

    weight: Floats  # [arms, rows, nodes] the mass that each node stands for
    running: Floats  # [arms, rows, nodes] the mass on the grid below each node
    total: Floats  # [arms, rows] the mass on the grid
    mass: Floats  # [arms, rows] the mass of the whole posterior
    resolved: Mask  # [rows] whether the grid resolves every arm


@cache
def _indices(size: int) -> Floats:
    return np.arange(size, dtype=np.float64)


def high_frequency_probe(size: int) -> NDArray[np.complex128]:
    """A wave just under the grid's Nyquist frequency. At that frequency itself, its sine part would be zero."""
    wave: NDArray[np.complex128] = np.exp(0.95j * np.pi * _indices(size))
    return wave


@cache
def _matrices(size: int) -> tuple[Floats, Floats]:
    """The matrix of the running integral, 1/2 + Si(pi (j - i)) / pi, and the vectors that test a density.

    Those give its total, its ripple (two vectors) and its mass at the ends. Each test is divided by its limit.
    """
    index = np.arange(size)
    nodes, weights = np.polynomial.legendre.leggauss(12)
    lobes = np.sinc(index[:, None] + (nodes + 1) / 2) @ weights / 2
    lag = index - index[:, None]
    running = 0.5 + np.sign(lag) * (np.cumsum(lobes) - lobes)[np.abs(lag)]
    wave = high_frequency_probe(size) / MAX_RIPPLE
    ends = np.isin(index, (0, size - 1)) / MAX_END
    return running, np.array([np.ones(size), wave.real, wave.imag, ends])


def place(size: int, mode: Floats, sd: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Nodes z[rows, size] that cover every arm's `low` to `high`, and the width dz of each.

    The centre is the middle of what the arms' cores, mode +- CORE sd, have in common. The scale is STRETCH
    times the smallest sd, and more as the common part shrinks or turns into a gap.
    """
    core = CORE * sd
    highest = np.maximum.reduce(np.array((mode - core, high)), 1)
    lowest = np.minimum.reduce(np.array((mode + core, low, core)), 1)
    # For a single row, Python floats do the same arithmetic ten times faster than tiny arrays.
    single_row = highest.shape[1] == 1
    start, top = highest.ravel().tolist() if single_row else highest[..., None]
    stop, bottom, smallest = lowest.ravel().tolist() if single_row else lowest[..., None]
    centre = (start + stop) / 2
    scale = np.float64((STRETCH / CORE + 1) * smallest + (start - centre))
    first = np.arcsinh((bottom - centre) / scale)
    step = (np.arcsinh((top - centre) / scale) - first) / (size - 1)
    u = step * _indices(size)
    u += first
    z, dz = np.sinh(u), np.cosh(u)
    z *= scale
    z += centre
    dz *= scale * step
    return z.reshape(-1, size), dz.reshape(-1, size)


def tabulate(log_weight: Floats, cumulated: int, mass: Floats | None = None) -> Table:
    """The table of exp(log_weight[arms, rows, nodes]), with running masses for the first `cumulated` arms.

    Without `mass`, the grid must hold the whole of each posterior. `log_weight` is overwritten.
    """
    arms, rows, size = log_weight.shape
    running_matrix, probes = _matrices(size)
    weight = np.exp(np.maximum(log_weight, NEGLIGIBLE, out=log_weight), out=log_weight)
    flat = weight.reshape(-1, size)
    running = (flat[: cumulated * rows] @ running_matrix).reshape(cumulated, rows, size)
    readings = np.abs(probes @ flat.T).reshape(-1, arms, rows)
    total = readings[0]
    mass = total if mass is None else mass
    return Table(weight, running, total, mass, np.maximum.reduce(readings[1:] / mass, axis=(0, 1)) < 1)
