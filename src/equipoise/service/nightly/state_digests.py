"""A trial's state in a form that can be compared, part by part, with the same state in another process."""

from datetime import datetime
from hashlib import sha256

import msgspec

from equipoise.design import Design
from equipoise.trial.state.balance import Balance
from equipoise.trial.state.looks import Looks
from equipoise.trial.state.projection import Projection


def encoded_parts(projection: Projection, now: datetime) -> dict[str, bytes]:
    """Each part of the state as bytes. This needs the trial's lock, so the slower hashing is left to `digests`."""
    parts: dict[str, object] = {"head": projection.head, "faults": projection.faults}
    if state := projection.state:
        parts |= vars(state)
    encode = msgspec.msgpack.Encoder(enc_hook=lambda value: _plain(value, now), order="deterministic").encode
    return {name: encode(_in_order(value)) for name, value in parts.items()}


def digests(parts: dict[str, bytes]) -> dict[str, str]:
    return {name: sha256(encoded).hexdigest() for name, encoded in parts.items()}


def _plain(value: object, now: datetime) -> object:
    match value:
        case Design():
            return value.document()
        case Looks():
            return value.comparable(now)
        case Balance():  # Reading a level adds zero counts for it, so those are left out.
            margins = (
                msgspec.json.encode(each, order="deterministic") for each in value._margins.items() if any(each[1])
            )
            return _in_order(value._blocks), sorted(margins)
    return {name: _in_order(part) for name, part in vars(value).items()}


def _in_order(value: object) -> object:
    """A mapping as a list of pairs, since its order matters and its keys need not be text."""
    return list(value.items()) if isinstance(value, dict) else value
