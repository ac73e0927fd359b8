"""Everything that a blinded role can be shown. No type here has a field for a probability, a weight or a verdict.

`arm` is filled in only in an open trial, and only for staff at the participant's own site.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from equipoise.design import Continuous, Design, Ordinal, Value
from equipoise.ledger.envelope import Signature
from equipoise.service.permissions import Action
from equipoise.trial.events import HaltCause, KitReplaced, RecordEvent, TrialPaused
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.roster import LONG_AGO, Participant
from equipoise.trial.state.trial_state import Phase, TrialState

GRACE = timedelta(days=7)
"""An outcome is due once its follow-up has passed, and overdue this much later."""

OutcomeState = Literal["recorded", "missing", "in follow-up", "due", "overdue"]


class Assignment(Struct, frozen=True, omit_defaults=True):
    """The answer to a randomization: an `arm`, a `number` or a `kit`, as the trial is masked."""

    participant: str
    randomized_at: datetime | None
    receipt: str
    arm: str | None = None
    number: str | None = None
    kit: str | None = None
    warning: str | None = None


class CovariateField(Struct, frozen=True):
    unit: str
    range: tuple[float, float]


class Pause(Struct, frozen=True):
    """`reason` is shown only to those who oversee the trial."""

    by: str
    at: datetime
    reason: str | None


class OutcomeField(Struct, frozen=True):
    """What a form needs to ask for one value. A time to event has two: whether it happened, and the days."""

    type: str
    follow_up_days: float
    levels: list[str] | None
    unit: str | None
    range: tuple[float, float] | None
    codes: dict[str, Value]


class Overview(Struct, frozen=True):
    """What a trial's forms and pages need to know of it.

    `sites` are the caller's own. `eligibility` lists the protocol's subsets, for those who enrol participants.
    `halted` is the cause of a halt. `can_restart` is False unless the caller may restart recruitment.
    """

    id: str
    title: str
    phase: Phase
    masking: str
    sites: list[str]
    suspended_sites: list[str]
    strata: dict[str, list[str]]
    eligibility: list[list[str]]
    outcomes: dict[str, OutcomeField]
    covariates: dict[str, CovariateField]
    zones: dict[str, str]
    halted: HaltCause | None
    paused: Pause | None
    can_restart: bool
    redcap: bool


class OutcomeEntry(Struct, frozen=True):
    state: OutcomeState
    value: Value | None
    due_at: datetime | None


class ParticipantRecord(Struct, frozen=True, omit_defaults=True):
    """One participant's record. `strata` are as corrected, and `revision` rises with every change.

    `kit` is the one that they hold now. If it is a replacement, `first_kit` is the one given at randomization.
    """

    participant: str
    site: str
    randomized_at: datetime | None
    source: str
    strata: dict[str, str]
    flags: list[str]
    outcomes: dict[str, OutcomeEntry]
    revision: int
    arm: str | None = None
    number: str | None = None
    kit: str | None = None
    first_kit: str | None = None
    covariates: dict[str, float] = {}
    eligible: list[str] | None = None


class HistoryEntry(Struct, frozen=True):
    """One event about a participant since their assignment. None of these events names an arm."""

    at: datetime
    by: str
    signature: Signature | None
    data: RecordEvent | KitReplaced


class ParticipantPage(Struct, frozen=True):
    total: int
    participants: list[ParticipantRecord]


class SiteProgress(Struct, frozen=True):
    """`outcomes` counts all of the site's outcomes by their state."""

    participants: int
    suspended: bool
    last_randomized_at: datetime | None
    outcomes: dict[OutcomeState, int]


class Progress(Struct, frozen=True):
    """Recruitment and the completeness of outcomes.

    `halted` is the reason for a halt, if any. `by_month` counts the randomizations that have a date.
    """

    phase: Phase
    halted: str | None
    participants: int
    max_participants: int
    sites: dict[str, SiteProgress]
    outcomes: dict[str, dict[OutcomeState, int]]
    by_month: dict[str, int]


class OutcomeClock:
    """Says whether each outcome is recorded, in follow-up, due or overdue at one time."""

    def __init__(self, design: Design, now: datetime) -> None:
        self.waits = {name: timedelta(days=outcome.follow_up_days) for name, outcome in design.fields.items()}
        self._cutoffs = {name: (now - wait, now - wait - GRACE) for name, wait in self.waits.items()}

    def state(self, participant: Participant, name: str) -> OutcomeState:
        if name in participant.values:
            return "missing" if participant.values[name] is None else "recorded"
        due, overdue = self._cutoffs[name]
        if participant.since > due:
            return "in follow-up"
        return "due" if participant.since > overdue else "overdue"

    def has(self, participant: Participant, states: Iterable[OutcomeState]) -> bool:
        """Whether the participant counts, and has an unrecorded outcome in one of these states."""
        unfinished = participant.counts and len(participant.values) < len(self.waits)
        return unfinished and any(self.state(participant, name) in states for name in self.waits)


