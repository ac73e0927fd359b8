from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import integrate
from scipy import stats as distributions

from equipoise import stats
from equipoise.design import StoppingRule
from equipoise.models import memo
from equipoise.models.choice import models_of
from equipoise.models.conjugate import update
from equipoise.models.seam import Margin, Scope
from equipoise.models.tallies import pool
from tests.allocation.designs import BEST, BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, answer, design, everyone, evidence

RULES = [
    StoppingRule(when=when, then="win", above=0.9, **keys)
    for when, keys in [
        ("best", {}),
        ("worst", {}),
        ("beats_value", {"value": 0.6}),
        ("beats_control", {"margin": 0.1}),
        ("equivalent", {"margin": 0.3}),
    ]
]


def summary(values):
    values = np.array(values, float)
    return [len(values), values.mean(), ((values - values.mean()) ** 2).sum()]


def test_an_unknown_variance_gives_the_textbook_t():
    found = update(design("AB", CONTINUOUS).target, np.array([summary([1, 2, 6]), [0, 0, 0]]))
    assert found.df.tolist() == [6, 3]
    assert found.loc.tolist() == [2.25, 0]
    assert found.scale**2 == approx([(3 * 4 + 14 + 0.75 * 9) / (6 * 4), 4])


def test_a_known_variance_adds_precisions():
    found = update(design("AB", KNOWN_SD).target, np.array([summary([1, 2, 6]), [0, 0, 0]]))
    assert found.sd**-2 == approx([0.04 + 0.75, 0.04])
    assert found.mean == approx([3 * 0.75 / 0.79, 0])


def test_pooled_groups_equal_one_group_of_everyone_even_far_from_zero():
    values = 1e6 + np.random.default_rng(0).normal(size=30)
    groups = np.array([summary(values[:7]), [0, 0, 0], summary(values[7:])])[None, :, None]
    assert pool(design("AB", CONTINUOUS).target, groups)[0, 0] == approx(summary(values), rel=1e-9)


@pytest.mark.parametrize("outcome", [BINARY, ORDINAL, CONTINUOUS, KNOWN_SD], ids=lambda each: each["type"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.when)
def test_a_batch_equals_its_rows(outcome, rule):
    rng = np.random.default_rng(3)
    made = design("ABC", outcome, control="A")
    tally = rng.integers(8, 12, (3, 3, 2 if outcome is BINARY else 3))
    among = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0]], bool)
    rows = [answer(evidence(made, row), rule, arms[None])[0] for row, arms in zip(tally, among, strict=True)]
    assert answer(evidence(made, tally), rule, among) == approx(np.array(rows), abs=1e-12)
    assert not np.array(rows)[~among].any()


@cache
def by_quadrature(when, shapes, among):
    """What each of RULES asks of independent Betas, from SciPy alone. The first arm is the control."""
    arms = {arm: distributions.beta(*shape) for arm, shape in enumerate(shapes) if among[arm]}

    def chance(arm):
        rivals, control = [other for place, other in arms.items() if place != arm], arms[0]
        given = {
            "best": lambda x: np.prod([each.cdf(x) for each in rivals], 0),
            "worst": lambda x: np.prod([each.sf(x) for each in rivals], 0),
            "beats_value": lambda x: x > 0.6,
            "beats_control": lambda x: control.cdf(x - 0.1) * (arm > 0),
            "equivalent": lambda x: (control.cdf(x + 0.3) - control.cdf(x - 0.3)) * (arm > 0),
        }[when]
        edges = np.array([0, 0.1, 0.3, 0.6, 0.7, 1])  # between these, every integrand is a polynomial
        start, width = edges[:-1, None], np.diff(edges)[:, None]
        pieces = integrate.fixed_quad(lambda u: width * arms[arm].pdf(x := start + width * u) * given(x), 0, 1, n=8)
        return pieces[0].sum()

    return [chance(arm) if arm in arms else 0 for arm in range(len(shapes))]


