"""Random accidents amid ordinary work in a trial with kits, on both databases.

After every step, a signed-in doctor gets the right arm of a participant whose event can be read, by their id or their
kit. No kit is ever given twice, past its expiry, of the wrong arm, or while the log lacks events.
"""

import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from sqlalchemy import text

import equipoise
from equipoise.errors import Conflict, NotFound, Refused, Unavailable
from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Caller, Grant
from equipoise.service.store import trial_log
from equipoise.service.store.backups import backup
from equipoise.service.upkeep import run_upkeep
from tests.service.test_faults import no_room_past
from tests.service.test_unblinding import held_by_another_thread
from tests.trials import Clock, behind_the_guards, csv, design, facts

STREAM, PASSWORD = "trial/thompson", "correct horse battery"
NURSE = Caller("nurse", "http", (Grant("site", "thompson", ("main",)),))
REFUSALS = (Conflict, NotFound, Unavailable)


class Accidents(RuleBasedStateMachine):
    """The model is what happened at the site: `kits` as they were delivered, and `given`, each kit's holder."""

    def __init__(self, postgres):
        super().__init__()
        self.folder, self.postgres = Path(tempfile.mkdtemp()), postgres
        self.url = postgres.new_database() if postgres else None
        self.clock, self.error = Clock(), timedelta()
        self._open()
        self.home.start_trial(design(masking="kit", arms=["A", "B", "C"], max_participants=500))
        accounts = Accounts(self.home)
        accounts.add_user(self.home.owner, "doctor", [Grant("site", "thompson", ("main",))], password=PASSWORD)
        self.token = accounts.create_token(self.home.owner, "doctor", days=700).token
        self.trial.import_history(csv(("participant", "site", "arm", "kit"), ("P0", "main", "A", "K0")))
        self.kits, self.given, self.people = {}, {"K0": "P0"}, {"P0": {"arm": "A", "kit": "K0"}}
        self.obstacle, self.blocked = ExitStack(), False
        self.unrecovered, self.steps, self.answered_late = False, 0, set()
        self.deliver(20)
        self.randomize()

    def _open(self):
        self.home = equipoise.open_home(self.folder / "home", database_url=self.url, clock=self.clock)
        self.accounts = Accounts(self.home)

    @property
    def trial(self):
        return self.home.trial("thompson")

    def true_time(self):
        return self.clock() - self.error

    def teardown(self):
        try:
            self.remove_the_obstacle()
            if not self.unrecovered:
                run_upkeep(self.home)
                log = self.home.log("thompson")
                assert log.late_unblindings.waiting() == log.late_look_ups.waiting() == []
                assert self.answered_late <= {f["reason"] for f in facts(self.home, self.trial, "ParticipantUnblinded")}
        finally:
            self.home.close()
            shutil.rmtree(self.folder)

    def _tamper(self, statement):
        if not self.postgres:
            behind_the_guards(self.folder / "home" / "ledger.db", statement)
            return
        with self.home.ledger.writing("tampering") as transaction:
            execute = transaction.connection.execute
            names = execute(text("SELECT tgname FROM pg_trigger WHERE tgrelid = 'events'::regclass")).scalars().all()
            execute(text("ALTER TABLE events DISABLE TRIGGER USER"))
            execute(text(statement))
            for name in names:
                execute(text(f"ALTER TABLE events ENABLE ALWAYS TRIGGER {name}"))

    def _note_given(self, kit, participant):
        assert not self.unrecovered
        assert kit not in self.given
        assert self.kits[kit]["expiry"] >= self.true_time().date()
        assert self.people[participant]["arm"] == self.kits[kit]["arm"]
        self.given[kit] = participant

    @rule(days=st.sampled_from([3, 400]))
    def deliver(self, days):
        expiry = self.clock().date() + timedelta(days)
        new = {f"K{len(self.kits) + i}": {"arm": "ABC"[i % 3], "expiry": expiry} for i in range(15)}
        with suppress(*REFUSALS):
            self.trial.import_kits(
                csv(("code", "arm", "site", "expiry"), *((c, k["arm"], "main", k["expiry"]) for c, k in new.items()))
            )
            self.kits |= new

    @rule()
    def randomize(self):
        for _ in range(2):
            participant = f"P{len(self.people)}"
            try:
                answer = self.trial.randomize(participant, "main")
            except REFUSALS:
                return
            self.people[participant] = {"arm": self.kits[answer.kit]["arm"], "kit": answer.kit, "at": self.true_time()}
            self._note_given(answer.kit, participant)

    @rule(index=st.integers(0, 99), outcome=st.booleans())
    def treat(self, index, outcome):
        participant = f"P{index % len(self.people)}"
        with suppress(*REFUSALS):
            if outcome:
                self.trial.record_outcomes(participant, {"response": index % 2}, "Checked")
            else:
                self._note_given(
                    self.home.trial("thompson", NURSE).replace_kit(participant, "Dropped").kit, participant
                )

    @rule(value=st.integers(0, 1), many_rows=st.sampled_from([0, 1000]))
    def import_outcomes(self, value, many_rows):
        """With `many_rows` at 0, every file is imported as a large one is."""
        known = self._logged_participants()
        with suppress(*REFUSALS), patch("equipoise.service.operations.importing.MANY_ROWS", many_rows):
            self.trial.import_outcomes(csv(("participant", "response"), *((p, value) for p in known)), reason="Cleaned")
            assert {self.trial.participant(p).outcomes["response"].value for p in known} == {value}

    @rule(index=st.integers(0, 99))
    def look_up(self, index):
        participant = f"P{index % len(self.people)}"
        with suppress(*REFUSALS):
            assert self.trial.look_up(participant).arm == self.people[participant]["arm"]

    @precondition(lambda self: len(self.people) > 6)
    @rule()
    def close_an_arm(self):
        with suppress(Refused):
            self.trial.amend(close_arms=["C"], reason="Futile")

    @precondition(lambda self: not self.blocked)
    @rule(what=st.sampled_from(["draw", "nightly"]))
    def work_a_year_ahead(self, what):
        self.error = timedelta(days=365)
        self.clock.now += self.error
        self.randomize() if what == "draw" else self.home.nightly()
        self.a_doctor_gets_the_arm()
        self.clock.now, self.error = self.true_time(), timedelta()
        with pytest.raises(REFUSALS):
            self.trial.randomize("before the correction", "main")
        self.trial.correct_times(self.clock(), "The year was wrong")

    @rule(days=st.sampled_from([1, 2, -1000]))
    def move_the_clock(self, days):
        self.clock.advance(days=days)
        if days < 0:  # expired kits would seem good again
            with pytest.raises(REFUSALS):
                self.trial.randomize("under a wrong clock", "main")
            self.a_doctor_gets_the_arm()
            self.clock.advance(days=-days)

    @precondition(lambda self: not self.blocked)
    @rule(what=st.sampled_from(["restart", "nightly", "backup", "empty checkpoint"]))
    def operate(self, what):
        if what == "restart":
            self.home.close()
            self._open()
        elif what == "nightly":
            assert "unchecked" not in {detail.kind for detail in self.home.nightly().details}
        elif what == "backup":
            backup(self.home, self.folder / "backup.db").unlink()
        else:
            self.home.checkpoint_folder("thompson").mkdir(exist_ok=True)
            (self.home.checkpoint_folder("thompson") / "empty.json").touch()
            assert self.trial.audit().events

    @precondition(lambda self: not self.blocked)
    @rule(stream=st.sampled_from([STREAM, "access/thompson", "system"]), index=st.integers(0, 99))
    def damage_a_byte(self, stream, index):
        """The doctor's own account is spared, since nobody could sign in without it."""
        first = 6 if stream == "system" else 1
        seq = first + index % max(self.home.ledger.head(stream).seq, 1)
        self._tamper(f"UPDATE events SET body = body || ' ' WHERE stream = '{stream}' AND seq = {seq}")

    @precondition(lambda self: not self.blocked and not self.unrecovered)
    @rule(events=st.integers(1, 6))
    def restore(self, events):
        """The database loses its last events, but no kit list."""
        self.trial.overview()
        self.home.log("thompson").check()
        logged = list(self.home.ledger.read(STREAM))
        kept = max(logged[-1][0] - events, *(seq for seq, body, _ in logged if '"KitsAdded"' in body))
        while any(part in logged[kept - 1][1] for part in ('"source":"manual"', '"TrialRecovered"')):
            kept -= 1  # a recovery is one transaction, so it is lost whole
        if kept < logged[-1][0]:
            self.abandoned = f"{logged[-1][0]}:{logged[-1][2]}:{len(self.people)}"
            self._tamper(f"DELETE FROM events WHERE stream = '{STREAM}' AND seq > {kept}")
            self.unrecovered, self.answered_late = True, set()

    @precondition(lambda self: self.postgres and not self.blocked and not self.unrecovered)
    @rule(events=st.integers(1, 6))
    def fail_over(self, events):
        """A replica that lagged takes over, and this node has not seen the lost events. Only the timeline shows it."""
        self.restore(events)
        if self.unrecovered:
            self._tamper("UPDATE timelines SET timeline = timeline + 1")
            self.home.ledger.close()
            (self.folder / "home" / "heads" / "thompson").unlink()
            self._open()

    @precondition(lambda self: not self.blocked)
    @rule()
    def recover(self):
        """The operator enters the lost assignments, the statistician signs, and the pharmacist counts the shelf."""
        self.home.log("thompson").check()
        while self.home.log("thompson").copy_of_state().timeline.latest > self.clock():  # a correction was lost
            self.trial.correct_times(self.clock(), "The year was wrong")
        if self.unrecovered:
            known = self._logged_participants()
            lost = [
                (p, "main", k["arm"], k["at"].isoformat(), k["kit"]) for p, k in self.people.items() if p not in known
            ]
            file = csv(("participant", "site", "arm", "randomized_at", "kit"), *lost) if lost else None
            self.trial.recover(self.abandoned, "Restored", file)
            self.unrecovered = False
        if self.trial.overview().halted:
            self.trial.resume("Only spaces were added")
        self.trial.count_kits("main", [kit for kit in self.kits if kit not in self.given])

    @precondition(lambda self: not self.blocked)
    @rule(what=st.sampled_from(["no writes", "cut note", "locked", "busy"]))
    def obstruct(self, what):
        self.obstacle.enter_context(getattr(self, "_" + what.replace(" ", "_"))())
        self.blocked = True

    @precondition(lambda self: self.blocked)
    @rule()
    def remove_the_obstacle(self):
        self.obstacle.close()
        self.blocked = False

    @contextmanager
    def _no_writes(self):
        if not self.postgres:
            with no_room_past(0):
                yield
            return
        alter = f"ALTER DATABASE {self.url.rpartition('/')[2]} SET default_transaction_read_only = "
        for value in ("on", "off"):
            self.postgres.execute(alter + value)
            self.home.ledger.close()  # new connections take the setting
            if value == "on":
                yield

    @contextmanager
    def _cut_note(self):
        note = self.folder / "home" / "heads" / "thompson"
        whole = note.read_bytes()
        note.write_bytes(whole[:9])
        yield
        note.write_bytes(whole)

    def _locked(self):
        return held_by_another_thread(lambda: self.home.ledger.writing(STREAM))

    def _busy(self):
        return held_by_another_thread(self.home.log("thompson").current)

    def _logged_participants(self):
        return [fact["participant"] for fact in facts(self.home, self.trial, "ParticipantRandomized")]

    @invariant()
    def a_doctor_gets_the_arm(self):
        self.steps += 1
        readable = self._logged_participants()
        participant, reason = readable[self.steps % len(readable)], f"Emergency {self.steps}"
        typed = [participant, self.people[participant]["kit"], participant.replace("P", "p-")][self.steps % 3]
        with self.home.ledger.emergency():
            doctor = self.accounts.sign(self.accounts.authenticate(self.token), PASSWORD)
        answer = self.home.trial("thompson", doctor).unblind(typed, reason)
        assert (answer.participant, answer.arm) == (participant, self.people[participant]["arm"])
        assert answer.logged or self.blocked
        assert answer.warning or not self.unrecovered or self.blocked
        if not answer.logged:
            self.answered_late.add(reason)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize(("examples", "steps"), [(2, 12), pytest.param(40, 40, marks=pytest.mark.campaign)])
def test_no_accident_gives_a_wrong_kit_or_locks_a_doctor_out(request, monkeypatch, database, examples, steps):
    monkeypatch.setattr("equipoise.ledger.failures.PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(trial_log, "PATIENCE_SECONDS", 0.2)
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=["generate"],  # tickets differ from run to run, so a failure cannot be shrunk
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seeded(examples)(lambda: Accidents(postgres)), settings=chosen)
