"""Quick approximations of the conjugate models' comparisons. Arguments and results are [B, arm].

Each result is within `tolerance` of the exact probability, or is NaN where the approximation does not apply.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from equipoise.arrays import Floats, Integers, Mask
from equipoise.stats import DirichletMean
from equipoise.stats.dirichlet import DirichletArms

Singles = NDArray[np.float32]

MOST_OUTCOMES = 255
"""The most outcomes that an arm can have in the table of Beta posteriors."""
LEAST_PRIOR, LARGEST_PRIOR, LARGEST_MARGIN = 0.2, 20, 0.25
NEAR_AN_END = np.array([0, 0.02, 0.07, 0.2, 0.5])
ANGLES = np.pi / 2 * np.array([*NEAR_AN_END, *range(1, 72), *(72 - NEAR_AN_END[::-1])]) / 72
"""The cells' edges are the rates sin(angle)^2. On that axis a posterior's width depends on its size alone."""
ROWS_AT_ONCE = 512
"""Few enough to stay in the processor's cache."""
MOST_SKEW, LEAST_WEIGHT, MOST_UNEVEN = 0.8, 20, 4
"""Cumulants are used only within these limits on the skewness, the sum of alpha, and the ratio of two arms' sds."""
SERIES_TERMS, LEAST_SERIES_WEIGHT = 96, 4
CLOSE, CLOSE_WEIGHT, CLOSE_SKEW = 0.001, 200, 0.12
"""The accuracy of the randomization test's re-runs, and the sum of alpha and the skewness that it needs."""


def tolerance(probability: Floats) -> Floats:
    return 0.04 * np.sqrt(probability * (1 - probability)) + 0.001


class BetaTable(NamedTuple):
    """Arrays are [state, cell]. The state of s successes and f failures is s * 256 + f.

    The last state stands for an arm that takes no part in the comparison.
    """

    mass: Singles
    below: Singles
    """The mass under the cell, and half of its own."""
    ratio: Singles
    """mass / below"""


def beta_best(prior: tuple[float, float], successes: Floats, failures: Floats, among: Mask) -> Floats:
    """P(arm k is highest) = the sum over cells of its mass there, times each rival's mass below."""
    states, usable = _states(prior, successes, failures, among)
    found = np.full(among.shape, np.nan, order="F")
    for rows in _pieces(usable):
        table, some = _table(*prior), states.T[:, rows]
        found.T[:, rows] = np.einsum("abc,bc->ab", table.ratio.take(some, 0), table.below.take(some, 0).prod(0))
    shares: Floats = found / found.sum(-1, keepdims=True)
    return shares


def beta_beats(
    prior: tuple[float, float], successes: Floats, failures: Floats, among: Mask, control: int, margin: float
) -> Floats:
    """P(arm - control > margin) = the sum over cells of the control's mass, times the arm's tail past the margin."""
    states, usable = _states(prior, successes, failures, among | (np.arange(among.shape[1]) == control))
    found = np.full(among.shape, np.nan, order="F")
    for rows in _pieces(usable & (abs(margin) <= LARGEST_MARGIN)):
        mass, some = _table(*prior).mass, states.T[:, rows]
        found.T[:, rows] = np.einsum("abc,bc->ab", _tails(*prior, margin).take(some, 0), mass.take(some[control], 0))
    if margin:  # near the end that the margin points to, an arm's tail is too steep for the control's cells
        others = failures + prior[1] if margin > 0 else successes + prior[0]
        found[among & (others < np.maximum(0.1 * (successes + failures), 0.8))] = np.nan
    found[:, control] = 0
    return found.clip(0, 1)


def _pieces(usable: Mask) -> list[Integers | slice]:
    starts, rows = range(0, int(usable.sum()), ROWS_AT_ONCE), None if usable.all() else np.flatnonzero(usable)
    return [slice(at, at + ROWS_AT_ONCE) if rows is None else rows[at : at + ROWS_AT_ONCE] for at in starts]


