"""Adaptive integration of g dF, for any posterior whose distribution function F can be computed.

On each panel F and g are replaced by the polynomials through their values at Chebyshev points, and the
product is integrated exactly. A panel is halved until the last coefficients of both are negligible. The
points include the panel's ends and F only rises, so however narrow a posterior is, it cannot be missed.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from equipoise.arrays import Floats, Integers

POINTS = 21
MAX_HALVINGS = 70
MAX_PANELS = 2000  # a row fails if it has more unfinished panels than this
PANELS_AT_ONCE = 256


@cache
def _rule() -> tuple[Floats, Floats, Floats]:
    """The points on [0, 1], the matrix W of the integral g W F, and the map from values to the last coefficients."""
    from numpy.polynomial import chebyshev, legendre

    points = chebyshev.chebpts2(POINTS)
    to_series = np.linalg.inv(chebyshev.chebvander(points, POINTS - 1))
    nodes, weights = legendre.leggauss(POINTS)
    values = chebyshev.chebval(nodes, to_series)
    slopes = chebyshev.chebval(nodes, chebyshev.chebder(to_series))
    return (points + 1) / 2, (values * weights) @ slopes.T, np.array(to_series[-3:].T, np.float64)


def integrate(
    curves: Callable[[Integers, Floats], tuple[Floats, Floats]], edges: Floats, terms: int, tolerance: float
) -> Floats:
    """The integrals [terms, rows] of g dF from each row's lowest edge to its highest.

    `curves(rows, z[panels, points])` gives F and g, each [terms, panels, points]. `tolerance` bounds the
    estimated error of one panel. A row that does not meet it, or has NaN among its edges[:, rows], is NaN.
    """
    points, weights, to_tail = _rule()
    edges = np.sort(edges.T, axis=1)
    total = np.zeros((len(edges), terms))
    total[np.isnan(edges[:, -1])] = np.nan
    rows, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
    low, high = edges[rows, column], edges[rows, column + 1]
    for _ in range(MAX_HALVINGS):
        if not rows.size:
            break
        parts, errors = np.empty((rows.size, terms)), np.empty(rows.size)
        for start in range(0, rows.size, PANELS_AT_ONCE):
            some = slice(start, start + PANELS_AT_ONCE)
            cdf, factor = curves(rows[some], low[some, None] * (1 - points) + high[some, None] * points)
            cdf = cdf - cdf[..., :1]
            parts[some] = ((factor @ weights) * cdf).sum(-1).T
            error = np.abs(cdf @ to_tail).sum(-1) * np.ptp(factor, axis=-1)
            error += np.abs(factor @ to_tail).sum(-1) * np.abs(cdf[..., -1])
            errors[some] = error.max(0)
        unconverged = errors > tolerance
        np.add.at(total, rows[~unconverged], parts[~unconverged])
        failed = np.bincount(rows[unconverged], minlength=len(total)) > MAX_PANELS
        total[failed] = np.nan
        unconverged &= ~failed[rows]
        rows, low, high = rows[unconverged], low[unconverged], high[unconverged]
        middle = (low + high) / 2
        rows, low, high = np.tile(rows, 2), np.concatenate([low, middle]), np.concatenate([middle, high])
    total[rows] = np.nan
    return total.T
