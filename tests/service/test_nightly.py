import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import pytest

import equipoise
from equipoise.audit import verify
from equipoise.errors import CannotRandomize, Forbidden, Unavailable
from equipoise.ledger.chain import next_hash
from equipoise.service.nightly import check_node, run_nightly
from equipoise.service.nightly import checks as nightly_checks
from equipoise.service.nightly import inspection as nightly_inspection
from equipoise.service.nightly.checks import Interrupted
from equipoise.service.nightly.runs import Claim, NightlyChecked, last_clean_at, recent_runs
from equipoise.service.permissions import Caller, Grant
from equipoise.service.store import system_log
from tests.receivers import queued
from tests.trials import behind_the_guards, design, records, run

ARMS = ["verum", "placebo"]


@pytest.fixture
def trial(home):
    started = home.start_trial(design(arms=ARMS))
    run(started, 3, lambda *_: {"response": 1})
    return started


def night(home, clock):
    """The next day's check, as (trial, kind) pairs."""
    clock.advance(days=1)
    return [(notice.trial, notice.kind) for notice in run_nightly(home).summary.notices]


def kinds_told(home, audience="operators"):
    return [alert["kind"] for alert in queued(home) if alert["audience"] == audience]


def swap_last_arm(home, trial):
    """With its hash made to fit, so that only the replay of the draw can tell."""
    arm = trial.randomize("last", "main").arm
    (*_, previous), (seq, body, _) = records(home, trial)[-2:]
    body = body.replace(f'"arm":"{arm}"', f'"arm":"{ARMS[1 - ARMS.index(arm)]}"')
    statement = "UPDATE events SET body = ?, hash = ? WHERE stream = ? AND seq = ?"
    behind_the_guards(home.path / "ledger.db", statement, (body, next_hash(previous, body), f"trial/{trial.id}", seq))
    (home.path / "heads" / trial.id).unlink()
    home._logs.clear()


def test_a_clean_run_is_logged_once_a_day_and_signs_a_checkpoint(any_home, clock):
    trial = any_home.start_trial(design())
    run(trial, 3)
    assert last_clean_at(any_home) is None
    first = run_nightly(any_home)
    assert (first.ok, first.details, first.summary.audited) == (True, [], {"thompson": len(records(any_home, trial))})
    assert (trial.audit().unsealed, last_clean_at(any_home), kinds_told(any_home, "unblinded")) == (
        0,
        clock.now,
        ["checkpoint"],
    )
    clock.advance(hours=17, minutes=29)  # 02:29
    assert run_nightly(any_home) is None
    assert run_nightly(any_home, force=True).ok
    clock.advance(minutes=1)
    assert run_nightly(any_home).ok
    logged = [event.data for _, event in system_log.Reader(NightlyChecked).follow(any_home.ledger.read("system"))]
    assert [each.day for each in logged] == [date(2027, 1, 4), date(2027, 1, 4), date(2027, 1, 5)]
    assert [each.started_at for each in recent_runs(any_home)] == [each.started_at for each in logged[::-1]]


def test_of_nodes_that_start_together_one_runs(any_home):
    any_home.start_trial(design())
    with ThreadPoolExecutor(4) as nodes:
        assert sum(map(bool, nodes.map(run_nightly, [any_home] * 4))) == 1
    assert kinds_told(any_home, "unblinded") == ["checkpoint"]


def test_a_claim_holds_while_it_is_renewed_and_a_late_finisher_is_not_recorded(any_home, clock):
    claim = Claim(any_home, date(2027, 1, 4))
    assert claim.take(force=False)
    for _ in range(2):
        clock.advance(minutes=4)
        assert run_nightly(any_home) is None
        claim.renew()
    clock.advance(minutes=5)
    assert not claim.complete(run_nightly(any_home).summary, [], force=False)
    assert len(recent_runs(any_home)) == 1


def test_a_run_that_is_cut_short_is_not_recorded_and_can_be_taken_up_at_once(home, trial):
    stop = threading.Event()
    stop.set()
    with pytest.raises(Interrupted):
        run_nightly(home, stop=stop)
    assert recent_runs(home) == []
    assert run_nightly(home).ok


def die(*_):
    os._exit(1)


def test_an_audit_process_that_dies_is_a_fault_and_no_checkpoint_is_signed(home, clock, trial, monkeypatch):
    monkeypatch.setattr(nightly_inspection, "MOST_EVENTS_IN_PROCESS", 0)
    monkeypatch.setattr(nightly_inspection, "_inspect_database", die)
    assert night(home, clock) == [("thompson", "unchecked")]
    assert [alert["kind"] for alert in queued(home)] == ["nightly-unchecked"]


