"""Adaptively weighted AIPW estimates, after Hadad, Hirshberg, Zhan, Wager and Athey (PNAS 2021).

Participant t had chance e of the arm, and chance p of both getting it and having an outcome y. With m a guess at
the arm's mean from what was known before, the score m + [t got the arm] (y - m) / p is unbiased whatever the rule
did. The estimate is the mean of the scores, weighted by h = sqrt(e) so that each adds the same variance. A contrast
weights both arms by h = (1/e + 1/e')^(-1/2), so it compares them at the same times. Where there is no guess, the
estimate itself stands in for m.
"""

from dataclasses import dataclass

import numpy as np

from equipoise.allocation.ppb import Floats, Integers
from equipoise.analysis.results import Estimate

LEVEL = 0.95
FEWEST_OUTCOMES = 2
GUESS_BORROWS = 10
"""A guess counts the mean of all arms as this many outcomes, and there is none until this many are known."""
VARIANCE_BORROWS = 30
"""An arm's variance is raised toward that of all arms, which counts as this many outcomes."""


@dataclass(frozen=True)
class Sample:
    """arms[t], scores[t] (NaN if missing), chances[t, arm], and guesses[t, arm] (NaN where there is none)."""

    arms: Integers
    scores: Floats
    chances: Floats
    guesses: Floats


def guesses_from(numbers: Floats, totals: Floats) -> Floats:
    """From the numbers[t, arm] and totals[t, arm] of the scores that were known before each draw."""
    known = numbers.sum(-1, keepdims=True)
    overall = totals.sum(-1, keepdims=True) / np.maximum(known, 1)
    return np.where(known >= GUESS_BORROWS, (totals + GUESS_BORROWS * overall) / (numbers + GUESS_BORROWS), np.nan)


def estimate(
    sample: Sample, span: tuple[float, float], arm: int, versus: int | None = None, level: float = LEVEL
) -> Estimate:
    """An arm's mean, or its excess over `versus`, kept within what the `span` of one arm's mean allows.

    The variance sums each score's variance given the past. Summing the squared scores instead, as the paper
    does, overlooks the outcomes that a starved arm never got, and covers too seldom in trials of a few hundred.
    """
    from scipy.special import stdtrit

    compared = [arm] if versus is None else [arm, versus]
    signs = np.array([1.0, -1.0])[: len(compared)]
    possible = (sample.chances[:, compared] > 0).all(-1)
    chances, guesses = sample.chances[possible][:, compared], sample.guesses[possible][:, compared]
    got, scores = sample.arms[possible, None] == compared, sample.scores[possible, None]
    seen = got & ~np.isnan(scores)
    numbers = seen.sum(0)
    if numbers.min() < FEWEST_OUTCOMES:
        among = "" if versus is None else ", among those who could have had either"
        why_not = f"An arm needs {FEWEST_OUTCOMES} outcomes or more from participants who were drawn to it{among}."
        return Estimate(int(numbers.sum()), why_not=why_not)

    weights = (1 / chances).sum(-1, keepdims=True) ** -0.5
    chances = chances * numbers / got.sum(0)
    guessed, guesses, scores = ~np.isnan(guesses), np.nan_to_num(guesses), np.nan_to_num(scores)
    total = (weights * np.where(guessed, 1, seen / chances)).sum(0)
    means = (weights * (guesses + seen * (scores - guesses) / chances)).sum(0) / total

    pooled, freedom = _pooled_variance(sample)
    squares = (seen * (scores - (seen * scores).sum(0) / numbers) ** 2).sum(0)
    borrowing = (squares + VARIANCE_BORROWS * pooled) / (numbers - 1 + VARIANCE_BORROWS)
    variances = np.maximum(squares / (numbers - 1), borrowing)
    shares, misses = weights / total, guessed * (guesses - means)
    error = np.sqrt((shares**2 * (variances + misses**2) / chances).sum() - (((shares * misses) @ signs) ** 2).sum())

    low, high = span if versus is None else (span[0] - span[1], span[1] - span[0])
    value = float(means @ signs)
    reach = stdtrit(freedom, (1 + level) / 2) * error
    point, lower, upper = np.clip([value, value - reach, value + reach], low, high).tolist()
    if pooled <= (1e-12 * np.abs(scores).max()) ** 2:
        return Estimate(int(numbers.sum()), point, why_not="The outcomes do not vary within any arm.")
    return Estimate(int(numbers.sum()), point, float(error), (lower, upper), widened=level > LEVEL)


def _pooled_variance(sample: Sample) -> tuple[float, int]:
    """Within the arms, and its degrees of freedom."""
    known = ~np.isnan(sample.scores)
    arms, scores = sample.arms[known], sample.scores[known]
    numbers = np.bincount(arms)
    means = np.bincount(arms, scores) / np.maximum(numbers, 1)
    freedom = len(scores) - int(np.count_nonzero(numbers))
    return float(((scores - means[arms]) ** 2).sum()) / freedom, freedom
