"""The stated accuracy, against references that share no code with the product."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from equipoise.models.seam import Margin, Scope
from tests.models.regression.cases import (
    EVERY_TERM,
    OUTCOMES,
    dataset_of,
    design_of,
    everyone,
    posterior_of,
    simulated,
)
from tests.models.regression.reference import Reference

LEVELS_29 = {"levels": [str(level) for level in range(29)]}


def assert_accurate(found, expected, standard_error=0.0, *, exact=True):
    expected = np.asarray(expected)
    spread = np.sqrt(np.clip(expected * (1 - expected), 0, 1))
    allowed = 0.008 * spread + 0.0001 if exact else 0.04 * spread + 0.001
    np.testing.assert_array_less(abs(found - expected), allowed + 3 * np.asarray(standard_error))


def assert_best_agrees(design, dataset, subgroups=(None,), draws=200_000):
    reference = Reference(design, dataset, draws)
    for exact in (True, False):
        posterior = posterior_of(design, dataset, exact=exact)
        for subgroup in subgroups:
            benefit = reference.effects(subgroup) * (-1 if design.target.time_to_event else 1)
            expected, error = reference.probability(benefit == benefit.max(0))
            assert error.max() < 0.008
            assert_accurate(posterior.best(everyone(design), Scope(subgroup))[0], expected, error, exact=exact)


@pytest.mark.parametrize(
    ("kind", "value", "margin"),
    [("binary", 0.4, 0.1), ("continuous", 0.5, 0.6), ("ordinal", 2.6, 0.3), ("time_to_event", 55, 8)],
)
def test_every_question_of_a_model_with_every_term(kind, value, margin):
    design = design_of(kind, 3, **EVERY_TERM, arm_effects={"arm2": {"mean": 0.3, "sd": 0.5}})
    dataset = simulated(kind, 6, seed=8, arms=3)
    posterior, reference = posterior_of(design, dataset), Reference(design, dataset, 200_000)
    arms, treated, subgroup = everyone(design), np.array([[False], [True], [True]]), dataset.strata["severity"][0, 0]
    for scope in (Scope(), Scope(subgroup)):
        effects, means = reference.effects(scope.subgroup), reference.means(scope.subgroup)
        benefit = -effects if kind == "time_to_event" else effects
        questions = [
            (posterior.best(arms, scope), benefit == benefit.max(0)),
            (posterior.worst(treated.T, scope), benefit == benefit[1:].min(0)),
            (posterior.beats_value(value, arms, scope), means > value),
            (posterior.beats_control(0, Margin(margin), arms, scope), means - means[0] > margin),
            (posterior.near_control(0, Margin(margin), arms, scope), treated & (abs(means - means[0]) < margin)),
            (posterior.all_near(Margin(2 * margin), arms, scope), np.ptp(means, axis=0) < 2 * margin),
        ]
        if kind != "continuous":
            questions.append((posterior.beats_control(0, Margin(1.3, True), arms, scope), benefit > np.log(1.3)))
        for found, holds in questions:
            expected, error = reference.probability(holds)
            assert error.max() < 0.006
            assert_accurate(found[0], expected, error)
        for found, values in ((posterior.effects(scope), effects), (posterior.estimates(scope), means)):
            mean, sd = reference.moments(values)
            assert (abs(found.mean[0] - mean) <= 0.03 * sd).all()
            np.testing.assert_allclose(found.sd[0], sd, rtol=0.03)
            assert reference.probability(values[1:] < found.low[0, 1:, None])[0] == pytest.approx(0.025, abs=0.005)
            assert reference.probability(values[1:] > found.high[0, 1:, None])[0] == pytest.approx(0.025, abs=0.005)
        np.testing.assert_allclose(posterior.variance(scope)[0], sd**2, rtol=0.06)
        assert posterior.below(mean, scope)[0] == pytest.approx(
            reference.probability(means < mean[:, None])[0], abs=0.02
        )


@pytest.mark.parametrize("kind", OUTCOMES)
@pytest.mark.parametrize("participants", [0, 5])
def test_with_no_data_the_posterior_is_the_prior(kind, participants):
    design = design_of(kind, **EVERY_TERM, effect={"mean": 0.5, "sd": 2})
    dataset = simulated(kind, participants, seed=1)
    posterior = posterior_of(design, replace(dataset, counted=dataset.counted & False))
    assert_accurate(posterior.best(everyone(design), Scope())[0, int(kind != "time_to_event")], special.ndtr(0.25))
    assert posterior.effects(Scope(1)).sd[0, 1] == pytest.approx(np.hypot(2, 0.5), rel=0.02)
    assert np.isfinite(posterior.estimates(Scope(1))).all()


@pytest.mark.parametrize("kind", ["binary", "ordinal", "time_to_event"])
def test_no_events(kind):
    dataset = simulated(kind, 9, seed=3)
    assert_best_agrees(design_of(kind, **EVERY_TERM), replace(dataset, value=dataset.value * 0))


@pytest.mark.parametrize("kind", OUTCOMES)
def test_empty_periods_and_subgroups_and_sites_of_one_participant(kind):
    residual = {"sd": 2} if kind == "continuous" else None
    design = design_of(kind, **EVERY_TERM | {"time": {"days": 30, "scale": 0.4}}, residual=residual)
    dataset = replace(
        simulated(kind, 6, seed=8),
        day=np.array([[0.0, 70, 75, 200, 201, 400]]),
        counted=np.array([[False, True, True, True, True, True]]),
        strata={"severity": np.array([[0, 0, 2, 2, 0, 2]])},
        site=np.arange(6)[None],
    )
    assert_best_agrees(design, dataset, subgroups=(0, 1))


def logistic_grid(events, sizes, effect_sd):
    """P(best) with a control and N(-0.5, 1.5) for the intercept. Given that, the arms are independent."""
    intercept = np.linspace(-12, 10, 177)[:, None]
    effect = (np.arange(-600, 600) + 0.5) * effect_sd / 100

    def likelihood(eta, arm):
        return np.exp(events[arm] * eta - sizes[arm] * np.log1p(np.exp(eta)) + 0.6 * sizes[arm])

    mass = np.array([likelihood(intercept + effect, arm) for arm in range(1, len(sizes))])
    mass *= stats.norm.pdf(effect, 0, effect_sd)
    below = np.maximum(mass.cumsum(-1) - mass / 2, 1e-300)
    outer = stats.norm.pdf(intercept, -0.5, 1.5) * likelihood(intercept, 0)
    control = (outer[:, 0] * mass[..., effect < 0].sum(-1).prod(0)).sum()
    best = np.append(control, (outer * mass / below * below.prod(0))[..., effect > 0].sum((1, 2)))
    return best / best.sum()


@pytest.mark.parametrize(
    ("events", "sizes", "effect_sd"),
    [
        ([0, 0], [300, 100], 1),
        ([0, 4], [4, 4], 1),
        ([0, 3], [3, 3], 10),
        ([1, 0], [200, 200], 5),
        ([5, 9, 2, 7, 4, 6, 11, 3, 5, 8, 6, 4, 7, 10, 5, 0, 6, 9, 3, 7], [20] * 20, 1),
    ],
    ids=["no events", "separation", "separation under a vague prior", "one event", "20 arms"],
)
def test_logistic_regression_against_quadrature(events, sizes, effect_sd):
    design = design_of("binary", len(sizes), effect={"mean": 0, "sd": effect_sd})
    values = np.concatenate([np.arange(size) < count for count, size in zip(events, sizes, strict=True)])
    dataset, expected = dataset_of(np.repeat(range(len(sizes)), sizes), values), logistic_grid(events, sizes, effect_sd)
    for exact in (True, False):
        found = posterior_of(design, dataset, exact=exact).best(everyone(design), Scope())
        assert_accurate(found[0], expected, exact=exact)


def test_a_hundred_sites_of_one_participant_against_quadrature():
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    intercept, effect = np.linspace(-4, 3, 71)[:, None, None], (np.arange(-100, 100)[:, None] + 0.5) / 25
    tau = (np.arange(40) + 0.5) / 16
    mass = stats.norm.pdf(intercept, -0.5, 1.5) * stats.norm.pdf(effect) * stats.norm.pdf(tau, 0, 0.5)
    for eta, events in ((intercept, 15), (intercept + effect, 21)):
        rate = sum(weight * special.expit(eta + tau * node) for node, weight in zip(nodes, weights, strict=True))
        mass = mass * stats.binom.pmf(events, 50, rate / weights.sum())
    values = np.r_[np.arange(50) < 15, np.arange(50) < 21]
    design, dataset = design_of(site={"scale": 0.5}), dataset_of(np.arange(100) // 50, values, site=np.arange(100))
    assert_accurate(
        posterior_of(design, dataset).best(everyone(design), Scope())[0, 1], mass[:, 100:].sum() / mass.sum()
    )


@pytest.mark.parametrize("alpha", [1, 1 / 29])
def test_29_ordinal_levels(alpha):
    """Against importance sampling of the levels' chances from their posterior under no effect."""
    dataset, random = simulated("ordinal", 24, seed=5, levels=29), np.random.RandomState(0)
    level, treated = dataset.value[0].astype(int), dataset.arm[0] == 1
    gammas = random.gamma(alpha + np.bincount(level, minlength=29)[:, None], size=(29, 150_000))
    effect = random.normal(size=150_000)
    below = np.vstack([0 * effect, gammas.cumsum(0) / gammas.sum(0)])
    # P(Y = k | effect) / P(Y = k | 0) = e / ((F[k-1] + (1 - F[k-1]) e) (F[k] + (1 - F[k]) e)), where e = exp(effect)
    scaled = below + (1 - below) * np.exp(effect)
    weights = (np.exp(effect) / scaled[level[treated]] / scaled[level[treated] + 1]).prod(0)
    weights /= weights.sum()
    expected = weights @ (effect > 0)
    error = np.sqrt(((effect > 0) - expected) ** 2 @ weights**2)
    design = design_of("ordinal", outcome=LEVELS_29, baseline={"alpha": alpha})
    assert error < 0.003
    assert_accurate(posterior_of(design, dataset).best(everyone(design), Scope())[0, 1], expected, error)


