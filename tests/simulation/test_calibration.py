import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from equipoise.errors import Refused
from equipoise.simulation import Scenario, calibrate, simulate
from tests.allocation.designs import BEST, KNOWN_SD, design
from tests.trials import design as example

FLAT = KNOWN_SD | {"prior": {"mean": 0, "sd": 1000}}
BLOCKS = {"rule": "blocks", "block_sizes": [2], "binding": True}
WIN = {"when": "beats_control", "margin": 0, "above": 0.9, "then": "win"}
FUTILE = {"when": "beats_control", "margin": 0, "below": 0.8, "then": "drop", "looks": [4], "at": "interim"}
NULL = Scenario(name="null", truth={"y": {"A": 0, "B": 0}})
BETTER = Scenario(name="better", truth={"y": {"A": 0, "B": 2}})


def two_arms(*rules, **allocation):
    return design("AB", FLAT, BLOCKS | allocation, control="A", stopping=rules, max_participants=20)


def calibrated(made, scenarios=NULL, alpha=0.025, reps=8000, **keys):
    return calibrate(made, scenarios, alpha, reps, seed=1, workers=1, **keys)


def test_one_look_with_a_flat_prior_gives_the_z_test_and_its_power():
    seen = []
    found = calibrated(two_arms(WIN | {"at": "final"}), [NULL, BETTER], progress=lambda *each: seen.append(each))
    assert (found.rule, found.key, found.original) == (1, "above", 0.9)
    assert found.threshold == approx(0.975, abs=0.005)
    still, drifting, power = found.confirmations
    assert (still.drift, drifting.drift, power.null, found.holds) == ({}, {"y": 0.5}, False, True)
    assert [still.prob_win, drifting.prob_win] == approx([0.025, 0.025], abs=0.007)
    assert power.prob_win == approx(norm.cdf(5**0.5 - norm.ppf(found.threshold)), abs=0.02)
    assert seen == sorted(seen)
    assert seen[-1] == (32_000, 32_000)


def test_five_looks_give_pococks_boundary():
    found = calibrated(two_arms(WIN | {"looks": [4, 8, 12, 16, 20], "at": "interim"}))
    assert norm.ppf(found.threshold) == approx(2.413, abs=0.08)


def test_thresholds_for_each_look_keep_their_proportions():
    """O'Brien and Fleming's two-look boundary is z = 2.797 and 1.977."""
    boundary = norm.sf([2.797, 1.977])
    found = calibrated(two_arms(WIN | {"looks": [10, 20], "above": (1 - 3 * boundary).tolist(), "at": "interim"}))
    assert 1 - np.array(found.threshold) == approx(boundary, rel=0.2)


def test_a_rule_that_wins_below_its_bound_is_calibrated_too():
    rule = {"when": "beats_control", "margin": 0, "below": 0.2, "then": "win", "at": "final"}
    found = calibrated(two_arms(rule), alpha=0.05)
    assert (found.key, found.threshold) == ("below", approx(0.05, abs=0.007))


def test_only_a_binding_futility_rule_buys_a_lower_threshold():
    advised, bound = (calibrated(two_arms(FUTILE, WIN | {"at": "final"}, binding=b)) for b in (False, True))
    assert (advised.ignored_rules, advised.threshold) == ([1], approx(0.975, abs=0.005))
    assert (bound.ignored_rules, bound.holds) == ([], True)
    assert bound.threshold < 0.96


def test_wins_by_other_rules_count_toward_the_error():
    early = WIN | {"looks": [10], "above": float(norm.cdf(2.178)), "at": "interim"}
    made = two_arms(early, WIN | {"at": "final"})
    found = calibrated(made, reps=40_000)
    assert (found.rule, norm.ppf(found.threshold)) == (2, approx(2.178, abs=0.13))
    assert simulate(found.applied_to(made), NULL, 8000, seed=2).results[0].prob_win == approx(0.025, abs=0.007)


def test_a_threshold_that_drift_breaks_is_reported():
    rule = BEST | {"burn_in": 4, "update_every": 4, "binding": True}
    made = design("AB", FLAT, rule, control="A", stopping=[WIN | {"at": "final"}], max_participants=40)
    found = calibrated(
        made, [NULL, NULL.model_copy(update={"name": "drift", "drift": {"y": 8}})], reps=1000, null=["null"]
    )
    assert found.confirmations[2].prob_win > 0.1
    rule = {"when": "beats_value", "value": 0, "above": 0.9, "then": "win", "at": "final"}
    assert [each.holds for each in calibrated(two_arms(rule), reps=2000).confirmations] == [True, False]


