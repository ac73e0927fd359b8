"""A doctor gets the arm whenever the participant's own event can be read, and the unblinding is logged once."""

import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import equipoise
from equipoise.errors import Conflict, Forbidden, NotFound, Unavailable
from equipoise.service.operations import unblinding
from equipoise.service.permissions import Caller, Grant
from equipoise.service.store import trial_log
from equipoise.service.upkeep import run_upkeep
from tests.service.test_faults import no_room_past
from tests.trials import assert_sound, behind_the_guards, design, facts, run

DOCTOR = Caller("doctor", "http", (Grant("site", "thompson", ("main",)),), signer="A Doctor")
ELSEWHERE = Caller("other", "http", (Grant("site", "thompson", ("york",)),), signer="Another Doctor")


@pytest.fixture
def direct_alerts(monkeypatch):
    sent = []
    monkeypatch.setattr(unblinding, "send_directly", lambda folder, alert, now: sent.append(alert))
    return sent


def started(home):
    """Returns the trial in a doctor's hands, and P1's arm as it is stored."""
    trial = home.start_trial(design(masking="pharmacist", sites=["main", "york"]))
    run(trial, 2)
    return home.trial(trial.id, DOCTOR), facts(home, trial, "ParticipantRandomized")[0]["arm"]


@contextmanager
def held_by_another_thread(hold):
    held, done = threading.Event(), threading.Event()

    def wait():
        with hold():
            held.set()
            done.wait(60)

    thread = threading.Thread(target=wait)
    thread.start()
    assert held.wait(60)
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("lock", ["database", "cache"])
def test_a_busy_trial_answers_at_once_and_logs_the_unblinding_afterwards(any_home, clock, direct_alerts, lock):
    trial, arm = started(any_home)
    log, answered_at = any_home.log(trial.id), clock.now
    with held_by_another_thread(log.current if lock == "cache" else lambda: any_home.ledger.writing(log.stream)):
        answer = trial.unblind("P1", "Anaphylaxis")
        with pytest.raises(Forbidden):
            any_home.trial(trial.id, Caller("doctor", "http", DOCTOR.grants)).unblind("P1", "Not signed")
    assert (answer.arm, answer.logged, answer.receipt) == (arm, False, None)
    assert [(alert.kind, alert.site) for alert in direct_alerts] == [("unblinding", "main")]
    assert facts(any_home, trial, "ParticipantUnblinded") == []

    clock.advance(minutes=5)
    with equipoise.open_home(any_home.path, database_url=any_home.ledger.url, clock=clock) as another_process:
        run_upkeep(another_process)
    run_upkeep(any_home)
    [event] = any_home.trial(trial.id).events(type="ParticipantUnblinded").events
    assert (event.actor.signature.name, event.data["reason"], event.at) == ("A Doctor", "Anaphylaxis", clock.now)
    assert event.data["answered_at"] == answered_at.isoformat().replace("+00:00", "Z")
    assert log.late_unblindings.waiting() == []
    assert_sound(any_home, any_home.trial(trial.id))


def test_a_full_disk_answers_and_the_next_write_logs_it(home, direct_alerts):
    trial, arm = started(home)
    with no_room_past(0):
        answer = trial.unblind("P1", "Anaphylaxis")
        with pytest.raises(Unavailable):
            home.check_writable()
    assert (answer.arm, answer.warning, len(direct_alerts)) == (arm, unblinding.NOT_SAVED, 1)
    trial.record_outcomes("P2", {"response": 1})
    assert [fact["participant"] for fact in facts(home, trial, "ParticipantUnblinded")] == ["P1"]


