"""Calibration: the bounds that hold a design's type I error, and the sample size that gives it a chosen power."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from statistics import NormalDist
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from equipoise.arrays import Floats, Mask
from equipoise.design import Design, StoppingRule
from equipoise.design.files import nearest
from equipoise.design.loading import design_hash
from equipoise.errors import Refused
from equipoise.simulation.batches import Batch, checked_seed, refuse_external
from equipoise.simulation.running import ProgressCallback, Runner, run_batch, versions
from equipoise.simulation.scenarios import Scenarios, checked_scenarios
from equipoise.simulation.thresholds import bound_of, calibrated, committees
from equipoise.simulation.truth import working_arms
from equipoise.simulation.variants import with_bound, with_rules, with_size
from equipoise.simulation.world import Scenario

FEWEST_ERRORS = 10
"""`reps` times `alpha` must reach this, or the threshold would rest on a handful of trials."""
MOST_GROWTH = 16
"""The sample size is sought up to this many times the design's own."""


class Confirmation(Struct, frozen=True, kw_only=True):
    """What the calibrated design does under one scenario, on fresh seeds.

    Under a `null` scenario `prob_win` is the type I error, and `holds` says whether it is within two standard
    errors of the target or under it, counting the errors of both runs. Under any other, `power` is the chance that
    an arm that truly works wins, and `holds` is None unless a power was asked for.
    """

    scenario: str
    null: bool
    drift: dict[str, object]
    overruled: bool
    """Whether the drops and stops that are not binding were overruled. If not, they were followed."""
    prob_win: float
    prob_win_se: float
    power: float | None
    power_se: float | None
    holds: bool | None


class Bound(Struct, frozen=True):
    """A calibrated bound. Stopping rule number `rule` (from 1) should have `key = threshold` in place of `original`."""

    rule: int
    key: str
    original: float | list[float]
    threshold: float | list[float]


class Calibration(Bound, frozen=True, kw_only=True):
    """`bounds` has every rule that was tuned. The fields of a `Bound` repeat the first of them."""

    design: str
    design_hash: str
    seed: int
    versions: dict[str, str]
    exact: bool
    reps: int
    alpha: float
    power: float | None
    max_participants: int
    bounds: list[Bound]
    ignored_rules: list[int]
    """The rules that a committee may overrule. The error holds whether it does or not."""
    confirmations: list[Confirmation]
    holds: bool

    def applied_to(self, design: Design) -> Design:
        rules = list(design.stopping)
        for bound in self.bounds:
            rules[bound.rule - 1] = with_bound(rules[bound.rule - 1], bound.threshold)
        return with_rules(design if self.power is None else with_size(design, self.max_participants), rules)


