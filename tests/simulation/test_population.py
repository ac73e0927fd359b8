import numpy as np
import pytest
from pytest import approx

from equipoise.simulation import Scenario
from equipoise.simulation.population import draw_cohort
from equipoise.simulation.truth import running_mean, true_values
from tests.allocation.designs import BINARY, CONTINUOUS, KNOWN_SD, ORDINAL, design

HALVES = {"A": 0.5, "B": 0.5}


def on_arm(made, arm, target="y", **scenario):
    """values[participant, trial], who has one, and the true values[knot]."""
    scenario, target = Scenario(name="s", **scenario), made.targets[target]
    cohort = draw_cohort(made, scenario, 2000, np.random.default_rng(1))
    values, present, _ = cohort.observe(target, slice(200), np.full((200, 2000), arm))
    return values, present, running_mean(true_values(made, scenario, target).means)[:, arm]


def test_a_rate_drifts_in_a_line_from_the_first_participant_to_the_last():
    values, _, truth = on_arm(design("AB"), 1, truth={"y": {"B": 0.2, "A": 0}}, drift={"y": 0.8})
    assert values.mean(1) == approx(np.linspace(0.2, 1, 200), abs=0.045)
    assert values[-1].all()
    assert truth[[0, 50, 100]] == approx([0.2, 0.4, 0.6])


def test_ordinal_levels_follow_their_chances_and_drift_in_log_odds():
    made, truth = design("AB", ORDINAL), {"y": {"A": [0, 0, 1], "B": [0.2, 0.3, 0.5]}}
    values, _, mean = on_arm(made, 1, truth=truth)
    assert np.bincount(values.ravel()) / values.size == approx([0.2, 0.3, 0.5], abs=0.003)
    assert mean == approx(1.8)
    last = on_arm(made, 1, truth=truth, drift={"y": np.log(3).item()})[0][-1]
    assert np.bincount(last) / 2000 == approx([1 / 13, 1 / 4 - 1 / 13, 3 / 4], abs=0.03)
    assert (on_arm(made, 0, truth=truth, drift={"y": -5})[0] == 2).all()


@pytest.mark.parametrize(("outcome", "given", "sd"), [(CONTINUOUS, {"mean": 7, "sd": 3}, 3), (KNOWN_SD, 7, 2)])
def test_measurements_have_their_mean_and_spread(outcome, given, sd):
    values, _, truth = on_arm(design("AB", outcome), 1, truth={"y": {"A": {"mean": 0, "sd": 1}, "B": given}})
    assert (values.mean(), values.std(), truth[-1]) == approx((7, sd, 7), abs=0.02)


def test_dependent_outcomes_fill_a_utility_table_as_a_gaussian_copula_does():
    """With both rates at a half, P(both) = 1/4 + asin(r) / 2 pi, which is a third for r = .5."""
    table = [{"y": y, "z": z, "value": 6 * y * z} for y in (0, 1) for z in (0, 1)]
    utility = {"population": "all", "prior": {"alpha": 1}, "table": table}
    made = design("AB", outcomes={"y": BINARY, "z": BINARY}, utility=utility)
    cells, _, truth = on_arm(made, 0, "utility", truth={"y": HALVES, "z": HALVES}, correlation={"z": {"y": 0.5}})
    assert np.bincount(cells.ravel()) / cells.size == approx([1 / 3, 1 / 6, 1 / 6, 1 / 3], abs=0.003)
    assert truth == approx(2, abs=0.002)


def test_a_mixed_utility_adds_its_weighted_scores():
    utility = {"population": "all", "prior": CONTINUOUS["prior"], "weights": {"y": 10, "z": 1.5, "grade": -2}}
    made = design("AB", outcomes={"y": BINARY, "z": KNOWN_SD, "grade": ORDINAL}, utility=utility)
    truth = {"y": HALVES, "z": {"A": 2, "B": 0}, "grade": {"A": [0, 0.5, 0.5], "B": [1, 0, 0]}}
    scores, _, mean = on_arm(made, 0, "utility", truth=truth)
    assert (scores.mean(), scores.var(), mean[-1]) == approx((4, 25 + 9 + 4, 4), rel=0.01)


def test_a_missing_outcome_is_left_out_or_replaced_as_the_design_says():
    scenario = {"truth": {"y": HALVES}, "missing": {"y": {"A": 0, "B": 0.4}}}
    assert on_arm(design("AB"), 0, **scenario)[1].all()
    assert on_arm(design("AB"), 1, **scenario)[1].mean() == approx(0.6, abs=0.003)
    values, present, truth = on_arm(design("AB", BINARY | {"if_missing": 0}), 1, **scenario)
    assert (values.mean(), present, truth[-1]) == (approx(0.3, abs=0.003), None, 0.5)


