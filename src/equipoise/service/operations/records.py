"""Adding to a participant's record: outcomes, covariates, withdrawals, errors and corrections.

Give `revision`, from the record as it was shown, to have a change refused if someone else has changed it since.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime

from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import outcomes, records
from equipoise.trial.commands.running import Step
from equipoise.trial.events import Flag
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState


def record_outcomes(
    trial: TrialContext,
    participant: str,
    values: Mapping[str, object],
    reason: str | None = None,
    *,
    revision: int | None = None,
) -> Stored:
    """Record outcomes. Sending the same value again changes nothing, and a different one needs a reason."""
    return _write_about(
        trial,
        Action.ENTER_OUTCOMES,
        participant,
        lambda state, now, found: outcomes.record_outcomes(state, now, found, values, reason, revision=revision),
    )


def declare_missing(
    trial: TrialContext, participant: str, names: Sequence[str], reason: str, *, revision: int | None = None
) -> Stored:
    """Record that these outcomes will never be known."""
    return _write_about(
        trial,
        Action.ENTER_OUTCOMES,
        participant,
        lambda state, now, found: outcomes.declare_missing(state, now, found, names, reason, revision=revision),
    )


def retract_outcomes(
    trial: TrialContext, participant: str, names: Sequence[str], reason: str, *, revision: int | None = None
) -> Stored:
    """Make these outcomes pending again."""
    return _write_about(
        trial,
        Action.ENTER_OUTCOMES,
        participant,
        lambda state, _, found: outcomes.retract_outcomes(state, found, names, reason, revision=revision),
    )


def record_covariates(
    trial: TrialContext,
    participant: str,
    values: Mapping[str, object],
    reason: str | None = None,
    *,
    revision: int | None = None,
) -> Stored:
    """Add covariates that were not known at randomization. Changing a value needs a reason."""
    return _write_about(
        trial,
        Action.AMEND_RECORD,
        participant,
        lambda state, _, found: records.record_covariates(state, found, values, reason, revision=revision),
    )


def correct_strata(
    trial: TrialContext, participant: str, strata: Mapping[str, str], reason: str, *, revision: int | None = None
) -> Stored:
    """Record the true levels of these factors. The assignment stands."""
    return _write_about(
        trial,
        Action.AMEND_RECORD,
        participant,
        lambda state, _, found: records.correct_strata(state, found, strata, reason, revision=revision),
    )


def withdraw(trial: TrialContext, participant: str, reason: str) -> Stored:
    """Record a withdrawal. The participant still counts, and their outcomes are still accepted."""
    return _flag(trial, participant, "withdrawn", reason)


def mark_in_error(trial: TrialContext, participant: str, reason: str) -> Stored:
    """Record that someone was randomized in error. They are still analysed as randomized."""
    return _flag(trial, participant, "in_error", reason)


def mark_duplicate(trial: TrialContext, participant: str, same_as: str, reason: str) -> Stored:
    """Record that `participant` is a second id of the person `same_as`. It no longer counts."""
    return _flag(trial, participant, "duplicate", reason, same_as)


def lift_flag(trial: TrialContext, participant: str, flag: Flag, reason: str) -> Stored:
    """Take back a withdrawal, an error or a duplicate that was recorded by mistake."""
    return _write_about(
        trial, Action.AMEND_RECORD, participant, lambda state, _, found: records.lift_flag(state, found, flag, reason)
    )


def _flag(trial: TrialContext, participant: str, kind: Flag, reason: str, same_as: str | None = None) -> Stored:
    def command(state: TrialState, _: datetime, found: Participant) -> Iterable[Step]:
        first = None if same_as is None else trial.participant(state, Action.AMEND_RECORD, same_as, "same_as")
        return records.flag(state, found, kind, reason, first)

    return _write_about(trial, Action.AMEND_RECORD, participant, command)


def _write_about(
    trial: TrialContext,
    action: Action,
    participant: str,
    command: Callable[[TrialState, datetime, Participant], Iterable[Step]],
) -> Stored:
    """Run a command on one participant, who is looked up under the trial's lock and at the caller's own sites."""
    return trial.write(action, lambda state, now: command(state, now, trial.participant(state, action, participant)))
