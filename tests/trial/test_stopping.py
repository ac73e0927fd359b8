from datetime import timedelta

import pytest
from scipy import integrate, stats

from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.service.nightly import run_nightly
from tests.trials import assert_sound, csv, design, facts, import_counts, run

THREE = ["A", "B", "C"]
DROP = {"when": "best", "below": 0.01, "then": "drop"}
WIN = {"when": "beats_control", "margin": 0, "above": 0.975, "then": "win"}


def start(home, *rules, binding=True, allocation=(), **changes):
    allocation = {"binding": binding, **dict(allocation)}
    return home.start_trial(design(arms=THREE, allocation=allocation, stopping=list(rules), **changes))


def fates(trial):
    return [(verdict.then, verdict.arms, verdict.fate) for verdict in trial.status().verdicts]


def test_a_binding_drop_acts_on_the_very_next_draw(home):
    trial = start(home, DROP)
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    assert [arm.next_weight for arm in trial.status().arms.values()] == [0.5, 0.5, 0]
    run(trial, 1)
    assert trial.replay("P1").weights == {"A": 500_000_000, "B": 500_000_000, "C": 0}
    assert [check["rule"] for check in facts(home, trial, "LookTaken")[0]["checks"]] == [1, 1]
    assert_sound(home, trial)


def test_a_look_that_ends_the_trial_is_stored_though_the_draw_is_refused(any_home):
    trial = start(any_home, DROP)
    import_counts(trial, {"A": (19, 20), "B": (1, 20), "C": (1, 20)})
    with pytest.raises(CannotRandomize, match="not recruiting"):
        run(trial, 1)
    any_home.log(trial.id).drop_cache()
    status = trial.status()
    assert (status.phase, status.participants, status.arms["A"].won) == ("follow-up", 60, True)
    assert_sound(any_home, trial)


def test_the_last_arm_does_not_win_by_a_safety_drop_and_the_control_is_never_dropped(home):
    trial = start(home, {"when": "beats_value", "value": 0.5, "below": 0.05, "then": "drop"}, control="A")
    import_counts(trial, dict.fromkeys(THREE, (1, 20)))
    trial.look("Safety review")
    assert [(arm.open, arm.won) for arm in trial.status().arms.values()] == [(True, False), *[(False, False)] * 2]


def test_several_arms_may_win_at_once_but_none_before_min_observed(home):
    counts = {"A": (1, 30), "B": (25, 30), "C": (9, 9)}
    for least, winners in [(0, ["B", "C"]), (10, ["B"])]:
        trial = start(home, WIN, control="A", id=f"least-{least}", allocation={"min_observed": least})
        import_counts(trial, counts)
        trial.look("Review")
        assert fates(trial) == [("win", winners, "binding")]


def test_a_verdict_that_does_not_bind_waits_for_the_committee(home):
    trial = start(home, DROP, binding=False, allocation={"min_share": 0.1})
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    run(trial, 2)
    assert fates(trial) == [("drop", ["C"], "waiting")]
    assert trial.replay("P2").weights["C"] == 100_000_000
    trial.decide(1, accept=False, reason="Too early")
    with pytest.raises(Conflict, match="overruled"):
        trial.decide(1, accept=True, reason="Second thoughts")
    run(trial, 1, start=3)
    trial.decide(2, accept=True, reason="Agreed")
    run(trial, 1, start=4)
    assert trial.replay("P4").weights["C"] == 0
    assert "overruled" in [headline.kind for headline in assert_sound(home, trial).headlines]


def test_a_rule_with_its_own_looks_runs_when_the_outcomes_arrive_with_that_looks_bound(home):
    rule = {**WIN, "looks": [6, 12], "above": [0.9999, 0.9], "at": "interim"}
    trial = start(home, rule, control="A", allocation={"burn_in": 100})
    trial.import_history(csv(("participant", "site", "arm"), *((i, "main", "AB"[i % 2]) for i in range(14))))
    for i in range(14):
        trial.record_outcomes(str(i), {"response": i % 2})
        assert trial.status().looks == (i >= 5) + (i >= 11)
    assert fates(trial) == [("win", ["B"], "binding")]
    assert_sound(home, trial)


