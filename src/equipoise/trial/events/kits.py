"""Events about treatment kits."""

from datetime import date
from typing import Literal

from msgspec import Struct

from equipoise.ledger.envelope import EventData


class Kit(Struct, frozen=True, gc=False, array_like=True, forbid_unknown_fields=True):
    """`expiry` is the last day on which it may be used."""

    code: str
    arm: str
    site: str
    lot: str | None = None
    expiry: date | None = None


class KitsAdded(EventData, frozen=True):
    kits: list[Kit]


class KitsRelisted(EventData, frozen=True):
    """Kits that were listed before: with the lot or expiry that they lacked, or anew because that list was damaged."""

    kits: list[Kit]


class KitsRetired(EventData, frozen=True):
    codes: list[str]
    condition: Literal["damaged", "expired"]


class KitsCounted(EventData, frozen=True):
    """A pharmacist counted the site's shelf. `missing` kits leave the stock, and those `found` again return to it."""

    site: str
    missing: list[str] = []
    found: list[str] = []


class KitReplaced(EventData, frozen=True):
    """`by_hand` records a kit that was given already, and that Equipoise did not choose."""

    participant: str
    kit: str
    reason: str
    by_hand: bool = False


KitEvent = KitsAdded | KitsRelisted | KitsRetired | KitsCounted | KitReplaced
