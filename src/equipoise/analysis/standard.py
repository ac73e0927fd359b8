"""The standard analysis, which holds when outcomes never shaped the weights. It is adjusted for the strata."""

import math

import numpy as np
from scipy.special import stdtr, stdtrit

from equipoise.analysis.data import FinalData
from equipoise.analysis.proportions import clopper_pearson, compare_rates
from equipoise.analysis.results import LEVEL, Standard, StandardEstimate, StandardTest
from equipoise.analysis.survival import compare_hazards, kaplan_meier
from equipoise.arrays import Floats, Integers, Mask

UNEQUAL = 1.25
"""Where one arm is this many times the size of the other, a pooled variance is no longer safe."""


def describe_arm(data: FinalData, arm: int, among: Mask, level: float) -> Standard:
    used = among & (data.arms == arm) & ~np.isnan(data.scores)
    scores, size = data.scores[used], int(used.sum())
    if not size:
        return Standard(0, why_not="The arm has no outcomes.")
    if data.days is not None:
        found = kaplan_meier(scores, data.days[used], level)
    elif data.target.model == "beta":
        found = StandardEstimate(
            "risk", "Clopper-Pearson", float(scores.mean()), clopper_pearson(scores.sum(), size, level)
        )
    elif np.ptp(scores):
        mean, reach = float(scores.mean()), float(stdtrit(size - 1, (1 + level) / 2) * scores.std(ddof=1) / size**0.5)
        found = StandardEstimate("mean", "t interval", mean, (mean - reach, mean + reach))
    else:
        found = StandardEstimate("mean", "t interval", float(scores[0]), None)
    events = int(scores.sum()) if data.target.model in ("beta", "survival") else None
    return Standard(size, [found], events=events, widened=level > LEVEL)


def compare_arms(data: FinalData, arm: int, versus: int, among: Mask, level: float) -> Standard:
    """Compares two arms among the participants who could have had either.

    A stratum that has only one of the arms says nothing about their difference.
    """
    pair = [arm, versus]
    used = among & np.isin(data.arms, pair) & data.available[:, pair].all(-1) & ~np.isnan(data.scores)
    scores, treated, factors = data.scores[used], data.arms[used] == arm, [each[used] for each in data.factors]
    strata = crossed(factors)
    sizes = np.array([np.bincount(strata, each) for each in (treated, ~treated)], float)
    if treated.all() or not treated.any():
        estimates, test = list[StandardEstimate](), None
    elif data.days is not None:
        estimates, test = compare_hazards(scores, data.days[used], treated, strata, level)
    elif data.target.model != "beta":
        estimates, test = _ancova(scores, treated, factors, data.covariates[used], level)
    elif (shared := sizes.all(0)).any():
        events = np.array([np.bincount(strata, scores * each) for each in (treated, ~treated)], float)
        estimates, test = compare_rates(events[:, shared], sizes[:, shared], level)
    else:
        estimates, test = [], None
    why_not = (
        None if test else "Within the strata, the two arms have too few outcomes, or too little variation in them."
    )
    return Standard(len(scores), estimates, test, widened=level > LEVEL, why_not=why_not)


def crossed(factors: list[Integers]) -> Integers:
    """Numbers each combination of the factors' levels that occurs."""
    strata = np.zeros(len(factors[0]), np.int64)
    for levels in factors:
        strata = np.unique(strata * (levels.max(initial=0) + 1) + levels, return_inverse=True)[1]
    return strata


def adjusted(values: Floats, factors: list[Integers], covariates: Floats) -> tuple[Floats, int]:
    """The residuals of values[participant, column] on the factors and covariates, and the number of coefficients."""
    *others, largest = sorted((np.unique(each, return_inverse=True)[1] for each in factors), key=np.max)
    columns = np.column_stack([values, covariates, *(each[:, None] == np.arange(1, each.max() + 1) for each in others)])
    # Taking out the means of the factor with most levels saves a column for each of them, such as every site.
    columns -= np.median(columns, axis=0)
    spread = np.linalg.norm(columns, axis=0)
    columns -= np.array([np.bincount(largest, each) / np.bincount(largest) for each in columns.T]).T[largest]
    columns[:, np.linalg.norm(columns, axis=0) <= 1e-9 * spread] = 0
    left, terms = np.hsplit(columns, [values.shape[1]])
    terms = terms / np.maximum(spread[values.shape[1] :], 1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(terms, left, 1e-9)
    return left - terms @ coefficients, int(rank + largest.max() + 1)


def _ancova(
    scores: Floats, treated: Mask, factors: list[Integers], covariates: Floats, level: float
) -> tuple[list[StandardEstimate], StandardTest | None]:
    """Fits the main effects by least squares.

    Arms of unequal size get the sandwich (HC1) standard error if that is the larger.
    """
    residuals, terms = adjusted(np.column_stack([scores, treated]), factors, covariates)
    (y, x), freedom = residuals.T, len(scores) - terms - 1
    if freedom < 1 or x @ x < 1e-9:
        return [], None
    difference = float(x @ y / (x @ x))
    errors = y - difference * x
    method = "ANCOVA" if terms > 1 else "Two-sample t"
    if errors @ errors <= 1e-20 * len(scores) * scores.var():
        return [StandardEstimate("mean difference", method, difference, None)], None
    variance = errors @ errors / freedom / (x @ x)
    robust = ((x * errors) ** 2).sum() / (x @ x) ** 2 * len(scores) / freedom
    if not 1 / UNEQUAL < treated.sum() / (~treated).sum() < UNEQUAL and robust > variance:
        method, variance = method + ", robust standard error", robust
    reach, t = float(stdtrit(freedom, (1 + level) / 2) * math.sqrt(variance)), difference / math.sqrt(variance)
    estimate = StandardEstimate("mean difference", method, difference, (difference - reach, difference + reach))
    return [estimate], StandardTest.of(method, stdtr(freedom, -t), stdtr(freedom, t))
