import numpy as np
import pytest

from equipoise.errors import Conflict, NotFound, Refused
from tests.trials import assert_sound, csv, design, facts, import_counts, records, run

CHANGE = {"type": "continuous", "unit": "kg", "range": [-1e9, 1e9], "prior": {"alpha": None, "beta": None}}
UNKNOWN_SD = {**CHANGE, "prior": {**CHANGE["prior"], "mean": 0, "n": 1, "sd": 5, "df": 2}}


def total(trial, field):
    return sum(getattr(arm, field) for arm in trial.status().arms.values())


def test_the_same_outcome_changes_nothing_and_another_needs_a_reason(any_home):
    trial = any_home.start_trial(design())
    run(trial, 1, lambda *_: {"response": 0})
    assert trial.record_outcomes("p1", {"Response": "no"}).changes == {}
    with pytest.raises(Conflict, match="needs a reason"):
        trial.record_outcomes("P1", {"response": 1})
    trial.record_outcomes("P1", {"response": np.int64(1)}, "Misread form")
    assert [fact["values"] for fact in facts(any_home, trial, "OutcomesRecorded")] == [{"response": 0}, {"response": 1}]


@pytest.mark.parametrize("values", [{}, {"response": ""}, {"response": None}, {"response": 2}, {"response": 1, "x": 1}])
def test_a_bad_outcome_stores_nothing(home, values):
    trial = home.start_trial(design())
    run(trial, 1)
    with pytest.raises(Refused):
        trial.record_outcomes("P1", values)
    assert facts(home, trial, "OutcomesRecorded") == []


def test_an_unknown_participant_is_refused(home):
    with pytest.raises(NotFound, match="Unknown participant"):
        home.start_trial(design()).record_outcomes("nobody", {"response": 1})


def test_an_outcome_counts_only_once_follow_up_has_passed(home, clock):
    trial = home.start_trial(design(outcomes={"response": {"follow_up_days": 28}}))
    [arm] = run(trial, 1, lambda *_: {"response": 1})
    clock.advance(days=28, seconds=-1)
    trial.randomize("early", site="main")
    assert (total(trial, "observed"), total(trial, "not_yet_counted"), total(trial, "pending")) == (0, 1, 1)
    clock.advance(seconds=1)
    trial.randomize("on-time", site="main")
    assert trial.replay("early").weights[arm] == 500_000_000
    assert trial.replay("early").known.arms[arm].not_yet_counted == 1
    assert trial.replay("on-time").weights[arm] == 666_666_667
    assert_sound(home, trial)


def test_a_correction_acts_from_the_next_look(home):
    trial = home.start_trial(design(allocation={"burn_in": 2, "update_every": 2}))
    import_counts(trial, {"A": (1, 1), "B": (0, 1)})
    run(trial, 1)
    trial.record_outcomes("H-A-1", {"response": 0}, "Wrong row")
    run(trial, 2, start=2)
    assert [trial.replay(f"P{i}").weights["A"] for i in (1, 2, 3)] == [833333333, 833333333, 500000000]


def test_a_corrected_measurement_leaves_no_residue(home):
    trial = home.start_trial(design(outcomes={"response": UNKNOWN_SD}))
    trial.import_history(csv(("participant", "site", "arm", "response"), (1, "main", "A", 0.25), (2, "main", "A", 1e9)))
    trial.record_outcomes("2", {"response": 0.25 + 2**-40}, "Decimal point")
    run(trial, 1)
    assert facts(home, trial, "LookTaken")[0]["tallies"]["response"][0][0] == [2, 0.25 + 2**-41, 2**-81]


def test_a_known_sd_gives_the_worked_normal_example(home):
    priors = {"A": {"mean": 0.8, "sd": 1.5}, "B": {"mean": 0.6, "sd": 0.2}}
    outcome = {**CHANGE, "sd": 1, "prior": {**CHANGE["prior"], "mean": 0, "sd": 1}, "arm_priors": priors}
    trial = home.start_trial(design(outcomes={"response": outcome}))
    run(trial, 1)
    assert trial.replay("P1").probabilities["A"] == pytest.approx(0.55257260174, abs=1e-9)
    threshold = {"rule": "threshold", "threshold": 0.5, "fallback": {"below": 0.01, "use": "equal"}}
    other = trial.status(what_if=design(outcomes={"response": outcome}, allocation=threshold))
    assert [arm.prob_beats_threshold for arm in other.arms.values()] == pytest.approx([0.5793, 0.6915], abs=5e-5)
    assert [arm.next_weight for arm in other.arms.values()] == pytest.approx([0.4559, 0.5441], abs=5e-5)
    assert other.hypothetical
    assert len(records(home, trial)) == 3


