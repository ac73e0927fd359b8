"""Finds what to draw from: a quadratic that stands in for the log likelihood, and a density for each unknown spread.

Newton steps on the coefficients take turns with updates of the spreads, until neither moves by much. Each row of a
batch stops by itself. A poor approximation costs draws but not accuracy, because importance weights correct it.
"""

from typing import NamedTuple

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.stats.glm.families import ProportionalOdds
from equipoise.stats.glm.normal import Conditional, Quadratic, expand
from equipoise.stats.glm.points import Histogram, midpoints
from equipoise.stats.glm.problem import Problem

_MAX_STEPS = 80
_MAX_CHANGE_IN_ETA = 2.5
_SETTLED = 0.3
"""The iteration ends once a Newton step is shorter than this many posterior sds."""
_VANISHING = 1e-10
_BINS = 48
_KNOTS = np.array([-6.0, -2.8, -1.2, 0.0, 1.0, 2.0, 4.5])
"""Where the evidence for a log spread is worked out, in posterior sds from its posterior mean."""
_ONE_SD_LEVELS = np.array([0.16, 0.5, 0.84])


class Approximation(NamedTuple):
    """The quadratic, a density for each of log_spreads[B, unknown spread], and central values spreads[B, spread].

    Each density is found with the other spreads fixed, so it can be too narrow. `wide` has the masses of a wider
    density on the same bins, which is mixed in for safety.
    """

    quadratic: Quadratic
    log_spreads: Histogram
    wide: Floats
    spreads: Floats

    def take(self, rows: Integers | slice) -> "Approximation":
        edges, mass = self.log_spreads
        log_spreads = Histogram(edges[rows], mass[rows])
        return Approximation(self.quadratic.take(rows), log_spreads, self.wide[rows], self.spreads[rows])


def log_half_normal(log_spread: Floats, scale: float | Floats) -> Floats:
    """The log prior density of a log spread, up to a constant."""
    return log_spread - (np.exp(log_spread) / scale) ** 2 / 2


def approximate(problem: Problem) -> Approximation:
    """Iterates until every row has settled. A row with no proper posterior gets NaN for its centre."""
    rows, unknown = len(problem), len(problem.unknown)
    centre = np.tile(problem.prior_mean, (rows, 1))
    centre[:, : problem.baseline] = problem.family.start(problem)
    site_centre, variance = np.zeros((rows, problem.sites)), np.zeros(problem.size.shape)
    spreads = np.tile([spread.scale * (1.0 if spread.fixed else 0.6) for spread in problem.spreads], (rows, 1))
    widths = np.full((rows, unknown), 0.9)
    densities = Histogram(np.empty((rows, unknown, _BINS + 1)), np.empty((rows, unknown, _BINS)))
    wide = np.empty_like(densities.mass)
    active, final = np.arange(rows), None
    for count in range(_MAX_STEPS):
        part = problem.take(active) if len(active) < rows else problem
        quadratic, x = expand(part, centre[active], site_centre[active], variance[active])
        if final is None:
            final = Quadratic(*(array.copy() for array in quadratic))
        for whole, array in zip(final, quadratic, strict=True):
            whole[active] = array
        step, site_step, new_variance, size = _newton_step(part, quadratic, x, spreads[active])
        damping = 1.0 if count < 6 else 0.5 if count < 30 else 0.2
        centre[active] += damping * step
        site_centre[active] += damping * site_step
        variance[active] += damping * (new_variance - variance[active])
        small_step = ~(size > _SETTLED)  # true for NaN too, so that a row that has failed stops
        settled = (small_step & (count > 0)) | (count == _MAX_STEPS - 1)
        if unknown and settled.any():
            some, now = active[settled], np.flatnonzero(settled)
            found, wide[some], spreads[some], widths[some], settled[now] = _update_spreads(
                part.take(now), quadratic.take(now), spreads[some], widths[some]
            )
            densities.edges[some], densities.mass[some] = found
        active = active[~settled]
        if not len(active):
            break
    assert final is not None
    # Measurements that the model fits exactly leave the residual sd with no proper posterior.
    scales = np.array([spread.scale for spread in problem.spreads])
    final.centre[(spreads < _VANISHING * scales).any(1)] = np.nan
    return Approximation(final, densities, wide, spreads)


def recentre(problem: Problem, quadratic: Quadratic, spreads: Floats) -> Quadratic:
    """Moves a quadratic towards where the posterior lies at other spreads[B, spread], by a few Newton steps."""
    x, _, _ = problem.family.linearized(problem, quadratic.centre)
    for _ in range(3):
        step, site_step, variance, _ = _newton_step(problem, quadratic, x, spreads)
        quadratic, x = expand(problem, quadratic.centre + step, quadratic.site_centre + site_step, variance)
    return quadratic