def test_a_late_arm_is_judged_against_concurrent_controls_only(home, clock):
    fixed = {"binding": True, "rule": "fixed", "min_share": None, "burn_in": 200}
    settings = {"control": "A", "stopping": [WIN]}
    trial = home.start_trial(design(allocation=fixed | {"ratio": [1, 1]}, **settings))
    import_counts(trial, {"A": (0, 60), "B": (0, 5)})
    trial.amend(design(arms=THREE, allocation=fixed | {"ratio": [1, 1, 1]}, **settings), reason="A new drug")
    import_counts(trial, {"A": (5, 10), "C": (5, 10)}, prefix="later")
    trial.look("Review")
    assert facts(home, trial, "LookTaken")[0]["checks"][0]["probabilities"][2] == 500_000_000
    assert fates(trial) == []
    # Since C came, B has no outcomes, and A and C have the same. P(B is best) is E[F(x)²] for F the Beta(6, 6).
    spare = integrate.quad(lambda x: stats.beta.cdf(x, 6, 6) ** 2, 0, 1)[0]
    shown = [arm.prob_best for arm in trial.status().arms.values()]
    assert shown == pytest.approx([(1 - spare) / 2, spare, (1 - spare) / 2], abs=1e-8)
    assert_sound(home, trial)


def test_equivalence_without_a_control_stops_with_no_winner(home):
    trial = start(home, {"when": "equivalent", "margin": 0.3, "above": 0.9, "then": "stop"})
    import_counts(trial, dict.fromkeys(THREE, (25, 50)))
    trial.look("Review")
    status = trial.status()
    assert (status.phase, any(arm.won for arm in status.arms.values())) == ("follow-up", False)
    assert_sound(home, trial)


def test_closing_locks_the_data_and_reopening_keeps_both_final_looks(home):
    trial = start(home, {**WIN, "at": "final"}, control="A", outcomes={"response": {"if_missing": 0}})
    import_counts(trial, {"A": (0, 3), "B": (3, 3), "C": (0, 3)})
    trial.import_history(csv(("participant", "site", "arm"), ("late", "main", "A")))
    with pytest.raises(Conflict, match="1 participant"):
        trial.close()
    trial.close("The form is lost")
    assert fates(trial) == [("win", ["B"], "binding")]
    with pytest.raises(Conflict, match="locked"):
        trial.record_outcomes("late", {"response": 1})
    trial.reopen("The form was found")
    assert trial.status().phase == "follow-up"
    trial.record_outcomes("late", {"response": 1})
    trial.close()
    assert [look["tallies"]["response"][0][0] for look in facts(home, trial, "LookTaken")] == [[4, 0], [3, 1]]
    assert (fates(trial), trial.status().arms["B"].won) == ([("win", ["B"], "lapsed")], False)
    assert assert_sound(home, trial).checkpoints == 2


def test_a_waiting_verdict_lapses_when_the_arms_change_or_the_trial_closes(home):
    trial = start(home, DROP, binding=False)
    import_counts(trial, {"A": (2, 20), "B": (18, 20), "C": (2, 20)})
    trial.look("Review")
    trial.amend(close_arms=["B"], reason="Withdrawn from the market")
    with pytest.raises(Conflict, match="lapsed"):
        trial.decide(1, accept=True, reason="Too late")
    interim = start(home, {**WIN, "at": "interim"}, binding=False, control="A", id="interim")
    import_counts(interim, {"A": (2, 20), "B": (18, 20)})
    interim.look("Review")
    interim.close("The funding ran out")
    assert [fate for *_, fate in fates(trial) + fates(interim)] == ["lapsed"] * 3


