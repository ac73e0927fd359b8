"""Each arm's outcomes and posterior on one target, as people read them."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise import stats
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import Floats
from equipoise.design import Design, Target
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.tallies import cutoff


class ArmSummary(Struct, kw_only=True):
    """`observed` outcomes are in the posterior, and the interval holds its central 95%.

    `pending` ones have not come, `not_yet_counted` ones came before follow-up passed, and `missing` ones
    were declared so; those are among the observed if the design gives them a value. `reported_mean` is
    the plain mean of all that has come, counted or not.
    """

    randomized: int = 0
    observed: int = 0
    pending: int = 0
    not_yet_counted: int = 0
    missing: int = 0
    reported: int = 0
    reported_mean: float | None = None
    posterior_mean: float | None = None
    interval: tuple[float, float] | None = None


def count_outcomes(
    design: Design, target: Target, participants: Iterable[Participant], now: datetime
) -> list[ArmSummary]:
    arms = [ArmSummary() for _ in design.arms]
    totals = [0.0] * len(arms)
    passed, names = cutoff(target, now), target.components.keys()
    for participant in participants:
        if not participant.counts:
            continue
        arm, values = arms[participant.arm], participant.values
        arm.randomized += 1
        if not names <= values.keys():
            arm.pending += 1
        elif None in values.values() and any(values[name] is None for name in names):
            arm.missing += 1
        elif (seen := target.observe(values)) is not None:
            arm.reported += 1
            arm.not_yet_counted += participant.since > passed
            totals[participant.arm] += target.scores[int(seen)] if target.cells else seen
    for arm, total in zip(arms, totals, strict=True):
        arm.reported_mean = total / arm.reported if arm.reported else None
    return arms


def add_posterior(arms: list[ArmSummary], evidence: Evidence, target: Target) -> None:
    """An external posterior is shown only once there is one."""
    for arm, observed in zip(arms, evidence.observed(target)[0], strict=True):
        arm.observed = int(observed)
    if target is evidence.design.target and evidence.design.allocation.posterior and not evidence.draws:
        return
    posterior = evidence.posterior(target)
    ends = (numbers(end) for end in stats.interval(posterior))
    for arm, mean, low, high in zip(arms, numbers(posterior.mean), *ends, strict=True):
        arm.posterior_mean, arm.interval = mean, None if low is None or high is None else (low, high)


def densities(
    evidence: Evidence, target: Target, arms: Mapping[str, ArmSummary], points: int = 60
) -> dict[str, list[tuple[float, float]]]:
    """(value, density) along each arm's posterior, from the steps of its distribution function."""
    shown = {name: (index, arm.interval) for index, (name, arm) in enumerate(arms.items()) if arm.interval}
    edges = np.zeros((points + 1, len(arms)))
    for index, (low, high) in shown.values():
        margin = 0.45 * (high - low)
        ends = (
            np.clip([low - margin, high + margin], *target.span)
            if target.categorical
            else (low - margin, high + margin)
        )
        edges[:, index] = np.linspace(ends[0], ends[1], points + 1)
    posterior = evidence.posterior(target)
    mass = np.diff([stats.prob_below(posterior, row).ravel() for row in edges] if shown else edges, axis=0)
    middles, heights = (edges[1:] + edges[:-1]) / 2, mass / np.maximum(np.diff(edges, axis=0), 1e-300)
    return {
        name: list(zip(middles[:, i].tolist(), heights[:, i].tolist(), strict=True)) for name, (i, _) in shown.items()
    }


def numbers(row: Floats) -> list[float | None]:
    """A batch of one row as plain numbers, with None where the integrator would not vouch for one."""
    return [None if math.isnan(value) else value for value in row.ravel().tolist()]
