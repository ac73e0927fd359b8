"""A trial as it stood at an earlier event, without applying every event since the first each time."""

import threading

from equipoise.ledger.store import Ledger
from equipoise.service.store.snapshot_files import SnapshotFiles, StoredState
from equipoise.service.store.snapshot_fingerprint import fingerprint
from equipoise.trial.state.projection import Projection, stream_of

SHORTEST_INTERVAL = 2048
MOST_SNAPSHOTS = 16
MOST_EVENTS_KEPT_IN_MEMORY = 262_144


class SnapshotCache:
    """Keeps snapshots at even intervals, which double as the log grows.

    A snapshot is used only if the stored events up to it are unchanged, so every answer is that of a full rebuild.
    The audit never uses one.
    """

    def __init__(self, trial: str, ledger: Ledger, files: SnapshotFiles) -> None:
        self._trial, self._stream, self._ledger, self._files = trial, stream_of(trial), ledger, files
        self._failed_at: int | None = None
        """A snapshot that could not be made, because the log is damaged before it or the disk is full."""
        self._lock = threading.Lock()
        self._last_used: StoredState | None = None
        """A copy of it is made in a fraction of the time that its file takes to load."""
        self._asked_before = False
        """A process that asks only once, as a command does, is spared that copy."""

    def at(self, seq: int) -> Projection:
        """The trial just after this event. Returns a copy, which the caller may advance."""
        snapshot = self._latest(seq, self._last_used)
        projection = snapshot.projection
        if self._asked_before and 0 < projection.head.seq <= MOST_EVENTS_KEPT_IN_MEMORY:
            self._last_used, projection = snapshot, projection.copy()
        self._asked_before = True
        projection.follow(self._ledger.read(self._stream, projection.head.seq, seq))
        return projection

    def nearest(self, seq: int) -> Projection:
        """The latest snapshot at or before this event, or else a projection of no events."""
        return self._latest(seq).projection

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
            projection, digest = self._latest(missing[0])
            for seq in (seq for seq in wanted if seq > projection.head.seq):
                # The fingerprint comes first, so that damage done meanwhile cannot become part of it unnoticed.
                digest = fingerprint(self._ledger, self._stream, seq, SHORTEST_INTERVAL, (projection.head.seq, digest))
                projection.follow(self._ledger.read(self._stream, projection.head.seq, seq))
                if projection.faults or projection.head.seq != seq or not self._files.save(projection, digest):
                    self._failed_at = seq
                    break
            self._files.keep_only(wanted)

    def clear(self) -> None:
        self._last_used = None
        self._files.keep_only([])

    def _latest(self, seq: int, at_hand: StoredState | None = None) -> StoredState:
        """The latest snapshot at or before this event. If the events under it have changed, all are deleted."""
        if latest := max((at for at in self._files.seqs() if at <= seq), default=0):
            snapshot = at_hand if at_hand and at_hand.projection.head.seq == latest else self._files.load(latest)
            if snapshot and snapshot.fingerprint == fingerprint(self._ledger, self._stream, latest, SHORTEST_INTERVAL):
                return snapshot
            self.clear()
        return StoredState(Projection(self._trial, self._ledger.upload), b"")
