"""Many live trials in which the arms under test do not differ, and how often each p-value says that they do."""

import math
import random

import numpy as np
import pytest

from equipoise.errors import CannotRandomize
from tests.analysis.studies import BLOCKS, enrol
from tests.trials import design

pytestmark = pytest.mark.campaign

TRIALS, REPS = 120, 79
BEATS = {"when": "beats_control", "margin": 0, "at": "interim"}


def conducted(home, plan, rate, seed, *, delay=0, accept=lambda _: True, amended=None):
    """Twenty participants at a time. The committee answers each verdict after `delay` more twenties."""
    trial, rng, seen = home.start_trial(plan), random.Random(seed), {}
    for step in range(plan.max_participants // 20):
        if amended and step == 4:
            trial.amend(amended, reason="A new drug")
        try:
            enrol(home, trial, 20, lambda number, arm: rng.random() < rate(number / plan.max_participants, arm))
        except CannotRandomize:
            break
        for verdict in trial.status().verdicts if plan.stopping else ():
            due = verdict.fate == "waiting" and step >= seen.setdefault(verdict.id, step) + delay
            if due and trial.status().verdicts[verdict.id - 1].fate == "waiting":
                trial.decide(verdict.id, accept=accept(rng), reason="Minuted")
    return trial.analyze(reps=REPS, seed=seed, workers=1)


def assert_level(name, analyses, contrast=0, *, overall=True):
    assert all(each.randomization_test.why_not is None for each in analyses)
    contrasts = [each.contrasts[contrast] for each in analyses]
    p_values = {
        side: [getattr(each.p_values, side) for each in contrasts if each.p_values] for side in ("better", "worse")
    }
    if overall:
        p_values["overall"] = [each.randomization_test.p_value for each in analyses]
    rejected = {side: round(float(np.mean(np.array(each) <= 0.05)), 3) for side, each in p_values.items()}
    intervals = [each.standard.estimates[0].interval if each.standard else each.aipw.interval for each in contrasts]
    coverage = np.mean([low <= 0 <= high for low, high in filter(None, intervals)])
    with_verdicts = sum(bool(each.verdicts) for each in analyses)
    print(f"{name}: rejected at 5% {rejected}, coverage {coverage:.3f}, {with_verdicts} trials with a verdict")
    error = 3 * math.sqrt(0.05 * 0.95 / TRIALS)
    assert max(rejected.values()) < 0.05 + error and coverage > 0.95 - error


def test_thompson_sampling_under_drift(home):
    rule = {"burn_in": 20, "block_sizes": [2], "update_every": 20}
    plans = (design(id=f"t{seed}", allocation=rule) for seed in range(TRIALS))
    assert_level("drift", [conducted(home, plan, lambda t, _: 0.25 + t / 4, i) for i, plan in enumerate(plans)])


@pytest.mark.parametrize("followed", [1, 0.5])
def test_wins_and_stops_for_harm_that_the_committee_may_overrule(home, followed):
    looks = {"looks": [40, 80, 120]}
    rules = [BEATS | looks | {"above": 0.975, "then": "win"}, BEATS | looks | {"below": 0.05, "then": "drop"}]
    rule = BLOCKS | {"ratio": [1, 1], "block_sizes": [4], "binding": False}
    plans = (
        design(id=f"t{i}", control="A", max_participants=160, allocation=rule, stopping=rules) for i in range(TRIALS)
    )
    found = [
        conducted(home, plan, lambda *_: 0.4, i, accept=lambda rng: rng.random() < followed)
        for i, plan in enumerate(plans)
    ]
    assert_level(f"followed {followed}", found)


@pytest.mark.parametrize("third", [0.35, 0.65])
def test_a_slow_committee_with_a_third_arm_that_may_work(home, third):
    rule = {"burn_in": 60, "block_sizes": [3], "update_every": 20, "min_share": 0.1, "binding": False}
    changes = {"control": "A", "arms": list("ABC"), "stopping": [BEATS | {"below": 0.1, "then": "drop"}]}
    plans = (design(id=f"t{i}", allocation=rule, **changes) for i in range(TRIALS))
    found = [
        conducted(home, plan, lambda _, arm: third if arm == "C" else 0.35, i, delay=1) for i, plan in enumerate(plans)
    ]
    assert_level(f"third arm {third}", found, overall=third == 0.35)


def test_an_arm_that_joins_after_the_rates_have_risen(home):
    def plan(seed, arms):
        rule = BLOCKS | {"ratio": [1] * len(arms), "block_sizes": [2 * len(arms)], "binding": True}
        drop = BEATS | {"looks": [140], "below": 0.05, "then": "drop"}
        return design(id=f"t{seed}", control="A", arms=list(arms), allocation=rule, stopping=[drop])

    def rate(time, _):
        return 0.2 if time <= 0.4 else 0.5

    found = [conducted(home, plan(i, "AB"), rate, i, amended=plan(i, "ABC")) for i in range(TRIALS)]
    assert_level("late arm", found, contrast=1)
    assert np.mean([each.arms["C"].prob_best for each in found]) == pytest.approx(1 / 3, abs=0.05)
