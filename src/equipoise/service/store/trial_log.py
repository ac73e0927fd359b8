"""A trial's log, with its state cached in this process. Every write to a trial is `TrialLog.write`:

lock the trial -> catch the state up -> run the command -> append -> commit -> note the head -> answer
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple

from equipoise.errors import Conflict, NotFound, Refused, Unavailable
from equipoise.ledger.chain import Head, Record
from equipoise.ledger.envelope import Envelope, encode
from equipoise.ledger.store import Ledger
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.group_commit import GroupCommit
from equipoise.service.store.head_note import HeadNote, Noted
from equipoise.service.store.pending_write import Command, PendingWrite, Stored, idempotency, repeat
from equipoise.service.store.snapshots import SnapshotCache
from equipoise.trial import events as ev
from equipoise.trial.commands import recovery
from equipoise.trial.state.projection import Projection, stream_of
from equipoise.trial.state.trial_state import TrialState

Clock = Callable[[], datetime]
PATIENCE_SECONDS = 30


class _Write(NamedTuple):
    caller: Caller
    action: Action | None
    command: Command
    upload: bytes | None = None


class TrialLog:
    def __init__(self, trial: str, ledger: Ledger, note: HeadNote, clock: Clock) -> None:
        self.trial, self.stream = trial, stream_of(trial)
        self.ledger, self.clock = ledger, clock
        self.past = SnapshotCache(trial, ledger)
        self._note = note
        self._lock = threading.RLock()
        self._together = GroupCommit(self._commit)
        self._cache: Projection | None = None
        self._noted: Noted | None = None
        """A note that the cached log is known to contain."""

    @contextmanager
    def current(self) -> Iterator[TrialState]:
        """The state, caught up, and held still for as long as the block lasts."""
        with self._locked():
            yield _state_of(self._caught_up(self.ledger.head(self.stream), partial(self.ledger.read, self.stream)))

    @contextmanager
    def cached(self) -> Iterator[Projection | None]:
        """The cache as it stands, for the nightly check to compare with a cold rebuild."""
        with self._locked():
            yield self._cache

    def drop_cache(self) -> None:
        with self._locked():
            self._cache = None

    def rebuilt(self, upto: int | None = None) -> Projection:
        """From a cold start, holding no lock."""
        projection = Projection(self.trial, self.ledger.upload)
        projection.follow(self.ledger.read(self.stream, upto=upto))
        return projection

    def doubt_about(self, seq: int) -> str | None:
        """A warning to go with an arm whose event a check has found fault with."""
        with self.current() as state:
            faults = [fault.name for fault in self._cache.faults] if self._cache else []
            faults += state.known_faults
        if any(f"@{seq}#" in fault for fault in faults):
            return (
                "The record of this assignment is damaged, so the arm may be wrong. Confirm it with the statistician."
            )
        return None

    def record(self, seq: int) -> Record:
        for record in self.ledger.read(self.stream, seq - 1, seq):
            return record
        raise NotFound(f"There is no event {seq}.")

    def start(self, caller: Caller, started: ev.TrialStarted) -> None:
        with self._locked(), self.ledger.writing(self.stream) as transaction:
            if transaction.head.seq:
                first = ev.decode(next(iter(transaction.read()))[1])
                if first.request and caller.request == (first.request.key, first.request.digest):
                    return
                raise Conflict(f"The trial {self.trial} has started already.")
            if self._note.read():
                raise Conflict(
                    f"A trial {self.trial} was started from this home folder, and the database lacks it: it is "
                    "the wrong database, or was restored. Put the right one in place, or choose another id."
                )
            now = self.clock()
            event = Envelope(1, now, caller.actor(Action.START, now), started, idempotency(caller, {}))
            head = transaction.append(transaction.head, [encode(event)])
        self._note.advance(Noted(0, *head, 0))

    def write(
        self, caller: Caller, action: Action | None, command: Command, upload: bytes | None = None
    ) -> tuple[Stored, TrialState]:
        return _answered(*self._commit([_Write(caller, action, command, upload)])[0])

    def write_together(self, caller: Caller, command: Command) -> tuple[Stored, TrialState]:
        """Shares one commit with other threads' writes. For a command that refuses before it changes anything."""
        return _answered(*self._together(_Write(caller, None, command)))

    def _commit(self, writes: list[_Write]) -> list[tuple[Stored | Refused, TrialState]]:
        with self._locked():
            if self._cache is None:  # a long rebuild must not hold up other processes
                with self.current():
                    pass
            draft, outcomes = None, []
            try:
                with self.ledger.writing(self.stream) as transaction:
                    projection = self._caught_up(transaction.head, transaction.read)
                    state, now = _state_of(projection), self.clock()
                    actors = [write.caller.actor(write.action, now) for write in writes]
                    draft = PendingWrite(transaction, state, now)
                    self._halt_if_unsound(projection, draft)
                    for (caller, _, command, upload), actor in zip(writes, actors, strict=True):
                        outcome = repeat(caller, state, transaction) or draft.run(caller, actor, command)
                        if upload and isinstance(outcome, Stored) and outcome.changes:
                            transaction.store(upload)
                        outcomes.append((outcome, state))
                    draft.finish()
                projection.head = transaction.head
            except BaseException:
                if draft and draft.touched:
                    self._cache = None
                raise
            self._note_head(projection, force=draft.recovered)
        return outcomes

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=PATIENCE_SECONDS):
            raise Unavailable("The trial is busy. Send the request again shortly.")
        try:
            yield
        finally:
            self._lock.release()

    def _caught_up(self, head: Head, read: Callable[[int], Iterable[Record]]) -> Projection:
        cache = self._cache
        if cache and cache.head == head:
            return cache
        self._cache = None
        if cache:
            records = iter(read(cache.head.seq - 1))
            anchor = next(records, None)
            if anchor and (anchor[0], anchor[2]) == cache.head:
                cache.follow(records)
                self._cache = cache
                return cache
            self._note_head(cache)  # the database has lost what this process saw in it
        if not head.seq:
            raise NotFound(f"There is no trial {self.trial!r:.70}.")
        cache = Projection(self.trial, self.ledger.upload)
        cache.follow(read(0))
        self._cache, self._noted = cache, None
        return cache

    def _halt_if_unsound(self, projection: Projection, draft: PendingWrite) -> None:
        state, noted = draft.state, self._note.read()
        if noted and noted != self._noted:
            later = state.recoveries[noted.recoveries :]
            covered = any(noted.seq <= r.abandoned[0] and noted.assignments <= r.assignments for r in later)
            if covered or draft.holds(noted):
                self._noted = noted
            else:
                kept = later[-1].assignments if later else None
                draft.add_own(recovery.halt_for_restore(state, Head(noted.seq, noted.hash), noted.assignments, kept))
        if projection.faults:
            draft.add_own(recovery.halt_for_faults(state, projection.faults, noted.assignments if noted else 0))

    def _note_head(self, projection: Projection, *, force: bool = False) -> None:
        """While a restore halts the trial, the note keeps the abandoned head."""
        state = projection.state
        if state and "restore" not in state.halts:
            noted = Noted(len(state.recoveries), *projection.head, len(state.roster))
            if noted != self._noted:
                self._note.advance(noted, force=force)
                self._noted = noted


def _answered(outcome: Stored | Refused, state: TrialState) -> tuple[Stored, TrialState]:
    if isinstance(outcome, Refused):
        raise outcome
    return outcome, state


def _state_of(projection: Projection) -> TrialState:
    if projection.state is None:
        raise Conflict("The trial's first event is damaged. Run `equipoise audit`, and restore a backup.")
    return projection.state