def test_a_utility_scores_each_participant_once_all_components_count(home, clock):
    trial = home.start_trial(design("utility", outcomes={"response": {"missing": ["UNK"]}}))
    header = ("participant", "site", "arm", "severity", "response", "toxicity", "randomized_at")
    values = [(1, 0), (1, 1), ("UNK", 0), (1, ""), (0, 0)]
    rows = [(i, "york", "placebo", "mild", *pair, "2026-12-15") for i, pair in enumerate(values)]
    trial.import_history(csv(header, *rows))
    trial.retract_outcomes("4", ["toxicity"], "Another participant's form")
    trial.declare_missing("4", ["toxicity"], "Lost to follow-up")
    assert (trial.status().others["toxicity"]["placebo"].observed, total(trial, "observed")) == (3, 0)
    clock.advance(days=8)
    placebo = trial.status().arms["placebo"]
    assert (placebo.observed, placebo.pending, placebo.missing) == (3, 1, 2)
    assert placebo.posterior_mean == pytest.approx((10 - 20 + 0 + 0.25 * (10 - 20 + 0 - 30)) / 4)


def test_withdrawals_and_errors_still_count_and_duplicates_do_not(home):
    trial = home.start_trial(design(strata={"sex": ["f", "m"]}))
    arms = run(trial, 4, lambda *_: {"response": 1}, strata={"sex": "f"})
    trial.withdraw("P1", "Moved away")
    trial.mark_in_error("P2", "Not eligible")
    trial.correct_strata("P2", {"sex": "m"}, "Wrong box")
    with pytest.raises(Refused, match="first assignment stands"):
        trial.mark_duplicate("P3", "P4", "Same person")
    trial.mark_duplicate("P4", "P3", "Same person")
    assert (trial.status().participants, total(trial, "observed")) == (3, 3)
    assert [trial.replay(f"P{i}").arm for i in (1, 2, 3, 4)] == arms
    assert (trial.participant("P2").strata, trial.replay("P2").strata) == ({"sex": "m"}, {"sex": "f"})
    run(trial, 1, start=5, strata={"sex": "f"})
    assert_sound(home, trial)


def test_a_posteriors_curve_is_its_density(home):
    trial = home.start_trial(design())
    import_counts(trial, {"A": (1, 1)})
    values, heights = np.array(trial.status(curves=True).curves["A"]).T
    assert heights == pytest.approx(2 * values)  # Beta(2, 1)


def test_a_duplicate_that_was_flagged_by_mistake_counts_again(home):
    trial = home.start_trial(design())
    run(trial, 2, lambda *_: {"response": 1})
    trial.mark_duplicate("P2", "P1", "Same name")
    trial.lift_flag("P2", "duplicate", "They are twins")
    run(trial, 1, start=3)
    assert (trial.status().participants, total(trial, "observed"), trial.participant("P2").flags) == (3, 2, [])
    assert not trial.replay_corrected("P3").corrected.changed
    assert_sound(home, trial)


def test_numeric_codes_refuse_a_stray_number_and_words_serve_in_the_design(home):
    coded = {"codes": {"1": 1, "2": 0, "dead": 0}, "missing": "9", "if_missing": "dead"}
    trial = home.start_trial(design(outcomes={"response": coded}))
    run(trial, 3, lambda number, arm: {"response": [1, 2, 9][number - 1]})
    with pytest.raises(Refused, match="not one of the codes"):
        trial.record_outcomes("P1", {"response": 0}, "A stray zero")
    trial.look("Review")
    assert np.sum(facts(home, trial, "LookTaken")[-1]["tallies"]["response"], (0, 1)).tolist() == [2, 1]
    assert_sound(home, trial)
