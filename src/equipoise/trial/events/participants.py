"""Events about one participant."""

from typing import Literal

from equipoise.design import Value
from equipoise.ledger.envelope import EventData, Instant
from equipoise.trial.events.looks import Draw

Flag = Literal["withdrawn", "in_error", "duplicate"]


class ParticipantRandomized(EventData, frozen=True):
    """A drawn assignment has a `draw`. Any other has a random `nonce`, so that its receipt hides its arm."""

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


class OutcomesRecorded(EventData, frozen=True):
    """A null declares the outcome missing. A value that replaces another needs a `reason`."""

    participant: str
    values: dict[str, Value | None]
    reason: str | None = None


class OutcomesRetracted(EventData, frozen=True):
    participant: str
    outcomes: list[str]
    reason: str


class ParticipantFlagged(EventData, frozen=True):
    """`lifted` takes back a flag that was a mistake."""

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
    participant: str
    reason: str


ParticipantEvent = (
    ParticipantRandomized
    | OutcomesRecorded
    | OutcomesRetracted
    | ParticipantFlagged
    | StrataCorrected
    | ParticipantUnblinded
)
