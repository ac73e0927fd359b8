"""Events about treatment kits."""

from typing import Literal

from msgspec import Struct

from equipoise.ledger.envelope import EventData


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


KitEvent = KitsAdded | KitsRetired | KitReplaced
