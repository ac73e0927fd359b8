"""Events about halts, recovery from a restore or a wrong clock, and the trial's keys."""

from typing import Annotated, Literal

from msgspec import Meta

from equipoise.ledger.envelope import EventData, Hex32, Instant

HaltCause = Literal["integrity", "restore"]


class TrialHalted(EventData, frozen=True):
    """`faults` names the findings that caused the halt. Blinded staff may read `reason`, so it gives no seq or count.

    After a restore, `noted` is the head of the abandoned log, which had `assignments` and `kit_changes` by then.
    `kept` says how many of those assignments this log has. If it is None, they are all those in this log.
    """

    cause: HaltCause
    reason: str
    faults: list[str] = []
    noted: tuple[int, str] | None = None
    assignments: int = 0
    kept: int | None = None
    kit_changes: int | None = None

    @property
    def explanation(self) -> str:
        """The reason with the abandoned head, for unblinded readers."""
        head = f" The abandoned head is {self.noted[0]}:{self.noted[1]}:{self.assignments}." if self.noted else ""
        return self.reason + head


class TrialRecovered(EventData, frozen=True):
    """`abandoned` is (0, "") if nobody knows the head. Of its `assignments`, `unrecovered` were not re-entered.

    Later randomization numbers carry the random `series`. With `count_kits`, each site must count its shelf.
    """

    abandoned: tuple[int, str]
    assignments: int
    unrecovered: int
    reason: str
    series: Annotated[str, Meta(pattern=r"^[1-9][0-9]{2}(-[1-9][0-9]{2}){2}\Z")] | None = None
    count_kits: bool = False


class TimesCorrected(EventData, frozen=True):
    """Events `first` to `last` were misdated. The first really happened `at` this time, and the rest move with it."""

    first: int
    last: int
    at: Instant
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


IntegrityEvent = TrialHalted | TrialRecovered | TimesCorrected | ChainStarted | KeyChanged


def endorsed_message(commitment: str, seq: int, public_key: str) -> bytes:
    """What the old key signs to hand over to `public_key`, in event `seq`, under the chain then in force."""
    return f"equipoise key change\n{commitment}\n{seq}\n{public_key}\n".encode()
