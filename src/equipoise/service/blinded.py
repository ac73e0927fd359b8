"""All that a blinded role can be shown. No type here has room for a probability, a weight or a verdict.

`arm` is filled only in an open trial, for staff at the participant's own site.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from equipoise.design import Continuous, Design, Ordinal, Value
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


class OutcomeField(Struct, frozen=True):
    """What a form needs to ask for an outcome."""

    type: str
    follow_up_days: float
    levels: list[str] | None
    unit: str | None
    range: tuple[float, float] | None
    codes: dict[str, Value]


class Overview(Struct, frozen=True):
    """`sites` are the caller's own. `eligibility` lists the protocol's subsets, for those who randomize."""

    id: str
    title: str
    phase: Phase
    masking: str
    sites: list[str]
    suspended_sites: list[str]
    strata: dict[str, list[str]]
    eligibility: list[list[str]]
    outcomes: dict[str, OutcomeField]


class OutcomeEntry(Struct, frozen=True):
    state: OutcomeState
    value: Value | None
    due_at: datetime | None


class ParticipantRecord(Struct, frozen=True, omit_defaults=True):
    """`kit` is the one that they hold now, and `strata` are as corrected."""

    participant: str
    site: str
    randomized_at: datetime | None
    source: str
    strata: dict[str, str]
    flags: list[str]
    outcomes: dict[str, OutcomeEntry]
    arm: str | None = None
    number: str | None = None
    kit: str | None = None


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
    """`halted` is the cause of a halt, if any. `by_month` counts randomizations that have a date."""

    phase: Phase
    halted: str | None
    participants: int
    max_participants: int
    sites: dict[str, SiteProgress]
    outcomes: dict[str, dict[OutcomeState, int]]
    by_month: dict[str, int]


class OutcomeClock:
    """Tells the state of an outcome at one time."""

    def __init__(self, design: Design, now: datetime) -> None:
        self.waits = {name: timedelta(days=outcome.follow_up_days) for name, outcome in design.outcomes.items()}
        self._cutoffs = {name: (now - wait, now - wait - GRACE) for name, wait in self.waits.items()}

    def state(self, participant: Participant, name: str) -> OutcomeState:
        if name in participant.values:
            return "missing" if participant.values[name] is None else "recorded"
        due, overdue = self._cutoffs[name]
        return "in follow-up" if participant.since > due else "due" if participant.since > overdue else "overdue"

    def has(self, participant: Participant, states: Iterable[OutcomeState]) -> bool:
        unfinished = participant.counts and len(participant.values) < len(self.waits)
        return unfinished and any(self.state(participant, name) in states for name in self.waits)


def overview(state: TrialState, sites: list[str], *, randomizes: bool) -> Overview:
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
        for name, outcome in design.outcomes.items()
    }
    suspended = [site for site in sites if site in state.suspended]
    subsets = design.eligibility if randomizes else []
    return Overview(
        design.id, design.title, state.phase, design.masking, sites, suspended, design.strata, subsets, fields
    )


def record_of(design: Design, participant: Participant, clock: OutcomeClock, *, treats: bool) -> ParticipantRecord:
    since = participant.randomized_at
    outcomes = {
        name: OutcomeEntry(clock.state(participant, name), participant.values.get(name), since and since + wait)
        for name, wait in clock.waits.items()
    }
    return ParticipantRecord(
        participant.id,
        participant.site,
        since,
        participant.source,
        dict(participant.corrected_strata or participant.strata),
        list(participant.flags),
        outcomes,
        design.arms[participant.arm] if treats and design.masking == "open" else None,
        participant.number,
        participant.replacement_kit or participant.kit,
    )


def progress(state: TrialState, now: datetime) -> Progress:
    clock = OutcomeClock(state.design, now)
    counting = [participant for participant in state.roster if participant.counts]
    enrolled = Counter(participant.site for participant in counting)
    latest = dict.fromkeys(enrolled, LONG_AGO)
    for participant in counting:
        latest[participant.site] = max(latest[participant.site], participant.since)
    by_site: dict[str, Counter[OutcomeState]] = {site: Counter() for site in state.sites.values()}
    by_outcome: dict[str, Counter[OutcomeState]] = {name: Counter() for name in clock.waits}
    for name, total in by_outcome.items():
        for (site, found), count in Counter((p.site, clock.state(p, name)) for p in counting).items():
            by_site[site][found] += count
            total[found] += count
    months = Counter((p.since.year, p.since.month) for p in counting if p.since != LONG_AGO)
    dated = {site: at for site, at in latest.items() if at != LONG_AGO}
    return Progress(
        state.phase,
        next((halt.reason for halt in state.halts.values()), None),
        state.enrolled,
        state.design.max_participants,
        {s: SiteProgress(enrolled[s], s in state.suspended, dated.get(s), dict(n)) for s, n in by_site.items()},
        {name: dict(total) for name, total in by_outcome.items()},
        {f"{year}-{month:02d}": count for (year, month), count in sorted(months.items())},
    )
