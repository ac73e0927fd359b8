"""Telling someone an arm: in an emergency, for a safety report, or once the trial is closed.

An emergency unblinding needs only the participant's own event. It does not wait for a lock, and a database that
cannot be written to delays only the logging.
"""

import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from equipoise.errors import Conflict, NotFound, Refused, Unavailable
from equipoise.service.alerts import Alert
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.assignment_search import AssignmentSearch, MatchedBy, StoredAssignment
from equipoise.service.store.doubt import LOG_IN_DOUBT, doubt_about, joined
from equipoise.service.store.late_records import LateUnblinding
from equipoise.service.store.pending_write import key_reused
from equipoise.trial import events as ev
from equipoise.trial.commands import records
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import unknown_participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason

DUPLICATE = "This id is marked as a duplicate. The person may also have had the treatment of their first id."
LOGGED_LATER = "This unblinding could not be logged yet. It will be logged as soon as that is possible."
NOT_SAVED = "This unblinding could not be logged or saved. Tell the trial's coordinator whom you unblinded, and why."


class Unblinding(Struct, frozen=True, omit_defaults=True):
    """A participant's arm. If the database could not take the event, `logged` is False and `receipt` is None."""

    participant: str
    arm: str
    receipt: str | None
    warning: str | None = None
    logged: bool = True


class Match(Struct, frozen=True):
    participant: str
    site: str
    by: MatchedBy


class SiteArm(Struct, frozen=True):
    participant: str
    arm: str
    number: str | None
    kit: str | None
    randomized_at: datetime | None


class _Assigned(NamedTuple):
    """The assignment of the first of the `matches`."""

    matches: list[Match]
    arm: str
    masked: bool
    warning: str | None

    @property
    def participant(self) -> str:
        return self.matches[0].participant


def unblind(trial: TrialContext, participant: str, reason: str) -> Unblinding:
    """Give a participant's arm in an emergency. This is signed and logged, and raises an alert.

    `participant` is an id, or else a randomization number or a kit code. This is allowed in every state of the trial.
    """
    trial.require(Action.UNBLIND)
    log, reason = trial.log, clean_reason(reason)
    # An idempotency key is added if there is none, so that a commit whose reply is lost is not logged twice.
    caller = trial.caller if trial.caller.request else trial.caller.keyed(secrets.token_hex(16), b"")
    caller.actor(Action.UNBLIND, log.clock())  # refuses a caller who has not signed
    found = _find_in_an_emergency(trial, participant)
    _require_masked(found.masked)

    def command(state: TrialState, _: datetime) -> Iterator[ev.TrialFact]:
        return records.unblind(state.roster.known(found.participant), reason)

    try:
        with log.ledger.emergency():
            stored, state = log.write(caller, Action.UNBLIND, command)
    except Refused as refusal:
        if refusal.code == "key_reused":
            raise
        not_logged = _log_later(trial, caller, found, reason)
        return Unblinding(found.participant, found.arm, None, joined(found.warning, not_logged), False)
    if "unblinded" not in state.roster.known(found.participant).flags:
        raise key_reused()
    # The write may have been the first to notice that the database was restored.
    warning = found.warning or (LOG_IN_DOUBT if "restore" in state.halts else None)
    return Unblinding(found.participant, found.arm, stored.receipt, warning)


def find_for_unblinding(trial: TrialContext, text: str) -> list[Match]:
    """Everyone at the caller's sites whose id, number or kit code this is. It works whenever `unblind` does."""
    trial.require(Action.UNBLIND)
    return _find_in_an_emergency(trial, text).matches


def unblind_for_safety(trial: TrialContext, participant: str, reason: str) -> Unblinding:
    """Give a participant's arm for a safety report. It is signed in the access log, which no blinded role sees."""
    action = Action.UNBLIND_FOR_SAFETY
    trial.require(action)
    reason = clean_reason(reason)
    trial.log.check()
    with trial.log.projection() as projection:
        found = _from_the_state(trial, projection, action, participant)
    _require_masked(found.masked)
    receipt = trial.log_read("arm for a safety report", found.participant, signed=action, reason=reason)
    return Unblinding(found.participant, found.arm, receipt, found.warning)


