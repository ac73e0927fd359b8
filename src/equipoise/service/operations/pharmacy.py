"""What a site's unblinded pharmacist does: look up arms, and keep the kits. Each look-up is logged."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from equipoise.errors import NotFound
from equipoise.service.alerts import LOW_STOCK
from equipoise.service.operations.handle import Handle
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


class Pharmacy(Handle):
    def look_up(self, number: str) -> Dispensing:
        """By randomization number, or else by participant id."""
        own = self._at_own_sites(Action.DISPENSE)
        with self._log.current() as state:
            found = state.by_number.get(folded(number))
            if not found and (named := state.roster.find(number)) and folded(named.id) == folded(number):
                found = named
            if not found or not own(found.site):
                raise NotFound(f"No participant here has the number or id {number!r:.70}.")
            arm, kit = state.design.arms[found.arm], found.replacement_kit or found.kit
        self._log_read("arm", found.id)
        warning = self._log.doubt_about(found.seq)
        return Dispensing(found.id, found.site, found.randomized_at, arm, found.number, kit, list(found.flags), warning)

    def kit_stock(self) -> list[Shelf]:
        own = self._at_own_sites(Action.DISPENSE)
        with self._log.current() as state:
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
        self._log_read("kit stock")
        return shelves

    def retire_kits(self, codes: Sequence[str], condition: Literal["damaged", "expired"]) -> Stored:
        return self._write(
            Action.DISPENSE,
            lambda state, _: supply.retire_kits(state, [self._kit(state, code) for code in codes], condition),
        )

    def replace_kit(self, participant: str, reason: str) -> Replacement:
        """Another kit of the same arm. Site staff may ask, and learn only its code."""
        action = Action.REPLACE_KIT
        self._require(action)

        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            found = self._participant(state, action, participant)
            return supply.replace_kit(state, found, reason, blinded=not self.may(Action.DISPENSE, found.site))

        stored, state = self._log.write(self.caller, action, command)
        found = self._participant(state, action, participant)
        kit = found.replacement_kit
        if self.caller.request:  # a retry gets the kit of its own request, though another came since
            first = decode(self._log.record(state.requests[self.caller.name, self.caller.request[0]])[1]).data
            kit = first.kit if isinstance(first, KitReplaced) else None
        return Replacement(found.id, kit, stored.receipt)

    def _kit(self, state: TrialState, code: str) -> Kit:
        kit = state.stock.find(code)
        if kit is None or not self.may(Action.DISPENSE, kit.site):
            raise NotFound(f"There is no kit {code!r:.70} here.")
        return kit
