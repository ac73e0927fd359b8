"""The standard estimates and tests for a time to event: Kaplan-Meier, the log-rank test, and Cox's model."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri

from equipoise.analysis.proportions import clopper_pearson
from equipoise.analysis.results import StandardEstimate, StandardTest
from equipoise.arrays import Floats, Integers, Mask


class RiskSets:
    """There is a risk set for each stratum and each day on which someone's follow-up ends, in that order.

    `of`[participant] is the set in which that participant's follow-up ends.
    """

    def __init__(self, days: Floats, strata: Integers) -> None:
        distinct, day = np.unique(days, return_inverse=True)
        keys, self.of = np.unique(strata * len(distinct) + day, return_inverse=True)
        stratum = keys // len(distinct)
        self._first, self._last = np.searchsorted(stratum, stratum), np.searchsorted(stratum, stratum, "right") - 1

    def ending(self, who: Mask | Floats) -> Floats:
        return np.bincount(self.of, who).astype(float)

    def at_risk(self, who: Mask | Floats) -> Floats:
        ending = self.ending(who)
        return np.asarray(ending.cumsum()[self._last] - ending.cumsum() + ending)

    def so_far(self, amounts: Floats) -> Floats:
        """The running total within each stratum."""
        return np.asarray(amounts.cumsum() - (amounts.cumsum() - amounts)[self._first])


def log_rank_scores(events: Floats, days: Floats, strata: Integers) -> Floats:
    """Each participant's event, less their stratum's cumulative hazard. An arm's sum is its observed less expected."""
    sets = RiskSets(days, strata)
    return np.asarray(events - sets.so_far(sets.ending(events) / sets.at_risk(np.ones(len(days))))[sets.of])


def kaplan_meier(events: Floats, days: Floats, level: float) -> StandardEstimate:
    """Estimates survival at the last day of follow-up, with Greenwood's variance on the log-log scale."""
    sets = RiskSets(days, np.zeros(len(days), np.int64))
    failing, at_risk = sets.ending(events), sets.at_risk(np.ones(len(days)))
    share, name = float(np.prod(1 - failing / at_risk)), f"share free of the event at day {days.max():g}"
    if share in (0, 1):
        size = at_risk[-1] if share else events.sum()
        return StandardEstimate(name, "Kaplan-Meier, exact interval", share, clopper_pearson(share * size, size, level))
    error = math.sqrt((failing / at_risk / (at_risk - failing)).sum()) / -math.log(share)
    power = math.exp(ndtri((1 + level) / 2) * error)
    return StandardEstimate(name, "Kaplan-Meier", share, (share**power, share ** (1 / power)))


def compare_hazards(
    events: Floats, days: Floats, treated: Mask, strata: Integers, level: float
) -> tuple[list[StandardEstimate], StandardTest | None]:
    """Compares the hazard of the `treated` with that of the rest. In the test, higher means a longer time."""
    sets, stratified = RiskSets(days, strata), ", stratified" * bool(np.ptp(strata))
    failing = np.array([sets.ending(events * treated), sets.ending(events * ~treated)])
    at_risk = np.array([sets.at_risk(treated), sets.at_risk(~treated)])
    informative = at_risk.all(0) & failing.any(0)
    failing, at_risk = failing[:, informative], at_risk[:, informative]
    both, total = failing.sum(0), at_risk.sum(0)
    variance = (both * at_risk.prod(0) / total**2 * (total - both) / (total - 1)).sum()
    if not variance:
        return [], None
    statistic = (failing[0] - both * at_risk[0] / total).sum() / math.sqrt(variance)
    test = StandardTest.of("Log-rank test" + stratified, ndtr(statistic), ndtr(-statistic))
    return [_cox(failing, at_risk, "Cox" + stratified, level)], test


def _cox(failing: Floats, at_risk: Floats, method: str, level: float) -> StandardEstimate:
    """Cox's hazard ratio, with Efron's treatment of ties and a Wald interval.

    If an arm has no event, the interval's one finite limit comes from the score test.
    """
    ties = failing.sum(0).astype(np.int64)
    each = np.repeat(np.arange(len(ties)), ties)
    gone = (np.arange(len(each)) - (ties.cumsum() - ties)[each]) / ties[each]
    log_odds = np.subtract(*np.log(at_risk[:, each] - gone * failing[:, each]))
    z = ndtri((1 + level) / 2)

    def score_and_error(log_ratio: float) -> tuple[float, float]:
        shares = expit(log_odds + log_ratio)
        return failing[0].sum() - shares.sum(), math.sqrt((shares * expit(-log_odds - log_ratio)).sum())

    if failing.any(1).all():
        point = brentq(lambda each: score_and_error(each)[0], -25, 25)
        reach = z / score_and_error(point)[1]
        return StandardEstimate(
            "hazard ratio", method, math.exp(point), (math.exp(point - reach), math.exp(point + reach))
        )
    limit = math.exp(brentq(lambda each: abs(np.divide(*score_and_error(each))) - z, -25, 25))
    ratio, interval = (None, (limit, None)) if failing[0].any() else (0.0, (0.0, limit))
    return StandardEstimate("hazard ratio", method + ", score interval", ratio, interval)
