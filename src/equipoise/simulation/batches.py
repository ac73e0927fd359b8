"""Cuts a run into batches. The cuts depend on the design and the number of trials, and never on the workers."""

import math
import secrets
from dataclasses import dataclass

import numpy as np

from equipoise.design import Design
from equipoise.errors import Refused

MAX_REPS = 100_000_000
MOST_TRIALS = 8000
MOST_PARTICIPANTS = 4_000_000
"""The limits on one batch, which bound a worker's memory."""
MOST_FITS, MOST_FITTED = 500, 500_000
"""The same limits for a design that has a regression."""


@dataclass(frozen=True)
class Batch:
    """A number of trials, and the key to their own stream of random numbers."""

    trials: int
    seed: int
    key: tuple[int, ...]

    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=self.key)))


def batches(design: Design, reps: int, seed: int, purpose: str) -> list[Batch]:
    """Large batches are faster, especially with many looks, but a run needs enough batches to share among workers."""
    looks = design.max_participants // (design.allocation.update_every or design.max_participants)
    cells = sum(len(target.cells) or 3 for target in design.targets.values())
    room = max(design.max_participants, cells * len(design.arms) * (1 + len(design.eligibility)))
    largest = min(6 * math.isqrt(reps * max(looks, 10)), MOST_TRIALS, MOST_PARTICIPANTS // room)
    if any(target.regression for target in design.targets.values()):
        largest = min(largest, MOST_FITS, MOST_FITTED // room)
    return even_batches(reps, largest, seed, purpose)


def even_batches(reps: int, largest: int, seed: int, purpose: str) -> list[Batch]:
    """The fewest batches of nearly equal size that hold `reps` trials. Each purpose has its own random numbers."""
    count = math.ceil(reps / max(largest, 1))
    return [Batch((reps + index) // count, seed, (index, *purpose.encode())) for index in range(count)]


def checked_seed(reps: int, seed: int | None) -> int:
    """Checks `reps` and `seed`. Returns the seed, or a new one if it is None."""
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
