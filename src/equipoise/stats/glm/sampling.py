"""Draws from the approximation, weighted by the true posterior. Arrays of draws are [B, ..., node, draw]."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from equipoise.arrays import Floats
from equipoise.stats.glm.approximation import Approximation, log_half_normal, recentre
from equipoise.stats.glm.families import ProportionalOdds, softplus
from equipoise.stats.glm.normal import Conditional
from equipoise.stats.glm.points import REPLICATES, Histogram, node_uniforms, normal_points
from equipoise.stats.glm.problem import Problem, Reals

CHUNK = 2**18
"""Work goes in pieces of about this many numbers, which stay in the processor's cache."""
SUMMARY_CHUNKS = 16
"""A summary of kept draws gets pieces this many times as large, because it divides them again by cell."""
REFLECT_BELOW = 2**14
"""Under this effort, which only a simulation uses, each row reflects the points in its own way."""
HOLD_FROM = 2**11
"""The effort from which each draw is also weighted with the effects held. See `Sample.normal_weights`."""
REFIT_FROM = 2**16
"""The effort from which the quadratic is fitted again at each node, for spreads far from their central values."""

Summary = Callable[[slice, Reals, Reals], Reals]
"""(rows of the batch, linear coefficients[row, :, draw], site effects[row, :, draw]) -> values[row, :, draw]"""


