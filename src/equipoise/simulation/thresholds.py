"""The search for the bounds of some stopping rules that give a chosen type I error.

The bounds move together: each one's distance from certainty is multiplied by the same factor.

Until a winning rule first fires, a trial runs the same whatever that rule's bound. So one run in which it never
fires serves every bound: each trial records how near it came. Only a bound that changes the course of a trial
without a win, such as that of a drop, needs a run for each factor that is tried.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from equipoise.allocation import stopping
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.look import Computed, ProbabilitySource, rounded
from equipoise.allocation.ppb import FAILED, PPB
from equipoise.arrays import Floats, Integers
from equipoise.design import Design, StoppingRule
from equipoise.errors import Refused
from equipoise.simulation.batches import Batch
from equipoise.simulation.running import Runner, run_batch
from equipoise.simulation.variants import overruled, with_bound, with_rules
from equipoise.simulation.world import Scenario

DIGITS = 6
MOST_RUNS = 12
CLOSE_ENOUGH = 1.03
"""The ratio of two factors that the search does not tell apart."""


def bound_of(rule: StoppingRule) -> float | list[float]:
    return (rule.below if rule.above is None else rule.above) or 0.0


def committees(design: Design) -> dict[bool, Design]:
    """The design as it runs if its drops and stops are followed (False) and, where they can be, overruled (True)."""
    can_overrule = not design.allocation.binding and any(not rule.wins for rule in design.stopping)
    return {False: design, True: overruled(design)} if can_overrule else {False: design}


def calibrated(
    design: Design, chosen: Sequence[int], nulls: Sequence[Scenario], alpha: float, runner: Runner
) -> Design:
    """Returns the design with the most lenient bounds at which no null scenario wins in over `alpha` of its trials."""
    distances = np.concatenate([_distances(design.stopping[index]) for index in chosen])
    lowest, highest = 10**-DIGITS / distances.min(), (1 - 10**-DIGITS) / distances.max()
    allowed = partial(_allowed_factor, design, chosen, nulls, alpha, runner)
    if all(design.stopping[index].wins for index in chosen) and not any(rule.horizon for rule in design.stopping):
        factor = allowed(1.0)
    else:
        factor = _search(allowed, lowest, highest)
    if factor < 0:
        raise Refused(f"the other rules alone declare a win in over {alpha:g} of null trials; make them stricter")
    if factor >= highest:
        raise Refused(f"no threshold of this rule gives a type I error as high as {alpha:g}")
    if factor < lowest:
        raise Refused(f"no threshold short of certainty gives a type I error as low as {alpha:g}")
    return _scaled(design, chosen, factor)


def _search(allowed: Callable[[float], float], lowest: float, highest: float) -> float:
    """Finds about the largest factor that is no more than allowed(factor).

    `holds` is the largest factor so far that met this, and `fails` is the smallest that did not. The next to try is the
    last allowed factor if it lies well between them, and otherwise their geometric mean.
    """
    factor, holds, fails = 1.0, 0.0, math.inf
    for _ in range(MOST_RUNS):
        found = allowed(factor)
        holds, fails = (factor, fails) if found >= factor else (holds, factor)
        if factor / CLOSE_ENOUGH <= found <= factor * CLOSE_ENOUGH:
            return min(factor, found)
        if fails <= max(holds * CLOSE_ENOUGH, lowest) or holds >= highest:
            break
        middle = math.sqrt(holds * fails) if holds and fails < math.inf else factor * (4 if holds else 1 / 4)
        factor = found if holds * CLOSE_ENOUGH < found < fails / CLOSE_ENOUGH else middle
        factor = min(max(factor, lowest), highest)
    return holds or found


def _allowed_factor(
    design: Design, chosen: Sequence[int], nulls: Sequence[Scenario], alpha: float, runner: Runner, factor: float
) -> float:
    """The largest factor for the chosen winning rules, in trials whose course follows this `factor`."""
    winning = {index for index in chosen if design.stopping[index].wins}
    tasks = [
        (each, f"calibrate {scenario.name}", partial(_nearest_misses, each, winning, scenario, runner.exact))
        for each in committees(design if factor == 1 else _scaled(design, chosen, factor)).values()
        for scenario in nulls
    ]
    misses = np.concatenate([more for _, more in runner.run(tasks)]).reshape(len(tasks), runner.reps)
    return factor * float(np.sort(misses)[:, int(alpha * runner.reps + 1e-9)].min())


def _nearest_misses(design: Design, winning: set[int], scenario: Scenario, exact: bool, batch: Batch) -> Floats:
    """For each trial, the factor past which a `winning` rule fires. It is -1 if the trial has a win anyway."""
    misses = np.full(batch.trials, np.inf)

    def source_of_look(evidence: Evidence, trials: Integers, bounds: Integers) -> ProbabilitySource:
        def source(computed: Computed) -> Integers:
            parts, rows, among, index = rounded(computed), computed.rows, computed.among, computed.purpose
            if not isinstance(index, int) or index not in winning:
                return parts
            rule = design.stopping[index]
            certain = 0 if rule.above is None else PPB
            control = np.full_like(rows, -1 if design.control_index is None else design.control_index)
            judged = stopping.judged_arms(design, evidence.algorithm, rule, among, control)
            able = judged & stopping.has_enough_outcomes(evidence, rule, computed.subgroup, rows, among, control)
            distances = np.where(able & (parts != FAILED).all(-1, keepdims=True), np.abs(certain - parts), np.inf)
            distance = distances.min(-1)
            if rule.needs == "all":
                needed = np.isin(design.arms, rule.arms) if rule.arms else judged
                distance = np.maximum(distance, distances.max(-1, where=needed, initial=0))
            factor = distance / np.maximum(np.abs(certain - bounds[rows, index]), 1)
            misses[trials[rows]] = np.minimum(misses[trials[rows]], factor)
            return np.where(parts == FAILED, FAILED, PPB - certain)

        return source

    return np.where(run_batch(design, scenario, batch, exact, source_of_look).won.any(-1), -1.0, misses)


def _distances(rule: StoppingRule) -> Floats:
    """The distance of each of the rule's bounds from certainty."""
    distances: Floats = np.maximum(np.abs((rule.above is not None) - np.atleast_1d(bound_of(rule))), 1 / PPB)
    return distances


def _scaled(design: Design, chosen: Sequence[int], factor: float) -> Design:
    """Multiplies the chosen bounds' distances from certainty by `factor`, and rounds to the strict side."""
    rules = list(design.stopping)
    for index in chosen:
        distances = np.floor(_distances(rules[index]) * factor * 10**DIGITS + 1e-6) / 10**DIGITS
        bounds: list[float] = np.abs((rules[index].above is not None) - distances).round(DIGITS).tolist()
        rules[index] = with_bound(rules[index], bounds if isinstance(bound_of(rules[index]), list) else bounds[0])
    return with_rules(design, rules)
