"""How far a logged number may lie from the one that is worked out again."""

import numpy as np

from equipoise import stats
from equipoise.allocation.adaptive import probability, probability_kinds
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import PPB, Floats, Integers, Mask
from equipoise.design import Design

WEIGHT_PARTS = 2
BATCH = 512


def are_parts(design: Design, parts: list[int]) -> bool:
    return len(parts) == len(design.arms) and min(parts) >= 0 and max(parts) <= PPB


def are_probabilities(design: Design, logged: dict[str, list[int]] | None) -> bool:
    kinds = probability_kinds(design)
    if logged is None or len(logged) != len(kinds):
        return False
    for kind in kinds:  # noqa: SIM110, a generator would cost more than the test
        if kind not in logged or not are_parts(design, logged[kind]):
            return False
    return True


def disagreeing(logged: Integers, found: Floats, posterior: stats.Posterior) -> Mask:
    """Rows that differ by more than twice the integrator's accuracy, plus rounding. NaN agrees with nothing."""
    allowed = 2 * PPB * stats.accuracy(posterior)[..., None] + 0.5
    return np.asarray(~(np.abs(logged - found * PPB) <= allowed).all(-1))


def false_probabilities(evidence: Evidence, logged: list[dict[str, list[int]]], arms: Mask) -> dict[int, str]:
    """What is wrong with each row of an adaptive rule's logged probabilities, if anything."""
    posterior = evidence.posterior(evidence.design.target)
    wrong = {}
    for kind in probability_kinds(evidence.design):
        parts, found = np.array([row[kind] for row in logged]), probability(evidence, kind, arms)
        for row in np.flatnonzero(disagreeing(parts, found, posterior)).tolist():
            wrong[row] = contrast(f"P({kind})", parts[row], found[row])
    return wrong


def contrast(what: str, logged: Integers, found: Floats) -> str:
    said, truth = (", ".join(f"{p:.9f}" for p in row) for row in (logged / PPB, found))
    return f"{what} is logged as {said}, but the tallies give {truth}."
