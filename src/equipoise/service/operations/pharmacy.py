"""What a site's unblinded pharmacist does: look up arms, and keep the kits. Each look-up is logged."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from equipoise.errors import Conflict, NotFound, Unavailable
from equipoise.service import stock
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.blinded import kit_superseded
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.doubt import doubt_about, joined
from equipoise.service.store.late_records import LateLookUp
from equipoise.service.store.pending_write import Stored, earlier_seq
from equipoise.service.store.trial_log import state_of
from equipoise.trial.commands import supply
from equipoise.trial.events import Kit, KitReplaced, TrialFact, decode
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState

LOGGED_LATER = "This look-up could not be logged yet. It will be logged as soon as that is possible."


class Dispensing(Struct, frozen=True, omit_defaults=True):
    participant: str
    site: str
    randomized_at: datetime | None
    arm: str
    number: str | None
    kit: str | None
    flags: list[str]
    warning: str | None = None


class StockedKit(Struct, frozen=True):
    """A kit on the shelf. One that is too near its expiry is not `usable`."""

    code: str
    lot: str | None
    expires: date | None
    usable: bool


class Shelf(Struct, frozen=True):
    """The kits of one arm at one site. `codes` can still be given, and `expiring` of them only for 30 days or less.

    No kit is given from an `uncounted` shelf until the pharmacist has counted the site's kits.
    """

    site: str
    arm: str
    codes: list[str]
    low: bool
    dispensed: int
    retired: int
    kits: list[StockedKit]
    expiring: int
    uncounted: bool


class Replacement(Struct, frozen=True, omit_defaults=True):
    participant: str
    kit: str | None
    receipt: str | None
    warning: str | None = None


def look_up(trial: TrialContext, number: str, *, by_id: bool = False) -> Dispensing:
    """Give the arm of the participant who has this randomization number or, failing that, this id or kit code.

    With `by_id`, the text is taken only as an id.
    """
    action = Action.DISPENSE
    trial.require(action)
    with suppress(Unavailable):
        trial.log.check()  # finds out whether the database was restored
    with trial.log.projection() as projection:
        state = state_of(projection)
        named = {"id": trial.participant(state, action, number)} if by_id else trial.matches(state, action, number)
        found = named.get("number") or next(iter(named.values()))
        answer = Dispensing(
            participant=found.id,
            site=found.site,
            randomized_at=found.randomized_at,
            arm=state.design.arms[found.arm],
            number=found.number,
            kit=found.replacement_kit or found.kit,
            flags=list(found.flags),
            warning=doubt_about(projection, found.seq),
        )
    return replace(answer, warning=joined(answer.warning, _log_look_up(trial, found.id)))


def arms(trial: TrialContext) -> list[str]:
    """The names of all the design's arms, for someone who enters an assignment by hand."""
    trial.require(Action.ENTER_MANUAL)
    with trial.log.current() as state:
        return list(state.design.arms)


def kit_stock(trial: TrialContext) -> list[Shelf]:
    """The shelves of the caller's sites."""
    own, now = trial.at_own_sites(Action.DISPENSE), trial.log.clock()
    with trial.log.current() as state:
        gone, low = state.stock.gone_by_shelf(), stock.low_shelves(state, now)
        sites = sorted(filter(own, state.sites.values())) if state.design.masking == "kit" else []
        shelves = [
            _shelf(state, now, site, arm, gone, is_low=(site, arm) in low)
            for site in sites
            for arm in state.design.arms
        ]
    trial.log_read("kit stock")
    return shelves


def stock_warnings(trial: TrialContext) -> list[str]:
    """The sites that need kits within 30 days, or must count theirs. It names no arm and no number of kits."""
    trial.require(Action.OVERSEE)
    with trial.log.current() as state:
        return stock.sites_short_of_kits(state, trial.log.clock())


def retire_kits(trial: TrialContext, codes: Sequence[str], condition: Literal["damaged", "expired"]) -> Stored:
    """Take kits off the shelf permanently."""
    return trial.write(
        Action.DISPENSE,
        lambda state, _: supply.retire_kits(state, [_own_kit(trial, state, code) for code in codes], condition),
    )


