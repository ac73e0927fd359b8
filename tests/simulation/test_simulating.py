import json

import msgspec
import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad
from scipy.special import logit
from scipy.stats import binom, multivariate_normal, norm

from equipoise import stats
from equipoise.design import checked_design, design_hash, load_design
from equipoise.errors import Refused
from equipoise.simulation import Scenario, equal_randomization, simulate
from tests.allocation.designs import BEST, BINARY, EXAMPLES, KNOWN_SD, design

FOUR, SCENARIOS = load_design(EXAMPLES / "four-arm.toml"), EXAMPLES / "four-arm.scenarios.toml"
WIN = {"when": "best", "above": 0.99, "then": "win"}


def result(made, reps=200, exact=False, **scenario):
    return simulate(made, Scenario(name="s", **scenario), reps, seed=1, workers=1, exact=exact).results[0]


def test_results_are_json_with_the_keys_that_scripts_rely_on():
    found = json.loads(json.dumps(msgspec.to_builtins(simulate(FOUR, SCENARIOS, 1)), allow_nan=False))
    assert found.keys() == {"seed", "versions", "results", "exact"}
    assert found["versions"]["numpy"] == np.__version__
    first = found["results"][0]
    assert (first["design"], first["scenario"], first["reps"]) == ("four-arm", "null", 1)
    assert first["design_hash"] == design_hash(FOUR)
    assert first.keys() >= {"mean_participants", "prob_win"}
    assert first["arms"]["A"].keys() >= {"mean_participants", "prob_win", "prob_dropped"}


def test_a_seed_fixes_a_result_whatever_else_is_in_the_run():
    first = simulate(FOUR, SCENARIOS, 30)
    assert simulate([equal_randomization(FOUR), FOUR], SCENARIOS, 30, first.seed).results[2:] == first.results
    assert simulate(FOUR, SCENARIOS, 30, first.seed + 1).results != first.results


def test_progress_rises_to_the_total():
    seen = []
    simulate(
        design("AB", allocation={"rule": "fixed"}),
        Scenario(name="s", truth={"y": {"A": 0, "B": 1}}),
        1001,
        progress=lambda *each: seen.append(each),
    )
    assert len(seen) > 1
    assert seen == sorted(set(seen))
    assert seen[-1] == (1001, 1001)


def test_a_balanced_trial_has_the_bias_error_and_totals_of_a_binomial():
    made = design("AB", allocation={"rule": "blocks", "block_sizes": [2]}, max_participants=20)
    found = result(made, 20_000, truth={"y": {"A": 0.1, "B": 0.5}})
    arm, events = found.arms["A"], found.outcomes["y"]
    assert (arm.truth, arm.mean_participants, arm.mean_participants_se) == (approx(0.1), 10, 0)
    assert arm.bias == approx(2 / 12 - 0.1, abs=3 * arm.bias_se)
    assert arm.bias_se == approx((0.9 / 144 / 20_000) ** 0.5, rel=0.03)
    assert arm.rmse == approx((0.9 / 144 + (2 / 12 - 0.1) ** 2) ** 0.5, abs=3 * arm.rmse_se)
    assert (events.mean, events.mean_counted) == (approx(6, abs=3 * events.mean_se), 20)
    assert events.mean_se == approx((3.4 / 20_000) ** 0.5, rel=0.03)
    assert (found.participants.values, found.prob_no_verdict, found.mean_days) == ([20], 1, None)


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_imbalance_is_toward_the_truly_worse_arm(better):
    made = design("AB", BINARY | {"better": better}, {"rule": "fixed", "ratio": [3, 2]}, max_participants=20)
    found = result(made, 5000, truth={"y": {"A": 0.1, "B": 0.5}})
    expected = binom.sf(11, 20, 0.6 if better == "higher" else 0.4)
    assert found.prob_imbalance == approx(expected, abs=3 * found.prob_imbalance_se)
    assert [found.arms["A"].participants.quantile(p) for p in (0.2, 0.5)] == binom.ppf([0.2, 0.5], 20, 0.6).tolist()
    assert found.arms["A"].shares == approx([0.6] * 20, abs=0.03)
    assert result(made, truth={"y": {"A": 0.1, "B": 0.1}}).prob_imbalance is None


@pytest.mark.parametrize("binding", [True, False])
def test_every_verdict_is_applied(binding):
    made = design("AB", allocation=BEST | {"burn_in": 20, "block_sizes": [2], "binding": binding}, stopping=[WIN])
    found = result(made, truth={"y": {"A": 0, "B": 1}})
    assert (found.mean_participants, found.prob_stopped_early, found.prob_no_verdict) == (20, 1, 0)
    assert (found.rules[0].prob, found.rules[0].arms) == (1, {"A": 0, "B": 1})
    assert found.arms["B"].shares[5:] == [None] * 45