def _newton_step(
    problem: Problem, quadratic: Quadratic, x: Floats, spreads: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The steps of the coefficients and of the site effects, each cell's variance of eta, and the step's size."""
    normal = Conditional(problem, quadratic, spreads[:, None])
    step, root = normal.step[:, 0], normal.root[:, 0]
    site_step, variance = np.zeros((len(problem), 0)), np.zeros(problem.size.shape)
    change = x @ step[..., None]
    size = (normal.pull[:, 0] ** 2).sum(-1)
    if problem.sites:
        site_variance = normal.site_variance[:, 0, :, None]
        slope = quadratic.cross * site_variance * normal.residual_precision
        site_step = normal.site_step[:, 0] - (slope @ step[..., None])[..., 0]
        size += (normal.site_step[:, 0] ** 2 / site_variance[..., 0]).sum(-1)
        change += problem.at_cells(site_step[..., None])
        variance += problem.at_cells(site_variance)[..., 0]
        x = x - problem.at_cells(slope)
    if problem.family.exact:
        return step, site_step, variance, np.sqrt(size)
    skewed = problem.baseline if isinstance(problem.family, ProportionalOdds) else 0
    loadings = root[..., skewed:].mT @ x.mT
    variance += np.einsum("bkc,bkc->bc", loadings, loadings)
    largest = np.where(problem.size > 0, np.abs(change[..., 0]), 0).max(1, initial=0.0)
    largest = np.maximum(largest, np.abs(step[:, : problem.baseline]).max(1))
    shorten = (_MAX_CHANGE_IN_ETA / np.maximum(largest, _MAX_CHANGE_IN_ETA))[:, None]
    return step * shorten, site_step * shorten, variance, np.sqrt(size)


def _update_spreads(
    problem: Problem, quadratic: Quadratic, spreads: Floats, widths: Floats
) -> tuple[Histogram, Floats, Floats, Floats, Mask]:
    """Each unknown log spread's density, with the others at their central values.

    Also returns the mass of a wider one, new central values and widths, and whether these hardly moved.
    """
    edges, masses, wides, settled = [], [], [], np.ones(len(problem), bool)
    for order, place in enumerate(problem.unknown):
        centre, width = np.log(spreads[:, place, None]), widths[:, order, None].copy()
        knots = np.repeat(spreads[:, None], len(_KNOTS), 1)
        knots[..., place] = np.exp(centre + width * _KNOTS)
        evidence = Conditional(problem, quadratic, knots).log_evidence + problem.log_prior_constant(knots)
        offsets = np.sinh(np.linspace(-np.arcsinh(12 / width[:, 0]), np.arcsinh(4 / width[:, 0]), _BINS + 1, axis=1))
        grid, middle = centre + width * offsets, midpoints(offsets)
        prior = log_half_normal(centre + width * middle, problem.spreads[place].scale)
        density = Histogram.of(grid, prior + _interpolate(evidence, middle))
        wider_prior = log_half_normal(centre + width * middle, 2 * problem.spreads[place].scale)
        wides.append(Histogram.of(grid, wider_prior - np.log1p((middle / 4) ** 2)).mass)
        edges.append(grid)
        masses.append(density.mass)
        low, median, high = density.quantiles(_ONE_SD_LEVELS)[0].T
        move = np.clip((median - centre[:, 0]) / width[:, 0], _KNOTS[0], _KNOTS[-1])
        narrowing = np.where(np.abs(move) > 2.5, 1.0, np.maximum((high - low) / 2 / width[:, 0], 0.3))
        settled &= ~(np.abs(move) > 0.9) & ~(narrowing < 0.45)
        spreads[:, place] *= np.exp(move * width[:, 0])
        widths[:, order] = np.minimum(width[:, 0] * narrowing, 0.9)
    return Histogram(np.stack(edges, 1), np.stack(masses, 1)), np.stack(wides, 1), spreads, widths, settled


def _interpolate(values: Floats, at: Floats) -> Floats:
    """Interpolates values[B, knot] by the monotone cubic of Fritsch and Butland. Past the ends it never rises."""
    gaps = np.diff(_KNOTS)
    chords = np.diff(values) / gaps
    before, after = chords[:, :-1], chords[:, 1:]
    inner = np.where(before * after > 0, 2 * before * after / (before + after), 0.0)
    slopes = np.concatenate([chords[:, :1], inner, chords[:, -1:]], 1)
    inside = np.clip(at, _KNOTS[0], _KNOTS[-1])
    piece = np.searchsorted(_KNOTS[1:-1], inside)
    t, gap = (inside - _KNOTS[piece]) / gaps[piece], gaps[piece]
    first = piece + len(_KNOTS) * np.arange(len(values))[:, None]
    start, end = values.take(first), values.take(first + 1)
    leaving, arriving = slopes.take(first) * gap, slopes.take(first + 1) * gap
    cubic = start + t * t * (3 - 2 * t) * (end - start) + t * (1 - t) * ((1 - t) * leaving - t * arriving)
    return np.asarray(cubic + np.minimum((at - inside) * np.where(at < 0, chords[:, :1], chords[:, -1:]), 0))