def test_a_linear_model_with_fixed_sds_has_the_textbook_posterior():
    design = design_of("continuous", residual={"sd": 2}, adjust={"age": 0.4}, site={"sd": 0.7})
    data = simulated("continuous", 60, seed=6)
    x = np.c_[np.ones(60), (data.covariates["age"][0] - 70) / 10, np.eye(3)[data.site[0]], data.arm[0]]
    covariance = np.linalg.inv(x.T @ x / 4 + np.diag(np.array([2, 0.4, 0.7, 0.7, 0.7, 1]) ** -2))
    mean = covariance @ (x.T @ data.value[0] / 4 + [0.5 / 4, 0, 0, 0, 0, 0])
    found = posterior_of(design, data).beats_control(0, Margin(0.2), everyone(design), Scope())
    assert_accurate(found[0, 1], stats.norm.sf(0.2, mean[-1], np.sqrt(covariance[-1, -1])))


def test_a_posterior_that_does_not_exist_fails_cleanly_and_spoils_no_other_row():
    """When every measurement is the same, the likelihood grows without limit as the residual sd shrinks."""
    design, dataset = design_of("continuous"), simulated("continuous", 40, seed=7, rows=2)
    dataset.value[0] = 3.0
    found = posterior_of(design, dataset).best(everyone(design, 2), Scope())
    assert np.isnan(found[0]).all() and found[1].sum() == pytest.approx(1)
    alone = posterior_of(design, dataset_of(dataset.arm[0], dataset.value[0]))
    assert np.isnan(alone.best(everyone(design), Scope())).all() and alone.fits()[0].error > 1


