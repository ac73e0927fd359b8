"""The posterior of one arm against another: a difference or a ratio, with its median and central 95% interval.

A median is given because it is the same on every scale, and because a ratio's mean need not exist.
SciPy and the regression code are imported only when needed, since every command loads this module.
"""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from equipoise import stats
from equipoise.arrays import Floats, Mask
from equipoise.design import Target
from equipoise.models.conjugate import ConjugatePosterior, update, variance_of
from equipoise.models.seam import Posterior
from equipoise.models.uploaded import UploadedPosterior
from equipoise.stats.posteriors import Independent

QUANTILES = np.array([0.5, 0.025, 0.975])
NORMAL_SCORES = np.linspace(-5, 5, 201)
"""An arm's posterior is tabulated at the quantiles that match these points of a standard normal distribution."""
TINY = 1e-300

Scale = Callable[[Floats], Floats]
RATE_SCALES: dict[str, Scale] = {
    "risk difference": np.asarray,
    "risk ratio": lambda rate: np.log(np.maximum(rate, TINY)),
    "odds ratio": lambda rate: np.log(np.maximum(rate, TINY) / np.maximum(1 - rate, 1e-16)),
}
MEAN_SCALES: dict[str, Scale] = {"mean difference": np.asarray}


class Measure(Struct, frozen=True):
    """`name` is "risk difference", "risk ratio", "odds ratio", "hazard ratio" or "mean difference"."""

    name: str
    median: float
    interval: tuple[float, float]


def measures(
    posterior: Posterior, target: Target, arm: int, versus: int, subgroup: int | None, compared: Mask | None
) -> list[Measure]:
    """The measures of `arm` against `versus`, for a batch of one row.

    They use the participants who could have had all of the arms compared[1, arm], or everyone if that is None.
    A measure that cannot be worked out to its accuracy is left out.
    """
    scales = RATE_SCALES if target.model == "beta" else MEAN_SCALES
    if isinstance(posterior, ConjugatePosterior):
        pair = np.array([arm, versus])
        table = _quantile_table(update(target, posterior.tally(compared)[0, pair], pair))
        found = {name: _difference_quantiles(*scale(table)) for name, scale in scales.items()}
    elif isinstance(posterior, UploadedPosterior):
        draws = posterior.draws.values[:, [arm, versus]].T
        found = {name: np.quantile(np.subtract(*scale(draws)), QUANTILES) for name, scale in scales.items()}
    else:
        from equipoise.models.regression import RegressionPosterior

        assert isinstance(posterior, RegressionPosterior)
        found = posterior.difference_quantiles(QUANTILES, scales, [arm, versus], subgroup, compared)
    return [_measure(name, quantiles) for name, quantiles in found.items() if not np.isnan(quantiles).any()]


def _measure(name: str, quantiles: Floats) -> Measure:
    median, low, high = (math.exp(min(each, 700)) if name.endswith("ratio") else each for each in quantiles.tolist())
    return Measure(name, median, (low, high))


def _quantile_table(posterior: Independent) -> Floats:
    """[arm, point]: each arm's quantiles at `NORMAL_SCORES`."""
    from scipy.special import betaincinv, ndtr, stdtrit

    levels = ndtr(NORMAL_SCORES)
    if isinstance(posterior, stats.Beta):
        return np.asarray(betaincinv(posterior.alpha[:, None], posterior.beta[:, None], levels))
    if isinstance(posterior, stats.Normal):
        return posterior.mean[:, None] + posterior.sd[:, None] * NORMAL_SCORES
    if isinstance(posterior, stats.StudentT):
        return np.asarray(posterior.loc[:, None] + posterior.scale[:, None] * stdtrit(posterior.df[:, None], levels))
    return _mean_score_table(posterior)


def _mean_score_table(posterior: stats.DirichletMean) -> Floats:
    """Start from the Beta distribution with the same range, mean and variance, and correct it by the true one."""
    from scipy.special import betaincinv, ndtr, ndtri

    low, width = posterior.scores.min(), np.ptp(posterior.scores)
    mean, variance = (posterior.mean - low) / width, variance_of(posterior) / width**2
    size = mean * (1 - mean) / variance - 1

    def quantiles(normal_scores: Floats) -> Floats:
        return np.asarray(low + width * betaincinv(size * mean, size * (1 - mean), ndtr(normal_scores)))

    knots = np.linspace(-4, 4, 17)
    true_scores = ndtri(stats.prob_below(posterior, quantiles(knots[:, None])).clip(1e-7, 1 - 1e-7))
    shifts = [np.interp(NORMAL_SCORES, true, knots - true) for true in np.maximum.accumulate(true_scores).T]
    return quantiles(NORMAL_SCORES[:, None] + np.array(shifts).T).T


def _difference_quantiles(first: Floats, second: Floats) -> Floats:
    """`QUANTILES` of X - Y, for independent X and Y with these quantile tables.

    P(X - Y < d) = E[F_X(Y + d)]. The mean is taken over whichever is narrower, so that the integrand is smooth.
    The result is within about a thousandth of the difference's standard deviation.
    """
    from scipy.special import ndtr

    middle = np.abs(NORMAL_SCORES) <= 1
    if np.ptp(first[middle]) < np.ptp(second[middle]):
        first, second = -second[::-1], -first[::-1]
    weights = np.exp(-(NORMAL_SCORES**2) / 2)
    weights /= weights.sum()
    bulk = np.abs(NORMAL_SCORES) <= 2.5
    low = np.full(len(QUANTILES), first[bulk][0] - second[bulk][-1])
    step = first[bulk][-1] - second[bulk][0] - low
    for _ in range(30):
        step = step / 2
        below = ndtr(np.interp((low + step)[:, None] + second, first, NORMAL_SCORES)) @ weights
        low = low + step * (below < QUANTILES)
    return low
