"""The standard estimates and tests for a binary outcome, from one two-by-two table for each stratum."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, gammaln, ndtr, ndtri, softmax

from equipoise.analysis.results import StandardEstimate, StandardTest
from equipoise.arrays import Floats

FEWEST_EXPECTED = 5
"""Mantel and Fleiss's criterion: with under this many events expected on either side of a limit, use exact methods."""


def clopper_pearson(events: float, size: float, level: float) -> tuple[float, float]:
    tail = (1 - level) / 2
    low = betaincinv(events, size - events + 1, tail) if events > 0 else 0.0
    return float(low), float(betaincinv(events + 1, size - events, 1 - tail) if events < size else 1.0)


def compare_rates(events: Floats, sizes: Floats, level: float) -> tuple[list[StandardEstimate], StandardTest]:
    """events[arm, stratum] of sizes[arm, stratum], where the first arm is compared with the second.

    Every stratum has participants on both arms.
    """
    (a, c), (n, m) = events, sizes
    total, both, z = n + m, a + c, ndtri((1 + level) / 2)
    weights, prefix = n * m / total, "Mantel-Haenszel, " if len(n) > 1 else ""
    rates = (events / sizes) @ weights / weights.sum()
    score = prefix + "Miettinen-Nurminen interval"
    estimates = [
        StandardEstimate("risk difference", score, float(rates[0] - rates[1]), _difference_interval(events, sizes, z)),
        StandardEstimate("risk ratio", score, _ratio(*rates), _ratio_interval(events, sizes, z)),
    ]
    expected = (n * both / total).sum()
    least, most = np.maximum(both - m, 0).sum(), np.minimum(both, n).sum()
    if min(expected - least, most - expected) < FEWEST_EXPECTED:
        odds_ratio, test = _exact(events, sizes, level)
        return [*estimates, odds_ratio], test
    statistic = float((a.sum() - expected) / np.sqrt((weights * both * (total - both) / total / (total - 1)).sum()))
    name = "Cochran-Mantel-Haenszel test" if prefix else "Chi-square test (N - 1)"
    test = StandardTest.of(name, ndtr(-statistic), ndtr(statistic))
    if not ((a * (m - c)).any() and (c * (n - a)).any()):
        return [*estimates, _exact(events, sizes, level)[0]], test
    return [*estimates, _mantel_haenszel_odds_ratio(events, sizes, z)], test


def _ratio(top: float, bottom: float) -> float | None:
    return float(top / bottom) if bottom else None


def _limit(excess: Callable[[float], float], start: float, end: float) -> float | None:
    """Finds where `excess` turns positive on the way from `start` to `end`. Returns None if it does not."""
    return float(brentq(excess, start, end, xtol=1e-10)) if excess(start) < 0 < excess(end) else None


def _score(gaps: Floats, variances: Floats, sizes: Floats) -> float:
    """Each stratum's departure from the hypothesis, pooled with Mantel-Haenszel weights, in standard errors."""
    total = sizes.sum(0)
    weights = sizes.prod(0) / total
    return float(weights @ gaps / math.sqrt(max(weights**2 @ (variances * total / (total - 1)), 1e-300)))


def _difference_interval(events: Floats, sizes: Floats, z: float) -> tuple[float, float]:
    """The differences that a score test does not reject (Miettinen and Nurminen, Statistics in Medicine 1985)."""
    (first, second), (n, m) = events / sizes, sizes

    def score(difference: float) -> float:
        # The first arm's most likely rate, given the difference, is a root of a cubic.
        ratio = m / n
        a = 1 + ratio
        b = -(a + first + ratio * second + difference * (ratio + 2)) / a
        c = (difference**2 + difference * (2 * first + a) + first + ratio * second) / a
        d = -first * difference * (1 + difference) / a
        radius = np.sqrt(np.maximum(b**2 / 9 - c / 3, 1e-30))
        angle = np.arccos(np.clip((b**3 / 27 - b * c / 6 + d / 2) / radius**3, -1, 1))
        p = (2 * radius * np.cos((np.pi + angle) / 3) - b / 3).clip(max(difference, 0), min(1 + difference, 1))
        q = p - difference
        return _score(first - second - difference, p * (1 - p) / n + q * (1 - q) / m, sizes)

    point = float(np.average(first - second, weights=n * m / (n + m)))
    low = _limit(lambda each: score(each) - z, min(point + 1e-7, 1), -1 + 1e-7)
    high = _limit(lambda each: -score(each) - z, max(point - 1e-7, -1), 1 - 1e-7)
    return -1.0 if low is None else low, 1.0 if high is None else high


