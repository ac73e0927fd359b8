"""Events about halts, recovery from a restore, and the trial's keys."""

from typing import Literal

from equipoise.ledger.envelope import EventData, Hex32

HaltCause = Literal["integrity", "restore"]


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


IntegrityEvent = TrialHalted | TrialRecovered | ChainStarted | KeyChanged


def endorsed_message(commitment: str, seq: int, public_key: str) -> bytes:
    """What the old key signs to hand over to `public_key`, in event `seq`, under the chain then in force."""
    return f"equipoise key change\n{commitment}\n{seq}\n{public_key}\n".encode()