def kit_superseded(current: str) -> str:
    return f"This kit has been replaced since. The participant's kit is now {current}."


def overview(state: TrialState, sites: list[str], may: Callable[[Action], bool]) -> Overview:
    design = state.design
    fields = {
        name: OutcomeField(
            outcome.type,
            outcome.follow_up_days,
            outcome.levels if isinstance(outcome, Ordinal) else None,
            outcome.unit if isinstance(outcome, Continuous) else None,
            outcome.range if isinstance(outcome, Continuous) else None,
            outcome.codes,
        )
        for name, outcome in design.fields.items()
    }
    paused = None
    if (pause := state.pause) and isinstance(pause.data, TrialPaused) and state.phase == "paused":
        paused = Pause(pause.actor.name, pause.at, pause.data.reason if may(Action.OVERSEE) else None)
    return Overview(
        id=design.id,
        title=design.title,
        phase=state.phase,
        masking=design.masking,
        sites=sites,
        suspended_sites=[site for site in sites if site in state.suspended],
        strata=design.strata,
        eligibility=design.eligibility if may(Action.RANDOMIZE) or may(Action.ENTER_MANUAL) else [],
        outcomes=fields,
        covariates={name: CovariateField(each.unit, each.range) for name, each in design.covariates.items()},
        zones={site: state.zones[site] for site in sites if site in state.zones},
        halted=next(iter(state.halts), None),
        paused=paused,
        can_restart=state.can_restart and may(Action.RESTART),
        redcap=state.redcap is not None,
    )


def record_of(design: Design, participant: Participant, clock: OutcomeClock, *, treats: bool) -> ParticipantRecord:
    """A participant's record. `treats` says that the reader is on the staff of the participant's site."""
    since = participant.randomized_at
    outcomes = {
        name: OutcomeEntry(clock.state(participant, name), participant.values.get(name), since and since + wait)
        for name, wait in clock.waits.items()
    }
    return ParticipantRecord(
        participant=participant.id,
        site=participant.site,
        randomized_at=since,
        source=participant.source,
        strata=dict(participant.corrected_strata or participant.strata),
        flags=list(participant.flags),
        outcomes=outcomes,
        revision=participant.revision,
        arm=design.arms[participant.arm] if treats and design.masking == "open" else None,
        number=participant.number,
        kit=participant.replacement_kit or participant.kit,
        first_kit=participant.kit if participant.replacement_kit else None,
        covariates=dict(participant.covariates),
        eligible=arm_names(design, participant.eligible) if treats and participant.eligible else None,
    )


def progress(state: TrialState, now: datetime) -> Progress:
    clock = OutcomeClock(state.design, now)
    counting = [participant for participant in state.roster if participant.counts]
    enrolled = Counter(participant.site for participant in counting)
    latest = dict.fromkeys(enrolled, LONG_AGO)
    for participant in counting:
        latest[participant.site] = max(latest[participant.site], participant.since)
    by_site: dict[str, Counter[OutcomeState]] = {site: Counter() for site in state.sites.values()}
    by_outcome: dict[str, Counter[OutcomeState]] = {name: Counter() for name in state.design.outcomes}
    for name, total in by_outcome.items():
        for (site, found), count in Counter((p.site, clock.state(p, name)) for p in counting).items():
            by_site[site][found] += count
            total[found] += count
    months = Counter((p.since.year, p.since.month) for p in counting if p.since != LONG_AGO)
    dated = {site: at for site, at in latest.items() if at != LONG_AGO}
    return Progress(
        phase=state.phase,
        halted=next((halt.reason for halt in state.halts.values()), None),
        participants=state.enrolled,
        max_participants=state.design.max_participants,
        sites={
            site: SiteProgress(enrolled[site], site in state.suspended, dated.get(site), dict(counts))
            for site, counts in by_site.items()
        },
        outcomes={name: dict(total) for name, total in by_outcome.items()},
        by_month={f"{year}-{month:02d}": count for (year, month), count in sorted(months.items())},
    )
