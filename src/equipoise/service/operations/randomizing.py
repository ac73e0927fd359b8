"""Assigning participants to arms: by a draw, or by hand during an outage."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from equipoise.errors import CannotRandomize
from equipoise.service.blinded import Assignment, kit_superseded
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.doubt import RECORD_DAMAGED, doubt_about
from equipoise.service.store.pending_write import Stored
from equipoise.service.store.slow_work import Stage, Work, write_in_stages
from equipoise.service.store.trial_log import state_of
from equipoise.trial.commands import history, looks, randomizing
from equipoise.trial.commands.running import Step
from equipoise.trial.requests import Enrolment, HistoryRow
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name

NOT_NOW = "This participant cannot be randomized now. Contact the trial's coordinator."


def randomize(
    trial: TrialContext,
    participant: str,
    site: str,
    strata: Mapping[str, str] | None = None,
    eligible: Sequence[str] | None = None,
    covariates: Mapping[str, object] | None = None,
) -> Assignment:
    """Draw a participant's arm. Asking again gives the same answer, and never a second draw."""
    return enrol(trial, Enrolment(participant, site, strata or {}, eligible, covariates or {}))[0]


def enrol(trial: TrialContext, request: Enrolment) -> tuple[Assignment, bool]:
    """As `randomize`, and also says whether the assignment is new."""
    trial.require(Action.RANDOMIZE)
    site = clean_name("site", request.site, "site")
    was_run = False

    def slow_work(state: TrialState, now: datetime) -> Work | None:
        admitted = state.looks.cache.slow and admit(state)
        return looks.slow_draw(state, now, admitted.strata, admitted.eligible) if admitted else None

    def admit(state: TrialState) -> randomizing.Admission | None:
        trial.site(state, Action.RANDOMIZE, site)
        return randomizing.admit(state, request)

    def slow_look(state: TrialState, now: datetime) -> Iterable[Step]:
        """A slow look is a stage of its own, since the draw may then need another fit for this participant's arms."""
        if state.looks.cache.slow and admit(state) and (cause := state.looks.look_due(state, now)):
            yield looks.take_look(state, now, cause)

    def draw(state: TrialState, now: datetime) -> Iterable[Step]:
        nonlocal was_run
        was_run = True  # no command is run for an idempotency key that has been used
        trial.site(state, Action.RANDOMIZE, site)
        return randomizing.randomize(state, now, trial.keys.keyring, request)

    try:
        write = partial(trial.log.write_together, trial.caller)
        stored, state = write_in_stages(write, Stage(slow_work, slow_look), Stage(slow_work, draw))
    except CannotRandomize:
        if trial.may(Action.READ_UNBLINDED):
            raise
        stored = None
    if stored is None:  # raised outside the `except`, so that the unblinded cause is not chained to it
        raise CannotRandomize(NOT_NOW)
    new = was_run and "ParticipantRandomized" in stored.changes
    found = trial.participant(state, Action.RANDOMIZE, request.participant)
    return _answer(trial, state, found, stored.receipt if new else None), new


def assignment(trial: TrialContext, participant: str) -> Assignment:
    """The answer that an earlier randomization gave."""
    trial.require(Action.RANDOMIZE)
    with trial.log.projection() as projection:
        state = state_of(projection)
        found = trial.participant(state, Action.RANDOMIZE, participant)
        answer = _answer(trial, state, found, None)
        is_damaged = doubt_about(projection, found.seq) == RECORD_DAMAGED  # even if no write has met the damage yet
    return replace(answer, warning=RECORD_DAMAGED) if is_damaged else answer


def enter_manual(
    trial: TrialContext,
    participant: str,
    site: str,
    arm: str,
    *,
    randomized_at: datetime,
    reason: str,
    strata: Mapping[str, str] | None = None,
    number: str | None = None,
    kit: str | None = None,
    eligible: Sequence[str] | None = None,
    covariates: Mapping[str, object] | None = None,
) -> Stored:
    """Enter an assignment that was made by hand during an outage. Replay and audit mark it as not drawn here."""
    row = HistoryRow(
        0, participant, site, arm, strata or {}, {}, randomized_at, number, kit, eligible, covariates or {}
    )

    def command(state: TrialState, now: datetime) -> Iterable[Step]:
        trial.site(state, Action.ENTER_MANUAL, clean_name("site", site, "site"))
        return history.enter_manual(state, now, row, reason)

    return trial.write(Action.ENTER_MANUAL, command)


def _answer(trial: TrialContext, state: TrialState, found: Participant, receipt: str | None) -> Assignment:
    """The blinded answer to a randomization. `receipt` is None for a repeat, which may need a warning by now."""
    warning = None
    if receipt is None and state.is_doubtful(found.seq):
        warning = RECORD_DAMAGED
    elif found.replacement_kit:
        warning = kit_superseded(found.replacement_kit)
    return Assignment(
        participant=found.id,
        randomized_at=found.randomized_at,
        receipt=receipt or trial.log.record(found.seq)[2],
        arm=state.design.arms[found.arm] if state.design.masking == "open" else None,
        number=found.number,
        kit=found.kit,
        warning=warning,
    )
