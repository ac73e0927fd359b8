"""The predictive probability that an arm wins at the final look, under a conjugate model.

Each quasi-random point gives one way for the remaining outcomes to fall, by inverting their posterior predictive
distribution. The final test is then run on each. Eight independently shifted sets of points give a standard error,
and their number is raised until four standard errors are within 0.005. A result that never gets there is NaN.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Target
from equipoise.models.conjugate import update, variance_of
from equipoise.models.dataset import LookData
from equipoise.models.seam import Forecast
from equipoise.models.tallies import concurrent_groups, pool
from equipoise.stats import Beta, DirichletMean, Normal, StudentT
from equipoise.stats.glm.points import REPLICATES, uniforms
from equipoise.stats.posteriors import Independent

if TYPE_CHECKING:
    from equipoise.models.conjugate import Conjugate, ConjugatePosterior

ACCURACY = 0.005
POINTS = (2**11, 2**13, 2**15)
"""The numbers of points in each replicate, which are tried in turn."""
SIMULATED_POINTS = 2**7
AT_ONCE = 2**15
"""The number of points in one array operation."""
LARGEST_TABLE = 2**23
"""The most entries in a table of beta-binomial distributions. Past it, a Beta with the same moments is used."""


def predicted_win(posterior: "ConjugatePosterior", forecast: Forecast) -> Floats:
    """[B, arm]: the probability that each arm passes the final test."""
    model, data = posterior.model, posterior.data
    assert data.outlook is not None
    name, found = model.target.name, np.zeros(forecast.among.shape)
    for arms, groups in _comparisons(data, forecast):
        tally = pool(model.target, data.tallies[name], groups)
        to_come = (data.outlook.pending[name] * groups[..., None]).sum(1)
        if forecast.recruit:
            to_come = to_come + data.outlook.to_recruit.sum(1)
        to_come = np.rint(to_come * forecast.among).astype(np.int64)
        found[:, arms] = _refined(model, forecast, tally, to_come)[:, arms]
    return found * forecast.among


def _comparisons(data: LookData, forecast: Forecast) -> list[tuple[Mask, Mask]]:
    """Pairs of arms[arm] and the groups[B, group] of participants that those arms' final tests use."""
    rows, arms = forecast.among.shape
    if forecast.when == "beats_value" or data.groups.all():
        return [(np.ones(arms, bool), np.ones((rows, len(data.groups)), bool))]
    if forecast.when == "best" or forecast.control is None:
        return [(np.ones(arms, bool), concurrent_groups(data.groups, forecast.among))]
    sets, which = np.unique(data.groups.T & data.groups[:, forecast.control], axis=0, return_inverse=True)
    return [(which.ravel() == place, np.tile(groups, (rows, 1))) for place, groups in enumerate(sets)]


