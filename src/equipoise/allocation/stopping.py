"""Stopping, dropping and safety rules: which are due at a look, and what they decide."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import FAILED, PPB, Integers, Mask, take, to_ppb
from equipoise.design import Design, StoppingRule

NOT_DUE = -1

Ask = Callable[[int, Integers, Mask], Integers]
"""(rule's index, rows, their open arms) -> the parts[row, arm] that the rule tests."""


@dataclass(frozen=True)
class Verdicts:
    """A rule acted on arms[row, arm] in the given rows of the batch."""

    rule: int
    rows: Integers
    arms: Mask


@dataclass(frozen=True)
class Standing:
    """open[B, arm], won[B, arm], and ended[B]: whether a verdict has ended recruitment."""

    open: Mask
    won: Mask
    ended: Mask


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdicts]
    standing: Standing
    failed: Mask


def looks_reached(design: Design, counted: dict[str, Integers]) -> Integers:
    """[B, rule]: how many of each rule's own `looks` the counted[target][B] outcomes have reached."""
    reached = [
        np.searchsorted(rule.looks or [], counted[design.target_of(rule).name], side="right")
        for rule in design.stopping
    ]
    return np.array(reached).T


def interim_bounds(design: Design, taken: Integers, reached: Integers, allocation_look: Mask) -> Integers:
    """bounds[B, rule] in parts, or NOT_DUE. A rule that passed several of its looks takes the latest."""
    bounds = np.full_like(taken, NOT_DUE, np.int64)
    for index, rule in enumerate(design.stopping):
        if "interim" in rule.at:
            parts = to_ppb(np.array([rule.bound(look) for look in range(len(rule.looks or [0]))]))
            due = reached[:, index] > taken[:, index] if rule.looks else allocation_look
            bounds[:, index] = np.where(due, parts[reached[:, index] - 1], NOT_DUE)
    return bounds


def final_bounds(design: Design) -> Integers:
    """bounds[rule] in parts, or NOT_DUE."""
    return np.array([round(r.bound() * PPB) if "final" in r.at else NOT_DUE for r in design.stopping], np.int64)


def integrating(evidence: Evidence) -> Ask:
    return lambda rule, rows, arms: to_ppb(evidence.rows(rows).answer(evidence.design.stopping[rule], arms))


def judge(evidence: Evidence, open_arms: Mask, bounds: Integers, ask: Ask) -> Judgement:
    """Run the due rules in file order. Binding verdicts act at once, and a drop starts the rules over.

    Verdicts follow from the integers that `ask` gives, so an audit can answer with the logged ones.
    """
    design = evidence.design
    standing = Standing(open_arms.copy("K"), np.zeros_like(open_arms), np.zeros(len(open_arms), bool))
    verdicts: list[Verdicts] = []
    failed = np.zeros(len(open_arms), bool)
    starting = ~failed
    while starting.any():
        running, starting = starting, np.zeros_like(starting)
        for index, rule in enumerate(design.stopping):
            rows = np.flatnonzero(running & (bounds[:, index] != NOT_DUE))
            if not len(rows):
                continue
            still_open = take(standing.open, rows)
            parts, bound = ask(index, rows, still_open), bounds[:, index].take(rows)[:, None]
            broken = (parts == FAILED).any(-1)
            failed[rows[broken]], running[rows[broken]] = True, False
            crossed = parts < bound if rule.above is None else parts > bound
            crossed &= still_open & _subjects(design, rule) & ~broken[:, None]
            if not crossed.any():
                continue
            judged = take(may_be_judged(evidence, rule), rows)
            acted = np.flatnonzero((crossed & judged).any(-1))
            if not len(acted):
                continue
            found = Verdicts(index, rows[acted], take(crossed & judged, acted))
            verdicts.append(found)
            if design.allocation.binding:
                enact(rule, found, standing, take(judged, acted))
                running[found.rows], starting[found.rows] = False, ~standing.ended[found.rows]
    return Judgement(verdicts, standing, failed)


def candidates(evidence: Evidence, rule: StoppingRule, open_arms: Mask) -> Mask:
    """The arms[B, arm] on which the rule acts if their probability crosses its bound."""
    return open_arms & _subjects(evidence.design, rule) & may_be_judged(evidence, rule)


def enact(rule: StoppingRule, verdicts: Verdicts, standing: Standing, may_win: Mask) -> None:
    """Change `standing` in place. The last arm left wins only if a `best` rule dropped its last rival."""
    rows = verdicts.rows
    if rule.then == "drop":
        standing.open[rows] &= ~verdicts.arms
        alone = standing.open[rows].sum(-1) < 2
        standing.ended[rows] |= alone
        if rule.when == "best":
            standing.won[rows] |= standing.open[rows] & alone[:, None] & may_win
    else:
        standing.ended[rows] = True
        if rule.then == "win":
            standing.won[rows] |= verdicts.arms


def _subjects(design: Design, rule: StoppingRule) -> Mask:
    """No rule drops the control, or compares it with itself."""
    spared = rule.then == "drop" or rule.when in ("beats_control", "equivalent")
    return np.array([not (spared and arm == design.control) for arm in design.arms])


def may_be_judged(evidence: Evidence, rule: StoppingRule) -> Mask:
    """Efficacy verdicts wait for `min_observed` outcomes. Dropping or stopping on another target does not."""
    design = evidence.design
    target = design.target_of(rule)
    efficacy = target is design.target or rule.then == "win"
    return evidence.observed(target) >= (design.allocation.min_observed if efficacy else 0)
