"""The one draw that every rule goes through, and the hash chain that fixes its tickets in advance."""

from hashlib import sha256

import numpy as np

from equipoise.allocation.ppb import PPB
from equipoise.arrays import Integers

STRIDE = 1024


def ticket(link: bytes, label: bytes = b"draw") -> int:
    """The number under PPB that a link gives. Other labels give the tickets for a block's size and for a kit."""
    return int.from_bytes(sha256(label + link).digest(), "big") % PPB


def pick(weights: Integers, tickets: Integers) -> Integers:
    """arms[B, M]: for each of tickets[B, M], the first arm whose cumulative weights[B, arm] exceed it."""
    cumulative = weights.T[:-1].cumsum(0, tickets.dtype)
    passed: Integers = (cumulative[:, None] <= tickets.T).sum(0, np.int8).T.astype(np.int64)
    return passed


def link_before(link: bytes) -> bytes:
    return sha256(link).digest()


class Chain:
    """A hash chain: link[length] is the seed, link[i - 1] = SHA256(link[i]), and link[0] is the public commitment.

    To save memory, it keeps only the first link of each segment of `STRIDE` links, and the whole segment in use.
    """

    def __init__(self, seed: bytes, length: int) -> None:
        self._length = length
        self._first_links = [seed]
        for _ in range(length // STRIDE):
            self._first_links.append(_segment_from(self._first_links[-1])[-1])
        self._segment = 0
        self._links = _segment_from(seed)

    def link(self, index: int) -> bytes:
        segment, offset = divmod(self._length - index, STRIDE)
        if segment != self._segment:
            self._segment, self._links = segment, _segment_from(self._first_links[segment])
        return self._links[offset]


def _segment_from(link: bytes) -> list[bytes]:
    links = [link]
    for _ in range(STRIDE):
        links.append(link_before(links[-1]))
    return links
