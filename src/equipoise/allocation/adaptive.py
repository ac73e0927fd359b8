"""The adaptive rules: from a posterior to logged probabilities, and from those to weights."""

from dataclasses import dataclass

import numpy as np

from equipoise.allocation.evidence import Evidence, by_control
from equipoise.allocation.limits import within_limits
from equipoise.allocation.ppb import FAILED, PPB, apportion, to_ppb
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design
from equipoise.models.seam import Margin, Posterior, Scope

Probabilities = dict[str, Integers]
"""parts[B, arm] for each of `probability_kinds`."""


@dataclass(frozen=True)
class Weighing:
    """weights[B, arm], and the values after each step that led to them.

    `fell_back` marks the rows that used the rule's fallback, and `relaxed` those in which `max_share` was relaxed.
    """

    weights: Integers
    steps: dict[str, Floats]
    fell_back: Mask
    relaxed: Mask


def probability_kinds(design: Design) -> tuple[str, ...]:
    """The kinds of probability that a look logs for the allocation rule.

    These are the rule's own, P(best) if that is its fallback, and each arm's share of the variance under `weighting`.
    """
    rule = design.allocation
    kinds = ("threshold", "best") if rule.fallback and rule.fallback.use == "best" else (rule.rule,)
    return (*kinds, "variance") if rule.weighting else kinds


def probability(
    design: Design, posterior: Posterior, kind: str, subgroup: int | None, available: Mask, control: Integers
) -> Floats:
    """One kind of probability[B, arm], over the available arms."""
    rule, scope = design.allocation, Scope(subgroup if design.target.has_subgroups else None)
    if kind == "best":
        return posterior.best(available, scope)
    if kind == "variance":
        variance = np.maximum(posterior.variance(scope), 1e-300) * available
        shares: Floats = variance / variance.sum(-1, keepdims=True)
        return shares
    threshold = rule.threshold or 0.0
    if not rule.versus:
        return posterior.beats_value(threshold, available, scope)
    return by_control(
        posterior,
        available,
        control,
        lambda some, arms, arm: some.beats_control(arm or 0, Margin(threshold), arms, scope),
    )


def probabilities(
    evidence: Evidence, subgroup: int, rows: Integers, available: Mask, control: Integers
) -> Probabilities:
    """Each kind of probability in some rows of the evidence, over their available[row, arm] arms."""
    design = evidence.design
    posterior = evidence.posterior_in(design.target, rows)
    kinds = probability_kinds(design)
    return {kind: to_ppb(probability(design, posterior, kind, subgroup, available, control)) for kind in kinds}


def weigh(
    evidence: Evidence, subgroup: int, rows: Integers, available: Mask, control: Integers, logged: Probabilities
) -> Weighing:
    """The weights for some rows of the evidence. A row with a FAILED probability has FAILED for its weights."""
    design = evidence.design
    observed = take(evidence.observed(design.target, subgroup), rows)
    failed = np.any([(parts == FAILED).any(-1) for parts in logged.values()], 0)
    if failed.any():
        logged = {kind: np.abs(parts) for kind, parts in logged.items()}
    weighing = allocation_weights(design, logged, available, observed, evidence.data.enrolled[rows], control)
    weighing.weights[failed] = FAILED
    return weighing


def allocation_weights(
    design: Design, logged: Probabilities, available: Mask, observed: Floats, enrolled: Integers, control: Integers
) -> Weighing:
    """Score the arms, give the control its share, keep within the limits, and suspend the arms that are left small.

    observed[B, arm] and enrolled[B] are as of the look.
    """
    steps: dict[str, Floats] = {}
    score, fell_back = _scores(design, logged, available, observed, enrolled, steps)
    shares, relaxed = _shares(design, score, available, observed, control, steps)
    if least := design.allocation.suspend_below:
        exempt = design.allocation.fixes_control_share & (np.arange(len(design.arms)) == control[:, None])
        kept = available & (exempt | (shares >= np.minimum(least, (shares * ~exempt).max(-1, keepdims=True))))
        shares, relaxed = _shares(design, score * kept, kept, observed, control, {})
        steps["suspend_below"] = shares
    return Weighing(apportion(shares), steps, fell_back, relaxed)


def _scores(
    design: Design,
    logged: Probabilities,
    available: Mask,
    observed: Floats,
    enrolled: Integers,
    steps: dict[str, Floats],
) -> tuple[Floats, Mask]:
    """Screen, fall back, clip, weight by information, and raise to the power. Also gives the rows that fell back."""
    rule = design.allocation
    score = logged[rule.rule] / PPB
    fell_back = np.zeros(len(score), bool)
    if rule.screen_below:
        score = steps["screen_below"] = np.where(score < rule.screen_below, 0.0, score)
    if rule.fallback:
        fell_back = score.max(-1) <= rule.fallback.below
        equal = available / available.sum(-1, keepdims=True)
        instead = logged["best"] / PPB if rule.fallback.use == "best" else equal
        score = steps["fallback"] = np.where(fell_back[:, None], instead, score)
    if rule.clip_probability:
        score = steps["clip_probability"] = score.clip(*rule.clip_probability) * available
    if rule.weighting:
        score = score * logged["variance"] / np.maximum(observed, 1)
        score = steps["weighting"] = score / np.maximum(score.sum(-1, keepdims=True), 1e-300)
    if rule.power != 1:
        score = steps["power"] = score ** _power(design, enrolled) * available
    return score, fell_back


def _power(design: Design, enrolled: Integers) -> Floats | float:
    rule = design.allocation
    if isinstance(rule.power, list):
        reached = np.searchsorted(rule.update_at or [], enrolled, side="right")
        by_look: Floats = np.array(rule.power)[np.maximum(reached - 1, 0), None]
        return by_look
    return enrolled[:, None] / (2 * design.max_participants) if rule.power == "n/2N" else rule.power


def _shares(
    design: Design, score: Floats, available: Mask, observed: Floats, controls: Integers, steps: dict[str, Floats]
) -> tuple[Floats, Mask]:
    """Shares that sum to one within each arm's limits. Also gives the rows where `max_share` had to be relaxed."""
    rule = design.allocation
    low: Floats = available * np.array(design.min_shares)
    high: Floats = available * np.array(design.max_shares)
    fixed = np.zeros_like(available)
    if rule.control_share:
        control = available & (np.arange(len(design.arms)) == controls[:, None])
        if rule.control_share == "match":
            score = steps["control_share"] = np.where(control, (score * ~control).max(-1, keepdims=True), score)
        else:
            others = available.sum(-1, keepdims=True) - 1
            share = 1 / (1 + np.sqrt(np.maximum(others, 1))) if rule.control_share == "sqrt" else rule.control_share
            fixed, low, high = control, np.where(control, share, low), np.where(control, share, high)
            steps["control_share"] = within_limits(score, low * fixed, np.where(fixed, high, available))

    # Too few arms may remain for their maximums to cover the whole: then each maximum grows by the same factor.
    stretch = (1 - (high * fixed).sum(-1)) / (high * ~fixed).sum(-1)
    relaxed = stretch > 1 + 1e-12
    if relaxed.any():
        high = np.where(relaxed[:, None] & ~fixed, high * stretch[:, None], high)
    if rule.min_observed:
        too_few, equal = observed < rule.min_observed, within_limits(available.astype(float), low, high)
        low, high = np.where(too_few, equal, low), np.where(too_few, equal, high)
    shares = steps["limits"] = within_limits(score, low, high)
    return shares, relaxed
