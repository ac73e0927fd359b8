import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from equipoise.analysis.history import History
from equipoise.trial.views.contrasts import contrasts
from equipoise.trial.views.status import current_evidence
from tests.trials import csv, design, import_counts, run

NO_BETA = {"alpha": None, "beta": None}
LEVELS = [0.5, 0.025, 0.975]


def found_in(trial):
    state = History(trial.open_log("test")).state
    return contrasts(state, current_evidence(state, state.last_event_at))


def figures(contrast):
    return {each.name: [each.median, *each.interval] for each in contrast.measures}


def assert_quantiles(found, quantities, weights):
    """Each measure's median and limits cut off the right shares of the weighted draws."""
    assert list(found) == list(quantities)
    for name, values in quantities.items():
        shares = [np.average(values < each, weights=weights) for each in found[name]]
        assert shares == pytest.approx(LEVELS, abs=0.005), name


def test_the_arrest_trial_has_its_published_interval(home):
    # Yannopoulos and others, Lancet 2020: 3.7% to 59.2%.
    trial = home.start_trial(design(control="A"))
    import_counts(trial, {"A": (1, 15), "B": (6, 14)})
    (found,) = found_in(trial)
    assert (found.arm, found.versus, found.outcomes, found.concurrent_only) == ("B", "A", 29, False)
    assert found.prob_better == pytest.approx(0.98613, abs=1e-5)
    assert figures(found)["risk difference"][1:] == pytest.approx([0.0366, 0.5925], abs=1e-4)


@pytest.mark.parametrize("counts", [{"A": (0, 80), "B": (6, 80)}, {"A": (60, 150), "B": (3, 3)}])
def test_ratios_of_rates_match_adaptive_quadrature(home, counts):
    trial = home.start_trial(design(control="A"))
    import_counts(trial, counts)
    found = figures(found_in(trial)[0])
    control, treated = ((1 + k, 1 + n - k) for k, n in counts.values())
    scaled = {"risk ratio": lambda r, p: min(r * p, 1), "odds ratio": lambda r, p: r * p / (1 - p + r * p)}
    for name, scale in scaled.items():

        def below(ratio, scale=scale):
            return integrate.quad(
                lambda u: special.betainc(*treated, scale(ratio, special.betaincinv(*control, u))), 0, 1
            )[0]

        assert [below(ratio) for ratio in found[name]] == pytest.approx(LEVELS, abs=2e-4)


def test_normal_means_differ_by_a_normal_amount(home):
    outcome = {"type": "continuous", "unit": "mm", "range": [0, 99], "sd": 2, "prior": NO_BETA | {"mean": 0, "sd": 2}}
    trial = home.start_trial(design(control="A", outcomes={"response": outcome}))
    trial.import_history(csv(("participant", "site", "arm", "response"), *[(i, "main", "B", 8) for i in (1, 2, 3)]))
    expected = stats.norm(6, math.sqrt(1 + 4)).ppf(LEVELS)
    assert figures(found_in(trial)[0]) == {"mean difference": pytest.approx(expected, abs=1e-4)}


def test_mean_scores_match_draws_from_their_dirichlet_posteriors(home):
    outcome = {"type": "ordinal", "levels": ["a", "b", "c"], "scores": [0, 1, 5], "prior": {"alpha": 1, "beta": None}}
    trial = home.start_trial(design(control="A", outcomes={"response": outcome}))
    rows = [(i, "main", "AB"[i >= 12], level) for i, level in enumerate("a" * 11 + "b" + "abbbbbbc")]
    trial.import_history(csv(("participant", "site", "arm", "response"), *rows))
    rng = np.random.default_rng(1)
    draws = (rng.dirichlet([2, 7, 2], 10**6) - rng.dirichlet([12, 2, 1], 10**6)) @ [0, 1, 5]
    assert figures(found_in(trial)[0])["mean difference"] == pytest.approx(np.quantile(draws, LEVELS), abs=0.006)


