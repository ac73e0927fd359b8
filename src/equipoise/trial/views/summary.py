"""Each arm's outcomes and posterior on one target, as people read them."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation.evidence import Evidence
from equipoise.arrays import Floats
from equipoise.design import Design, Target
from equipoise.models.report import Estimate as Estimate
from equipoise.models.report import RegressionReport
from equipoise.models.seam import Estimates, Scope
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.tallies import DAY, cutoff, is_reported


class ArmSummary(Struct, kw_only=True):
    """`observed` outcomes are in the posterior, and the interval holds its central 95%.

    `pending` ones have not come, `not_yet_counted` ones came before follow-up passed, and `missing` ones
    were declared so, or never came before the final look; those are among the observed if the design gives them
    a value. `reported_mean` is the plain mean of all that has come, counted or not: for a time to event, the share
    who have had the event. `effect` is on the scale of a regression's linear predictor.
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
    effect: Estimate | None = None


def count_outcomes(
    design: Design, target: Target, participants: Iterable[Participant], now: datetime, *, final: bool = False
) -> list[ArmSummary]:
    """Count each arm's participants by the state of their outcome. At the `final` look, an overdue one is missing."""
    arms = [ArmSummary() for _ in design.arms]
    totals = [0.0] * len(arms)
    events, names = target.time_to_event, target.components
    passed = now - DAY * events.assess_every_days if events else cutoff(target, now)
    for participant in participants:
        if not participant.counts:
            continue
        arm, values = arms[participant.arm], participant.values
        arm.randomized += 1
        if not is_reported(target, values):
            overdue = final and participant.since <= passed
            arm.missing += overdue
            arm.pending += not overdue
        elif None in values.values() and any(values[name] is None for name in names):
            arm.missing += 1
        elif (seen := target.observe(values)) is not None:
            arm.reported += 1
            arm.not_yet_counted += participant.since > passed
            totals[participant.arm] += target.scores[int(seen)] if target.cells else seen
    for arm, total in zip(arms, totals, strict=True):
        arm.reported_mean = total / arm.reported if arm.reported else None
    return arms


def add_posterior(arms: list[ArmSummary], evidence: Evidence, target: Target, subgroup: int | None = None) -> None:
    for arm, observed in zip(arms, evidence.observed(target, subgroup)[0], strict=True):
        arm.observed = int(observed)
    if posterior := evidence.posterior(target):
        scope = Scope(subgroup if target.has_subgroups else None)
        own = posterior.estimates(scope)
        for arm, mean, low, high in zip(arms, *map(numbers, (own.mean, own.low, own.high)), strict=True):
            arm.posterior_mean, arm.interval = mean, None if low is None or high is None else (low, high)
        if effects := posterior.effects(scope):
            for arm, effect in zip(arms, estimates_of(effects), strict=True):
                arm.effect = effect


def regression_report(evidence: Evidence, target: Target) -> RegressionReport | None:
    posterior = evidence.posterior(target)
    return posterior.report() if posterior else None


def estimates_of(found: Estimates) -> list[Estimate | None]:
    """A batch of one row, with None for a figure that missed its accuracy."""
    rows = zip(*(part.ravel().tolist() for part in found), strict=True)
    return [None if math.isnan(sum(row)) else Estimate(row[0], row[1], (row[2], row[3])) for row in rows]


def densities(
    evidence: Evidence, target: Target, arms: Mapping[str, ArmSummary], points: int = 60
) -> dict[str, list[tuple[float, float]]]:
    """(value, density) along each arm's posterior, from the steps of its distribution function."""
    shown = {name: (index, arm.interval) for index, (name, arm) in enumerate(arms.items()) if arm.interval}
    posterior = evidence.posterior(target)
    if not (shown and posterior):
        return {}
    edges = np.zeros((points + 1, len(arms)))
    for index, (low, high) in shown.values():
        ends = np.array([low, high]) + 0.45 * (high - low) * np.array([-1, 1])
        first, last = ends.clip(*target.span) if target.categorical or target.time_to_event else ends
        edges[:, index] = np.linspace(first, last, points + 1)
    mass = np.diff([posterior.below(row, Scope()).ravel() for row in edges], axis=0)
    middles, heights = (edges[1:] + edges[:-1]) / 2, mass / np.maximum(np.diff(edges, axis=0), 1e-300)
    return {
        name: list(zip(middles[:, i].tolist(), heights[:, i].tolist(), strict=True)) for name, (i, _) in shown.items()
    }


def numbers(row: Floats) -> list[float | None]:
    """A batch of one row as plain numbers, with None for one that missed its accuracy."""
    return [None if math.isnan(value) else value for value in row.ravel().tolist()]
