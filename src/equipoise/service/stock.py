"""When a site's kits are running out, so that someone can be warned before a draw is refused."""

from datetime import datetime, timedelta

from equipoise.trial.commands.supply import RESERVE, usable_kits
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.trial_state import TrialState

LOW_STOCK = RESERVE + 2
"""An open arm is low when a site has this many usable kits of it, or fewer."""

EXPIRY_NOTICE = timedelta(days=30)


def is_low(state: TrialState, now: datetime, site: str, arm: str) -> bool:
    return len(usable_kits(state, now, site, arm)) <= LOW_STOCK and arm in arm_names(state.design, state.looks.open)


def expiring_kits(state: TrialState, now: datetime, site: str, arm: str) -> int:
    """How many kits can be given now, but will be too old to give by the end of the notice."""
    return len(usable_kits(state, now, site, arm)) - len(usable_kits(state, now + EXPIRY_NOTICE, site, arm))


def sites_short_of_kits(state: TrialState, now: datetime) -> list[str]:
    """The recruiting sites that must count their kits, or that will be low on an arm by the end of the notice.

    A site that has never had a kit has not opened yet, and is left out.
    """
    if state.phase not in ("recruiting", "paused"):
        return []
    supplied = {kit.site for kit in state.stock.kits.values()} - state.suspended
    return sorted(
        site
        for site in supplied
        if site in state.stock.uncounted or any(is_low(state, now + EXPIRY_NOTICE, site, a) for a in state.design.arms)
    )
