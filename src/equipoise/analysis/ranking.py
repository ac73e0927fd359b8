"""How extreme a trial is, and how many re-runs are as extreme as the real one.

A comparison is of all arms, or of two. It uses everyone who was assigned while its arms were in play. A re-run is as
extreme if its statistic is, or if its recruitment ended sooner than the real trial's with a clear difference. That is
the stagewise ordering, which never needs participants whom the trial did not enrol.
"""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from equipoise.allocation.ppb import PPB
from equipoise.analysis.rerun import Assignments, rerun
from equipoise.analysis.script import Script
from equipoise.arrays import Floats, Integers, Mask
from equipoise.simulation.batches import Batch, even_batches
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.trials import count_true, stretches
from equipoise.simulation.workers import in_order

CLEAR = 0.05
"""A difference is clear if its nominal p-value is under this, so a p-value holds its level up to this."""
TIE = 1e-9
MOST_TRIALS = 1000
MOST_REGRESSIONS = 250
MOST_TICKETS = 30_000_000
"""The limits on one batch of re-runs, which bound a worker's memory."""
MANY_ALIKE = 50
"""Scores are summed by counting the participants who have each, if there are this many to a score on average."""


@dataclass(frozen=True)
class Comparisons:
    """Arrays are [place]. A higher score is better, and one of NaN is left out.

    offered[place, arm] has the arms that the participant could have had unless a verdict closed them. Each of
    pairs[pair, 2] is an arm and the one that it is compared with.
    """

    scores: Floats
    subgroups: Integers
    offered: Mask
    pairs: Integers
    control: int | None


class Statistics(NamedTuple):
    """The test statistics of a batch of trials. The scopes are the subgroups in order, and then everyone.

    `chi_square`[trial] compares all arms. `side`[trial] is 1 if the other arms did better than the control, and
    otherwise -1. z[pair, scope, trial] is positive if the pair's first arm did better. ends[scope, trial] is the place
    at which recruitment ended.
    """

    chi_square: Floats
    side: Floats
    z: Floats
    ends: Integers


class Extremes(NamedTuple):
    """The number of re-runs as extreme: on either side, on the trial's own side, and for each [pair, scope]."""

    either_side: Integers
    same_side: Integers
    better: Integers
    worse: Integers


def statistics(trials: Assignments, comparisons: Comparisons) -> Statistics:
    ends = _ends(trials, comparisons.pairs)
    by_arm, by_pair = _sums(trials, comparisons, ends)
    by_pair = np.concatenate([by_pair, by_pair.sum(3, keepdims=True)], 3)
    control = by_arm[:, comparisons.control or 0]
    return Statistics(
        chi_square=chi_square(by_arm),
        side=np.where(_lead(by_arm.sum(1) - control, control) < 0, -1.0, 1.0),
        z=np.sqrt(chi_square(by_pair)) * np.sign(_lead(by_pair[:, 0], by_pair[:, 1])),
        ends=np.vstack([ends[-1], ends[-1].max(0)]),
    )


def chi_square(sums: Floats) -> Floats:
    """n * (sum of squares between arms) / (total sum of squares), from sums[power, arm, ...] of the scores.

    That is Pearson's statistic for a binary outcome.
    """
    number, total, squares = sums.sum(1)
    common = total**2 / np.maximum(number, 1)
    between = (sums[1] ** 2 / np.maximum(sums[0], 1)).sum(0) - common
    spread = squares - common
    between = between * (between > TIE**2 * squares)  # anything smaller is rounding error, here and below
    return np.asarray(number * between / np.where(spread > TIE * squares, spread, np.inf))


