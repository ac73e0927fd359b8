"""Reading a scenario file, and checking that each scenario fits a design."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from equipoise.design import Design
from equipoise.design.files import key_of, nearest, problems_of, read_toml
from equipoise.errors import Refused
from equipoise.simulation.laws import LARGEST_LOG_RATIO, LAWS, ROUNDING, total_problems
from equipoise.simulation.world import Chances, Effect, Scenario, World

Scenarios = str | Path | Scenario | Sequence[Scenario]


def load_scenarios(path: str | Path, design: Design) -> list[Scenario]:
    """Reads a scenario from each table of the file. A refusal lists every problem with its key."""
    scenarios, problems = [], []
    for name, table in read_toml(path).items():
        try:
            world = World.model_validate(table)
        except ValidationError as error:
            problems += problems_of(error, World, key_of("", name))
            readable = _readable(table, {fault["loc"][0] for fault in error.errors() if fault["loc"]})
            problems += _problems(readable, design, name, set(table) - readable.model_fields_set) if readable else []
        else:
            problems += _problems(world, design, name)
            scenarios.append(Scenario(name=name, **vars(world)))
    if not scenarios and not problems:
        raise Refused(f"{path} has no scenario; start one with a line such as [null]")
    _refuse(problems, design)
    return scenarios


def checked_scenarios(scenarios: Scenarios, design: Design) -> list[Scenario]:
    """Loads the scenarios if they are in a file, and checks that each fits the design."""
    if isinstance(scenarios, str | Path):
        return load_scenarios(scenarios, design)
    given = [scenarios] if isinstance(scenarios, Scenario) else list(scenarios)
    if not given or len({scenario.name for scenario in given}) < len(given):
        raise Refused("give one or more scenarios, each with a name of its own")
    _refuse([problem for each in given for problem in _problems(each, design, each.name)], design)
    return given


def _refuse(problems: list[str], design: Design) -> None:
    if problems:
        raise Refused(f"the scenarios cannot be used with the design {design.id}", problems)


def _readable(table: Any, faulty: set[int | str]) -> World | None:
    """Keeps the keys that could be read, so that their problems can be reported in the same refusal."""
    if not isinstance(table, dict):
        return None
    sound = {key: value for key, value in table.items() if key not in faulty}
    world = World.model_validate({"truth": {}, **sound})
    return World.model_construct(set(sound), **vars(world))


def _problems(world: World, design: Design, name: str, unread: Iterable[str] = ()) -> list[str]:
    """Lists where a scenario does not fit the design. The `unread` keys are not checked."""
    found: dict[str, Iterable[str]] = {
        "truth": _truth(world, design),
        "correlation": _correlation(world, design),
        "accrual_per_day": _accrual(world, design),
        "missing": _missing(world, design),
        "dropout": _dropout(world, design),
        "reporting_days": _names("reporting_days", world.reporting_days, design.outcomes),
        "drift": _drift(world, design),
        "strata": _strata(world, design),
        "covariates": _covariates(world, design),
        "sites": _sites(world, design),
        "strata_effects": _strata_effects(world, design),
        "covariate_effects": _effects("covariate_effects", world.covariate_effects, design.covariates, design),
        "site_effects": _effects("site_effects", world.site_effects, world.site_shares(design), design),
        "site_sd": _site_sd(world, design),
        "eligibility": _eligibility(world, design),
        "joins": _joins(world, design),
    }
    skipped = {*unread, *({"truth"} - world.model_fields_set)}
    return [f"{key_of('', name)}.{problem}" for key in found if key not in skipped for problem in found[key]]


def _names(key: str, given: Iterable[str], known: Iterable[str], *, all_of: bool = False) -> Iterator[str]:
    yield from (f"{key_of(key, n)}: not in the design{nearest(n, known)}" for n in given if n not in known)
    yield from (f"{key_of(key, n)}: is required" for n in known if all_of and n not in given)


def _frequencies(key: str, given: Mapping[str, float], known: Sequence[str]) -> Iterator[str]:
    yield from _names(key, given, known, all_of=True)
    yield from total_problems(key, list(given.values()))


def _truth(world: World, design: Design) -> Iterator[str]:
    yield from _names("truth", world.truth, design.outcomes, all_of=True)
    for name, arms in world.truth.items():
        if outcome := design.outcomes.get(name):
            key = key_of("truth", name)
            yield from _names(key, arms, design.arms, all_of=True)
            for arm, truth in arms.items():
                yield from LAWS[outcome.type](outcome, ()).problems(key_of(key, arm), truth)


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
    models = [target.regression for target in design.targets.values() if target.regression]
    reasons = {
        "outcomes count only after their follow-up": any(each.follow_up_days for each in design.outcomes.values()),
        "looks go by the calendar": design.allocation.update_every_days,
        "the model's periods are so many days": any(model.time and model.time.days for model in models),
        "outcomes are reported late": world.reporting_days,
        "the committee takes time": world.committee_days,
        "a season goes by the calendar": any(world.drift_of(name).shape == "season" for name in world.drift),
    }
    if world.accrual_per_day is None and (reason := next((why for why, holds in reasons.items() if holds), None)):
        yield f"accrual_per_day: is required, since {reason}"


def _by_arm(key: str, chances: Chances | None, design: Design) -> Iterator[str]:
    if isinstance(chances, dict):
        yield from _names(key, chances, design.arms, all_of=True)


def _missing(world: World, design: Design) -> Iterator[str]:
    yield from _names("missing", world.missing, design.outcomes)
    for name, chances in world.missing.items():
        yield from _by_arm(key_of("missing", name), chances, design)


def _dropout(world: World, design: Design) -> Iterator[str]:
    yield from _by_arm("dropout", world.dropout, design)
    if world.dropout and not any(each.follow_up_days for each in design.outcomes.values()):
        yield "dropout: no outcome has a follow-up to drop out of; use missing"


def _drift(world: World, design: Design) -> Iterator[str]:
    yield from _names("drift", world.drift, design.outcomes)
    for name in (name for name in world.drift if name in design.outcomes):
        outcome, drift, key = design.outcomes[name], world.drift_of(name), key_of("drift", name)
        law, changes = LAWS[outcome.type](outcome, ()), [drift.change, -drift.change][: 1 + (drift.shape == "season")]
        truths = world.truth.get(name, {}).items()
        found = (each for arm, truth in truths for by in changes for each in law.drift_problems(key, arm, truth, by))
        yield from dict.fromkeys(found)
        for other, shape in (("at", "step"), ("period_days", "season")):
            if other in drift.model_fields_set and drift.shape != shape:
                yield f'{key}.{other}: goes only with shape = "{shape}"'


def _strata(world: World, design: Design) -> Iterator[str]:
    yield from _names("strata", world.strata, design.strata)
    for factor, levels in world.strata.items():
        if factor in design.strata:
            yield from _frequencies(key_of("strata", factor), levels, design.strata[factor])


def _covariates(world: World, design: Design) -> Iterator[str]:
    yield from _names("covariates", world.covariates, design.covariates)
    for name, spread in world.covariates.items():
        if (covariate := design.covariates.get(name)) and not covariate.range[0] <= spread.mean <= covariate.range[1]:
            yield f"{key_of('covariates', name)}: the mean must be in the design's range"


def _sites(world: World, design: Design) -> Iterator[str]:
    modelled = any(target.regression and target.regression.site for target in design.targets.values())
    if isinstance(world.sites, dict):
        yield from _frequencies("sites", world.sites, design.sites or list(world.sites))
    elif design.sites:
        if world.sites not in (None, len(design.sites)):
            yield f"sites: the design lists {len(design.sites)}, not {world.sites}"
    elif world.sites is None and (design.allocation.stratify_by_site or modelled or world.site_sd):
        yield "sites: is required, since sites matter here and the design lists none; give their number, as sites = 12"


def _effects(
    key: str, by_outcome: Mapping[str, Mapping[str, Effect]], known: Iterable[str], design: Design
) -> Iterator[str]:
    yield from _names(key, by_outcome, design.outcomes)
    for name, effects in by_outcome.items():
        yield from _effect_table(key_of(key, name), name, effects, known, design)


def _strata_effects(world: World, design: Design) -> Iterator[str]:
    yield from _names("strata_effects", world.strata_effects, design.outcomes)
    for name, factors in world.strata_effects.items():
        key = key_of("strata_effects", name)
        yield from _names(key, factors, design.strata)
        for factor in (factor for factor in factors if factor in design.strata):
            yield from _effect_table(key_of(key, factor), name, factors[factor], design.strata[factor], design)


def _effect_table(
    key: str, outcome: str, effects: Mapping[str, Effect], known: Iterable[str], design: Design
) -> Iterator[str]:
    yield from _names(key, effects, known)
    for name, effect in effects.items():
        if isinstance(effect, dict):
            yield from _names(key_of(key, name), effect, design.arms)
        sizes = effect.values() if isinstance(effect, dict) else [effect]
        yield from _log_ratios(key_of(key, name), outcome, sizes, design)


def _site_sd(world: World, design: Design) -> Iterator[str]:
    yield from _names("site_sd", world.site_sd, design.outcomes)
    for name, sd in world.site_sd.items():
        yield from _log_ratios(key_of("site_sd", name), name, [sd], design)


def _log_ratios(key: str, outcome: str, sizes: Iterable[float], design: Design) -> Iterator[str]:
    measured = outcome not in design.outcomes or design.outcomes[outcome].type == "continuous"
    if not measured and any(abs(size) > LARGEST_LOG_RATIO for size in sizes):
        yield f"{key}: must be a log odds ratio or log hazard ratio from -20 to 20"


def _joins(world: World, design: Design) -> Iterator[str]:
    yield from _names("joins", world.joins, design.arms)
    for arm, place in world.joins.items():
        if arm == design.control:
            yield f"{key_of('joins', arm)}: the control must be there from the start"
        if place >= design.max_participants:
            yield f"{key_of('joins', arm)}: must be under max_participants, {design.max_participants:,}"
    if len(set(design.arms) - set(world.joins)) < 2:
        yield "joins: at least two arms must be there from the start"
    if any(world.joins.values()) and design.allocation.adaptive and not design.target.adjusts_for_time:
        yield f"joins: an adaptive trial can add an arm only if the model of {design.target.name} has a `time` term"


def _eligibility(world: World, design: Design) -> Iterator[str]:
    for index, restriction in enumerate(world.eligibility):
        if set(restriction.arms) not in map(set, design.eligibility):
            yield f"{key_of('eligibility', index)}.arms: must be one of the design's eligibility subsets"
    if (total := sum(restriction.share for restriction in world.eligibility)) > 1 + ROUNDING:
        yield f"eligibility: the shares must sum to at most 1, not {total:.6g}"
