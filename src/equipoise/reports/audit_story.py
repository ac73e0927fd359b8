"""Gathers what happened in a trial, in words, while the audit reads its events."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from equipoise.allocation.draw import ticket
from equipoise.allocation.ppb import PPB
from equipoise.audit.corrected import Corrections
from equipoise.design import Design, Value, changes
from equipoise.ledger.envelope import Actor
from equipoise.reports.pages import counted, moment
from equipoise.trial import events as ev
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.status import current_evidence
from equipoise.trial.views.summary import ArmSummary, add_posterior

MOST_DECISIONS = 100_000
"""A browser cannot open a longer list."""

Topic = Literal["amendments", "corrections", "errors", "unblindings", "uploads", "course"]

KINDS = {"best": "P(best)", "threshold": "P(beats threshold)", "variance": "Share of the variance"}
FLAGGED = {
    "withdrawn": "Withdrew. Still analysed as randomized.",
    "in_error": "Randomized in error. Still analysed as randomized.",
}
PLAIN: dict[type, str] = {
    ev.TrialPaused: "Recruitment was paused.",
    ev.TrialResumed: "The trial was resumed.",
    ev.RecruitmentEnded: "Recruitment was ended.",
    ev.TrialClosed: "The trial was closed, and its data locked.",
    ev.TrialReopened: "The locked data were reopened.",
    ev.TrialHalted: "Randomization was halted.",
    ev.TrialRecovered: "The trial was recovered after a restore.",
    ev.ChainStarted: "A new chain of tickets was committed.",
    ev.KeyChanged: "The signing key was changed.",
    ev.RedcapConnected: "A connection to REDCap was set up or changed.",
    ev.RedcapDisconnected: "The connection to REDCap was ended.",
}


class Entry(NamedTuple):
    seq: int
    at: datetime
    actor: Actor
    participant: str | None
    sentences: list[str]
    reason: str | None


class Assignment(NamedTuple):
    """One row of the list of assignments. `how` is the method of a draw, or the source of any other assignment."""

    seq: int
    place: int
    at: datetime | None
    participant: str
    site: str
    arm: str
    how: str
    look: int | None
    probabilities: list[int] | None
    weights: list[int] | None
    ticket: int | None


class FinalLook(NamedTuple):
    """`probabilities` maps each question that the look asked to the arms' probabilities."""

    seq: int
    at: datetime
    target: str
    arms: dict[str, ArmSummary]
    probabilities: dict[str, list[float]]


class Story:
    """The entries of the audit report. `amended_at` has the number of assignments before each amendment."""

    def __init__(self) -> None:
        self.corrections = Corrections()
        self.entries: dict[Topic, list[Entry]] = {topic: [] for topic in get_args(Topic)}
        self.signed: list[Entry] = []
        self.assignments: list[Assignment] = []
        self.final_looks: list[FinalLook] = []
        self.amended_at: list[int] = []
        self.kinds: dict[str, None] = {}
        """The adaptive rules that have drawn, in order."""

    def observe(self, state: TrialState, event: ev.Event) -> None:
        """Never fails, so that a report finds exactly what a plain audit does."""
        with suppress(Exception):  # an event that makes no sense here is the audit's to report
            self._gather(state, event)

    def _gather(self, state: TrialState, event: ev.Event) -> None:
        seq, fact = state.seq + 1, event.data
        if isinstance(fact, ev.ParticipantRandomized):
            if len(self.assignments) < MOST_DECISIONS:
                self.assignments.append(_assignment(state, event.at, fact))
            if fact.draw and state.method == "adaptive":
                self.kinds[state.design.allocation.rule] = None
            if fact.source != "manual":
                return
        elif isinstance(fact, ev.LookTaken):
            if fact.cause != "unscheduled":
                return
        elif isinstance(fact, ev.OutcomesRecorded | ev.CovariatesRecorded) and not fact.reason:
            return
        elif isinstance(fact, ev.TrialClosed) and state.looks.latest:
            self.final_looks.append(_final_look(state, state.looks.latest))
        self.corrections.observe(state, event)
        topic, sentences = _describe(state, fact)
        if not sentences:
            return
        participant, reason = getattr(fact, "participant", None), getattr(fact, "reason", None)
        entry = Entry(seq, event.at, event.actor, participant, sentences, reason)
        self.entries[topic].append(entry)
        if event.actor.signature:
            self.signed.append(entry)
        if isinstance(fact, ev.DesignAmended):
            self.amended_at.append(len(state.roster))


def _final_look(state: TrialState, look: ev.LookTaken) -> FinalLook:
    """`state` is as it was just after that look."""
    design, at = state.design, state.last_event_at
    arms = [ArmSummary() for _ in design.arms]
    add_posterior(arms, current_evidence(state, at), design.target)
    asked: dict[str, list[int]] = {}
    for level, by_kind in zip(design.subgroups, look.probabilities_by_subgroup(design.subgroups), strict=True):
        asked |= {_within(KINDS[kind], level): parts for kind, parts in (by_kind or {}).items()}
    asked |= {_within(f"Rule {check.rule}", check.subgroup): check.probabilities for check in look.checks}
    probabilities = {question: [part / PPB for part in parts] for question, parts in asked.items()}
    return FinalLook(state.seq, at, design.target.name, dict(zip(design.arms, arms, strict=True)), probabilities)