def test_a_key_that_was_used_before_cannot_keep_a_late_unblinding_out_of_the_log(home, direct_alerts):
    trial, _ = started(home)
    home.trial(trial.id, DOCTOR.keyed("k", b"outcome")).record_outcomes("P2", {"response": 1})
    resent = home.trial(trial.id, DOCTOR.keyed("k", b"unblind"))
    with pytest.raises(Conflict, match="another request"):
        resent.unblind("P1", "Anaphylaxis")
    with closing(sqlite3.connect(home.path / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert not resent.unblind("P1", "Anaphylaxis").logged
    run_upkeep(home)
    assert len(facts(home, trial, "ParticipantUnblinded")) == 1


def test_a_damaged_note_of_the_head_stops_other_writes_but_not_an_unblinding(home):
    trial, arm = started(home)
    (home.path / "heads" / trial.id).write_text("0 2 3f")
    answer = trial.unblind("P1", "Anaphylaxis")
    assert (answer.arm, answer.logged, answer.warning) == (arm, True, None)
    for refused in (home.check_writable, lambda: trial.randomize("P3", "main")):
        with pytest.raises(Unavailable, match="heads/thompson"):
            refused()


def test_a_long_log_is_not_loaded_first_and_closing_the_home_logs_the_unblinding(home, direct_alerts, monkeypatch):
    trial, arm = started(home)
    monkeypatch.setattr(trial_log, "MOST_EVENTS_TO_LOAD_IN_AN_EMERGENCY", 1)
    with equipoise.open_home(home.path, clock=home.clock) as cold:
        assert cold.trial(trial.id, DOCTOR).unblind("P1", "Anaphylaxis").arm == arm
        with cold.log(trial.id).cached() as cache:
            assert cache is None
        with pytest.raises(NotFound):
            cold.trial(trial.id, ELSEWHERE).unblind("P1", "Curious")
    assert len(facts(home, trial, "ParticipantUnblinded")) == 1


@pytest.mark.parametrize(
    ("seq", "change", "warning"),
    [
        ("1", "''", "log was damaged"),
        ("(SELECT max(seq) FROM events WHERE stream = 'trial/thompson')", "body || ' '", "log was damaged"),
        ("(SELECT min(seq) FROM events WHERE body LIKE '%\"P1\"%')", "body || ' '", "the arm may be wrong"),
    ],
)
def test_an_arm_from_a_damaged_log_comes_with_a_warning(home, direct_alerts, seq, change, warning):
    trial, arm = started(home)
    statement = f"UPDATE events SET body = {change} WHERE stream = 'trial/thompson' AND seq = {seq}"
    behind_the_guards(home.path / "ledger.db", statement)
    home.log(trial.id).drop_cache()
    answer = trial.unblind("P1", "Anaphylaxis")
    assert (answer.arm, warning in answer.warning) == (arm, True)
    if seq != "1":
        assert warning in home.trial(trial.id).look_up("P1").warning


def test_a_damaged_access_log_casts_no_doubt_on_an_arm(home):
    trial, _ = started(home)
    for _ in range(6):
        home.trial(trial.id).status()
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ' ' WHERE stream = 'access/thompson'")
    assert "halted" in [notice.kind for notice in home.nightly().summary.notices]
    assert trial.unblind("P1", "Anaphylaxis").warning is None


def test_a_safety_report_leaves_no_trace_that_a_blinded_role_can_see(home):
    trial, arm = started(home)
    before = trial.participant("P1"), home.ledger.head("trial/thompson")
    reporter = Caller("safety", "http", (Grant("safety", trial.id),))
    for caller in (reporter, DOCTOR):
        with pytest.raises(Forbidden):
            home.trial(trial.id, caller).unblind_for_safety("P1", "SUSAR")
    signed = home.trial(trial.id, reporter.signing("A Reporter").keyed("form", b""))
    assert not signed.already_sent()
    assert (signed.unblind_for_safety("P1", "SUSAR").arm, signed.already_sent()) == (arm, True)
    assert (trial.participant("P1"), home.ledger.head("trial/thompson")) == before
    [(_, body, _)] = home.ledger.read("access/thompson")
    assert all(text in body for text in ("A Reporter", "SUSAR", "P1"))


def test_a_site_gets_its_own_arms_only_once_the_trial_is_closed(home):
    trial, arm = started(home)
    home.trial(trial.id).randomize("Y1", "york")
    with pytest.raises(Conflict, match="closed"):
        trial.site_arms("main")
    home.trial(trial.id).close("Time is up")
    listed = trial.site_arms("main")
    assert ([row.participant for row in listed], listed[0].arm) == (["P1", "P2"], arm)
    with pytest.raises(Forbidden):
        trial.site_arms("york")
    assert len(list(home.ledger.read("access/thompson"))) == 1
