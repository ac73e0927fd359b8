"""The one draw that every rule goes through, and the hash chain that fixes its tickets in advance."""

from hashlib import sha256

import numpy as np

from equipoise.allocation.ppb import PPB, Integers

STRIDE = 1024


def ticket(link: bytes, label: bytes = b"draw") -> int:
    """A number under PPB. Other labels give a link's other choices: a block's size, a kit."""
    return int.from_bytes(sha256(label + link).digest(), "big") % PPB


def pick(weights: Integers, tickets: Integers) -> Integers:
    """arms[B, M]: for each of tickets[B, M], the first arm whose cumulative weights[B, arm] exceed it."""
    cumulative = weights.T[:-1].cumsum(0, tickets.dtype)
    passed: Integers = (cumulative[:, None] <= tickets.T).sum(0, np.int8).T.astype(np.int64)
    return passed


def link_before(link: bytes) -> bytes:
    return sha256(link).digest()


class Chain:
    """link[length] is the seed, link[i - 1] = SHA256(link[i]), and link[0] is the public commitment.

    Only every STRIDE-th link is kept, with the stretch in use.
    """

    def __init__(self, seed: bytes, length: int) -> None:
        self._length = length
        self._marks = [seed]
        for _ in range(length // STRIDE):
            self._marks.append(_stretch(self._marks[-1])[-1])
        self._mark = 0
        self._links = _stretch(seed)

    def link(self, index: int) -> bytes:
        mark, offset = divmod(self._length - index, STRIDE)
        if mark != self._mark:
            self._mark, self._links = mark, _stretch(self._marks[mark])
        return self._links[offset]


def _stretch(link: bytes) -> list[bytes]:
    return [link, *[link := link_before(link) for _ in range(STRIDE)]]
