"""What each event does to a trial's state. Each function raises if its event cannot follow those before it."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from equipoise.design import Design, Value
from equipoise.trial import events as ev
from equipoise.trial.keyring import Commitment
from equipoise.trial.state.arms import arm_set, every_arm, shared
from equipoise.trial.state.balance import Balance, same_balance
from equipoise.trial.state.roster import LONG_AGO, Participant
from equipoise.trial.text import folded
from equipoise.versions import GUARDS, algorithm_numbered

if TYPE_CHECKING:
    from equipoise.trial.state.trial_state import TrialState

ABOUT_OTHER_STREAMS = ("access", "accounts", "stream", "bundle")
NOT_ABOUT_ONE_EVENT = (*ABOUT_OTHER_STREAMS, "checkpoint", "receipt")
"""The kinds of fault whose seq does not name a damaged event of the trial's own log."""

_EMPTY: dict[str, Any] = {}
"""Shared by every participant who has no outcomes or no covariates, to save memory."""


def apply(state: "TrialState", event: ev.Event) -> None:
    """Change the state as the event says. It has the event's seq and time already."""
    fact = event.data
    if type(fact) is ev.ParticipantRandomized:
        _enrol(state, fact, event.at)
    elif type(fact) is ev.OutcomesRecorded or isinstance(fact, ev.RecordEvent):  # the first test is much the quicker
        _change_record(state, state.roster[fact.participant], fact)
    elif isinstance(fact, ev.LookEvent):
        state.looks.apply(state, fact, event.actor)
    elif isinstance(fact, ev.KitEvent):
        _change_stock(state, fact, event.version)
    elif isinstance(fact, ev.IntegrityEvent):
        _change_integrity(state, fact, event.version)
    else:
        _change_conduct(state, event)


def _enrol(state: "TrialState", fact: ev.ParticipantRandomized, at: datetime) -> None:
    design = state.design
    arm = design.arms.index(fact.arm)
    eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
    since = at if fact.draw else fact.randomized_at or LONG_AGO
    if fact.source == "manual":
        offered = state.looks.offered_at(since, fact.strata)
    else:
        offered = state.looks.available(fact.strata, None) or state.looks.offered
    available = offered & eligible if eligible else offered
    if eligible or arm not in available:
        available = shared(available | {arm})
    site = state.sites[fact.site.casefold()]
    levels = tuple(map(fact.strata.__getitem__, design.strata)) if design.strata else ()
    if (strata := state.shared_strata.get(levels)) is None:
        if any(level not in design.strata[factor] for factor, level in fact.strata.items()):
            raise ValueError("a stratum is not in the design")
        strata = state.shared_strata[levels] = fact.strata
    participant = Participant(
        id=fact.participant,
        seq=state.seq,
        site=site,
        arm=arm,
        available=available,
        source=fact.source,
        since=since,
        strata=strata,
        eligible=eligible,
        number=fact.number,
        kit=fact.kit,
        values=_EMPTY,
        covariates=fact.covariates or _EMPTY,
        first_covariates=fact.covariates or _EMPTY,
    )
    state.roster.add(participant)
    if fact.draw:
        state.link = bytes.fromhex(fact.draw.link)
        state.links_used += 1
        state.drawn += 1
        state.filled = False
        if state.method == "blocks":
            stratum = state.balance.stratum(site, strata, eligible)
            state.balance.take_place(stratum, state.looks.available(strata, eligible), state.link, arm)
    _count_enrolled(state, participant, 1)
    state.looks.enrolled(participant)
    if fact.number:
        state.by_number.add(fact.number, participant)
        state.next_number += 1
    if fact.kit:
        _give_kit(state, fact.kit, participant, must_be_listed=fact.source != "imported")


def _count_enrolled(state: "TrialState", participant: Participant, sign: int) -> None:
    state.enrolled += sign
    state.filled |= state.enrolled >= state.design.max_participants
    if state.design.allocation.rule == "minimization" and participant.seq > state.balanced_since:
        stratum = state.balance.stratum(participant.site, participant.strata, participant.eligible)
        state.balance.count(stratum, participant.arm, sign)


def _change_record(state: "TrialState", participant: Participant, fact: ev.RecordEvent) -> None:
    state.looks.record_changing(participant, state)
    participant.history += (state.seq,)
    match fact:
        case ev.OutcomesRecorded():
            participant.values = _shared_values(participant.values | fact.values)
            state.outcomes_changed = state.seq
        case ev.OutcomesRetracted():
            participant.values = {k: v for k, v in participant.values.items() if k not in fact.outcomes}
            state.outcomes_changed = state.seq
        case ev.CovariatesRecorded():
            participant.covariates = {**participant.covariates, **fact.values}
        case ev.ParticipantFlagged():
            counted, others = participant.counts, tuple(f for f in participant.flags if f != fact.flag)
            participant.flags = others if fact.lifted else (*others, fact.flag)
            if fact.flag == "duplicate":
                participant.same_as = fact.same_as
            _count_enrolled(state, participant, participant.counts - counted)
        case ev.StrataCorrected():
            participant.corrected_strata = fact.strata
        case ev.ParticipantUnblinded():
            if "unblinded" not in participant.flags:
                participant.flags += ("unblinded",)
    state.looks.record_changed(participant)


def _shared_values(values: dict[str, Value | None]) -> dict[str, Value | None]:
    """Returns the same dict for equal outcomes, to save memory. Measurements seldom repeat, so they are not shared."""
    return values if float in map(type, values.values()) else _values_of(*values.items())


@lru_cache(maxsize=1024)
def _values_of(*items: tuple[str, Value | None]) -> dict[str, Value | None]:
    return dict(items)


