"""The warning that goes with an arm when the log that it was read from cannot be trusted."""

from equipoise.trial.state.projection import Projection

RECORD_DAMAGED = "The record of this assignment is damaged, so the arm may be wrong. Confirm it with the statistician."
LOG_IN_DOUBT = (
    "The trial's log was damaged or restored, so it may lack later changes for this participant. "
    "Confirm the arm and the kit with the statistician."
)
ABOUT_OTHER_STREAMS = ("access", "accounts", "stream", "bundle")
NOT_ABOUT_ONE_EVENT = (*ABOUT_OTHER_STREAMS, "checkpoint", "receipt")


def doubt_about(projection: Projection, seq: int) -> str | None:
    """The warning for the assignment at `seq`, if any."""
    state = projection.state
    if state is None:
        return LOG_IN_DOUBT
    faults = state.known_faults | {fault.name for fault in projection.faults}
    return doubt_from(faults, state.acknowledged, seq, restored="restore" in state.halts)


def doubt_from(faults: set[str], acknowledged: set[str], seq: int, *, restored: bool) -> str | None:
    """A fault in the assignment's own event gives a warning for good. Any other does until it is signed for."""
    if any(f"@{seq}#" in fault and _kind(fault) not in NOT_ABOUT_ONE_EVENT for fault in faults):
        return RECORD_DAMAGED
    if restored or any(_kind(fault) not in ABOUT_OTHER_STREAMS for fault in faults - acknowledged):
        return LOG_IN_DOUBT
    return None


def joined(*warnings: str | None) -> str | None:
    return " ".join(filter(None, warnings)) or None


def _kind(fault: str) -> str:
    return fault.partition("@")[0]
