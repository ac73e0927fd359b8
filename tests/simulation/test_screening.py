import numpy as np
import pytest

from equipoise import stats
from equipoise.models.conjugate import Conjugate
from equipoise.models.dataset import LookData
from equipoise.models.seam import Margin, Scope
from equipoise.simulation import approximations
from equipoise.simulation.screening import closely_screened, screened
from tests.allocation.designs import BINARY, ORDINAL, design

ROWS = 1500


def masks(rng, arms):
    among = rng.random((ROWS, arms)) < 0.8
    among[:, :2] = True
    return among


def worst_error(found, exact, least_share, allowed=1):
    """As a share of the tolerance."""
    given = ~np.isnan(found)
    assert given.all(-1).mean() > least_share
    return (np.abs(found - exact) / (allowed * approximations.tolerance(exact)))[given].max()


@pytest.mark.parametrize(("prior", "arms"), [((1, 1), 2), ((0.2, 0.8), 5), ((20, 0.2), 12)])
def test_beta_comparisons_are_within_their_tolerance(prior, arms):
    rng = np.random.default_rng(1)
    sizes = np.minimum(rng.integers(0, 20, (ROWS, arms)) ** 2, 255)
    rates = (rng.beta(0.5, 0.5, (ROWS, 1)) + rng.choice([-0.25, 0, 0, 0.2], (ROWS, 1)) * (np.arange(arms) > 0)).clip(
        0, 1
    )
    successes, among = rng.binomial(sizes, rates), masks(rng, arms)
    counts, exact = (
        (prior, successes, sizes - successes, among),
        stats.Beta(prior[0] + successes, prior[1] + sizes - successes),
    )
    errors = [worst_error(approximations.beta_best(*counts), stats.prob_best(exact, among), 0.99)]
    for margin in (0, 0.2, -0.25):
        found = approximations.beta_beats(*counts, 0, margin)
        errors.append(worst_error(found, stats.prob_exceeds_control(exact, 0, margin, among), 0.3))
    assert max(errors) < 1


@pytest.mark.parametrize(
    ("scores", "arms"), [([0, 1, 2, 3, 4], 4), ([0, -30, 10, -20], 3), ([0, 1, 50], 2), ([0, 1, 2], 10)]
)
def test_dirichlet_comparisons_are_within_their_tolerance(scores, arms):
    rng = np.random.default_rng(1)
    sizes, chances = (
        rng.integers(2, 20, (ROWS, 1)) ** 2 * rng.integers(2, 9, (ROWS, arms)) // 4,
        rng.dirichlet([2] * len(scores), (ROWS, 1)),
    )
    exact, among = stats.DirichletMean(rng.multinomial(sizes, chances) + 0.25, scores), masks(rng, arms)
    errors = [
        worst_error(
            approximations.dirichlet_best(exact, among),
            stats.prob_best(exact, among),
            0.5,
            approximations.tolerance_share(exact, among),
        )
    ]
    for margin in (0, 0.2):
        found = approximations.dirichlet_beats(exact, among, 0, margin)
        errors.append(worst_error(found, stats.prob_exceeds_control(exact, 0, margin, among), 0.3))
    assert max(errors) < 1


@pytest.mark.parametrize(
    "outcome", [BINARY, BINARY | {"better": "lower", "prior": {"alpha": 1, "beta": 3}}, ORDINAL | {"better": "lower"}]
)
def test_a_screened_probability_is_on_the_same_side_of_each_bound_as_the_exact_one(outcome):
    rules = [
        {"when": "best", "below": 0.1, "then": "drop"},
        {"when": "beats_control", "margin": 0.02, "above": 0.8, "then": "win"},
    ]
    made, rng = design(outcome=outcome, control="A", stopping=rules), np.random.default_rng(1)
    tallies = rng.multinomial(
        rng.integers(0, 300, (ROWS, 1, 3)), np.ones(len(made.target.cells)) / len(made.target.cells)
    )
    data = LookData(np.ones((1, 3), bool), np.zeros(1, int), {"y": tallies * 1.0}, np.zeros(ROWS, int))
    exact, among = Conjugate(made.target), masks(rng, 3)
    for bound, ask in (
        (0.1, lambda each: each.best(among, Scope())),
        (0.8, lambda each: each.beats_control(0, Margin(0.02), among, Scope())),
    ):
        found, true = (ask(model.posterior(data)) for model in (screened(made, exact, "interim"), exact))
        assert ((found > bound) == (true > bound)).all()
        assert 1e-5 < np.abs(found - true).max() < 0.021


@pytest.mark.parametrize(("scores", "arms"), [([0, 1, 2, 3, 4], 5), ([0, -30, 10, -20], 3), ([0, 1, 5], 2)])
def test_the_randomization_tests_comparisons_are_within_a_thousandth(scores, arms):
    rng, rows = np.random.default_rng(1), 300
    sizes = (rng.choice([200, 200, 600], (rows, 1)) * 8 ** rng.random((rows, arms))).astype(int)
    counts = rng.multinomial(sizes, rng.dirichlet([1] * len(scores), (rows, 1)))
    exact, among = stats.DirichletMean(counts + 0.25, scores), masks(rng, arms)[:rows]
    usable = approximations.well_described(exact, among)
    best = approximations.dirichlet_best_closely(exact, among) - stats.prob_best(exact, among)
    beats = approximations.dirichlet_beats(exact, among, 0, 0.02) - stats.prob_exceeds_control(exact, 0, 0.02, among)
    assert usable.mean() > 0.3
    assert np.abs([best[usable], beats[usable]]).max() < 0.001


def test_the_randomization_test_integrates_exactly_until_every_arm_has_200_outcomes():
    made, rng = design(outcome=ORDINAL), np.random.default_rng(1)
    sizes = np.repeat([[[150, 900, 900]], [[300, 900, 900]]], 20, 0)
    tallies = rng.multinomial(sizes, np.ones(len(made.target.cells)) / len(made.target.cells))
    data = LookData(np.ones((1, 3), bool), np.zeros(1, int), {"y": tallies * 1.0}, np.zeros(40, int))
    models = closely_screened(made, Conjugate(made.target)), Conjugate(made.target)
    found, exact = (model.posterior(data).best(np.ones((40, 3), bool), Scope()) for model in models)
    assert np.abs(found - exact)[:20].max() < 1e-7 < np.abs(found - exact)[20:].max() < 0.001
