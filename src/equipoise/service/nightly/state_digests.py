"""A trial's state in a form that can be compared, part by part, with the same state in another process."""

from datetime import datetime
from hashlib import sha256

import msgspec

from equipoise.design import Design
from equipoise.trial.state.balance import Balance
from equipoise.trial.state.looks import Looks
from equipoise.trial.state.projection import Projection

MEMOS = ("_strata",)
"""The attributes of a state that depend on what it was asked, and not on the log alone. All others are compared."""


def encoded_parts(projection: Projection, now: datetime) -> dict[str, bytes]:
    """Only this step needs the trial's lock, so the hashing is left to `digests`."""
    parts: dict[str, object] = {"head": projection.head, "faults": projection.faults}
    if state := projection.state:
        parts |= {name: value for name, value in vars(state).items() if name not in MEMOS}
    encode = msgspec.msgpack.Encoder(enc_hook=lambda value: _plain(value, now)).encode
    return {name: encode(sorted(value) if isinstance(value, set) else value) for name, value in parts.items()}


def digests(parts: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(encoded).hexdigest() for name, encoded in parts.items()}


def _plain(value: object, now: datetime) -> object:
    match value:
        case Design():
            return value.document()
        case Looks():
            return value.comparable(now)
        case Balance():  # Merely asking about a level adds its zeros.
            return value._blocks, sorted(repr(margin) for margin in value._margins.items() if any(margin[1]))
    return vars(value)