def test_recruitment_goes_on_while_a_look_waits_for_follow_up():
    made = design("AB", BINARY | {"follow_up_days": 10}, {"rule": "blocks"}, stopping=[WIN | {"looks": [20]}])
    found = result(made, 2000, truth={"y": {"A": 0, "B": 1}}, accrual_per_day=3)
    assert found.mean_participants == approx(20 + 30, abs=0.4)
    assert found.mean_participants_se == approx((30 / 2000) ** 0.5, rel=0.1)
    assert found.outcomes["y"].mean_counted == found.mean_participants
    late = result(made, 2000, truth={"y": {"A": 0, "B": 1}}, accrual_per_day=3, missing={"y": 0.5})
    assert late.mean_participants == approx(40 + 30, abs=0.6)


def test_failed_looks_are_counted_and_blocks_go_on(monkeypatch):
    monkeypatch.setattr(stats, "prob_best", lambda _, among: np.full(among.shape, np.nan))
    made = design("AB", allocation=BEST | {"burn_in": 10, "update_every": 50, "block_sizes": [2]})
    found = result(made, 7, exact=True, truth={"y": {"A": 0, "B": 1}})
    assert (found.failed_looks, found.arms["A"].participants.values) == (4 * 7, [100])


def test_after_a_failed_look_the_one_before_stands(monkeypatch):
    def only_at_first(posterior, among):
        return np.where(posterior.alpha[:, :1] + posterior.beta[:, :1] == 2, [1.0, 0], np.nan)

    monkeypatch.setattr(stats, "prob_best", only_at_first)
    found = result(design("AB", allocation=BEST | {"update_every": 50}), 7, exact=True, truth={"y": {"A": 0, "B": 1}})
    assert (found.failed_looks, found.arms["A"].mean_participants) == (3 * 7, 200)


@pytest.mark.parametrize("name", ["four-arm", "five-arm", "thompson", "threshold", "utility"])
def test_the_comparator_is_a_sound_design_with_the_same_looks(name):
    made = load_design(EXAMPLES / f"{name}.toml")
    equal = checked_design(equal_randomization(made).document())
    assert (equal.allocation.rule, set(equal.ratio), equal.target.name) == ("fixed", {1}, made.target.name)
    assert (equal.stopping, equal.allocation.update_every) == (made.stopping, made.allocation.update_every)


@pytest.mark.parametrize(
    "keys", [{"reps": 0}, {"reps": 1.5}, {"reps": 10**9}, {"seed": -1}, {"seed": "1"}, {"workers": 0}, {"designs": []}]
)
def test_unusable_arguments_are_refused(keys):
    with pytest.raises(Refused, match=next(iter(keys))):
        simulate(**{"designs": FOUR, "scenarios": SCENARIOS, "reps": 10} | keys)


def test_a_design_with_an_external_posterior_is_refused():
    with pytest.raises(Refused, match="fitted elsewhere"):
        result(design("AB", allocation=BEST | {"posterior": "external"}), truth={"y": {"A": 0, "B": 1}})


PAIRS = {"rule": "blocks", "block_sizes": [2], "binding": True}
BEATS = {"when": "beats_control", "margin": 0, "above": 0.975, "then": "win"}
FLAT = KNOWN_SD | {"prior": {"mean": 0, "sd": 1000}}
WIDE = {"mean": 0, "sd": 100}
LINEAR = KNOWN_SD | {"sd": None, "prior": None, "model": {"intercept": WIDE, "effect": WIDE, "residual": {"sd": 2}}}


def test_the_chance_of_stopping_at_each_look_is_that_of_a_z_test():
    made = design("AB", FLAT, PAIRS, control="A", stopping=[BEATS | {"looks": [16, 32]}], max_participants=48)
    found = result(made, 8000, truth={"y": {"A": 0, "B": 1.96}})
    both = multivariate_normal([0, 0], [[1, 0.5**0.5], [0.5**0.5, 1]]).cdf([0, 1.96 * (1 - 2**0.5)])
    assert [(each.look, each.mean_participants) for each in found.looks] == [(1, 16), (2, 32)]
    assert [each.prob_stop for each in found.looks] == approx([0.5, 0.5 - both], abs=0.017)
    assert found.arms["B"].effect.bias > 0.15


@pytest.mark.parametrize(("outcome", "reps"), [(FLAT, 8000), (FLAT | {"better": "lower"}, 8000), (LINEAR, 1000)])
def test_a_fixed_design_estimates_its_effect_without_bias_and_with_nominal_coverage(outcome, reps):
    made = design("AB", outcome, PAIRS, control="A", max_participants=20)
    arms = result(made, reps, truth={"y": {"A": {"mean": 1, "sd": 2}, "B": {"mean": 4, "sd": 2}}}).arms
    effect = arms["B"].effect
    assert (arms["A"].effect, effect.measure, effect.truth) == (None, "difference", approx(3))
    assert (effect.bias, effect.bias_se) == (approx(0, abs=3 * effect.bias_se), approx((0.8 / reps) ** 0.5, rel=0.07))
    assert effect.coverage == approx(0.95, abs=3 * (0.95 * 0.05 / reps) ** 0.5)


