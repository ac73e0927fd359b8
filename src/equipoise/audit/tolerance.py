"""How far a logged number may lie from the one that is worked out again."""

import numpy as np

from equipoise.allocation.adaptive import probability_kinds
from equipoise.allocation.ppb import PPB
from equipoise.arrays import Floats, Integers
from equipoise.design import Design

WEIGHT_PARTS = 2
"""How many parts per 10^9 a logged weight may differ by."""
BATCH = 512
"""How many looks or draws are worked out again at once."""


def are_parts(design: Design, parts: list[int]) -> bool:
    return len(parts) == len(design.arms) and min(parts) >= 0 and max(parts) <= PPB


def are_probabilities(design: Design, logged: dict[str, list[int]] | None) -> bool:
    kinds = probability_kinds(design)
    if logged is None or len(logged) != len(kinds):
        return False
    return all(kind in logged and are_parts(design, logged[kind]) for kind in kinds)


def disagreements(what: str, logged: Integers, found: Floats, tolerance: Floats) -> dict[int, str]:
    """What is wrong with each row that differs by more than tolerance[row], plus rounding. NaN agrees with nothing."""
    agrees = (np.abs(logged - found * PPB) <= PPB * tolerance[:, None] + 0.5).all(-1)
    return {
        row: f"{what} is logged as {_listed(logged[row] / PPB)}, but the data give {_listed(found[row])}."
        for row in np.flatnonzero(~agrees).tolist()
    }


def _listed(probabilities: Floats) -> str:
    return ", ".join(f"{p:.9f}" for p in probabilities)
