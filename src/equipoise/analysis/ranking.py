"""How extreme a trial is, and how many re-runs are as extreme as the real one.

Trials are ranked stagewise. Highest come those that a verdict ended early with a clear difference, the earliest
first; then those that went on to the end; and lowest those that ended early without one, the earliest last.
Within a stage the statistic decides. So ranking a trial that stopped never needs participants whom it did not enrol.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from equipoise.allocation.ppb import Floats, Integers
from equipoise.analysis.rerun import Rerun, Script
from equipoise.simulation.batches import Batch
from equipoise.simulation.cohort import Numbers, random_tickets
from equipoise.simulation.counting import stretches
from equipoise.simulation.workers import in_order

CLEAR = 0.01
"""An early end shows a clear difference if an arm won, or if the statistic's nominal p-value is under this."""
TIE = 1e-9
MOST_TRIALS = 1000
MOST_TICKETS = 20_000_000
"""In one batch, which bounds a worker's memory."""


class Rank(NamedTuple):
    stage: Integers
    statistic: Floats


def chi_square(arms: Numbers, scores: Floats, arm_count: int) -> Floats:
    """n * (sum of squares between arms) / (total sum of squares), for each trial of arms[participant, trial].

    That is Pearson's statistic for a binary outcome. A participant with a score of NaN or no arm is left out.
    """
    known = ~np.isnan(scores)
    centred = np.where(known, scores - np.median(scores[known]), 0)
    powers = np.array([known, centred, centred**2])
    sums = np.zeros((arm_count, 3, arms.shape[1]))
    for some in stretches(0, len(arms), arms.shape[1]):
        for arm in range(arm_count):
            sums[arm] += powers[:, some] @ (arms[some] == arm)
    number, total, squares = sums.sum(0)
    common = total**2 / np.maximum(number, 1)
    between = (sums[:, 1] ** 2 / np.maximum(sums[:, 0], 1)).sum(0) - common
    spread = squares - common
    statistic: Floats = number * np.maximum(between, 0) / np.where(spread > TIE * squares, spread, np.inf)
    return statistic


def rank(trials: Rerun, scores: Floats, looks: int) -> Rank:
    from scipy.special import chdtri

    arm_count = len(trials.design.arms)
    statistic = chi_square(trials.arms, scores, arm_count)
    clear = trials.won.any(-1) | (statistic > chdtri(arm_count - 1, CLEAR))
    return Rank(trials.ended * np.where(clear, 1, -1) * (looks - trials.last_look), statistic)


def count_as_extreme(
    script: Script,
    scores: Floats,
    observed: Rank,
    reps: int,
    seed: int,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> int:
    """The count depends on the seed, and not on the workers."""
    count = -(-reps // max(min(MOST_TRIALS, MOST_TICKETS // script.size), 1))
    batches = [Batch((reps + index) // count, seed, (index, *b"analyze")) for index in range(count)]
    done = found = 0
    jobs = (partial(_count, script, scores, observed, batch) for batch in batches)
    with closing(in_order(jobs, workers, None)) as answers:
        for batch, more in zip(batches, answers, strict=True):
            done, found = done + batch.trials, found + more
            if progress:
                progress(done, reps)
    return found


def _count(script: Script, scores: Floats, observed: Rank, batch: Batch) -> int:
    tickets, size_tickets = random_tickets(script.design, batch.rng(), script.size, batch.trials)
    stage, statistic = rank(Rerun(script, tickets, size_tickets), scores, len(script.assigned))
    no_less = statistic >= observed.statistic - TIE * (1 + observed.statistic)
    return int(np.where(stage == observed.stage, no_less, stage > observed.stage).sum())
