"""The adaptive rules: from evidence to logged probabilities, and from those to weights."""

from dataclasses import dataclass

import numpy as np

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.limits import within_limits
from equipoise.allocation.ppb import PPB, Floats, Integers, Mask, apportion, to_ppb
from equipoise.design import Design

Probabilities = dict[str, Integers]
"""parts[B, arm] by kind: "threshold", "best", or both where P(best) is the threshold rule's fallback."""


@dataclass(frozen=True)
class Weighing:
    """weights[B, arm], the value after each step that led to them, and the rows that took an exception."""

    weights: Integers
    steps: dict[str, Floats]
    fell_back: Mask
    relaxed: Mask


def probability_kinds(design: Design) -> tuple[str, ...]:
    fallback = design.allocation.fallback
    return ("threshold", "best") if fallback and fallback.use == "best" else (design.allocation.rule,)


def probability(evidence: Evidence, kind: str, available: Mask) -> Floats:
    """P(best of the available arms) or P(beats the threshold), [B, arm]."""
    rule, target = evidence.design.allocation, evidence.design.target
    if kind == "best":
        return evidence.best(target, available)
    assert rule.threshold is not None
    beats = evidence.beats_control if rule.versus else evidence.beats_value
    return beats(target, rule.threshold, available)


def probabilities(evidence: Evidence, available: Mask) -> Probabilities:
    return {kind: to_ppb(probability(evidence, kind, available)) for kind in probability_kinds(evidence.design)}


def allocation_weights(
    design: Design, logged: Probabilities, available: Mask, observed: Floats, enrolled: Integers
) -> Weighing:
    """Screen, fall back, clip, raise to the power, give the control its share, and keep within the limits.

    observed[B, arm] and enrolled[B] are as of the look.
    """
    rule = design.allocation
    steps: dict[str, Floats] = {}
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
    if rule.power != 1:
        power = enrolled[:, None] / (2 * design.max_participants) if rule.power == "n/2N" else rule.power
        score = steps["power"] = score**power * available

    low: Floats = available * np.array(design.min_shares)
    high: Floats = available * np.array(design.max_shares)
    fixed = np.zeros_like(available)
    if rule.control_share:
        control = available & (np.arange(len(design.arms)) == design.control_index)
        if rule.control_share == "match":
            score = steps["control_share"] = np.where(control, (score * ~control).max(-1, keepdims=True), score)
        else:
            others = available.sum(-1, keepdims=True) - 1
            share = 1 / (1 + np.sqrt(np.maximum(others, 1))) if rule.control_share == "sqrt" else rule.control_share
            fixed, low, high = control, np.where(control, share, low), np.where(control, share, high)
            steps["control_share"] = within_limits(score, low * fixed, np.where(fixed, high, available))

    # Too few arms may remain for their maximums to cover the whole: then all of those grow alike.
    stretch = (1 - (high * fixed).sum(-1)) / (high * ~fixed).sum(-1)
    relaxed = stretch > 1 + 1e-12
    if relaxed.any():
        high = np.where(relaxed[:, None] & ~fixed, high * stretch[:, None], high)
    if rule.min_observed:
        young, equal = observed < rule.min_observed, within_limits(available.astype(float), low, high)
        low, high = np.where(young, equal, low), np.where(young, equal, high)
    shares = steps["limits"] = within_limits(score, low, high)
    return Weighing(apportion(shares), steps, fell_back, relaxed)
