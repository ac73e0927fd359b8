"""Assigning participants to arms: by a draw, or by hand during an outage."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from equipoise.errors import CannotRandomize
from equipoise.service.blinded import Assignment
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import history, randomizing
from equipoise.trial.events import TrialFact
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
) -> Assignment:
    """Asking again gives the same answer, and never a second draw."""
    return enrol(trial, Enrolment(participant, site, strata or {}, eligible))[0]


def enrol(trial: TrialContext, request: Enrolment) -> tuple[Assignment, bool]:
    """As `randomize`, and also says whether the assignment is new."""
    trial.require(Action.RANDOMIZE, clean_name("site", request.site))
    new = False

    def command(state: TrialState, now: datetime) -> Iterator[TrialFact]:
        nonlocal new
        for fact in randomizing.randomize(state, now, trial.keys.keyring, request):
            new = True
            yield fact

    try:
        stored, state = trial.log.write_together(trial.caller, command)
    except CannotRandomize:
        if trial.may(Action.READ_UNBLINDED):
            raise
        stored = None
    if stored is None:  # raised out here, so that the cause does not travel with it
        raise CannotRandomize(NOT_NOW)
    return _answer(trial, state, state.roster.known(request.participant), stored.receipt if new else None), new


def assignment(trial: TrialContext, participant: str) -> Assignment:
    """The answer that an earlier randomization gave."""
    trial.require(Action.RANDOMIZE)
    with trial.log.current() as state:
        return _answer(trial, state, trial.participant(state, Action.RANDOMIZE, participant), None)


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
) -> Stored:
    """An assignment that was made by hand during an outage. Replay and audit mark it as not drawn here."""
    row = HistoryRow(0, participant, site, arm, strata or {}, {}, randomized_at, number, kit, eligible)
    return trial.write(
        Action.ENTER_MANUAL,
        lambda state, now: history.enter_manual(state, now, row, reason),
        clean_name("site", site),
    )


def _answer(trial: TrialContext, state: TrialState, found: Participant, receipt: str | None) -> Assignment:
    arm = state.design.arms[found.arm] if state.design.masking == "open" else None
    receipt = receipt or trial.log.record(found.seq)[2]
    return Assignment(found.id, found.randomized_at, receipt, arm, found.number, found.kit)
