"""A trial as it stood at an earlier event, without applying every event since the first each time."""

import threading

from equipoise.ledger.chain import Head, broken_links
from equipoise.ledger.store import Ledger
from equipoise.trial.state.projection import Projection, stream_of

EVENTS_A_MARK = 2048
MOST_MARKS = 32


class SnapshotCache:
    """Keeps the state at every EVENTS_A_MARK-th event, up to a limit that bounds the memory.

    A mark is used only if the stored events still hash to it, so every answer is that of a cold rebuild.
    """

    def __init__(self, trial: str, ledger: Ledger) -> None:
        self._trial, self._stream, self._ledger = trial, stream_of(trial), ledger
        self._marks: list[Projection] = []
        self._asked = False
        self._lock = threading.Lock()

    def at(self, seq: int) -> Projection:
        """The caller's own, to follow further."""
        if self._asked:  # marks would only slow a process that asks once
            self.mark_up_to(seq)
        self._asked = True
        usable = self._marks[: seq // EVENTS_A_MARK]
        if usable and self._is_stored(usable[-1].head):
            projection = usable[-1].copy()
        else:
            projection = Projection(self._trial, self._ledger.upload)
            if usable:
                self._marks = []
        projection.follow(self._ledger.read(self._stream, projection.head.seq, seq))
        return projection

    def mark_up_to(self, seq: int) -> None:
        with self._lock:
            marks = self._marks
            while len(marks) < min(seq // EVENTS_A_MARK, MOST_MARKS):
                mark = marks[-1].copy() if marks else Projection(self._trial, self._ledger.upload)
                end = (len(marks) + 1) * EVENTS_A_MARK
                mark.follow(self._ledger.read(self._stream, mark.head.seq, end))
                if mark.faults or mark.head.seq != end:
                    return
                marks.append(mark)

    def _is_stored(self, head: Head) -> bool:
        if next(broken_links(self._stream, self._ledger.read(self._stream, upto=head.seq)), None) is not None:
            return False
        return [Head(seq, digest) for seq, _, digest in self._ledger.read(self._stream, head.seq - 1, head.seq)] == [
            head
        ]
