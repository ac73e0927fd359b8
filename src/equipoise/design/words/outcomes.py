"""The outcomes, the utility and their priors, in words."""

from collections.abc import Iterator

from equipoise.design.fields import Value
from equipoise.design.model import Design
from equipoise.design.outcomes import Outcome
from equipoise.design.phrases import listed, number, with_the_weight_of
from equipoise.design.targets import Target
from equipoise.design.words.regression import describe_regression


def utility_table(design: Design) -> list[tuple[dict[str, Value], float]]:
    """Each combination of outcomes with its utility. It is empty if the combinations cannot be listed."""
    target = design.targets.get("utility")
    if target is None:
        return []
    return [
        (dict(zip(target.components, cell, strict=True)), target.scores[index]) for cell, index in target.cells.items()
    ]


def describe_outcome(design: Design, name: str, outcome: Outcome) -> Iterator[str]:
    yield from outcome.describe(name)
    yield outcome.when_it_counts()
    if outcome.codes:
        yield f"Codes: {listed(f'{code} is read as {value}' for code, value in outcome.codes.items())}."
    if outcome.missing:
        yield f"The label {listed(outcome.missing, 'or')} declares it missing."
    if outcome.substitute is None:
        yield "A participant whose value is missing is left out."
    else:
        yield f"A missing value counts as {outcome.if_missing}."
    yield from _priors(design, design.targets[name])


def prior_weight(target: Target, prior: tuple[float, ...]) -> float:
    """The number of participants whose outcomes would count for as much as one arm's conjugate prior."""
    if target.categorical:
        return sum(prior)
    return prior[2] if target.sd is None else (target.sd / prior[1]) ** 2


def _priors(design: Design, target: Target) -> Iterator[str]:
    yield from describe_regression(design, target)
    arms_of: dict[tuple[float, ...], list[str]] = {}
    for arm, prior in zip(design.arms, target.priors, strict=False):
        arms_of.setdefault(prior, []).append(arm)
    for prior, arms in arms_of.items():
        weight = with_the_weight_of(prior_weight(target, prior))
        if target.categorical:
            mean = sum(alpha * score for alpha, score in zip(prior, target.scores, strict=True)) / sum(prior)
            belief = f"{target.level_in_words(mean, 4)}, {weight}"
        elif target.model == "normal":
            spread = f"give or take {number(prior[1])} (one standard deviation)"
            belief = f"{target.level_in_words(prior[0])}, {spread}, {weight}"
        else:
            belief = (
                f"{target.level_in_words(prior[0])}, {weight}, and a "
                f"standard deviation of {number(prior[1])} on {number(prior[3])} degrees of freedom"
            )
        whose = "each arm" if len(arms_of) == 1 else listed(arms)
        yield f"The prior for {whose} expects a {target.parameter_in_words} of {belief}."


def describe_utility(design: Design) -> Iterator[str]:
    utility = design.utility
    if utility is None:
        return
    target = design.targets["utility"]
    yield f"Higher utility is better. It speaks for this population: {utility.population.rstrip('.')}."
    if utility.weights:
        units = {name: _units(name, design.outcomes[name]) for name in utility.weights}
        for name, weight in utility.weights.items():
            yield f"Each {units[name]} {'subtracts' if weight < 0 else 'adds'} {number(abs(weight))}."
        for harm, cost in utility.weights.items():
            for good, gain in utility.weights.items():
                if cost < 0 < gain:
                    count = number(-cost / gain, 4)
                    yield f"One {units[harm]} cancels {count} {_units(good, design.outcomes[good], count)}."
    else:
        yield f"A table gives the utility of each combination of {listed(utility.components)}."
    yield (
        f"A participant is scored once every component counts, {number(target.follow_up_days)} days after "
        "randomization at the earliest."
    )
    yield from _priors(design, target)


def _units(name: str, outcome: Outcome, count: str = "1") -> str:
    plural = "" if count == "1" else "s"
    if outcome.type == "continuous" and outcome.unit:
        return f"{outcome.unit} of {name}"
    if outcome.type != "binary":
        return f"point{plural} of {name}"
    return name + plural if name.endswith("e") or not plural else f"cases of {name}"