def site_arms(trial: TrialContext, site: str) -> list[SiteArm]:
    """The arm of each of a site's participants, once the trial is closed."""
    trial.require(Action.LIST_ARMS)
    trial.log.check()
    with trial.log.current() as state:
        site, arms = trial.site(state, Action.LIST_ARMS, site), state.design.arms
        if not state.closed:
            raise Conflict("A site's arms can be listed only once the trial is closed.", code="not_closed")
        if state.halts:
            raise Conflict("The trial is halted, so its arms are not listed. Contact its statistician.", code="halted")
        own = [participant for participant in state.roster if participant.site == site]
        listed = [SiteArm(p.id, arms[p.arm], p.number, p.replacement_kit or p.kit, p.randomized_at) for p in own]
    trial.log_read(f"arms of site {site}")
    return listed


def _require_masked(masked: bool) -> None:
    if not masked:
        raise Conflict("This trial is open, so there is no blind to break.", code="not_masked")


def _find_in_an_emergency(trial: TrialContext, given: str) -> _Assigned:
    """Find the assignment in the cached state or, if that is busy, not loaded or damaged, in the stored events."""
    log, damaged = trial.log, False
    with log.ledger.emergency():
        try:
            with log.projection() as projection:
                damaged = bool(projection.faults)
                return _from_the_state(trial, projection, Action.UNBLIND, given)
        except Unavailable:
            pass
        except NotFound:
            if not damaged:
                raise
        return _from_the_events(trial, given, LOG_IN_DOUBT if damaged else None)


def _from_the_state(trial: TrialContext, projection: Projection, action: Action, given: str) -> _Assigned:
    if (state := projection.state) is None:
        raise NotFound("The trial's first event is damaged. Run `equipoise audit`.", code="damaged")
    named, design = trial.matches(state, action, given), state.design
    matches = [Match(participant.id, participant.site, by) for by, participant in named.items()]
    first = next(iter(named.values()))
    warning = joined(doubt_about(projection, first.seq), None if first.counts else DUPLICATE, _other_matches(matches))
    return _Assigned(matches, design.arms[first.arm], design.masking != "open", warning)


def _from_the_events(trial: TrialContext, given: str, warning: str | None) -> _Assigned:
    search = AssignmentSearch(trial.log.ledger, trial.log.stream, given)
    own: dict[str, tuple[Match, StoredAssignment]] = {}
    for by, found in search.found.items():
        if trial.may(Action.UNBLIND, found.data.site):
            own.setdefault(found.data.participant, (Match(found.data.participant, found.data.site, by), found))
    if not own:
        if alike := [data.participant for _, data in search.alike if trial.may(Action.UNBLIND, data.site)]:
            message = f"Participant {given!r} is unknown, but there is {' and '.join(map(repr, alike))}."
            raise NotFound(message, code="inexact_id", field="participant")
        raise unknown_participant(given)
    matches = [match for match, _ in own.values()]
    _, first = own[matches[0].participant]
    warning = joined(search.doubt_about(first) or warning, _other_matches(matches))
    return _Assigned(matches, first.data.arm, search.is_masked(), warning)


def _other_matches(matches: list[Match]) -> str | None:
    first, *others = matches
    also = " and ".join(f"the {other.by} of {other.participant}" for other in others)
    return f"This is the arm of {first.participant}. What you typed is also {also}." if others else None


def _log_later(trial: TrialContext, caller: Caller, found: _Assigned, reason: str) -> str:
    """Keep the unblinding for the trial's next write, and alert the operators without the database."""
    from equipoise.service.alerts.delivery import send_directly

    log, now = trial.log, trial.log.clock()
    assert caller.request is not None
    late = LateUnblinding(found.participant, reason, now, caller.name, caller.interface, caller.signer, caller.request)
    if not (saved := log.late_unblindings.save(late)):
        log.late_unblindings.keep_in_memory(late)
    message = "A participant was unblinded in an emergency, and the database could not log it at the time."
    send_directly(log.home, Alert("unblinding", "operators", message, trial.id, found.matches[0].site), now)
    return LOGGED_LATER if saved else NOT_SAVED