@pytest.mark.parametrize("kept", [40, memo.NUMBERS_KEPT])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.when)
def test_a_memo_changes_no_answer_even_when_its_slots_collide(rule, kept, monkeypatch):
    monkeypatch.setattr(memo, "NUMBERS_KEPT", kept)
    made = design("ABC", BINARY | {"arm_priors": {"C": {"alpha": 4, "beta": 2}}}, control="A")
    rng, models = np.random.default_rng(4), models_of(made)
    cases, arms = rng.integers(2, size=(20, 3, 2)), rng.random((20, 3)) < [1, 0.8, 0.8]
    for _ in range(3):
        chosen = rng.integers(20, size=60)
        tally, among = cases[chosen], arms[chosen]
        shapes = (tally[..., ::-1] + [[1, 1], [1, 1], [4, 2]]).tolist()
        expected = [
            by_quadrature(rule.when, tuple(map(tuple, s)), tuple(a)) for s, a in zip(shapes, among, strict=True)
        ]
        assert answer(evidence(made, tally, models=models), rule, among) == approx(np.array(expected), abs=1e-9)


@pytest.mark.parametrize("copies", [1, 50])
def test_a_memo_integrates_each_posterior_once(monkeypatch, copies):
    asked, integrate = [], stats.prob_best
    monkeypatch.setattr(stats, "prob_best", lambda post, among: asked.append(len(among)) or integrate(post, among))
    made = design("AB")
    found = evidence(made, [[[1, 2], [3, 4]], [[4, 3], [2, 1]]] * copies)
    answer(found, RULES[0], everyone(made, 2 * copies))
    found.posterior(made.target).best(everyone(made, 2 * copies), Scope())
    assert asked == [2]


def test_a_verdict_compares_only_those_who_could_have_had_either_arm():
    made = design("ABC", control="A")
    groups = np.array([[1, 1, 0], [1, 1, 1]], bool)
    tallies = np.array([[[[0, 1], [0, 0], [0, 0]], [[0, 0], [0, 0], [0, 1]]]], float)
    found = evidence(made, tallies, groups)
    rule = StoppingRule(when="beats_control", margin=0, then="win", above=0.9)
    assert answer(found, rule, everyone(made))[0] == approx([0, 1 / 3, 2 / 3])
    assert answer(found, RULES[0], everyone(made))[0] == approx([1 / 4, 1 / 4, 1 / 2])
    assert found.posterior(made.target).best(everyone(made), Scope())[0] == approx([2 / 5, 1 / 5, 2 / 5])


def test_joint_draws_replace_the_model_in_every_row():
    made = design("ABC", allocation=BEST | {"posterior": "external"}, control="A")
    draws = stats.JointDraws([(8, 7, 6.5), (5, 9, 7), (6, 8, 10), (9, 8, 7), (7, 6, 8), (4, 7, 6)])
    found = evidence(made, np.zeros((2, 3, 2)), draws=draws).posterior(made.target)
    among = np.array([[1, 1, 1], [1, 1, 0]], bool)
    assert found.best(among, Scope()) == approx(np.array([[1 / 3] * 3, [0.5, 0.5, 0]]))
    assert found.beats_value(7.5, among, Scope()) == approx(np.array([[2, 3, 2], [2, 3, 0]]) / 6)
    assert found.beats_control(0, Margin(0), among, Scope()) == approx(np.array([[0, 3, 4], [0, 3, 0]]) / 6)


def test_a_late_null_arm_is_not_flattered_by_drift():
    """The arm joins halfway, as every rate goes from .25 to .35. Each half has 200 on each open arm."""
    rng, trials = np.random.default_rng(5), 20_000
    made = design(["control", "early", "late"], control="control")
    groups = np.array([[1, 1, 0], [1, 1, 1]], bool)
    sizes = np.array([[200, 200, 0], [200, 200, 200]])
    events = rng.binomial(sizes, [[0.25], [0.35]], (trials, 2, 3))
    found = evidence(made, np.stack([sizes - events, events], -1), groups)
    late = everyone(made, trials) & [False, False, True]
    rule = StoppingRule(when="beats_control", margin=0, then="win", above=0.975)
    assert (answer(found, rule, late)[:, 2] > 0.975).mean() == approx(0.026, abs=0.004)
    assert (found.posterior(made.target).beats_control(0, Margin(0), late, Scope())[:, 2] > 0.975).mean() == approx(
        0.24, abs=0.015
    )
