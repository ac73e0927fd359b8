"""Works out a `RegressionReport`."""

from collections.abc import Callable

import numpy as np

from equipoise.arrays import Floats, Integers
from equipoise.design.regression import MEASURES
from equipoise.models.regression.fitting import Fits
from equipoise.models.regression.participants import Participants
from equipoise.models.regression.terms import Terms
from equipoise.models.report import Effect, Estimate, RegressionReport, SurvivalCurve
from equipoise.models.seam import Estimates, Scope
from equipoise.stats.glm.integral import Quantity, summary
from equipoise.stats.glm.problem import Reals

CURVE_POINTS = 40


def report_of(batch: Fits, rows: Integers, effects_in: Callable[[Scope], Estimates]) -> RegressionReport | None:
    """The report on one row of the batch, from all counted participants. None if the fit misses its accuracy."""
    terms, participants = batch.terms, batch.participants.take(rows)
    fitted, own, _ = next(batch.fitted(rows, batch.left_out(rows, None)))
    names, periods = _term_names(terms), (fitted.part.step_periods[own[0]] + 1).tolist()
    days = np.zeros(0)
    if terms.kind == "time_to_event":
        days = np.union1d(np.linspace(0, terms.target.follow_up_days, CURVE_POINTS + 1), terms.interval_edges)
    population = fitted.populations.of(None)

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
    effects = _effects(terms, participants, effects_in)
    if np.isnan(answer.values).any() or effects is None:
        return None
    estimates = iter(_estimates(answer.values[0]))
    drawn, _ = fitted.integral.sample(own, int(answer.effort[0]), draws)
    spreads = _estimates(summary(drawn.spreads.mT, drawn.weights.sum(-1))[0])
    learned = zip(terms.model.spreads, spreads, strict=True)
    return RegressionReport(
        target=terms.target.name,
        measure=MEASURES[terms.kind],
        benefit="higher" if terms.sign(of_means=False) > 0 else "lower",
        arms=terms.design.arms,
        control=terms.design.control,
        participants=int(participants.counted.sum()),
        sites=None if participants.site is None else len(np.unique(participants.site[participants.counted])),
        digest=participants.digest(),
        effects=effects,
        terms={name: next(estimates) for name in names}
        | {f"{name} sd": estimate for name, estimate in learned if terms.model.spreads[name].scale},
        trend=({1: Estimate(0.0, 0.0, (0.0, 0.0))} if terms.model.time else {})
        | {period: next(estimates) for period in periods},
        survival=[
            SurvivalCurve(arm, days.tolist(), [next(estimates) for _ in days]) for arm in terms.design.arms if days.size
        ],
    )


def _term_names(terms: Terms) -> list[str]:
    baseline = ["intercept"]
    if terms.kind == "ordinal":
        baseline = [f"cut point above {level}" for (level,) in list(terms.target.cells)[:-1]]
    elif terms.kind == "time_to_event":
        edges = terms.interval_edges
        baseline = [f"log hazard, days {edges[k]:.12g} to {edges[k + 1]:.12g}" for k in range(terms.baseline)]
    return baseline + terms.adjustment_names


def _effects(terms: Terms, participants: Participants, effects_in: Callable[[Scope], Estimates]) -> list[Effect] | None:
    effects = []
    for subgroup in (None, *range(terms.subgroups)):
        found = np.array(effects_in(Scope(subgroup)))[:, 0]
        if np.isnan(found).any():
            return None
        counted = participants.counted
        if subgroup is not None and terms.model.subgroups:
            counted = counted & (participants.adjusted[terms.model.subgroups.by] == subgroup)
        for place, (arm, estimate) in enumerate(zip(terms.design.arms, _estimates(found), strict=True)):
            values = participants.value[counted & (participants.arm == place)]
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
