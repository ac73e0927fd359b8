"""Predictive probabilities, against enumeration and against plain sampling."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import stats as distributions

from equipoise import stats
from equipoise.models import predictive
from equipoise.models.choice import models_of
from equipoise.models.dataset import Outlook
from tests.allocation.designs import BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, answer, design, everyone, evidence

BEATS = {"when": "beats_control", "margin": 0, "above": 0.975, "then": "win", "at": "final"}
BEST = {"when": "best", "above": 0.9, "then": "win", "at": "final"}


def predicted(tally, to_come, final=BEATS, outcome=BINARY, horizon="max", exact=True, groups=None):
    arms = "ABC"[: len(to_come)]
    futile = {"when": "predicted_win", "horizon": horizon, "below": 0.05, "then": "drop"}
    made = design(arms, outcome, control="A", stopping=[futile, final])
    coming, nobody = np.array([[to_come]], float), np.zeros((1, len(groups or [0]), len(arms)))
    outlook = Outlook({"y": nobody}, coming) if horizon == "max" else Outlook({"y": coming}, 50 + nobody)
    found = evidence(made, tally, groups, models_of(made, exact=exact), outlook=outlook)
    return answer(found, made.stopping[0], everyone(made))[0]


def enumerated(tally, to_come, wins):
    shapes = np.array(tally)[:, ::-1] + 1
    futures = np.array(list(itertools.product(*(range(n + 1) for n in to_come))))
    chances = distributions.betabinom.pmf(futures, to_come, *shapes.T).prod(-1)
    return chances @ wins(stats.Beta(shapes[:, 0] + futures, shapes[:, 1] + to_come - futures))


def test_the_worked_examples():
    assert predicted([[28, 12], [23, 17]], [60, 60]) == approx([0, 0.44347], abs=0.005)
    assert predicted([[28, 12], [19, 21]], [15, 15], horizon="now") == approx([0, 0.72542], abs=0.005)


@pytest.mark.parametrize("seed", range(6))
def test_three_arms_agree_with_enumeration_from_no_data_to_rare_events(seed):
    rng = np.random.default_rng(seed)
    sizes, to_come = rng.integers(0, [1, 10, 60][seed % 3], 3), rng.integers(0, 22, 3)
    events = rng.binomial(sizes, [[0.05, 0.1, 0.2], [0.3, 0.5, 0.6]][seed % 2])
    tally = np.stack([sizes - events, events], -1)
    horizon = "max" if to_come.all() else "now"  # an arm with nobody to recruit is full, which ends the comparison
    assert predicted(tally, to_come, BEST, horizon=horizon) == approx(
        enumerated(tally, to_come, lambda post: stats.prob_best(post) > 0.9), abs=0.005
    )
    value = {"when": "beats_value", "value": 0.7, "above": 0.9, "then": "win"}
    assert predicted(tally, to_come, value, BINARY | {"better": "lower"}) == approx(
        enumerated(tally, to_come, lambda post: distributions.beta.cdf(0.7, post.alpha, post.beta) > 0.9), abs=0.005
    )


def test_a_simulation_uses_fewer_points_and_comes_near():
    assert predicted([[28, 12], [23, 17]], [60, 60], exact=False)[1] == approx(0.44347, abs=0.02)


def test_a_late_arm_is_predicted_from_concurrent_controls():
    tally = [[[[5, 95], [50, 50], [0, 0]], [[28, 12], [20, 20], [23, 17]]]]
    assert predicted(tally, [60, 60, 60], groups=[[1, 1, 0], [1, 1, 1]])[2] == approx(0.44347, abs=0.005)


def test_a_known_variance_has_a_closed_form():
    n, more, means = 30, 70, np.array([0.0, 0.6])
    now, end = 1 / (1 / 25 + n / 4), 1 / (1 / 25 + (n + more) / 4)
    lead = (means[1] - means[0]) * n / 4 * now
    expected = distributions.norm.sf(distributions.norm.ppf(0.975) * (2 * end) ** 0.5, lead, (2 * (now - end)) ** 0.5)
    tally = [[n, mean, 100] for mean in means]
    assert predicted(tally, [more, more], outcome=KNOWN_SD)[1] == approx(expected, abs=0.002)


def test_an_unknown_variance_agrees_with_sampled_participants():
    rng, n, more, cases = np.random.default_rng(1), 12, 9, 40_000
    seen = rng.normal([[0], [1.5]], 2, (2, n))

    def posterior(values):
        size, mean = values.shape[-1], values.mean(-1)
        spread = 3 * 4 + ((values - mean[..., None]) ** 2).sum(-1) + size / (size + 1) * mean**2
        return 3 + size, mean * size / (size + 1), spread

    df, centre, spread = posterior(seen)
    sd = np.sqrt(spread / rng.chisquare(df, (cases, 2)))
    coming = rng.normal(rng.normal(centre, sd / (n + 1) ** 0.5)[..., None], sd[..., None], (cases, 2, more))
    df, centre, spread = posterior(np.concatenate([np.tile(seen, (cases, 1, 1)), coming], -1))
    beats = distributions.t.sf(0.5, df, centre, np.sqrt(spread / (df * (1 + n + more))))
    final = {"when": "beats_value", "value": 0.5, "above": 0.9, "then": "win"}
    tally = [[n, each.mean(), n * each.var()] for each in seen]
    assert predicted(tally, [more, more], final, CONTINUOUS) == approx((beats > 0.9).mean(0), abs=0.01)


def test_an_ordinal_outcome_agrees_with_enumeration():
    tally, more = np.array([[6, 4, 2], [3, 4, 5]]), 5
    futures = np.array([(a, b, more - a - b) for a in range(more + 1) for b in range(more + 1 - a)])
    pairs = np.array(list(itertools.product(futures, futures)))
    chances = distributions.dirichlet_multinomial.pmf(pairs, tally + 1, more).prod(-1)
    wins = stats.prob_best(stats.DirichletMean(tally + 1 + pairs, [0, 1, 3])) > 0.9
    assert predicted(tally, [more, more], BEST, ORDINAL) == approx(chances @ wins, abs=0.005)


def test_a_table_that_would_be_too_large_gives_way_to_a_beta(monkeypatch):
    exact = predicted([[280, 120], [260, 140]], [3000, 3000])
    monkeypatch.setattr(predictive, "LARGEST_TABLE", 0)
    assert predicted([[280, 120], [260, 140]], [3000, 3000]) == approx(exact, abs=0.002)


def test_a_prediction_that_cannot_reach_its_accuracy_is_nan(monkeypatch):
    monkeypatch.setattr(predictive, "POINTS", (4,))
    assert np.isnan(predicted([[28, 12], [23, 17]], [60, 60])[1])
