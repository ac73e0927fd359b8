import math
import statistics
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from equipoise.analysis import analyze
from equipoise.analysis.data import final_data, weighting_sample
from equipoise.analysis.history import History
from equipoise.analysis.randomization import randomization_test
from equipoise.audit.bundle import open_bundle
from equipoise.errors import Conflict, Refused
from tests.analysis import studies
from tests.trials import ROOT, design, facts, import_counts, run

BLOCKS = studies.BLOCKS | {"ratio": [1, 1], "block_sizes": [2]}
NO_BETA = {"alpha": None, "beta": None}


def in_pairs(home, values, **changes):
    """A finished trial in which each arm's participants have the given values."""
    trial = home.start_trial(design(max_participants=2 * len(values["A"]), allocation=BLOCKS, **changes))
    run(trial, 2 * len(values["A"]), lambda number, arm: values[arm][(number - 1) // 2])
    return trial


def responses(**values):
    return {arm: [{"response": value} for value in each] for arm, each in values.items()}


@pytest.mark.parametrize(("better", "prob"), [("higher", 0.95), ("lower", 0.05)])
def test_posteriors_follow_the_direction_and_estimates_keep_the_scale(home, better, prob):
    # Beta(3, 1) exceeds Beta(1, 3) with probability 1 - 3 * B(4, 3) = 19/20.
    trial = in_pairs(home, responses(A=[0, 0], B=[1, 1]), outcomes={"response": {"better": better}})
    found = trial.analyze(reps=9)
    (contrast,) = found.contrasts
    assert (contrast.arm, contrast.versus, contrast.aipw.estimate) == ("B", "A", 1)
    assert (contrast.prob_better, found.arms["B"].prob_best) == pytest.approx((prob, prob))
    assert found.arms["B"].posterior.posterior_mean == 0.75
    assert found.arms["B"].posterior.interval == pytest.approx((0.025 ** (1 / 3), 0.975 ** (1 / 3)))
    assert (found.better, found.provisional) == (better, True)


def test_permuted_blocks_give_the_t_interval_of_the_plain_means(home):
    prior = NO_BETA | {"mean": 0, "sd": 1, "n": 1, "df": 1}
    outcome = {"type": "continuous", "unit": "mm", "range": [-500, 500], "prior": prior}
    trial = in_pairs(home, responses(A=[101, 102, 106], B=[111, 112, 116]), outcomes={"response": outcome}, control="B")
    (contrast,) = trial.analyze(reps=9).contrasts
    reach = 2.776445 * math.sqrt(2 * statistics.variance([1, 2, 6]) / 3)
    assert (contrast.arm, contrast.versus) == ("A", "B")
    assert contrast.aipw.interval == pytest.approx((-10 - reach, -10 + reach))


def test_an_ordinal_outcome_is_estimated_by_its_mean_score(home):
    prior = {"alpha": 1, "beta": None}
    outcome = {"type": "ordinal", "levels": ["bad", "fair", "good"], "scores": [0, 1, 5], "prior": prior}
    found = in_pairs(home, responses(A=["bad", "fair"], B=["fair", "good"]), outcomes={"response": outcome}).analyze(
        reps=9
    )
    assert [arm.aipw.estimate for arm in found.arms.values()] == pytest.approx([0.5, 3])
    assert found.randomization_test.statistic == pytest.approx(4 * 6.25 / 14.75)


def test_the_utility_and_its_components_can_each_be_analysed_once_follow_up_has_passed(home, clock):
    trial = home.start_trial(design("utility", masking="open"))
    harms = {"placebo": 0, "low-dose": 0, "high-dose": 1}
    run(trial, 18, lambda _, arm: {"toxicity": harms[arm]}, site="leeds", strata={"severity": "mild"})
    trial.end_recruitment("Enough")
    assert trial.analyze("toxicity", reps=9).arms["high-dose"].aipw.why_not.startswith("An arm needs 2 outcomes")
    clock.advance(days=28)
    assert trial.analyze("toxicity", reps=9).arms["high-dose"].aipw.estimate == 1
    assert "has an outcome" in trial.analyze(reps=9).randomization_test.why_not
    trial.close("No responses will come")  # which the design counts as 0
    found = trial.analyze(reps=199, seed=1)
    assert {each.arm: each.aipw.estimate for each in found.contrasts} == pytest.approx(
        {"low-dose": 0, "high-dose": -30}
    )
    assert (found.target, found.provisional, found.notes) == ("utility", False, [])
    assert found.randomization_test.p_value < 0.05
    with pytest.raises(Refused, match="Choose from response, toxicity, utility"):
        trial.analyze("death")


def test_imported_participants_count_only_in_the_posterior_and_duplicates_nowhere(home):
    trial = home.start_trial(design(allocation=BLOCKS))
    import_counts(trial, {"A": (5, 5)})
    run(trial, 8, lambda number, _: {"response": int(number > 4)})
    trial.mark_duplicate("P7", "P1", "Same person")
    trial.mark_duplicate("P8", "P2", "Same person")
    trial.end_recruitment("Enough")
    found = trial.analyze(reps=9)
    assert (found.participants, found.drawn, found.randomization_test.outcomes) == (11, 6, 6)
    assert (found.arms["A"].aipw.estimate, found.arms["A"].posterior.posterior_mean) == pytest.approx((1 / 3, 7 / 10))
    assert "Imported and manual assignments (5)" in found.notes[1]


def test_a_late_arm_is_compared_with_concurrent_controls(home):
    trial = home.start_trial(design(control="A", allocation=BLOCKS))
    run(trial, 10, lambda *_: {"response": 0})
    three = BLOCKS | {"ratio": [1, 1, 1], "block_sizes": [3]}
    trial.amend(design(control="A", arms=["A", "B", "C"], allocation=three), reason="A new drug")
    run(trial, 9, lambda *_: {"response": 1}, start=11)
    trial.end_recruitment("Enough")
    late = trial.analyze(reps=9).contrasts[1]
    assert (late.arm, late.aipw.outcomes, late.aipw.estimate, late.prob_better) == pytest.approx(("C", 6, 0, 0.5))


def test_propensities_are_the_logged_weights_and_a_prediction_sees_only_what_counted_before(home, clock):
    trial = home.start_trial(design(max_participants=14, outcomes={"response": {"follow_up_days": 1}}))
    run(trial, 10, lambda *_: {"response": 1})
    run(trial, 1, start=11)  # ten are reported, and none counts yet
    clock.advance(days=1)
    run(trial, 3, lambda *_: {"response": 0}, start=12)
    trial.record_outcomes("P11", {"response": 0})
    clock.advance(days=1)
    history = History(trial.open_log("test"))
    sample = weighting_sample(history, final_data(history, history.state.design.target, clock()), None)
    np.testing.assert_allclose(sample.predictions, [[math.nan] * 2] * 11 + [[1, 1]] * 3)
    logged = [fact["draw"]["weights"] for fact in facts(home, trial, "ParticipantRandomized")]
    np.testing.assert_allclose(sample.propensities * 1e9, logged)


def test_a_seed_gives_the_same_analysis_on_any_number_of_workers(home):
    trial, steps = in_pairs(home, responses(A=[0, 0, 1], B=[1, 1, 0])), []
    first = trial.analyze(reps=6000, workers=1, progress=lambda *step: steps.append(step))
    again = trial.analyze(reps=6000, seed=first.randomization_test.seed, workers=2)
    assert msgspec.json.encode(first) == msgspec.json.encode(again)
    assert steps[-1] == (6000, 6000)


def test_a_trial_that_recruits_is_refused_and_an_empty_one_gives_no_estimate(home):
    trial = home.start_trial(design())
    with pytest.raises(Conflict, match="is recruiting"):
        trial.analyze()
    trial.end_recruitment("Nobody came")
    found = trial.analyze()
    assert (found.arms["A"].aipw.estimate, found.randomization_test.p_value) == (None, None)
    with pytest.raises(Refused, match="reps must be"):
        trial.analyze(reps=0)


def test_a_log_that_was_changed_or_cut_short_is_refused(home):
    log = in_pairs(home, responses(A=[0, 0], B=[1, 1])).open_log("test")
    records = list(log.records())
    seq, body, digest = records[2]
    changed = [
        *records[:2],
        (seq, body.replace("2027", "2028"), digest),
        *records[3:],
    ]
    for damaged in (changed, records[:-1], []):
        with pytest.raises(Refused, match="damaged or cut short"):
            analyze(replace(log, records=lambda damaged=damaged: damaged))


@pytest.mark.parametrize("bundle", sorted(ROOT.glob("tests/golden/format-1/*.zip")), ids=lambda path: path.name)
def test_a_trial_of_the_first_release_is_rerun_under_its_own_algorithm(bundle):
    history = History(open_bundle(bundle))
    data = final_data(history, history.state.design.target, history.state.last_event_at)
    why_not = randomization_test(history, data, 1, 1, 1, None)[0].why_not
    assert "fitted elsewhere" in why_not if history.first_upload else why_not is None