@dataclass(frozen=True, eq=False)
class Sample:
    """Weighted draws, and the normal approximation of the effects at each node. Each kind of weight sums to 1."""

    values: Reals
    """[B, value, node, draw]: the effects, or else what a `Summary` made of the draws."""
    weights: Floats
    """[B, node, draw]: with these, the draws stand for the true posterior."""
    normal_weights: Floats
    """[B, node, draw]: with these, the effects at each node follow the normal approximation exactly.

    They serve as a control variate, so they should be close to `weights`. Two sets of weights have the property: the
    approximation's own, and the true posterior's with the effects held at their mean. The second set shares the noise
    of the other coefficients with `weights`. This is the mixture of the two that is nearest to `weights`.
    """
    spreads: Floats
    """[B, node, spread]"""
    effect_mean: Floats
    effect_root: Floats
    reflections: Reals
    """[B, coefficient]: 1 or -1. Each row's points were multiplied by these."""
    linear: Reals | None
    sites: Reals | None
    """[B, :, node, draw]: the linear coefficients and the site effects, if they were kept."""

    def summarized(self, summary: Summary, cells: int) -> "Sample":
        """The same draws, with the values that a summary makes of them. They must have been kept."""
        assert self.linear is not None and self.sites is not None
        values, (rows, nodes, draws) = None, self.weights.shape
        for some, at in pieces(rows, nodes, cells * draws // SUMMARY_CHUNKS + 1):
            linear, sites = (_by_draw(each[some, :, at]) for each in (self.linear, self.sites))
            values = _filled(values, summary(some, linear, sites), self.weights.shape, some, at)
        assert values is not None
        return replace(self, values=values)


class _Piece(NamedTuple):
    """The points for some nodes: coefficients[node, :, draw], sites[site, node, draw], and their log density."""

    coefficients: Reals
    sites: Reals
    log_density: Reals

    def at(self, nodes: slice) -> "_Piece":
        return _Piece(self.coefficients[nodes], self.sites[:, nodes], self.log_density[nodes])

    def as_rows(self) -> "_Piece":
        """One row's nodes, as rows of one node each."""
        _, nodes, draws = self.sites.shape
        return _Piece(
            self.coefficients.reshape(nodes, 1, -1, draws),
            self.sites.swapaxes(0, 1)[:, :, None],
            self.log_density.reshape(nodes, 1, draws),
        )


def pieces(rows: int, nodes: int, per_node: int) -> Iterator[tuple[slice, slice]]:
    """Slices of rows and of nodes that cover them all, each with about `CHUNK` numbers."""
    node_step = max(CHUNK // per_node, 1)
    row_step = max(node_step // nodes, 1)
    for row in range(0, rows, row_step):
        for node in range(0, nodes, node_step):
            yield slice(row, row + row_step), slice(node, node + node_step)


def transform(matrices: Reals, points: Reals) -> Reals:
    """matrices[B, node, i, j] @ points[..., node, j, draw], as [B, i, node, draw]."""
    rows, nodes, size, _ = matrices.shape
    result = np.empty((rows, size, nodes, points.shape[-1]), matrices.dtype)
    np.matmul(matrices, points.astype(matrices.dtype, copy=False), out=result.swapaxes(1, 2))
    return result


def sample(
    problem: Problem, approximation: Approximation, effort: int, summary: Summary | None = None, *, keep: bool = False
) -> Sample:
    """`effort` weighted draws for each row. More effort also brings heavier tails, and more careful proposals.

    With `keep`, the draws of every coefficient are kept, so that the sample can be `summarized` later.
    """
    rows, cells, coefficients = problem.x.shape
    family, effects = problem.family, slice(coefficients - problem.effects, None)
    hold = effort >= HOLD_FROM and not family.exact and not summary
    refit = effort >= REFIT_FROM and not family.exact and bool(problem.unknown)
    nodes = _count_nodes(problem, effort)
    draws, tails = effort // nodes, min(0.03 * (effort / 256) ** 0.35, 0.5)
    points = _points(problem, nodes, effort, 0.0 if family.exact else tails)
    spreads, log_node_prior = _nodes(problem, approximation, nodes, tails / 2)
    reflections = _reflections(problem) if effort < REFLECT_BELOW else np.ones((rows, coefficients), np.float32)
    skew = family.skew(problem, approximation.quadratic.centre) if isinstance(family, ProportionalOdds) else None
    # In single precision, a log likelihood's rounding error is about 1e-7 for each participant.
    dtype = np.float32 if not family.exact and problem.total.sum(1).max() < 50_000 else np.float64
    values = kept_linear = kept_sites = None
    log_weights, log_evidence = np.empty((rows, nodes, 2 * draws if hold else draws)), np.empty((rows, nodes, 1))
    mean, root = np.empty((rows, nodes, problem.effects)), np.empty((rows, nodes, problem.effects, problem.effects))
    per_node = (cells + coefficients) * draws + coefficients * (coefficients + problem.sites)
    if refit:  # no piece may have more than one row
        per_node = max(per_node, CHUNK // nodes)
    for some, at in pieces(rows, nodes, per_node):
        part, quadratic, piece = problem.take(some), approximation.quadratic.take(some), points.at(at)
        if effort < REFLECT_BELOW:
            piece = piece._replace(coefficients=piece.coefficients * reflections[some, None, :, None])
        if skew:
            piece = _skewed(piece, Histogram(skew.edges[some], skew.mass[some]))
        if hold:
            piece = _with_effects_held(piece, effects)
        given = spreads[some, at]
        shape = given.shape[:2]
        if refit:  # the piece has one row, and each of its nodes now becomes a row
            copies, given = np.zeros(shape[1], np.intp), given.swapaxes(0, 1)
            part, piece = part.repeated(shape[1]), piece.as_rows()
            quadratic = recentre(part, quadratic.take(copies), given[:, 0])
        normal = Conditional(part, quadratic, given)
        linear, sites, found = _draw(part, normal, piece, dtype, keep or bool(summary))
        if refit:
            linear, sites = (each.swapaxes(0, 1).reshape(1, -1, found.size) for each in (linear, sites))
        log_weights[some, at] = found.reshape(*shape, -1)
        log_evidence[some, at] = normal.log_evidence.reshape(*shape, 1)
        mean[some, at] = (quadratic.centre[:, None] + normal.step)[..., effects].reshape(*shape, -1)
        root[some, at] = normal.root[..., effects, effects].reshape(*shape, problem.effects, -1)
        fill = partial(_filled, shape=(rows, nodes, draws), some=some, at=at)
        values = fill(values, summary(some, linear, sites) if summary else linear[:, effects])
        if keep:
            kept_linear, kept_sites = fill(kept_linear, linear), fill(kept_sites, sites)
    assert values is not None
    log_prior = (log_node_prior + problem.log_prior_constant(spreads))[..., None]
    weights, held = (_normalized(each + log_prior) for each in (log_weights[..., :draws], log_weights[..., -draws:]))
    # Refitted nodes have quadratics of their own, whose evidences cannot be compared.
    log_mass = np.log(held.sum(-1, keepdims=True)) if refit else log_evidence + log_prior
    squares = np.einsum("nkd,nkd->nd", points.coefficients, points.coefficients)
    plain = _normalized(log_mass - squares / 2 - points.log_density)
    return Sample(
        values=values,
        weights=weights,
        normal_weights=_nearest(weights, plain, held) if hold else plain,
        spreads=spreads,
        effect_mean=mean,
        effect_root=root,
        reflections=reflections,
        linear=kept_linear,
        sites=kept_sites,
    )


def _filled(values: Reals | None, piece: Reals, shape: tuple[int, ...], some: slice, at: slice) -> Reals:
    """Puts a piece[row, value, node * draw] in values[B, value, node, draw], which the first piece makes.

    Any copies that `_with_effects_held` appended to a node's draws are left out.
    """
    rows, nodes, draws = shape
    if values is None:
        values = np.empty((rows, piece.shape[1], nodes, draws), piece.dtype)
    count = len(range(nodes)[at])
    values[some, :, at] = piece.reshape(*piece.shape[:2], count, piece.shape[2] // count)[..., :draws]
    return values


def _by_draw(values: Reals) -> Reals:
    rows, size, nodes, draws = values.shape
    return values.reshape(rows, size, nodes * draws)


def _reflections(problem: Problem) -> Reals:
    """Pseudo-random signs[B, coefficient], worked out from each row's data.

    If every simulated trial used the very same points, their small errors would favour the same arms every time.
    """
    coefficients = problem.x.shape[-1]
    sums = (problem.total[:, None] @ problem.x)[:, 0] @ np.sqrt(np.arange(2, coefficients + 2))
    scrambled = np.sin(97 * sums[:, None] * np.arange(1, coefficients + 1) ** 1.5 + 1)
    return np.where(scrambled > 0, 1, -1).astype(np.float32)


def _count_nodes(problem: Problem, effort: int) -> int:
    """How many nodes share the draws: a power of two, limited because each node keeps a matrix in memory.

    A refitted node costs more, so it gets more draws.
    """
    draws = 16 if effort < REFIT_FROM or problem.family.exact else 32
    most = min(2**16, 2**24 // problem.effects**2)
    return max(min(effort // (draws if problem.unknown else 128), 1 << (most.bit_length() - 1)), REPLICATES)


def _points(problem: Problem, nodes: int, effort: int, tails: float) -> _Piece:
    skip, coefficients = len(problem.unknown), problem.x.shape[-1]
    points, log_density = normal_points("coefficients", nodes, effort, coefficients, skip, tails)
    sites = points[:, :0]
    if problem.sites:
        sites = normal_points("sites", nodes, effort, problem.sites, skip + coefficients).values
    return _Piece(points, sites.swapaxes(0, 1), log_density)


def _with_effects_held(piece: _Piece, effects: slice) -> _Piece:
    """Appends a copy of each node's points with the effects' coordinates set to 0.

    The copies' log density is relative to a standard normal in those coordinates.
    """
    held = piece.coefficients.copy()
    held[..., effects, :] = 0
    log_density = piece.log_density + (piece.coefficients[..., effects, :] ** 2).sum(-2) / 2
    copies = _Piece(held, piece.sites, log_density)
    return _Piece(*(np.concatenate(np.broadcast_arrays(*pair), -1) for pair in zip(piece, copies, strict=True)))


def _nodes(problem: Problem, approximation: Approximation, nodes: int, wide_share: float) -> tuple[Floats, Floats]:
    """spreads[B, node, spread], and the log of their prior density over the density that they were drawn from."""
    spreads = np.repeat(approximation.spreads[:, None], nodes, 1)
    if not problem.unknown:
        return spreads, np.zeros(spreads.shape[:2])
    edges, mass = approximation.log_spreads
    mixture = Histogram(edges, (1 - wide_share) * mass + wide_share * approximation.wide)
    drawn, log_density = mixture.quantiles(node_uniforms(nodes, len(problem.unknown))[::-1])
    spreads[..., problem.unknown] = np.exp(drawn).mT
    scales = np.array([[problem.spreads[place].scale] for place in problem.unknown])
    return spreads, (log_half_normal(drawn, scales) - log_density).sum(1)


def _skewed(piece: _Piece, skew: Histogram) -> _Piece:
    """Moves the baseline's points from the normal's quantiles to the same quantiles of `skew`."""
    rows, baseline, _ = skew.mass.shape
    nodes, size, draws = piece.coefficients.shape[-3:]
    points = np.array(np.broadcast_to(piece.coefficients, (rows, nodes, size, draws)))
    z = points[:, :, :baseline].swapaxes(1, 2).reshape(rows, baseline, -1).astype(np.float64)
    moved, log_density = skew.quantiles(np.clip(special.ndtr(z), 1e-12, 1 - 1e-12))
    points[:, :, :baseline] = moved.reshape(rows, baseline, nodes, draws).swapaxes(1, 2)
    change = (log_density + z**2 / 2).sum(1).reshape(rows, nodes, draws)
    return _Piece(points, piece.sites, piece.log_density + change)


def _draw(
    problem: Problem, normal: Conditional, piece: _Piece, dtype: type[np.floating], keep_sites: bool
) -> tuple[Reals, Reals, Reals]:
    """The linear coefficients and the site effects, [B, :, node * draw], and the log weights[B, node, draw]."""
    family, quadratic = problem.family, normal.quadratic
    moved = transform(normal.root.astype(dtype), piece.coefficients)
    moved += normal.step.mT[..., None].astype(dtype)
    rows, size, nodes, draws = moved.shape
    coefficients = moved + quadratic.centre[..., None, None].astype(dtype)
    linear = family.linear(problem, coefficients.reshape(rows, size, -1))
    sites = site_noise = np.zeros((rows, 0, nodes, draws), dtype)
    if problem.sites:
        slope = (normal.site_variance * normal.residual_precision).mT[..., None].astype(dtype)
        sites = -slope * (quadratic.cross.astype(dtype) @ moved.reshape(rows, size, -1)).reshape(rows, -1, nodes, draws)
        sites += (quadratic.site_centre[:, None] + normal.site_step).mT[..., None].astype(dtype)
        site_noise = np.sqrt(normal.site_variance).mT[..., None].astype(dtype) * piece.sites
    if family.exact:
        return linear, (sites + site_noise).reshape(rows, -1, nodes * draws), normal.log_evidence[..., None]
    eta = problem.x.astype(dtype) @ linear
    if problem.sites:
        sites, log_posterior = _mirrored_sites(problem, normal, eta, sites, site_noise, piece.sites, keep_sites)
    else:
        total, count = problem.total[:, None].astype(dtype), problem.size[:, None].astype(dtype)
        log_posterior = (total @ eta - count @ family.cumulant(eta))[:, 0]
    log_posterior = log_posterior + family.log_extra(problem, coefficients.reshape(rows, size, -1))
    offset = coefficients - problem.prior_mean[:, None, None].astype(dtype)
    offset *= offset
    log_prior = np.einsum("bknd,bnk->bnd", offset, normal.prior_precision.astype(dtype)) / -2
    log_weights = normal.log_volume[..., None] - piece.log_density + log_posterior.reshape(log_prior.shape) + log_prior
    return linear, sites.reshape(rows, -1, nodes * draws), log_weights


def _mirrored_sites(
    problem: Problem, normal: Conditional, eta: Reals, mean: Reals, noise: Reals, points: Reals, choose: bool
) -> tuple[Reals, Reals]:
    """Tries each site's effect on both sides of its mean, and averages the two weights, site by site.

    That is unbiased, and cancels each site's skewness, which over hundreds of sites would ruin the weights.
    Returns the effects (if asked to `choose`, one side of each by its weight), and the log weight[B, node * draw].
    """
    sum_totals, sum_sizes = (problem.site_sums(each.astype(eta.dtype)) for each in (problem.total, problem.size))
    shared, site_totals = sum_totals(eta), sum_totals(np.ones_like(eta[..., :1]))[:, :-1, :, None]
    half_precision = (normal.site_prior_precision[:, None] / 2).astype(eta.dtype)
    sides = []
    for effects in (mean + noise, mean - noise):
        whole = problem.at_cells(effects.reshape(len(problem), problem.sites, -1))
        whole += eta
        by_site = shared - sum_sizes(problem.family.cumulant(whole))
        sides.append(by_site[:, :-1].reshape(effects.shape) + (site_totals - half_precision * effects) * effects)
    both = sides[1] + softplus(sides[0] - sides[1])
    log_weight = (both + points**2 / 2).sum(1, dtype=np.float64).reshape(len(problem), -1) + by_site[:, -1]
    if choose:
        uniform = np.abs(points) * 256 % 1  # a point's low digits are as good as independent of it
        mean = mean + np.where(uniform < np.exp(sides[0] - both), noise, -noise)
    return mean, log_weight


def _nearest(weights: Floats, one: Floats, other: Floats) -> Floats:
    """The mixture of `one` and `other` that is nearest to `weights`, by least squares."""
    direction = other - one
    share = np.einsum("bnd,bnd->b", weights - one, direction)
    share /= np.einsum("bnd,bnd->b", direction, direction) + 1e-20
    return np.asarray(one + np.clip(share, 0, 1)[:, None, None] * direction)


def _normalized(log_weights: Floats) -> Floats:
    axes = tuple(range(1, log_weights.ndim))
    weights = np.exp(log_weights - log_weights.max(axes, keepdims=True))
    return np.asarray(weights / weights.sum(axes, keepdims=True))
