"""Reads the log once, and keeps what the trial's state does not: each draw, each look, and what was known when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from equipoise.allocation.schedule import Method
from equipoise.arrays import Floats, Integers, Mask
from equipoise.audit.log import Log
from equipoise.design import Design, Target, Value
from equipoise.design.outcomes.time_to_event import days_field
from equipoise.errors import Refused
from equipoise.trial import events as ev
from equipoise.trial.state.arms import NO_ARMS, ArmSet, arm_set
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import LONG_AGO
from equipoise.trial.state.tallies import is_reported
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.state.verdicts import TrialArms
from equipoise.versions import Algorithm, algorithm_numbered

NEVER = 2**62
"""A seq that is later than any event's."""
MICROSECOND = timedelta(microseconds=1)


class Drawn(Struct, frozen=True, gc=False):
    """`available` has the arms that the draw was among, and `ratio` is that of the design then in force."""

    weights: list[int]
    method: Method
    available: ArmSet
    ratio: tuple[int, ...]
    link: str


@dataclass(frozen=True)
class Step:
    """An event that could change the course of the trial. `assigned` is the number of assignments before it."""

    seq: int
    assigned: int


@dataclass(frozen=True)
class Amendment(Step):
    """A design came into force. The trial's first design counts as an amendment too."""

    design: Design
    algorithm: Algorithm
    closed: ArmSet = NO_ARMS


@dataclass(frozen=True)
class Duplicate(Step):
    """The participant at `place` was flagged as a duplicate, or the flag was `lifted`."""

    place: int
    lifted: bool


@dataclass(frozen=True)
class InterimLook(Step):
    """A look that tested bounds[rule] on the log as of the event `data_seq` and the time `data_at`.

    If verdicts are binding, `reported` has the share of the due outcomes that had been reported, for each target that a
    rule judges.
    """

    bounds: Integers
    unscheduled: bool
    data_seq: int
    data_at: datetime
    reported: Mapping[str, float]


class Covariates(NamedTuple):
    """The event `seq` gave the participant at `place` these values."""

    seq: int
    place: int
    values: Mapping[str, float]


class OutcomeRecord(Struct, frozen=True, gc=False):
    """The participant at `place` had these values on record after event `since`, until event `until`."""

    place: int
    since: int
    until: int
    values: Mapping[str, Value | None]


@dataclass(frozen=True)
class Counted:
    """The participant at places[i] had values[i] from moment first[i] up to last[i].

    A value is a cell or a score, or NaN if it was declared missing. A time to event also has `days`, as reported.
    """

    places: Integers
    values: Floats
    days: Floats
    first: Integers
    last: Integers


