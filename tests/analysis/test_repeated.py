import numpy as np
import pytest
from scipy.stats import norm

from equipoise.allocation.ppb import PPB
from equipoise.analysis.aipw import WeightingSample, estimate, outcome_predictions
from equipoise.analysis.repeated import level_at_each, stopping_sizes, widened_level
from equipoise.simulation import Scenario
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.trials import Trials
from equipoise.simulation.trials.calendar import Calendar
from tests.trials import design


def test_a_designs_chances_to_stop_are_its_interim_rules_looks():
    assert stopping_sizes(design("four-arm")).tolist() == list(range(100, 1001, 100))
    assert stopping_sizes(design("utility")).tolist() == sorted([*range(90, 601, 30), 200, 400])
    assert stopping_sizes(design()).tolist() == [200]


@pytest.mark.parametrize("sizes", [[100], [50, 100], range(10, 101, 10), [5, 90, 100], range(20, 101)])
def test_a_random_walk_stays_within_the_widened_interval_at_every_look(sizes):
    sizes = np.array(sizes)
    steps = np.random.default_rng(1).standard_normal((40_000, len(sizes))) * np.diff(sizes, prepend=0) ** 0.5
    widest = np.abs(steps.cumsum(1) / sizes**0.5).max(1)
    assert (widest < norm.ppf((1 + level_at_each(sizes, 0.95)) / 2)).mean() == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize(
    "bounds", [[2.413] * 5, [2.555] * 10, [4.562, 3.226, 2.634, 2.281, 2.04]], ids=["Pocock", "ten", "O'Brien-Fleming"]
)
@pytest.mark.parametrize("effect", [0, 0.5, 1, 3])
def test_intervals_cover_whether_a_group_sequential_trial_stops_early_or_not(bounds, effect):
    sizes, trials = np.arange(1, len(bounds) + 1), 40_000
    errors = np.random.default_rng(1).standard_normal((trials, len(sizes))).cumsum(1) / sizes**0.5
    ends = ((np.abs(errors + effect * (sizes / sizes[-1]) ** 0.5) > bounds) | (sizes == sizes[-1])).argmax(1)
    levels = np.where(sizes[ends] < sizes[-1], widened_level(sizes, 0.95), 0.95)
    assert 0.947 < (np.abs(errors[np.arange(trials), ends]) < norm.ppf((1 + levels) / 2)).mean() < 0.98


@pytest.mark.campaign
@pytest.mark.parametrize("rates", [[0.25] * 4, [0.2, 0.25, 0.3, 0.35]])
def test_widened_intervals_cover_in_a_design_that_drops_arms_and_stops(rates):
    four, reps = design("four-arm"), 2000
    scenario = Scenario(name="any", truth={"response": dict(zip(four.arms, rates, strict=True))})
    cohort = draw_cohort(four, scenario, reps, np.random.default_rng(1))
    trials = Trials(four, cohort)
    calendar = Calendar(trials, 0)
    weights = [np.full((reps, 4), 0.25)]
    for enrolled in range(100, 1000, 100):
        calendar.advance(enrolled, look=True)
        weights.append(trials.weights() / PPB)
    trials.enrol(1000)
    outcomes = cohort.observe(four.target, slice(0, 1000), np.maximum(trials.arms, 0).astype(int))[0]
    weights, stricter, hits = np.array(weights), widened_level(stopping_sizes(four), 0.95), []
    for trial, size in enumerate(trials.enrolled):
        arms, scores = trials.arms[:size, trial].astype(int), outcomes[:size, trial] * 1.0
        got = np.eye(4)[arms]
        predictions = outcome_predictions(*(each.cumsum(0) - each for each in (got, got * scores[:, None])))
        predictions[:100] = np.nan
        sample = WeightingSample(arms, scores, weights[np.arange(size) // 100, trial], predictions)
        for arm in range(3):
            early = size < 1000 or not trials.open[trial, [3, arm]].all()
            ends = [estimate(sample, (0, 1), 3, arm, level).interval for level in (0.95, stricter if early else 0.95)]
            hits.append([low <= rates[3] - rates[arm] <= high for low, high in ends])
    plain, widened = np.mean(hits, 0)
    print(f"{rates}: plain {plain:.3f}, widened {widened:.3f}")
    assert 0.94 < widened < 0.985