def test_a_logistic_model_matches_weighted_draws_from_its_prior(home):
    model = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 2}}
    trial = home.start_trial(design(control="A", outcomes={"response": {"prior": None, "model": model}}))
    import_counts(trial, {"A": (1, 15), "B": (6, 14)})
    intercept, effect = np.random.default_rng(1).normal(0, 2, (2, 10**6))
    a, b = special.expit(intercept), special.expit(intercept + effect)
    weights = a * (1 - a) ** 14 * b**6 * (1 - b) ** 8
    quantities = {"odds ratio": np.exp(effect), "risk difference": b - a, "risk ratio": b / a}
    assert_quantiles(figures(found_in(trial)[0]), quantities, weights)


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_an_ordinal_odds_ratio_is_of_a_higher_level_and_matches_weighted_draws(home, better):
    model = {"baseline": {"alpha": 1}, "effect": {"mean": 0, "sd": 1.5}}
    outcome = {"type": "ordinal", "levels": list("abc"), "scores": [0, 1, 5], "prior": None, "model": model}
    trial = home.start_trial(design(control="A", outcomes={"response": outcome | {"better": better}}))
    rows = [(i, "main", "AB"[i >= 10], level) for i, level in enumerate("aaaaabbbbc" + "abbbccccc")]
    trial.import_history(csv(("participant", "site", "arm", "response"), *rows))
    rng = np.random.default_rng(1)
    a, effect = rng.dirichlet([1, 1, 1], 10**6), rng.normal(0, 1.5, 10**6)
    b = np.diff(special.expit(special.logit(a.cumsum(1)[:, :2]) - effect[:, None]), prepend=0, append=1)
    weights = (a ** [5, 4, 1] * b ** [1, 3, 5]).prod(1)
    (found,) = found_in(trial)
    assert_quantiles(figures(found), {"odds ratio": np.exp(effect), "mean difference": (b - a) @ [0, 1, 5]}, weights)
    higher = np.average(effect > 0, weights=weights)
    assert found.prob_better == pytest.approx(higher if better == "higher" else 1 - higher, abs=0.003)


def test_a_hazard_ratio_and_the_days_gained_match_weighted_draws(home, clock):
    model = {"intercept": {"mean": -3, "sd": 1}, "effect": {"mean": 0, "sd": 1}, "intervals": [10]}
    outcome = {"type": "time_to_event", "prior": None, "model": model, "follow_up_days": 30, "assess_every_days": 1}
    pairs = {"rule": "blocks", "burn_in": None, "update_every": None, "min_share": None, "block_sizes": [2]}
    trial = home.start_trial(design(control="A", outcomes={"response": outcome}, allocation=pairs | {"ratio": [1, 1]}))
    arms = [trial.randomize(f"P{number}", "main").arm for number in range(12)]
    clock.advance(days=31)
    times = {"A": [2, 5, 8, 12, 20, 30], "B": [6, 15, 25, 30, 30, 30]}  # day 30 is the end of follow-up
    for number, arm in enumerate(arms):
        days = times[arm][number // 2]
        trial.record_outcomes(f"P{number}", {"response": int(days < 30), "response_days": days})
    rng = np.random.default_rng(1)
    a, ratio = np.exp(rng.normal(-3, 1, (10**6, 2))), np.exp(rng.normal(0, 1, 10**6))
    b = a * ratio[:, None]
    weights = (a ** [3, 2] * np.exp(-a * [45, 32]) * b ** [1, 2] * np.exp(-b * [56, 80])).prod(1)

    def days_free(hazards):
        early, late = (-np.expm1(-hazards * [10, 20]) / hazards).T
        return early + np.exp(-10 * hazards[:, 0]) * late

    (found,) = found_in(trial)
    assert_quantiles(figures(found), {"hazard ratio": ratio, "mean difference": days_free(b) - days_free(a)}, weights)
    assert found.prob_better == pytest.approx(np.average(ratio < 1, weights=weights), abs=0.003)


def test_uploaded_draws_are_compared_row_by_row(home):
    rule = {"posterior": "external", "update_every": None, "burn_in": 8, "block_sizes": [2]}
    trial = home.start_trial(design(control="A", allocation=rule))
    assert found_in(trial)[0].measures == []
    trial.import_draws(csv(("A.response", "B.response"), *[(i / 5000, i / 2500) for i in range(1, 2002)]))
    found = figures(found_in(trial)[0])
    assert found["risk ratio"] == pytest.approx([2, 2, 2])
    assert found["risk difference"] == pytest.approx([1001 / 5000, 51 / 5000, 1951 / 5000])


def test_a_late_arm_meets_only_concurrent_controls(home):
    blocks = {"rule": "blocks", "burn_in": None, "update_every": None, "min_share": None}
    trial = home.start_trial(design(control="A", allocation=blocks | {"ratio": [1, 1], "block_sizes": [2]}))
    run(trial, 10, lambda *_: {"response": 0})
    three = blocks | {"ratio": [1, 1, 1], "block_sizes": [3]}
    trial.amend(design(control="A", arms=["A", "B", "C"], allocation=three), reason="A new drug")
    run(trial, 9, lambda *_: {"response": 1}, start=11)
    early, late = found_in(trial)
    assert (early.outcomes, early.concurrent_only, late.outcomes, late.concurrent_only) == (16, False, 6, True)
    assert figures(late)["risk ratio"][0] == pytest.approx(1, abs=1e-4)
