"""Checks that each regression has the terms that its outcome needs, and priors that can be fitted."""

import math
from collections.abc import Iterator

from equipoise.design.files import key_of
from equipoise.design.model import Design
from equipoise.design.outcomes import Continuous, Ordinal, Outcome
from equipoise.design.problems import Problems, ascending, known
from equipoise.design.regression import Kind, NormalPrior, RegressionModel

MAX_PERIODS = 250
MAX_COEFFICIENTS = 500
MAX_LOG_MEAN, MAX_LOG_SD = 30, 100
"""Limits on priors for log odds and log hazards, past which a number is surely on some other scale."""

NEEDED: dict[Kind, tuple[str, ...]] = {
    "binary": ("intercept",),
    "continuous": ("intercept", "residual"),
    "ordinal": ("baseline",),
    "time_to_event": ("intercept",),
}
EXAMPLES = {"intercept": "{ mean = 0, sd = 2 }", "residual": "{ scale = 10 }", "baseline": "{ alpha = 1 }"}


def regression_checks(design: Design) -> Iterator[Problems]:
    for key, model, outcome in _models(design):
        kind = outcome.type if outcome else "continuous"
        yield _family(key, model, kind)
        yield _outcome(key, model, outcome)
        yield _spreads(key, model)
        yield _effects(key, model, design)
        yield _adjustments(key, model, design)
        yield _subgroups(key, model, design)
        yield _size(key, model, design)
        if kind != "continuous":
            yield _log_scale(key, model, kind)


def _models(design: Design) -> Iterator[tuple[str, RegressionModel, Outcome | None]]:
    for name, outcome in design.outcomes.items():
        if outcome.model:
            yield f"{key_of('outcomes', name)}.model", outcome.model, outcome
    if design.utility and design.utility.model:
        yield "utility.model", design.utility.model, None


def _family(key: str, model: RegressionModel, kind: Kind) -> Problems:
    what = f"the model of {'an' if kind == 'ordinal' else 'a'} {kind.replace('_', '-')} outcome"
    for name, example in EXAMPLES.items():
        if name in NEEDED[kind] and getattr(model, name) is None:
            yield f"{key}.{name}: is required in {what}; for example, {name} = {example}"
        elif name not in NEEDED[kind] and getattr(model, name) is not None:
            yield f"{key}.{name}: has no place in {what}; leave it out"
    if model.intervals is not None and kind != "time_to_event":
        yield f"{key}.intervals: has no place in {what}; leave it out"


def _outcome(key: str, model: RegressionModel, outcome: Outcome | None) -> Problems:
    if isinstance(outcome, Continuous) and outcome.sd is not None:
        yield (
            f"{key.removesuffix('.model')}.sd: would have no effect beside a model; "
            f"for a known sd, put residual = {{ sd = {outcome.sd:g} }} in the model"
        )
    if isinstance(outcome, Ordinal) and model.baseline:
        alpha, levels = model.baseline.alpha, len(outcome.levels)
        if isinstance(alpha, list) and len(alpha) != levels:
            yield f"{key}.baseline.alpha: must be one number, or one for each of the {levels} levels"
        elif (sum(alpha) if isinstance(alpha, list) else alpha * levels) < 0.5 - 1e-9:
            yield f"{key}.baseline.alpha: the weights of the {levels} levels must total at least 0.5"
    if outcome and outcome.type == "time_to_event" and model.intervals:
        if disorder := list(ascending(f"{key}.intervals", model.intervals)):
            yield from disorder
        elif model.intervals[-1] >= outcome.follow_up_days:
            yield (
                f"{key}.intervals: {model.intervals[-1]:g} is not before the end of follow-up at "
                f"{outcome.follow_up_days:g} days; list only the days on which one interval gives way to the next"
            )


def _spreads(key: str, model: RegressionModel) -> Problems:
    for name, spread in model.spreads.items():
        if (spread.scale is None) == (spread.sd is None):
            yield f"{key}.{name}: needs either scale, for an sd that is learned from the data, or sd, for a fixed one"
    if model.time and (model.time.participants is None) == (model.time.days is None):
        yield f"{key}.time: needs either participants or days, the length of a period"


def _effects(key: str, model: RegressionModel, design: Design) -> Problems:
    yield from known(f"{key}.arm_effects", model.arm_effects, design.arms, "an arm")
    if design.control in model.arm_effects:
        yield f"{key}.arm_effects: {design.control} is the control, against which effects are measured; leave it out"


def _adjustments(key: str, model: RegressionModel, design: Design) -> Problems:
    for name in model.adjust:
        if name == "site":
            yield f"{key}.adjust: sites have a term of their own; write site = {{ scale = ... }} in the model"
        else:
            choices = [*design.strata, *design.covariates]
            yield from known(f"{key}.adjust", [name], choices, "a stratification factor or a covariate")


def _subgroups(key: str, model: RegressionModel, design: Design) -> Problems:
    if model.subgroups is None:
        return
    factor = model.subgroups.by
    if factor not in design.strata:
        yield from known(f"{key}.subgroups.by", [factor], design.strata, "a stratification factor")
    elif len(design.strata[factor]) < 2:
        yield f"{key}.subgroups.by: {factor} has one level, and subgroups need two or more"
    elif factor not in model.adjust:
        yield f"{key}.adjust: must have {factor}, or a difference between its levels would pass for an effect"
    elif factor != design.subgroup_factor:
        yield f"{key}.subgroups.by: must be {design.subgroup_factor}, since all of a design's models share one factor"


def _size(key: str, model: RegressionModel, design: Design) -> Problems:
    shortest, periods = math.ceil(design.max_participants / MAX_PERIODS), 0
    if model.time and model.time.participants:
        periods = math.ceil(design.max_participants / model.time.participants)
    if periods > MAX_PERIODS:
        yield f"{key}.time.participants: makes {periods:,} periods, over the limit; use at least {shortest}"
    if model.time and model.time.days and model.time.days < 7 and shortest > 1:
        yield f"{key}.time.days: must be at least 7, or there could be too many periods to fit"
    subgroups = len(design.strata.get(model.subgroups.by, ())) if model.subgroups else 0
    adjustments = sum(len(design.strata[name]) - 1 if name in design.strata else 1 for name in model.adjust)
    if (count := adjustments + len(design.arms) * (subgroups + 1)) > MAX_COEFFICIENTS:
        yield f"{key}: has {count:,} coefficients besides sites and periods, and the limit is {MAX_COEFFICIENTS}"


def _log_scale(key: str, model: RegressionModel, kind: Kind) -> Problems:
    scale = "log hazard" if kind == "time_to_event" else "log odds"
    priors: dict[str, NormalPrior | None] = {f"{key}.intercept": model.intercept, f"{key}.effect": model.effect}
    priors |= {key_of(f"{key}.arm_effects", arm): prior for arm, prior in model.arm_effects.items()}
    sds = {f"{where}.sd": prior.sd for where, prior in priors.items() if prior}
    sds |= {key_of(f"{key}.adjust", name): sd for name, sd in model.adjust.items()}
    sds |= {f"{key}.{name}": spread.scale or spread.sd or 0 for name, spread in model.spreads.items()}
    for where, prior in priors.items():
        if prior and abs(prior.mean) > MAX_LOG_MEAN:
            yield f"{where}.mean: is on the {scale} scale, and must be between -{MAX_LOG_MEAN} and {MAX_LOG_MEAN}"
    for where, sd in sds.items():
        if sd > MAX_LOG_SD:
            yield f"{where}: is on the {scale} scale, where 2 is already wide, and must be at most {MAX_LOG_SD}"
