"""What a site's unblinded pharmacist does: look up arms, and keep the kits. Each look-up is logged."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from equipoise.errors import NotFound
from equipoise.service.alerts import LOW_STOCK
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import supply
from equipoise.trial.events import Kit, KitReplaced, TrialFact, decode
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import folded


class Dispensing(Struct, frozen=True, omit_defaults=True):
    participant: str
    site: str
    randomized_at: datetime | None
    arm: str
    number: str | None
    kit: str | None
    flags: list[str]
    warning: str | None = None


class Shelf(Struct, frozen=True):
    """The kits of one arm at one site. `codes` can still be given."""

    site: str
    arm: str
    codes: list[str]
    low: bool
    dispensed: int
    retired: int


class Replacement(Struct, frozen=True):
    participant: str
    kit: str | None
    receipt: str | None


def look_up(trial: TrialContext, number: str) -> Dispensing:
    """By randomization number, or else by participant id."""
    own = trial.at_own_sites(Action.DISPENSE)
    with trial.log.current() as state:
        found = state.by_number.get(folded(number))
        if not found and (named := state.roster.find(number)) and folded(named.id) == folded(number):
            found = named
        if not found or not own(found.site):
            raise NotFound(f"No participant here has the number or id {number!r:.70}.")
        arm, kit = state.design.arms[found.arm], found.replacement_kit or found.kit
    trial.log_read("arm", found.id)
    warning = trial.log.doubt_about(found.seq)
    return Dispensing(found.id, found.site, found.randomized_at, arm, found.number, kit, list(found.flags), warning)


def kit_stock(trial: TrialContext) -> list[Shelf]:
    own = trial.at_own_sites(Action.DISPENSE)
    with trial.log.current() as state:
        stock, design = state.stock, state.design
        gone = stock.gone_by_shelf()
        sites = sorted(filter(own, state.sites.values())) if design.masking == "kit" else []
        shelves = [
            Shelf(
                site,
                arm,
                list(codes := stock.shelf(site, arm)),
                len(codes) <= LOW_STOCK and bool(state.course.open >> index & 1),
                gone[site, arm, True],
                gone[site, arm, False],
            )
            for site in sites
            for index, arm in enumerate(design.arms)
        ]
    trial.log_read("kit stock")
    return shelves


def retire_kits(trial: TrialContext, codes: Sequence[str], condition: Literal["damaged", "expired"]) -> Stored:
    return trial.write(
        Action.DISPENSE,
        lambda state, _: supply.retire_kits(state, [_kit(trial, state, code) for code in codes], condition),
    )


def replace_kit(trial: TrialContext, participant: str, reason: str) -> Replacement:
    """Another kit of the same arm. Site staff may ask, and learn only its code."""
    action = Action.REPLACE_KIT
    trial.require(action)

    def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
        found = trial.participant(state, action, participant)
        return supply.replace_kit(state, found, reason, blinded=not trial.may(Action.DISPENSE, found.site))

    stored, state = trial.log.write(trial.caller, action, command)
    found = trial.participant(state, action, participant)
    kit = found.replacement_kit
    if trial.caller.request:  # a retry gets the kit of its own request, though another came since
        first = decode(trial.log.record(state.requests[trial.caller.name, trial.caller.request[0]])[1]).data
        kit = first.kit if isinstance(first, KitReplaced) else None
    return Replacement(found.id, kit, stored.receipt)


def _kit(trial: TrialContext, state: TrialState, code: str) -> Kit:
    kit = state.stock.find(code)
    if kit is None or not trial.may(Action.DISPENSE, kit.site):
        raise NotFound(f"There is no kit {code!r:.70} here.")
    return kit