def test_the_last_arm_does_not_win_while_its_own_drop_is_waiting(home):
    unsafe = {"when": "beats_value", "value": 0.95, "below": 0.5, "then": "drop"}
    trial = start(home, DROP, unsafe, binding=False)
    import_counts(trial, {"A": (2, 20), "B": (15, 20), "C": (2, 20)})
    trial.look("Review")
    for verdict in (1, 2):
        trial.decide(verdict, accept=True, reason="Agreed")
    status = trial.status()
    assert (status.phase, status.arms["B"].open, status.arms["B"].won) == ("follow-up", True, False)
    assert_sound(home, trial)


def test_imported_participants_count_only_for_the_arms_that_they_were_eligible_for(home):
    trial = start(home, WIN, control="A", eligibility=[["A", "B"]])
    rows = [(i, "main", "A", 0, '"A, B"') for i in range(40)]
    trial.import_history(csv(("participant", "site", "arm", "response", "eligible"), *rows))
    import_counts(trial, dict.fromkeys(THREE, (12, 20)))
    trial.look("Review")
    assert facts(home, trial, "LookTaken")[0]["checks"][0]["probabilities"][2] == 500_000_000
    assert_sound(home, trial)


def test_an_assignment_by_hand_is_concurrent_with_the_arms_that_were_open_at_its_time(home, clock):
    trial, outage = home.start_trial(design()), clock()
    clock.advance(days=5)
    trial.amend(design(arms=THREE), reason="A new drug")
    trial.enter_manual("M", "main", "A", randomized_at=outage, reason="Outage")
    trial.look("Review")
    assert facts(home, trial, "LookTaken")[0]["groups"] == [["A", "B"]]
    with pytest.raises(Refused, match="before the trial started"):
        trial.enter_manual("N", "main", "A", randomized_at=outage - timedelta(days=9), reason="Outage")
    assert_sound(home, trial)


@pytest.mark.parametrize("act", [lambda home, trial: trial.close(), lambda home, trial: run_nightly(home, force=True)])
def test_an_analysis_that_fell_due_is_taken_without_a_daemon(home, clock, act):
    rule = {**WIN, "looks": [20], "at": "interim"}
    trial = start(home, rule, control="A", outcomes={"response": {"follow_up_days": 10}})
    rows = [(i, "main", "AB"[i % 2], i % 2, clock().isoformat()) for i in range(20)]
    trial.import_history(csv(("participant", "site", "arm", "response", "randomized_at"), *rows))
    clock.advance(days=10)
    act(home, trial)
    assert fates(trial) == [("win", ["B"], "binding")]
    assert_sound(home, trial)


def test_an_amendment_that_could_never_act_is_refused(home):
    trial = start(home, WIN, control="A")
    import_counts(trial, {"A": (2, 20), "B": (18, 20)})
    trial.look("Review")
    settings = {"control": "A", "allocation": {"binding": True}}
    with pytest.raises(Conflict, match="could never be drawn"):
        trial.amend(design(arms=[*THREE, "D"], stopping=[WIN], **settings), reason="A new arm")
    with pytest.raises(Conflict, match="would never run"):
        trial.amend(design(arms=THREE, stopping=[{**WIN, "looks": [30], "at": "interim"}], **settings), reason="A look")


def test_a_rule_shows_no_probability_for_an_arm_that_was_dropped_before_it_ran(home):
    trial = start(home, DROP, {"when": "beats_value", "value": 0.5, "below": 0.001, "then": "drop"})
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (7, 20)})
    trial.look("Review")
    assert fates(trial) == [("drop", ["C"], "binding")]
    first, second = (history.looks[0].probabilities for history in trial.rule_history())
    assert (first["A"], first["B"]) == (0.5, 0.5)
    assert 0 < first["C"] < 0.01
    assert second == pytest.approx(dict.fromkeys("AB", stats.beta(16, 6).sf(0.5)))
