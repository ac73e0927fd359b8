"""The true values that a scenario's outcomes estimate, and which arms truly work."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from equipoise.arrays import Floats, Mask
from equipoise.design import Design, StoppingRule, Target
from equipoise.design.criteria.ranks import TIE
from equipoise.simulation.population import Outcomes, dependent_latents, draw_baseline
from equipoise.simulation.world import Scenario

KNOTS = np.linspace(0, 1, 101)
"""How far recruitment has got, at the points between which true values are interpolated."""
BASELINE_SAMPLE, UTILITY_SAMPLE = 2**12, 2**16
"""The sizes of the fixed samples that average over baseline values, and over the outcomes of a utility table."""


@dataclass(frozen=True)
class TrueValues:
    """One target's true values over everyone or in one subgroup, as they would be with no outcome missing."""

    means: Floats
    """[knot, arm]: the rate or mean of those who are enrolled at each of KNOTS."""
    linear_predictors: Floats
    """[knot, arm], up to a constant."""


def running_mean(values: Floats) -> Floats:
    """Averages values[knot, arm] over everyone who is enrolled by each knot."""
    trapezoids = (values[1:] + values[:-1]).cumsum(0) / 2
    return np.vstack([values[0], trapezoids / np.arange(1, len(KNOTS))[:, None]])


def true_values(design: Design, scenario: Scenario, target: Target, subgroup: int | None = None) -> TrueValues:
    knots = KNOTS[: None if any(name in scenario.drift for name in target.components) else 1]
    shape = len(KNOTS), len(design.arms)
    if not target.weights:
        means = np.broadcast_to(_table_means(design, scenario, target, subgroup, knots), shape)
        return TrueValues(means, means)
    varies = any(scenario.varies(name) for name in target.components)
    people, every_arm = (
        _sample(design, scenario, subgroup, BASELINE_SAMPLE if varies else 1),
        np.arange(shape[1])[:, None],
    )
    means = np.zeros(shape)
    for weight, name in zip(target.weights, target.components, strict=True):
        found = people.shift(name, slice(1), every_arm)
        law, shifts = people.laws[name], np.zeros((1, shape[1])) if found is None else found.T
        drift = scenario.drift_at(design, name, knots)
        means += weight * np.array([law.means(at[None], shifts).mean(0) for at in drift])
        linear_predictors = np.broadcast_to(law.drifted_predictors(drift) + shifts.mean(0), shape)
    return TrueValues(means, linear_predictors if target.name in design.outcomes else means)


def working_arms(design: Design, scenario: Scenario, rules: Iterable[StoppingRule] | None = None) -> Mask:
    """[subgroup, arm]: where a win would be no false finding by at least one of these rules.

    By default they are all the rules through which an arm can win.
    """
    works = np.zeros((len(design.subgroups), len(design.arms)), bool)
    for rule in design.stopping if rules is None else rules:
        if rule.wins or (rule.when, rule.then) == ("best", "drop"):
            judged = np.isin(design.arms, design.judged_arms(rule, design.control)) | (not rule.wins)
            for subgroup in range(len(design.subgroups)):
                scope = subgroup if design.by_subgroup(rule) else None
                truth = true_values(design, scenario, design.target_of(rule), scope)
                works[subgroup] |= judged & _claim_holds(design, rule, truth)
    return works


def _claim_holds(design: Design, rule: StoppingRule, truth: TrueValues) -> Mask:
    """Whether a verdict of this rule would be true of each arm.

    It is no error to pick an arm that ties for the lead, or one that beats the control by less than the margin.
    """
    target, criterion = design.target_of(rule), rule.criterion
    sign = 1 if target.higher else -1
    if rule.margin_ratio:
        benefit = (-sign if target.time_to_event else sign) * truth.linear_predictors[0]
    else:
        benefit = sign * truth.means[0]
    if rule.when == "beats_control" and rule.margin_ratio:
        rule = rule.model_copy(update={"margin_ratio": min(rule.margin_ratio, 1)})
    elif rule.when == "beats_control":
        rule = rule.model_copy(update={"margin": min(rule.margin or 0, 0)})
    if not criterion.ranks_arms:
        return criterion.holds(design, rule, benefit)
    favoured = benefit + np.eye(len(benefit)) * TIE * (4 if criterion.favourable else -4)
    leads: Mask = criterion.holds(design, rule, favoured).diagonal() & (np.ptp(benefit) > 4 * TIE)
    return leads


def _sample(design: Design, scenario: Scenario, subgroup: int | None, size: int) -> Outcomes:
    """A Latin hypercube of people, laid out as so many trials of one participant."""
    rng, points = np.random.default_rng(0), (np.arange(size) + 0.5) / size
    baseline = draw_baseline(design, scenario, 1, lambda rows: rng.permuted(np.tile(points, (rows, 1)), axis=1))
    if subgroup is not None and design.subgroup_factor:
        baseline.levels[design.subgroup_factor][:] = subgroup
    return Outcomes(design, scenario, baseline, {}, KNOTS)


def _table_means(design: Design, scenario: Scenario, target: Target, subgroup: int | None, knots: Floats) -> Floats:
    """Returns means[knot, arm] of a utility table.

    They depend on how the table's outcomes go together, so they are averaged over Sobol points.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    points = qmc.Sobol(len(design.outcomes), scramble=False).random(UTILITY_SAMPLE) + 0.5 / UTILITY_SAMPLE
    latent = dependent_latents(design, scenario, ndtri(points.T)[:, None])
    people, scores = (
        replace(_sample(design, scenario, subgroup, UTILITY_SAMPLE), latent=latent),
        np.array(target.scores),
    )

    def mean(progress: float, arm: int) -> float:
        cells = replace(people, progress=np.array([progress])).observe(target, slice(1), np.array([[arm]])).values
        return float(scores[cells].mean())

    return np.array([[mean(progress, arm) for arm in range(len(design.arms))] for progress in knots])
