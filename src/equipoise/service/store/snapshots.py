"""A trial as it stood at an earlier event, without applying every event since the first each time."""

import threading

from equipoise.ledger.chain import Head, link_fault, origin
from equipoise.ledger.store import Ledger
from equipoise.service.store.snapshot_files import SnapshotFiles
from equipoise.trial.state.projection import Projection, stream_of

SHORTEST_INTERVAL = 2048
MOST_SNAPSHOTS = 16
LONGEST_KEPT_IN_MEMORY = 65_536


class SnapshotCache:
    """Keeps snapshots at even intervals, which double as the log grows.

    A snapshot is used only if the stored events still hash to it, so every answer is that of a full rebuild.
    The audit never uses one.
    """

    def __init__(self, trial: str, ledger: Ledger, files: SnapshotFiles) -> None:
        self._trial, self._stream, self._ledger, self._files = trial, stream_of(trial), ledger, files
        self._failed_at: int | None = None
        """A snapshot that could not be made, because the log is damaged before it or the disk is full."""
        self._lock = threading.Lock()
        self._last_used: Projection | None = None
        """A copy of it is made in a fraction of the time that its file takes to load."""

    def at(self, seq: int) -> Projection:
        """The trial just after this event. Returns a copy, which the caller may advance."""
        last = self._last_used
        if last and last.head.seq == self._latest_seq(seq) and self._log_leads_to(last.head):
            projection = last.copy()
        else:
            projection = self.nearest(seq)
            if 0 < projection.head.seq <= LONGEST_KEPT_IN_MEMORY:
                self._last_used = projection.copy()
        projection.follow(self._ledger.read(self._stream, projection.head.seq, seq))
        return projection

    def nearest(self, seq: int) -> Projection:
        """The latest snapshot at or before this event, or else a projection of no events."""
        if latest := self._latest_seq(seq):
            snapshot = self._files.load(latest)
            if snapshot and self._log_leads_to(snapshot.head):
                return snapshot
            self.clear()
        return Projection(self._trial, self._ledger.upload)

    def update(self) -> None:
        """Make the snapshots that the log's present length calls for, and delete the others."""
        length, interval = self._ledger.head(self._stream).seq, SHORTEST_INTERVAL
        while length // interval > MOST_SNAPSHOTS:
            interval *= 2
        wanted = list(range(interval, length + 1, interval))
        with self._lock:
            missing = sorted(set(wanted) - set(self._files.seqs()))
            if not missing or missing[0] == self._failed_at:
                return
            projection = self.nearest(missing[0])
            for seq in (seq for seq in wanted if seq > projection.head.seq):
                projection.follow(self._ledger.read(self._stream, projection.head.seq, seq))
                if projection.faults or projection.head.seq != seq or not self._files.save(projection):
                    self._failed_at = seq
                    break
            self._files.keep_only(wanted)

    def clear(self) -> None:
        self._last_used = None
        self._files.keep_only([])

    def _latest_seq(self, seq: int) -> int:
        return max((at for at in self._files.seqs() if at <= seq), default=0)

    def _log_leads_to(self, head: Head) -> bool:
        last: tuple[int, str] = origin(self._stream)
        for record in self._ledger.read(self._stream, upto=head.seq):
            if link_fault(last, record):
                return False
            last = record[0], record[2]
        return last == head
