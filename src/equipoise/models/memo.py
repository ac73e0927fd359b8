"""A cache of integrals, so that each posterior is integrated once, however many trials, looks or rules ask."""

from collections.abc import Callable, Hashable

import numpy as np

from equipoise.arrays import Floats, Integers, Mask

NUMBERS_KEPT = 2**20
"""The size of one question's hash table, which bounds its memory."""
FEW_ROWS = 32

Compute = Callable[[Integers], Floats]
"""Some rows of a batch -> their answers."""


class Memo:
    """Remembers answers to each question. A small batch keeps only its latest, and a large one uses a hash table."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[bytes, Floats]] = {}
        self._tables: dict[Hashable, tuple[Floats, Floats]] = {}

    def answers(self, question: Hashable, keys: Floats, width: int, compute: Compute) -> Floats:
        """answers[row, width], which depend on keys[row, :] alone."""
        if len(keys) > FEW_ROWS:
            return np.asfortranarray(self._from_table(question, keys, width, compute))
        asked, latest = keys.tobytes(), self._latest.get(question)
        if latest is None or latest[0] != asked:
            latest = self._latest[question] = asked, compute(np.arange(len(keys)))
        return latest[1].copy()

    def _from_table(self, question: Hashable, keys: Floats, width: int, compute: Compute) -> Floats:
        """A slot holds the last key that fell on it. Keys are compared in full, so a collision only costs time."""
        if question not in self._tables:
            slots = min(NUMBERS_KEPT // keys.shape[1], 100 * len(keys))
            self._tables[question] = np.full((slots, keys.shape[1]), np.nan), np.empty((slots, width))
        known, answers = self._tables[question]
        slot = _slots(keys, len(known))
        found = answers.take(slot, 0)
        new = np.flatnonzero(_differ(known.take(slot, 0), keys))
        if len(new):
            slot, keys = slot[new], keys.take(new, 0)
            # Of the new rows that fall on one slot, the last owns it. Rows with the owner's key copy its answer.
            owner_of_slot = np.empty(len(known), np.int64)
            owner_of_slot[slot] = np.arange(len(new))
            owner = owner_of_slot[slot]
            computed = (owner == np.arange(len(new))) | _differ(keys.take(owner, 0), keys)
            found[new[computed]] = compute(new[computed])
            known[slot], answers[slot] = keys.take(owner, 0), found.take(new[owner], 0)
            found[new[~computed]] = answers.take(slot[~computed], 0)
        return found


def _slots(keys: Floats, slots: int) -> Integers:
    mixed = keys @ np.sqrt(np.arange(keys.shape[1]) + np.pi)
    slot: Integers = ((mixed - np.floor(mixed)) * (slots - 1)).astype(np.int64)
    return slot


def _differ(these: Floats, those: Floats) -> Mask:
    differ: Mask = np.abs(these - those) @ np.ones(these.shape[1]) != 0
    return differ
