"""How far the final estimates of a batch of trials lie from the truth."""

from dataclasses import dataclass

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design
from equipoise.models.conjugate import ConjugatePosterior, update, variance_of
from equipoise.models.seam import Margin, Posterior, Scope
from equipoise.simulation.trials import Trials
from equipoise.simulation.truth import KNOTS, TrueValues, running_mean

SURELY_INSIDE, SURELY_OUTSIDE = 1.4, 2.8
"""Posterior standard deviations from the mean. Only a truth between these needs an integral to place it."""
ACROSS_A_PERIOD = (np.arange(20) + 0.5) / 20


@dataclass(frozen=True)
class Errors:
    """Arrays are [trial, arm], and NaN where there is no estimate. An effect is that over the design's control."""

    means: Floats
    effects: Floats | None = None
    covered: Floats | None = None
    """Whether the effect's central 95% interval holds its true value."""


def final_posterior(trials: Trials) -> Posterior:
    target = trials.design.target
    posterior = trials.models[target.name].posterior(trials.data(np.arange(trials.roster.trials), [target.name]))
    assert posterior is not None
    return posterior


def true_means(design: Design, truth: TrueValues, enrolled: Integers) -> Floats:
    """Returns means[trial, arm] over everyone enrolled, or in the latest period if the model adjusts for time."""
    time = design.target.regression and design.target.regression.time
    last = enrolled - 1
    if not time:
        return _at_place(design, running_mean(truth.means), last)
    length = last % time.participants if time.participants else 0
    return np.asarray(np.mean([_at_place(design, truth.means, last - length * share) for share in ACROSS_A_PERIOD], 0))


def true_effects(design: Design, truth: TrueValues, enrolled: Integers) -> Floats:
    """Returns effects[trial, arm] over everyone enrolled, on a regression's linear predictor or else on the means."""
    values = truth.linear_predictors if design.target.regression else truth.means
    return _at_place(design, running_mean(values - values[:, design.control_index, None]), enrolled - 1)


def _at_place(design: Design, values: Floats, places: Floats | Integers) -> Floats:
    """Interpolates values[knot, arm] at the participants in places[trial], which count from 0."""
    progress = places / max(design.max_participants - 1, 1)
    return np.array([np.interp(progress, KNOTS, arm) for arm in values.T]).T


def errors(trials: Trials, posterior: Posterior, truth: TrueValues, subgroup: int | None) -> Errors:
    design, scope = trials.design, Scope(subgroup)
    off = posterior.mean(scope) - true_means(design, truth, trials.enrolled)
    if design.control_index is None:
        return Errors(off)
    if isinstance(posterior, ConjugatePosterior):
        true = true_effects(design, truth, np.array([design.max_participants]))[0]
        return Errors(off, *_conjugate_effects(design, ConjugatePosterior(posterior.model, posterior.data), true))
    effects = posterior.effects(scope)
    if effects is None:
        return Errors(off)
    true = true_effects(design, truth, trials.enrolled)
    covered = np.where(np.isnan(effects.mean), np.nan, (effects.low <= true) & (true <= effects.high))
    return Errors(off, effects.mean - true, covered)


def _conjugate_effects(design: Design, posterior: ConjugatePosterior, true: Floats) -> tuple[Floats, Floats]:
    """Returns each effect's error and coverage, from the participants who could have had the arm or the control."""
    target, control, shape = design.target, design.control_index or 0, (len(posterior.data.enrolled), len(design.arms))
    off, covered = np.zeros(shape), np.ones(shape)
    for arm in set(range(shape[1])) - {control}:
        pair: Mask = np.tile(np.isin(np.arange(shape[1]), [arm, control]), (shape[0], 1))
        each = update(target, posterior.tally(pair))
        off[:, arm] = each.mean[:, arm] - each.mean[:, control] - true[arm]
        distance = np.abs(off[:, arm]) / np.sqrt(variance_of(each)[:, [arm, control]].sum(-1))
        covered[:, arm] = distance <= SURELY_INSIDE
        if len(rows := np.flatnonzero((distance > SURELY_INSIDE) & (distance < SURELY_OUTSIDE))):
            margin = Margin(float(true[arm] if target.higher else -true[arm]))
            beyond = posterior.rows(rows).beats_control(control, margin, pair[rows], Scope(concurrent=True))[:, arm]
            covered[rows, arm] = np.where(np.isnan(beyond), np.nan, np.abs(beyond - 0.5) <= 0.475)
    return off, covered
