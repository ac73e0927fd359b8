"""A doctor gets the arm whenever the participant's own event can be read, and the unblinding is logged once."""

import errno
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import text

import equipoise
from equipoise.errors import Conflict, Forbidden, NotFound, Unavailable
from equipoise.files import write_whole
from equipoise.ledger.store import Ledger
from equipoise.service.operations import unblinding
from equipoise.service.permissions import Caller, Grant
from equipoise.service.store import late_records, trial_log
from equipoise.service.store.assignment_search import assignment_of
from equipoise.service.upkeep import run_upkeep
from tests.daemon.serving import eventually
from tests.service.test_faults import no_room_past
from tests.trials import assert_sound, behind_the_guards, csv, design, facts, refusal, run

DOCTOR = Caller("doctor", "http", (Grant("site", "thompson", ("main",)),), signer="A Doctor")
ELSEWHERE = Caller("other", "http", (Grant("site", "thompson", ("york",)),), signer="Another Doctor")


@pytest.fixture
def direct_alerts(monkeypatch):
    sent = []
    monkeypatch.setattr(
        "equipoise.service.alerts.delivery.send_directly", lambda folder, alert, now: sent.append(alert)
    )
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


@pytest.fixture
def without_the_state(monkeypatch, direct_alerts):
    """Returns a function that leaves a home like one that has just opened a long log."""

    def unload(home):
        monkeypatch.setattr(trial_log, "MOST_EVENTS_TO_LOAD_IN_AN_EMERGENCY", 0)
        home.log("thompson").drop_cache()

    return unload


def test_any_spelling_or_kit_code_finds_the_arm_without_the_state(any_home, without_the_state):
    trial = any_home.start_trial(design(masking="kit", sites=["main", "york"]))
    history = [
        ("AB-0012", "main", "A", "K 7_1"),
        ("\N{CYRILLIC CAPITAL LETTER ER}-\N{ARABIC-INDIC DIGIT FIVE}", "main", "B", "K8"),
        ("K8", "main", "A", "K9"),
        ("50%", "main", "B", "K10"),
        ("Y1", "york", "B", "K11"),
    ]
    trial.import_history(csv(("participant", "site", "arm", "kit"), *history))
    trial.import_kits(csv(("code", "arm", "site"), *((f"N{i}", "AB"[i % 2], "main") for i in range(10))))
    replacement, drawn = trial.replace_kit("50%", "Dropped").kit, trial.randomize("Smith", "main").kit
    expected = {
        " ab 0012": ("AB-0012", "A"),
        "k-7-1": ("AB-0012", "A"),
        "p5": (history[1][0], "B"),
        "k8": ("K8", "A"),
        replacement.lower(): ("50%", "B"),
        "SMITH": ("Smith", "AB"[int(drawn[1:]) % 2]),
        drawn: ("Smith", "AB"[int(drawn[1:]) % 2]),
    }
    doctor = any_home.trial(trial.id, DOCTOR)

    def answers():
        found = {text: doctor.find_for_unblinding(text) for text in expected}
        refused = [refusal(doctor.unblind, text, "Collapse")[0] for text in ("AB-12", "Y1", "Y01", "K11", "5_%", "")]
        return found, refused

    with_the_state = answers()
    assert with_the_state[1] == ["inexact_id", *["not_found"] * 5]
    without_the_state(any_home)
    assert answers() == with_the_state
    unblinded = {text: doctor.unblind(text, "Collapse") for text in expected}
    assert {text: (answer.participant, answer.arm) for text, answer in unblinded.items()} == expected
    assert [text for text, answer in unblinded.items() if "also the kit of" in answer.warning] == ["k8"]
    with any_home.log(trial.id).cached() as cache:
        assert cache is None


def test_without_the_state_a_halt_still_gives_a_warning_until_it_is_lifted(home, without_the_state):
    doctor, arm = started(home)
    behind_the_guards(home.path / "ledger.db", """DELETE FROM events WHERE body LIKE '%"P2"%'""")
    home.log(doctor.id).check()
    without_the_state(home)
    answer = doctor.unblind("r 0001", "Collapse")
    assert (answer.arm, "damaged or restored" in answer.warning) == (arm, True)
    noted = (home.path / "heads" / doctor.id).read_text().split()
    home.trial(doctor.id).recover(":".join(noted[1:4]), "Restored", incomplete=True)
    without_the_state(home)
    assert doctor.unblind("r 0001", "Collapse").warning == unblinding.LOGGED_LATER


def test_an_open_trial_has_no_blind_to_break_even_without_the_state(home, without_the_state):
    run(home.start_trial(design()), 1)
    without_the_state(home)
    assert refusal(home.trial("thompson", DOCTOR).unblind, "P1", "Collapse")[0] == "not_masked"


def test_the_doctor_is_told_that_a_duplicate_may_have_had_another_treatment(home):
    doctor, _ = started(home)
    doctor.mark_duplicate("P2", "P1", "The same person")
    assert [doctor.unblind(name, "Collapse").warning for name in ("P1", "P2")] == [None, unblinding.DUPLICATE]


