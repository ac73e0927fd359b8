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
    found = figures(found_in(trial)[0])
    for name, values in {"odds ratio": np.exp(effect), "risk difference": b - a, "risk ratio": b / a}.items():
        shares = [np.average(values < each, weights=weights) for each in found[name]]
        assert shares == pytest.approx(LEVELS, abs=0.005)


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
