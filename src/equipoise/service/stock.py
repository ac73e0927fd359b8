"""Finding the sites whose kits are running out, in time to warn them before a draw or a replacement is refused."""

from datetime import datetime, timedelta

from equipoise.trial.commands.supply import RESERVE, usable_kits
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.trial_state import TrialState

LOW_STOCK = RESERVE + 2
"""An arm is low at a site that needs it and has this many usable kits of it, or fewer."""

EXPIRY_NOTICE = timedelta(days=30)
SHORTEST_TREATMENT_DAYS = 30


def needed_shelves(state: TrialState, now: datetime) -> set[tuple[str, str]]:
    """The (site, arm) pairs for which a kit may be asked for.

    A closed arm is needed while the site may be treating someone on it. The open arms are needed while the site
    recruits or treats anyone, since site staff are refused a replacement when any of them is short.
    """
    if state.closed or state.design.masking != "kit":
        return set()
    design = state.design
    follow_up = (outcome.follow_up_days for outcome in design.outcomes.values())
    began_since = now - timedelta(days=max(SHORTEST_TREATMENT_DAYS, design.kit_days or 0, *follow_up))
    treated = {
        (each.site, design.arms[each.arm])
        for each in state.roster
        if each.since >= began_since and each.counts and "withdrawn" not in each.flags
    }
    sites = {site for site, _ in treated} | _recruiting_sites(state)
    return treated | {(site, arm) for site in sites for arm in arm_names(design, state.looks.open)}


def low_shelves(state: TrialState, now: datetime, ahead: timedelta = timedelta()) -> set[tuple[str, str]]:
    """The shelves that are needed now and are low, or that expiry alone will make low within the time `ahead`."""
    return {shelf for shelf in needed_shelves(state, now) if len(usable_kits(state, now + ahead, *shelf)) <= LOW_STOCK}


def is_low(state: TrialState, now: datetime, site: str, arm: str) -> bool:
    """Whether one shelf is among the `low_shelves`. This runs after every draw, so it avoids reading the roster."""
    if len(usable_kits(state, now, site, arm)) > LOW_STOCK:
        return False
    is_drawn = site in _recruiting_sites(state) and arm in arm_names(state.design, state.looks.open)
    return is_drawn or (site, arm) in needed_shelves(state, now)


def expiring_kits(state: TrialState, now: datetime, site: str, arm: str) -> int:
    """How many kits can be given now, but will be too old to give by the end of the notice."""
    return len(usable_kits(state, now, site, arm)) - len(usable_kits(state, now + EXPIRY_NOTICE, site, arm))


def sites_short_of_kits(state: TrialState, now: datetime) -> list[str]:
    """The sites that will be low on an arm by the end of the notice. A site that must count its kits has none usable.

    A site that has never had a kit has not opened yet, and is left out.
    """
    supplied = {kit.site for kit in state.stock.kits.values()}
    return sorted(supplied & {site for site, _ in low_shelves(state, now, EXPIRY_NOTICE)})


def _recruiting_sites(state: TrialState) -> set[str]:
    return set(state.sites.values()) - state.suspended if state.phase in ("recruiting", "paused") else set()