def test_a_drift_in_rates_changes_the_true_odds_ratio_that_a_regression_estimates():
    vague = {"mean": 0, "sd": 10}
    model = {"intercept": vague, "effect": vague, "time": {"participants": 500, "sd": 2}}
    outcome = {"type": "binary", "better": "higher", "follow_up_days": 0, "model": model}
    made = design("AB", outcome, PAIRS, control="A", max_participants=2000)
    effect = result(made, 200, truth={"y": {"A": 0.1, "B": 0.3}}, drift={"y": 0.3}).arms["B"].effect
    mean_log_odds_ratio = quad(lambda drift: logit(0.3 + drift) - logit(0.1 + drift), 0, 0.3)[0] / 0.3
    assert effect.truth == approx(mean_log_odds_ratio, abs=0.001)  # 0.95, where the first participant's is 1.35
    assert abs(effect.bias) < 0.07 and effect.coverage > 0.85


def test_the_true_rate_under_a_time_model_is_the_mean_over_the_latest_period():
    model = {"intercept": WIDE, "effect": WIDE, "time": {"participants": 200, "sd": 2}}
    outcome = {"type": "binary", "better": "higher", "follow_up_days": 0, "model": model}
    step = {"change": 0.4, "shape": "step", "at": 0.875}  # the last 50 of the latest 200 participants
    found = result(
        design("AB", outcome, PAIRS, max_participants=400), 50, truth={"y": {"A": 0.2, "B": 0.2}}, drift={"y": step}
    )
    assert (found.arms["A"].truth, found.arms["A"].bias) == (approx(0.3, abs=0.005), approx(0, abs=0.02))


def test_power_counts_only_the_arms_that_work():
    made = design(
        "ABC",
        FLAT,
        PAIRS | {"block_sizes": [3]},
        control="A",
        max_participants=24,
        stopping=[BEATS | {"at": "final", "above": 0.5}],
    )
    found = result(made, 4000, truth={"y": {"A": 0, "B": 0, "C": 1}})
    assert [arm.works for arm in found.arms.values()] == [False, False, True]
    assert (found.power, found.prob_false_win) == approx((norm.cdf(1), 0.5), abs=0.025)
    assert result(made, truth={"y": {"A": 0, "B": 0, "C": -1}}).power is None


def test_a_committee_and_late_reports_each_let_more_participants_in():
    made = design("AB", allocation=PAIRS | {"binding": False}, stopping=[WIN | {"looks": [20]}])
    keys = {"truth": {"y": {"A": 0, "B": 1}}, "accrual_per_day": 3}
    assert result(made, 2000, committee_days=14, **keys).mean_participants == approx(20 + 42, abs=0.5)
    # Those who are waiting for their report are a Poisson number, with a mean of 3 a day for a day.
    assert result(made, 2000, reporting_days={"y": 1}, **keys).mean_participants == approx(20 + 3, abs=0.2)


def test_an_arm_that_joins_later_shares_only_the_later_places():
    found = result(design(allocation={"rule": "fixed"}), 2000, truth={"y": dict.fromkeys("ABC", 0.5)}, joins={"C": 80})
    assert [arm.mean_participants for arm in found.arms.values()] == approx([80, 80, 40], abs=0.5)
    assert (found.arms["C"].shares[:20], found.arms["C"].prob_dropped) == ([0] * 20, 0)


def test_a_subgroup_that_has_its_answer_leaves_the_places_to_the_other():
    model = LINEAR["model"] | {"adjust": {"sex": 100}, "subgroups": {"by": "sex", "sd": 100}}
    rule = BEATS | {"looks": [40], "above": 0.9999, "at": "interim"}
    made = design("AB", LINEAR | {"model": model}, PAIRS, control="A", strata={"sex": ["f", "m"]}, stopping=[rule])
    truth, effects = {"y": {arm: {"mean": 0, "sd": 2} for arm in "AB"}}, {"y": {"sex": {"m": {"B": 20}}}}
    found = result(made, 100, truth=truth, strata_effects=effects, accrual_per_day=1)
    women, men = found.subgroups["f"]["B"], found.subgroups["m"]["B"]
    assert (women.works, women.prob_win, men.works, men.prob_win, men.effect.truth) == (False, 0, True, 1, approx(20))
    assert (women.mean_participants, men.mean_participants, found.mean_participants) == approx((90, 10, 200), abs=0.6)
    assert found.mean_days == approx(40 + 2 * 160, abs=3 * found.mean_days_se)


def test_a_failure_over_one_subset_of_arms_leaves_the_look_standing(monkeypatch):
    def only_over_all_arms(_, among):
        return np.where(among.all(-1, keepdims=True), [0, 0, 1.0], np.nan)

    monkeypatch.setattr(stats, "prob_best", only_over_all_arms)
    made = design(allocation=BEST | {"update_every": 50}, eligibility=[["A", "B"]])
    restricted = [{"arms": ["A", "B"], "share": 0.5}]
    found = result(made, 7, exact=True, truth={"y": dict.fromkeys("ABC", 0.5)}, eligibility=restricted)
    assert (found.failed_looks, found.arms["C"].mean_participants) == (4 * 7, 200)