def _ratio_interval(events: Floats, sizes: Floats, z: float) -> tuple[float, float | None]:
    """The risk ratios that a score test does not reject. An upper limit of None is infinite."""
    (a, c), (n, m) = events, sizes

    def score(log_ratio: float) -> float:
        ratio = math.exp(log_ratio)
        linear = n * ratio + a + m + c * ratio
        q = 2 * (a + c) / (linear + np.sqrt(np.maximum(linear**2 - 4 * (n + m) * ratio * (a + c), 0)))
        p = ratio * q
        return _score(a / n - ratio * c / m, p * (1 - p) / n + ratio**2 * q * (1 - q) / m, sizes)

    low, high = _limit(lambda each: score(each) - z, 20, -20), _limit(lambda each: -score(each) - z, -20, 20)
    return 0.0 if low is None else math.exp(low), None if high is None else math.exp(high)


def _mantel_haenszel_odds_ratio(events: Floats, sizes: Floats, z: float) -> StandardEstimate:
    """The interval uses the variance of Robins, Breslow and Greenland, which is Woolf's for a single table."""
    (a, c), (b, d), total = events, sizes - events, sizes.sum(0)
    top, bottom, agreeing = a * d / total, b * c / total, (a + d) / total
    shares = top / top.sum() + bottom / bottom.sum()
    error = math.sqrt(shares @ (agreeing / top.sum() + (1 - agreeing) / bottom.sum()) / 2)
    ratio = float(top.sum() / bottom.sum())
    method = "Mantel-Haenszel" if len(a) > 1 else "Woolf interval"
    return StandardEstimate("odds ratio", method, ratio, (ratio * math.exp(-z * error), ratio * math.exp(z * error)))


def _exact(events: Floats, sizes: Floats, level: float) -> tuple[StandardEstimate, StandardTest]:
    """The exact conditional odds ratio and test.

    Given each table's margins, the first arm's events are a sum of hypergeometric counts.
    """
    tables, observed = [], int(events[0].sum())
    for both, n, m in zip(events.sum(0), *sizes, strict=True):
        k = np.arange(max(both - m, 0), min(both, n) + 1)
        tables.append(-gammaln([k + 1, n - k + 1, both - k + 1, m - both + k + 1]).sum(0))
        observed -= int(k[0])
    varying = [table for table in tables if len(table) > 1]

    def chances(log_ratio: float) -> Floats:
        return reduce(np.convolve, (softmax(each + log_ratio * np.arange(len(each))) for each in varying), np.ones(1))

    tail, null = (1 - level) / 2, chances(0)
    point = _limit(lambda each: float(chances(each) @ np.arange(len(null))) - observed, -30, 30)
    low = _limit(lambda each: chances(each)[observed:].sum() - tail, -30, 30)
    high = _limit(lambda each: tail - chances(each)[: observed + 1].sum(), -30, 30)
    ratio = None if observed == len(null) - 1 else 0.0 if point is None else math.exp(point)
    interval = 0.0 if low is None else math.exp(low), None if high is None else math.exp(high)
    name = "Exact conditional test, stratified" if len(tables) > 1 else "Fisher's exact test"
    test = StandardTest.of(name, null[observed:].sum(), null[: observed + 1].sum())
    return StandardEstimate("odds ratio", "Exact conditional", ratio, interval), test
