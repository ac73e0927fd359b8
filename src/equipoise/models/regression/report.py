"""A fitted regression as people read it: every term, the effects by subgroup, the time trend and survival curves."""

from typing import Literal

import numpy as np
from msgspec import Struct

from equipoise.arrays import Floats, Integers
from equipoise.design.regression import MEASURES
from equipoise.models.regression.fitting import Fitted
from equipoise.models.regression.posterior import RegressionPosterior
from equipoise.models.seam import Scope
from equipoise.stats.glm.integral import Quantity, summary
from equipoise.stats.glm.problem import Reals

CURVE_POINTS = 40


class Estimate(Struct, frozen=True):
    """A posterior mean, standard deviation and central 95% interval."""

    mean: float
    sd: float
    interval: tuple[float, float]


class Effect(Struct, frozen=True):
    """An arm's effect on the linear predictor, overall if `subgroup` is None, and the data that it has there."""

    arm: str
    subgroup: str | None
    effect: Estimate | None
    """None for the control."""
    participants: int
    events: int | None


class SurvivalCurve(Struct, frozen=True):
    """The chance of being free of the event, for a participant with the arm's mean linear predictor."""

    arm: str
    days: list[float]
    chances: list[Estimate]


class RegressionReport(Struct, frozen=True):
    target: str
    measure: str
    """What an effect measures: "odds ratio", "hazard ratio" or "difference".

    For a ratio, effects and terms are its logarithm.
    """
    benefit: Literal["higher", "lower"]
    """Which way a good effect points."""
    arms: list[str]
    control: str | None
    participants: int
    sites: int | None
    digest: str
    effects: list[Effect]
    terms: dict[str, Estimate]
    """The baseline, the adjustments, and the standard deviations that were learned."""
    trend: dict[int, Estimate]
    """The time term in each period that has counted participants. Periods are numbered from 1."""
    survival: list[SurvivalCurve]


def describe_fit(posterior: RegressionPosterior) -> RegressionReport | None:
    """For a batch of one row, from all counted participants. None if the fit cannot reach its accuracy."""
    terms, rows = posterior.terms, posterior.batch_rows[:1]
    fitted, own, _ = next(posterior.batch.fitted(rows, posterior.batch.left_out(rows, None)))
    names, periods = _term_names(fitted), (fitted.part.step_periods[own[0]] + 1).tolist()
    days = np.zeros(0)
    if terms.kind == "time_to_event":
        days = np.union1d(np.linspace(0, terms.target.follow_up_days, CURVE_POINTS + 1), terms.interval_edges)
    population = fitted.population(None)

    def draws(some: Integers, linear: Reals, sites: Reals) -> Reals:
        baseline = population.baseline(some, linear)
        values = [baseline, linear[:, terms.baseline : len(names)], population.trend(some, linear)]
        if days.size:
            ratios = np.exp(population.predictors(some, linear, sites))
            curves = np.exp(-ratios[:, :, None] * population.cumulative_hazard(baseline, days)[:, None])
            values.append(curves.reshape(len(some), -1, linear.shape[-1]))
        return np.concatenate(values, 1, dtype=linear.dtype)

    count = len(names) + len(periods) + len(terms.design.arms) * len(days)
    answer = fitted.integral.statistic(own, Quantity(np.eye(count), draws), summary)
    effects = _effects(posterior)
    if np.isnan(answer.values).any() or effects is None:
        return None
    estimates = iter(_estimates(answer.values[0]))
    drawn, _ = fitted.integral.sample(own, int(answer.effort[0]), draws)
    spreads = _estimates(summary(drawn.spreads.mT, drawn.weights.sum(-1))[0])
    learned = zip(terms.model.spreads, spreads, strict=True)
    each = posterior.batch.participants.take(rows)
    return RegressionReport(
        target=terms.target.name,
        measure=MEASURES[terms.kind],
        benefit="higher" if terms.sign(of_means=False) > 0 else "lower",
        arms=terms.design.arms,
        control=terms.design.control,
        participants=int(each.counted.sum()),
        sites=None if each.site is None else len(np.unique(each.site[each.counted])),
        digest=each.digest(),
        effects=effects,
        terms={name: next(estimates) for name in names}
        | {f"{name} sd": estimate for name, estimate in learned if terms.model.spreads[name].scale},
        trend=({1: Estimate(0.0, 0.0, (0.0, 0.0))} if terms.model.time else {})
        | {period: next(estimates) for period in periods},
        survival=[
            SurvivalCurve(arm, days.tolist(), [next(estimates) for _ in days]) for arm in terms.design.arms if days.size
        ],
    )


def _term_names(fitted: Fitted) -> list[str]:
    terms, baseline = fitted.terms, ["intercept"]
    if terms.kind == "ordinal":
        baseline = [f"cut point above {level}" for (level,) in list(terms.target.cells)[:-1]]
    elif terms.kind == "time_to_event":
        edges = terms.interval_edges
        baseline = [f"log hazard, days {edges[k]:.12g} to {edges[k + 1]:.12g}" for k in range(terms.baseline)]
    return baseline + terms.adjustment_names


def _effects(posterior: RegressionPosterior) -> list[Effect] | None:
    terms, each = posterior.terms, posterior.batch.participants.take(posterior.batch_rows[:1])
    effects = []
    for subgroup in (None, *range(terms.subgroups)):
        found = np.array(posterior.effects(Scope(subgroup)))[:, 0]
        if np.isnan(found).any():
            return None
        counted = each.counted
        if subgroup is not None and terms.model.subgroups:
            counted = counted & (each.adjusted[terms.model.subgroups.by] == subgroup)
        for place, (arm, estimate) in enumerate(zip(terms.design.arms, _estimates(found), strict=True)):
            values = each.value[counted & (each.arm == place)]
            effect = Effect(
                arm=arm,
                subgroup=None if subgroup is None else terms.design.subgroups[subgroup],
                effect=estimate if place in terms.treated else None,
                participants=len(values),
                events=int(values.sum()) if terms.kind in ("binary", "time_to_event") else None,
            )
            effects.append(effect)
    return effects


def _estimates(summaries: Floats) -> list[Estimate]:
    return [Estimate(mean, sd, (low, high)) for mean, sd, low, high in summaries.T.tolist()]
