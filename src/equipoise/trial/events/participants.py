"""Events about one participant."""

from typing import Literal

from equipoise.design import Value
from equipoise.ledger.envelope import EventData, Instant
from equipoise.trial.events.looks import Draw

Flag = Literal["withdrawn", "in_error", "duplicate"]


class ParticipantRandomized(EventData, frozen=True):
    """A drawn assignment has a `draw`. Any other has a random `nonce`, so that its receipt hides its arm.

    `origin`, here and below, says where in another system the data came from.
    """

    participant: str
    site: str
    arm: str
    source: Literal["drawn", "imported", "manual"]
    strata: dict[str, str] = {}
    eligible: list[str] | None = None
    number: str | None = None
    kit: str | None = None
    draw: Draw | None = None
    randomized_at: Instant | None = None
    reason: str | None = None
    nonce: str | None = None
    covariates: dict[str, float] = {}
    origin: str | None = None


class OutcomesRecorded(EventData, frozen=True):
    """A null declares the outcome missing. A value that replaces another needs a `reason`."""

    participant: str
    values: dict[str, Value | None]
    reason: str | None = None
    origin: str | None = None


class CovariatesRecorded(EventData, frozen=True):
    """Covariates that were entered after randomization. A value that replaces another needs a `reason`."""

    participant: str
    values: dict[str, float]
    reason: str | None = None
    origin: str | None = None


class OutcomesRetracted(EventData, frozen=True):
    participant: str
    outcomes: list[str]
    reason: str


class ParticipantFlagged(EventData, frozen=True):
    """With `lifted`, the event takes back a flag that was a mistake."""

    participant: str
    flag: Flag
    reason: str
    same_as: str | None = None
    lifted: bool = False


class StrataCorrected(EventData, frozen=True):
    participant: str
    strata: dict[str, str]
    reason: str


class ParticipantUnblinded(EventData, frozen=True):
    """`answered_at` is there if the arm had to be given before the event could be stored."""

    participant: str
    reason: str
    answered_at: Instant | None = None


RecordEvent = (
    OutcomesRecorded
    | CovariatesRecorded
    | OutcomesRetracted
    | ParticipantFlagged
    | StrataCorrected
    | ParticipantUnblinded
)
ParticipantEvent = ParticipantRandomized | RecordEvent
