"""The posterior when the log likelihood is replaced by a quadratic: normal, for any value of the spreads."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.stats.glm.problem import Problem


class Quadratic(NamedTuple):
    """A log likelihood's gradient and curvature at a `centre`, for a residual sd of 1. All arrays are [B, ...].

    Site effects are kept apart, since their curvature is diagonal. `cross`[B, site, coefficient] joins the two.
    """

    centre: Floats
    gradient: Floats
    curvature: Floats
    site_centre: Floats
    site_gradient: Floats
    site_curvature: Floats
    cross: Floats
    squares: Floats
    """The sum of squared residuals, in a linear model."""

    def take(self, rows: Integers | slice) -> "Quadratic":
        return Quadratic(*(array[rows] for array in self))


def expand(problem: Problem, centre: Floats, site_centre: Floats, variance: Floats) -> tuple[Quadratic, Floats]:
    """The quadratic whose derivatives are the log likelihood's, averaged over each cell's variance[B, cell].

    Averaging centres the result on the posterior mean, not the mode. Also returns the derivative of eta.
    """
    family = problem.family
    eta = problem.x @ family.linear(problem, centre[..., None])
    if problem.sites:
        eta += problem.at_cells(site_centre[..., None])
    mean, slope = family.moments(eta[..., 0], variance)
    residual, weight = problem.total - problem.size * mean, problem.size * slope
    x, extra_gradient, extra_curvature = family.linearized(problem, centre)
    weighted = x * weight[..., None]
    curvature = weighted.mT @ x
    _diagonal(curvature)[...] += extra_curvature
    by_site = np.zeros((len(problem), 0, 2 + x.shape[-1]))
    if problem.sites:
        by_site = np.asarray(problem.site_sums(np.ones_like(weight))(np.dstack([residual, weight, weighted])))[:, :-1]
    squares = np.zeros(len(problem))
    if family.exact:
        squares = problem.extra + (residual**2 / np.maximum(problem.size, 1)).sum(1)
    quadratic = Quadratic(
        centre=centre,
        gradient=(residual[:, None] @ x)[:, 0] + extra_gradient,
        curvature=curvature,
        site_centre=site_centre,
        site_gradient=by_site[..., 0],
        site_curvature=by_site[..., 1],
        cross=by_site[..., 2:],
        squares=squares,
    )
    return quadratic, x


class Conditional:
    """The normal posterior at each of spreads[B, node, spread]. All arrays are [B, node, ...].

    With site effects integrated out, the coefficients are centre + root @ (pull + z) for standard normal z.
    `root` is upper triangular, so the last coefficients depend only on the last of z. Given the coefficients,
    the site effects are independent. `log_evidence` does not include the problem's `log_prior_constant`.
    """

    def __init__(self, problem: Problem, quadratic: Quadratic, spreads: Floats) -> None:
        self.quadratic = quadratic
        self.prior_precision = problem.prior_precision(spreads)
        self.residual_precision = noise = problem.spread_of("residual", spreads)[..., None] ** -2.0
        self.site_prior_precision = problem.spread_of("sites", spreads)[..., None] ** -2.0
        offset = quadratic.centre - problem.prior_mean
        gradient = quadratic.gradient[:, None] * noise - self.prior_precision * offset[:, None]
        precision = quadratic.curvature[:, None] * noise[..., None]
        _diagonal(precision)[...] += self.prior_precision
        self.log_evidence = (self.prior_precision @ offset[..., None] ** 2)[..., 0] / -2
        self.log_volume = np.zeros(spreads.shape[:2])
        if problem.family.exact:
            count, squares = problem.size.sum(1, keepdims=True), quadratic.squares[:, None]
            self.log_evidence += (count * np.log(noise[..., 0]) - squares * noise[..., 0]) / 2
        if problem.sites:
            centre = quadratic.site_centre[:, None]
            self.site_variance = 1 / (quadratic.site_curvature[:, None] * noise + self.site_prior_precision)
            site_gradient = quadratic.site_gradient[:, None] * noise - centre * self.site_prior_precision
            self.site_step = site_gradient * self.site_variance
            cross = quadratic.cross[:, None]
            precision -= (cross.mT * (self.site_variance * noise**2)[..., None, :]) @ cross
            gradient -= noise * (self.site_step @ quadratic.cross)
            self.log_evidence += (site_gradient * self.site_step - centre**2 * self.site_prior_precision).sum(-1) / 2
            self.log_volume += np.log(self.site_variance).sum(-1) / 2
        self.root = _inverse_root(precision)
        self.pull = (gradient[..., None, :] @ self.root)[..., 0, :]
        self.log_volume += np.log(_diagonal(self.root)).sum(-1)
        self.log_evidence += self.log_volume + np.einsum("...i,...i", self.pull, self.pull) / 2

    @cached_property
    def step(self) -> Floats:
        """From the quadratic's centre to the posterior mean of the coefficients."""
        return (self.root @ self.pull[..., None])[..., 0]


def _diagonal(matrices: Floats) -> Floats:
    """The diagonals, as a view that can be written to."""
    view: Floats = np.einsum("...ii->...i", matrices)
    return view


def cholesky(matrices: Floats) -> Floats:
    """Lower triangular factors. A matrix that is not positive definite gets NaN, and does not spoil the others."""
    try:
        return np.asarray(np.linalg.cholesky(matrices))
    except np.linalg.LinAlgError:
        return np.full_like(matrices, np.nan) if matrices.ndim == 2 else np.stack([cholesky(each) for each in matrices])


def _inverse_root(precision: Floats) -> Floats:
    """The upper triangular R with R R' = inverse(precision)."""
    lower = cholesky(precision)
    inverse = np.zeros_like(lower)
    reciprocal = _diagonal(inverse)
    reciprocal[...] = 1 / _diagonal(lower)
    lower *= -reciprocal[..., None]
    for row in range(1, lower.shape[-1]):  # forward substitution, which NumPy does not offer for a batch
        np.matmul(lower[..., row, None, :row], inverse[..., :row, :row], out=inverse[..., row, None, :row])
    return inverse.mT
