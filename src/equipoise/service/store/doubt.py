"""The warning that goes with an arm when the log that it was read from cannot be trusted."""

from equipoise.trial.state.projection import Projection
from equipoise.trial.state.transitions import ABOUT_OTHER_STREAMS, faulty_seqs

RECORD_DAMAGED = "The record of this assignment is damaged, so the arm may be wrong. Confirm it with the statistician."
LOG_IN_DOUBT = (
    "The trial's log was damaged or restored, so it may lack later changes for this participant. "
    "Confirm the arm and the kit with the statistician."
)


def doubt_about(projection: Projection, seq: int) -> str | None:
    """The warning for the assignment at `seq`, if any."""
    state = projection.state
    if state is None:
        return LOG_IN_DOUBT
    faults = state.known_faults | {fault.name for fault in projection.faults}
    return doubt_from(faults, state.acknowledged, seq, restored="restore" in state.halts)


def doubt_from(faults: set[str], acknowledged: set[str], seq: int, *, restored: bool) -> str | None:
    """The warning for the assignment at `seq`, given the log's faults.

    A fault in the assignment's own event always gives one. Any other fault does so until someone signs for it.
    """
    if seq in faulty_seqs(faults):
        return RECORD_DAMAGED
    if restored or any(fault.partition("@")[0] not in ABOUT_OTHER_STREAMS for fault in faults - acknowledged):
        return LOG_IN_DOUBT
    return None


def joined(*warnings: str | None) -> str | None:
    return " ".join(filter(None, warnings)) or None
