"""Made-up participants and outcomes for a design, and the textbook posterior that those outcomes give."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.design import Design, Target

MOST_STRATA = 300
MOST_SITES = 20
SAMPLE = 100_000
SAMPLING_ERROR = 0.008
"""Five standard errors of a probability that is estimated from SAMPLE draws."""

Values = dict[str, Any]


class MadeUpParticipant(NamedTuple):
    """One participant to randomize."""

    site: str
    strata: dict[str, str]
    eligible: list[str] | None


def sites_of(design: Design) -> list[str]:
    return design.sites[:MOST_SITES] or ["Site 1"]


def strata_of(design: Design) -> list[dict[str, str]]:
    """Every combination of levels. Past MOST_STRATA, just enough combinations to hold every level."""
    factors = list(design.strata.values())
    combinations: Iterator[Sequence[str]] = itertools.product(*factors)
    if math.prod(map(len, factors)) > MOST_STRATA:
        combinations = ([levels[i % len(levels)] for levels in factors] for i in range(max(map(len, factors))))
    return [dict(zip(design.strata, levels, strict=True)) for levels in combinations]


def cases_of(design: Design) -> list[MadeUpParticipant]:
    """Makes up participants for each stratum, site and eligibility subset.

    The first stratum and each subset get enough of them to fill a block.
    """
    sites, strata, block = sites_of(design), strata_of(design), min(max(design.block_sizes), 24) + 1
    cases = [
        MadeUpParticipant(sites[i % len(sites)], strata[i % len(strata)], None)
        for i in range(max(len(sites), len(strata)))
    ]
    subsets: list[list[str] | None] = [None, *design.eligibility]
    return cases + [MadeUpParticipant(sites[0], strata[0], subset) for subset in subsets for _ in range(block)]


def outcomes(
    design: Design, target: Target, count: int, good_share: float, centre: float | None = None
) -> list[Values]:
    """The outcomes of one arm's participants, with the good ones spread evenly among the bad.

    Measurements lie on either side of `centre`, or else of the prior's mean.
    """
    good, bad = (_extreme(design, target, centre, good=good) for good in (True, False))
    return [good if int((i + 1) * good_share + 0.5) > int(i * good_share + 0.5) else bad for i in range(count)]


def _extreme(design: Design, target: Target, centre: float | None, *, good: bool) -> Values:
    """The outcome values of a participant who does very well on the target, or very badly."""
    high, specified = good == target.higher, design.document()["outcomes"]
    if target.cells:
        ranked = sorted(target.cells, key=lambda cell: target.scores[target.cells[cell]])
        return dict(zip(target.components, ranked[-1 if high else 0], strict=True))
    values: Values = {}
    for name, weight in zip(target.components, target.weights or [1.0], strict=True):
        values |= _end_of_scale(name, specified[name], centre if name == target.name else None, high == (weight > 0))
    return values


def _end_of_scale(name: str, outcome: dict[str, Any], centre: float | None, high: bool) -> Values:
    match outcome["type"]:
        case "binary":
            return {name: int(high)}
        case "ordinal":
            ranked = sorted(zip(outcome.get("scores") or itertools.count(), outcome["levels"], strict=False))
            return {name: ranked[-1 if high else 0][1]}
        case "time_to_event":
            days = outcome["follow_up_days"]
            return {name: int(not high), f"{name}_days": days if high else math.ceil(days / 5)}
    (least, most), prior = outcome["range"], outcome.get("prior") or outcome["model"]["intercept"]
    middle = min(max(prior["mean"] if centre is None else centre, least), most)
    spread = outcome.get("sd") or prior["sd"]
    return {name: min(middle + spread, most) if high else max(middle - spread, least)}


class PosteriorDraws(NamedTuple):
    """Draws from a posterior, [draw, arm], and each arm's exact posterior variance."""

    draws: Floats
    variance: list[float]


def textbook_posterior(design: Design, target: Target, by_arm: Sequence[Sequence[Values]]) -> PosteriorDraws | None:
    """The conjugate formulas, sampled with NumPy. Returns None for a regression model, which has no formula."""
    specified = design.document()
    if "model" in specified["outcomes"].get(target.name, specified.get("utility")):
        return None
    generator = np.random.default_rng(1)
    columns = [
        _arm_posterior(generator, target, prior, np.array([target.observe(values) for values in arm], float))
        for prior, arm in zip(target.priors, by_arm, strict=True)
    ]
    return PosteriorDraws(np.column_stack([draws for draws, _ in columns]), [variance for _, variance in columns])


def _arm_posterior(
    generator: np.random.Generator, target: Target, prior: Sequence[float], seen: Floats
) -> tuple[Floats, float]:
    if target.cells:
        alpha, scores = np.add(prior, np.bincount(seen.astype(int), minlength=len(prior))), np.array(target.scores)
        chances = alpha / alpha.sum()
        variance = (chances @ scores**2 - (chances @ scores) ** 2) / (alpha.sum() + 1)
        return generator.dirichlet(alpha, SAMPLE) @ scores, float(variance)
    n, mean = len(seen), seen.sum() / max(len(seen), 1)
    if target.sd:
        precision = 1 / prior[1] ** 2 + n / target.sd**2
        centre = (prior[0] / prior[1] ** 2 + n * mean / target.sd**2) / precision
        return generator.normal(centre, precision**-0.5, SAMPLE), 1 / precision
    prior_mean, sd, weight, df = prior
    squares = df * sd**2 + ((seen - mean) ** 2).sum() + weight * n * (mean - prior_mean) ** 2 / (weight + n)
    scale_squared, df = squares / ((df + n) * (weight + n)), df + n
    centre = (weight * prior_mean + n * mean) / (weight + n)
    variance = scale_squared * df / (df - 2) if df > 2 else math.inf
    return centre + math.sqrt(scale_squared) * generator.standard_t(df, SAMPLE), variance


def sampled_probabilities(
    design: Design, target: Target, draws: Floats, question: str, amount: float, among: Sequence[str]
) -> list[float]:
    """Each arm's share of the draws in which the criterion `question` holds. `amount` is its margin or value."""
    sign, places = 1 if target.higher else -1, [design.arms.index(arm) for arm in among]
    benefit = sign * draws
    best, worst = benefit[:, places].max(1, keepdims=True), benefit[:, places].min(1, keepdims=True)
    control = None if design.control is None else benefit[:, [design.arms.index(design.control)]]
    yes: Floats | Mask
    if question in ("best", "worst"):
        extreme = benefit[:, places] == (best if question == "best" else worst)
        yes = np.zeros(draws.shape)
        yes[:, places] = extreme / extreme.sum(1, keepdims=True)
    elif question == "beats_value":
        yes = benefit > sign * amount
    elif control is None:
        yes = np.broadcast_to(best - worst < amount, draws.shape)
    else:
        yes = benefit - control > amount if question == "beats_control" else abs(benefit - control) < amount
        places = [place for place in places if design.arms[place] != design.control]
    return [float(share) if place in places else 0.0 for place, share in enumerate(yes.mean(0))]
