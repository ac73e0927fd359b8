"""A trial's log, with its state cached in this process. Every write to a trial goes through here:

lock the trial -> catch the state up -> run the command -> append -> commit -> note the head -> answer
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from equipoise.audit.reads import access_stream
from equipoise.errors import Conflict, NotFound, Refused, Unavailable
from equipoise.ledger.chain import Head, Record
from equipoise.ledger.envelope import encode, new_event
from equipoise.ledger.store import Ledger, Transaction
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.catch_up import Read, records_after
from equipoise.service.store.clock import Clock, require_steady
from equipoise.service.store.group_commit import GroupCommit
from equipoise.service.store.head_note import HeadNote, Noted
from equipoise.service.store.key_file import KeyFile
from equipoise.service.store.late_records import LateLookUp, LateRecords, LateUnblinding
from equipoise.service.store.pending_write import (
    SYSTEM,
    Command,
    PendingWrite,
    Stored,
    earlier_answer,
    earlier_seq,
    idempotency,
)
from equipoise.service.store.rollback_watch import RollbackWatch
from equipoise.service.store.slow_work import Stage, write_in_stages
from equipoise.service.store.snapshot_files import SnapshotFiles
from equipoise.service.store.snapshots import SnapshotCache
from equipoise.trial import events as ev
from equipoise.trial.commands import looks, recovery
from equipoise.trial.state.projection import Projection, stream_of
from equipoise.trial.state.trial_state import TrialState

PATIENCE_SECONDS = 30
EMERGENCY_PATIENCE_SECONDS = 0.2
MOST_EVENTS_TO_LOAD_IN_AN_EMERGENCY = 20_000
ATTEMPTS_WITHOUT_THE_LOCK = 2


class _Write(NamedTuple):
    caller: Caller
    action: Action | None
    command: Command
    upload: bytes | None = None


class TrialLog:
    def __init__(self, trial: str, ledger: Ledger, home: Path, clock: Clock) -> None:
        self.trial, self.stream = trial, stream_of(trial)
        self.ledger, self.clock, self.home = ledger, clock, home
        self.past = SnapshotCache(
            trial, ledger, SnapshotFiles(home / "snapshots" / trial, KeyFile(home / "key"), ledger)
        )
        self.late_unblindings = LateRecords(home / "unblindings" / trial, LateUnblinding)
        self.late_look_ups = LateRecords(home / "look-ups" / trial, LateLookUp)
        self._watch = RollbackWatch(self.stream, HeadNote(home / "heads" / trial))
        self._lock = threading.RLock()
        self._group_commit = GroupCommit(self._commit)
        self._cache: Projection | None = None

    @property
    def is_loaded(self) -> bool:
        """Whether this process has the trial's state in memory."""
        return self._cache is not None

    @contextmanager
    def projection(self) -> Iterator[Projection]:
        """The cache, caught up with the log. Nothing in this process changes it while the block lasts."""
        with self._locked():
            yield self._caught_up(self.ledger.head(self.stream), partial(self.ledger.read, self.stream))

    @contextmanager
    def current(self) -> Iterator[TrialState]:
        """The state of `projection`. Writes wait for the block to end, so keep it short."""
        with self.projection() as projection:
            yield state_of(projection)

    def copy_of_state(self) -> TrialState:
        """The current state, for slow work that must hold no lock. The caller may apply events to it."""
        with self.current() as state:
            return state.copy()

    @contextmanager
    def cached(self) -> Iterator[Projection | None]:
        """The cache as it stands, for the nightly check to compare with a cold rebuild."""
        with self._locked():
            yield self._cache

    def drop_cache(self) -> None:
        with self._locked():
            self._cache = None

    def record(self, seq: int) -> Record:
        for record in self.ledger.read(self.stream, seq - 1, seq):
            return record
        raise NotFound(f"There is no event {seq}.", code="unknown_event")

    def start(self, caller: Caller, started: ev.TrialStarted) -> None:
        """Store the trial's first event."""
        with self._locked(), self.ledger.writing(self.stream) as transaction:
            if transaction.head.seq:
                first = ev.decode(next(iter(transaction.read()))[1])
                if first.request and caller.request == (first.request.key, first.request.digest):
                    return
                raise Conflict(f"The trial {self.trial} has started already.", code="already_started")
            if self._watch.note.read():
                raise Conflict(
                    f"A trial {self.trial} was started from this home folder, and the database lacks it: it is "
                    "the wrong database, or was restored. Put the right one in place, or choose another id.",
                    code="missing_trial",
                )
            require_steady(self.clock)
            self._watch.store_timeline(transaction)
            now = self.clock()
            event = new_event(now, caller.actor(Action.START, now), started, idempotency(caller, {}))
            head = transaction.append(transaction.head, [encode(event)])
        self._watch.note.advance(Noted(0, *head, 0, 0))

    def write(
        self, caller: Caller, action: Action | None, command: Command, upload: bytes | None = None
    ) -> tuple[Stored, TrialState]:
        """Run the command under the trial's lock, and store its events and any `upload` that they cite."""
        return self._take_slow_look(caller, *_answered(*self._commit([_Write(caller, action, command, upload)])[0]))

    def write_together(self, caller: Caller, command: Command) -> tuple[Stored, TrialState]:
        """As `write`, sharing one commit with other threads. The command must refuse before it changes anything."""
        return _answered(*self._group_commit(_Write(caller, None, command)))

    def write_large(self, caller: Caller, action: Action | None, command: Command) -> tuple[Stored, TrialState]:
        """As `write`, for a command with very many events. It runs on a copy of the state, and holds no lock.

        If another write gets in first, the command runs again. In the end it runs under the lock.
        """
        for _ in range(ATTEMPTS_WITHOUT_THE_LOCK):
            self.check()
            with self.projection() as cache:
                if earlier_seq(caller, state_of(cache)):
                    break
                copy = cache.copy()
            pending = PendingWrite(state_of(copy), self.clock)
            changes = pending.run(caller, action, command)
            if isinstance(changes, Refused):
                raise changes
            with self._locked():
                with self.ledger.writing(self.stream) as transaction:
                    if transaction.head != copy.head:
                        continue
                    receipt = pending.append_to(transaction)
                copy.head, self._cache = transaction.head, copy
                self._watch.note_head(copy, recovered=pending.recovered)
            return self._take_slow_look(caller, Stored(changes, receipt if changes else None), pending.state)
        return self.write(caller, action, command)

    def check(self) -> None:
        """Do what every write does first: halt if the log is damaged or was restored, and log late unblindings."""
        self.write(SYSTEM, None, lambda state, now: ())

    def check_head_note(self) -> None:
        """Raise Unavailable if the note of the head cannot be opened or is damaged, which stops every write."""
        self._watch.note.read()

    def log_late_records(self) -> None:
        """Log the unblindings and look-ups that were answered while the database could not be written."""
        if self.late_unblindings.waiting():
            self.check()
        if look_ups := self.late_look_ups.waiting():
            with self.ledger.writing(access_stream(self.trial)) as transaction:
                transaction.append(transaction.head, [late.event(self.clock()) for late in look_ups])
            for late in look_ups:
                self.late_look_ups.remove(late)

    def keep_room_for_late_records(self) -> None:
        with self.current() as state:
            is_masked = state.design.masking != "open"
        if is_masked:
            self.late_unblindings.keep_room()
            self.late_look_ups.keep_room()

    def take_due_looks(self) -> None:
        """Take the look that is due and has nothing to wait for, if there is one."""
        with self.current() as state:
            if not looks.ready_look(state, self.clock()):
                return
        due = Stage(lambda state, now: looks.slow_look(state, now, looks.ready_look(state, now)), looks.due_analysis)
        write_in_stages(partial(self.write, SYSTEM, None), due)

    def _take_slow_look(self, caller: Caller, stored: Stored, state: TrialState) -> tuple[Stored, TrialState]:
        """The daemon takes the looks that need a slow fit. A program may have no daemon, so it takes them itself."""
        slow = stored.changes and state.looks.cache.slow
        if slow and caller.interface in ("python", "cli") and not self.ledger.in_emergency:
            with suppress(Refused):  # the write itself is stored, and the look stays due
                self.take_due_looks()
        return stored, state

    def _commit(self, writes: list[_Write]) -> list[tuple[Stored | Refused, TrialState]]:
        with self._locked():
            if self._cache is None:  # load the log before the database is locked, which would hold up other processes
                with self.projection():
                    pass
            pending = None
            try:
                with self.ledger.writing(self.stream) as transaction:
                    projection = self._caught_up(transaction.head, transaction.read)
                    pending = PendingWrite(state_of(projection), self.clock)
                    self._halt_if_unsound(projection, pending, transaction)
                    pending.append_to(transaction)
                    logged_late = self._add_late_unblindings(pending, transaction)
                    outcomes = [_run(write, pending, transaction) for write in writes]
                projection.head = transaction.head
            except BaseException:
                if pending and pending.state_changed:
                    self._cache = None
                raise
            for late in logged_late:
                self.late_unblindings.remove(late)
            with self._using_the_note():
                self._watch.note_head(projection, recovered=pending.recovered)
        return [(outcome, pending.state) for outcome in outcomes]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=EMERGENCY_PATIENCE_SECONDS if self.ledger.in_emergency else PATIENCE_SECONDS):
            raise Unavailable("The trial is busy. Send the request again shortly.", code="busy")
        try:
            yield
        finally:
            self._lock.release()

    def _using_the_note(self) -> AbstractContextManager[object]:
        """An emergency unblinding is logged even if the note of the head cannot be read or written."""
        return suppress(Unavailable) if self.ledger.in_emergency else nullcontext()

    def _caught_up(self, head: Head, read: Read) -> Projection:
        cache = self._cache
        if cache and cache.head == head:
            return cache
        if not head.seq and not cache:
            raise NotFound(f"There is no trial {self.trial!r:.70}.", field="trial")
        later = records_after(cache.head, read) if cache else None
        to_load = head.seq - (cache.head.seq if cache and later else 0)
        if self.ledger.in_emergency and to_load > MOST_EVENTS_TO_LOAD_IN_AN_EMERGENCY:
            raise Unavailable("The trial is not loaded yet. Send the request again shortly.", code="busy")
        if cache and later is None:
            self._watch.note_head(cache)  # the database has lost what this process saw in it
            self._cache = None
            return self._caught_up(head, read)
        self._cache = None  # so that a failure half-way leaves no cache
        if cache is None or later is None:
            cache = self.past.nearest(head.seq)
            later = iter(read(cache.head.seq))
            self._watch.forget()
        cache.follow(later)
        self._cache = cache
        return cache

    def _halt_if_unsound(self, projection: Projection, pending: PendingWrite, transaction: Transaction) -> None:
        noted = None
        with self._using_the_note():
            noted = self._watch.note.read()
        pending.add_halts(self._watch.halts(pending.state, noted, transaction))
        if projection.faults:
            assignments = noted.assignments if noted else 0
            pending.add_halts(recovery.halt_for_faults(pending.state, projection.faults, assignments))

    def _add_late_unblindings(self, pending: PendingWrite, transaction: Transaction) -> list[LateUnblinding]:
        """Returns those that the log will then hold."""
        logged = []
        for late in self.late_unblindings.waiting():
            caller = late.caller
            if isinstance(earlier_answer(caller, pending.state, transaction), Refused):  # the key was not free
                caller = caller.keyed(" ".join(late.request), b"")
            outcome = _run(_Write(caller, Action.UNBLIND, late.command), pending, transaction)
            if isinstance(outcome, Stored) and outcome.changes:
                logged.append(late)
        return logged


def _run(write: _Write, pending: PendingWrite, transaction: Transaction) -> Stored | Refused:
    if earlier := earlier_answer(write.caller, pending.state, transaction):
        return earlier
    changes = pending.run(write.caller, write.action, write.command)
    receipt = pending.append_to(transaction)
    if isinstance(changes, Refused):
        return changes
    if changes and write.upload:
        transaction.store(write.upload)
    return Stored(changes, receipt if changes else None)


def _answered(outcome: Stored | Refused, state: TrialState) -> tuple[Stored, TrialState]:
    if isinstance(outcome, Refused):
        raise outcome
    return outcome, state


def state_of(projection: Projection) -> TrialState:
    if projection.state is None:
        raise Conflict(
            "The trial's first event is damaged. Run `equipoise audit`, and restore a backup.", code="damaged"
        )
    return projection.state
