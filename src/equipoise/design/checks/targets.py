"""Checks the outcomes and the utility: that priors fit, values are on the scale, and harm is not rewarded."""

import itertools
import math
from collections.abc import Callable, Iterator

from equipoise.design.fields import Value
from equipoise.design.files import key_of, shown
from equipoise.design.model import Design
from equipoise.design.outcomes import Binary, Ordinal, Outcome, TimeToEvent, label_of
from equipoise.design.priors import DirichletPrior, MeanPrior, Prior
from equipoise.design.problems import Problems, distinct, known, target_key
from equipoise.design.targets import Target, outcome_target, utility_target
from equipoise.design.utility import Utility
from equipoise.errors import Refused

MAX_COMBINATIONS = 256


def target_checks(design: Design) -> Iterator[Problems]:
    yield _utility(design)
    yield _utility_priors(design)
    yield _utility_missing(design)
    yield _reward_for_harm(design)
    yield _lopsided_priors(design)
    for name, outcome in design.outcomes.items():
        key = key_of("outcomes", name)
        yield outcome.problems(key)
        yield _prior_or_model(key, outcome)
        yield _outcome_priors(key, outcome)
        yield _arms_with_priors(key, outcome, design)
        yield _labels(key, outcome)


def target_names(design: Design) -> list[str]:
    return [*design.outcomes, *(["utility"] if design.utility else [])]


def on_the_scale(key: str, design: Design, name: str | None, number: float, *, difference: bool) -> Problems:
    """Checks that a number is strictly inside the range of the target's parameter, or of a difference in it."""
    target = _scale_of(design, name or design.allocation.target or target_names(design)[0])
    if target is None:
        return
    low, high = target.span
    if difference:
        low, high = low - high, high - low
    if not low < number < high:
        what = "a difference in " if difference else ""
        hint = f"; write {number:g}% as {number / 100:g}" if target.model == "beta" and 1 < abs(number) < 100 else ""
        yield f"{key}: {number:g} is not inside the scale of {what}{target.name}, {low:g} to {high:g}{hint}"


def _scale_of(design: Design, name: str) -> Target | None:
    """The target without its priors, or None if a problem that another check reports leaves it with no scale."""
    if name in design.outcomes:
        return None if any(design.outcomes[name].problems("")) else outcome_target(name, design.outcomes[name], [])
    if name != "utility" or not design.utility or any(_utility(design)):
        return None
    if any(any(design.outcomes[part].problems("")) for part in design.utility.components):
        return None
    return utility_target(design.utility, design.outcomes, [])


def _prior_or_model(key: str, owner: Outcome | Utility) -> Problems:
    if isinstance(owner, TimeToEvent):
        return
    if owner.model is None and owner.prior is None:
        yield f"{key}.prior: is required, unless a regression is given in [{key}.model]"
    if owner.model and (owner.prior or owner.arm_priors):
        yield f"{key}.prior: would have no effect beside a model, which has its own priors; leave it out"


def _priors(key: str, owner: Outcome | Utility) -> Iterator[tuple[str, Prior]]:
    if isinstance(owner, TimeToEvent):
        return
    if owner.prior:
        yield f"{key}.prior", owner.prior
    for arm, prior in owner.arm_priors.items():
        yield key_of(f"{key}.arm_priors", arm), prior


def _outcome_priors(key: str, outcome: Outcome) -> Problems:
    for where, prior in _priors(key, outcome):
        if outcome.type == "ordinal":
            yield from _dirichlet_prior(where, prior, len(outcome.levels), "levels")
        elif outcome.type == "continuous" and outcome.sd is None:
            yield from _unknown_variance_prior(where, prior, "the outcome gives no known sd")
        elif isinstance(prior, MeanPrior) and (prior.n or prior.df):
            yield f"{where}: n and df are for an unknown variance; leave them out, or the outcome's own sd"