@pytest.mark.parametrize("in_child", [False, True])
def test_a_changed_arm_halts_its_trial_alone_until_a_signed_resume(home, clock, trial, monkeypatch, in_child):
    other = home.start_trial(design(id="unharmed"))
    swap_last_arm(home, trial)
    with monkeypatch.context() as patch:
        patch.setattr(nightly_inspection, "MOST_EVENTS_IN_PROCESS", 1 if in_child else 1000)
        found = run_nightly(home)
    assert not found.ok
    assert {(n.trial, n.kind) for n in found.summary.notices} == {("thompson", "integrity"), ("thompson", "halted")}
    assert (last_clean_at(home), home.checkpoint_folder("thompson").exists()) == (None, False)
    assert any("verum" in detail.message for detail in found.details)
    blinded = f"{queued(home)} {recent_runs(home)} {list(home.ledger.read('system'))}"
    assert not any(word in blinded for word in [*ARMS, "ticket"])
    other.randomize("P1", "main")
    trial = home.trial("thompson")
    with pytest.raises(CannotRandomize, match="halted"):
        trial.randomize("next", "main")

    trial.resume("Reviewed")
    assert night(home, clock) == night(home, clock) == [("thompson", "acknowledged")]
    trial.randomize("next", "main")
    assert last_clean_at(home) == clock.now
    assert kinds_told(home).count("nightly-acknowledged") == 1


def test_a_log_rewritten_with_fitting_hashes_is_caught_by_the_homes_checkpoint(home, clock, trial):
    trial.pause("Holiday")
    trial.resume("Back")
    night(home, clock)
    (*_, previous), (seq, body, _) = records(home, trial)[-2:]
    body = body.replace("Back", "Gone")
    statement = "UPDATE events SET body = ?, hash = ? WHERE stream = 'trial/thompson' AND seq = ?"
    behind_the_guards(home.path / "ledger.db", statement, (body, next_hash(previous, body), seq))
    (home.path / "heads" / "thompson").unlink()
    with equipoise.open_home(home.path, clock=clock) as restarted:
        assert ("thompson", "integrity") in night(restarted, clock)
    with pytest.raises(CannotRandomize, match="halted"):
        trial.randomize("next", "main")


def test_a_restored_database_needs_a_recovery_and_nothing_more(home, clock, trial, tmp_path):
    shutil.copy(home.path / "ledger.db", tmp_path / "old.db")
    trial.pause("Holiday")
    night(home, clock)
    seq, _, digest = records(home, trial)[-1]
    shutil.copyfile(tmp_path / "old.db", home.path / "ledger.db")
    assert ("thompson", "halted") in night(home, clock)
    trial.recover(f"{seq}:{digest}", "Disk failure")
    trial.randomize("next", "main")
    assert night(home, clock) == []


def test_a_trial_that_the_database_has_lost_is_a_fault(home, clock, trial):
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE stream = 'trial/thompson'")
    assert night(home, clock) == [("thompson", "missing-trial")]
    assert [notice.kind for notice in check_node(home)] == ["missing-trial"]


def test_a_dropped_trigger_is_a_fault_of_the_installation(home, clock, trial):
    with closing(sqlite3.connect(home.path / "ledger.db")) as connection:
        connection.execute("DROP TRIGGER events_no_delete")
    assert night(home, clock) == [(None, "triggers")]
    assert (last_clean_at(home), "nightly-triggers" in kinds_told(home)) == (None, True)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("UPDATE events SET body = body || ' ' WHERE stream = 'system'", [(None, "system-log")]),
        ("DELETE FROM events WHERE stream = 'system'", [(None, "system-log")]),
        (
            "DELETE FROM events WHERE stream = 'access/thompson' AND seq = 2",
            [("thompson", "halted"), ("thompson", "access-log")],
        ),
        (
            "DELETE FROM events WHERE stream = 'access/thompson' AND seq = 1",
            [("thompson", "halted"), ("thompson", "access-log")],
        ),
    ],
)
def test_the_other_streams_are_checked_too(home, clock, trial, statement, expected):
    trial.status()
    trial.status()
    night(home, clock)
    behind_the_guards(home.path / "ledger.db", statement)
    assert night(home, clock) == expected


def test_a_trial_too_damaged_to_halt_does_not_stop_the_check_of_the_next(home, clock, trial):
    home.start_trial(design(id="unharmed"))
    behind_the_guards(
        home.path / "ledger.db", "UPDATE events SET body = '' WHERE stream = 'trial/thompson' AND seq = 1"
    )
    assert {kind for name, kind in night(home, clock)} == {"cache", "integrity", "unchecked"}
    assert home.trial("unharmed").audit().checkpoints == 1


