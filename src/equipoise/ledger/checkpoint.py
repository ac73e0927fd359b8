"""A signed statement of a stream's head, to be kept outside the database.

The Ed25519 signature covers these lines in UTF-8, each ended by one line feed:

    equipoise checkpoint 1
    <stream>
    <length, in decimal>
    <head, in hex>
    <at, exactly as the checkpoint spells it>

A checkpoint that `also` covers other streams has a 2 in its first line, and the stream, length and head of each
after the last, in the order listed. No field may hold a line feed, so a message can be read in one way only.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from equipoise.ledger import signing
from equipoise.ledger.chain import Head


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True):
    """`also` gives the name, length and last hash of each other stream that the signature covers."""

    stream: str
    length: int
    head: str
    at: str
    public_key: str
    signature: str
    also: tuple[tuple[str, int, str], ...] = ()

    @property
    def file_name(self) -> str:
        """The same for checkpoints that cover the same events. Those that cover more sort later."""
        others = sum(length for _, length, _ in self.also)
        return f"{self.length:09d}-{self.head[:12]}-{others:09d}.json"

    def is_authentic(self) -> bool:
        """Whether `public_key` signed this. Whether to trust that key is for the caller to say."""
        try:
            return signing.verify(self.public_key, _message(self), self.signature)
        except ValueError:
            return False


def issue(
    stream: str, head: Head, at: datetime | str, seed: bytes, also: Mapping[str, Head] | None = None
) -> Checkpoint:
    """Sign a head. A datetime is spelled in UTC, as in 2027-01-02T03:04:05.000000Z."""
    if isinstance(at, datetime):
        at = at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    others = tuple((name, *other) for name, other in sorted((also or {}).items()))
    unsigned = Checkpoint(stream, head.seq, head.hash, at, signing.public_key(seed), "", others)
    return replace(unsigned, signature=signing.sign(seed, _message(unsigned)))


def _message(checkpoint: Checkpoint) -> bytes:
    version = 2 if checkpoint.also else 1
    lines = [f"equipoise checkpoint {version}", checkpoint.stream, str(checkpoint.length), checkpoint.head]
    lines.append(checkpoint.at)
    for stream, length, head in checkpoint.also:
        lines += stream, str(length), head
    if any("\n" in line for line in lines):
        raise ValueError("A checkpoint's fields cannot hold a line feed.")
    return "".join(f"{line}\n" for line in lines).encode()