def _within(question: str, subgroup: str | None) -> str:
    return f"{question} in {subgroup}" if subgroup else question


def _assignment(state: TrialState, at: datetime, fact: ev.ParticipantRandomized) -> Assignment:
    seq, place, who = state.seq + 1, len(state.roster) + 1, (fact.participant, fact.site, fact.arm)
    if not (draw := fact.draw):
        return Assignment(seq, place, fact.randomized_at, *who, fact.source, None, None, None, None)
    probabilities = (draw.probabilities or {}).get(state.design.allocation.rule)
    drawn = ticket(bytes.fromhex(draw.link))
    return Assignment(seq, place, at, *who, state.method, draw.look, probabilities, draw.weights, drawn)


def _describe(state: TrialState, fact: ev.TrialFact) -> tuple[Topic, list[str]]:
    """Returns the topic that an event is listed under, and the sentences that describe it."""
    match fact:
        case ev.DesignAmended():
            return "amendments", list(_amendment(state.design, fact))
        case ev.OutcomesRecorded():
            was = state.roster[fact.participant].values
            return "corrections", _changed(was, {name: new for name, new in fact.values.items() if name in was})
        case ev.CovariatesRecorded():
            return "corrections", _changed(state.roster[fact.participant].covariates, fact.values)
        case ev.TimesCorrected():
            moved = f"Events {fact.first:,} to {fact.last:,} were redated, to begin at {moment(fact.at)}."
            return "corrections", [moved, "The looks since then are void."]
        case ev.OutcomesRetracted():
            was = state.roster[fact.participant].values
            return "corrections", [f"{name} was retracted; it had been {_value(was[name])}." for name in fact.outcomes]
        case ev.StrataCorrected():
            participant = state.roster[fact.participant]
            return "corrections", _changed(participant.corrected_strata or participant.strata, fact.strata)
        case ev.ParticipantFlagged(lifted=True):
            return "errors", [f"No longer marked as {fact.flag.replace('_', ' ')}."]
        case ev.ParticipantFlagged():
            return "errors", [FLAGGED.get(fact.flag, f"A duplicate of {fact.same_as}. No longer counted.")]
        case ev.ParticipantRandomized():
            return "errors", [f"Assigned to {fact.arm} by hand, not drawn here."]
        case ev.KitReplaced():
            return "errors", [f"Given the replacement kit {fact.kit}{' by hand' * fact.by_hand}."]
        case ev.ParticipantUnblinded():
            late = [f"The arm was given at {moment(fact.answered_at)}, and logged later."] * bool(fact.answered_at)
            arm = state.design.arms[state.roster[fact.participant].arm]
            return "unblindings", [f"Unblinded. The arm is {arm}.", *late]
        case ev.DrawsUploaded():
            return "uploads", _upload(fact)
    return "course", [_step(fact)]


def _upload(fact: ev.DrawsUploaded) -> list[str]:
    stated = {"Model file": fact.model_file, "Software": fact.software, "Diagnostics": fact.diagnostics}
    return [
        f"An upload of {counted(fact.rows, 'posterior draw')}, said to be fitted to the data as of event "
        f"{fact.data_as_of:,}.",
        *(f"{what}: {text or 'not stated'}" for what, text in stated.items()),
    ]


def _step(fact: ev.TrialFact) -> str:
    match fact:
        case ev.SiteAdded() | ev.SiteSuspended() | ev.SiteReinstated():
            return f"The site {fact.site} was {type(fact).__name__.removeprefix('Site').lower()}."
        case ev.VerdictDecided():
            return f"Verdict {fact.verdict} was {'accepted' if fact.accepted else 'overruled'}."
        case ev.KitsAdded():
            return f"Added to the stock: {counted(len(fact.kits), 'kit')}."
        case ev.KitsRelisted():
            return f"Listed again: {counted(len(fact.kits), 'kit')}."
        case ev.KitsCounted():
            return f"The kits at {fact.site} were counted: {len(fact.missing)} missing, {len(fact.found)} found again."
        case ev.SiteZoneSet():
            return f"The time zone of {fact.site} was set to {fact.zone}."
        case ev.KitsRetired():
            return f"Retired as {fact.condition}: {counted(len(fact.codes), 'kit')}."
        case ev.LookTaken():
            return "An unscheduled look was taken."
    return PLAIN[type(fact)]


def _amendment(old: Design, fact: ev.DesignAmended) -> Iterator[str]:
    differences = changes(old, Design.model_validate(fact.design))
    yield from (f"{difference.rstrip('.')}." for difference in differences)
    yield from (f"The arm {arm} was closed." for arm in fact.closed_arms)
    yield from (f"The document {name} has the SHA-256 {digest}." for name, digest in fact.documents.items())
    if fact.algorithm is not None:
        yield f"The trial moved to algorithm {fact.algorithm}."
    if not differences:
        yield "The design is otherwise unchanged."


def _changed(old: Mapping[str, Value | None], new: Mapping[str, Value | None]) -> list[str]:
    return [f"{k} changed from {_value(old[k])} to {_value(value)}." for k, value in new.items() if old[k] != value]


def _value(value: Value | None) -> str:
    return "missing" if value is None else str(value)
