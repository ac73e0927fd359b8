"""What past decisions would have been, had later corrections been known at the time. The record stays as it is.

An entry that was corrected takes its last value from the moment it was first made. One that was retracted was
never made, and a duplicate never counted. An outcome that merely came later is no correction. The looks, the open
arms, the tickets and every earlier assignment are held as logged.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

import numpy as np
from msgspec import DecodeError, Struct, structs

from equipoise.allocation import adaptive
from equipoise.allocation.draw import pick, ticket
from equipoise.allocation.ppb import FAILED
from equipoise.audit.log import Log
from equipoise.audit.replay import Replay
from equipoise.audit.timeline import shares
from equipoise.audit.tolerance import BATCH
from equipoise.design import Value
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import standing_data
from equipoise.trial.state.arms import ArmSet, arm_set, to_mask
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import AnalysisPlan, Look, Snapshot
from equipoise.trial.state.tallies import Group, Tallies
from equipoise.trial.state.trial_state import TrialState

Correction = ev.OutcomesRecorded | ev.CovariatesRecorded | ev.OutcomesRetracted | ev.ParticipantFlagged
"""The events that can correct a record. One that does so has a reason."""


@dataclass
class Corrections:
    """The corrections in a whole log. Participants are known by the seq of their assignment."""

    values: dict[int, dict[str, tuple[int, Value | None]]] = field(default_factory=dict)
    """The seq of each outcome's last correction, and the value that it gave."""
    covariates: dict[int, dict[str, float]] = field(default_factory=dict)
    retracted: dict[int, dict[str, int]] = field(default_factory=dict)
    """The seq of each outcome's last retraction."""
    duplicates: set[int] = field(default_factory=set)

    def observe(self, state: TrialState, event: ev.Event) -> None:
        fact = event.data
        if isinstance(fact, Correction) and fact.reason:
            self.add(state.seq + 1, state.roster[fact.participant].seq, fact)

    def add(self, seq: int, participant: int, fact: Correction) -> None:
        """A first value that came with a remark is kept too. No earlier look saw that outcome, so it changes none."""
        match fact:
            case ev.OutcomesRecorded():
                self.values.setdefault(participant, {}).update({name: (seq, v) for name, v in fact.values.items()})
            case ev.CovariatesRecorded():
                self.covariates.setdefault(participant, {}).update(fact.values)
            case ev.OutcomesRetracted():
                for name in fact.outcomes:
                    self.retracted.setdefault(participant, {})[name] = seq
                    self.values.get(participant, {}).pop(name, None)
            case ev.ParticipantFlagged(flag="duplicate", lifted=True):
                self.duplicates.discard(participant)
            case ev.ParticipantFlagged(flag="duplicate"):
                self.duplicates.add(participant)

    @property
    def participants(self) -> set[int]:
        return {*self.values, *self.covariates, *self.retracted, *self.duplicates}

    def corrected_values(self, participant: Participant, seq: int) -> dict[str, Value | None]:
        """The outcomes that the participant should have had on record just before the event `seq`."""
        if participant.seq in self.duplicates:
            return {}
        last, retracted = self.values.get(participant.seq, {}), self.retracted.get(participant.seq, {})
        later = {name: value for name, (corrected_at, value) in last.items() if corrected_at >= seq}
        return {k: later.get(k, value) for k, value in participant.values.items() if retracted.get(k, 0) < seq}

    def corrected_record(self, participant: Participant, seq: int) -> Participant:
        right, corrected = copy(participant), self.covariates.get(participant.seq, {})
        right.values = self.corrected_values(participant, seq)
        right.covariates = {name: corrected.get(name, value) for name, value in participant.covariates.items()}
        return right


class PastDraw(Struct, frozen=True, gc=False):
    seq: int
    participant: str
    arm: str
    ticket: int


class Revision(Struct, kw_only=True, gc=False):
    """The decisions that shared a look and their available arms, where corrections change what that look knew.

    Probabilities and weights are parts per 10^9. They stay empty if the posterior was an uploaded one, which only
    its author can fit again, or if an integral missed its accuracy.
    """

    look: int
    first: PastDraw
    decisions: int = 0
    kind: str
    logged_probabilities: list[int]
    logged_weights: list[int]
    probabilities: list[int] = []
    weights: list[int] = []
    changed: list[tuple[PastDraw, str]] = []
    """Each decision whose ticket would have given another arm, with that arm."""