@pytest.mark.parametrize(
    ("rules", "keys", "cause"),
    [
        ([FUTILE], {}, "no stopping rule"),
        ([FUTILE, WIN], {"rule": 1}, "does not declare a win"),
        ([WIN], {"scenarios": BETTER}, "no scenario is null"),
        ([WIN], {"null": ["nul"]}, 'did you mean "null"'),
        ([WIN], {"alpha": 5}, "alpha must be"),
        ([WIN], {"reps": 100}, "at least 400"),
        ([WIN | {"looks": [10]}, WIN], {"reps": 400}, "other rules alone"),
        ([FUTILE, WIN], {"alpha": 0.4, "reps": 400}, "as high as"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(rules, keys, cause):
    with pytest.raises(Refused, match=cause):
        calibrated(two_arms(*rules), **keys)


def test_a_drop_that_can_make_a_winner_is_not_taken_as_overruled():
    made = example("four-arm", allocation={"binding": False})
    null = Scenario(name="null", truth={"response": dict.fromkeys("ABCD", 0.25)})
    found = calibrated(made, null, reps=4000, check_drift=False)
    assert [each.overruled for each in found.confirmations] == [False, True]
    followed = simulate(found.applied_to(made), null, 8000, seed=2, workers=1).results[0]
    assert followed.prob_win == approx(0.025, abs=0.008)


def test_an_interim_and_a_final_bound_are_tuned_together_to_pococks():
    made = two_arms(WIN | {"looks": [10], "at": "interim"}, WIN | {"at": "final"})
    found = calibrated(made, rule=[1, 2], reps=20_000)
    assert [norm.ppf(rule.above) for rule in found.applied_to(made).stopping] == approx([2.178, 2.178], abs=0.06)


def test_a_drop_and_a_win_are_tuned_together():
    """With two arms each bound is the other's mirror image, so one look is a two-sided test."""
    rules = {"when": "best", "below": 0.2, "then": "drop"}, {"when": "best", "above": 0.8, "then": "win"}
    made = design("AB", FLAT, BLOCKS, stopping=[rule | {"at": "final"} for rule in rules], max_participants=20)
    found = calibrated(made, alpha=0.05, rule=[1, 2])
    assert [(each.rule, each.threshold) for each in found.bounds] == [
        (2, approx(0.975, abs=0.005)),
        (1, approx(0.025, abs=0.005)),
    ]


def test_the_sample_size_is_that_of_the_z_test():
    made, half_sd = two_arms(WIN | {"at": "final"}), Scenario(name="better", truth={"y": {"A": 0, "B": 1}})
    found = calibrated(made, [NULL, half_sd], power=0.8, reps=4000)
    assert found.applied_to(made).max_participants == approx(16 * (1.96 + 0.8416) ** 2, rel=0.08)
    assert (found.confirmations[-1].power, found.holds) == (approx(0.8, abs=0.025), True)


@pytest.mark.parametrize("then", ["graduate", "promote"])
def test_two_arms_that_can_win_get_dunnetts_bound(then):
    rule = WIN | {"then": then, "looks": [30], "at": "interim"}
    made = design("ABC", FLAT, BLOCKS | {"block_sizes": [3]}, control="A", stopping=[rule], max_participants=33)
    found = calibrated(made, Scenario(name="null", truth={"y": dict.fromkeys("ABC", 0)}), check_drift=False)
    assert norm.ppf(found.threshold) == approx(2.212, abs=0.08)


def test_two_subgroups_of_a_regression_that_borrow_nothing_get_sidaks_bound():
    wide = {"mean": 0, "sd": 100}
    model = {"intercept": wide, "effect": wide, "residual": {"sd": 2}, "adjust": {"sex": 100}}
    outcome = KNOWN_SD | {"sd": None, "prior": None, "model": model | {"subgroups": {"by": "sex", "sd": 100}}}
    keys = {"control": "A", "strata": {"sex": ["f", "m"]}, "stopping": [WIN | {"at": "final"}], "max_participants": 40}
    null = Scenario(name="null", truth={"y": {arm: {"mean": 0, "sd": 2} for arm in "AB"}})
    found = calibrated(design("AB", outcome, BLOCKS, **keys), null, alpha=0.19, reps=1500, check_drift=False)
    assert (found.threshold, found.holds) == (approx(0.9, abs=0.017), True)