def _dirichlet_prior(key: str, prior: object, cells: int, what: str) -> Problems:
    if not isinstance(prior, DirichletPrior) or (prior.alpha is None) == (prior.total is None):
        yield f"{key}: must be {{ alpha = ... }}, a weight for each of the {cells} {what}, or else {{ total = ... }}"
    elif isinstance(prior.alpha, list) and len(prior.alpha) != cells:
        yield f"{key}.alpha: must be one number, or one for each of the {cells} {what}"
    elif sum(prior.parameters(cells)) < 0.5 - 1e-9:
        yield f"{key}.alpha: the weights of the {cells} {what} must total at least 0.5"


def _lopsided_priors(design: Design) -> Problems:
    """A Dirichlet prior with nearly all its weight on one score is too near a point to be integrated."""
    for name in target_names(design):
        target, owner = _scale_of(design, name), design.outcomes.get(name) or design.utility
        if target is None or owner is None or target.model != "dirichlet":
            continue
        least = 0.25 if len(set(target.scores)) > 2 else 0.05
        for key, prior in _priors(target_key(name), owner):
            if not any(_dirichlet_prior(key, prior, len(target.cells), "")):
                weights = list(zip(target.scores, prior.parameters(len(target.cells)), strict=True))
                rest = min(sum(w for other, w in weights if other != score) for score in set(target.scores))
                if rest < least - 1e-9:
                    yield f"{key}: puts nearly all its weight on one score; the others need at least {least} in all"


def _unknown_variance_prior(key: str, prior: object, why: str) -> Problems:
    if not isinstance(prior, MeanPrior) or prior.n is None or prior.df is None:
        yield f"{key}: needs mean, n, sd and df, since {why}"


def _arms_with_priors(key: str, owner: Outcome | Utility, design: Design) -> Problems:
    if not isinstance(owner, TimeToEvent):
        yield from known(f"{key}.arm_priors", owner.arm_priors, design.arms, "an arm")


def _labels(key: str, outcome: Outcome) -> Problems:
    codes = {label_of(code) for code in outcome.codes}
    for part, labels in (("codes", outcome.codes), ("missing", outcome.missing)):
        yield from distinct(f"{key}.{part}", labels, label_of)
        if not all(label.strip() for label in labels):
            yield f"{key}.{part}: an empty label cannot be used, since an empty cell says nothing"
    taken = codes | {label_of(value) for value in outcome.own_labels}
    for label in outcome.missing:
        if label_of(label) in taken:
            yield f"{key}.missing: {shown(label)} also stands for a value"
    for code, value in outcome.codes.items():
        yield from _value(key_of(f"{key}.codes", code), outcome.value_of, value)
    if outcome.if_missing is not None and outcome.if_missing != "exclude":
        for problem in _value(f"{key}.if_missing", outcome.meant_by, outcome.if_missing):
            yield f'{problem}; give a value of the outcome, or "exclude"'


def _value(key: str, read: Callable[[Value], Value], value: Value) -> Problems:
    try:
        read(value)
    except Refused as refusal:
        yield f"{key}: {refusal.message}"


def _utility(design: Design) -> Problems:
    """Checks that the utility gives exactly one score to each combination of outcomes."""
    utility = design.utility
    if utility is None:
        return
    if (utility.weights is None) == (utility.table is None) or not utility.components:
        yield "utility: needs either weights or a table, over one or more outcomes"
        return
    key = "utility.weights" if utility.weights else "utility.table"
    if unknown := list(known(key, utility.components, design.outcomes, "an outcome")):
        yield from unknown
        return
    if timed := [name for name in utility.components if design.outcomes[name].type == "time_to_event"]:
        yield f"{key}: cannot score a time to event, and {timed[0]} is one"
        return
    parts = _categorical(design, utility)
    if parts and (count := _combinations(parts)) > MAX_COMBINATIONS:
        yield f"{key}: its outcomes have {count:,} combinations, and the limit is {MAX_COMBINATIONS}"
    elif utility.table and "value" in design.outcomes:
        yield "outcomes.value: this name is reserved for the score in utility.table; choose another"
    elif utility.table and not parts:
        yield f"{key}: cannot list the values of a continuous outcome; use weights"
    elif utility.table:
        yield from _table(utility.table, parts)
    elif utility.weights and not any(utility.weights.values()):
        yield f"{key}: are all zero, so no arm could be better than another"