def calibrate(
    design: Design,
    scenarios: Scenarios,
    alpha: float,
    reps: int,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: ProgressCallback | None = None,
    *,
    rule: int | Sequence[int] | None = None,
    null: Sequence[str] | None = None,
    power: float | None = None,
    exact: bool = False,
    check_drift: bool = True,
) -> Calibration:
    """Find the most lenient threshold at which no null scenario has a win in over `alpha` of its trials.

    `rule` numbers one or more stopping rules from 1, and is by default the last that declares a win. Their bounds
    keep their distances from certainty in proportion. `null` names the scenarios in which any win is an error; by
    default, those in which no arm works. Given a `power`, it also finds the least `max_participants` at which every
    other scenario has that power.
    """
    seed = checked_seed(reps, seed)
    runner = Runner(int(reps), seed, workers, executor, progress, exact)
    refuse_external(design)
    if not 0 < alpha <= 0.5:
        raise Refused(f"alpha must be above 0 and at most 0.5, not {alpha}")
    if reps * alpha < FEWEST_ERRORS:
        raise Refused(f"an alpha of {alpha:g} needs reps of at least {np.ceil(FEWEST_ERRORS / alpha):,.0f}")
    if power is not None and not alpha < power < 1:
        raise Refused(f"power must be above alpha and under 1, not {power}")
    chosen, given = _chosen_rules(design, rule), checked_scenarios(scenarios, design)
    nulls = _nulls(design, chosen, given, null)
    others = [each for each in given if each not in nulls]
    versions_of = partial(_with_and_without_drift, design) if check_drift else lambda each: [each]
    checked = [variant for each in nulls for variant in versions_of(each)]
    runner.planned = (len(committees(design)) * (len(nulls) + len(checked)) + len(others)) * runner.reps

    def tuned(size: int) -> Design:
        return calibrated(with_size(design, size), chosen, nulls, alpha, runner)

    found = tuned(design.max_participants) if power is None else _sized(design, tuned, others, alpha, power, runner)
    cases = [(each, overruled, True) for each in checked for overruled in committees(found)]
    cases += [(each, False, False) for each in others]
    cases.sort(key=lambda case: [each.name for each in given].index(case[0].name))
    confirmations = _confirmed(found, cases, alpha, power, runner)
    bounds = [_bound(index + 1, design.stopping[index], found.stopping[index]) for index in chosen]
    return Calibration(
        *msgspec.structs.astuple(bounds[0]),
        design=design.id,
        design_hash=design_hash(design),
        seed=seed,
        versions=versions(),
        exact=exact,
        reps=runner.reps,
        alpha=alpha,
        power=power,
        max_participants=found.max_participants,
        bounds=bounds,
        ignored_rules=[n for n, each in enumerate(design.stopping, 1) if not (each.wins or design.allocation.binding)],
        confirmations=confirmations,
        holds=all(each.holds is not False for each in confirmations),
    )


def at_equal_error(
    designs: Sequence[Design], scenarios: Scenarios, alpha: float, reps: int, **options: Any
) -> dict[str, Calibration | str]:
    """Calibrates each design to the same type I error.

    The result maps each design's hash to its calibration, or to the reason why it has none.
    """
    found: dict[str, Calibration | str] = {}
    for design in designs:
        try:
            found[design_hash(design)] = calibrate(design, scenarios, alpha, reps, check_drift=False, **options)
        except Refused as refusal:
            found[design_hash(design)] = refusal.message
    return found


def _bound(number: int, old: StoppingRule, new: StoppingRule) -> Bound:
    return Bound(number, "below" if old.above is None else "above", bound_of(old), bound_of(new))


def _chosen_rules(design: Design, given: int | Sequence[int] | None) -> list[int]:
    """Returns the indices of the rules to calibrate, with a winning rule first."""
    winning = [n for n, rule in enumerate(design.stopping, 1) if rule.wins]
    if not winning:
        raise Refused(f"the design {design.id} has no stopping rule that declares a win, so none to calibrate")
    numbers = [given] if isinstance(given, int) else list(dict.fromkeys(given or winning[-1:]))
    if unknown := [number for number in numbers if not 1 <= number <= len(design.stopping)]:
        raise Refused(f"there is no rule {unknown[0]}; the design's run from 1 to {len(design.stopping)}")
    if not set(numbers) & set(winning):
        raise Refused(f"rule {numbers[0]} does not declare a win; choose or add {' or '.join(map(str, winning))}")
    return [number - 1 for number in sorted(numbers, key=lambda number: number not in winning)]


def _nulls(design: Design, chosen: list[int], given: list[Scenario], names: Sequence[str] | None) -> list[Scenario]:
    known, rules = [each.name for each in given], [rule for index in chosen if (rule := design.stopping[index]).wins]
    if unknown := [f"{name}{nearest(name, known)}" for name in names or () if name not in known]:
        raise Refused("there is no such scenario", unknown)
    nulls = [each for each in given if (each.name in names if names else not working_arms(design, each, rules).any())]
    if not nulls:
        raise Refused("no scenario is null for this rule; add one in which the arms are alike, or name one as null")
    return nulls


def _with_and_without_drift(design: Design, scenario: Scenario) -> list[Scenario]:
    drift = scenario.drift or {name: scenario.law(design, name).usual_drift() for name in design.target.components}
    return [scenario.model_copy(update={"drift": each}) for each in ({}, drift)]


