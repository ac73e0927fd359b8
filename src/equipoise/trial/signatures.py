"""Which events must be signed, and what each signature means. The service and the audit both go by this."""

from enum import StrEnum

from equipoise.trial import events as ev
from equipoise.trial.state.trial_state import TrialState


class Meaning(StrEnum):
    """What a signer declares. The words are stored in the log, so they must never change."""

    START = "I approve this design and start the trial"
    AMEND = "I approve this amendment"
    DECIDE = "I record the committee's decision"
    ENACT_VERDICT = "I approve these draws and the verdicts that they enact"
    END_RECRUITMENT = "I end recruitment"
    RESTART = "I restart recruitment"
    CLOSE = "I close the trial and lock its data"
    REOPEN = "I reopen the trial's locked data"
    UNBLIND = "I break the blind for this participant"
    LIFT_HALT = "I have reviewed the fault and resume randomization"
    OPERATE = "I am responsible for this recovery or change of key"
    CORRECT_CLOCK = "I correct the times of these events"
    CONNECT = "I approve this connection to REDCap"


ALWAYS_SIGNED: dict[type, Meaning] = {
    ev.TrialStarted: Meaning.START,
    ev.DesignAmended: Meaning.AMEND,
    ev.VerdictDecided: Meaning.DECIDE,
    ev.RecruitmentEnded: Meaning.END_RECRUITMENT,
    ev.TrialClosed: Meaning.CLOSE,
    ev.TrialReopened: Meaning.REOPEN,
    ev.ParticipantUnblinded: Meaning.UNBLIND,
    ev.TrialRecovered: Meaning.OPERATE,
    ev.KeyChanged: Meaning.OPERATE,
    ev.TimesCorrected: Meaning.CORRECT_CLOCK,
    ev.RedcapConnected: Meaning.CONNECT,
    ev.RedcapDisconnected: Meaning.CONNECT,
}


def signature_meaning(state: TrialState, data: ev.TrialFact) -> Meaning | None:
    """What the signature on the next event must mean, or None if it needs none.

    The other events of a signed write, such as the final look of a closing, carry the same signature.
    """
    if isinstance(data, ev.TrialResumed):
        return resuming_meaning(state)
    if isinstance(data, ev.LookTaken) and data.cause == "upload" and data.verdicts:
        return Meaning.ENACT_VERDICT if state.design.allocation.binding and state.guards.deliberate_verdicts else None
    return ALWAYS_SIGNED.get(type(data))


def resuming_meaning(state: TrialState) -> Meaning | None:
    """What the signature on resuming must mean now. Lifting a pause needs none."""
    if "integrity" in state.halts:
        return Meaning.LIFT_HALT
    return Meaning.RESTART if state.can_restart or state.recruitment_ended else None
