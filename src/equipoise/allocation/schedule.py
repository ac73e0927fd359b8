"""When looks fall due, which stopping rules run at each, and which method gives a draw its weights."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from typing import Literal

import numpy as np

from equipoise.allocation.ppb import PPB
from equipoise.arrays import Floats, Integers
from equipoise.design import Design, StoppingRule
from equipoise.models.seam import Model

Cause = Literal["allocation", "stopping", "unscheduled", "upload", "final"]
Method = Literal["adaptive", "blocks", "fixed", "minimization"]
Counter = tuple[str, str]
"""What a rule's own `looks` count: a target's name, and "counted" or "followed"."""

NOT_DUE = -1
INSTANT = 1e-9
"""Times that differ by less than this many days count as equal."""


def method_of(design: Design, enrolled: int, *, has_probabilities: bool) -> Method:
    """The method of the next draw. An adaptive rule uses permuted blocks until a look has given it probabilities."""
    rule = design.allocation
    if enrolled < (rule.burn_in or 0):
        return "blocks"
    if rule.rule == "best" or rule.rule == "threshold":
        return "adaptive" if has_probabilities else "blocks"
    return rule.rule


def first_allocation_look(design: Design) -> float:
    """The number of participants at which the first allocation look is due."""
    rule = design.allocation
    if rule.update_at:
        return rule.update_at[0]
    return (rule.burn_in or 0) if rule.adaptive or rule.has_regular_looks else math.inf


def next_allocation_look(design: Design, enrolled: int) -> float:
    """The number of participants at which the next allocation look is due, after one that was taken at `enrolled`."""
    rule = design.allocation
    if rule.update_at:
        return [*rule.update_at, math.inf][bisect_right(rule.update_at, enrolled)]
    every = rule.update_every
    return enrolled + every - (enrolled - (rule.burn_in or 0)) % every if every else math.inf


def next_calendar_look(design: Design, was_due: Floats, today: Floats) -> Floats:
    """The day of the next allocation look under `update_every_days`, counted from the first look, or infinity."""
    every = design.allocation.update_every_days
    if every is None:
        return np.full_like(today, np.inf)
    start = np.where(np.isinf(was_due), today, was_due)
    due: Floats = start + every * (np.floor((today - start + INSTANT) / every) + 1)
    return due


def counter_of(design: Design, rule: StoppingRule) -> Counter:
    return design.target_of(rule).name, rule.count or "counted"


def next_own_look(rule: StoppingRule, seen: Integers) -> Floats:
    """The first of the rule's own `looks` that is past the count that looks have `seen` so far, or infinity."""
    looks = rule.looks if rule.looks and "interim" in rule.at else []
    due: Floats = np.array([*looks, np.inf])[np.searchsorted(looks, seen, side="right")]
    return due


def is_judged(model: Model, cause: Cause) -> bool:
    """Whether this model's rules run at such a look. Those on uploaded draws run only when someone asks."""
    return model.follows_outcomes or cause not in ("allocation", "stopping")


def targets_awaited(design: Design, models: Mapping[str, Model]) -> set[str]:
    """The targets that a due allocation look waits for. It is taken once everyone's outcomes on them have come.

    If there are none, the look is quick and can reach no verdict, so it waits for the next participant.
    """
    regular = (design.target_of(rule).name for rule in design.stopping if "interim" in rule.at and not rule.looks)
    awaited = {name for name in regular if models[name].follows_outcomes}
    allocates = design.allocation.adaptive and models[design.target.name].follows_outcomes
    if allocates and (awaited or any(model.slow for model in models.values())):
        awaited.add(design.target.name)
    return awaited


def bounds_due(
    design: Design,
    models: Mapping[str, Model],
    cause: Cause,
    seen: Mapping[Counter, Integers],
    counts: Mapping[Counter, Integers],
    batch: int = 1,
) -> Integers:
    """bounds[B, rule] in parts per billion, or NOT_DUE. `counts` are as of this look, and `seen` as of earlier ones.

    A rule with `looks` of its own runs once it has reached a new one, at the bound of the latest that it has reached.
    Any other rule runs at every look, except one that is taken only because of another rule's `looks`.
    """
    bounds = np.full((batch, len(design.stopping)), NOT_DUE, order="F")
    for index, rule in enumerate(design.stopping):
        counter = counter_of(design, rule)
        applies = rule.at_final if cause == "final" else "interim" in rule.at
        if not applies or not is_judged(models[design.target_of(rule).name], cause):
            continue
        if rule.looks and cause != "final":
            before, now = (np.searchsorted(rule.looks, each[counter], side="right") for each in (seen, counts))
            by_look = np.array([round(rule.bound(look) * PPB) for look in range(len(rule.looks))])
            bounds[:, index] = np.where(now > before, by_look[now - 1], NOT_DUE)
        elif cause != "stopping":
            bounds[:, index] = round(rule.bound() * PPB)
    return bounds
