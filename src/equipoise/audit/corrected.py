"""What past decisions would have been, had later corrections been known at the time. The record stays as it is.

An entry that was corrected takes its last value from the moment it was first made. One that was retracted was
never made, and a duplicate never counted. An outcome that merely came later is no correction. The looks, the open
arms, the tickets and every earlier assignment are held as logged.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby, takewhile

import numpy as np
from msgspec import Struct, structs

from equipoise.allocation import adaptive
from equipoise.allocation.draw import pick, ticket
from equipoise.allocation.ppb import FAILED
from equipoise.audit.log import Log
from equipoise.audit.replay import Replay
from equipoise.audit.timeline import shares
from equipoise.audit.tolerance import BATCH
from equipoise.design import Value
from equipoise.ledger.chain import Record
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import standing_data
from equipoise.trial.state.arms import ArmSet, arm_set, to_mask
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import AnalysisPlan, Look, Snapshot
from equipoise.trial.state.tallies import Group, Tallies
from equipoise.trial.state.trial_state import TrialState


@dataclass
class Corrections:
    """Gathered by observing a whole log. Participants are known by the seq of their assignment."""

    values: dict[int, dict[str, tuple[int, Value | None]]] = field(default_factory=dict)
    """The seq of each outcome's last correction, and the value that it gave."""
    covariates: dict[int, dict[str, float]] = field(default_factory=dict)
    retracted: dict[int, dict[str, int]] = field(default_factory=dict)
    """The seq of each outcome's last retraction."""
    duplicates: set[int] = field(default_factory=set)

    def observe(self, state: TrialState, event: ev.Event) -> None:
        match fact := event.data:
            case ev.OutcomesRecorded() if fact.reason:
                participant = state.roster[fact.participant]
                for name in fact.values.keys() & participant.values.keys():
                    self.values.setdefault(participant.seq, {})[name] = state.seq + 1, fact.values[name]
            case ev.CovariatesRecorded() if fact.reason:
                self.covariates.setdefault(state.roster[fact.participant].seq, {}).update(fact.values)
            case ev.OutcomesRetracted():
                key = state.roster[fact.participant].seq
                for name in fact.outcomes:
                    self.retracted.setdefault(key, {})[name] = state.seq + 1
                    self.values.get(key, {}).pop(name, None)
            case ev.ParticipantFlagged(flag="duplicate", lifted=True):
                self.duplicates.discard(state.roster[fact.participant].seq)
            case ev.ParticipantFlagged(flag="duplicate"):
                self.duplicates.add(state.roster[fact.participant].seq)

    @property
    def participants(self) -> set[int]:
        return {*self.values, *self.covariates, *self.retracted, *self.duplicates}

    def right_values(self, participant: Participant, seq: int) -> dict[str, Value | None]:
        """In place of those on record at `seq`."""
        if participant.seq in self.duplicates:
            return {}
        last, retracted = self.values.get(participant.seq, {}), self.retracted.get(participant.seq, {})
        later = {name: value for name, (corrected_at, value) in last.items() if corrected_at >= seq}
        return {k: later.get(k, value) for k, value in participant.values.items() if retracted.get(k, 0) < seq}

    def right_record(self, participant: Participant, seq: int) -> Participant:
        right, corrected = copy(participant), self.covariates.get(participant.seq, {})
        right.values = self.right_values(participant, seq)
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
    its author can fit again, or if the integrator would not vouch for them.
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
    """With the arm that the same ticket would have given."""


class Counterfactual(Struct, frozen=True):
    """`arm` is what the same ticket gives with these weights, and `changed` says that it is not the logged one."""

    probabilities: dict[str, float]
    weights: dict[str, int]
    arm: str
    changed: bool


class CorrectedReplay(Replay, kw_only=True):
    """`corrected` is None where it cannot be worked out, or nothing was drawn. The last of the `notes` says which."""

    corrected: Counterfactual | None = None


def revisions(log: Log, corrections: Corrections, only: int | None = None) -> list[Revision]:
    """For every adaptive decision, or `only` the one at that seq."""
    if not corrections.participants:
        return []
    reviser = _Reviser(corrections, only)
    Projection(log.trial, log.uploads).follow(_upto(log.records(), only), reviser.observe)
    reviser.flush()
    return reviser.revisions


def replay_corrected(log: Log, replay: Replay) -> CorrectedReplay:
    found = CorrectedReplay(**structs.asdict(replay))
    corrections = Corrections()
    if replay.method == "adaptive":
        Projection(log.trial, log.uploads).follow(log.records(), corrections.observe)
    revision = next(iter(revisions(log, corrections, replay.seq)), None)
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


@dataclass
class _Case:
    revision: Revision
    data: Snapshot
    available: ArmSet
    decisions: list[PastDraw]
    shared: tuple[AnalysisPlan, list[Group], int, int]
    """The analysis, groups, subgroup and control, which the cases of one batch have in common."""


class _Reviser:
    """Puts the right values into a state of its own before each look, and weighs in batches what then differs."""

    def __init__(self, corrections: Corrections, only: int | None) -> None:
        self.revisions: list[Revision] = []
        self._corrections, self._only = corrections, only
        self._affected = corrections.participants
        self._stale: dict[int, Participant] = {}
        self._unflagged: set[int] = set()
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
                participant.values = self._corrections.right_values(participant, state.seq + 1)
                tallies.count(participant, 1)
            self._known = Snapshot(tallies.groups, tallies.snapshot(at), state.enrolled - len(self._unflagged))
        if len(self._queue) >= BATCH or state.looks.cache.slow:
            self.flush()

    def _right_records(self, state: TrialState, look: Look) -> Snapshot:
        """The look's own data, if no correction touches them."""
        records, corrections = standing_data(state, look).records, self._corrections
        assert records is not None
        seen = [each for each in records.participants if each.seq not in corrections.duplicates]
        right = [corrections.right_record(p, look.data_seq + 1) if p.seq in self._affected else p for p in seen]
        if right == list(records.participants):
            return look.data
        tallies = Tallies(state.design, right)
        right_records = structs.replace(records, participants=right)
        return Snapshot(tallies.groups, tallies.snapshot(look.data_at), len(right), records=right_records)

    def _decide(self, state: TrialState, look: Look, fact: ev.ParticipantRandomized, draw: ev.Draw) -> None:
        design, analysis = state.design, state.looks.analysis(state)
        known = self._known = self._known or self._right_records(state, look)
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


def _upto(records: Iterable[Record], last: int | None) -> Iterable[Record]:
    return records if last is None else takewhile(lambda record: record[0] <= last, records)
