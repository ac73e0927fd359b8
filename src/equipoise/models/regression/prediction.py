"""The chance that an arm will pass the final test, by a normal approximation.

Let v be what the test compares, and a the arms' mean linear predictors in each subgroup. Their posterior is taken
to be normal, with the true means and covariances. The outcomes to come are taken to measure a with precision J,
their expected Fisher information. The final posterior mean of v is then normal about today's, with covariance
G = Cov(v, a) (I + J Var(a))^-1 J Cov(a, v), and the final posterior covariance is Var(v) - G.
"""

import math

import numpy as np
from scipy import special

from equipoise.arrays import Floats, Integers
from equipoise.design.criteria.base import Forecast, Scope
from equipoise.models.regression.fitting import Fits, Fitted
from equipoise.models.regression.population import Population
from equipoise.models.regression.terms import Terms
from equipoise.stats.glm.families import logistic
from equipoise.stats.glm.integral import Answer, Quantity, moments
from equipoise.stats.glm.points import REPLICATES, normal_points
from equipoise.stats.glm.problem import Reals


def predict(
    batch: Fits,
    rows: Integers,
    fitted: Fitted,
    own: Integers,
    forecast: Forecast,
    scope: Scope,
    on_means: bool,
    effort: int | None,
) -> Answer:
    """The chances[row, arm] in some `rows` of the batch, which are the rows `own` of the fit.

    The forecast's margin must be on the scale of v.
    """
    terms, arms = batch.terms, len(batch.terms.design.arms)
    tested = fitted.populations.of(scope.subgroup)
    populations = [fitted.populations.of(level) for level in range(max(terms.subgroups, 1))]
    sign = terms.sign(on_means)

    def draws(some: Integers, linear: Reals, sites: Reals) -> Reals:
        """The integral keeps this function, so it must not refer to `fitted`. See `Populations`."""
        compared = tested.means(some, linear, sites) if on_means else tested.effects(linear)
        baseline = tested.baseline(some, linear)
        level = _level(baseline, tested, some)
        predictors = [population.predictors(some, linear, sites) + level for population in populations]
        return np.concatenate([sign * compared, *predictors, baseline - level * _direction(terms)], 1)

    everything = Quantity(np.eye(arms * (1 + len(populations)) + terms.baseline), draws)
    answer = fitted.integral.statistic(own, everything, moments, effort)
    failed = np.isnan(answer.values.sum((1, 2)))
    values = np.nan_to_num(answer.values)
    v, a = slice(arms), slice(arms, arms * (1 + len(populations)))
    mean, covariance = values[:, 0], values[:, 1:]
    information = _information(batch, rows, fitted, own, mean[:, a], mean[:, a.stop :], forecast.recruit)
    precision = information[:, None] * np.eye(information.shape[1])
    if terms.model.time:  # each future period has an unknown level, so its outcomes inform only the differences
        total = np.maximum(information.sum(1), 1e-300)[:, None, None]
        precision -= information[:, None] * information[..., None] / total
    solved = np.linalg.solve(np.eye(information.shape[1]) + precision @ covariance[:, a, a], precision)
    gained = covariance[:, v, a] @ solved @ covariance[:, a, v]
    variances, axes = np.linalg.eigh(gained)
    root = (axes * np.sqrt(np.maximum(variances, 0))[:, None]) @ axes.mT
    points = normal_points("forecast", REPLICATES, max(batch.accuracy.first_effort, 1024), arms, 0).values
    final_means = mean[:, v, None] + root @ points.swapaxes(0, 1).reshape(arms, -1)
    final = _final_probability(final_means, covariance[:, v, v] - gained, forecast, sign)
    return answer._replace(values=np.where(failed[:, None], np.nan, (final > forecast.bound).mean(-1)))


def _direction(terms: Terms) -> int:
    """The baseline's sign: cut points are subtracted from the linear predictor, and other baselines are added."""
    return -1 if terms.kind == "ordinal" else 1


