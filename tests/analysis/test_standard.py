"""The standard estimates, against published values, SciPy, and least squares written out in full."""

import csv

import numpy as np
import pytest
from scipy import stats
from scipy.stats.contingency import odds_ratio

from equipoise.analysis.data import FinalData
from equipoise.analysis.proportions import compare_rates
from equipoise.analysis.standard import compare_arms, describe_arm
from equipoise.analysis.survival import compare_hazards, kaplan_meier, log_rank_scores
from tests.trials import SHARED_DATA, design, needs_real_data

BINARY = design().target
PRIOR = {"alpha": None, "beta": None, "mean": 0, "sd": 1, "n": 1, "df": 1}
CONTINUOUS = design(
    outcomes={"response": {"type": "continuous", "unit": "mm", "range": [-99, 99], "prior": PRIOR}}
).target

# Weeks of remission in Freireich and others, Blood 1963. A negative time is censored.
MERCAPTOPURINE = [6, 6, 6, -6, 7, -9, 10, -10, -11, 13, 16, -17, -19, -20, 22, 23, -25, -32, -32, -34, -35]
PLACEBO = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]


def rates(events, sizes):
    estimates, test = compare_rates(*(np.array(each, float).reshape(2, -1) for each in (events, sizes)), 0.95)
    return {each.name: (each.estimate, *each.interval) for each in estimates}, test


def data_of(target, arms, scores, factors=(), covariates=None, days=None):
    size, everyone = len(arms), np.ones(len(arms), bool)
    covariates, zeros = np.zeros((size, 0)) if covariates is None else covariates, np.zeros(size, int)
    available = np.ones((size, 2), bool)
    return FinalData(target, arms, available, everyone, zeros, [zeros, *factors], covariates, everyone, scores, days)


def compared(data):
    return compare_arms(data, 1, 0, data.among(None), 0.95)


@pytest.mark.parametrize(
    ("events", "sizes", "interval"),
    [
        ([56, 48], [70, 80], (0.0528, 0.3382)),
        ([9, 3], [10, 10], (0.1700, 0.8406)),
        ([5, 0], [56, 29], (-0.0326, 0.1933)),
        ([0, 0], [10, 20], (-0.1658, 0.2844)),
        ([10, 0], [10, 20], (0.7156, 1)),
    ],
)
def test_a_risk_difference_has_miettinen_and_nurminens_interval(events, sizes, interval):
    # Newcombe, Statistics in Medicine 1998, table II, method 6.
    assert rates(events, sizes)[0]["risk difference"][1:] == pytest.approx(interval, abs=1e-4)


def test_a_risk_ratios_limits_are_where_a_numerical_score_test_rejects():
    for ratio in rates([36, 16], [40, 80])[0]["risk ratio"][1:]:
        q = np.linspace(1e-6, 1 / ratio - 1e-6, 200_001)
        q = q[(stats.binom.logpmf(36, 40, ratio * q) + stats.binom.logpmf(16, 80, q)).argmax()]
        variance = (ratio * q * (1 - ratio * q) / 40 + ratio**2 * q * (1 - q) / 80) * 120 / 119
        assert (0.9 - ratio * 0.2) ** 2 / variance == pytest.approx(3.8415, abs=0.002)


@pytest.mark.parametrize("events", [[6, 0], [0, 6], [5, 2], [79, 75]])
def test_rare_events_get_fishers_test_and_the_exact_odds_ratio(events):
    found, test = rates(events, [80, 80])
    table = [[each, 80 - each] for each in events]
    exact = odds_ratio(table)
    figures = [np.inf if each is None else each for each in found["odds ratio"]]
    assert figures == pytest.approx([exact.statistic, *exact.confidence_interval()], rel=1e-5)
    assert [test.higher, test.lower] == pytest.approx(
        [stats.fisher_exact(table, side).pvalue for side in ("greater", "less")]
    )
    assert (found["risk ratio"][2] is None) == (events[1] == 0)


def test_strata_give_the_mantel_haenszel_results_for_the_berkeley_admissions():
    # Bickel and others, Science 1975: men and women, by department.
    admitted, applied = (
        [[512, 353, 120, 138, 53, 22], [89, 17, 202, 131, 94, 24]],
        [[825, 560, 325, 417, 191, 373], [108, 25, 593, 375, 393, 341]],
    )
    found, test = rates(admitted, applied)
    assert found["odds ratio"] == pytest.approx((0.9047, 0.7719, 1.0603), abs=1e-4)
    assert (test.method, test.p_value) == (
        "Cochran-Mantel-Haenszel test",
        pytest.approx(stats.chi2.sf(1.5246, 1), abs=1e-4),
    )


def test_an_arm_with_no_events_has_the_exact_limit():
    data = data_of(BINARY, np.zeros(80, int), np.zeros(80))
    (found,) = describe_arm(data, 0, data.among(None), 0.95).estimates
    assert found.interval == pytest.approx((0, 0.04506), abs=1e-5)


