"""What blinded staff can read of a trial and its participants."""

from collections.abc import Iterable
from typing import Literal

from msgspec import DecodeError
from msgspec.structs import replace

from equipoise.audit.reads import access_stream
from equipoise.service import blinded
from equipoise.service.blinded import HistoryEntry, OutcomeState, Overview, ParticipantPage, ParticipantRecord
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import earlier_seq
from equipoise.service.store.search import holding, records_where
from equipoise.service.store.trial_log import state_of
from equipoise.trial import events as ev
from equipoise.trial.commands.clock import first_misdated_unless_closed
from equipoise.trial.names import search_key
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState

MISDATED = "Some events are dated in the future. The server's clock must be set, or those events corrected."


def overview(trial: TrialContext) -> Overview:
    """The trial's phase, the caller's sites, and what a form needs to know of the design."""
    own = trial.at_own_sites(Action.SEE_TRIAL)
    with trial.log.current() as state:
        return blinded.overview(state, sorted(filter(own, state.sites.values())), trial.may)


def progress(trial: TrialContext, as_of: int | None = None) -> blinded.Progress:
    """Recruitment and the completeness of outcomes by site, now or just after the event `as_of`.

    Only unblinded readers may give `as_of`, since the numbers of events show where the looks are.
    """
    trial.require(Action.OVERSEE)
    if as_of is not None:
        trial.require(Action.READ_UNBLINDED)
        past = state_of(trial.log.past.at(trial.existing_seq(as_of)))
        return blinded.progress(past, past.last_event_at)
    with trial.log.current() as state:
        now = trial.log.clock()
        found = blinded.progress(state, now)
        if not found.halted and first_misdated_unless_closed(state, now):
            return replace(found, halted=MISDATED)
        return found


def already_sent(trial: TrialContext) -> bool:
    """Whether an earlier request under the caller's idempotency key changed anything."""
    caller = trial.caller
    if caller.request is None:
        return False
    waiting = {(late.account, late.request[0]) for late in trial.log.late_unblindings.waiting()}
    if (caller.name, caller.request[0]) in waiting:
        return True
    if trial.may(Action.UNBLIND_FOR_SAFETY) and records_where(
        trial.log.ledger, access_stream(trial.id), holding(key=caller.request[0])
    ):
        return True
    with trial.log.current() as state:
        return bool(earlier_seq(caller, state))


def participant(trial: TrialContext, participant: str) -> ParticipantRecord:
    trial.require(Action.SEE_PARTICIPANTS)
    with trial.log.current() as state:
        return _records(trial, state, [trial.participant(state, Action.SEE_PARTICIPANTS, participant)])[0]


def find_participants(trial: TrialContext, text: str) -> list[ParticipantRecord]:
    """Everyone whose id, randomization number or kit code this is. That is usually one person, and never none."""
    trial.require(Action.SEE_PARTICIPANTS)
    with trial.log.current() as state:
        return _records(trial, state, trial.matches(state, Action.SEE_PARTICIPANTS, text).values())


def participants(
    trial: TrialContext,
    site: str | None = None,
    search: str = "",
    outstanding: Literal["due", "overdue"] | None = None,
    offset: int = 0,
    limit: int = 50,
) -> ParticipantPage:
    """A page of participants, the latest first. `search` is part of an id, a number or a kit code.

    With `outstanding`, it lists those who have such outcomes, the earliest first. Due includes overdue.
    """
    own, key = trial.at_own_sites(Action.SEE_PARTICIPANTS), search_key(search)
    with trial.log.current() as state:
        sites = {trial.site(state, Action.SEE_PARTICIPANTS, site)} if site else set(filter(own, state.sites.values()))
        found = [participant for participant in state.roster if participant.site in sites]
        if key:
            found = _matching(state, found, key)
        if outstanding:
            clock = blinded.OutcomeClock(state.design, trial.log.clock())
            states: set[OutcomeState] = {outstanding, "overdue"}
            found = [participant for participant in found if clock.has(participant, states)]
        else:
            found.reverse()
        return ParticipantPage(len(found), _records(trial, state, found[offset : offset + limit]))


def participant_history(trial: TrialContext, participant: str) -> list[HistoryEntry]:
    """Each change to a participant's record since their assignment, the oldest first."""
    trial.require(Action.SEE_PARTICIPANTS)
    with trial.log.current() as state:
        found = trial.participant(state, Action.SEE_PARTICIPANTS, participant)
        times = {seq: state.timeline.at(seq) for seq in found.history}
    entries = []
    for seq, at in times.items():
        try:
            event = ev.decode(trial.log.record(seq)[1])
        except DecodeError:  # damaged since it was cached, which the audit reports
            continue
        data = event.data
        if isinstance(data, ev.ParticipantUnblinded):  # the reason may give the arm away
            may_know = trial.may(Action.UNBLIND, found.site) or trial.may(Action.READ_UNBLINDED)
            data = data if may_know else replace(data, reason="")
        elif isinstance(data, ev.ParticipantFlagged) and data.same_as:  # who may be at another site
            data = (
                data
                if trial.may(Action.SEE_PARTICIPANTS, state.roster[data.same_as].site)
                else replace(data, same_as=None)
            )
        if isinstance(data, ev.RecordEvent | ev.KitReplaced):
            entries.append(HistoryEntry(at, event.actor.name, event.actor.signature, data))
    return entries


def _matching(state: TrialState, among: list[Participant], key: str) -> list[Participant]:
    """Those whose id, randomization number or kit code contains the search key."""
    by_kit = {holder for code, holder in state.stock.holders.values() if key in search_key(code)}
    return [
        each
        for each in among
        if key in search_key(each.id) or each.id in by_kit or key in search_key(each.number or "")
    ]


def _records(trial: TrialContext, state: TrialState, found: Iterable[Participant]) -> list[ParticipantRecord]:
    clock = blinded.OutcomeClock(state.design, trial.log.clock())
    return [blinded.record_of(state.design, p, clock, treats=trial.may(Action.RANDOMIZE, p.site)) for p in found]
