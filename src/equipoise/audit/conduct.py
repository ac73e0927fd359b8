"""Whether the product could have written each event: its envelope, its place in a write, and its command's rules."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from equipoise.audit.commands import enrolment_of, logged_design, require_sound_chain, rerun
from equipoise.audit.looks import AddFinding
from equipoise.errors import Refused, Unavailable
from equipoise.trial import events as ev
from equipoise.trial.commands import randomizing, steering
from equipoise.trial.commands.clock import require_clock
from equipoise.trial.commands.looks import owes_look
from equipoise.trial.signatures import Meaning, signature_meaning
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, folded
from equipoise.versions import LATEST_ALGORITHM, LOG_FORMAT, LaterRelease

MOST_REMEMBERED = 10_000
ROUTINE = ev.OutcomesRecorded | ev.ParticipantRandomized | ev.LookTaken

SINCE_FORMAT_2: dict[type, tuple[str, ...]] = {
    ev.DesignAmended: ("algorithm",),
    ev.ParticipantRandomized: ("covariates", "origin"),
    ev.OutcomesRecorded: ("origin",),
    ev.ParticipantUnblinded: ("answered_at",),
    ev.LookTaken: ("subgroups", "subgroup_probabilities", "fits", "as_of"),
    ev.DrawsUploaded: ("model_file", "software", "diagnostics"),
    ev.KitReplaced: ("by_hand",),
    ev.TrialHalted: ("kit_changes",),
    ev.TrialRecovered: ("series", "count_kits"),
}
"""The keys that format 2 added to older types of event."""
NEW_IN_FORMAT_2 = (
    ev.SiteZoneSet
    | ev.RedcapConnected
    | ev.RedcapDisconnected
    | ev.CovariatesRecorded
    | ev.KitsRelisted
    | ev.KitsCounted
    | ev.TimesCorrected
)


class _Pair(NamedTuple):
    """Two events that one write stores together, and whether each can be stored without the other."""

    first: Callable[[ev.TrialFact], bool]
    second: Callable[[ev.TrialFact], bool]
    first_needs_second: bool
    second_needs_first: bool
    rule: str


def _is(kind: type, **fields: object) -> Callable[[ev.TrialFact], bool]:
    return lambda data: isinstance(data, kind) and all(getattr(data, name) == value for name, value in fields.items())


_is_final_look = _is(ev.LookTaken, cause="final", failed=False)
_is_rekeying = _is(ev.ChainStarted, cause="rekey")

PAIRS = [
    _Pair(_is(ev.DrawsUploaded), _is(ev.LookTaken, cause="upload"), True, True, "an upload and its look"),
    _Pair(_is_final_look, _is(ev.TrialClosed), True, True, "a final look and the trial's close"),
    _Pair(_is(ev.TrialRecovered), _is(ev.ChainStarted, cause="restore"), True, True, "a recovery and its new chain"),
    _Pair(_is(ev.KeyChanged), _is_rekeying, False, True, "a new key and its new chain"),
    _Pair(_is(ev.KeyChanged, endorsement=None), _is_rekeying, True, False, "a lost key's successor and its new chain"),
    _Pair(
        _is(ev.ChainStarted, cause="exhausted"),
        _is(ev.ParticipantRandomized, source="drawn"),
        True,
        False,
        "a further chain and the draw that needed it",
    ),
]


class ConductChecker:
    """Checks every event, in order. Looks and the arithmetic of draws have checkers of their own.

    Most events are *routine*: a draw or an outcome like an earlier one that passed, but for another participant.
    Those take a quick path, and any other event has its command run again.
    """

    def __init__(self, report: AddFinding, uploads: Uploads) -> None:
        self._report, self._uploads = report, uploads
        self._previous: ev.Event | None = None
        self._previous_was_routine = False
        self._commitments: set[str] = set()
        self._closings: dict[bool, ev.TrialClosed] = {}
        """What could close the trial just before the latest final look, with a reason and without one."""
        self._draws: dict[object, tuple[ev.ParticipantRandomized, randomizing.Admission]] = {}
        self._outcomes: set[object] = set()
        """These two hold the draws and outcomes that have passed since the last event of another kind or format."""

    def check_start(self, trial: str, state: TrialState) -> None:
        first = self._previous = state.started
        data = first.data
        assert isinstance(data, ev.TrialStarted)
        self._commitments.add(data.commitment)
        faults = list(_envelope_faults(first, Meaning.START))
        try:
            require_sound_chain(logged_design(first, data, None), data)
        except Refused as refusal:
            faults.append(_refusal_message(refusal))
        if state.design.id != trial:
            faults.append("The first event starts another trial.")
        if data.algorithm != (LATEST_ALGORITHM.number if first.version == LOG_FORMAT else 1):
            faults.append("No release that writes this format starts a trial under this algorithm.")
        for fault in faults:
            self._report(1, "conduct", fault)

    def check(self, state: TrialState, event: ev.Event) -> None:
        previous, self._previous = self._previous, event
        assert previous is not None
        design = state.design
        if type(previous.data) is ev.OutcomesRecorded and (design.stopping or design.allocation.update_every_days):
            self._check_analysis_was_taken(state, previous, event)
        if (
            self._previous_was_routine
            and _has_routine_envelope(state, event, previous)
            and self._is_routine(state, event)
        ):
            return
        seq, data = state.seq + 1, event.data
        self._check_pairs(seq, event, previous)
        faults = list(self._write_faults(state, event))
        if refusal := command_fault(data, lambda: self._expected_event(state, event)):
            faults.append(refusal)
        for fault in faults:
            self._report(seq, "conduct", fault)
        kit = data.kit if isinstance(data, ev.ParticipantRandomized | ev.KitReplaced) else None
        if kit and (held := state.stock.holders.get(folded(kit))):
            self._report(seq, "kit", f"The kit {kit!r} had already been given to {held[1]!r}.")
        rules_changed = event.version != previous.version or not isinstance(data, ROUTINE)
        if faults or rules_changed or len(self._draws) + len(self._outcomes) > MOST_REMEMBERED:
            self._draws.clear()
            self._outcomes.clear()
        else:
            self._remember(state, data)
        is_exceptional = faults or event.actor.signature or _is_final_look(data)
        self._previous_was_routine = isinstance(data, ROUTINE) and not is_exceptional

    def _is_routine(self, state: TrialState, event: ev.Event) -> bool:
        """Whether the event is sure to pass, because one like it has. If not, its command is run again."""
        data = event.data
        if type(data) is ev.OutcomesRecorded:
            participant = state.roster.by_id.get(data.participant.casefold())
            if participant is None or participant.id != data.participant:
                return False
            return _outcome_key(participant, data) in self._outcomes
        if type(data) is ev.ParticipantRandomized:
            return self._is_routine_draw(state, event.at, data)
        return type(data) is ev.LookTaken and data.cause == "allocation" and data.reason is None and not state.halts

    def _is_routine_draw(self, state: TrialState, at: datetime, data: ev.ParticipantRandomized) -> bool:
        """Repeats only those of the command's checks whose result can differ from the earlier draw's."""
        passed = self._draws.get((data.site, *data.strata.values()))
        if not (passed and data.draw):
            return False
        earlier, admitted = passed
        try:
            randomizing.available_arms(state, at, admitted)
            name = clean_name("participant id", data.participant)
            if randomizing.earlier_assignment(state, name, data.site):
                return False
            number, kit = randomizing.number_and_kit(state, at, data.site, data.arm, data.draw)
        except (Refused, ValueError, ZeroDivisionError):  # the last two come from a forged link or arm
            return False
        if kit and folded(kit) in state.stock.holders:
            return False
        return data == replace(earlier, participant=name, arm=data.arm, number=number, kit=kit, draw=data.draw)

    def _remember(self, state: TrialState, data: ev.TrialFact) -> None:
        if isinstance(data, ev.OutcomesRecorded):
            self._outcomes.add(_outcome_key(state.roster[data.participant], data))
        elif isinstance(data, ev.ParticipantRandomized) and data.draw:
            admitted = randomizing.admit(state, enrolment_of(data))
            assert admitted is not None
            self._draws[data.site, *data.strata.values()] = data, admitted

    def _check_analysis_was_taken(self, state: TrialState, outcome: ev.Event, event: ev.Event) -> None:
        """The write that stores outcomes also takes any analysis that they make due."""
        data = event.data
        in_same_write = (event.at, event.actor) == (outcome.at, outcome.actor) and (
            isinstance(data, ev.OutcomesRecorded | ev.CovariatesRecorded | ev.LookTaken)
        )
        if not in_same_write and owes_look(state, outcome.at):
            self._report(state.seq + 1, "look", "An analysis was due before this event, and was left out.")

    def _check_pairs(self, seq: int, event: ev.Event, previous: ev.Event) -> None:
        for pair in PAIRS:
            first, second = pair.first(previous.data), pair.second(event.data)
            if first and second and (event.at, event.actor) == (previous.at, previous.actor):
                continue
            lacks_first = second and pair.second_needs_first
            if lacks_first or (first and pair.first_needs_second):
                message = f"One write stores both {pair.rule}, and here they are apart."
                self._report(seq if lacks_first else seq - 1, "conduct", message)

    def _write_faults(self, state: TrialState, event: ev.Event) -> Iterator[str]:
        data, signature = event.data, event.actor.signature
        meaning = signature_meaning(state, data)
        if meaning is None and signature and _shares_a_signature(state, data, signature.meaning):
            meaning = Meaning(signature.meaning)
        yield from _envelope_faults(event, meaning)
        if event.version < state.format:
            yield "The event is in an older format than those before it."
        if event.request and (event.actor.name, event.request.key) in state.requests:
            yield "The event's idempotency key was used before."
        if isinstance(data, ev.ChainStarted):
            if data.commitment in self._commitments:
                yield "The chain of tickets was used before."
            self._commitments.add(data.commitment)

    def _expected_event(self, state: TrialState, event: ev.Event) -> object:
        """What the event's command gives. Raises its refusal."""
        data = event.data
        require_clock(state, event.at, data)
        due = rerun(state, event, self._uploads)
        if isinstance(data, ev.LookTaken) and data.cause == "final":
            self._note_closings(state, event)
        elif isinstance(data, ev.TrialClosed) and due == data:
            closing = self._closings.get(bool(data.reason))
            return closing and replace(closing, reason=data.reason)
        return due

    def _note_closings(self, state: TrialState, look: ev.Event) -> None:
        self._closings = {}
        if owes_look(state, look.at):
            raise Refused("An analysis was due before the final look, and was left out.")
        self._closings[True] = steering.closing(state, look.at, "Any reason")
        with suppress(Refused):
            self._closings[False] = steering.closing(state, look.at, None)


