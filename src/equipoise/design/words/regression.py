"""A regression model in words, with what its priors imply."""

import math
from collections.abc import Iterator

from equipoise.design.model import Design
from equipoise.design.phrases import listed, number, percent, with_the_weight_of
from equipoise.design.regression import MEASURES, NormalPrior, RegressionModel, Spread
from equipoise.design.targets import Target

Z = 1.959964
"""The 97.5% point of a standard normal, and the 95% point of a half-normal."""
PRODUCT_Z = 2.181949
"""The 97.5% point of a normal whose sd is half-normal, which is a product of two standard normals."""


def describe_regression(design: Design, target: Target) -> Iterator[str]:
    model = target.regression
    if model is None:
        return
    yield from _baseline(target, model)
    yield from _effects(design, target, model)
    for name, sd in model.adjust.items():
        if covariate := design.covariates.get(name):
            what = f"each {number(covariate.scale)} {covariate.unit}".rstrip() + f" from {number(covariate.centre)}"
        else:
            what = f"each level against {design.strata[name][0]}"
        yield f"It adjusts for {name}. 95% prior range for the {_measure(target)} of {what}: {_range(target, 0, sd)}."
    if model.site:
        yield f"Each site has an effect of its own. {_spread(target, model.site, 'a site against a typical one')}"
    if time := model.time:
        length = f"{time.participants:,} participants" if time.participants else f"{number(time.days or 0)} days"
        yield (
            f"Outcomes may drift over time, as a random walk over periods of {length}. Adding an arm also starts a "
            f"period. {_spread(target, time, 'a period against the one before')}"
        )
    else:
        yield "It does not adjust for time, so it assumes that outcomes do not drift during the trial."
    if model.subgroups:
        yield (
            f"Each effect may differ between the levels of {model.subgroups.by}, which borrow from each other. Each "
            f"level has its own probabilities. {_spread(target, model.subgroups, 'a level against the overall effect')}"
        )


def _baseline(target: Target, model: RegressionModel) -> Iterator[str]:
    prior = model.intercept
    whose = "a participant for whom every other term is zero"
    if model.baseline:
        alpha = model.baseline.alpha
        weights = alpha if isinstance(alpha, list) else [alpha] * len(target.scores)
        chances = listed(percent(weight / sum(weights), 3) for weight in weights)
        chances = f"chances of {chances}" if len(set(weights)) > 1 else "the same chance"
        yield "The model is a proportional-odds regression. An odds ratio over 1 means higher levels."
        yield f"For {whose}, the prior expects the levels to have {chances}, {with_the_weight_of(sum(weights))}."
    elif prior and target.time_to_event:
        cuts = f"changes at {listed(map(number, model.intervals))} days" if model.intervals else "is constant"
        low, high = (number(math.log(2) / math.exp(end), 2) for end in reversed(_ends(prior.mean, prior.sd)))
        yield f"The model is a proportional-hazards regression whose baseline hazard {cuts}."
        yield f"For {whose}, the 95% prior range for a hazard is that of a median time of {low} to {high} days."
    elif prior and model.residual:
        yield "The model is a linear regression with normal residuals."
        yield f"For {whose}, the 95% prior range for the mean is {_range(target, prior.mean, prior.sd)}."
        if model.residual.scale:
            below = f"{number(Z * model.residual.scale, 3)} {target.unit}".rstrip()
            yield f"The residual standard deviation is learned from the data. Its 95% prior range: 0 to {below}."
        else:
            yield f"The residual standard deviation is fixed at {target.level_in_words(model.residual.sd or 0)}."
    elif prior:
        low, high = (percent(1 / (1 + math.exp(-end)), 3) for end in _ends(prior.mean, prior.sd))
        yield "The model is a logistic regression."
        yield f"For {whose}, the 95% prior range for the {target.parameter_in_words} is {low} to {high}."


def _effects(design: Design, target: Target, model: RegressionModel) -> Iterator[str]:
    arms_of: dict[NormalPrior, list[str]] = {}
    for arm in design.arms:
        if arm != design.control:
            arms_of.setdefault(model.arm_effects.get(arm, model.effect), []).append(arm)
    for prior, arms in arms_of.items():
        against = design.control or "a baseline that all arms share"
        yield (
            f"{'Each of ' * (len(arms) > 1)}{listed(arms)} has an effect against {against}. "
            f"95% prior range for the {_measure(target)}: {_range(target, prior.mean, prior.sd)}."
        )
    raises = target.higher != bool(target.time_to_event)
    neutral = "0" if _is_linear(target) else "1"
    article = "An" if _measure(target) == "odds ratio" else "A"
    yield f"{article} {_measure(target)} {'over' if raises else 'under'} {neutral} is a benefit."


def _spread(target: Target, spread: Spread, what: str) -> str:
    if spread.scale is None:
        start, sd = f"The spread is a standard deviation fixed at {number(spread.sd or 0)}.", spread.sd or 0
    else:
        start = f"The spread is learned from the data, with a half-normal prior of scale {number(spread.scale)}."
        sd = spread.scale * PRODUCT_Z / Z
    return f"{start} 95% prior range for the {_measure(target)} of {what}: {_range(target, 0, sd)}."


def _is_linear(target: Target) -> bool:
    return bool(target.regression and target.regression.residual)


def _measure(target: Target) -> str:
    return MEASURES["continuous" if _is_linear(target) else "time_to_event" if target.time_to_event else "binary"]


def _ends(mean: float, sd: float) -> tuple[float, float]:
    return mean - Z * sd, mean + Z * sd


def _range(target: Target, mean: float, sd: float) -> str:
    low, high = _ends(mean, sd)
    if _is_linear(target):
        return f"{number(low, 3)} to {target.level_in_words(high, 3)}"
    return f"{number(math.exp(low), 2)} to {number(math.exp(high), 2)}"
