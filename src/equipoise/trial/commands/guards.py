"""Checks that several commands make before they yield anything."""

from collections.abc import Iterable, Mapping, Sequence

from equipoise.design import Design
from equipoise.design.outcomes.base import number_of
from equipoise.errors import Conflict, Refused
from equipoise.trial.state.arms import ArmSet, arm_set, every_arm
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import folded, one_of


def require_unlocked(state: TrialState) -> None:
    if state.closed:
        raise Conflict("The trial is closed and its data are locked. A statistician can reopen it.", code="closed")


def require_unchanged(participant: Participant, revision: int | None) -> None:
    """Refuse a change to a record that is no longer at the `revision` that the user saw."""
    if revision is not None and revision != participant.revision:
        raise Conflict(
            f"The record of {participant.id!r} has changed since you opened it. Nothing was saved: look at it again.",
            code="stale",
        )


def known_site(state: TrialState, given: str) -> str:
    site = state.sites.find(given)
    if site is None:
        alike = " or ".join(map(repr, state.sites.alike(given)))
        advice = f"Did you mean {alike}?" if alike else "A coordinator can add it."
        raise Refused(f"Unknown site {given!r:.70}. {advice}", code="unknown_site", field="site")
    return site


def require_distinct(state: TrialState, what: str, name: str, alike: Sequence[str | None], field: str) -> None:
    """Refuse a new name that is `alike` to others."""
    if alike and state.guards.lookalike_names:
        raise likely_duplicate(what, name, alike, field)


def likely_duplicate(what: str, name: str, alike: Sequence[str | None], field: str) -> Refused:
    """The refusal of a name that is `alike` to others. None stands for one that the caller may not be told."""
    other = next((repr(other) for other in alike if other), "one at another site")
    return Refused(
        f"The {what} {name!r} is a likely duplicate of {other}: they differ only in leading zeros, spaces, dashes "
        "or letters that look the same.",
        code="likely_duplicate",
        field=field,
    )


def checked_strata(design: Design, given: Mapping[str, object]) -> dict[str, str]:
    """One level of each factor, matched by name and never by position."""
    levels = by_name("stratification factor", given, design.strata, "strata")
    for factor, known in design.strata.items():
        if levels.get(factor) in (None, ""):
            message = f"The stratum {factor} is missing; it is one of: {', '.join(known)}."
            raise Refused(message, code="required", field=f"strata.{factor}")
    return {
        factor: one_of(f"level of {factor}", levels[factor], known, f"strata.{factor}")
        for factor, known in design.strata.items()
    }


def checked_covariates(design: Design, given: Mapping[str, object]) -> dict[str, float]:
    """The covariates as numbers within their ranges. An empty one is not known yet, and is left out."""
    values = {}
    for name, raw in by_name("covariate", given, design.covariates, "covariates").items():
        if raw is None or not str(raw).strip():
            continue
        value, covariate = number_of(str(raw)), design.covariates[name]
        low, high = covariate.range
        if value is None or not low <= value <= high:
            message = f"{name}: {str(raw)!r:.60} is not a number from {low:g} to {high:g} {covariate.unit}."
            raise Refused(message, field=f"covariates.{name}")
        values[name] = value
    return values


def by_name(what: str, given: Mapping[str, object], names: Iterable[str], field: str) -> dict[str, object]:
    """The same mapping, with its keys as the design spells them."""
    found: dict[str, object] = {}
    for key, value in given.items():
        name = one_of(what, key, names, field)
        if name in found:
            raise Refused(f"The {what} {name} is given twice.", field=f"{field}.{name}")
        found[name] = value
    return found


def eligible_arms(design: Design, given: Sequence[object] | None) -> ArmSet | None:
    """The arms named, or None for no restriction. The refusal names no arm, since blinded staff read it."""
    if given is None:
        return None
    names = {folded(arm): arm for arm in design.arms}
    if not given or any(folded(arm) not in names for arm in given):
        raise unlisted_subset()
    arms = arm_set(design, (names[folded(arm)] for arm in given))
    return None if arms == every_arm(design) else arms


def require_listed(design: Design, eligible: ArmSet | None) -> None:
    if eligible is not None and all(arm_set(design, subset) != eligible for subset in design.eligibility):
        raise unlisted_subset()


def unlisted_subset() -> Refused:
    return Refused("The eligible arms are not one of the subsets that the design allows.", field="eligible")


def refuse_rows(problems: Iterable[tuple[int, str]]) -> None:
    listed = [f"line {line}: {cause}" for line, cause in sorted(problems)]
    if listed:
        raise Refused(
            f"The file has {len(listed):,} problem{'s' * (len(listed) > 1)}, so nothing was stored.",
            listed,
            code="bad_rows",
        )
