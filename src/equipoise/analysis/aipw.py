"""Adaptively weighted AIPW estimates, after Hadad, Hirshberg, Zhan, Wager and Athey (PNAS 2021).

Participant t had the propensity e for the arm, and chance p of both getting it and having an outcome y. With m a
prediction of the outcome from what was known before, the score m + [t got the arm] (y - m) / p is unbiased whatever
the rule did. The estimate is the mean of the scores, weighted by h = sqrt(e) so that each adds the same variance. A
contrast weights both arms by h = (1/e + 1/e')^(-1/2), so it compares them at the same times. Where there is no
prediction, the estimate itself stands in for m.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from equipoise.analysis.proportions import clopper_pearson
from equipoise.analysis.results import LEVEL, Estimate
from equipoise.arrays import Floats, Integers

FEWEST_OUTCOMES = 2
PREDICTION_BORROWS = 10
"""A prediction counts the mean of all arms as this many outcomes, and there is none until this many are known."""
VARIANCE_BORROWS = 30
"""An arm's variance is raised toward that of all arms, which counts as this many outcomes."""


@dataclass(frozen=True)
class WeightingSample:
    """arms[t], scores[t] (NaN if missing), propensities[t, arm], and predictions[t, arm] (NaN where there is none)."""

    arms: Integers
    scores: Floats
    propensities: Floats
    predictions: Floats


def outcome_predictions(numbers: Floats, totals: Floats) -> Floats:
    """Predicts each arm's outcome from the numbers[t, arm] and totals[t, arm] of the scores known before draw t."""
    known = numbers.sum(-1, keepdims=True)
    overall = totals.sum(-1, keepdims=True) / np.maximum(known, 1)
    shrunk = (totals + PREDICTION_BORROWS * overall) / (numbers + PREDICTION_BORROWS)
    return np.where(known >= PREDICTION_BORROWS, shrunk, np.nan)


def estimate(
    sample: WeightingSample, span: tuple[float, float], arm: int, versus: int | None = None, level: float = LEVEL
) -> Estimate:
    """An arm's mean, or its excess over `versus`, kept within what the `span` of one arm's mean allows.

    The variance sums each score's variance given the past. Summing the squared scores instead, as the paper
    does, overlooks the outcomes that a starved arm never got, and covers too seldom in trials of a few hundred.
    """
    compared = [arm] if versus is None else [arm, versus]
    signs = np.array([1.0, -1.0])[: len(compared)]
    possible = (sample.propensities[:, compared] > 0).all(-1)
    propensities, predictions = sample.propensities[possible][:, compared], sample.predictions[possible][:, compared]
    got, scores = sample.arms[possible, None] == compared, sample.scores[possible, None]
    seen = got & ~np.isnan(scores)
    numbers = seen.sum(0)
    outcomes = int(numbers.sum())
    if numbers.min() < FEWEST_OUTCOMES:
        among = "" if versus is None else ", among those who could have had either"
        why_not = f"An arm needs {FEWEST_OUTCOMES} outcomes or more from participants who were drawn to it{among}."
        return Estimate(outcomes, why_not=why_not)

    weights = (1 / propensities).sum(-1, keepdims=True) ** -0.5
    propensities = propensities * numbers / got.sum(0)
    predicted, predictions, scores = ~np.isnan(predictions), np.nan_to_num(predictions), np.nan_to_num(scores)
    total = (weights * np.where(predicted, 1, seen / propensities)).sum(0)
    means = (weights * (predictions + seen * (scores - predictions) / propensities)).sum(0) / total

    pooled, freedom = _pooled_variance(sample)
    squares = (seen * (scores - (seen * scores).sum(0) / numbers) ** 2).sum(0)
    borrowing = (squares + VARIANCE_BORROWS * pooled) / (numbers - 1 + VARIANCE_BORROWS)
    variances = np.maximum(squares / (numbers - 1), borrowing)
    shares, biases = weights / total, predicted * (predictions - means)
    per_variance = (shares**2 / propensities).sum(0)
    from_biases = ((shares * biases) ** 2 / propensities).sum(0)
    error = np.sqrt((per_variance * variances + from_biases).sum() - (((shares * biases) @ signs) ** 2).sum())

    low, high = span if versus is None else (span[0] - span[1], span[1] - span[0])
    value = float(means @ signs)
    if np.isin(scores[seen.any(-1)], span).all():
        width = span[1] - span[0]
        from_biases -= ((shares * biases) ** 2).sum(0) * (versus is None)
        sizes = 1 / (per_variance + from_biases / np.maximum(variances, 1e-12 * width**2))
        down, up = width * _reach_of_rates(((means - span[0]) / width).clip(0, 1), sizes, level)
        value = float(means.clip(*span) @ signs)
    elif pooled <= (1e-12 * np.abs(scores).max()) ** 2:
        return Estimate(outcomes, float(np.clip(value, low, high)), why_not="The outcomes do not vary within any arm.")
    else:
        down = up = stdtrit(freedom, (1 + level) / 2) * error
    point, lower, upper = np.clip([value, value - down, value + up], low, high).tolist()
    return Estimate(outcomes, point, float(error), (lower, upper), widened=level > LEVEL)


def _reach_of_rates(rates: Floats, sizes: Floats, level: float) -> Floats:
    """How far the interval reaches below and above one rate, or the difference of two.

    A standard error says too little of a rate near 0 or 1. So each rate is treated as a binomial proportion of its
    effective sample size. One gets Clopper and Pearson's interval, and a difference gets Newcombe's from Wilson's.
    """
    if len(rates) == 1:
        low, high = clopper_pearson(rates[0] * sizes[0], sizes[0], level)
        return np.array([rates[0] - low, high - rates[0]])
    added = ndtri((1 + level) / 2) ** 2 / sizes
    shift = added * (0.5 - rates) / (1 + added)
    half = np.sqrt(added * (rates * (1 - rates) + added / 4)) / (1 + added)
    down, up = half - shift, half + shift
    return np.array([np.hypot(down[0], up[1]), np.hypot(up[0], down[1])])


def _pooled_variance(sample: WeightingSample) -> tuple[float, int]:
    """Returns the variance within the arms, and its degrees of freedom."""
    known = ~np.isnan(sample.scores)
    arms, scores = sample.arms[known], sample.scores[known]
    numbers = np.bincount(arms)
    means = np.bincount(arms, scores) / np.maximum(numbers, 1)
    freedom = len(scores) - int(np.count_nonzero(numbers))
    return float(((scores - means[arms]) ** 2).sum()) / freedom, freedom