def _outcome_key(participant: Participant, data: ev.OutcomesRecorded) -> object:
    """All that the command's answer depends on, between two events that are not routine."""
    return data.reason, data.origin, *participant.values.items(), None, *data.values.items()


def command_fault(data: ev.TrialFact, run_command: Callable[[], object]) -> str | None:
    """How the logged event differs from what its command gives, if it does."""
    try:
        due = run_command()
    except (Unavailable, LaterRelease):
        raise
    except Refused as refusal:
        return _refusal_message(refusal)
    except KeyError as error:
        return f"The event names {error}, which the trial does not have."
    if due == data:
        return None
    if type(due) is not type(data):
        return "No command would store this event here."
    keys = [key for key in data.__struct_fields__ if getattr(data, key) != getattr(due, key)]
    return f"The command would not have stored this {' and '.join(keys)}."


def _has_routine_envelope(state: TrialState, event: ev.Event, previous: ev.Event) -> bool:
    """Whether the envelope is sure to pass, given that the previous one passed and was unsigned."""
    actor, request = event.actor, event.request
    return (
        event.at >= state.timeline.latest
        and event.version == previous.version
        and (event.version > 1 or _fits_format_1(event.data))
        and event.release == previous.release
        and bool(actor.name and actor.interface and not actor.signature)
        and not (request and (actor.name, request.key) in state.requests)
    )


