import numpy as np
import pytest

from equipoise.allocation.limits import within_limits
from equipoise.allocation.ppb import FAILED, PPB, apportion, to_ppb


def by_bisection(score, low, high):
    least, most = np.full((len(score), 1), -60.0), np.full((len(score), 1), 60.0)
    for _ in range(100):
        middle = (least + most) / 2
        short = np.clip(np.exp(middle) * score, low, high).sum(-1, keepdims=True) < 1
        least, most = np.where(short, middle, least), np.where(short, most, middle)
    return np.clip(np.exp(most) * score, low, high)


@pytest.mark.parametrize("arms", [2, 3, 4, 7, 20])
def test_feasible_limits_give_what_a_naive_bisection_gives(arms):
    rng = np.random.default_rng(arms)
    shape = (2000, arms)
    feasible = rng.dirichlet(np.ones(arms), shape[0])
    low = feasible * rng.choice([0, 0.5, 0.9, 1], shape)
    high = np.minimum(feasible * rng.choice([1, 1.1, 2, 100], shape), 1)
    score = np.maximum(rng.dirichlet(np.full(arms, 0.2), shape[0]), 1e-9)
    found = within_limits(score, low, high)
    assert np.abs(found - by_bisection(score, low, high)).max() < 1e-12
    assert ((low - 1e-15 <= found) & (found <= high + 1e-15)).all()


def test_arms_that_score_zero_share_what_the_others_cannot_take():
    found = within_limits(np.array([[1.0, 0, 0, 0]]), np.zeros((1, 4)), np.array([[0.4, 0.1, 1, 1]]))
    assert found[0] == pytest.approx([0.4, 0.1, 0.25, 0.25])


def test_weights_sum_to_the_whole_stay_within_a_part_and_keep_zeros():
    rng = np.random.default_rng(0)
    shares = rng.random((5000, 20)) * (rng.random((5000, 20)) < 0.6) + np.eye(20)[0] * 1e-3
    weights = apportion(shares)
    assert (weights.sum(-1) == PPB).all()
    assert np.abs(weights - shares / shares.sum(-1, keepdims=True) * PPB).max() < 1
    assert not weights[shares == 0].any()


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([1, 1, 1], [333333334, 333333333, 333333333]),
        ([0, 1, 2], [0, 333333333, 666666667]),
        ([1, 1, 4], [166666667, 166666667, 666666666]),
        ([4, 1, 1], [666666667, 166666667, 166666666]),
        ([0.1, 0.2, 0.7], [100000000, 200000000, 700000000]),
    ],
)
def test_spare_parts_go_to_the_largest_remainders_and_then_the_earlier_arm(shares, expected):
    assert apportion(np.array([shares])).tolist() == [expected]


def test_a_probability_that_is_not_a_number_is_marked_as_failed():
    assert to_ppb(np.array([np.nan, 0, 2 / 3, 1])).tolist() == [FAILED, 0, 666666667, PPB]


def test_a_score_that_is_not_a_number_cannot_keep_the_search_going():
    assert within_limits(np.array([[np.nan, 1]]), np.full((1, 2), 0.25), np.ones((1, 2))).tolist() == [[0.25, 0.75]]
