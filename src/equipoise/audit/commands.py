"""Running again the command that would have written an event.

The request is read back from the event, and the real command decides on the state before it. So the audit checks
an event by the same rules that the commands obey. Where a command chooses at random, any possible choice passes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from equipoise.design import Design, Value, checked_design
from equipoise.errors import Refused
from equipoise.ledger.chain import Head
from equipoise.trial import events as ev
from equipoise.trial.commands import clock, history, looks, outcomes, randomizing, records, recovery, steering, supply
from equipoise.trial.commands.guards import known_site, require_unlocked
from equipoise.trial.keyring import Commitment, Keyring
from equipoise.trial.requests import Enrolment, HistoryRow, KitRow, Rows
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.projection import Finding
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, folded
from equipoise.versions import LOG_FORMAT

Steps = Iterable[object]
Data = TypeVar("Data", ev.ParticipantRandomized, ev.TrialRecovered, ev.DesignAmended, ev.TrialHalted)

_is_128_bits = re.compile("[0-9a-f]{32}").fullmatch
_is_sha256 = re.compile("[0-9a-f]{64}").fullmatch


def rerun(state: TrialState, event: ev.Event, uploads: Uploads) -> object:
    """The first event that the command gives, or None if it gives none. Raises the command's refusal."""
    data, now = event.data, event.at
    if isinstance(data, ev.ParticipantRandomized):
        return rerun_assignment(state, now, data)
    if isinstance(data, ev.RecordEvent):
        steps = _record(state, now, data)
    elif isinstance(data, ev.KitEvent):
        steps = _kits(state, now, data)
    elif isinstance(data, ev.LookEvent):
        steps = _looks(state, now, data, uploads)
    elif isinstance(data, ev.IntegrityEvent):
        steps = _integrity(state, event, data)
    else:
        steps = _conduct(state, event)
    return next(iter(steps), None)


def rerun_assignment(state: TrialState, now: datetime, data: ev.ParticipantRandomized) -> object:
    steps = _draw(state, now, data) if data.source == "drawn" else _not_drawn(state, now, data)
    return next(iter(steps), None)


def enrolment_of(data: ev.ParticipantRandomized) -> Enrolment:
    return Enrolment(data.participant, data.site, data.strata, data.eligible, data.covariates, data.origin)


def logged_design(event: ev.Event, data: ev.TrialStarted | ev.DesignAmended, in_force: Design | None) -> Design:
    """The event's design. Today's checks apply only if it is new, and the event is in today's format.

    So a release that tightens them must raise `LOG_FORMAT`, as for any other guard.
    """
    if not all(_is_sha256(digest) and clean_reason(name, "name") for name, digest in data.documents.items()):
        raise Refused("A document's hash is not a SHA-256.")
    design = Design.model_validate(data.design)
    is_new = in_force is None or design.document() != in_force.document()
    return checked_design(data.design) if is_new and event.version == LOG_FORMAT else design


def require_sound_chain(design: Design, data: ev.TrialStarted | ev.ChainStarted) -> None:
    if data.chain_length != design.max_participants or not _is_128_bits(data.salt):
        raise Refused("A chain of tickets has a 16-byte salt, and a link for each of max_participants.")


def _draw(state: TrialState, now: datetime, data: ev.ParticipantRandomized) -> Steps:
    """Run the randomization again with the logged draw. `DrawChecker` checks the link, the weights and the arm."""
    if data.draw is None:
        raise Refused("The assignment is said to be drawn, and has no draw.")
    if admitted := randomizing.admit(state, enrolment_of(data)):
        randomizing.available_arms(state, now, admitted)
        due = data
        with suppress(ValueError, IndexError, OverflowError, ZeroDivisionError):  # a malformed draw
            due = randomizing.assignment(state, now, admitted, data.draw)
        yield due if due.arm == data.arm else replace(due, arm=data.arm, kit=due.kit and data.kit)


def _not_drawn(state: TrialState, now: datetime, data: ev.ParticipantRandomized) -> Steps:
    row = HistoryRow(
        line=1,
        participant=data.participant,
        site=data.site,
        arm=data.arm,
        strata=data.strata,
        randomized_at=data.randomized_at,
        number=data.number,
        kit=data.kit,
        eligible=data.eligible,
        covariates=data.covariates,
    )
    steps: Steps
    if data.source == "manual":
        steps = history.enter_manual(state, now, row, data.reason or "")
    else:
        steps = history.planned_history(state, now, Rows([row]))
    return _with(steps, ev.ParticipantRandomized, nonce=data.nonce) if _is_128_bits(data.nonce or "") else steps


