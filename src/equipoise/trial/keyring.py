"""An installation's secret keys, and what derives from them: each trial's chain of links, and signatures."""

import hmac
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from equipoise.allocation.draw import Chain
from equipoise.errors import CannotRandomize
from equipoise.ledger import signing


@dataclass(frozen=True)
class Commitment:
    """What the log says of a chain of links: enough to verify each link, and too little to predict one."""

    salt: str
    commitment: str
    chain_length: int


class Keyring:
    """The installation's keys, oldest first. A new chain uses the last, and an old one the key that made it."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self.keys = tuple(keys)
        self._chains: dict[str, Chain] = {}

    @property
    def public_key(self) -> str:
        return signing.public_key(_signing_seed(self.keys[-1]))

    def signing_seed(self, public_key: str) -> bytes | None:
        seeds = (_signing_seed(key) for key in self.keys)
        return next((seed for seed in seeds if signing.public_key(seed) == public_key), None)

    def new_chain(self, length: int) -> Commitment:
        """Make a chain from the current key. Its salt is random, so a rehearsal does not predict the live trial."""
        salt = secrets.token_hex(16)
        chain = _chain(self.keys[-1], salt, length)
        commitment = chain.link(0).hex()
        self._chains[commitment] = chain
        return Commitment(salt, commitment, length)

    def chain(self, committed: Commitment) -> Chain:
        if committed.commitment not in self._chains:
            candidates = (_chain(key, committed.salt, committed.chain_length) for key in reversed(self.keys))
            fitting = next((chain for chain in candidates if chain.link(0).hex() == committed.commitment), None)
            if fitting is None:
                raise CannotRandomize(
                    "The key in this home folder does not fit the trial's commitment. "
                    "Put the right `key` file back, or, if it is lost, run `equipoise trial rekey`."
                )
            self._chains[committed.commitment] = fitting
        return self._chains[committed.commitment]


def _chain(key: bytes, salt: str, length: int) -> Chain:
    return Chain(hmac.digest(key, b"chain" + bytes.fromhex(salt), "sha256"), length)


def _signing_seed(key: bytes) -> bytes:
    return hmac.digest(key, b"sign", "sha256")
