"""Many trials under pure Thompson sampling, run without the engine, and what each analysis makes of them."""

from typing import NamedTuple

import numpy as np

from equipoise.analysis.aipw import WeightingSample, estimate, outcome_predictions
from equipoise.stats import Beta, Normal, prob_best
from equipoise.trial.requests import Enrolment
from tests.trials import csv, draw_many, facts

BLOCKS = {"rule": "blocks", "burn_in": None, "update_every": None, "min_share": None}
SIZE, BURN_IN = 200, 20


class Run(NamedTuple):
    """Each is [participant, trial], and all but the first two have a last axis for the arms."""

    arms: np.ndarray
    outcomes: np.ndarray
    propensities: np.ndarray
    numbers: np.ndarray
    totals: np.ndarray


def thompson(means, trials, seed, drift=0.0, normal=False, every=1):
    """A burn-in of permuted pairs, and then a look after `every` participants."""
    rng, rows = np.random.default_rng(seed), []
    numbers, totals = np.zeros((trials, 2)), np.zeros((trials, 2))
    propensities = np.full((trials, 2), 0.5)
    for t in range(SIZE):
        if t >= BURN_IN and (t - BURN_IN) % every == 0:
            propensities = prob_best(
                Normal(totals / numbers, numbers**-0.5) if normal else Beta(1 + totals, 1 + numbers - totals)
            )
        arms = 1 - rows[-1][0] if t < BURN_IN and t % 2 else (rng.random(trials) < propensities[:, 1]).astype(int)
        mean = np.take(means, arms) + drift * t / (SIZE - 1)
        outcomes = mean + rng.standard_normal(trials) if normal else (rng.random(trials) < mean) * 1.0
        rows.append((arms, outcomes, propensities, numbers, totals))
        numbers, totals = numbers + np.eye(2)[arms], totals + np.eye(2)[arms] * outcomes[:, None]
    return Run(*map(np.array, zip(*rows, strict=True)))


def naive_coverage(run, means):
    """How often Wald intervals hold the first arm's mean, the second's, and their difference."""
    got = np.eye(2)[run.arms]
    numbers = got.sum(0)
    found = (got * run.outcomes[..., None]).sum(0) / numbers
    variances = (got * (run.outcomes[..., None] - found) ** 2).sum(0) / numbers**2
    errors = found - means
    errors, variances = np.c_[errors, errors[:, 1] - errors[:, 0]], np.c_[variances, variances.sum(1)]
    return (np.abs(errors) <= 1.96 * np.sqrt(variances)).mean(0)


def aipw_coverage(run, means):
    """The same for the AIPW intervals. An interval that is not given counts as a miss."""
    predictions = outcome_predictions(run.numbers, run.totals)
    predictions[:BURN_IN] = np.nan
    span, hits = (0, 1) if np.isin(run.outcomes, [0, 1]).all() else (-9, 9), []
    for trial in range(run.arms.shape[1]):
        sample = WeightingSample(
            run.arms[:, trial], run.outcomes[:, trial], run.propensities[:, trial], predictions[:, trial]
        )
        found = [estimate(sample, span, *arms).interval for arms in ([0], [1], [1, 0])]
        truths = [*means, means[1] - means[0]]
        hits.append([bool(ends) and ends[0] <= truth <= ends[1] for ends, truth in zip(found, truths, strict=True)])
    return np.mean(hits, 0)


def enrol(home, trial, count, outcome, name="response"):
    """Draw so many participants at once, and then record `outcome(number, arm)` for each. Numbers start at 1."""
    first = len(facts(home, trial, "ParticipantRandomized")) + 1
    drawn = draw_many(home, trial, [Enrolment(f"P{number}", "main") for number in range(first, first + count)])
    rows = [(each.participant, int(outcome(number, each.arm))) for number, each in enumerate(drawn, first)]
    trial.import_outcomes(csv(("participant", name), *rows))