def ordinary_looks(kind, count):
    """Batches of 25 looks at designs with any of the terms, from 30 to 1,000 participants."""
    random = np.random.RandomState(list(OUTCOMES).index(kind))
    for seed in range(count // 25):
        participants, arms = random.choice([30, 60, 150, 400, 1000]), random.choice([2, 3, 5])
        terms = {"time": {"participants": int(max(participants // 8, 20)), "scale": 0.25}}
        terms = {key: term for key, term in (EVERY_TERM | terms).items() if key == "adjust" or random.rand() < 0.5}
        sites = random.choice([2, 8, 40])
        dataset = simulated(kind, participants, seed, arms=arms, rows=25, sites=sites)
        yield design_of(kind, arms, control=random.rand() < 0.7, **terms), dataset


@pytest.mark.campaign
@pytest.mark.parametrize("kind", OUTCOMES)
def test_ordinary_looks_do_not_fail_and_a_simulation_agrees_with_them(kind):
    shares = []
    for design, dataset in ordinary_looks(kind, 300):
        live, quick = (
            posterior_of(design, dataset, exact=exact).best(everyone(design, 25), Scope(0)) for exact in (True, False)
        )
        assert np.isfinite(live).all() and np.isfinite(quick).all()
        shares += (abs(quick - live) / (0.04 * np.sqrt(live * (1 - live)) + 0.001)).ravel().tolist()
    assert np.mean(np.array(shares) > 1) < 0.01
