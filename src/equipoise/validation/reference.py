"""The draw and the weights, worked out again from docs/log-format.md in the plainest way.

This module imports nothing from the rest of Equipoise, so a fault there cannot reach its answers.
A `design` is the design as the log holds it. Shares are keyed by arm, and need not add up to one.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from fractions import Fraction
from hashlib import sha256
from typing import Any

PPB = 10**9

Document = dict[str, Any]
Shares = dict[str, float]


def ticket(link: str, label: str = "draw") -> int:
    return int(sha256(label.encode() + bytes.fromhex(link)).hexdigest(), 16) % PPB


def link_before(link: str) -> str:
    return sha256(bytes.fromhex(link)).hexdigest()


def drawn_arm(arms: Sequence[str], weights: Sequence[int], link: str) -> str | None:
    """The first arm whose cumulative weight exceeds the ticket."""
    reached = zip(arms, itertools.accumulate(weights), strict=True)
    return next((arm for arm, cumulative in reached if cumulative > ticket(link)), None)


def weights_agree(arms: Sequence[str], weights: Sequence[int], shares: Shares) -> bool:
    """Whether the weights add up to 10^9, and each is within 2 of its share."""
    total = sum(shares.values())
    gaps = (abs(weight - shares.get(arm, 0) / total * PPB) for arm, weight in zip(arms, weights, strict=True))
    return sum(weights) == PPB and max(gaps) <= 2


def per_arm(design: Document, key: str, default: float) -> dict[str, Any]:
    arms, given = design["arms"], design["allocation"].get(key, default)
    if isinstance(given, dict):
        return {arm: given.get(arm, default) for arm in arms}
    return dict(zip(arms, given if isinstance(given, list) else [given] * len(arms), strict=True))


def block_sizes(design: Document) -> list[int]:
    one_round = sum(per_arm(design, "ratio", 1).values())
    return list(design["allocation"].get("block_sizes") or [2 * one_round, 3 * one_round])


def fixed_shares(design: Document, available: Sequence[str]) -> Shares:
    ratio = per_arm(design, "ratio", 1)
    return {arm: ratio[arm] for arm in available}


class Blocks:
    """The places left in each stratum's permuted block."""

    def __init__(self, design: Document) -> None:
        self._design = design
        self._left: dict[Hashable, Shares] = {}

    def draw(self, stratum: Hashable, available: Sequence[str], link: str, drawn: str) -> Shares:
        """Returns the places that the draw chose among, and uses one up."""
        left = {arm: places for arm, places in self._left.get(stratum, {}).items() if arm in available}
        if not any(left.values()):
            sizes, ratio = block_sizes(self._design), per_arm(self._design, "ratio", 1)
            rounds = sizes[ticket(link, "block") % len(sizes)] // sum(ratio.values())
            left = {arm: rounds * ratio[arm] for arm in available}
        self._left[stratum] = {**left, drawn: left.get(drawn, 0) - 1}
        return left


def minimization_shares(
    design: Document, available: Sequence[str], levels: Sequence[str], earlier: Sequence[tuple[str, Sequence[str]]]
) -> Shares:
    """`earlier` holds the arm and the levels of each participant who counts."""
    ratio, imbalance = fixed_shares(design, available), {}
    for arm, share in ratio.items():
        on_arm = [theirs for given, theirs in earlier if given == arm]
        counts = [sum(theirs[factor] == level for theirs in on_arm) for factor, level in enumerate(levels)]
        imbalance[arm] = Fraction(sum(2 * count + 1 for count in counts or [len(on_arm)]), int(share))
    preferred = {arm: share for arm, share in ratio.items() if imbalance[arm] == min(imbalance.values())}
    total = sum(ratio.values())
    mix = min((1 - design["allocation"]["p"]) * total / (total - min(ratio.values())), 1)
    return {
        arm: mix * share / total + (1 - mix) * preferred.get(arm, 0) / sum(preferred.values())
        for arm, share in ratio.items()
    }


def adaptive_shares(
    design: Document,
    logged: Mapping[str, Sequence[int]],
    available: Sequence[str],
    enrolled: int,
    observed: Mapping[str, int],
) -> Shares:
    """From a draw's logged probabilities. `enrolled` and `observed` are as of its look."""
    rule, control = design["allocation"], design.get("control", "")
    score = _scores(design, logged, available)
    if rule.get("weighting") == "information":
        variance = dict(zip(design["arms"], logged["variance"], strict=True))
        score = {arm: value * variance[arm] / PPB / max(observed[arm], 1) for arm, value in score.items()}
    score = {arm: value ** _power(design, enrolled) for arm, value in score.items()}
    shares = _limited(design, score, observed)
    fixed = control if rule.get("control_share") not in (None, "match") else None
    least = min(rule.get("suspend_below", 0), max(share for arm, share in shares.items() if arm != fixed))
    return _limited(design, {arm: s for arm, s in score.items() if arm == fixed or shares[arm] >= least}, observed)


def _limited(design: Document, score: Shares, observed: Mapping[str, int]) -> Shares:
    """Gives the control its share, and keeps each arm that has a score within its limits."""
    rule, control = design["allocation"], design.get("control", "")
    score, available = dict(score), list(score)
    low, high = per_arm(design, "min_share", 0), per_arm(design, "max_share", 1)
    free = list(available)
    if control in available and (share := rule.get("control_share")):
        if share == "match":
            score[control] = max((value for arm, value in score.items() if arm != control), default=0)
        else:
            free.remove(control)
            root = math.sqrt(len(free))
            low[control] = high[control] = root / (root + len(free)) if share == "sqrt" else share
    rest = 1 - sum(high[arm] for arm in available if arm not in free)
    stretch = max(rest / sum(high[arm] for arm in free), 1)
    high |= {arm: high[arm] * stretch for arm in free}
    equal = _within_limits(dict.fromkeys(available, 1), low, high)
    for arm in available:
        if observed[arm] < rule["min_observed"]:
            low[arm] = high[arm] = equal[arm]
    return _within_limits(score, low, high)


def _scores(design: Document, logged: Mapping[str, Sequence[int]], available: Sequence[str]) -> Shares:
    rule, arms = design["allocation"], design["arms"]
    chances = {kind: {arm: parts[arms.index(arm)] / PPB for arm in available} for kind, parts in logged.items()}
    score = {arm: p * (p >= rule.get("screen_below", 0)) for arm, p in chances[rule["rule"]].items()}
    if "fallback" in rule and max(score.values()) <= rule["fallback"]["below"]:
        score = chances.get("best") or dict.fromkeys(available, 1 / len(available))
    floor, ceiling = rule.get("clip_probability", (0, 1))
    return {arm: min(max(p, floor), ceiling) for arm, p in score.items()}


def _power(design: Document, enrolled: int) -> float:
    rule = design["allocation"]
    if rule["power"] == "n/2N":
        return float(enrolled / (2 * design["max_participants"]))
    if isinstance(rule["power"], list):
        return float(rule["power"][max(sum(count <= enrolled for count in rule["update_at"]) - 1, 0)])
    return float(rule["power"])


def _within_limits(score: Shares, low: Shares, high: Shares) -> Shares:
    """Each share is clip(lambda x score, low, high). Bisects on log(lambda) until they add up to one."""
    under, over = -50.0, 600.0
    for _ in range(80):
        middle = (under + over) / 2
        shares = {arm: min(max(math.exp(middle) * max(s, 1e-200), low[arm]), high[arm]) for arm, s in score.items()}
        under, over = (middle, over) if sum(shares.values()) < 1 else (under, middle)
    return shares
