"""Sets of arms. The state keeps each as a set of places in the design's list, and the stages take boolean arrays."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from equipoise.arrays import Mask
from equipoise.design import Design

ArmSet = frozenset[int]
NO_ARMS = ArmSet()


def every_arm(design: Design) -> ArmSet:
    return ArmSet(range(len(design.arms)))


def arm_set(design: Design, names: Iterable[str]) -> ArmSet:
    return shared(ArmSet(map(design.arms.index, names)))


@lru_cache(4096)
def shared(arms: ArmSet) -> ArmSet:
    """Returns the same object for equal sets, so that participants share it."""
    return arms


def arm_names(design: Design, arms: ArmSet) -> list[str]:
    return [name for place, name in enumerate(design.arms) if place in arms]


def to_mask(design: Design, sets: Sequence[ArmSet]) -> Mask:
    """Returns mask[set, arm], which says whether each set has each arm."""
    places = range(len(design.arms))
    rows = {arms: bytes(place in arms for place in places) for arms in set(sets)}  # quicker to join than lists
    return np.frombuffer(bytearray().join(map(rows.__getitem__, sets)), bool).reshape(len(sets), len(places))


def from_mask(row: Mask) -> ArmSet:
    return ArmSet(np.flatnonzero(row).tolist())