def _record(state: TrialState, now: datetime, data: ev.RecordEvent) -> Steps:
    participant = state.roster.known(data.participant)
    match data:
        case ev.OutcomesRecorded() if data.reason and all(value is None for value in data.values.values()):
            return outcomes.declare_missing(state, now, participant, list(data.values), data.reason, origin=data.origin)
        case ev.OutcomesRecorded():
            given = _as_entered(state.design, data.values)
            return outcomes.record_outcomes(state, now, participant, given, data.reason, origin=data.origin)
        case ev.OutcomesRetracted():
            return outcomes.retract_outcomes(state, participant, data.outcomes, data.reason)
        case ev.CovariatesRecorded():
            return records.record_covariates(state, participant, data.values, data.reason, origin=data.origin)
        case ev.ParticipantFlagged(lifted=True):
            return records.lift_flag(state, participant, data.flag, data.reason)
        case ev.ParticipantFlagged():
            first = state.roster.known(data.same_as or "") if data.flag == "duplicate" else None
            return records.flag(state, participant, data.flag, data.reason, first)
        case ev.StrataCorrected():
            return records.correct_strata(state, participant, data.strata, data.reason)
    if state.design.masking == "open":
        raise Refused("The trial is open, so there is no blind to break.")
    return records.unblind(participant, data.reason, answered_at=data.answered_at)


def _as_entered(design: Design, values: Mapping[str, Value | None]) -> dict[str, object]:
    """What a user could have entered to give each value, since the design's codes can change an entry."""
    entered: dict[str, object] = {}
    for field, value in values.items():
        if field not in design.fields:
            raise Refused(f"The design has no outcome {field!r:.70}.")
        outcome = design.fields[field]
        for entry in (value, "yes", "no", *outcome.codes, *outcome.missing):
            with suppress(Refused):
                if outcome.parse(entry) == value:
                    entered[field] = entry
                    break
        if field not in entered and value is not None:
            raise Refused(f"The value of {field} is not one that the design allows.")
    return entered


def _kits(state: TrialState, now: datetime, data: ev.KitEvent) -> Steps:
    stock = state.stock
    match data:
        case ev.KitsAdded() | ev.KitsRelisted():
            rows = [KitRow(n, kit.code, kit.arm, kit.site, kit.lot, kit.expiry) for n, kit in enumerate(data.kits, 1)]
            return supply.planned_kits(state, Rows(rows))
        case ev.KitsRetired():
            return supply.retire_kits(state, [stock.kits[folded(code)] for code in data.codes], data.condition)
        case ev.KitsCounted():
            shelved = {code for arm in state.design.arms for code in stock.shelf(data.site, arm)}
            return supply.count_kits(state, data.site, [*shelved.difference(data.missing), *data.found])
    participant = state.roster.known(data.participant)
    if data.by_hand:
        return supply.record_replacement(state, participant, data.kit, data.reason)
    choices = supply.replacement_choices(state, now, participant)
    return [ev.KitReplaced(participant.id, data.kit if data.kit in choices else choices[0], clean_reason(data.reason))]


def _looks(state: TrialState, now: datetime, data: ev.LookEvent, uploads: Uploads) -> Steps:
    """For a look, this checks only that one was allowed. `LookChecker` checks its contents."""
    match data:
        case ev.VerdictDecided():
            return steering.decide(state, data.verdict, data.reason, accepted=data.accepted)
        case ev.DrawsUploaded():
            table = state.looks.cache.table(data)
            said = {"model_file": data.model_file, "software": data.software, "diagnostics": data.diagnostics}
            return looks.upload_draws(state, now, table, uploads(data.upload), data.data_as_of, **said)
    require_unlocked(state)
    if state.halts and data.cause in ("allocation", "stopping"):
        raise Refused("The trial is halted, so its scheduled looks wait.")
    return [replace(data, reason=clean_reason(data.reason) if data.cause == "unscheduled" else None)]


