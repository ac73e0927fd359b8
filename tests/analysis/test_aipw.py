import math

import numpy as np
import pytest

from equipoise.analysis.aipw import WeightingSample, estimate, outcome_predictions
from tests.analysis.studies import aipw_coverage, naive_coverage, thompson

NAN, WIDE = math.nan, (-99, 99)
T_975_WITH_2_DF = 4.302653


def sample(*rows):
    """Rows of (arm, score, chance of the first arm, prediction for the first, prediction for the second)."""
    arms, scores, first, *predictions = np.array(rows).T
    return WeightingSample(arms.astype(int), scores, np.c_[first, 1 - first], np.array(predictions).T)


BY_HAND = sample((0, 1, 0.64, 0, 0), (1, 0, 0.64, 1, 0), (0, 3, 0.36, 1, 0), (1, 2, 0.36, 2, 0))


def test_an_arms_estimate_matches_one_worked_by_hand():
    # Scores 1/.64, 1, 1 + 2/.36 and 2, with weights .8, .8, .6 and .6. Both arms have variance 2.
    mean = (1.25 + 0.8 + (0.6 + 10 / 3) + 1.2) / 2.8
    misses = 0.36 * mean**2 + 0.36 * (1 - mean) ** 2 + 0.64 * (1 - mean) ** 2 + 0.64 * (2 - mean) ** 2
    error = math.sqrt(4 * 2 + misses) / 2.8
    found = estimate(BY_HAND, WIDE, 0)
    assert (found.outcomes, found.estimate, found.standard_error) == pytest.approx((2, mean, error))
    assert found.interval == pytest.approx((mean - T_975_WITH_2_DF * error, mean + T_975_WITH_2_DF * error))


def test_a_contrast_matches_one_worked_by_hand():
    # Every weight is sqrt(.64 * .36), so each participant has a quarter.
    first, second = (1 / 0.64 + 1 + (1 + 2 / 0.36) + 2) / 4, (0 + 0 + 0 + 2 / 0.64) / 4
    variance = sum(
        (2 + (prediction - first) ** 2) / e + (2 + second**2) / (1 - e) - (prediction - first + second) ** 2
        for e, prediction in [(0.64, 0), (0.64, 1), (0.36, 1), (0.36, 2)]
    )
    found = estimate(BY_HAND, WIDE, 1, 0)
    assert (found.estimate, found.standard_error) == pytest.approx((second - first, math.sqrt(variance) / 4))


def test_equal_propensities_without_predictions_give_the_mean_of_those_with_an_outcome():
    rows = [(0, 1), (1, 5), (0, 3), (1, 7), (0, NAN), (1, NAN)]
    found = estimate(sample(*[(*row, 0.5, NAN, NAN) for row in rows]), WIDE, 1, 0)
    assert (found.estimate, found.standard_error) == pytest.approx((4, math.sqrt(2 / 2 + 2 / 2)))


def test_a_contrast_leaves_out_those_who_could_not_have_had_both_arms():
    early = [(0, 50, 1, NAN, NAN)] * 5
    later = [(arm, score, 0.5, NAN, NAN) for arm, score in [(0, 1), (0, 3), (1, 5), (1, 7)]]
    found = estimate(sample(*early, *later), WIDE, 1, 0)
    assert (found.outcomes, found.estimate) == pytest.approx((4, 4))


def test_an_interval_stays_within_the_possible_values():
    assert estimate(BY_HAND, (0, 3), 0).interval == (0, 3)
    assert estimate(BY_HAND, (0, 3), 1, 0).interval == (-3, 3)


def test_outcomes_that_never_vary_get_no_interval():
    found = estimate(sample(*[(arm, 0.1, 0.5, NAN, NAN) for arm in (0, 1) * 3]), WIDE, 0)
    assert (found.estimate, found.interval) == (pytest.approx(0.1), None)
    assert "do not vary" in found.why_not


def rare(first, second, size=80):
    outcomes = np.r_[np.arange(size) < first, np.arange(size) < second] * 1.0
    return WeightingSample(np.repeat([0, 1], size), outcomes, np.full((2 * size, 2), 0.5), np.full((2 * size, 2), NAN))


def test_a_rate_with_no_events_has_clopper_and_pearsons_limit():
    assert estimate(rare(0, 6), (0, 1), 0).interval == pytest.approx((0, 1 - 0.025 ** (1 / 80)))


def test_a_difference_of_rates_has_newcombes_interval():
    # Newcombe, Statistics in Medicine 1998, method 10, for 0/10 against 0/10.
    assert estimate(rare(0, 0, 10), (0, 1), 1, 0).interval == pytest.approx((-0.2775, 0.2775), abs=1e-4)


def test_a_prediction_leans_on_the_other_arms_and_waits_for_ten_outcomes():
    predictions = outcome_predictions(np.array([[4, 5], [10, 10]]), np.array([[4, 0], [8, 2]]))
    np.testing.assert_allclose(predictions, [[NAN, NAN], [13 / 20, 7 / 20]])


def test_intervals_cover_under_thompson_sampling_where_naive_ones_do_not():
    run = thompson([0, 0], 600, seed=1, normal=True, every=5)
    assert naive_coverage(run, [0, 0])[2] < 0.915
    assert aipw_coverage(run, [0, 0]) == pytest.approx([0.95] * 3, abs=0.027)  # three standard errors


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("means", "options"),
    [
        ([0.3, 0.3], {}),
        ([0.3, 0.5], {}),
        ([0.1, 0.15], {}),
        ([0.02, 0.02], {}),
        ([0.02, 0.06], {}),
        ([0.25, 0.25], {"drift": 0.25}),
        ([0, 0], {"normal": True}),
        ([0, 0.3], {"normal": True}),
    ],
)
def test_a_contrasts_interval_covers_about_95_percent(means, options):
    run = thompson(means, 4000, seed=2, **options)
    naive, aipw = naive_coverage(run, means), aipw_coverage(run, means)
    print(f"{means} {options}: naive {naive.round(3)}, AIPW {aipw.round(3)}")
    assert aipw.min(initial=1, where=[not options.get("drift")] * 2 + [True]) >= 0.93
    assert means[0] == 0.02 or naive[2] < 0.93 <= aipw[2] < 0.985
