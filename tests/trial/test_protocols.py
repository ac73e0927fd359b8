"""The rules of real protocols, in live trials."""

import tomllib

import pytest
from pytest import approx

from equipoise.errors import CannotRandomize, Conflict
from tests.trials import csv, design, facts, import_counts, run

THREE = ["A", "B", "C"]
BETTER = {"when": "beats_control", "margin": 0, "above": 0.975}
DROP = {"when": "best", "below": 0.01, "then": "drop"}
BLOCKS = {"rule": "blocks", "ratio": [1, 1], "block_sizes": [2], "min_share": None, "burn_in": None}


def start(home, *rules, arms=THREE, allocation=(), **changes):
    allocation = ({"binding": True} if rules else {}) | dict(allocation)
    return home.start_trial(design(arms=arms, allocation=allocation, stopping=list(rules), **changes))


def fates(trial):
    return [(verdict.then, verdict.arms, verdict.fate) for verdict in trial.status().verdicts]


def assert_clean(trial):
    assert trial.audit().findings == []


def test_arrest_gives_its_verdict_at_participant_30(home):
    settings = {"burn_in": 30, "update_every": 30, "block_sizes": [2], "binding": False}
    trial = start(home, {"when": "best", "above": 0.986, "then": "win"}, arms=["ACLS", "ECMO"], allocation=settings)
    seen = {"ACLS": 0, "ECMO": 0}
    for number in range(1, 31):
        assert fates(trial) == []
        arm = trial.randomize(f"P{number}", "main").arm
        seen[arm] += 1
        if (arm, seen[arm]) == ("ECMO", 15):
            trial.declare_missing(f"P{number}", ["response"], "Withdrew consent")
        else:
            trial.record_outcomes(f"P{number}", {"response": int(seen[arm] <= {"ACLS": 1, "ECMO": 6}[arm])})
    status = trial.status()
    assert (status.participants, fates(trial)) == (30, [("win", ["ECMO"], "waiting")])
    assert status.verdicts[0].probabilities["ECMO"] == approx(0.98613, abs=5e-6)
    assert_clean(trial)


def test_esetts_final_counts(home):
    rules = {"when": "best", "above": 0.975, "then": "win"}, {"when": "worst", "above": 0.975, "then": "drop"}
    trial = start(home, *rules, max_participants=720)
    import_counts(trial, {"A": (68, 145), "B": (53, 118), "C": (56, 121)})
    best, worst = ([*rule.probabilities.values()] for rule in trial.status().rules)
    assert best == approx([0.4078, 0.2398, 0.3524], abs=5e-5)
    assert worst == approx([0.2437, 0.4480, 0.3083], abs=5e-5)


@pytest.mark.parametrize(("horizon", "responders", "expected"), [("max", 17, 0.44347), ("now", 21, 0.72542)])
def test_a_predicted_win_splits_the_rest_by_the_weights_or_waits_for_the_pending(home, horizon, responders, expected):
    futile = {"when": "predicted_win", "horizon": horizon, "below": 0.05, "then": "stop"}
    final = BETTER | {"then": "win", "at": "final"}
    trial = start(home, futile, final, arms=["A", "B"], control="A", allocation=BLOCKS)
    import_counts(trial, {"A": (12, 40), "B": (responders, 40)})
    run(trial, 30)
    assert trial.status().rules[0].probabilities == {"B": approx(expected, abs=0.005)}
    assert_clean(trial)


def test_a_stop_for_expected_success_leaves_the_win_to_the_final_look(home):
    expected = {"when": "predicted_win", "horizon": "now", "above": 0.9, "then": "stop"}
    trial = start(home, expected, BETTER | {"then": "win", "at": "final"}, arms=["A", "B"], control="A")
    import_counts(trial, {"A": (5, 40), "B": (30, 40)})
    assert (trial.status().phase, trial.status().arms["B"].won) == ("follow-up", False)
    trial.close()
    assert fates(trial) == [("stop", ["B"], "binding"), ("win", ["B"], "binding")]
    trial.reopen("A late correction")
    assert (trial.status().phase, trial.status().arms["B"].won) == ("follow-up", False)
    assert_clean(trial)


def test_the_trial_goes_on_after_an_arm_graduates(home):
    trial = start(home, BETTER | {"then": "graduate"}, control="A")
    import_counts(trial, {"A": (8, 20), "B": (19, 20), "C": (8, 20)})
    assert "B" not in run(trial, 6)
    assert [(arm.open, arm.won) for arm in trial.status().arms.values()] == [
        (True, False),
        (False, True),
        (True, False),
    ]
    assert_clean(trial)


def test_a_promoted_arm_takes_the_controls_share_and_cannot_be_closed(home):
    trial = start(
        home, BETTER | {"then": "promote"}, arms=[*THREE, "D"], control="A", allocation={"control_share": 0.4}
    )
    import_counts(trial, {"A": (5, 20), "B": (14, 20), "C": (12, 20), "D": (12, 20)})
    run(trial, 1)
    assert [*trial.replay("P1").weights.values()] == [0, 400_000_000, 300_000_000, 300_000_000]
    assert trial.status().control == "B"
    with pytest.raises(Exception, match="control cannot be closed"):
        trial.amend(close_arms=["B"], reason="A mistake")
    assert_clean(trial)


