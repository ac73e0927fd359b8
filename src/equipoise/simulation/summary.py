"""From batches of finished trials to a result, through sums whose size does not grow with their number."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from equipoise.allocation.ppb import Floats, Integers
from equipoise.design import Design
from equipoise.design.loading import design_hash
from equipoise.models.conjugate import update
from equipoise.models.tallies import observed, pool
from equipoise.simulation.engine import Trials
from equipoise.simulation.population import KNOTS
from equipoise.simulation.results import ArmResult, Distribution, Result, RuleResult, Total

PERIODS = 50
IMBALANCE = 0.1


@dataclass(frozen=True)
class Sums:
    """Each figure's sum over the trials and its sum of squares, stacked; and how often each size occurred."""

    trials: int
    moments: dict[str, Floats]
    sizes: list[Counter[int]]
    by_period: Integers

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.trials + other.trials,
            {name: sums + other.moments[name] for name, sums in self.moments.items()},
            [mine + theirs for mine, theirs in zip(self.sizes, other.sizes, strict=True)],
            self.by_period + other.by_period,
        )

    def estimate(self, name: str, *index: int) -> tuple[float, float]:
        """A figure's mean, and its standard error."""
        mean, square = (float(sums[index]) / self.trials for sums in self.moments[name])
        return mean, (max(square - mean**2, 0) / max(self.trials - 1, 1)) ** 0.5

    def fields(self, name: str, *index: int) -> dict[str, Any]:
        mean, error = self.estimate(name, *index) if name in self.moments else (None, None)
        return {name: mean, f"{name}_se": error}


def summed(trials: Trials, truth: Floats) -> Sums:
    """`truth`[knot, arm] is what `true_values` gives."""
    design, enrolled = trials.design, trials.enrolled
    tallies = {name: pool(tally.target, tally.cells) for name, tally in trials.tallies.items()}
    ends = _periods(design)
    by_period, on_arms = (
        np.zeros((len(ends), len(design.arms)), np.int64),
        np.zeros_like(trials.open, np.int64),
    )
    for period, stretch in enumerate(np.split(trials.arms, ends[:-1])):
        for arm in range(len(design.arms)):
            count = (stretch == arm).sum(0, dtype=np.int16)
            on_arms[:, arm] += count
            by_period[period, arm] = count.sum()
    progress = (enrolled - 1) / max(design.max_participants - 1, 1)
    true = np.array([np.interp(progress, KNOTS, arm) for arm in truth.T]).T
    error = update(design.target, tallies[design.target.name]).mean - true
    figures = {
        "mean_participants": enrolled,
        "prob_win": trials.won.any(-1),
        "prob_stopped_early": enrolled < design.max_participants,
        "prob_no_verdict": ~trials.acted.any((1, 2)),
        "failed_looks": trials.failed_looks,
        "on_arm": on_arms,
        "won": trials.won,
        "dropped": ~trials.open,
        "bias": error,
        "squared_error": error**2,
        "prob": trials.acted.any(-1),
        "acted": trials.acted,
    }
    benefit = truth[-1] if design.target.higher else -truth[-1]
    worse = benefit < benefit.max() - 1e-12 * np.abs(benefit).max()
    if worse.any():
        lead = on_arms[:, worse].max(-1) - on_arms[:, ~worse].max(-1)
        figures["prob_imbalance"] = lead > IMBALANCE * enrolled
    if trials.cohort.days is not None:
        figures["mean_days"] = np.take_along_axis(trials.cohort.days, np.maximum(enrolled - 1, 0)[None], 0)[0]
    for name, target in design.targets.items():
        tally = tallies[name]
        total = (tally * target.scores).sum(-1) if target.categorical else tally[..., 0] * tally[..., 1]
        figures[f"total {name}"], figures[f"counted {name}"] = total.sum(-1), observed(target, tally).sum(-1)
    moments = {
        name: np.array([each.sum(0, float), np.square(each, dtype=float).sum(0)]) for name, each in figures.items()
    }
    return Sums(len(enrolled), moments, [Counter(sizes.tolist()) for sizes in (*on_arms.T, enrolled)], by_period)


def result_of(design: Design, scenario: str, truth: Floats, sums: Sums) -> Result:
    return Result(
        design=design.id,
        design_hash=design_hash(design),
        title=design.title,
        scenario=scenario,
        target=design.target.name,
        reps=sums.trials,
        participants=_distribution(sums.sizes[-1]),
        **sums.fields("mean_participants"),
        **sums.fields("prob_win"),
        **sums.fields("prob_stopped_early"),
        **sums.fields("prob_no_verdict"),
        **sums.fields("prob_imbalance"),
        **sums.fields("mean_days"),
        failed_looks=int(sums.moments["failed_looks"][0]),
        arms={name: _arm(sums, arm, float(truth[-1, arm])) for arm, name in enumerate(design.arms)},
        rules=[
            RuleResult(
                rule.when,
                rule.then,
                design.target_of(rule).name,
                *sums.estimate("prob", index),
                {name: sums.estimate("acted", index, arm)[0] for arm, name in enumerate(design.arms)},
            )
            for index, rule in enumerate(design.stopping)
        ],
        outcomes={
            name: Total(*sums.estimate(f"total {name}"), sums.estimate(f"counted {name}")[0]) for name in design.targets
        },
        periods=_periods(design),
    )


def _arm(sums: Sums, arm: int, truth: float) -> ArmResult:
    squared, squared_se = sums.estimate("squared_error", arm)
    rmse = squared**0.5
    return ArmResult(
        truth,
        *sums.estimate("on_arm", arm),
        _distribution(sums.sizes[arm]),
        *sums.estimate("won", arm),
        *sums.estimate("dropped", arm),
        *sums.estimate("bias", arm),
        rmse,
        squared_se / (2 * rmse) if rmse else 0.0,
        [counts[arm] / sum(counts) if any(counts) else None for counts in sums.by_period.tolist()],
    )


def _periods(design: Design) -> list[int]:
    return sorted({-(-design.max_participants * period // PERIODS) for period in range(1, PERIODS + 1)})


def _distribution(sizes: Counter[int]) -> Distribution:
    values, trials = sorted(sizes), sizes.total()
    return Distribution(values, [sizes[value] / trials for value in values])
