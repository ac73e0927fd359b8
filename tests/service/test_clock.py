"""A clock that jumps does no lasting harm."""

import time
from datetime import timedelta
from itertools import pairwise

import pytest

import equipoise
from equipoise.errors import Conflict, Forbidden, Refused, Unavailable
from equipoise.service import upkeep
from equipoise.service.nightly import run_nightly
from equipoise.service.nightly.runs import last_clean_at
from equipoise.service.permissions import Caller, Grant
from tests.trials import design, run

YEAR = 365 * 86_400


@pytest.mark.parametrize("jump", [YEAR, -3600])
def test_a_running_process_stores_only_unblindings_while_the_clock_is_off(tmp_path, monkeypatch, jump):
    alerts, true_time = [], time.time
    monkeypatch.setattr(upkeep, "send_directly", lambda folder, alert, now: alerts.append(alert.kind))
    with equipoise.open_home(tmp_path) as home:
        trial = home.start_trial(design(masking="pharmacist"))
        first = trial.randomize("P1", "main")
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: true_time() + jump)
            for refused in (
                lambda: trial.randomize("P2", "main"),
                lambda: trial.record_outcomes("P1", {"response": 1}),
                home.check_writable,
            ):
                with pytest.raises(Unavailable, match="clock has jumped"):
                    refused()
            assert trial.randomize("P1", "main") == first
            assert trial.unblind("P1", "Anaphylaxis").logged
            upkeep.run_upkeep(home)
            upkeep.run_upkeep(home)
        trial.randomize("P2", "main")
        assert alerts == ["clock"]
        assert all(abs(event.at - first.randomized_at) < timedelta(minutes=10) for event in trial.events().events)


def test_a_process_that_starts_a_year_ahead_warns_at_its_first_check(tmp_path, monkeypatch):
    true_time = time.time
    for ahead, kinds in [(0, []), (3 * 86_400, []), (YEAR, ["clock-gap"])]:
        monkeypatch.setattr(time, "time", lambda ahead=ahead: true_time() + ahead)
        with equipoise.open_home(tmp_path) as home:
            assert [notice.kind for notice in run_nightly(home).summary.notices] == kinds


def test_a_small_step_of_the_clock_is_followed(tmp_path, monkeypatch):
    true_time = time.time
    with equipoise.open_home(tmp_path) as home:
        trial = home.start_trial(design())
        monkeypatch.setattr(time, "time", lambda: true_time() + 200)
        assert trial.randomize("P1", "main").randomized_at.timestamp() > true_time() + 100


def test_a_day_under_a_clock_that_is_ahead_costs_no_nightly_check(home, clock):
    start, ran = clock.now, []
    for hour in range(0, 120, 2):
        clock.now = start + timedelta(hours=hour, days=24 <= hour < 48)
        ran += [hour] if run_nightly(home) else []
        assert last_clean_at(home) <= clock.now
    assert max(later - earlier for earlier, later in pairwise([*ran, 120])) <= 24


def test_a_node_whose_clock_is_seconds_behind_does_not_run_yesterdays_check_again(home, clock):
    clock.now = clock.now.replace(hour=2, minute=30)
    assert run_nightly(home)
    clock.advance(seconds=-3)
    assert run_nightly(home) is None


def test_the_statistician_signs_to_correct_events_that_are_dated_in_the_future(home, clock):
    trial, true_time = home.start_trial(design()), clock.now
    clock.advance(days=365)
    run(trial, 1)
    clock.now = true_time + timedelta(hours=1)
    with pytest.raises(Conflict, match="before the trial's latest event"):
        run(trial, 1, start=2)
    assert "misdated" in [notice.kind for notice in home.nightly().summary.notices]
    assert trial.status().halted.startswith("Event 2 is dated 2028-01-04 09:00 UTC")
    assert "dated in the future" in trial.progress().halted
    with pytest.raises(Refused, match="no later than 2027-01-04 10:00 UTC"):
        trial.correct_times(true_time + timedelta(days=1), "The year was wrong")
    statistician = Caller("statistician", "http", (Grant("statistician", trial.id),))
    with pytest.raises(Forbidden, match="signed"):
        home.trial(trial.id, statistician).correct_times(true_time, "The year was wrong")
    home.trial(trial.id, statistician.signing("A Statistician")).correct_times(true_time, "The year was wrong")
    run(trial, 1, start=2)
    assert trial.participant("P1").randomized_at == true_time
    assert (trial.audit().findings, trial.status().halted, trial.progress().halted) == ([], None, None)
