from datetime import timedelta

import pytest

from tests.trials import assert_sound, design, facts, refusal, run

YEAR = timedelta(days=365)


@pytest.fixture
def trial(home):
    return home.start_trial(design(masking="pharmacist", outcomes={"response": {"follow_up_days": 28}}))


def counted(trial):
    return sum(arm.observed for arm in trial.status().arms.values())


def test_a_clock_behind_the_log_refuses_all_but_what_safety_needs(home, clock, trial):
    first = trial.randomize("P1", "main")
    clock.advance(minutes=-5)
    trial.randomize("P2", "main")
    clock.advance(seconds=-1)
    assert refusal(trial.randomize, "P3", "main")[0] == "clock_behind"
    assert refusal(trial.record_outcomes, "P1", {"response": 1})[0] == "clock_behind"
    assert trial.randomize("P1", "main") == first
    assert trial.unblind("P1", "Collapse").arm in "AB"
    trial.pause("The clock is wrong")
    assert refusal(trial.resume, "It is still wrong")[0] == "clock_behind"
    clock.advance(minutes=6)
    trial.resume("It is right now")
    assert assert_sound(home, trial).decisions == 2


def test_correcting_misdated_events_restarts_the_trial_with_their_true_follow_up(home, clock, trial):
    run(trial, 1, lambda *_: {"response": 1})
    clock.advance(days=1)
    true_time = clock()
    clock.now += YEAR
    trial.randomize("P2", "main")
    clock.advance(hours=1)
    trial.record_outcomes("P2", {"response": 0})
    clock.now -= YEAR
    assert refusal(trial.randomize, "P3", "main")[0] == "clock_behind"

    trial.correct_times(true_time, "The clock was a year ahead")
    assert trial.participant("P2").randomized_at == true_time
    trial.randomize("P3", "main")
    assert trial.replay("P3").weights == {"A": 500_000_000, "B": 500_000_000}
    clock.advance(days=27)
    assert counted(trial) == 1
    clock.advance(days=1)
    assert counted(trial) == 2
    assert assert_sound(home, trial).headlines


def test_a_correction_must_leave_the_events_between_the_one_before_them_and_now(home, clock, trial):
    start = clock()
    assert refusal(trial.correct_times, start, "Nothing is wrong")[1] == "first"
    clock.now += YEAR
    trial.add_site("york")
    clock.advance(days=2)
    trial.add_site("leeds")
    clock.now = start + timedelta(days=1)
    for at in (start - timedelta(hours=1), start, start.replace(tzinfo=None)):
        assert refusal(trial.correct_times, at, "Wrong year")[1] == "at"
    assert refusal(trial.correct_times, start, "Wrong year", first=2, last=9)[1] == "last"
    trial.correct_times(start, "Wrong year", first=2, last=2)
    assert trial.correct_times(start, "Wrong year", first=2, last=2).changes == {}
    assert refusal(trial.add_site, "hull")[0] == "clock_behind"
    trial.correct_times(clock(), "And wrong day")
    trial.add_site("hull")
    assert [(fact["first"], fact["last"]) for fact in facts(home, trial, "TimesCorrected")] == [(2, 2), (3, 3)]
    assert_sound(home, trial)


def test_a_verdict_that_a_wrong_clock_brought_about_is_void(home, clock):
    rule = {"when": "beats_value", "value": 0.5, "below": 0.05, "then": "stop", "needs": "any", "at": "interim"}
    changes = {"allocation": {"binding": True}, "outcomes": {"response": {"follow_up_days": 90}}}
    trial = home.start_trial(design(stopping=[rule], **changes))
    run(trial, 20, lambda *_: {"response": 0})
    true_time = clock()
    clock.now += YEAR
    trial.look("Under the wrong year")
    assert trial.overview().phase == "follow-up"
    clock.now = true_time
    trial.correct_times(true_time, "The clock was a year ahead")
    run(trial, 1, start=21)
    assert (trial.overview().phase, counted(trial)) == ("recruiting", 0)
    assert_sound(home, trial)


def test_a_trial_that_was_closed_under_a_wrong_clock_is_reopened_to_correct_it(home, clock, trial):
    run(trial, 1, lambda *_: {"response": 1})
    true_time = clock()
    clock.now += YEAR
    trial.close()
    clock.now = true_time
    assert refusal(trial.correct_times, true_time, "Wrong year")[0] == "closed"
    trial.reopen("Wrong year")
    trial.correct_times(true_time, "Wrong year")
    assert refusal(trial.close)[0] == "reason_needed"
    assert_sound(home, trial)


def test_an_assignment_by_hand_cannot_be_in_the_future(clock, trial):
    ahead = clock() + timedelta(hours=20)
    found = refusal(trial.enter_manual, "N", "main", "A", randomized_at=ahead, reason="Outage")
    assert found == ("future", "randomized_at")