def test_arrivals_strata_sites_and_eligibility_follow_their_frequencies():
    keys = {"strata": {"sex": ["f", "m"], "age": list("123")}, "sites": ["x", "y"], "eligibility": [["A", "B"]]}
    made = design(allocation={"rule": "blocks", "stratify_by_site": True}, **keys)
    scenario = Scenario(
        name="s",
        truth={"y": HALVES | {"C": 0.5}},
        accrual_per_day=4,
        strata={"sex": {"m": 0.3, "f": 0.7}},
        sites={"y": 0.9, "x": 0.1},
        eligibility=[{"arms": ["B", "A"], "share": 0.2}],
    )
    cohort = draw_cohort(made, scenario, 2000, np.random.default_rng(1))
    assert [each.mean() for each in (*cohort.levels, cohort.sites, cohort.groups)] == approx(
        [0.3, 1, 0.9, 0.2], abs=0.005
    )
    assert (cohort.days[-1].mean(), cohort.days[-1].std()) == approx((50, 200**0.5 / 4), abs=0.25)


def drawn(made, arm=1, **scenario):
    scenario = Scenario(name="s", **scenario)
    cohort = draw_cohort(made, scenario, 2000, np.random.default_rng(1))
    return cohort, cohort.observe(made.target, slice(200), np.full((200, 2000), arm)), scenario


def test_drift_comes_as_a_step_or_a_season():
    step = {"y": {"change": 0.3, "shape": "step", "at": 0.25}}
    values, _, truth = on_arm(design("AB"), 0, truth={"y": HALVES}, drift=step)
    assert (values[:50].mean(), values[50:].mean(), truth[-1]) == approx((0.5, 0.8, 0.725), abs=0.005)
    season = {"y": {"change": 0.3, "shape": "season", "period_days": 100}}
    values, _, truth = on_arm(design("AB"), 0, truth={"y": HALVES}, drift=season, accrual_per_day=2)
    assert (values[:100].mean(), values[100:].mean(), truth[-1]) == approx(
        (0.5 + 0.6 / np.pi, 0.5 - 0.6 / np.pi, 0.5), abs=0.005
    )


def test_a_stratum_changes_the_odds_on_every_arm_or_on_one():
    made = design("AB", strata={"sex": ["f", "m"], "age": ["young", "old"]})
    effects = {"y": {"sex": {"m": np.log(3).item()}, "age": {"old": {"B": np.log(3).item()}}}}
    for arm, rates in ((0, [0.5, 0.5, 0.75, 0.75]), (1, [0.5, 0.75, 0.75, 0.9])):
        cohort, found, scenario = drawn(made, arm, truth={"y": HALVES}, strata_effects=effects)
        stratum = 2 * cohort.levels[0] + cohort.levels[1]
        assert [found.values[stratum == each].mean() for each in range(4)] == approx(rates, abs=0.005)
        assert true_values(made, scenario, made.target).means[0, arm] == approx(np.mean(rates), abs=0.001)


def test_covariates_and_sites_shift_a_mean():
    age = {"unit": "years", "range": [0, 200], "centre": 70, "scale": 10}
    made, truth = design("AB", KNOWN_SD, covariates={"age": age}), {"y": {"A": 0, "B": 1}}
    keys = {"covariates": {"age": {"mean": 80, "sd": 5}}, "covariate_effects": {"y": {"age": 3}}}
    cohort, found, scenario = drawn(made, truth=truth, **keys)
    assert np.polyfit(cohort.covariates["age"].ravel() - 70, found.values.ravel(), 1) == approx([0.3, 1], abs=0.02)
    assert true_values(made, scenario, made.target).means[0] == approx([3, 4], abs=0.001)
    cohort, found, _ = drawn(made, truth=truth, sites={"x": 0.5, "y": 0.5}, site_effects={"y": {"y": 2}})
    assert [found.values[cohort.sites == site].mean() for site in (0, 1)] == approx([1, 3], abs=0.02)
    _, found, _ = drawn(made, truth=truth, sites=4, site_sd={"y": 3})
    assert found.values.mean(0).var() == approx(9 / 4 + (4 + 9 * 3 / 4) / 200, rel=0.1)


def test_times_to_events_are_weibull_and_censored_by_dropout_and_by_the_end_of_follow_up():
    outcome = {"type": "time_to_event", "better": "higher", "follow_up_days": 100, "assess_every_days": 1}
    made = design("AB", outcome | {"model": {"intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}}})
    keys = {"truth": {"y": {"A": 0.75, "B": {"median": 40, "shape": 2}}}, "accrual_per_day": 1}
    _, (event, _, days), scenario = drawn(made, 1, **keys)
    assert (np.median(days), (days < 20).mean()) == approx((40, 1 - 0.5**0.25), rel=0.01)
    assert true_values(made, scenario, made.target).means[0] == approx([75 / np.log(4), days.mean()], rel=0.003)
    _, (event, _, days), _ = drawn(made, 0, dropout=0.5, **keys)
    assert (event.mean(), (days == 100).mean()) == approx((2 / 3 * 7 / 8, 1 / 8), abs=0.003)


def test_someone_who_drops_out_loses_only_the_later_outcomes():
    made = design("AB", outcomes={"y": BINARY | {"follow_up_days": 5}, "z": BINARY | {"follow_up_days": 10}})
    keys = {"truth": {"y": HALVES, "z": HALVES}, "dropout": {"A": 0, "B": 0.36}, "accrual_per_day": 1}
    early, late = (on_arm(made, 1, name, **keys)[1] for name in "yz")
    assert (early.mean(), late.mean(), (late & ~early).sum()) == approx((0.8, 0.64, 0), abs=0.003)
    assert on_arm(made, 0, "z", **keys)[1].all()