def test_a_full_disk_answers_and_the_next_write_logs_it(home, direct_alerts):
    trial, arm = started(home)
    with no_room_past(0):
        answer = trial.unblind("P1", "Anaphylaxis")
        with pytest.raises(Unavailable):
            home.check_writable()
    assert (answer.arm, answer.warning, len(direct_alerts)) == (arm, unblinding.NOT_SAVED, 1)
    trial.record_outcomes("P2", {"response": 1})
    assert [fact["participant"] for fact in facts(home, trial, "ParticipantUnblinded")] == ["P1"]


def test_on_a_full_disk_the_spare_file_gives_way_to_an_unblinding(home, direct_alerts, monkeypatch):
    trial, _ = started(home)
    run_upkeep(home)

    def used():
        return sum(path.stat().st_size for path in (home.path / "unblindings" / trial.id).iterdir())

    def write_if_there_is_room(path, content):
        if used() + len(content) > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_whole(path, content)

    capacity = used()
    monkeypatch.setattr(late_records, "write_whole", write_if_there_is_room)
    with held_by_another_thread(home.log(trial.id).current):
        assert [trial.unblind(name, "Collapse").warning for name in ("P1", "P2")] == [unblinding.LOGGED_LATER] * 2
    with equipoise.open_home(home.path, clock=home.clock) as restarted:
        run_upkeep(restarted)
    assert len(facts(home, trial, "ParticipantUnblinded")) == 2


def test_a_look_up_is_answered_if_the_database_or_else_the_home_can_record_it(home, clock, monkeypatch):
    monkeypatch.setattr("equipoise.ledger.failures.PATIENCE_SECONDS", 0.05)
    with equipoise.open_home(home.path, clock=clock) as impatient:
        trial, arm = started(impatient)
        pharmacist = impatient.trial(trial.id, Caller("chemist", "http", (Grant("pharmacist", trial.id, ("main",)),)))
        with no_room_past(0), pytest.raises(Unavailable, match="doctor can unblind"):
            pharmacist.look_up("R-0001")
        with no_room_past(1000):
            answer = pharmacist.look_up("R-0001")
        assert (answer.arm, "could not be logged yet" in answer.warning) == (arm, True)
        assert list(home.ledger.read("access/thompson")) == []
        clock.advance(hours=1)
        assert home.nightly().ok
    [(_, body, _)] = home.ledger.read("access/thompson")
    assert all(text in body for text in ("chemist", "P1", "2027-01-04 09:00:00"))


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
    if seq != "1":
        assert bool(trial.assignment("P1").warning) == ("may be wrong" in warning)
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


def test_a_damaged_access_log_casts_no_doubt_on_the_kits_with_the_same_event_numbers(home):
    trial = home.start_trial(design(masking="kit"))
    trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", "AB"[i % 2], "main") for i in range(10))))
    first = trial.randomize("P1", "main")
    for _ in range(6):
        shelves = trial.kit_stock()
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = body || ' ' WHERE stream = 'access/thompson'")
    assert not home.nightly().ok
    trial.resume("Only the access log was changed")
    assert (trial.randomize("P1", "main"), trial.kit_stock()) == (first, shelves)
    assert trial.replace_kit("P1", "Dropped").kit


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


def test_an_assignment_is_found_in_the_events_by_its_exact_id_alone(home):
    trial = home.start_trial(design())
    trial.randomize("P1", "main")
    receipt = trial.randomize("P12", "main").receipt
    stream = home.log(trial.id).stream
    assert assignment_of(home.ledger, stream, "P12").record[2] == receipt
    for other in ("p12", "P_2", "P", "P\udc80", "1" * 100_000):
        assert assignment_of(home.ledger, stream, other) is None


@contextmanager
def commits_hanging(server):
    """The server waits for a synchronous standby that does not exist."""

    def set_standby(name):
        server.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        server.execute("SELECT pg_reload_conf()")
        with Ledger(server.url()) as ledger, ledger.connected() as connection:
            eventually(lambda: connection.scalar(text("SHOW synchronous_standby_names")) == name)
        server.execute("CHECKPOINT")  # the checkpointer is what puts the setting into effect

    try:
        set_standby("absent")
        yield
    finally:
        set_standby("")


def test_a_commit_that_hangs_gives_the_arm_and_is_logged_once(
    postgres, postgres_url, tmp_path, direct_alerts, monkeypatch
):
    monkeypatch.setattr("equipoise.ledger.postgres.EMERGENCY_SILENCE_SECONDS", 0.3)
    with equipoise.open_home(tmp_path / "home", database_url=postgres_url) as home:
        trial, arm = started(home)
        with commits_hanging(postgres):
            answer = trial.unblind("P1", "Anaphylaxis")
        assert (answer.arm, answer.logged, len(direct_alerts)) == (arm, False, 1)
        run_upkeep(home)
        assert len(facts(home, trial, "ParticipantUnblinded")) == 1
        assert home.log(trial.id).late_unblindings.waiting() == []
        assert_sound(home, home.trial(trial.id))