def _refined(model: "Conjugate", forecast: Forecast, tally: Floats, to_come: Integers) -> Floats:
    """[B, arm]: the probabilities, from more and more points until each row is accurate enough."""
    found, rows = np.full(to_come.shape, np.nan), np.arange(len(tally))
    for points in POINTS if model.exact else [SIMULATED_POINTS]:
        step = 1 if model.target.model == "dirichlet" else max(AT_ONCE // (REPLICATES * points), 1)
        chunks = np.split(rows, np.arange(step, len(rows), step))
        shares = np.concatenate([_shares(model, forecast, tally, to_come, some, points) for some in chunks])
        accurate = (4 * shares.std(1, ddof=1) / REPLICATES**0.5 <= ACCURACY).all(-1) | (not model.exact)
        found[rows[accurate]] = shares[accurate].mean(1)
        if not len(rows := rows[~accurate]):
            break
    return found


def _shares(
    model: "Conjugate", forecast: Forecast, tally: Floats, to_come: Integers, rows: Integers, points: int
) -> Floats:
    """[row, replicate, arm]: the share of points at which each arm wins."""
    target, arms = model.target, to_come.shape[1]
    steps = max(len(target.cells) - 1, 1) if target.categorical else 3
    chances = _points(points, steps * arms).reshape(-1, steps, arms)
    ending = _categorical if target.categorical else _continuous
    final = ending(target, tally[rows], to_come[rows], chances).reshape(-1, *tally.shape[1:])
    origin = rows.repeat(len(chances))
    wins, unsure = _screened(target, forecast, update(target, final), forecast.among[origin])
    if len(unsure):
        tallies = {target.name: final[unsure, None]}
        data = LookData(np.ones((1, arms), bool), np.zeros(1, np.int64), tallies, np.zeros_like(unsure))
        tested = forecast.probability(model.posterior(data), origin[unsure])
        wins[unsure] = np.where(np.isnan(tested), np.nan, tested > forecast.bound)
    shares: Floats = wins.reshape(len(rows), REPLICATES, points, arms).mean(2)
    return shares


@lru_cache(8)
def _points(count: int, dimensions: int) -> Floats:
    return np.concatenate([*uniforms("prediction", count, dimensions)])


def _categorical(target: Target, tally: Floats, to_come: Integers, chances: Floats) -> Floats:
    """The final tallies[row, point, arm, cell]. Each cell in turn takes a beta-binomial share of what is left."""
    alpha = tally + np.array(target.priors)
    final = np.repeat(tally[:, None], len(chances), 1)
    left = np.repeat(to_come[:, None], len(chances), 1)
    for cell in range(len(target.cells) - 1):
        for arm in range(tally.shape[1]):
            weights = alpha[:, arm, cell], alpha[:, arm, cell + 1 :].sum(-1)
            taken = _beta_binomial(left[..., arm], *weights, chances[:, cell, arm])
            final[..., arm, cell] += taken
            left[..., arm] -= taken
    final[..., -1] += left
    return final


def _beta_binomial(trials: Integers, alpha: Floats, beta: Floats, chances: Floats) -> Integers:
    """Beta-binomial quantiles at chances[point]. trials[row, point] may vary by point only if there is one row."""
    if len(trials) > 1:
        sizes, table_of = trials[:, 0], np.arange(len(trials))[:, None]
    else:
        sizes, table_of = np.unique(trials, return_inverse=True)
        table_of = table_of.reshape(trials.shape)
    n, a, b = sizes[:, None], alpha[:, None], beta[:, None]
    width = int(sizes.max()) + 1
    if len(sizes) * width > LARGEST_TABLE:
        spread = (np.maximum(trials, 2) - 1) / (a + b + trials)
        return np.asarray(np.rint(trials * special.betaincinv(a * spread, b * spread, chances)), np.int64)
    k = np.arange(width - 1)
    ratios = np.maximum(n - k, 1) * (a + k) / ((k + 1) * (b + np.maximum(n - k - 1, 0)))
    logs = np.concatenate([np.zeros((len(sizes), 1)), np.where(k < n, np.log(ratios), -np.inf).cumsum(1)], 1)
    cumulative = np.exp(logs - logs.max(1, keepdims=True)).cumsum(1)
    # Adding each table's index to it makes one ascending array, so that one search serves all tables.
    stacked = cumulative / cumulative[:, -1:] + np.arange(len(sizes))[:, None]
    quantiles: Integers = np.searchsorted(stacked.ravel(), table_of + chances) - table_of * width
    return quantiles


def _continuous(target: Target, tally: Floats, to_come: Integers, chances: Floats) -> Floats:
    """The final tallies[row, point, arm, cell], from the number, mean and squares of the outcomes to come."""
    now, number = update(target, tally[:, None]), to_come[:, None]
    if isinstance(now, StudentT):
        weight = np.array(target.priors)[:, 2] + tally[:, None, :, 0]
        variance = now.scale**2 * weight * now.df / special.chdtri(now.df, chances[:, 1])
        mean_variance = variance / weight
        squares = np.where(number > 1, variance * special.chdtri(np.maximum(number - 1, 1), chances[:, 2]), 0.0)
    else:
        variance, mean_variance, squares = np.square(target.sd or 0.0), variance_of(now), np.zeros(1)
    mean = now.mean + np.sqrt(mean_variance + variance / np.maximum(number, 1)) * special.ndtri(chances[:, 0])
    coming = np.stack(np.broadcast_arrays(number, mean, squares), -1)
    both = np.stack(np.broadcast_arrays(tally[:, None], coming), 2)
    return pool(target, both.reshape(-1, *both.shape[2:])).reshape(coming.shape)


def _screened(target: Target, forecast: Forecast, final: Independent, among: Mask) -> tuple[Floats, Integers]:
    """wins[point, arm] by a normal approximation, and the points at which that is too near the bound to be trusted."""
    sign, bound = 1 if target.higher else -1, float(special.ndtri(forecast.bound))
    mean, variance = sign * final.mean.T, variance_of(final).T
    slack = (0.02 + (1 + bound**2) * _departure_from_normal(final).T / 3) * among.T
    if forecast.when == "beats_value":
        z = (mean - sign * (forecast.value or 0.0)) / np.sqrt(variance)
        low, high = z - slack, z + slack
    elif forecast.when == "beats_control":
        control = forecast.control
        z = (mean - mean[control] - forecast.margin.amount) / np.sqrt(variance + variance[control])
        z[control] = -np.inf
        low, high = z - slack - slack[control], z + slack + slack[control]
    elif forecast.when == "best":
        low, high = _bounds_on_best(mean, variance, slack, among.T)
    else:
        return np.zeros(among.shape), np.arange(len(among))
    return (low > bound).T.astype(float), np.flatnonzero(((low <= bound) & (high >= bound) & among.T).any(0))


def _bounds_on_best(mean: Floats, variance: Floats, slack: Floats, among: Mask) -> tuple[Floats, Floats]:
    """Bounds on P(best), as normal scores[arm, point].

    P(best) is at most any P(beats a rival), and at least the product of them all.
    """
    low, high = np.empty_like(mean), np.empty_like(mean)
    for arm in range(len(mean)):
        z = np.where(among, (mean[arm] - mean) / np.sqrt(variance[arm] + variance), np.inf)
        z[arm] = np.inf
        high[arm] = (z + slack).min(0) + slack[arm]
        contending = high[arm] > 0
        low[arm] = -np.inf
        chances = special.ndtr((z - slack - slack[arm])[:, contending])
        low[arm, contending] = special.ndtri(chances.prod(0))
    return low, high


def _departure_from_normal(posterior: Independent) -> Floats:
    """The skewness plus a term for the tails, which set the size of a Cornish-Fisher correction."""
    if isinstance(posterior, Normal):
        return np.zeros_like(posterior.mean)
    if isinstance(posterior, StudentT):
        return 3 / np.maximum(posterior.df - 2.5, 0.01)
    if isinstance(posterior, Beta):
        total, mean = posterior.alpha + posterior.beta, posterior.mean
        third = mean * (1 - mean) * (1 - 2 * mean)
    else:
        assert isinstance(posterior, DirichletMean)
        total = posterior.alpha.sum(-1)
        third = (posterior.alpha * (posterior.scores - posterior.mean[..., None]) ** 3).sum(-1) / total
    variance = variance_of(posterior)
    skewness: Floats = 2 * np.abs(third) / ((total + 1) * (total + 2) * variance * np.sqrt(variance))
    return skewness * (1 + skewness) + 2 / total
