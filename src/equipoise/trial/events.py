"""Everything that can happen in a trial, exactly as it is stored. docs/log-format.md is the specification.

Lists that run over the arms follow the design's order. Probabilities and weights are parts per 10^9.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from equipoise.design import Value
from equipoise.ledger.envelope import Envelope, EventData, Instant

ALGORITHM = 1

Hex32 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
LookCause = Literal["allocation", "stopping", "unscheduled", "upload", "final"]
Note = Literal["fallback", "relaxed"]
Flag = Literal["withdrawn", "in_error", "duplicate"]
HaltCause = Literal["integrity", "restore"]


class TrialStarted(EventData, frozen=True):
    algorithm: int
    design: dict[str, Any]
    documents: dict[str, str]
    public_key: Hex32
    salt: str
    commitment: Hex32
    chain_length: int


class DesignAmended(EventData, frozen=True):
    design: dict[str, Any]
    reason: str
    closed_arms: list[str] = []
    documents: dict[str, str] = {}


class SiteAdded(EventData, frozen=True):
    site: str


class SiteSuspended(EventData, frozen=True):
    site: str
    reason: str


class SiteReinstated(EventData, frozen=True):
    site: str
    reason: str


class Draw(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """`look` and `probabilities` are there when an adaptive rule gave the weights."""

    link: str
    weights: list[int]
    look: int | None = None
    probabilities: dict[str, list[int]] | None = None
    notes: list[Note] = []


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


class Check(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """What stopping rule number `rule` (from 1) was tested on."""

    rule: int
    probabilities: list[int]


class Verdict(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    rule: int
    then: Literal["drop", "win", "stop"]
    arms: list[str]


class LookTaken(EventData, frozen=True):
    """tallies[target][group][arm][cell]. `groups` lists each group's arms, unless all had every arm."""

    cause: LookCause
    tallies: dict[str, list[list[list[int | float]]]]
    groups: list[list[str]] | None = None
    probabilities: dict[str, list[int]] | None = None
    checks: list[Check] = []
    verdicts: list[Verdict] = []
    failed: bool = False
    reason: str | None = None


class DrawsUploaded(EventData, frozen=True):
    """`upload` is the hash of the stored draws, which were fitted to the log as of `data_as_of`."""

    upload: Hex32
    rows: int
    data_as_of: int


class VerdictDecided(EventData, frozen=True):
    verdict: int
    accepted: bool
    reason: str


class TrialPaused(EventData, frozen=True):
    reason: str


class TrialResumed(EventData, frozen=True):
    reason: str


class RecruitmentEnded(EventData, frozen=True):
    reason: str


class TrialClosed(EventData, frozen=True):
    outstanding: int
    reason: str | None = None


class TrialReopened(EventData, frozen=True):
    reason: str


class Kit(Struct, frozen=True, gc=False, array_like=True):
    code: str
    arm: str
    site: str


class KitsAdded(EventData, frozen=True):
    kits: list[Kit]


class KitsRetired(EventData, frozen=True):
    codes: list[str]
    condition: Literal["damaged", "expired"]


class KitReplaced(EventData, frozen=True):
    participant: str
    kit: str
    reason: str


class TrialHalted(EventData, frozen=True):
    """`faults` names the findings behind it. Blinded staff may read the `reason`, so it gives no seq or count.

    `noted` is the head that a restored log lacks, and `assignments` is how many there were by then. This log
    has `kept` of those, if not simply all of its own.
    """

    cause: HaltCause
    reason: str
    faults: list[str] = []
    noted: tuple[int, str] | None = None
    assignments: int = 0
    kept: int | None = None

    @property
    def explanation(self) -> str:
        """For unblinded readers."""
        head = f" The abandoned head is {self.noted[0]}:{self.noted[1]}:{self.assignments}." if self.noted else ""
        return self.reason + head


class TrialRecovered(EventData, frozen=True):
    """`abandoned` is (0, "") if nobody knows the head. Of its `assignments`, `unrecovered` were not re-entered."""

    abandoned: tuple[int, str]
    assignments: int
    unrecovered: int
    reason: str


class ChainStarted(EventData, frozen=True):
    cause: Literal["exhausted", "rekey", "restore"]
    salt: str
    commitment: Hex32
    chain_length: int


class KeyChanged(EventData, frozen=True):
    """`endorsement` is the old key's signature. Without one, the old key was lost."""

    public_key: Hex32
    reason: str
    endorsement: str | None = None


TrialFact = (
    TrialStarted
    | DesignAmended
    | SiteAdded
    | SiteSuspended
    | SiteReinstated
    | ParticipantRandomized
    | OutcomesRecorded
    | OutcomesRetracted
    | ParticipantFlagged
    | StrataCorrected
    | ParticipantUnblinded
    | LookTaken
    | DrawsUploaded
    | VerdictDecided
    | TrialPaused
    | TrialResumed
    | RecruitmentEnded
    | TrialClosed
    | TrialReopened
    | KitsAdded
    | KitsRetired
    | KitReplaced
    | TrialHalted
    | TrialRecovered
    | ChainStarted
    | KeyChanged
)
Event = Envelope[TrialFact]

decode = msgspec.json.Decoder(Event).decode


def endorsed_message(commitment: str, seq: int, public_key: str) -> bytes:
    """What the old key signs to hand over to `public_key`, in event `seq`, under the chain then in force."""
    return f"equipoise key change\n{commitment}\n{seq}\n{public_key}\n".encode()
