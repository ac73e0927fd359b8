"""What every stored event says besides its own content: who, when, and in which version of the format."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from equipoise.versions import LOG_FORMAT, RELEASE, later_release

Data = TypeVar("Data")
Instant = Annotated[datetime, Meta(tz=True)]
Hex32 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Signature(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """An electronic signature: who signed, when, and what signing meant."""

    name: str
    at: Instant
    meaning: str


class Actor(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    interface: str
    signature: Signature | None = None


class Idempotency(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """The caller's key for a write, a digest of what was asked under it, and the answer's counts."""

    key: str
    digest: str
    changes: dict[str, int]


class EventData(Struct, frozen=True, gc=False, tag=True, omit_defaults=True, forbid_unknown_fields=True):
    """The content of an event. Its class's name is stored as its `type`."""


class Envelope(Struct, Generic[Data], frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """`version` is the log format. From format 2, each event names the `release` that wrote it."""

    version: Literal[1, 2]
    at: Instant
    actor: Actor
    data: Data
    request: Idempotency | None = None
    release: str | None = None


class _AnyEnvelope(Struct):
    """The keys that every format keeps."""

    version: int
    release: str = "unknown"


def new_event(at: datetime, actor: Actor, data: Data, request: Idempotency | None = None) -> Envelope[Data]:
    """An event as this release writes it."""
    return Envelope(LOG_FORMAT, at, actor, data, request, RELEASE)


def refuse_later_format(body: str) -> None:
    """Raise if a body that cannot be decoded is in a later format, which is not damage."""
    try:
        found = msgspec.json.decode(body, type=_AnyEnvelope)
    except msgspec.DecodeError:
        return
    if found.version > LOG_FORMAT:
        raise later_release(f"has events in format {found.version}, written by release {found.release!r:.40}")


def encode(event: Envelope[Any]) -> str:
    return msgspec.json.encode(event).decode()
