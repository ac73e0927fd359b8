"""Sets of arms. The state keeps each as an integer with one bit an arm; the stages take boolean arrays."""

from collections.abc import Iterable, Sequence

import numpy as np

from equipoise.allocation.ppb import Mask
from equipoise.design import Design

ArmSet = int


def every_arm(design: Design) -> ArmSet:
    return (1 << len(design.arms)) - 1


def arm_set(design: Design, names: Iterable[str]) -> ArmSet:
    return sum(1 << design.arms.index(name) for name in set(names))


def arm_names(design: Design, arms: ArmSet) -> list[str]:
    return [name for index, name in enumerate(design.arms) if arms >> index & 1]


def to_mask(design: Design, sets: Sequence[ArmSet]) -> Mask:
    """[set, arm]."""
    mask: Mask = np.array(sets)[:, None] & (1 << np.arange(len(design.arms))) > 0
    return mask


def from_mask(row: Mask) -> ArmSet:
    return sum(1 << index for index, member in enumerate(row.tolist()) if member)