def _wins(design: Design, scenario: Scenario, works: Mask, exact: bool, batch: Batch) -> Floats:
    """The number of trials with any win, and with a win by an arm that works."""
    won = run_batch(design, scenario, batch, exact).status.won
    return np.array([won.any((1, 2)).sum(), (won & works).any((1, 2)).sum()], float)


def _win_chances(cases: Sequence[tuple[Design, Scenario]], purpose: str, runner: Runner) -> Floats:
    """Returns the chances[case, 2] of any win, and of a win by an arm that works (NaN if none does)."""
    works = [working_arms(design, scenario) for design, scenario in cases]
    tasks = [
        (design, f"{purpose} {scenario.name}", partial(_wins, design, scenario, arms, runner.exact))
        for (design, scenario), arms in zip(cases, works, strict=True)
    ]
    totals = np.array([[0, 0 if arms.any() else np.nan] for arms in works])
    for place, more in runner.run(tasks):
        totals[place] = totals[place] + more
    return np.asarray(totals / runner.reps)


def _confirmed(
    design: Design, cases: list[tuple[Scenario, bool, bool]], alpha: float, power: float | None, runner: Runner
) -> list[Confirmation]:
    """Each case is a scenario, whether the committee overrules, and whether the scenario is null."""

    def error(chance: float) -> float:
        return math.sqrt(chance * (1 - chance) / runner.reps)

    chances = _win_chances([(committees(design)[overruled], each) for each, overruled, _ in cases], "simulate", runner)
    confirmations = []
    for (scenario, overruled, null), (wins, true_wins) in zip(cases, chances.tolist(), strict=True):
        has_power, holds = not null and not math.isnan(true_wins), None
        if null:
            holds = wins <= alpha + 2 * math.sqrt(2) * error(alpha)
        elif power and has_power:
            holds = true_wins >= power - 2 * math.sqrt(2) * error(power)
        confirmations.append(
            Confirmation(
                scenario=scenario.name,
                null=null,
                drift=scenario.model_dump(include={"drift"}, exclude_defaults=True).get("drift", {}),
                overruled=overruled,
                prob_win=wins,
                prob_win_se=error(wins),
                power=true_wins if has_power else None,
                power_se=error(true_wins) if has_power else None,
                holds=holds,
            )
        )
    return confirmations


def _sized(
    design: Design, tuned: Callable[[int], Design], others: list[Scenario], alpha: float, power: float, runner: Runner
) -> Design:
    """Finds the smallest design that has the power, to within about 2%.

    Each guess assumes that z(power) + z(1 - alpha) grows as the square root of the sample size.
    """
    if not (others := [each for each in others if working_arms(design, each).any()]):
        raise Refused("to find a sample size, add a scenario in which an arm works")
    rule, z = design.allocation, NormalDist().inv_cdf
    places = [
        rule.burn_in or 0,
        *(rule.update_at or ()),
        *(look for each in design.stopping for look in each.looks or ()),
    ]
    least = max(len(design.arms), *places, *(place + 1 for each in others for place in each.joins.values()))
    most = min(MOST_GROWTH * design.max_participants, 1_000_000)
    size, too_small, enough = design.max_participants, least - 1, None
    while True:
        tried = tuned(size)
        reached = float(_win_chances([(tried, each) for each in others], "size", runner)[:, 1].min())
        too_small, enough = (too_small, tried) if reached >= power else (size, enough)
        if enough is None and size >= most:
            raise Refused(f"the power is only {reached:.3f} with {size:,} participants, so {power:g} is out of reach")
        top, step = enough.max_participants if enough else most + 1, max(size // 50, 1)
        if enough and top - too_small <= step:
            return enough
        signal = z(min(max(reached, alpha + 0.01), 0.999)) - z(alpha)
        guess = round(size * min(((z(power) - z(alpha)) / signal) ** 2, 4))
        size = max(min(max(guess, too_small + step), top - (step if enough else 1)), too_small + 1)
