"""How a run is cut into batches. That depends on the design and its size, never on the workers."""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from equipoise.design import Design
from equipoise.errors import Refused

MAX_REPS = 100_000_000
MOST_TRIALS = 8000
MOST_PARTICIPANTS = 4_000_000
"""In one batch, which bounds a worker's memory."""
MOST_FITS, MOST_FITTED = 500, 500_000
"""The trials and participants in one batch of a design that has a regression."""


@dataclass(frozen=True)
class Batch:
    """A number of trials, and the key to their own stream of random numbers."""

    trials: int
    seed: int
    key: tuple[int, ...]

    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=self.key)))


def batches(design: Design, reps: int, seed: int, purpose: str) -> Iterator[Batch]:
    """Large batches are faster, the more so the more looks there are. But a run needs enough of them to share out."""
    looks = design.max_participants // (design.allocation.update_every or design.max_participants)
    cells = sum(len(target.cells) or 3 for target in design.targets.values())
    room = max(design.max_participants, cells * len(design.arms) * (1 + len(design.eligibility)))
    largest = min(6 * math.isqrt(reps * max(looks, 10)), MOST_TRIALS, max(MOST_PARTICIPANTS // room, 1))
    if any(target.regression for target in design.targets.values()):
        largest = min(largest, MOST_FITS, max(MOST_FITTED // room, 1))
    count = -(-reps // largest)
    for index in range(count):
        yield Batch((reps + index) // count, seed, (index, *purpose.encode()))


def checked_seed(reps: int, seed: int | None) -> int:
    """The seed, or a new one, once both numbers are known to be usable."""
    if not _is_whole(reps) or not 1 <= reps <= MAX_REPS:
        raise Refused(f"reps must be a whole number from 1 to {MAX_REPS:,}, not {reps!r:.40}")
    if seed is not None and (not _is_whole(seed) or not 0 <= seed < 2**63):
        raise Refused(f"the seed must be a whole number from 0 to 2^63 - 1, not {seed!r:.40}")
    return secrets.randbelow(2**32) if seed is None else int(seed)


def refuse_external(design: Design) -> None:
    if design.allocation.posterior == "external":
        raise Refused(
            f"the design {design.id} cannot be simulated, since its posterior is fitted elsewhere; "
            'remove posterior = "external" to try it with the built-in model'
        )


def _is_whole(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool)