def count_as_extreme(
    script: Script,
    comparisons: Comparisons,
    observed: Statistics,
    reps: int,
    seed: int,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Extremes:
    """Counts the re-runs that are as extreme as the trial. The number of workers does not affect the counts."""
    slow = script.looks and any(target.regression for target in script.design.targets.values())
    largest = min(MOST_REGRESSIONS if slow else MOST_TRIALS, MOST_TICKETS // script.size)
    batches = even_batches(reps, largest, seed, "analyze")
    found: list[Extremes] = []
    jobs = (partial(_count, script, comparisons, observed, batch) for batch in batches)
    with closing(in_order(jobs, workers, None)) as answers:
        for answer in answers:
            found.append(answer)
            if progress:
                progress(sum(batch.trials for batch in batches[: len(found)]), reps)
    return Extremes._make(np.sum(part, 0) for part in zip(*found, strict=True))


def _count(script: Script, comparisons: Comparisons, observed: Statistics, batch: Batch) -> Extremes:
    rng = batch.rng()
    tickets = _random_tickets(rng, script.size, batch.trials)
    trials = rerun(script, tickets, _size_tickets(rng, script, batch.trials))
    found = statistics(trials, comparisons)
    sooner = found.ends < observed.ends

    def as_extreme(statistic: Floats, real: Floats, ended_sooner: Mask, clear: float) -> Mask:
        return np.asarray((statistic >= real - TIE * (1 + np.abs(real))) | (ended_sooner & (statistic > clear)))

    clear = chdtri(len(script.design.arms) - 1, CLEAR)
    overall = as_extreme(found.chi_square, observed.chi_square, sooner[-1], clear)
    better, worse = (as_extreme(sign * found.z, sign * observed.z, sooner, -ndtri(CLEAR)) for sign in (1, -1))
    same_side = overall & ((found.side == observed.side) | (observed.chi_square < TIE))
    return Extremes(overall.sum(), same_side.sum(), better.sum(-1), worse.sum(-1))


def _random_tickets(rng: np.random.Generator, participants: int, trials: int) -> Numbers:
    """Scales 32 random bits to each ticket, which is several times faster than `rng.integers`.

    The chance of a ticket under any given number is right to within 2^-32, a quarter of one part per billion.
    """
    count = participants * trials
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]
    np.multiply(bits, PPB / 2**32, out=bits, casting="unsafe")
    return bits.view(np.int32).reshape(participants, trials)


def _size_tickets(rng: np.random.Generator, script: Script, trials: int) -> Numbers:
    """One for each participant who may open a block whose size is random.

    Only a ticket's remainder by the number of sizes matters. So the tickets are small, which saves time and memory.
    Their range is a multiple of each design's number of sizes, so that every remainder is as likely.
    """
    designs = [change.design for change in script.design_changes.values() if len(change.design.block_sizes) > 1]
    rules = [design.allocation for design in designs]
    needed = max((script.size if rule.rule == "blocks" else rule.burn_in or 1 for rule in rules), default=1)
    limit = math.lcm(*(len(design.block_sizes) for design in designs))
    return rng.integers(limit, size=(needed, trials), dtype=np.min_scalar_type(limit))


def _lead(first: Floats, second: Floats) -> Floats:
    """A number with the sign of the first mean less the second, from the sums of their powers."""
    return np.asarray(first[1] * second[0] - second[1] * first[0])


def _ends(trials: Assignments, pairs: Integers) -> Integers:
    """Returns ends[pair, subgroup, trial], the place after the last at which both arms were in play.

    One more row, after the pairs, has the place after the last at which any arm was.
    """
    stops = [*(place for place, _ in trials.in_play[1:]), len(trials.arms)]
    ends = np.zeros((len(pairs) + 1, *trials.in_play[0][1].shape[1::-1]), np.int64)
    for stop, (_, in_play) in zip(stops, trials.in_play, strict=True):
        ends[:-1][in_play.T[pairs].all(1)] = stop
        ends[-1][in_play.T.any(0)] = stop
    return ends


def _sums(trials: Assignments, comparisons: Comparisons, ends: Integers) -> tuple[Floats, Floats]:
    """Sums the scores to the powers 0, 1 and 2, over those who were assigned while the arms were in play.

    Returns by_arm[power, arm, trial] and by_pair[power, side of the pair, pair, subgroup, trial].
    """
    scores, pairs, (size, batch) = comparisons.scores, comparisons.pairs, trials.arms.shape
    known, arm_count = ~np.isnan(scores), comparisons.offered.shape[1]
    # Participants of one kind have the same subgroup and were offered the same arms.
    kinds = comparisons.offered @ (1 << np.arange(arm_count)) * ends.shape[1] + comparisons.subgroups
    by_arm, by_pair = np.zeros((3, arm_count, batch)), np.zeros((3, 2, *ends[:-1].shape))
    edges = np.union1d(ends, [0, size]).tolist()
    for start, stop in pairwise(edges):
        counted = start + np.flatnonzero(known[start:stop])
        for kind in np.unique(kinds[counted]):
            places = counted[kinds[counted] == kind]
            sums, subgroup = _power_sums(trials.arms, scores, places, arm_count), comparisons.subgroups[places[0]]
            in_play = start < ends[:, subgroup]
            by_arm += sums * in_play[-1]
            offered = comparisons.offered[places[0]][pairs].all(-1, keepdims=True)
            by_pair[:, :, :, subgroup] += sums[:, pairs.T] * (in_play[:-1] & offered)
    return by_arm, by_pair


def _power_sums(arms: Numbers, scores: Floats, places: Integers, arm_count: int) -> Floats:
    """Returns sums[power, arm, trial] of the scores at some places, to the powers 0, 1 and 2."""
    sums, powers = np.zeros((3, arm_count, arms.shape[1])), np.arange(3)[:, None]
    distinct, which = np.unique(scores[places], return_inverse=True)
    if len(places) >= MANY_ALIKE * len(distinct):
        for index, score in enumerate(distinct):
            alike = arms[places[which == index]]
            for arm in range(arm_count):
                sums[:, arm] += score**powers * count_true(alike == arm)
        return sums
    for part in stretches(0, len(places), arms.shape[1]):
        given, amounts = arms[places[part]], scores[places[part]] ** powers
        for arm in range(arm_count):
            sums[:, arm] += amounts @ (given == arm)
    return sums