def _conduct(state: TrialState, event: ev.Event) -> Steps:
    match data := event.data:
        case ev.DesignAmended():
            design, upgrade = logged_design(event, data, state.design), data.algorithm is not None
            steps = steering.amend(
                state, design, data.closed_arms, data.reason, data.documents, upgrade_algorithm=upgrade
            )
            return _with(steps, ev.DesignAmended, design=data.design)  # a later release spells out more defaults
        case ev.SiteAdded():
            return steering.add_site(state, data.site)
        case ev.SiteSuspended() | ev.SiteReinstated():
            return steering.suspend_site(state, data.site, data.reason, suspended=isinstance(data, ev.SiteSuspended))
        case ev.SiteZoneSet():  # the inspector's machine may not know the zone
            require_unlocked(state)
            is_new = data.zone not in ("", state.zones.get(data.site))
            return [replace(data, site=known_site(state, data.site))] if is_new else []
        case ev.RedcapConnected():
            return steering.connect_redcap(state, data.mapping)
        case ev.RedcapDisconnected():
            return steering.disconnect_redcap(state, data.reason)
        case ev.TrialPaused():
            return steering.pause(state, data.reason)
        case ev.TrialResumed():
            return steering.resume(state, data.reason)
        case ev.RecruitmentEnded():
            return steering.end_recruitment(state, data.reason)
        case ev.TrialClosed():  # `state` is after the final look, so `ConductChecker` checks the rest
            return [replace(data, reason=data.reason and clean_reason(data.reason))] if data.reason != "" else []
        case ev.TrialReopened():
            return steering.reopen(state, data.reason)
    return []


def _integrity(state: TrialState, event: ev.Event, data: ev.IntegrityEvent) -> Steps:
    match data:
        case ev.TrialHalted():
            halts = _with(_possible_halts(state, data), ev.TrialHalted, reason=clean_reason(data.reason))
            return [halt for halt in halts if halt == data]
        case ev.TrialRecovered():
            return _recovery(state, event, data)
        case ev.TimesCorrected():
            return clock.correct_times(state, event.at, data.at, data.reason, first=data.first, last=data.last)
        case ev.ChainStarted():
            require_sound_chain(state.design, data)
            return [data] if data.cause != "exhausted" or state.links_used == state.chain.chain_length else []
    return [replace(data, reason=clean_reason(data.reason))] if data.public_key != state.public_key else []


class _NamedFault(Finding, frozen=True):
    """Stands in for a finding of which a halt logged only the name."""

    @property
    def name(self) -> str:
        return self.message


def _possible_halts(state: TrialState, data: ev.TrialHalted) -> Iterator[object]:
    named = (re.fullmatch("([a-z-]+)@(-?[0-9]+)#[0-9a-f]{12}", name) for name in data.faults)
    faults = [_NamedFault(int(found[2]), found[1], found[0]) for found in named if found]
    yield recovery.backup_halt()
    yield from recovery.halt_for_faults(state, faults, data.assignments)
    yield from recovery.halt_for_failover(state, data.assignments)
    if data.noted:
        yield from recovery.halt_for_restore(state, Head(*data.noted), data.assignments, data.kept, data.kit_changes)


class _AnyKey(Keyring):
    """Stands in for the secret key, which an audit does not have."""

    def signing_seed(self, public_key: str) -> bytes:
        return bytes(32)

    def new_chain(self, length: int) -> Commitment:
        return Commitment("", "", length)


def _recovery(state: TrialState, event: ev.Event, data: ev.TrialRecovered) -> Steps:
    """The lost assignments are in the log by now, so listing them again only counts them."""
    (since, kept), (seq, digest) = state.restored_at, data.abandoned
    entered = [participant for participant in state.roster if participant.seq > since]
    lost = [
        HistoryRow(1, each.id, each.site, state.design.arms[each.arm], each.strata, randomized_at=each.since)
        for each in entered[: max(data.assignments - data.unrecovered - kept, 0)]
    ]
    head = f"{seq}:{digest}:{data.assignments}" if digest else "unknown"
    steps = recovery.recover(state, event.at, _AnyKey([]), head, Rows(lost), data.reason, incomplete=True)
    if not (state.design.masking == "pharmacist" and state.guards.safe_kits):
        return _with(steps, ev.TrialRecovered, series=None)
    is_new = data.series not in (None, *(earlier.series for earlier in state.recoveries))
    return _with(steps, ev.TrialRecovered, series=data.series) if is_new else steps


def _with(steps: Steps, kind: type[Data], **changes: Any) -> Iterator[object]:
    """The steps, with these keys changed in each event of that kind."""
    return (replace(step, **changes) if isinstance(step, kind) else step for step in steps)