def test_a_busy_moment_does_not_cost_a_trial_its_check(home, clock, trial, monkeypatch):
    def busy_once(*arguments):
        monkeypatch.undo()
        raise Unavailable("The database is busy.")

    monkeypatch.setattr(nightly_checks, "inspect", busy_once)
    assert night(home, clock) == []
    assert trial.audit().checkpoints == 1


@pytest.mark.parametrize("key", [None, "ab" * 32])
def test_a_node_without_the_key_says_so_and_halts_nothing(home, clock, trial, key):
    right = home.keys.path.read_text()
    home.keys.path.write_text(key) if key else home.keys.path.unlink()
    assert night(home, clock) == [("thompson", "key")]
    assert [notice.kind for notice in check_node(home)] == ["key"]
    home.keys.path.write_text(right)
    trial.randomize("next", "main")


def test_rotating_the_key_and_replacing_lost_ones_halt_nothing(home, clock, trial):
    home.rotate_key("Yearly")
    assert night(home, clock) == []
    for _ in range(2):
        home.keys.path.unlink()
        trial.rekey("Lost")
        assert night(home, clock) == []


def test_a_key_from_elsewhere_halts_the_trial(home, clock, trial, tmp_path):
    with equipoise.open_home(tmp_path / "other", database_url=f"sqlite:///{home.path}/ledger.db") as other:
        other.trial("thompson").rekey("Not the home's")
    assert ("thompson", "halted") in night(home, clock)


def test_a_damaged_checkpoint_file_warns_and_the_trial_is_still_audited(home, clock, trial):
    trial.checkpoint()
    (home.checkpoint_folder("thompson") / "0-damaged.json").write_text("{")
    assert night(home, clock) == [("thompson", "checkpoint")]
    assert last_clean_at(home) == clock.now


def test_each_step_of_the_clock_warns_once(home, clock, trial):
    for number in (11, 12):
        run(trial, 1, start=10 * number)
        clock.advance(minutes=-2)
        run(trial, 1, start=number)
        assert (night(home, clock), night(home, clock)) == ([("thompson", "clock")], [])


def test_overdue_outcomes_raise_an_alert_only_when_there_are_more(home, clock, trial):
    trial.randomize("late", "main")
    clock.advance(days=2)
    trial.randomize("later", "main")
    clock.advance(days=3)
    counts = []
    for _ in range(5):
        night(home, clock)
        counts.append(sum(notice.count for notice in recent_runs(home)[0].notices))
    assert (counts, kinds_told(home).count("nightly-overdue")) == ([0, 1, 1, 2, 2], 2)
    assert last_clean_at(home) == clock.now


def test_a_statistical_oddity_halts_nothing_and_reaches_no_blinded_reader(home, trial, monkeypatch):
    monkeypatch.setattr(verify, "ODD_Z", -1)
    found = run_nightly(home)
    assert (found.ok, {detail.kind for detail in found.details}, found.summary.notices) == (True, {"balance"}, [])
    assert (kinds_told(home), sorted(kinds_told(home, "unblinded"))) == ([], ["checkpoint", "nightly-balance"])
    trial.randomize("next", "main")


def test_a_coordinator_sees_the_runs_of_their_own_trial_alone(home, clock, trial):
    home.start_trial(design(id="other")).randomize("late", "main")
    clock.advance(days=30)
    assert night(home, clock) == [("other", "overdue")]
    coordinator = Caller("coordinator", "http", (Grant("coordinator", "thompson"),))
    [seen] = recent_runs(home, trial="thompson", caller=coordinator)
    assert ("other" in repr(seen), hasattr(seen, "audited")) == (False, False)
    for asked in ("other", None):
        with pytest.raises(Forbidden):
            recent_runs(home, trial=asked, caller=coordinator)


def test_a_server_that_logs_the_values_of_statements_is_a_fault(postgres, postgres_url, tmp_path, clock):
    postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET log_statement = 'mod'")
    with equipoise.open_home(tmp_path, database_url=postgres_url, clock=clock) as home:
        assert (night(home, clock), last_clean_at(home)) == ([(None, "statement-log")], None)


def test_an_unblinding_that_cannot_be_logged_is_a_fault_and_stops_no_write(home, clock, trial):
    (home.path / "unblindings" / trial.id).mkdir(parents=True)
    (home.path / "unblindings" / trial.id / "cut-short.json").write_text('{"participant":')
    trial.randomize("next", "main")
    assert night(home, clock) == [("thompson", "unlogged-unblinding")]
