"""The threshold of a winning rule that gives a chosen family-wise type I error.

A win ends recruitment, so until the rule first fires a trial runs the same whatever its threshold. One run
in which it never fires therefore serves every threshold: each trial records how near it came.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

import numpy as np
from msgspec import Struct

from equipoise.allocation import stopping
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.look import Computed, ProbabilitySource, rounded
from equipoise.allocation.ppb import FAILED, PPB, Floats, Integers
from equipoise.design import Binary, Design, Ordinal, StoppingRule
from equipoise.design.files import nearest
from equipoise.design.loading import design_hash
from equipoise.errors import Refused
from equipoise.simulation.batches import Batch, batches, checked_seed, refuse_external
from equipoise.simulation.engine import run_trials
from equipoise.simulation.population import draw_cohort, true_values
from equipoise.simulation.scenarios import Scenario, Scenarios, Spread, fitting
from equipoise.simulation.simulating import Progress, results_of, versions
from equipoise.simulation.variants import binding, overruled, with_bound, with_rules
from equipoise.simulation.workers import in_order

FEWEST_ERRORS = 10
"""`reps` times `alpha` must reach this, or the threshold would rest on a handful of trials."""
DIGITS = 6


class Confirmation(Struct, frozen=True):
    """The chance of any win at the calibrated threshold, on fresh seeds.

    Under a `null` scenario that is the type I error, and `holds` says whether it is within two standard
    errors of the target or under it, counting the errors of both runs. Otherwise `holds` is None.
    """

    scenario: str
    null: bool
    drift: dict[str, float]
    prob_win: float
    prob_win_se: float
    holds: bool | None


class Calibration(Struct, frozen=True):
    """Give stopping rule number `rule` (from 1) the line `key = threshold`; it had `original`."""

    design: str
    design_hash: str
    seed: int
    versions: dict[str, str]
    reps: int
    alpha: float
    rule: int
    key: str
    original: float | list[float]
    threshold: float | list[float]
    ignored_rules: list[int]
    confirmations: list[Confirmation]
    holds: bool

    def applied_to(self, design: Design) -> Design:
        return _replacing(design, self.rule - 1, self.threshold)


def calibrate(
    design: Design,
    scenarios: Scenarios,
    alpha: float,
    reps: int,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    *,
    rule: int | None = None,
    null: Sequence[str] | None = None,
) -> Calibration:
    """Find the most lenient threshold at which no null scenario has a win in over `alpha` of its trials.

    `rule` numbers the stopping rule from 1, and is by default the last that declares a win. `null` names
    the scenarios in which any win is an error; by default, those where the rule's claim is true of no arm.
    A rule with a threshold for each look keeps their distances from certainty in proportion.
    """
    seed, reps = checked_seed(reps, seed), int(reps)
    refuse_external(design)
    if not 0 < alpha <= 0.5:
        raise Refused(f"alpha must be above 0 and at most 0.5, not {alpha}")
    if reps * alpha < FEWEST_ERRORS:
        raise Refused(f"an alpha of {alpha:g} needs reps of at least {np.ceil(FEWEST_ERRORS / alpha):,.0f}")
    index = _winning_rule(design, rule)
    chosen, given = design.stopping[index], fitting(scenarios, design)
    nulls = _nulls(design, chosen, given, null)
    checks = [
        variant for each in given for variant in (_with_and_without_drift(design, each) if each in nulls else [each])
    ]
    strict, spent = binding(overruled(design)), len(nulls) * reps

    def report(before: int, done: int, _: int = 0) -> None:
        if progress:
            progress(before + done, spent + len(checks) * reps)

    jobs = (
        partial(_nearest_misses, strict, index, each, batch)
        for each in nulls
        for batch in batches(design, reps, seed, f"calibrate {each.name}")
    )
    misses, done = np.empty(spent), 0
    with closing(in_order(jobs, workers, executor)) as answers:
        for more in answers:
            misses[done : done + len(more)], done = more, done + len(more)
            report(0, done)
    threshold = _scaled(chosen, np.sort(misses.reshape(-1, reps))[:, int(alpha * reps + 1e-9)].min(), alpha)

    cases = [(_replacing(strict, index, threshold), each) for each in checks]
    results = results_of(cases, reps, seed, workers, executor, partial(report, spent))
    limit = alpha + 2 * (2 * alpha * (1 - alpha) / reps) ** 0.5
    confirmations = []
    for each, result in zip(checks, results, strict=True):
        is_null = any(each.name == other.name for other in nulls)
        holds = result.prob_win <= limit if is_null else None
        confirmations.append(Confirmation(each.name, is_null, each.drift, result.prob_win, result.prob_win_se, holds))
    return Calibration(
        design=design.id,
        design_hash=design_hash(design),
        seed=seed,
        versions=versions(),
        reps=reps,
        alpha=alpha,
        rule=index + 1,
        key="below" if chosen.above is None else "above",
        original=_bounds(chosen),
        threshold=threshold,
        ignored_rules=[
            n for n, each in enumerate(design.stopping, 1) if each.then != "win" and not design.allocation.binding
        ],
        confirmations=confirmations,
        holds=all(each.holds is not False for each in confirmations),
    )


def _winning_rule(design: Design, number: int | None) -> int:
    winning = [n for n, rule in enumerate(design.stopping, 1) if rule.then == "win"]
    if not winning:
        raise Refused(f'the design {design.id} has no stopping rule with then = "win" to calibrate')
    if number is not None and number not in winning:
        raise Refused(f"rule {number} does not declare a win; choose {' or '.join(map(str, winning))}")
    return (number or winning[-1]) - 1


def _nulls(design: Design, rule: StoppingRule, given: list[Scenario], names: Sequence[str] | None) -> list[Scenario]:
    known = [each.name for each in given]
    if unknown := [f"{name}{nearest(name, known)}" for name in names or () if name not in known]:
        raise Refused("there is no such scenario", unknown)
    nulls = [each for each in given if (each.name in names if names else _is_null(design, rule, each))]
    if not nulls:
        raise Refused("no scenario is null for this rule; add one in which the arms are alike, or name one as null")
    return nulls


def _is_null(design: Design, rule: StoppingRule, scenario: Scenario) -> bool:
    """An arm that beats the control by less than a positive margin is still no false finding."""
    target, control = design.target_of(rule), design.control_index
    sign = 1 if target.higher else -1
    benefit = sign * true_values(design, scenario, target)[0]
    slack = 1e-9 * max(np.abs(benefit).max(), 1)
    gains = np.ptp(benefit, keepdims=True) if control is None else np.delete(benefit, control) - benefit[control]
    if rule.when == "best":
        return bool(np.ptp(benefit) <= slack)
    if rule.when == "beats_value":
        return bool(benefit.max() <= sign * (rule.value or 0.0) + slack)
    if rule.when == "beats_control":
        return bool(gains.max() <= min(rule.margin or 0.0, 0.0) + slack)
    return bool(np.abs(gains).min() >= (rule.margin or 0.0) - slack)


def _with_and_without_drift(design: Design, scenario: Scenario) -> list[Scenario]:
    drift = scenario.drift or {name: _usual_drift(design, scenario, name) for name in design.target.components}
    return [scenario.model_copy(update={"drift": each}) for each in ({}, drift)]


def _usual_drift(design: Design, scenario: Scenario, name: str) -> float:
    """An improvement: 0.1 in a rate, 0.5 in log odds, or a quarter of a standard deviation."""
    outcome = design.outcomes[name]
    sign = 1 if outcome.better == "higher" else -1
    if isinstance(outcome, Binary):
        rates = true_values(design, scenario, design.targets[name])[0]
        better, worse = (1 - rates.max(), rates.min())[::sign]
        return float(sign * min(better, 0.1) if better >= min(worse, 0.1) else -sign * min(worse, 0.1))
    if isinstance(outcome, Ordinal):
        return sign * 0.5 * (1 if not outcome.scores or outcome.scores[-1] > outcome.scores[0] else -1)
    sds = [each.sd if isinstance(each, Spread) else outcome.sd or 0.0 for each in scenario.truth[name].values()]
    return sign * max(sds) / 4


def _nearest_misses(design: Design, index: int, scenario: Scenario, batch: Batch) -> Floats:
    """For each trial, the factor on the rule's distance from certainty past which the trial has a win."""
    rule, misses = design.stopping[index], np.full(batch.trials, np.inf)
    certain = 0 if rule.above is None else PPB

    def asking(evidence: Evidence, trials: Integers, bounds: Integers) -> ProbabilitySource:
        def ask(computed: Computed) -> Integers:
            parts, rows, among = rounded(computed), computed.rows, computed.among
            if computed.purpose != index:
                return parts
            control = np.full_like(rows, -1 if design.control_index is None else design.control_index)
            able = stopping.judged_arms(evidence, rule, among, control) & (parts != FAILED)
            able &= stopping.has_enough_outcomes(evidence, rule, None, rows, among, control)
            distance = np.where(able, np.abs(certain - parts), np.inf).min(-1)
            factor = distance / np.maximum(np.abs(certain - bounds[rows, index]), 1)
            misses[trials[rows]] = np.minimum(misses[trials[rows]], factor)
            return np.where(parts == FAILED, FAILED, PPB - certain)

        return ask

    trials = run_trials(design, draw_cohort(design, scenario, batch.trials, batch.rng()), asking)
    return np.where(trials.won.any(-1), -1.0, misses)


def _scaled(rule: StoppingRule, factor: float, alpha: float) -> float | list[float]:
    """The rule's bounds at `factor` times their distance from certainty, rounded to the strict side."""
    given, certain = _bounds(rule), 0 if rule.above is None else 1
    distances = np.maximum(np.abs(certain - np.atleast_1d(given)), 1 / PPB) * factor
    if factor < 0:
        raise Refused(f"the other rules alone declare a win in over {alpha:g} of null trials; make them stricter")
    if distances.max() >= 1:
        raise Refused(f"no threshold of this rule gives a type I error as high as {alpha:g}")
    if distances.min() < 10**-DIGITS:
        raise Refused(f"no threshold short of certainty gives a type I error as low as {alpha:g}")
    bounds: list[float] = np.abs(certain - np.floor(distances * 10**DIGITS) / 10**DIGITS).round(DIGITS).tolist()
    return bounds if isinstance(given, list) else bounds[0]


def _bounds(rule: StoppingRule) -> float | list[float]:
    return (rule.below if rule.above is None else rule.above) or 0.0


def _replacing(design: Design, index: int, bound: float | list[float]) -> Design:
    return with_rules(
        design, [with_bound(each, bound) if n == index else each for n, each in enumerate(design.stopping)]
    )
