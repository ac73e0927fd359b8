"""Published figures: four arms from adaptr 1.4.0, and five from RARtrials (Wathen and Thall 2017)."""

from math import hypot

import numpy as np
import pytest
from pytest import approx

from equipoise.design import load_design
from equipoise.simulation import Scenario, load_scenarios, simulate
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.trials import Trials, run_to_end
from tests.allocation.designs import BEST, EXAMPLES, design
from tests.trials import design as example

DRIFTING = Scenario(name="drift", truth={"y": {"A": 0.25, "B": 0.25}}, drift={"y": 0.25})
THOMPSON = BEST | {"burn_in": 20}


def results(name, reps):
    made = load_design(EXAMPLES / f"{name}.toml")
    return simulate(made, load_scenarios(EXAMPLES / f"{name}.scenarios.toml", made), reps, seed=1, workers=1).results


def agrees(result, figure, published, error):
    return abs(getattr(result, figure) - published) <= 3 * hypot(error, getattr(result, f"{figure}_se"))


def test_four_arms_agree_with_adaptr_within_three_standard_errors():
    null, staircase = results("four-arm", 8000)
    assert agrees(null, "mean_participants", 997.3, 1.0)
    assert agrees(null, "prob_win", 0.005, 0.0016)
    for arm in null.arms.values():
        assert arm.mean_participants == approx(249, abs=5)
        assert agrees(arm, "prob_dropped", 0.16, (0.16 * 0.84 / 2000) ** 0.5)
    assert agrees(staircase, "mean_participants", 915.6, 4.4)
    assert agrees(staircase, "prob_win", 0.2405, 0.0096)
    published = [(63.7, 1.0, 0.963), (122.2, 1.9, 0.729), (254.1, 2.9, 0.288), (475.6, 3.4, 0.015)]
    for arm, (participants, error, dropped) in zip(staircase.arms.values(), published, strict=True):
        assert agrees(arm, "mean_participants", participants, error)
        assert agrees(arm, "prob_dropped", dropped, (dropped * (1 - dropped) / 2000) ** 0.5)
    assert null.failed_looks == staircase.failed_looks == 0


@pytest.mark.parametrize(("reps", "noise"), [(400, 3), pytest.param(10_000, 0, marks=pytest.mark.campaign)])
def test_five_arms_agree_with_rartrials(reps, noise):
    """The short run is allowed its own Monte Carlo error on top of the published tolerance; the long one is not."""
    published = [([0.01] * 4, [0.74] * 4), ([0.03, 0.03, 0.03, 0.67], [0.58, 0.58, 0.58, 0.07])]
    for result, (wins, drops) in zip(results("five-arm", reps), published, strict=True):
        control, *arms = result.arms.values()
        assert control.prob_win == control.prob_dropped == result.failed_looks == 0
        for arm, win, drop in zip(arms, wins, drops, strict=True):
            assert arm.prob_win == approx(win, abs=0.015 + noise * arm.prob_win_se)
            assert arm.prob_dropped == approx(drop, abs=0.03 + noise * arm.prob_dropped_se)


def wald(arms, responses):
    """|z| for each trial's arms[trial, participant]."""
    sizes = [(arms == arm).sum(-1) for arm in (0, 1)]
    rates = [((arms == arm) * responses).sum(-1) / sizes[arm] for arm in (0, 1)]
    variance = sum(rate * (1 - rate) / size for rate, size in zip(rates, sizes, strict=True))
    return np.abs(rates[0] - rates[1]) / np.sqrt(np.maximum(variance, 1e-12))


def drifting_trials(made, reps):
    cohort = draw_cohort(made, DRIFTING, reps, np.random.default_rng(1))
    arms = run_to_end(Trials(made, cohort)).arms
    return arms.T, cohort.observe(made.target, slice(200), arms)[0].T


@pytest.mark.parametrize(
    ("allocation", "rejected"), [({"rule": "fixed"}, 0.05), (THOMPSON | {"power": 0.5}, 0.20), (THOMPSON, 0.39)]
)
def test_drift_misleads_the_wald_test_as_published(allocation, rejected):
    found = (wald(*drifting_trials(design("AB", allocation=allocation), 3000)) > 1.96).mean()
    assert found == approx(rejected, abs=0.005 + 3 * (rejected * (1 - rejected) / 3000) ** 0.5)


def four_arms_adjusted_for_time():
    model = {
        "intercept": {"mean": 0, "sd": 2},
        "effect": {"mean": 0, "sd": 1},
        "time": {"participants": 100, "scale": 0.25},
    }
    return example("four-arm", outcomes={"response": {"prior": None, "model": model}})