def _categorical(design: Design, utility: Utility) -> dict[str, Binary | Ordinal]:
    """The utility's components, or none if any is continuous."""
    parts = {name: design.outcomes[name] for name in utility.components}
    found = {name: part for name, part in parts.items() if part.type == "binary" or part.type == "ordinal"}
    return found if len(found) == len(parts) else {}


def _values(outcome: Binary | Ordinal) -> list[Value]:
    return [0, 1] if outcome.type == "binary" else list(outcome.levels)


def _combinations(parts: dict[str, Binary | Ordinal]) -> int:
    return math.prod(len(_values(part)) for part in parts.values())


def _table(rows: list[dict[str, Value]], parts: dict[str, Binary | Ordinal]) -> Problems:
    seen: set[tuple[Value, ...]] = set()
    for index, row in enumerate(rows):
        key = key_of("utility.table", index)
        if row.keys() != {*parts, "value"}:
            yield f"{key}: must give exactly {', '.join(parts)} and value"
            continue
        if isinstance(row["value"], str) or abs(row["value"]) > 1e12:
            yield f"{key}.value: must be a number no larger than 1e12, not {shown(row['value'])}"
        if wrong := [p for name, part in parts.items() for p in _value(key_of(key, name), part.meant_by, row[name])]:
            yield from wrong
            continue
        cell = tuple(part.meant_by(row[name]) for name, part in parts.items())
        if cell in seen:
            yield f"{key}: repeats {_cell(parts, cell)}"
        seen.add(cell)
    for combination in itertools.product(*map(_values, parts.values())):
        if combination not in seen:
            yield f"utility.table: has no row for {_cell(parts, combination)}"
    if len({row.get("value") for row in rows}) == 1 < len(rows):
        yield "utility.table: every value is the same, so no arm could be better than another"


def _cell(names: dict[str, Binary | Ordinal], cell: tuple[Value, ...]) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in zip(names, cell, strict=True))


def _utility_priors(design: Design) -> Problems:
    if design.utility is None or any(_utility(design)):
        return
    yield from _prior_or_model("utility", design.utility)
    parts = _categorical(design, design.utility)
    for key, prior in _priors("utility", design.utility):
        if parts:
            yield from _dirichlet_prior(key, prior, _combinations(parts), "combinations")
        else:
            yield from _unknown_variance_prior(key, prior, "a component is continuous")
    yield from _arms_with_priors("utility", design.utility, design)


def _utility_missing(design: Design) -> Problems:
    for name in design.utility.components if design.utility else ():
        if name in design.outcomes and design.outcomes[name].if_missing is None:
            yield (
                f"{key_of('outcomes', name)}.if_missing: is required in a component of the utility; "
                'give the value that a missing outcome counts as, or "exclude"'
            )


def _reward_for_harm(design: Design) -> Problems:
    """Checks that the utility never falls when one outcome improves and the others stay the same."""
    if design.utility is None:
        return
    for name, weight in (design.utility.weights or {}).items():
        if name in design.outcomes and weight * _sign(design.outcomes[name]) < 0:
            yield (
                f"{key_of('utility.weights', name)}: {weight:g} rewards harm, since "
                f"{design.outcomes[name].better} {name} is better and higher utility is better"
            )
    if design.utility.table and (target := _scale_of(design, "utility")):
        parts = _categorical(design, design.utility)
        for place, (name, part) in enumerate(parts.items()):
            merit = {value: score * _sign(part) for value, score in part.scale.items()}
            for cell, index in target.cells.items():
                better = ((*cell[:place], v, *cell[place + 1 :]) for v in merit if merit[v] > merit[cell[place]])
                if other := next((c for c in better if target.scores[target.cells[c]] < target.scores[index]), None):
                    yield (
                        f"utility.table: rewards harm, since ({_cell(parts, cell)}) scores more than "
                        f"({_cell(parts, other)}) although {part.better} {name} is better"
                    )


def _sign(outcome: Outcome) -> int:
    return 1 if outcome.better == "higher" else -1
