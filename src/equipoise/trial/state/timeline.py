"""When each event happened, after any correction of a wrong clock."""

from bisect import bisect_right
from datetime import datetime, timedelta


class Timeline:
    """Each event's time. Consecutive events with the same time, such as those of one write, share an entry."""

    def __init__(self, started: datetime) -> None:
        self._seqs, self._times = [1], [started]
        self.latest = started

    def copy(self) -> "Timeline":
        twin = Timeline(self.latest)
        twin._seqs, twin._times = self._seqs.copy(), self._times.copy()
        return twin

    def add(self, seq: int, at: datetime) -> None:
        if at != self._times[-1]:
            self._seqs.append(seq)
            self._times.append(at)
            self.latest = max(self.latest, at)

    def at(self, seq: int) -> datetime:
        return self._times[bisect_right(self._seqs, seq) - 1]

    def between(self, first: int, last: int) -> list[datetime]:
        """The distinct times of these events, in the log's order."""
        return self._times[bisect_right(self._seqs, first) - 1 : bisect_right(self._seqs, last)]

    def first_after(self, time: datetime) -> int | None:
        """The first event that is dated later than this."""
        return next((seq for seq, at in zip(self._seqs, self._times, strict=True) if at > time), None)

    def shift(self, first: int, last: int, by: timedelta) -> None:
        times = dict(zip(self._seqs, self._times, strict=True)) | {seq: self.at(seq) for seq in (first, last + 1)}
        self._seqs = sorted(times)
        self._times = [times[seq] + by if first <= seq <= last else times[seq] for seq in self._seqs]
        self.latest = max(self._times)