def _give_kit(state: "TrialState", code: str, participant: Participant, *, must_be_listed: bool = True) -> None:
    state.stock.give(code, participant.id, must_be_listed=must_be_listed)
    state.stock.events[state.seq] = ()
    state.kit_changes += 1


def _change_stock(state: "TrialState", fact: ev.KitEvent, log_format: int) -> None:
    state.stock.events[state.seq] = fact.kits if isinstance(fact, ev.KitsAdded | ev.KitsRelisted) else ()
    match fact:
        case ev.KitsAdded():
            state.stock.add(fact.kits, shelve_held=not GUARDS[log_format].safe_kits)
        case ev.KitsRelisted():
            state.stock.relist(fact.kits)
        case ev.KitReplaced():
            participant = state.roster[fact.participant]
            _give_kit(state, fact.kit, participant)
            participant.replacement_kit = fact.kit
            participant.history += (state.seq,)
        case ev.KitsRetired():
            for code in fact.codes:
                state.stock.remove(code, fact.condition)
        case ev.KitsCounted():
            state.stock.counted(fact.site, fact.missing, fact.found)
    # During a restore's halt, only a kit that is entered as given makes up for a lost event.
    if not isinstance(fact, ev.KitsAdded | ev.KitReplaced) and "restore" not in state.halts:
        state.kit_changes += 1


def _change_conduct(state: "TrialState", event: ev.Event) -> None:
    match fact := event.data:
        case ev.DesignAmended():
            _amend(state, fact)
        case ev.SiteAdded():
            add_sites(state, [fact.site])
        case ev.SiteSuspended():
            state.suspended.add(fact.site)
        case ev.SiteReinstated():
            state.suspended.remove(fact.site)
        case ev.SiteZoneSet():
            state.zones[fact.site] = fact.zone
        case ev.RedcapConnected():
            state.redcap = fact.mapping
        case ev.RedcapDisconnected():
            state.redcap = None
        case ev.TrialPaused():
            state.pause = event
        case ev.TrialResumed() if "integrity" in state.halts:
            _lift_halt(state, "integrity", event.version)
        case ev.TrialResumed():
            state.pause, state.recruitment_ended = None, False
            state.filled = state.enrolled >= state.design.max_participants
        case ev.RecruitmentEnded():
            state.recruitment_ended, state.pause = True, None
        case ev.TrialClosed():
            state.closed_at = event.at
        case ev.TrialReopened():
            if not state.closed:
                raise ValueError("the trial was not closed")
            state.closed_at, state.recruitment_ended, state.pause = None, True, None
            state.looks.reopened(state)
        case _:
            raise ValueError("the trial had started already")


def add_sites(state: "TrialState", sites: list[str]) -> None:
    for site in sites:
        if folded(site) not in state.sites:
            state.sites.add(site, site)


def _amend(state: "TrialState", fact: ev.DesignAmended) -> None:
    old, new = state.design, Design.model_validate(fact.design)
    if fact.algorithm is not None:
        state.algorithm = algorithm_numbered(fact.algorithm)
    state.design, state.arms_since[state.seq] = new, every_arm(new)
    add_sites(state, new.sites)
    if new.max_participants != old.max_participants:
        state.filled = state.enrolled >= new.max_participants
    state.looks.amended(state, fact)
    state.shared_strata = {}
    if not same_balance(old, new):
        state.balance, state.balanced_since = Balance(new), state.seq


def _change_integrity(state: "TrialState", fact: ev.IntegrityEvent, log_format: int) -> None:
    match fact:
        case ev.TrialHalted():
            if fact.cause == "restore":
                _restore_found(state, fact, log_format)
            state.halts[fact.cause] = fact
        case ev.TrialRecovered():
            state.kit_changes = max(state.kit_changes, state.halts["restore"].kit_changes or 0) + 1
            _lift_halt(state, "restore", log_format)
            state.recoveries.append(fact)
            if fact.count_kits:
                state.stock.uncounted = sorted(state.sites.values())
        case ev.TimesCorrected():
            _correct_times(state, fact)
        case ev.ChainStarted():
            state.chain = Commitment(fact.salt, fact.commitment, fact.chain_length)
            state.link, state.links_used = bytes.fromhex(fact.commitment), 0
        case ev.KeyChanged():
            state.public_key = fact.public_key


def _restore_found(state: "TrialState", fact: ev.TrialHalted, log_format: int) -> None:
    if "restore" not in state.halts:
        state.restored_at = state.seq, len(state.roster) if fact.kept is None else fact.kept
    if not GUARDS[log_format].safe_kits:  # format 1 skipped numbers, where a recovery now starts a new series
        state.next_number += max(fact.assignments, state.design.max_participants)


def _lift_halt(state: "TrialState", cause: ev.HaltCause, log_format: int) -> None:
    faults = state.halts.pop(cause).faults
    state.acknowledged.update(faults)
    if GUARDS[log_format].safe_kits:
        state.stock.doubt(faulty_seqs(faults), state.sites.values())


def _correct_times(state: "TrialState", fact: ev.TimesCorrected) -> None:
    if not 1 <= fact.first <= fact.last < state.seq:
        raise ValueError("the events to correct are not in the log")
    shift = fact.at - state.timeline.at(fact.first)
    state.timeline.shift(fact.first, fact.last, shift)
    for participant in state.roster:
        if participant.source == "drawn" and fact.first <= participant.seq <= fact.last:
            participant.since += shift
    state.looks.void(state, fact.first)


def faulty_seqs(faults: Iterable[str]) -> set[int]:
    """The trial's own events that these faults are in. A fault's name is KIND@SEQ#DIGEST."""
    named = (re.match("(.*)@([0-9]+)#", fault) for fault in faults)
    return {int(found[2]) for found in named if found and found[1] not in NOT_ABOUT_ONE_EVENT}