class Counterfactual(Struct, frozen=True):
    """`arm` is what the same ticket gives with these weights, and `changed` says that it is not the logged one."""

    probabilities: dict[str, float]
    weights: dict[str, int]
    arm: str
    changed: bool


class CorrectedReplay(Replay, kw_only=True):
    """`corrected` is None where it cannot be worked out, or nothing was drawn. The last of the `notes` says which."""

    corrected: Counterfactual | None = None


def revisions(log: Log, corrections: Corrections) -> list[Revision]:
    """A revision for each group of adaptive decisions whose data the corrections change."""
    if not corrections.participants:
        return []
    reviser = _Reviser(corrections)
    Projection(log.trial, log.uploads).follow(log.records(), reviser.observe)
    reviser.flush()
    return reviser.revisions


def replay_corrected(log: Log, replay: Replay, trial_at: Callable[[int], Projection]) -> CorrectedReplay:
    """`trial_at` gives the trial just after an event, as a copy that may be changed."""
    found = CorrectedReplay(**structs.asdict(replay))
    revision = _revision_of(log, replay.known.seq, replay.seq, trial_at) if replay.known else None
    if replay.link is None:
        note = "No outcome had a part in it here, so no correction can change it."
    elif revision is None:
        found.corrected = Counterfactual(replay.probabilities, replay.weights, replay.arm, False)
        note = "No later correction changes what this decision knew."
    elif not revision.weights and replay.known and replay.known.draws:
        note = "Outcomes were corrected later, but the posterior was uploaded: only its author can fit it again."
    elif not revision.weights:
        note = "Outcomes were corrected later, but the corrected probabilities could not be integrated."
    else:
        arm = revision.changed[0][1] if revision.changed else replay.arm
        weights = dict(zip(replay.weights, revision.weights, strict=True))
        found.corrected = Counterfactual(shares(weights, revision.probabilities), weights, arm, arm != replay.arm)
        gives = f"would have given {arm}" if revision.changed else "would still have given the same arm"
        note = f"Had later corrections been known, the same ticket {gives}. The assignment stands."
    found.notes = [*replay.notes, note]
    return found


def _revision_of(log: Log, look: int, seq: int, trial_at: Callable[[int], Projection]) -> Revision | None:
    """The revision of the decision at `seq`. Only participants who came before its `look` can bear on it."""
    since_look, correcting = [], []
    for record in log.records():
        if look <= record[0] <= seq:
            since_look.append(record)
        if '"reason"' in record[1]:  # spares decoding most events
            with suppress(DecodeError):  # a damaged event
                fact = ev.decode(record[1]).data
                if isinstance(fact, Correction) and fact.reason:
                    correcting.append((record[0], fact))
    if not correcting or (before_look := trial_at(look - 1)).state is None:
        return None
    roster, corrections = before_look.state.roster, Corrections()
    for corrected_at, correction in correcting:
        with suppress(KeyError):  # a later participant
            corrections.add(corrected_at, roster[correction.participant].seq, correction)
    if not corrections.participants:
        return None
    reviser = _Reviser(corrections, roster, only=seq)
    before_look.follow(since_look, reviser.observe)
    reviser.flush()
    return next(iter(reviser.revisions), None)


@dataclass
class _Case:
    revision: Revision
    data: Snapshot
    available: ArmSet
    decisions: list[PastDraw]
    shared: tuple[AnalysisPlan, list[Group], int, int]
    """The analysis, groups, subgroup and control, which the cases of one batch have in common."""


