"""Checks that several commands make before they yield anything."""

from collections.abc import Iterable, Mapping, Sequence

from equipoise.design import Design
from equipoise.errors import Conflict, Refused
from equipoise.trial.state.arms import ArmSet, arm_set, every_arm
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import folded, one_of


def require_unlocked(state: TrialState) -> None:
    if state.closed:
        raise Conflict("The trial is closed and its data are locked. A statistician can reopen it.")


def known_site(state: TrialState, given: str) -> str:
    site = state.sites.get(folded(given))
    if site is None:
        raise Refused(f"Unknown site {given!r:.70}. A coordinator can add it.")
    return site


def checked_strata(design: Design, given: Mapping[str, object]) -> dict[str, str]:
    """One level of each factor, matched by name and never by position."""
    levels = {one_of("stratification factor", factor, design.strata): level for factor, level in given.items()}
    if len(levels) < len(given):
        raise Refused("A stratification factor is given twice.")
    for factor, known in design.strata.items():
        if levels.get(factor) in (None, ""):
            raise Refused(f"The stratum {factor} is missing; it is one of: {', '.join(known)}.")
    return {factor: one_of(f"level of {factor}", levels[factor], known) for factor, known in design.strata.items()}


def eligible_arms(design: Design, given: Sequence[object] | None) -> ArmSet | None:
    """None stands for no restriction. The refusal names no arm, since blinded staff read it."""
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
    return Refused("The eligible arms are not one of the subsets that the design allows.")


def refuse_rows(problems: Iterable[tuple[int, str]]) -> None:
    listed = [f"line {line}: {cause}" for line, cause in sorted(problems)]
    if listed:
        raise Refused(f"The file has {len(listed):,} problem{'s' * (len(listed) > 1)}, so nothing was stored.", listed)