def count_kits(trial: TrialContext, site: str, codes: Sequence[str]) -> Stored:
    """Record all the kits that are on a site's shelf. Any other is taken as missing."""
    action = Action.DISPENSE
    return trial.write(action, lambda state, _: supply.count_kits(state, trial.site(state, action, site), codes))


def replace_kit(
    trial: TrialContext, participant: str, reason: str, *, kit: str | None = None, despite_withdrawal: bool = False
) -> Replacement:
    """Give another kit of the same arm. Site staff may ask, and learn only its code.

    `participant` is an id, or else the code of a kit that they were given. A pharmacist names a `kit` to record
    one that has been given already.
    """
    action = Action.DISPENSE if kit else Action.REPLACE_KIT
    trial.require(action)

    def command(state: TrialState, now: datetime) -> Iterator[TrialFact]:
        found = _first_match(trial, state, action, participant)
        if kit:
            return supply.record_replacement(state, found, kit, reason)
        blinded = not trial.may(Action.DISPENSE, found.site)
        return supply.replace_kit(state, found, reason, now=now, blinded=blinded, despite_withdrawal=despite_withdrawal)

    try:
        stored, state = trial.log.write(trial.caller, action, command)
    except Conflict as refusal:
        if refusal.code == "no_kit":
            _tell_the_pharmacist(trial, participant)
        raise
    found = _first_match(trial, state, action, participant)
    current = given = found.replacement_kit
    if seq := earlier_seq(trial.caller, state):  # a repeat gets the kit of its first answer, even if replaced since
        first = decode(trial.log.record(seq)[1]).data
        given = first.kit if isinstance(first, KitReplaced) else None
    return Replacement(
        found.id, given, stored.receipt, kit_superseded(current) if current and current != given else None
    )


def _first_match(trial: TrialContext, state: TrialState, action: Action, given: str) -> Participant:
    return next(iter(trial.matches(state, action, given).values()))


def _tell_the_pharmacist(trial: TrialContext, participant: str) -> None:
    """Alert the pharmacist to a replacement that was refused to site staff, who cannot see the stock."""
    with trial.log.current() as state:
        site = _first_match(trial, state, Action.REPLACE_KIT, participant).site
    if not trial.may(Action.DISPENSE, site):
        message = "Site staff were refused a replacement kit for lack of stock. You may give one from the reserve."
        with suppress(Unavailable), trial.log.ledger.writing("alerts") as transaction:
            alert = Alert("low-stock", "pharmacists", message, trial.id, site)
            enqueue(transaction.connection, [alert], trial.log.clock())


def _log_look_up(trial: TrialContext, participant: str) -> str | None:
    """Log the look-up. If the database cannot take it, keep it in the home folder and return a warning."""
    try:
        trial.log_read("arm", participant)
    except Unavailable as refusal:
        caller = trial.caller
        if not trial.log.late_look_ups.save(LateLookUp(participant, trial.log.clock(), caller.name, caller.interface)):
            advice = (
                "No arm is shown unless the look-up can be recorded. In an emergency, the site's doctor can unblind."
            )
            raise Unavailable(f"{refusal.message} {advice}", code=refusal.code) from None
        return LOGGED_LATER
    return None


def _shelf(
    state: TrialState, now: datetime, site: str, arm: str, gone: Counter[tuple[str, str, bool]], *, is_low: bool
) -> Shelf:
    usable = set(supply.usable_kits(state, now, site, arm))
    kits = filter(None, map(state.stock.find, state.stock.shelf(site, arm)))
    return Shelf(
        site=site,
        arm=arm,
        codes=sorted(usable),
        low=is_low,
        dispensed=gone[site, arm, True],
        retired=gone[site, arm, False],
        kits=[StockedKit(kit.code, kit.lot, kit.expiry, kit.code in usable) for kit in kits],
        expiring=stock.expiring_kits(state, now, site, arm),
        uncounted=site in state.stock.uncounted,
    )


def _own_kit(trial: TrialContext, state: TrialState, code: str) -> Kit:
    kit = state.stock.find(code)
    if kit is None or not trial.may(Action.DISPENSE, kit.site):
        raise NotFound(f"There is no kit {code!r:.70} here.", code="unknown_kit", field="codes")
    return kit
