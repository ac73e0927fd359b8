"""The scenario file: what is true in each simulated world, and whether that fits a design."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from equipoise.allocation.ppb import Floats
from equipoise.design import Binary, Continuous, Design, Ordinal, Outcome
from equipoise.design.fields import Number, Positive, Probability, Section
from equipoise.design.files import key_of, nearest, problems_of, read_toml
from equipoise.errors import Refused

ROUNDING = 0.005
"""How far from one a set of chances may sum, as when three thirds are written 0.333."""


class Spread(Section):
    mean: Number
    sd: Positive


class Restriction(Section):
    arms: list[str]
    share: Probability


Truth = Number | list[Probability] | Spread


class World(Section):
    """One table of the scenario file. Outcomes, arms, levels and sites all go by name."""

    truth: dict[str, dict[str, Truth]]
    correlation: dict[str, dict[str, Annotated[Number, Field(gt=-1, lt=1)]]] = {}
    accrual_per_day: Annotated[Number, Field(ge=0.001, le=1e6)] | None = None
    missing: dict[str, Probability | dict[str, Probability]] = {}
    drift: dict[str, Number] = {}
    strata: dict[str, dict[str, Probability]] = {}
    sites: dict[str, Probability] | None = None
    eligibility: list[Restriction] = []

    def correlations(self, outcomes: Sequence[str]) -> Floats:
        matrix = np.eye(len(outcomes))
        for first, others in self.correlation.items():
            for second, value in others.items():
                pair = [outcomes.index(first), outcomes.index(second)]
                matrix[pair, pair[::-1]] = value
        return matrix


class Scenario(World):
    name: str


Scenarios = str | Path | Scenario | Sequence[Scenario]


def load_scenarios(path: str | Path, design: Design) -> list[Scenario]:
    """Each table of the file, or a refusal that lists every problem with its key."""
    scenarios, problems = [], []
    for name, table in read_toml(path).items():
        try:
            world = World.model_validate(table)
        except ValidationError as error:
            problems += problems_of(error, World, key_of("", name))
            readable = _readable(table, {fault["loc"][0] for fault in error.errors() if fault["loc"]})
            problems += _misfits(readable, design, name, set(table) - readable.model_fields_set) if readable else []
        else:
            problems += _misfits(world, design, name)
            scenarios.append(Scenario(name=name, **vars(world)))
    if not scenarios and not problems:
        raise Refused(f"{path} has no scenario; start one with a line such as [null]")
    _refuse(problems, design)
    return scenarios


def fitting(scenarios: Scenarios, design: Design) -> list[Scenario]:
    """The scenarios, from a file or already loaded, once they are known to fit this design."""
    if isinstance(scenarios, str | Path):
        return load_scenarios(scenarios, design)
    given = [scenarios] if isinstance(scenarios, Scenario) else list(scenarios)
    if not given or len({scenario.name for scenario in given}) < len(given):
        raise Refused("give one or more scenarios, each with a name of its own")
    _refuse([problem for each in given for problem in _misfits(each, design, each.name)], design)
    return given


def _refuse(problems: list[str], design: Design) -> None:
    if problems:
        raise Refused(f"the scenarios cannot be used with the design {design.id}", problems)


def _readable(table: Any, faulty: set[int | str]) -> World | None:
    """The keys that could be read, so that their problems are reported in the same refusal."""
    if not isinstance(table, dict):
        return None
    sound = {key: value for key, value in table.items() if key not in faulty}
    world = World.model_validate({"truth": {}, **sound})
    return World.model_construct(set(sound), **vars(world))


def _misfits(world: World, design: Design, name: str, unread: Iterable[str] = ()) -> list[str]:
    found = {
        "truth": _truth(world, design),
        "correlation": _correlation(world, design),
        "accrual_per_day": _accrual(world, design),
        "missing": _missing(world, design),
        "drift": _drift(world, design),
        "strata": _strata(world, design),
        "sites": _frequencies("sites", world.sites, design.sites) if world.sites is not None else iter(()),
        "eligibility": _eligibility(world, design),
    }
    skipped = {*unread, *({"truth"} - world.model_fields_set)}
    return [f"{key_of('', name)}.{problem}" for key in found if key not in skipped for problem in found[key]]


def _names(key: str, given: Iterable[str], known: Iterable[str], *, all_of: bool = False) -> Iterator[str]:
    yield from (f"{key_of(key, n)}: not in the design{nearest(n, known)}" for n in given if n not in known)
    yield from (f"{key_of(key, n)}: is required" for n in known if all_of and n not in given)


def _total(key: str, chances: Iterable[float]) -> Iterator[str]:
    if abs((total := sum(chances)) - 1) > ROUNDING:
        yield f"{key}: must sum to 1, not {total:.6g}"


def _frequencies(key: str, given: Mapping[str, float], known: Sequence[str]) -> Iterator[str]:
    yield from _names(key, given, known, all_of=True)
    yield from _total(key, given.values())


def _truth(world: World, design: Design) -> Iterator[str]:
    yield from _names("truth", world.truth, design.outcomes, all_of=True)
    for name, arms in world.truth.items():
        if name in design.outcomes:
            key = key_of("truth", name)
            yield from _names(key, arms, design.arms, all_of=True)
            for arm, truth in arms.items():
                yield from _true_value(key_of(key, arm), truth, design.outcomes[name])


def _true_value(key: str, truth: Truth, outcome: Outcome) -> Iterator[str]:
    if isinstance(outcome, Binary):
        if not isinstance(truth, float) or not 0 <= truth <= 1:
            yield f"{key}: must be a rate from 0 to 1"
    elif isinstance(outcome, Ordinal):
        if isinstance(truth, list) and len(truth) == len(outcome.levels):
            yield from _total(key, truth)
        else:
            yield f"{key}: must list a chance for each of the levels {', '.join(outcome.levels):.400}"
    elif isinstance(truth, list) or (isinstance(truth, float) and outcome.sd is None):
        yield f"{key}: must be a table {{ mean = ..., sd = ... }}"
    elif not outcome.range[0] <= (truth.mean if isinstance(truth, Spread) else truth) <= outcome.range[1]:
        yield f"{key}: the mean must be in the range {outcome.range[0]:g} to {outcome.range[1]:g}"


def _correlation(world: World, design: Design) -> Iterator[str]:
    problems = list(_names("correlation", world.correlation, design.outcomes))
    for first, others in world.correlation.items():
        key = key_of("correlation", first)
        problems += _names(key, others, design.outcomes)
        for second, value in others.items():
            if first == second:
                problems.append(f"{key_of(key, second)}: must name two different outcomes")
            elif first < second and world.correlation.get(second, {}).get(first, value) != value:
                problems.append(f"{key_of(key, second)}: is also given the other way round, and differs")
    if not problems and np.linalg.eigvalsh(world.correlations(list(design.outcomes)))[0] < 1e-9:
        problems.append("correlation: these cannot all hold at once (the matrix is not positive definite)")
    yield from problems


def _accrual(world: World, design: Design) -> Iterator[str]:
    if world.accrual_per_day is None and any(each.follow_up_days for each in design.outcomes.values()):
        yield "accrual_per_day: is required, since outcomes count only after their follow-up"


def _missing(world: World, design: Design) -> Iterator[str]:
    yield from _names("missing", world.missing, design.outcomes)
    for name, chances in world.missing.items():
        if isinstance(chances, dict):
            yield from _names(key_of("missing", name), chances, design.arms, all_of=True)


def _drift(world: World, design: Design) -> Iterator[str]:
    yield from _names("drift", world.drift, design.outcomes)
    for name, change in world.drift.items():
        outcome, key = design.outcomes.get(name), key_of("drift", name)
        if isinstance(outcome, Ordinal) and abs(change) > 20:
            yield f"{key}: must be a change in log odds from -20 to 20"
        elif isinstance(outcome, Binary | Continuous):
            low, high = outcome.range if isinstance(outcome, Continuous) else (0, 1)
            for arm, truth in world.truth.get(name, {}).items():
                start = truth.mean if isinstance(truth, Spread) else truth
                if isinstance(start, float) and not low - 1e-12 <= start + change <= high + 1e-12:
                    yield f"{key}: takes {arm:.64} to {start + change:g}, outside {low:g} to {high:g}"


def _strata(world: World, design: Design) -> Iterator[str]:
    yield from _names("strata", world.strata, design.strata)
    for factor, levels in world.strata.items():
        if factor in design.strata:
            yield from _frequencies(key_of("strata", factor), levels, design.strata[factor])


def _eligibility(world: World, design: Design) -> Iterator[str]:
    for index, restriction in enumerate(world.eligibility):
        if set(restriction.arms) not in map(set, design.eligibility):
            yield f"{key_of('eligibility', index)}.arms: must be one of the design's eligibility subsets"
    if (total := sum(restriction.share for restriction in world.eligibility)) > 1 + ROUNDING:
        yield f"eligibility: the shares must sum to at most 1, not {total:.6g}"