def _states(prior: tuple[float, float], successes: Floats, failures: Floats, among: Mask) -> tuple[Integers, Mask]:
    listed = among & (successes + failures <= MOST_OUTCOMES)
    usable = (listed == among).all(-1) & (min(prior) >= LEAST_PRIOR and max(prior) <= LARGEST_PRIOR)
    return np.where(listed, successes * (MOST_OUTCOMES + 1) + failures, -1).astype(np.int64), usable


def _cdfs(alpha: float, beta: float, rates: Floats) -> Singles:
    """Returns cdfs[state, rate]. One more success lowers P(rate <= x) by x^a (1 - x)^b / (a B(a, b))."""
    from scipy.special import betainc, betaln

    x, counts = rates.clip(1e-300, 1 - 1e-16), np.arange(MOST_OUTCOMES + 1)
    b, cdfs = beta + counts[:, None], np.zeros((len(counts) ** 2 + 1, len(x)), np.float32)
    cdf = betainc(alpha, b, x)
    for successes, of_these in enumerate(cdfs[:-1].reshape(len(counts), len(counts), -1)):
        a, possible = alpha + successes, slice(len(counts) - successes)
        b, cdf = b[possible], cdf[possible]
        of_these[possible] = np.where(cdf > 1e-12, cdf, 0)
        cdf = cdf - np.exp(np.maximum(a * np.log(x) + b * np.log1p(-x) - betaln(a, b) - np.log(a), -99))
    return cdfs


@lru_cache(2)
def _table(alpha: float, beta: float) -> BetaTable:
    cdfs = _cdfs(alpha, beta, np.sin(ANGLES) ** 2)
    cdfs[:, -1] = 1
    mass, below = np.diff(cdfs), np.maximum((cdfs[:, 1:] + cdfs[:, :-1]) / 2, 1e-7)
    mass[-1], below[-1] = 0, 1
    return BetaTable(mass, below, np.divide(mass, below, dtype=np.float32))


@lru_cache(4)
def _tails(alpha: float, beta: float, margin: float) -> Singles:
    """P(rate > x + margin)[state, cell], as a mean over two points x of each cell."""
    points = (ANGLES[:-1] + share * np.diff(ANGLES) for share in (0.25, 0.75))
    tails: Singles = 1 - np.mean([_cdfs(alpha, beta, np.sin(angles) ** 2 + margin) for angles in points], 0)
    tails[-1] = 0
    return tails


class Cumulants(NamedTuple):
    mean: Floats
    variance: Floats
    third: Floats

    @classmethod
    def of(cls, posterior: DirichletMean) -> "Cumulants":
        """The variance is NaN where there are too few outcomes for three cumulants to describe the posterior."""
        total, mean = posterior.alpha.sum(-1), posterior.mean
        gaps = posterior.scores - mean[..., None]
        squares = posterior.alpha * gaps * gaps / total[..., None]
        variance = squares.sum(-1) / (total + 1)
        third = 2 * (squares * gaps).sum(-1) / ((total + 1) * (total + 2))
        usable = (total >= LEAST_WEIGHT) & (third**2 < MOST_SKEW**2 * variance**3)
        return cls(mean, np.where(usable, variance, np.nan), third)

    def cdf(self, x: Floats) -> Floats:
        """The CDF of a shifted gamma with these cumulants, by Wilson and Hilferty's cube root."""
        from scipy.special import ndtr

        sd = np.sqrt(self.variance)
        skew = self.third / sd**3
        skew = np.copysign(np.maximum(np.abs(skew), 1e-4), skew)
        cdf: Floats = ndtr(6 / skew * (np.cbrt(1 + skew / (2 * sd) * (x - self.mean)) - 1) + skew / 6)
        return cdf