def test_the_analysis_of_covariance_is_least_squares_on_strata_and_covariates():
    rng = np.random.default_rng(1)
    arms, severity, site, age = (
        np.arange(90) % 2,
        rng.integers(2, size=90),
        rng.integers(7, size=90),
        rng.normal(size=90),
    )
    scores = 4 * arms - 24 * severity + site + 3 * age + rng.normal(0, 10, 90)
    x = np.c_[arms, severity, np.eye(7)[site], age]
    coefficients, (squares,), *_ = np.linalg.lstsq(x, scores)
    error = np.sqrt(squares / 80 * np.linalg.inv(x.T @ x)[0, 0])
    found = compared(data_of(CONTINUOUS, arms, scores, [severity, site], np.c_[age, np.full(90, 0.1)]))
    assert found.estimates[0].interval == pytest.approx(stats.t.interval(0.95, 80, coefficients[0], error))
    assert (found.test.method, found.test.higher) == ("ANCOVA", pytest.approx(stats.t.sf(coefficients[0] / error, 80)))


def test_the_leukaemia_trial_has_its_textbook_results():
    weeks, placebo = np.array(MERCAPTOPURINE + PLACEBO, float), np.arange(42) >= 21
    events, days, strata = (weeks > 0) * 1.0, np.abs(weeks), np.zeros(42, int)
    (cox,), test = compare_hazards(events, days, placebo, strata, 0.95)
    assert (cox.estimate, *cox.interval) == pytest.approx((4.817, 2.147, 10.81), abs=0.002)
    assert stats.norm.isf(test.lower) ** 2 == pytest.approx(16.79, abs=0.005)
    assert log_rank_scores(events, days, strata)[placebo].sum() == pytest.approx(10.25, abs=0.005)
    treated = kaplan_meier(events[:21], days[:21], 0.95)
    assert (treated.estimate, *treated.interval) == pytest.approx((0.448, 0.188, 0.680), abs=0.001)


def test_an_arm_with_no_events_has_a_one_sided_hazard_ratio():
    days, treated = np.r_[np.full(500, 9.0), 1, 2, 3, 4, np.full(496, 9.0)], np.arange(1000) < 500
    (cox,), _ = compare_hazards((days < 9) * 1.0, days, treated, np.zeros(1000, int), 0.95)
    assert (cox.estimate, *cox.interval) == pytest.approx((0, 0, 1.96**2 / 4), abs=0.01)  # Wilson's limit for 0 of 4


@needs_real_data
@np.errstate(all="ignore")  # SciPy also works out a kurtosis
def test_the_stratified_log_rank_test_adds_up_the_strata_of_the_veterans_trial():
    rows = list(csv.DictReader((SHARED_DATA / "veteran.csv").read_text().splitlines()))
    days, events, arms = (np.array([float(row[name]) for row in rows]) for name in ("time", "status", "trt"))
    strata = np.unique([row["celltype"] for row in rows], return_inverse=True)[1]
    excess = variance = 0
    for stratum in range(4):
        for day in np.unique(days[strata == stratum]):
            at_risk = (strata == stratum) & (days >= day)
            dead = at_risk & (days == day) & (events == 1)
            if len(set(arms[at_risk])) > 1 and dead.any():
                mean, spread = stats.hypergeom.stats(at_risk.sum(), (arms[at_risk] == 2).sum(), dead.sum())
                excess, variance = excess + (arms[dead] == 2).sum() - mean, variance + spread
    _, test = compare_hazards(events, days, arms == 2, strata, 0.95)
    assert test.lower == pytest.approx(stats.norm.sf(excess / variance**0.5))


@pytest.mark.campaign
@pytest.mark.parametrize(("first", "second"), [(0.02, 0.02), (0.04, 0.04), (0.06, 0.02), (0.3, 0.2)])
def test_intervals_for_rates_cover_however_rare_the_events(first, second):
    truths = {"risk difference": first - second, "risk ratio": first / second}
    truths["odds ratio"] = truths["risk ratio"] * (1 - second) / (1 - first)
    chances = np.outer(*(stats.binom.pmf(np.arange(81), 80, rate) for rate in (first, second)))
    chances[chances < 1e-6] = 0
    coverage = dict.fromkeys(truths, 0.0)
    for events in np.argwhere(chances):
        for name, (_, low, high) in rates(events, [80, 80])[0].items():
            coverage[name] += (
                chances[*events] / chances.sum() * (low <= truths[name] <= (np.inf if high is None else high))
            )
    print(first, second, {name: round(float(each), 3) for name, each in coverage.items()})
    assert min(coverage.values()) > 0.94


@pytest.mark.campaign
@pytest.mark.parametrize("kind", ["continuous", "unequal", "binary", "survival"])
def test_stratified_intervals_cover_95_percent_when_the_strata_matter(kind):
    rng, severe, hits = np.random.default_rng(1), np.arange(240) // 120, []
    arms = np.arange(240) % 3 // 2 if kind == "unequal" else np.arange(240) % 2
    for _ in range(2000):
        if kind == "binary":
            data, truth = (
                data_of(BINARY, arms, (rng.random(240) < 0.1 + 0.6 * severe + 0.1 * arms) * 1.0, [severe]),
                0.1,
            )
        elif kind == "survival":
            days = rng.exponential(1 / (0.7**arms * 6**severe))
            data, truth = data_of(BINARY, arms, (days < 1) * 1.0, [severe], days=np.minimum(days, 1)), 0.7
        else:
            scores = 4 * arms - 24 * severe + rng.normal(0, 10 + 10 * arms)
            data, truth = data_of(CONTINUOUS, arms, scores, [severe]), 4
        low, high = compared(data).estimates[0].interval
        hits.append(low <= truth <= high)
    print(kind, np.mean(hits))
    assert np.mean(hits) == pytest.approx(0.95, abs=0.015)  # three standard errors
