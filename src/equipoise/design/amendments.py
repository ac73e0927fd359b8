"""What an amendment may change, and what it did change."""

from collections.abc import Iterator, Mapping
from typing import Any

from equipoise.design.files import key_of, shown
from equipoise.design.model import Design
from equipoise.errors import Refused

Path = tuple[str | int, ...]

LIMIT_KEYS = ("min_share", "max_share", "block_sizes", "stratify_by_site")
"""The keys of [allocation] that can change without changing the science."""
OUTCOME_KEYS = ("better", "scores", "sd", "unit", "if_missing", "follow_up_days", "assess_every_days", "model")
"""The keys of an outcome, besides its priors, whose change is a change of the science."""


def check_amendment(old: Design, new: Design) -> None:
    """Refuse an amendment under which the record so far would no longer mean what it did."""
    if problems := list(_forbidden(old, new)):
        raise Refused("the design cannot be amended in this way", problems)


def changes(old: Design, new: Design) -> list[str]:
    """Each key that differs, with its old and its new value."""
    return [sentence for _, sentence in _differences((), old.document(), new.document())]


def changes_science(old: Design, new: Design) -> list[str]:
    """Those of `changes` that alter the question that the trial asks, or how its data answer it."""
    found = _differences((), old.document(), new.document())
    return [sentence for path, sentence in found if _is_science(path, old, new)]


def _forbidden(old: Design, new: Design) -> Iterator[str]:
    for name in ("id", "masking", "control"):
        if (was := getattr(old, name)) != getattr(new, name):
            yield f"{name}: cannot change; it was {shown(was) if was else 'not set'}"
    if new.arms[: len(old.arms)] != old.arms:
        yield (
            f"arms: must begin with {', '.join(old.arms)}, in that order, and add any new arm at the end; "
            "to stop randomizing to an arm, keep it here and use --close-arm"
        )
    if old.strata.keys() != new.strata.keys():
        yield f"strata: the factors cannot change; they are {', '.join(old.strata) or 'none'}"
    for factor, levels in old.strata.items():
        if lost := [level for level in levels if level not in new.strata.get(factor, levels)]:
            yield f"{key_of('strata', factor)}: levels can only be added; keep {', '.join(lost)}"
    for name, before in old.outcomes.items():
        key, after = key_of("outcomes", name), new.outcomes.get(name)
        if after is None:
            yield f"{key}: an outcome cannot be removed"
        elif after.type != before.type:
            yield f"{key}.type: cannot change; it was {shown(before.type)}"
        elif recoded := [code for code, value in before.codes.items() if after.codes.get(code, value) != value]:
            yield f"{key}.codes: {', '.join(recoded)} cannot take another meaning; correct the outcomes instead"
        else:
            yield from after.amendment_problems(key, before)  # type: ignore[arg-type]
    for name, was_given in old.covariates.items():
        key, covariate = key_of("covariates", name), new.covariates.get(name)
        if covariate is None:
            yield f"{key}: a covariate cannot be removed"
        elif covariate.unit != was_given.unit:
            yield f"{key}.unit: cannot change, since the recorded values are in {shown(was_given.unit)}"
        elif covariate.range[0] > was_given.range[0] or covariate.range[1] < was_given.range[1]:
            yield f"{key}.range: can only widen; it was {was_given.range[0]:g} to {was_given.range[1]:g}"
    if old.subgroup_factor not in (None, new.subgroup_factor):
        yield f"subgroups: must stay by {old.subgroup_factor}, since each level has its own open arms and verdicts"


def _differences(path: Path, old: Any, new: Any) -> Iterator[tuple[Path, str]]:
    key = ""
    for part in path:
        key = key_of(key, part)
    if path == ("stopping",) or (path == ("utility", "table") and old and new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for name in {**old, **new}:
            yield from _differences((*path, name), old.get(name), new.get(name))
        # These orders decide the default target, and which combination each prior weight belongs to.
        ordered = path in (("outcomes",), ("utility", "weights"), ("utility", "table", 0))
        if ordered and [name for name in new if name in old] != [name for name in old if name in new]:
            yield path, f"{key} was put in another order: {', '.join(new)}"
    elif old is None and new is not None:
        yield path, f"{key} was set to {_spelled(new)}"
    elif new is None and old is not None:
        yield path, f"{key} was removed; it had been {_spelled(old)}"
    elif old != new:
        yield path, f"{key} changed from {_spelled(old)} to {_spelled(new)}"


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name} = {_spelled(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    return f'"{value}"' if isinstance(value, str) else shown(value).removesuffix(".0")


def _is_science(path: Path, old: Design, new: Design) -> bool:
    match path:
        case ("allocation", key, *_):
            return key not in LIMIT_KEYS and (key != "ratio" or new.ratio[: len(old.arms)] != old.ratio)
        case ("outcomes", str(name), "prior" | "arm_priors", *_):
            return _priors_differ(name, old, new)
        case ("utility", "prior" | "arm_priors", *_):
            return _priors_differ("utility", old, new)
        case ("outcomes", _, key, *_):
            return key in OUTCOME_KEYS
        case ("strata", str(factor)):  # the first level is the one that a regression compares the others with
            adjusted = any(each.regression and factor in each.regression.adjust for each in new.targets.values())
            return adjusted and old.strata[factor][0] != new.strata[factor][0]
        case ("outcomes", *_):
            return old.target.name != new.target.name
    return path[0] in ("utility", "stopping", "covariates")


def _priors_differ(target: str, old: Design, new: Design) -> bool:
    return old.targets[target].priors != new.targets[target].priors[: len(old.arms)]