def dirichlet_best(posterior: DirichletMean, among: Mask) -> Floats:
    """P(best) from cumulants, or else from the first terms of the exact series, which suffice for wide posteriors."""
    found = _shares_of_best(_cdfs_by_cumulants(posterior, among))
    rows = np.flatnonzero(np.isnan(found).any(-1))
    arms = DirichletArms(posterior.alpha[rows].swapaxes(0, 1), np.tile(posterior.scores, (among.shape[1], 1)))
    wide = np.flatnonzero((arms.terms_needed() <= SERIES_TERMS) & (arms.alpha.sum(-1).min(0) >= LEAST_SERIES_WEIGHT))
    if len(wide):
        table, taking_part = arms.take(slice(None), wide).tabulate(SERIES_TERMS, among.shape[1]), among[rows[wide]].T
        below = np.where(taking_part[..., None], np.maximum(table.running, 1e-15), 1.0)
        shares = (table.weight / below * below.prod(0)).sum(-1).clip(0) * taking_part
        found[rows[wide]] = (shares / shares.sum(0)).T
    return found


def tolerance_share(posterior: DirichletMean, among: Mask) -> Floats:
    """[B, 1]: the share of the tolerance that `dirichlet_best` needs. It is small for nearly normal posteriors."""
    _, variance, third = Cumulants.of(posterior)
    nearly_normal = (posterior.alpha.sum(-1) >= 40) & (third**2 < 0.2**2 * variance**3)
    even = variance.max(-1, where=among, initial=0) <= 2.5**2 * variance.min(-1, where=among, initial=np.inf)
    return np.where((nearly_normal | ~among).all(-1) & even, 0.3, 1.0)[:, None]


def well_described(posterior: DirichletMean, among: Mask) -> Mask:
    """[B]: whether each arm has so many outcomes, and so little skew, that cumulants are within `CLOSE`."""
    _, variance, third = Cumulants.of(posterior)
    close = (posterior.alpha.sum(-1) >= CLOSE_WEIGHT) & (third**2 < CLOSE_SKEW**2 * variance**3)
    rows: Mask = (close | ~among).all(-1)
    return rows


def dirichlet_best_closely(posterior: DirichletMean, among: Mask) -> Floats:
    """P(best), to within `CLOSE` where the arms are `well_described`.

    Richardson extrapolation from cells of two widths removes most of the error that the cells cause.
    """
    cdfs = _cdfs_by_cumulants(posterior, among)
    found: Floats = (4 * _shares_of_best(cdfs) - _shares_of_best(cdfs[:, ::2])) / 3
    return found.clip(0, 1)


def _cdfs_by_cumulants(posterior: DirichletMean, among: Mask, cells: int = 32) -> Floats:
    """Returns cdfs[arm, edge, B] at the edges of cells that cover where the highest of the arms can lie."""
    arms = Cumulants.of(posterior)
    sd = np.sqrt(arms.variance)
    low, high = ((arms.mean + reach * sd).max(-1, where=among, initial=-np.inf) for reach in (-4, 4.5))
    even = sd.max(-1, where=among, initial=0) <= MOST_UNEVEN * sd.min(-1, where=among, initial=np.inf)
    edges = low + np.linspace(0, 1, cells + 1)[:, None] * np.where(even, high - low, np.nan)
    return np.where(among.T[:, None], Cumulants(*(each.T[:, None] for each in arms)).cdf(edges), 1.0)


def _shares_of_best(cdfs: Floats) -> Floats:
    """The same sum over cells as in `beta_best`."""
    below = (cdfs[:, 1:] + cdfs[:, :-1]) / 2 + 1e-15
    shares = (np.diff(cdfs, axis=1) / below * below.prod(0)).sum(1)
    found: Floats = (shares / shares.sum(0)).T
    return found


def dirichlet_beats(posterior: DirichletMean, among: Mask, control: int, margin: float) -> Floats:
    mean, variance, third = Cumulants.of(posterior)
    own = slice(control, control + 1)
    lead = Cumulants(mean - mean[:, own], variance + variance[:, own], third - third[:, own])
    return np.where(among & (np.arange(among.shape[1]) != control), 1 - lead.cdf(np.array(margin)), 0.0)