def under_drift(made, reps, **keys):
    """The chance of a win under the null, the null with drift from 0.25 to 0.50, and the staircase."""
    null, staircase = load_scenarios(EXAMPLES / "four-arm.scenarios.toml", made)[:2]
    drifting = null.model_copy(update={"name": "drift", "drift": {"response": 0.25}})
    return simulate(made, [null, drifting, staircase], reps, seed=1, workers=1, **keys).results


@pytest.mark.campaign
def test_drift_makes_false_winners_of_a_conjugate_model():
    for result, published in zip(under_drift(example("four-arm"), 10_000), (0.006, 0.065, 0.243), strict=True):
        assert agrees(result, "prob_win", published, (published * (1 - published) / 10_000) ** 0.5)


@pytest.fixture(scope="module")
def adjusted():
    return under_drift(four_arms_adjusted_for_time(), 3000)


@pytest.mark.campaign
def test_a_model_that_adjusts_for_time_keeps_its_power_and_resists_drift(adjusted):
    """A prototype's figures from 3,000 trials, and half of the conjugate model's false wins under drift."""
    null, drifting, staircase = adjusted
    assert agrees(null, "prob_win", 0.007, 0.0015)
    assert agrees(staircase, "prob_win", 0.242, 0.0078)
    assert (drifting.prob_win < 0.065 / 2, staircase.power >= 0.22) == (True, True)


@pytest.mark.campaign
@pytest.mark.xfail(
    strict=True, reason="It is 1.8%. A normal approximation, which overstates small P(best), gives 1.1%."
)
def test_a_model_that_adjusts_for_time_has_under_one_and_a_half_percent_false_wins_under_drift(adjusted):
    assert adjusted[1].prob_win < 0.015


@pytest.mark.parametrize("reps", [1000, pytest.param(20_000, marks=pytest.mark.campaign)])
@pytest.mark.parametrize(
    ("rates", "best", "either", "sizes"),
    [
        ([0.5, 0.5, 0.5], 0.020, 0.044, [238, 239, 240]),
        ([0.5, 0.5, 0.65], 0.910, 0.918, [130, 130, 237]),
        ([0.5, 0.65, 0.65], 0.107, 0.782, [117, 291, 290]),
    ],
)
def test_a_design_like_esett_agrees_with_a_separate_simulation_of_4000_trials(rates, best, either, sizes, reps):
    allocation = BEST | {"burn_in": 300, "block_sizes": [3], "update_every": 100, "binding": True}
    allocation |= {"weighting": "information", "power": 0.5, "suspend_below": 0.05}
    rules = [
        {"when": "best", "above": 0.975, "then": "win", "looks": [400, 500, 600, 700]},
        {"when": "worst", "above": 0.975, "then": "drop", "at": "final"},
    ]
    made = design("ABC", allocation=allocation, stopping=rules, max_participants=720)
    scenario = Scenario(name="s", truth={"y": dict(zip("ABC", rates, strict=True))})
    [found] = simulate(made, scenario, reps, seed=1, workers=1).results
    for ours, theirs in ((found.rules[0].prob, best), (1 - found.prob_no_verdict, either)):
        assert ours == approx(theirs, abs=3 * (theirs * (1 - theirs) * (1 / 4000 + 1 / reps)) ** 0.5)
    for arm, size in zip(found.arms.values(), sizes, strict=True):
        assert arm.mean_participants == approx(size, abs=0.5 + 3 * arm.mean_participants_se * (1 + reps / 4000) ** 0.5)


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("name", "reps"), [("five-arm", 4000), ("four-arm", 20_000), ("utility", 4000), ("four-arm-time", 2000)]
)
def test_exact_probabilities_give_the_same_operating_characteristics(name, reps):
    """Both runs have the same participants, so they should agree far better than independent ones."""
    made, scenario = example(name), EXAMPLES / f"{name}.scenarios.toml"
    if name == "utility":
        truth = {"response": [0.3, 0.4, 0.45], "toxicity": [0.05, 0.06, 0.2]}
        by_arm = {outcome: dict(zip(made.arms, rates, strict=True)) for outcome, rates in truth.items()}
        scenario = Scenario(name="s", truth=by_arm, accrual_per_day=2)
    quick, exact = (simulate(made, scenario, reps, seed=1, workers=1, exact=each).results for each in (False, True))
    for ours, theirs in zip(quick, exact, strict=True):
        for arm, other in zip(ours.arms.values(), theirs.arms.values(), strict=True):
            for figure in ("prob_win", "prob_dropped", "mean_participants", "bias"):
                assert abs(getattr(arm, figure) - getattr(other, figure)) <= 2 * getattr(other, f"{figure}_se") + 1e-3
