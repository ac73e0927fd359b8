"""Summarizes finished trials. Each batch is reduced to sums, so memory does not grow with the number of trials."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design
from equipoise.design.loading import design_hash
from equipoise.design.regression import MEASURES
from equipoise.models.tallies import observed, pool
from equipoise.simulation.cohort import Numbers
from equipoise.simulation.estimation import errors, final_posterior, true_effects, true_means
from equipoise.simulation.results import (
    ArmResult,
    Distribution,
    EffectResult,
    LookStop,
    Result,
    RuleResult,
    SubgroupArm,
    Total,
)
from equipoise.simulation.trials import Trials, count_true
from equipoise.simulation.truth import TrueValues, running_mean, true_values, working_arms
from equipoise.simulation.world import Scenario

PERIODS = 50
IMBALANCE = 0.1
OVERALL_FIGURES = (
    "mean_participants",
    "mean_days",
    "power",
    "prob_win",
    "prob_false_win",
    "prob_stopped_early",
    "prob_no_verdict",
    "prob_imbalance",
)


@dataclass(frozen=True)
class Case:
    """One design under one scenario."""

    design: Design
    scenario: Scenario
    truths: dict[int | None, TrueValues]
    """The true values of the allocation's target: overall (None), and in each subgroup if there are several."""
    works: Mask
    """[subgroup, arm]"""

    @classmethod
    def of(cls, design: Design, scenario: Scenario) -> "Case":
        scopes = [None, *range(len(design.subgroups) if design.subgroup_factor else 0)]
        truths = {scope: true_values(design, scenario, design.target, scope) for scope in scopes}
        return cls(design, scenario, truths, working_arms(design, scenario))

    @cached_property
    def periods(self) -> list[int]:
        return sorted({-(-self.design.max_participants * period // PERIODS) for period in range(1, PERIODS + 1)})


@dataclass(frozen=True)
class Sums:
    trials: int
    moments: dict[str, Floats]
    """For each figure: the number of trials that have it, its sum and its sum of squares."""
    counts: dict[str, Counter[int]]
    """Totals by sample size or by look."""
    by_period: Integers

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.trials + other.trials,
            {name: sums + other.moments[name] for name, sums in self.moments.items()},
            {name: counts + other.counts[name] for name, counts in self.counts.items()},
            self.by_period + other.by_period,
        )

    def estimate(self, name: str, *index: int) -> tuple[float, float]:
        """A figure's mean, and its standard error."""
        trials, total, squares = (float(sums[index]) for sums in self.moments[name])
        mean = total / max(trials, 1)
        return mean, (max(squares / max(trials, 1) - mean**2, 0) / max(trials - 1, 1)) ** 0.5

    def fields(self, field: str, name: str | None = None, *index: int) -> dict[str, Any]:
        """Returns a result's `field` and its `_se`, from the figure `name`. Both are None if there is none."""
        mean, error = self.estimate(name or field, *index) if (name or field) in self.moments else (None, None)
        return {field: mean, f"{field}_se": error}


def _win_figures(trials: Trials, works: Mask) -> dict[str, Numbers]:
    won = trials.status.won
    figures: dict[str, Any] = {"prob_win": won.any((1, 2)), "prob_false_win": (won & ~works).any((1, 2))}
    if works.any():
        figures["power"] = (won & works).any((1, 2))
    return figures


def summed(case: Case, trials: Trials) -> Sums:
    design, enrolled, ends = trials.design, trials.enrolled, case.periods
    by_period, on_arms = np.zeros((len(ends), len(design.arms)), np.int64), np.zeros_like(trials.open, np.int64)
    for period, stretch in enumerate(np.split(trials.arms, ends[:-1])):
        for arm in range(len(design.arms)):
            count = count_true(stretch == arm)
            on_arms[:, arm] += count
            by_period[period, arm] = count.sum()
    figures = (
        _win_figures(trials, case.works) | _trial_figures(case, trials, on_arms) | _arm_figures(case, trials, on_arms)
    )
    stopped, won = trials.stopped_early, figures["prob_win"]
    counts = {f"size {arm}": Counter(sizes.tolist()) for arm, sizes in enumerate(on_arms.T)}
    counts["size"] = Counter(enrolled.tolist())
    for name, amounts in (("stops", stopped), ("wins", stopped & won), ("stopped sizes", stopped * enrolled)):
        counts[name] = Counter(dict(enumerate(np.bincount(trials.looks, amounts).astype(int).tolist())))
    return Sums(len(enrolled), {name: _moments(values) for name, values in figures.items()}, counts, by_period)


def _moments(values: Numbers) -> Floats:
    known = ~np.isnan(values)
    values = np.where(known, values, 0.0)
    return np.array([known.sum(0), values.sum(0), np.square(values).sum(0)])


def _trial_figures(case: Case, trials: Trials, on_arms: Integers) -> dict[str, Numbers]:
    design, enrolled = trials.design, trials.enrolled
    figures: dict[str, Any] = {
        "mean_participants": enrolled,
        "prob_stopped_early": enrolled < design.max_participants,
        "prob_no_verdict": ~trials.acted.any((1, 2)),
        "failed_looks": trials.failed_looks,
        "prob": trials.acted.any(-1),
        "acted": trials.acted,
    }
    benefit = running_mean(case.truths[None].means)[-1] * (1 if design.target.higher else -1)
    worse = benefit < benefit.max() - 1e-12 * np.abs(benefit).max()
    if worse.any():
        lead = on_arms[:, worse].max(-1) - on_arms[:, ~worse].max(-1)
        figures["prob_imbalance"] = lead > IMBALANCE * enrolled
    if case.scenario.accrual_per_day:
        figures["mean_days"] = np.take_along_axis(trials.roster.days, np.maximum(enrolled - 1, 0)[None], 0)[0]
    for name, target in design.targets.items():
        tally = pool(target, trials.tallies[name].cells)
        if target.categorical:
            total = (tally * target.scores).sum(-1)
        else:
            total = tally[..., 1] * (1 if target.time_to_event else tally[..., 0])
        figures[f"total {name}"], figures[f"counted {name}"] = total.sum(-1), observed(target, tally).sum(-1)
    return figures


def _arm_figures(case: Case, trials: Trials, on_arms: Integers) -> dict[str, Numbers]:
    """An arm that graduates closes too, but is not dropped."""
    status, posterior = trials.status, final_posterior(trials)
    figures: dict[str, Numbers] = {}
    dropped = trials.ever_open & ~status.open & ~status.won
    by_subgroup = trials.roster.by_subgroup() if trials.design.subgroup_factor else on_arms[:, None]
    for scope, truth in case.truths.items():
        within, off = slice(None) if scope is None else slice(scope, scope + 1), errors(trials, posterior, truth, scope)
        found = {
            "participants": by_subgroup[:, within].sum(1),
            "won": status.won[:, within].any(1),
            "dropped": dropped[:, within].any(1),
            "bias": off.means,
            "squared error": off.means**2,
            "effect bias": off.effects,
            "coverage": off.covered,
        }
        figures |= {f"{name} {scope}": values for name, values in found.items() if values is not None}
    return figures


def result_of(case: Case, sums: Sums) -> Result:
    design = case.design
    figures = {key: value for name in OVERALL_FIGURES for key, value in sums.fields(name).items()}
    return Result(
        design=design.id,
        design_hash=design_hash(design),
        title=design.title,
        scenario=case.scenario.name,
        target=design.target.name,
        reps=sums.trials,
        participants=_distribution(sums.counts["size"]),
        **figures,
        failed_looks=int(sums.moments["failed_looks"][1]),
        arms={
            name: ArmResult(
                participants=_distribution(sums.counts[f"size {arm}"]),
                shares=[counts[arm] / sum(counts) if any(counts) else None for counts in sums.by_period.tolist()],
                **_arm(case, sums, None, arm),
            )
            for arm, name in enumerate(design.arms)
        },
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
        periods=case.periods,
        looks=[_look_stop(sums, look) for look, stops in sorted(sums.counts["stops"].items()) if stops],
        subgroups={
            level: {name: SubgroupArm(**_arm(case, sums, scope, arm)) for arm, name in enumerate(design.arms)}
            for scope, level in enumerate(design.subgroups)
            if level is not None
        },
    )


def _arm(case: Case, sums: Sums, scope: int | None, arm: int) -> dict[str, Any]:
    design, truth, whole_trial = case.design, case.truths[scope], np.array([case.design.max_participants])
    squared, squared_se = sums.estimate(f"squared error {scope}", arm)
    effect = None
    if design.control_index not in (None, arm) and f"coverage {scope}" in sums.moments:
        effect = EffectResult(
            _measure(design),
            float(true_effects(design, truth, whole_trial)[0, arm]),
            *sums.estimate(f"effect bias {scope}", arm),
            *sums.estimate(f"coverage {scope}", arm),
        )
    return {
        "truth": float(true_means(design, truth, whole_trial)[0, arm]),
        "works": bool(case.works[:, arm].any() if scope is None else case.works[scope, arm]),
        **sums.fields("mean_participants", f"participants {scope}", arm),
        **sums.fields("prob_win", f"won {scope}", arm),
        **sums.fields("prob_dropped", f"dropped {scope}", arm),
        **sums.fields("bias", f"bias {scope}", arm),
        "rmse": squared**0.5,
        "rmse_se": squared_se / (2 * squared**0.5) if squared else 0.0,
        "effect": effect,
    }


def _measure(design: Design) -> str:
    outcome = design.outcomes.get(design.target.name)
    measure = MEASURES[outcome.type] if outcome and design.target.regression else "difference"
    return f"log {measure}" if measure.endswith("ratio") else measure


def _look_stop(sums: Sums, look: int) -> LookStop:
    stops, wins, sizes = (sums.counts[name][look] for name in ("stops", "wins", "stopped sizes"))
    chance = stops / sums.trials
    return LookStop(look, sizes / stops, chance, (chance * (1 - chance) / sums.trials) ** 0.5, wins / sums.trials)


def _distribution(sizes: Counter[int]) -> Distribution:
    values, trials = sorted(sizes), sizes.total()
    return Distribution(values, [sizes[value] / trials for value in values])