def test_a_binding_verdict_waits_while_only_the_early_outcomes_are_in(home):
    trial = start(home, DROP, allocation={"burn_in": 80})
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    run(trial, 16)
    trial.look("60 of 76 are reported")
    assert fates(trial) == [("drop", ["C"], "waiting")]
    assert "Too few" in trial.status().verdicts[0].why_waiting
    trial.declare_missing("P1", ["response"], "Moved away")
    trial.look("61 of 76 are reported")
    assert fates(trial) == [("drop", ["C"], "lapsed"), ("drop", ["C"], "binding")]
    assert_clean(trial)


def test_a_waiting_verdict_can_hold_its_arm_or_the_whole_trial(home):
    hold = {"binding": False, "while_waiting": "hold", "update_every": 100, "min_share": 0.3}
    trial = start(home, DROP, allocation=hold)
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    run(trial, 1)
    trial.decide(1, accept=False, reason="Too early")
    run(trial, 1, start=2)
    assert [trial.replay(name).weights["C"] for name in ("P1", "P2")] == [0, 300_000_000]

    ending = start(home, BETTER | {"then": "win"}, control="A", allocation=hold, id="ending")
    import_counts(ending, {"A": (2, 20), "B": (18, 20), "C": (2, 20)})
    with pytest.raises(CannotRandomize, match="on hold"):
        run(ending, 1)
    assert ending.status().next_method == "hold"
    ending.decide(1, accept=False, reason="Go on")
    run(ending, 1)
    assert_clean(trial), assert_clean(ending)


def test_an_assignment_by_hand_is_not_concurrent_with_an_arm_that_was_held(home, clock):
    trial = start(home, DROP, allocation={"binding": False, "while_waiting": "hold", "update_every": 100})
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    trial.look("Review")
    clock.advance(days=1)
    outage = clock()
    clock.advance(days=1)
    trial.decide(1, accept=False, reason="Too early")
    trial.enter_manual("M", "main", "A", randomized_at=outage, reason="Outage")
    trial.look("Review")
    assert ["A", "B"] in facts(home, trial, "LookTaken")[-1]["groups"]
    assert_clean(trial)


def test_an_arm_closes_when_it_is_full_and_is_still_judged(home):
    trial = start(
        home, BETTER | {"then": "win", "at": "final"}, control="A", allocation={"max_per_arm": {"B": 6, "C": 9}}
    )
    arms = []
    with pytest.raises(CannotRandomize, match="not recruiting"):
        for number in range(1, 200):
            arms += run(trial, 1, start=number)
    assert (arms.count("B"), arms.count("C")) == (6, 9)
    for number, arm in enumerate(arms, 1):
        trial.record_outcomes(f"P{number}", {"response": int(arm == "B")})
    trial.close()
    assert trial.status().rules[0].probabilities["B"] > 0.5
    assert_clean(trial)


def test_looks_by_the_calendar_are_taken_with_nobody_randomized(home, clock):
    trial = start(home, allocation={"update_every": None, "update_every_days": 30, "burn_in": 2})
    run(trial, 5)
    for days, looks in [(29, 1), (1, 2), (75, 3), (14, 3), (1, 4)]:
        clock.advance(days=days)
        home.log(trial.id).take_due_looks()
        assert len(facts(home, trial, "LookTaken")) == looks
    assert_clean(trial)


def test_looks_at_listed_sizes(home):
    trial = start(home, allocation={"update_every": None, "update_at": [3, 4, 9], "burn_in": 2})
    run(trial, 12)
    known = [trial.replay(f"P{number}").known for number in range(1, 13)]
    assert [each and each.participants for each in known] == [None] * 3 + [3] + [4] * 5 + [9] * 3


def test_a_rule_can_count_those_who_are_followed(home):
    rules = [DROP | {"looks": [3], "count": "followed"}, DROP | {"looks": [3]}]
    trial = start(home, *rules, allocation={"burn_in": 50})
    run(trial, 4)
    trial.declare_missing("P1", ["response"], "Moved away")
    for name in ("P2", "P3", "P4"):
        trial.record_outcomes(name, {"response": 1})
    assert [[check["rule"] for check in look["checks"]] for look in facts(home, trial, "LookTaken")] == [[1], [2]]


def test_verdicts_that_closing_lapsed_wait_again_after_reopening(home):
    trial = start(home, DROP | {"at": "interim"}, allocation={"binding": False})
    import_counts(trial, {"A": (15, 20), "B": (15, 20), "C": (1, 20)})
    assert [verdict.id for verdict in trial.preview_close().lapses] == [1]
    trial.close("Out of funds")
    assert fates(trial) == [("drop", ["C"], "lapsed")]
    trial.reopen("Funded again")
    assert fates(trial) == [("drop", ["C"], "waiting")]
    assert_clean(trial)