def _level(baseline: Reals, population: Population, rows: Integers) -> Reals:
    """[row, 1, draw]: the baseline's level, as a mean that weights each of its coefficients by its data."""
    problem = population.part.problem
    if population.terms.kind == "ordinal":
        below = problem.extra[rows].cumsum(1)
        weights = below[:, :-1] * (below[:, -1:] - below[:, :-1])
    else:
        weights = (problem.total[rows, None] @ problem.x[rows, :, : problem.baseline])[:, 0]
        weights = np.abs(weights) + 0.1
    weights *= _direction(population.terms) / weights.sum(1, keepdims=True)
    return np.asarray(weights[:, None].astype(baseline.dtype) @ baseline)


def _information(
    batch: Fits, rows: Integers, fitted: Fitted, own: Integers, eta: Floats, baseline: Floats, recruit: bool
) -> Floats:
    """[row, subgroup * arm]: the information about eta in the outcomes to come. `baseline` is relative to eta."""
    terms, data, outlook = batch.terms, batch.data, batch.data.outlook
    assert outlook is not None
    subgroups = len(terms.design.subgroups)
    pending = np.eye(subgroups)[data.subgroups].T @ outlook.pending[terms.target.name][rows]
    new = outlook.to_recruit[rows] * recruit
    if not terms.subgroups:
        pending, new = pending.sum(1), new.sum(1)
    pending, new = pending.reshape(eta.shape), new.reshape(eta.shape)
    if terms.kind == "time_to_event":
        return _events_to_come(batch, rows, fitted, eta, baseline, new)
    if terms.kind == "continuous":
        residual = fitted.part.problem.spread_of("residual", fitted.integral.approximation.spreads[own])
        return np.asarray((pending + new) / residual[:, None] ** 2)
    above = logistic(eta[..., None] + _direction(fitted.terms) * baseline[:, None])
    chances = -np.diff(above, prepend=1.0, append=0.0)
    return np.asarray((pending + new) * (1 - (chances**3).sum(-1)) / 3)  # Whitehead's formula


def _events_to_come(batch: Fits, rows: Integers, fitted: Fitted, eta: Floats, baseline: Floats, new: Floats) -> Floats:
    """The events expected among the `new` and those still free of the event, if all are followed to the end."""
    terms, participants = batch.terms, batch.participants.take(rows)
    assert participants.days is not None
    hazard = fitted.populations.of(None).cumulative_hazard
    whole = hazard(baseline[..., None], terms.interval_edges[-1:])[..., 0]
    level = participants.adjusted[terms.model.subgroups.by] if terms.model.subgroups else 0
    cell = np.arange(len(rows))[:, None] * eta.shape[1] + level * len(terms.design.arms) + participants.arm
    remaining = whole - hazard(baseline[..., None], participants.days)[..., 0]
    chance = -np.expm1(-remaining * np.exp(eta).take(cell)) * (participants.value == 0)
    enrolled = np.broadcast_to(batch.dataset.enrolled, batch.participants.counted.shape)[rows]
    at_risk = np.bincount(cell.ravel(), (chance * enrolled).ravel(), eta.size).reshape(eta.shape)
    return np.asarray(at_risk - new * np.expm1(-whole * np.exp(eta)))


def _final_probability(means: Floats, covariance: Floats, forecast: Forecast, sign: int) -> Floats:
    """[row, arm, draw]: what the final rule will test. P(best) is taken as the product of P(beats each rival)."""
    variance = np.einsum("bii->bi", covariance)
    if forecast.when == "beats_value":
        sd = np.sqrt(np.maximum(variance, 1e-300))[..., None]
        return np.asarray(special.ndtr((means - sign * (forecast.value or 0.0)) / sd))
    sds = np.sqrt(np.maximum(variance[:, None] + variance[..., None] - 2 * covariance, 1e-300))[..., None]

    def beats(rival: int, margin: float) -> Floats:
        return np.asarray(special.ndtr((means - means[:, rival, None] - margin) / sds[:, rival]))

    if forecast.when == "best":
        rivals = forecast.among[..., None] & ~np.eye(len(variance[0]), dtype=bool)
        chances = (np.where(rivals[:, rival, :, None], beats(rival, 0.0), 1.0) for rival in range(rivals.shape[1]))
        return np.asarray(math.prod(chances))
    assert forecast.control is not None
    margin = forecast.margin.amount
    if forecast.when == "equivalent":
        return beats(forecast.control, -margin) - beats(forecast.control, margin)
    return beats(forecast.control, margin)