class _Reviser:
    """Observes a state, and puts the corrected values into it before each look. Changed looks are weighed in batches.

    `enrolled` are the participants whom that state has already. `only` restricts the work to the decision at that seq.
    """

    def __init__(self, corrections: Corrections, enrolled: Iterable[Participant] = (), only: int | None = None) -> None:
        self.revisions: list[Revision] = []
        self._corrections, self._only = corrections, only
        self._affected = corrections.participants
        self._stale = {each.seq: each for each in enrolled if each.seq in self._affected}
        """Participants whose values must be corrected before the next look."""
        self._unflagged = {seq for seq, each in self._stale.items() if seq in corrections.duplicates and each.counts}
        """Duplicates who still count, because their flag comes later."""
        self._known: Snapshot | None = None
        """What the standing look would have seen. For a slow model it is worked out when a decision needs it."""
        self._at_look: dict[tuple[int, ArmSet, int], _Case] = {}
        self._queue: list[_Case] = []

    def observe(self, state: TrialState, event: ev.Event) -> None:
        match fact := event.data:
            case ev.OutcomesRecorded():
                if (participant := state.roster[fact.participant]).seq in self._affected:
                    self._stale[participant.seq] = participant
            case ev.ParticipantRandomized():
                if state.seq + 1 in self._corrections.duplicates:
                    self._unflagged.add(state.seq + 1)
                if fact.draw and fact.draw.look and state.looks.look and self._only in (None, state.seq + 1):
                    self._decide(state, state.looks.look, fact, fact.draw)
            case ev.ParticipantFlagged(flag="duplicate"):
                if (seq := state.roster[fact.participant].seq) in self._corrections.duplicates:
                    (self._unflagged.add if fact.lifted else self._unflagged.discard)(seq)
            case ev.LookTaken(failed=False) if fact.cause != "final":
                self._look(state, event.at)

    def _look(self, state: TrialState, at: datetime) -> None:
        self._known, self._at_look, tallies = None, {}, state.looks.tallies
        if not state.looks.cache.slow:
            while self._stale:
                _, participant = self._stale.popitem()
                tallies.count(participant, -1)
                participant.values = self._corrections.corrected_values(participant, state.seq + 1)
                tallies.count(participant, 1)
            self._known = Snapshot(tallies.groups, tallies.snapshot(at), state.enrolled - len(self._unflagged))
        if len(self._queue) >= BATCH or state.looks.cache.slow:
            self.flush()

    def _corrected_records(self, state: TrialState, look: Look) -> Snapshot:
        """A slow look's data with the corrections made. If none applies, returns the look's own data."""
        records, corrections = standing_data(state, look).records, self._corrections
        assert records is not None
        seen = [each for each in records.participants if each.seq not in corrections.duplicates]
        right = [corrections.corrected_record(p, look.data_seq + 1) if p.seq in self._affected else p for p in seen]
        if right == list(records.participants):
            return look.data
        tallies = Tallies(state.design, right)
        fixed_records = structs.replace(records, participants=right)
        return Snapshot(tallies.groups, tallies.snapshot(look.data_at), len(right), records=fixed_records)

    def _decide(self, state: TrialState, look: Look, fact: ev.ParticipantRandomized, draw: ev.Draw) -> None:
        design, analysis = state.design, state.looks.analysis(state)
        known = self._known = self._known or self._corrected_records(state, look)
        rule, target = design.allocation, design.target.name
        same_power = not isinstance(rule.power, str | list) or known.enrolled == look.data.enrolled
        if known.records is None and known.tallies[target] == look.data.tallies[target] and same_power:
            return
        eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
        available = state.looks.available(fact.strata, eligible)
        subgroup, control = design.subgroup_of(fact.strata), state.looks.arms.control
        decision = PastDraw(state.seq + 1, fact.participant, fact.arm, ticket(bytes.fromhex(draw.link)))
        if (key := (subgroup, available, control)) not in self._at_look:
            logged = (draw.probabilities or {})[rule.rule]
            revision = Revision(
                look=look.seq, first=decision, kind=rule.rule, logged_probabilities=logged, logged_weights=draw.weights
            )
            self.revisions.append(revision)
            self._at_look[key] = _Case(revision, known, available, [], (analysis, known.groups, subgroup, control))
            if analysis.models[target].follows_outcomes:
                self._queue.append(self._at_look[key])
        self._at_look[key].revision.decisions += 1
        self._at_look[key].decisions.append(decision)

    def flush(self) -> None:
        queue, self._queue = self._queue, []
        for _, cases in groupby(queue, lambda case: (case.shared, case.data.records and id(case))):
            _revise(list(cases))


def _revise(cases: list[_Case]) -> None:
    analysis, _, subgroup, control = cases[0].shared
    design, evidence, rows = analysis.design, analysis.evidence([case.data for case in cases]), np.arange(len(cases))
    arms, controls = to_mask(design, [case.available for case in cases]), np.full_like(rows, control)
    parts = adaptive.probabilities(evidence, subgroup, rows, arms, controls)
    weights = adaptive.weigh(evidence, subgroup, rows, arms, controls, parts).weights
    for case, found, weighed in zip(cases, parts[design.allocation.rule].tolist(), weights, strict=True):
        if FAILED not in weighed:
            case.revision.probabilities, case.revision.weights = found, weighed.tolist()
            picked = pick(weighed[None], np.array([[decision.ticket for decision in case.decisions]]))[0]
            instead = zip(case.decisions, (design.arms[arm] for arm in picked), strict=True)
            case.revision.changed = [(decision, arm) for decision, arm in instead if arm != decision.arm]