def test_the_final_look_shows_an_overdue_outcome_as_missing_and_counts_its_substitute(home):
    trial = start(home, arms=["A", "B"], outcomes={"response": {"if_missing": 0}}, allocation={"burn_in": 4})
    trial.import_history(csv(("participant", "site", "arm", "response"), ("1", "main", "A", 1), ("2", "main", "A", "")))
    trial.close("One is lost")
    for status in (trial.status(), trial.status(as_of=trial.status().last_look)):
        arm = status.arms["A"]
        assert (arm.observed, arm.missing, arm.pending, arm.next_weight) == (2, 1, 0, None)
        assert arm.prob_best == approx(0.5)


def test_a_late_arm_needs_a_model_with_time_and_the_refusal_gives_its_lines(home):
    trial = start(home, arms=["A", "B"])
    run(trial, 2)
    with pytest.raises(Conflict) as refused:
        trial.amend(design(arms=THREE), reason="A new drug")
    model = tomllib.loads("\n".join(refused.value.problems))["outcomes"]["response"]
    trial.amend(design(arms=THREE, outcomes={"response": model | {"prior": None}}), reason="A new drug")
    run(trial, 1, start=3)
    assert [*trial.replay("P3").probabilities] == THREE
    assert_clean(trial)


def test_a_new_arm_restarts_a_platform_that_has_only_its_control_left(home):
    def platform(arms):
        blocks = BLOCKS | {"ratio": [1] * len(arms), "block_sizes": [len(arms)], "binding": True}
        return design(arms=arms, control="A", allocation=blocks, stopping=[BETTER | {"then": "graduate"}])

    trial = home.start_trial(platform(["A", "B"]))
    import_counts(trial, {"A": (2, 20), "B": (18, 20)})
    assert trial.status().phase == "follow-up"
    trial.amend(platform(THREE), reason="The next drug")
    assert sorted(run(trial, 4)) == ["A", "A", "C", "C"]
    assert_clean(trial)


def test_later_controls_cannot_change_the_prediction_for_an_arm_that_is_full(home):
    futile = {"when": "predicted_win", "horizon": "max", "below": 0.05, "then": "drop"}
    allocation = {"max_per_arm": {"B": 40}, "burn_in": 200}
    trial = start(home, futile, BETTER | {"then": "win", "at": "final"}, control="A", allocation=allocation)
    import_counts(trial, {"A": (12, 40), "C": (12, 40), "B": (19, 40)})
    predicted, now = (rule.probabilities for rule in trial.status().rules)
    assert 0.9 < now["B"] < 0.975
    assert (predicted["B"], predicted["C"] > 0.01) == (0, True)


def test_a_rules_history_has_each_look_and_only_the_arms_that_it_judged(home):
    rule = {"when": "beats_value", "value": 0.5, "looks": [3, 6], "below": [0.1, 0.2], "then": "drop"}
    trial = start(home, rule, control="A", allocation={"burn_in": 50})
    import_counts(trial, {"A": (0, 1), "B": (1, 1), "C": (0, 1)})
    import_counts(trial, {"A": (0, 1), "B": (1, 1), "C": (0, 1)}, prefix="later")
    [history] = trial.rule_history()
    assert [(look.bound, look.probabilities) for look in history.looks] == [
        (0.1, {"B": 0.75, "C": 0.25}),
        (0.2, {"B": 0.875, "C": 0.125}),
    ]


@pytest.mark.parametrize("decided", [True, False], ids=["closed", "held"])
def test_an_arm_that_left_one_subgroup_is_not_compared_with_its_later_controls(home, decided):
    model = {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}, "adjust": {"sex": 1}}
    outcome = {"prior": None, "model": model | {"subgroups": {"by": "sex", "sd": 2}}}
    rule = {"rule": "blocks", "ratio": [1, 1, 1], "block_sizes": [3], "binding": False, "while_waiting": "hold"}
    rule |= dict.fromkeys(["burn_in", "update_every", "min_share"])
    drop = {"when": "beats_control", "margin": 0, "below": 0.02, "looks": [36], "then": "drop", "at": "interim"}
    changes = {"strata": {"sex": ["f", "m"]}, "outcomes": {"response": outcome}, "stopping": [drop]}
    trial = home.start_trial(design(arms=list("ABC"), control="A", allocation=rule, **changes))
    run(trial, 18, lambda *_: {"response": 1}, strata={"sex": "m"})
    run(trial, 18, lambda _, arm: {"response": int(arm != "C")}, start=19, strata={"sex": "f"})
    assert [(each.arms, each.subgroup) for each in trial.status().verdicts] == [(["C"], "f")]
    if decided:
        trial.decide(1, accept=True, reason="Harm")
    run(trial, 12, lambda *_: {"response": 0}, start=37, strata={"sex": "f"})
    (found,) = (each for each in trial.status().contrasts if (each.arm, each.subgroup) == ("C", "f"))
    assert (found.outcomes, found.concurrent_only) == (12, True)