class History:
    """The course of a trial, as its log records it.

    A participant's place is their index in `participants` and in `draws`. The draw is None for an arm that was imported
    or assigned by hand. `steps` leaves out the looks that came after recruitment had ended for good.
    """

    def __init__(self, log: Log) -> None:
        self.draws: list[Drawn | None] = []
        self.steps: list[Step] = []
        self.covariates: list[Covariates] = []
        self.statuses: list[tuple[int, TrialArms]] = []
        """Each status of the arms that someone was assigned under, with the first such place."""
        self.first_upload: Step | None = None
        self._reports: list[OutcomeRecord] = []
        self._places: dict[int, int] = {}
        self._reported_at: dict[int, int] = {}
        self._observed: dict[Target, tuple[Mask, Floats, Floats]] = {}
        self._late_looks: set[int] = set()

        projection = Projection(log.trial, log.uploads)
        projection.follow(log.records(), self._observe)
        faults = projection.unacknowledged
        if faults or projection.state is None or projection.head.seq != log.length:
            problems = [f"event {fault.seq}: {fault.message}" for fault in faults]
            raise Refused("The log is damaged or cut short, so it cannot be analysed. Run `equipoise audit`.", problems)
        self.state, self.head = projection.state, projection.head
        self.participants = list(self.state.roster)
        self.steps = [step for step in self.steps if step.seq not in self._late_looks]
        for place, since in self._reported_at.items():
            if self.participants[place].counts:
                self._reports.append(OutcomeRecord(place, since, NEVER, self.participants[place].values))

    @cached_property
    def looks(self) -> list[InterimLook]:
        return [step for step in self.steps if isinstance(step, InterimLook)]

    @cached_property
    def amendments(self) -> list[Amendment]:
        """The design that the first participant was assigned under, and each later one that anyone was."""
        found = [step for step in self.steps if isinstance(step, Amendment)]
        return [each for each in found if each.assigned < max(len(self.draws), 1)]

    @cached_property
    def adapted(self) -> bool:
        """Whether outcomes ever shaped a draw's weights."""
        return any(each and each.method == "adaptive" for each in self.draws)

    @cached_property
    def since(self) -> Integers:
        """When each participant's follow-up began, in microseconds."""
        return microseconds([each.since for each in self.participants])

    def counted(self, target: Target, seqs: Sequence[int] | Integers, times: Integers) -> Counted:
        """Finds the outcomes that counted at each of some moments.

        Moment i is just after the event seqs[i], at times[i] in microseconds.
        """
        places, since, until = self._report_spans
        if target not in self._observed:
            reports = [report.values for report in self._reports]
            given = [each.get(days_field(target.name)) for each in reports] if target.time_to_event else np.nan
            self._observed[target] = (
                np.array([is_reported(target, each) for each in reports], bool),
                np.array([target.observe(each) for each in reports], float),
                np.broadcast_to(np.array(given, float), len(reports)),
            )
        reported, values, days = self._observed[target]
        first, last = np.searchsorted(seqs, since), np.searchsorted(seqs, until)
        if target.follow_up_days and not target.time_to_event:
            passed = np.maximum.accumulate(times - timedelta(days=target.follow_up_days) // MICROSECOND)
            first = np.maximum(first, np.searchsorted(passed, self.since[places]))
        ever = (first < last) & reported
        return Counted(places[ever], values[ever], days[ever], first[ever], last[ever])

    @cached_property
    def _report_spans(self) -> Integers:
        return np.array([(each.place, each.since, each.until) for each in self._reports], np.int64).reshape(-1, 3).T

    def _observe(self, state: TrialState, event: ev.Event) -> None:
        seq, assigned = state.seq + 1, len(self.draws)
        if not self.steps:
            self.steps.append(Amendment(1, 0, state.design, state.algorithm))
        match fact := event.data:
            case ev.ParticipantRandomized():
                self._places[seq] = assigned
                self.draws.append(_drawn(state, fact))
                self._late_looks.clear()
                if not self.statuses or self.statuses[-1][1] is not state.looks.arms:
                    self.statuses.append((assigned, state.looks.arms))
            case ev.CovariatesRecorded():
                self.covariates.append(Covariates(seq, self._places[state.roster[fact.participant].seq], fact.values))
            case ev.OutcomesRecorded() | ev.OutcomesRetracted() | ev.ParticipantFlagged():
                participant = state.roster[fact.participant]
                place = self._places[participant.seq]
                if participant.values and participant.counts:
                    self._reports.append(OutcomeRecord(place, self._reported_at[place], seq, participant.values))
                self._reported_at[place] = seq
                if isinstance(fact, ev.ParticipantFlagged) and fact.flag == "duplicate":
                    self.steps.append(Duplicate(seq, assigned, place, fact.lifted))
            case ev.LookTaken() if fact.cause != "final" and not fact.failed:
                self.steps.append(_look(state, event.at, fact))
                if state.phase not in ("recruiting", "paused"):
                    self._late_looks.add(seq)
            case ev.DrawsUploaded():
                self.first_upload = self.first_upload or Step(seq, assigned)
            case ev.DesignAmended():
                design = Design.model_validate(fact.design)
                algorithm = state.algorithm if fact.algorithm is None else algorithm_numbered(fact.algorithm)
                self.steps.append(Amendment(seq, assigned, design, algorithm, arm_set(design, fact.closed_arms)))


def microseconds(times: Sequence[datetime]) -> Integers:
    return np.array([(time - LONG_AGO) // MICROSECOND for time in times], np.int64)


def _drawn(state: TrialState, fact: ev.ParticipantRandomized) -> Drawn | None:
    if not fact.draw:
        return None
    available = state.looks.available(fact.strata, arm_set(state.design, fact.eligible) if fact.eligible else None)
    return Drawn(fact.draw.weights, state.method, available, state.design.ratio, fact.draw.link)


def _look(state: TrialState, at: datetime, fact: ev.LookTaken) -> InterimLook:
    design, looks = state.design, state.looks
    data_seq, data_at = fact.as_of or (state.seq, at)
    judged = (design.target_of(rule) for rule in design.stopping if design.allocation.binding)
    return InterimLook(
        seq=state.seq + 1,
        assigned=len(state.roster),
        bounds=looks.bounds(fact.cause, at) if design.stopping else np.zeros(0, np.int64),
        unscheduled=fact.cause == "unscheduled",
        data_seq=data_seq,
        data_at=data_at,
        reported={target.name: looks.tallies.reported_share(target, data_at) for target in judged},
    )
