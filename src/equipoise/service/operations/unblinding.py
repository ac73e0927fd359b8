"""Emergency unblinding."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from equipoise.errors import Conflict
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.trial.commands import records
from equipoise.trial.events import TrialFact
from equipoise.trial.state.trial_state import TrialState


class Unblinding(Struct, frozen=True, omit_defaults=True):
    participant: str
    arm: str
    receipt: str | None
    warning: str | None = None


def unblind(trial: TrialContext, participant: str, reason: str) -> Unblinding:
    """In an emergency, in any state of the trial. It is signed and logged, and raises an alert."""
    action = Action.UNBLIND
    trial.require(action)

    def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
        found = trial.participant(state, action, participant)
        if state.design.masking == "open":
            raise Conflict("This trial is open, so there is no blind to break.")
        return records.unblind(found, reason)

    stored, state = trial.log.write(trial.caller, action, command)
    found = trial.participant(state, action, participant)
    if "unblinded" not in found.flags:
        raise Conflict("That idempotency key was used for another request.")
    return Unblinding(found.id, state.design.arms[found.arm], stored.receipt, trial.log.doubt_about(found.seq))
