"""Noticing that the database has lost events that were committed, through a restore or a failover."""

from collections.abc import Iterator

from sqlalchemy import column, select, table

from equipoise.ledger.chain import Head
from equipoise.ledger.store import Transaction
from equipoise.service.store.catch_up import holds
from equipoise.service.store.head_note import HeadNote, Noted
from equipoise.trial.commands import recovery
from equipoise.trial.events import TrialFact
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.trial_state import TrialState

timelines = table("timelines", column("stream"), column("timeline"))


class RollbackWatch:
    """Compares one trial's log with this home's note of its head, and with the PostgreSQL timeline it was written on.

    The note shows a loss only to a node that wrote the lost events. The timeline changes at every failover, and
    so shows one to every node.
    """

    def __init__(self, stream: str, note: HeadNote) -> None:
        self.note = note
        self._stream = stream
        self._checked: Noted | None = None
        """A note that the cached log is known to contain."""
        self._timeline: int | None = None

    def forget(self) -> None:
        """Call this when the cache is rebuilt, since the new one may come from another database."""
        self._checked = self._timeline = None

    def halts(self, state: TrialState, noted: Noted | None, transaction: Transaction) -> Iterator[TrialFact]:
        """The halts that a restore or a failover calls for. `noted` is what the note holds now."""
        if noted and noted != self._checked:
            head = Head(noted.seq, noted.hash)
            later = state.recoveries[noted.recoveries :]  # the recoveries since the note was written
            recovered = any(noted.seq <= each.abandoned[0] and noted.assignments <= each.assignments for each in later)
            if recovered or holds(head, transaction.read):
                self._checked = noted
            else:
                kept = later[-1].assignments if later else None
                yield from recovery.halt_for_restore(state, head, noted.assignments, kept, noted.kit_changes)
        if self.store_timeline(transaction):
            yield from recovery.halt_for_failover(state, noted.assignments if noted else 0)

    def store_timeline(self, transaction: Transaction) -> bool:
        """Record the server's timeline for this trial, and say whether it replaces another."""
        timeline = transaction.timeline
        if timeline is None or timeline == self._timeline:
            return False
        this = timelines.c.stream == self._stream
        stored = transaction.connection.scalar(select(timelines.c.timeline).where(this))
        if stored == timeline:
            self._timeline = timeline
            return False
        change = timelines.insert().values(stream=self._stream) if stored is None else timelines.update().where(this)
        transaction.connection.execute(change.values(timeline=timeline))
        return stored is not None

    def note_head(self, projection: Projection, *, recovered: bool = False) -> None:
        """Note the committed head. While a restore halts the trial, the note keeps the abandoned head."""
        state = projection.state
        if state and "restore" not in state.halts:
            noted = Noted(len(state.recoveries), *projection.head, len(state.roster), state.kit_changes)
            if noted != self._checked:
                self.note.advance(noted, force=recovered)
                self._checked = noted
