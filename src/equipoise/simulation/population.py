"""Draws a scenario's participants, with their outcomes under every arm.

Outcomes depend on each other through their latent numbers, which follow a Gaussian copula.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, Target
from equipoise.simulation.cohort import Cohort, Numbers, Observed, random_tickets
from equipoise.simulation.laws import Law
from equipoise.simulation.world import Chances, Effect, Scenario

Uniform = Callable[[int], Numbers]
"""Takes a number of rows, and returns numbers[row, trial] between 0 and 1."""


@dataclass(frozen=True)
class Baseline:
    """What is known of the participants at randomization, as in a `Cohort`."""

    levels: dict[str, Numbers]
    covariates: dict[str, Floats]
    sites: Numbers | None
    site_effects: dict[str, Floats]
    """[outcome][participant, trial]: the random part of the site's effect, which is drawn anew for each trial."""


@dataclass(frozen=True)
class Outcomes:
    """Uniform numbers[participant, trial] say who goes missing (`lost`) and how soon they drop out (`leaving`)."""

    design: Design
    scenario: Scenario
    baseline: Baseline
    latent: Mapping[str, Numbers]
    progress: Floats
    lost: Mapping[str, Numbers] = field(default_factory=dict)
    leaving: Numbers | None = None

    @cached_property
    def laws(self) -> dict[str, Law]:
        return {name: self.scenario.law(self.design, name) for name in self.design.outcomes}

    def observe(self, target: Target, some: slice, arms: Integers) -> Observed:
        """`Target.observe`, for many participants at once."""
        if target.time_to_event:
            days = self._values(target.name, some, arms)
            last = np.minimum(self._last_day(some, arms), target.follow_up_days)
            return Observed(days <= last, self._kept(target.name, some, arms), np.minimum(days, last))
        total: Numbers | None = None
        present: Mask | None = None
        for index, (name, outcome) in enumerate(target.components.items()):
            values, kept = self._values(name, some, arms), self._kept(name, some, arms)
            if self.leaving is not None:
                kept = _both(kept, self._last_day(some, arms) >= outcome.follow_up_days)
            if kept is not None and (stand_in := self.design.targets[name].observe({name: None})) is not None:
                values = np.where(kept, values, stand_in)
            else:
                present = _both(present, kept)
            if target.categorical:
                total = values if total is None else total * np.int64(len(outcome.scale)) + values
            else:
                assert target.weights
                scores = np.take([*outcome.scale.values()], values) if outcome.scale else values
                weighted = target.weights[index] * scores
                total = weighted if total is None else total + weighted
        assert total is not None
        return Observed(total, present)

    def shift(self, name: str, some: slice, arms: Integers) -> Floats | None:
        """What the participants' strata, covariates and sites add to an outcome's linear predictor."""
        design, scenario, baseline = self.design, self.scenario, self.baseline
        if not scenario.varies(name):
            return None

        def table(effects: Mapping[str, Effect], names: Iterable[str]) -> Floats:
            return np.array([_for_each_arm(design, effects.get(each, 0.0)) for each in names])

        shift = np.zeros(arms.shape)
        for factor, effects in scenario.strata_effects.get(name, {}).items():
            shift = shift + table(effects, design.strata[factor])[baseline.levels[factor][some], arms]
        for covariate, slopes in scenario.covariate_effects.get(name, {}).items():
            centre, scale = design.covariates[covariate].centre, design.covariates[covariate].scale
            centred = baseline.covariates[covariate][some] - centre
            shift = shift + _for_each_arm(design, slopes)[arms] * centred / scale
        if name in scenario.site_effects and baseline.sites is not None:
            shift = shift + table(scenario.site_effects[name], scenario.site_shares(design))[baseline.sites[some], arms]
        return shift + baseline.site_effects[name][some] if name in baseline.site_effects else shift

    def _values(self, name: str, some: slice, arms: Integers) -> Numbers:
        drift = self.scenario.drift_at(self.design, name, self.progress[some])
        return self.laws[name].values(self.latent[name][some], arms, drift, self.shift(name, some, arms))

    def _kept(self, name: str, some: slice, arms: Integers) -> Mask | None:
        if name not in self.lost:
            return None
        kept: Mask = self.lost[name][some] >= _for_each_arm(self.design, self.scenario.missing[name]).take(arms)
        return kept

    def _last_day(self, some: slice, arms: Integers) -> Floats:
        """People drop out at a constant rate, so that the scenario's share has gone by the end of all follow-up."""
        if self.leaving is None:
            return np.array(np.inf)
        chances = _for_each_arm(self.design, self.scenario.dropout or 0.0).clip(1e-300, 1 - 1e-15)
        longest = max(outcome.follow_up_days for outcome in self.design.outcomes.values())
        days: Floats = longest * np.log1p(-self.leaving[some].astype(float)) / np.log1p(-chances).take(arms)
        return days


