"""The part of a trial's state that concerns looks: the tallies, the schedule, the verdicts and the open arms."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from equipoise.allocation.evidence import Evidence
from equipoise.design import Design
from equipoise.stats import JointDraws
from equipoise.trial import events as ev
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_set, every_arm
from equipoise.trial.state.external import Uploads, joint_draws, read_stored
from equipoise.trial.state.roster import LONG_AGO, Participant
from equipoise.trial.state.schedule import Schedule
from equipoise.trial.state.snapshot import Look, evidence_of
from equipoise.trial.state.tallies import Tallies, TallySnapshot
from equipoise.trial.state.verdicts import ArmStatus, Ruling

if TYPE_CHECKING:
    from equipoise.trial.state.trial_state import TrialState

Method = Literal["adaptive", "blocks", "fixed", "minimization"]


class DrawCache:
    """Uploaded draws that have been read. It depends on what was asked, so it is no part of the state proper."""

    def __init__(self, uploads: Uploads) -> None:
        self.uploads = uploads
        self.table: tuple[str, DrawTable] | None = None
        self.draws: tuple[object, JointDraws | None] = (None, None)


class Looks:
    """`TrialState` keeps this up to date through the methods from `enrolled` onwards."""

    def __init__(self, design: Design, uploads: Uploads) -> None:
        self.design = design
        self.tallies = Tallies(design)
        self.schedule = Schedule(design)
        self.look: Look | None = None
        self.look_seqs: list[int] = []
        self.course = self._before_final = ArmStatus(every_arm(design))
        self._open_since = [(LONG_AGO, self.course.open)]
        self.upload: ev.DrawsUploaded | None = None
        self.cache = DrawCache(uploads)

    def copy(self, twins: Mapping[int, Participant]) -> "Looks":
        """For a copy of the roster, whose participants are given by their seq."""
        twin = copy(self)
        twin.tallies, twin.schedule = self.tallies.copy(twins), self.schedule.copy()
        twin.look = self.look and replace(self.look, decided={})
        twin.look_seqs, twin._open_since = self.look_seqs.copy(), self._open_since.copy()
        twin.cache = copy(self.cache)
        return twin

    def method(self, enrolled: int) -> Method:
        """How the next draw gets its weights. An adaptive rule keeps to blocks until a look has probabilities."""
        rule = self.design.allocation
        if enrolled < (rule.burn_in or 0):
            return "blocks"
        if rule.rule == "best" or rule.rule == "threshold":
            return "adaptive" if self.look and self.look.probabilities else "blocks"
        return rule.rule

    @property
    def open(self) -> ArmSet:
        return self.course.open

    offered = open

    @property
    def concluded(self) -> bool:
        return self.course.concluded

    recruitment_over = concluded

    @property
    def control(self) -> str | None:
        return self.design.control

    @property
    def verdicts(self) -> "tuple[Ruling, ...]":
        return self.course.rulings

    def available(self, strata: Mapping[str, str], eligible: ArmSet | None) -> ArmSet:
        return self.course.open if eligible is None else self.course.open & eligible

    def require_drawable(self, strata: Mapping[str, str]) -> None:
        pass

    def check_amendment(self, state: "TrialState", new: Design, algorithm: object) -> None:
        pass

    def void(self, state: "TrialState", first: int) -> None:
        pass

    def open_at(self, time: datetime) -> ArmSet:
        return next(arms for since, arms in reversed(self._open_since) if since <= time)

    def look_due(self, state: "TrialState", now: datetime) -> ev.LookCause | None:
        """The look that must be taken before the next draw."""
        if state.enrolled >= self.schedule.next_allocation and state.phase == "recruiting":
            return "allocation"
        return "stopping" if self.analysis_due(state, now) else None

    def analysis_due(self, state: "TrialState", now: datetime) -> bool:
        return self.schedule.analysis_due(self.tallies, now) and not (state.closed or self.course.concluded)

    def tallies_at(self, state: "TrialState", now: datetime, *, final: bool = False) -> TallySnapshot:
        return (Tallies(self.design, state.roster, final=True) if final else self.tallies).frozen(now)

    def evidence(self, look: Look) -> Evidence:
        return evidence_of(self.design, look.groups, [look.tallies], self.draws())

    def uploaded(self, upload: ev.DrawsUploaded) -> DrawTable:
        cache = self.cache
        if cache.table is None or cache.table[0] != upload.upload:
            cache.table = upload.upload, read_stored(cache.uploads, upload.upload)
        return cache.table[1]

    def draws(self) -> JointDraws | None:
        """The external posterior in force, if the design takes one."""
        if not (self.upload and self.design.allocation.posterior):
            return None
        key = self.upload, self.design, self.course.open
        if self.cache.draws[0] != key:
            self.cache.draws = key, joint_draws(self.design, self.uploaded(self.upload), self.course.open)
        return self.cache.draws[1]

    def hold_draws(self, digest: str, table: DrawTable) -> None:
        """Have draws at hand that are not committed yet."""
        self.cache.table = digest, table

    def enrolled(self, participant: Participant) -> None:
        self.tallies.enrol(participant)

    def record_changing(self, participant: Participant, state: "TrialState | None" = None) -> None:
        """Called before any change to a participant's record. `record_changed` follows the change."""
        if participant.values:
            self.tallies.count(participant, -1)

    def record_changed(self, participant: Participant) -> None:
        self.tallies.count(participant, 1)

    def amended(self, state: "TrialState", fact: ev.DesignAmended) -> None:
        """`state` has the new design already."""
        old, new = self.design, state.design
        added = every_arm(new) & ~every_arm(old)
        self.design, self.look = new, None
        self.course = self.course.amended((self.course.open | added) & ~arm_set(new, fact.closed_arms))
        self.tallies = Tallies(new, state.roster)
        self.schedule = Schedule(new, {k: n for k, n in self.schedule.analysed.items() if k in new.targets})
        self._note_open_arms(state.last_event_at)

    def reopened(self, state: "TrialState") -> None:
        self.course = self.course.reopened(self._before_final)
        self._note_open_arms(state.last_event_at)

    def apply(self, state: "TrialState", fact: ev.LookEvent, actor: object = None) -> None:
        """`state` has the event's seq and time already."""
        match fact:
            case ev.LookTaken():
                self._take_look(state, fact)
            case ev.DrawsUploaded():
                self.upload, self.look = fact, None
            case ev.VerdictDecided():
                self.course = self.course.after_decision(self.design, fact.verdict, accepted=fact.accepted)
        self._note_open_arms(state.last_event_at)

    def _take_look(self, state: "TrialState", fact: ev.LookTaken) -> None:
        seq, at = state.seq, state.last_event_at
        self.look_seqs.append(seq)
        self.schedule.look_taken(fact.cause, self.tallies, at, state.enrolled)
        if fact.failed:
            return
        final, groups = fact.cause == "final", self.tallies.groups
        if final:
            self.course = self._before_final = self.course.lapsing(lambda _: True)
        for verdict in fact.verdicts:
            evidence = evidence_of(self.design, groups, [fact.tallies], None)
            self.course = self.course.after_verdict(evidence, seq, verdict, final=final)
        if not final:
            self.look = Look(seq, at, state.enrolled, groups, fact.tallies, self.course.open, fact.probabilities)

    def _note_open_arms(self, at: datetime) -> None:
        if self.course.open != self._open_since[-1][1]:
            self._open_since.append((at, self.course.open))
