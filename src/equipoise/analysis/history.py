"""One pass over the log, which keeps what the state forgets: each draw, each look, and what was known when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from equipoise.allocation.ppb import Floats, Integers
from equipoise.allocation.schedule import Method
from equipoise.audit.log import Log
from equipoise.design import Design, Target, Value, changes_science
from equipoise.errors import Refused
from equipoise.trial import events as ev
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import LONG_AGO
from equipoise.trial.state.tallies import cutoff
from equipoise.trial.state.trial_state import TrialState

FOR_GOOD = 2**62
"""Later than any event."""


class Drawn(NamedTuple):
    """`ratio` is that of the design then in force."""

    draw: ev.Draw
    method: Method
    ratio: tuple[int, ...]


class InterimLook(NamedTuple):
    """Taken after `assigned` assignments, of which `enrolled` counted, with the stopping rules' bounds[rule]."""

    seq: int
    at: datetime
    assigned: int
    enrolled: int
    bounds: Integers
    unscheduled: bool


class Report(NamedTuple):
    """The participant at `place` had these values on record after event `since`, until event `until`."""

    place: int
    since: int
    until: int
    values: Mapping[str, Value | None]


@dataclass(frozen=True)
class Counted:
    """The participant at places[i] counted with values[i] (a cell or a score) from moment first[i] up to last[i]."""

    places: Integers
    values: Floats
    first: Integers
    last: Integers


class History:
    """A participant's place is their position in `participants`, and in `draws`, which is None if they had none.

    `design` is the one that the draws were made under, unless the rule was `changed_at` an event on the way.
    """

    def __init__(self, log: Log) -> None:
        self.draws: list[Drawn | None] = []
        self.looks: list[InterimLook] = []
        self.recruiting_looks: set[int] = set()
        """The events of the looks that were taken during recruitment, even after the rule changed."""
        self.duplicates: list[tuple[int, int]] = []
        """(the assignments made by the time that it was flagged, its place)."""
        self.changed_at: int | None = None
        self._reports: list[Report] = []
        self._places: dict[str, int] = {}
        self._reported_at: dict[int, int] = {}
        self._amended_at: int | None = None
        self._drawn_under: Design | None = None

        projection = Projection(log.trial, log.uploads)
        projection.follow(log.records(), self._observe)
        faults = projection.unacknowledged
        if faults or projection.state is None or projection.head.seq != log.length:
            problems = [f"event {fault.seq}: {fault.message}" for fault in faults]
            raise Refused("The log is damaged or cut short, so it cannot be analysed. Run `equipoise audit`.", problems)
        self.state, self.head = projection.state, projection.head
        self.design = self._drawn_under or self.state.design
        self.participants = list(self.state.roster)
        for place, since in self._reported_at.items():
            if self.participants[place].counts:
                self._reports.append(Report(place, since, FOR_GOOD, self.participants[place].values))

    def outcomes(self, target: Target, now: datetime) -> Floats:
        """The cell or score[place] that counts now, or NaN. Once the trial is closed, what never came is missing."""
        absent: dict[str, Value | None] = dict.fromkeys(target.components if self.state.closed else ())
        passed = cutoff(target, now)
        seen = [
            target.observe(absent | p.values) if p.counts and p.since <= passed else None for p in self.participants
        ]
        return np.array(seen, float)

    def counted(self, target: Target, seqs: Sequence[int], times: Sequence[datetime]) -> Counted:
        """What counted at each of some moments, given by their events and clock readings."""
        places, since, until = np.array([report[:3] for report in self._reports], np.int64).reshape(-1, 3).T
        values = np.array([target.observe(report.values) for report in self._reports], float)
        first, last = np.searchsorted(seqs, since), np.searchsorted(seqs, until)
        if target.follow_up_days:
            passed = np.maximum.accumulate(_microseconds([cutoff(target, time) for time in times]))
            followed = np.searchsorted(passed, _microseconds([each.since for each in self.participants]))
            first = np.maximum(first, followed[places])
        ever = (first < last) & ~np.isnan(values)
        return Counted(places[ever], values[ever], first[ever], last[ever])

    def _observe(self, state: TrialState, event: ev.Event) -> None:
        seq = state.seq + 1
        match fact := event.data:
            case ev.ParticipantRandomized():
                self._places[fact.participant] = len(self.draws)
                self.draws.append(Drawn(fact.draw, state.method, state.design.ratio) if fact.draw else None)
                if fact.draw:
                    self.changed_at = self.changed_at or self._amended_at
                    self._drawn_under = self._drawn_under or state.design
            case ev.OutcomesRecorded() | ev.OutcomesRetracted() | ev.ParticipantFlagged():
                participant = state.roster[fact.participant]
                place = self._places[participant.id]
                if participant.values and participant.counts:
                    self._reports.append(Report(place, self._reported_at[place], seq, participant.values))
                self._reported_at[place] = seq
                if isinstance(fact, ev.ParticipantFlagged) and fact.flag == "duplicate" and participant.counts:
                    self.duplicates.append((len(self.draws), place))
                elif isinstance(fact, ev.ParticipantFlagged) and fact.flag == "duplicate":
                    self.duplicates = [flagged for flagged in self.duplicates if flagged[1] != place]
            case ev.LookTaken() if fact.cause != "final":
                if state.phase in ("recruiting", "paused"):
                    self.recruiting_looks.add(seq)
                    self.changed_at = self.changed_at or self._amended_at
                if not self._amended_at:
                    bounds = (
                        state.looks.bounds(fact.cause, event.at) if state.design.stopping else np.zeros(0, np.int64)
                    )
                    assigned, unscheduled = len(self.draws), fact.cause == "unscheduled"
                    look = InterimLook(seq, event.at, assigned, state.enrolled, bounds, unscheduled)
                    self.looks.append(look)
            case ev.DesignAmended() if fact.closed_arms or _alters(state.design, Design.model_validate(fact.design)):
                if state.drawn or fact.closed_arms or state.looks.verdicts:
                    self._amended_at = self._amended_at or seq
                else:
                    self.looks.clear()


def scores_of(target: Target, values: Floats) -> Floats:
    """From cells to their scores. NaN stays NaN."""
    if not target.categorical:
        return values
    return np.where(np.isnan(values), np.nan, np.take(target.scores, np.nan_to_num(values).astype(np.int64)))


def _alters(old: Design, new: Design) -> bool:
    """Whether the amendment could change a draw or a verdict."""
    if old.allocation.power == "n/2N" and old.max_participants != new.max_participants:
        return True
    return any(getattr(old, key) != getattr(new, key) for key in ("arms", "eligibility", "allocation")) or bool(
        changes_science(old, new)
    )


def _microseconds(times: Sequence[datetime]) -> Integers:
    microsecond = timedelta(microseconds=1)
    return np.array([(time - LONG_AGO) // microsecond for time in times], np.int64)