def draw_cohort(design: Design, scenario: Scenario, trials: int, rng: np.random.Generator) -> Cohort:
    size = design.max_participants
    shape = (size, trials)

    def uniform(rows: int = size) -> Numbers:
        return rng.random((rows, trials), np.float32)

    if scenario.correlation:
        latent = dependent_latents(design, scenario, rng.standard_normal((len(design.outcomes), *shape)))
    else:
        normal = {name: scenario.law(design, name).normal_latent for name in design.outcomes}
        latent = {name: rng.standard_normal(shape) if normal[name] else uniform() for name in design.outcomes}
    baseline = draw_baseline(design, scenario, size, uniform)
    lost = {name: uniform() for name in design.outcomes if name in scenario.missing}
    leaving = uniform() if scenario.dropout else None
    shares = [
        sum(each.share for each in scenario.eligibility if set(each.arms) == set(subset))
        for subset in design.eligibility
    ]
    rate = scenario.accrual_per_day or (1.0 if design.subgroup_factor else None)
    days = rng.exponential(1 / rate, shape).cumsum(0) if rate else None
    return Cohort(
        *random_tickets(design, rng, size, trials),
        observe=Outcomes(design, scenario, baseline, latent, np.linspace(0, 1, size), lost, leaving).observe,
        days=days,
        levels=tuple(baseline.levels.values()),
        groups=_choose(uniform(), [max(1 - sum(shares), 0), *shares]) if any(shares) else None,
        sites=baseline.sites,
        covariates=baseline.covariates,
        lags=_lags(design, {name: rng.exponential(mean, shape) for name, mean in scenario.reporting_days.items()}),
        redraw=None if days is None else partial(_redraw, design, scenario, rng, baseline, days),
    )


def draw_baseline(design: Design, scenario: Scenario, size: int, uniform: Uniform) -> Baseline:
    levels = {factor: _choose(uniform(size), _level_shares(design, scenario, factor)) for factor in design.strata}
    covariates = {}
    for name, covariate in design.covariates.items():
        given = scenario.covariates.get(name)
        mean, sd = (given.mean, given.sd) if given else (covariate.centre, covariate.scale)
        covariates[name] = (mean + sd * _normal(uniform(size))).clip(*covariate.range)
    modelled = any(target.regression and target.regression.site for target in design.targets.values())
    if not (design.allocation.stratify_by_site or modelled or scenario.site_effects or scenario.site_sd):
        return Baseline(levels, covariates, None, {})
    shares = scenario.site_shares(design)
    sites = _choose(uniform(size), shares.values())
    random = {name: sd * _normal(uniform(len(shares))) for name, sd in scenario.site_sd.items()}
    return Baseline(
        levels, covariates, sites, {name: np.take_along_axis(each, sites, 0) for name, each in random.items()}
    )


def dependent_latents(design: Design, scenario: Scenario, normals: Floats) -> dict[str, Numbers]:
    from scipy.special import ndtr

    mixed = np.tensordot(np.linalg.cholesky(scenario.correlations(list(design.outcomes))), normals, 1)
    return {
        name: z if scenario.law(design, name).normal_latent else ndtr(z)
        for name, z in zip(design.outcomes, mixed, strict=True)
    }


def _redraw(
    design: Design,
    scenario: Scenario,
    rng: np.random.Generator,
    baseline: Baseline,
    days: Floats,
    trials: Integers,
    start: Integers,
    today: Floats,
    recruiting: Mask,
) -> None:
    """Draws the later arrivals again, from the subgroups that still recruit.

    People from the other subgroups are turned away, so accrual is a slower Poisson process.
    """
    factor = design.subgroup_factor
    shares = _level_shares(design, scenario, factor) if factor else np.ones(1)
    cumulative = (recruiting * shares / shares.sum()).cumsum(-1).T
    later, left = np.arange(len(days))[:, None] >= start, cumulative[-1]
    waited = (rng.exponential(1 / (scenario.accrual_per_day or 1), later.shape) * later).cumsum(0)
    arrivals = np.where(left > 0, today + waited / np.maximum(left, 1e-12), np.inf)
    days[:, trials] = np.where(later, arrivals, days[:, trials])
    if factor:
        levels = (rng.random(later.shape) * left >= cumulative[:-1, None]).sum(0)
        baseline.levels[factor][:, trials] = np.where(later, levels, baseline.levels[factor][:, trials])


def _lags(design: Design, by_outcome: Mapping[str, Floats]) -> dict[str, Floats]:
    """The reporting delays of each target. A utility is reported once all of its outcomes are."""
    lags = {}
    for name, target in design.targets.items():
        late = [
            by_outcome[each] + outcome.follow_up_days
            for each, outcome in target.components.items()
            if each in by_outcome
        ]
        if late:
            lags[name] = np.maximum(np.max(late, 0) - target.follow_up_days, 0)
    return lags


def _level_shares(design: Design, scenario: Scenario, factor: str) -> Floats:
    return np.array([scenario.strata.get(factor, {}).get(level, 1.0) for level in design.strata[factor]])


def _choose(drawn: Numbers, chances: Iterable[float]) -> Numbers:
    cumulative, chosen = np.cumsum(list(chances)), np.zeros(drawn.shape, np.int32)
    for cut in cumulative[:-1] / cumulative[-1]:
        chosen += drawn >= np.float32(cut)
    return chosen


def _normal(uniform: Numbers) -> Floats:
    from scipy.special import ndtri

    normal: Floats = ndtri(np.maximum(uniform, 2.0**-25, dtype=float))
    return normal


def _for_each_arm(design: Design, given: Effect | Chances) -> Floats:
    return np.array([given.get(arm, 0.0) if isinstance(given, dict) else given for arm in design.arms])


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first & second