def _envelope_faults(event: ev.Event, meaning: Meaning | None) -> Iterator[str]:
    actor, signature = event.actor, event.actor.signature
    if not (actor.name and actor.interface):
        yield "The event does not say who stored it."
    if bool(event.release) != (event.version > 1):
        yield "An event names its release if, and only if, it is in format 2 or later."
    if event.version == 1 and not _fits_format_1(event.data):
        yield "The event is said to be in format 1, and holds what only format 2 has."
    if signature is None:
        if meaning:
            yield "The event had to be signed, and is not."
    elif signature.meaning != meaning or not signature.name:
        yield "The event's signature is not one that this event can carry."
    elif signature.at not in (event.at, getattr(event.data, "answered_at", None)):
        yield "The signature is not dated when the event is."


def _fits_format_1(data: ev.TrialFact) -> bool:
    if isinstance(data, ev.KitsAdded):
        return not any(kit.lot or kit.expiry for kit in data.kits)
    added = SINCE_FORMAT_2.get(type(data), ())
    return not isinstance(data, NEW_IN_FORMAT_2) and not any(getattr(data, key) for key in added)


def _shares_a_signature(state: TrialState, data: ev.TrialFact, meaning: str) -> bool:
    """Whether an event that needs no signature can be part of a write that does."""
    if isinstance(data, ev.LookTaken):
        return meaning in list(Meaning) and meaning != Meaning.START
    if isinstance(data, ev.DrawsUploaded):
        return meaning == Meaning.ENACT_VERDICT
    recovers = isinstance(data, ev.ParticipantRandomized | ev.OutcomesRecorded) and "restore" in state.halts
    return meaning == Meaning.OPERATE and (
        recovers or (isinstance(data, ev.ChainStarted) and data.cause != "exhausted")
    )


def _refusal_message(refusal: Refused) -> str:
    return f"The command refuses this event: {' '.join(refusal.problems[:3]) or refusal.message}"
