"""Which kits may be given, and the commands that list, retire, count and replace them."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from equipoise.allocation.draw import ticket
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import known_site, refuse_rows, require_distinct, require_unlocked
from equipoise.trial.names import Names
from equipoise.trial.requests import KitRow, Rows
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.stock import UNACCOUNTED
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of

KITS_PER_EVENT = 1000

RESERVE = 1
"""Kits of each open arm that no draw takes. If an arm ran out, the kits left would reveal the last arm drawn."""

AHEAD_OF_UTC = timedelta(hours=14)
"""Expiry goes by the date in the world's earliest time zone, so that it is safe at every site."""


def needed_until(state: TrialState, now: datetime) -> date:
    """The last day on which a kit that is given now must still be good."""
    return (now.astimezone(UTC) + AHEAD_OF_UTC + timedelta(days=state.design.kit_days or 0)).date()


def usable_kits(state: TrialState, now: datetime, site: str, arm: str) -> list[str]:
    """The sorted codes of the kits that could be given now, the reserve included."""
    return _usable_until(state, needed_until(state, now), site, arm)


def _usable_until(state: TrialState, until: date, site: str, arm: str) -> list[str]:
    if not state.guards.safe_kits:
        return state.stock.shelf(site, arm)
    return [] if site in state.stock.uncounted else state.stock.usable(site, arm, until)


def shortage(state: TrialState, now: datetime, site: str) -> str | None:
    """Why the site cannot be given a kit now, if it cannot. The answer is the same for every participant."""
    if site in state.stock.uncounted:
        return f"The kits at {site} are in doubt until its pharmacist has counted them."
    reserve = RESERVE if state.guards.safe_kits else 0
    until = needed_until(state, now)
    for arm in state.looks.offered:
        if len(_usable_until(state, until, site, state.design.arms[arm])) <= reserve:
            return f"Site {site} lacks a kit for an open arm, beyond the reserve of {reserve} and those near expiry."
    return None


def drawn_kit(state: TrialState, now: datetime, site: str, arm: str, link: bytes) -> str:
    """The kit that a draw gives. The link picks it at random, since using codes in order would reveal the arms."""
    codes = usable_kits(state, now, site, arm)
    return codes[ticket(link, b"kit") % len(codes)]


def given_kit(state: TrialState, given: str | None, site: str, arm: str) -> str:
    """The listed code of a kit that was given by hand. It has been given, so the reserve and expiry do not apply."""
    stock = state.stock
    kit = stock.find(given) if given else None
    if kit and (kit.site, kit.arm) == (site, arm):
        in_stock = stock.gone.get(kit.code) in (None, *UNACCOUNTED)
        if in_stock and not (state.guards.safe_kits and stock.holder(kit.code)):
            return kit.code
    raise Refused(
        "The code of the kit that was given is needed, and it must be in stock for that site and arm.",
        code="unknown_kit" if given else "required",
        field="kit",
    )


def alike_codes(state: TrialState, code: str) -> list[str]:
    """The other codes, listed or given out, that could be taken for this one."""
    listed, held = state.stock.kits.alike(code), state.stock.holders.alike(code)
    if not (listed or held):
        return []
    codes = [kit.code for kit in listed] + [other for other, _ in held]
    return [other for other in codes if folded(other) != folded(code)]


def planned_kits(state: TrialState, rows: Rows[KitRow]) -> list[ev.KitsAdded | ev.KitsRelisted]:
    """What importing the rows would store. Refuses them all if any is bad.

    A kit that is listed already can gain a lot or an expiry, and can otherwise change only if its list was damaged.
    """
    _require_kits(state)
    problems = list(rows.problems)
    planned = Names[ev.Kit]()
    for row in rows.rows:
        try:
            _plan(state, _checked(state, row), planned)
        except Refused as refusal:
            problems.append((row.line, refusal.message))
    refuse_rows(problems)
    if planned:
        require_unlocked(state)
    new = [kit for name, kit in planned.items() if name not in state.stock.kits]
    again = [kit for name, kit in planned.items() if name in state.stock.kits]
    return [*map(ev.KitsAdded, _in_parts(new)), *map(ev.KitsRelisted, _in_parts(again))]


def retire_kits(
    state: TrialState, kits: Sequence[ev.Kit], condition: Literal["damaged", "expired"]
) -> Iterator[ev.TrialFact]:
    if condition not in ("damaged", "expired") or not kits:
        field = "condition" if kits else "codes"
        raise Refused("Name at least one kit, and its condition: damaged or expired.", code="required", field=field)
    for kit in kits:
        if state.stock.gone.get(kit.code) == "dispensed":
            message = f"Kit {kit.code!r} was dispensed. Replace the participant's kit instead."
            raise Conflict(message, code="in_use", field="codes")
    if codes := sorted({kit.code for kit in kits if kit.code not in state.stock.gone}):
        yield ev.KitsRetired(codes, condition)


def count_kits(state: TrialState, site: str, codes: Sequence[str]) -> Iterator[ev.TrialFact]:
    """Record a count. `codes` are all the kits that the pharmacist finds on the shelf, so any other is missing."""
    _require_kits(state)
    site, stock = known_site(state, site), state.stock
    present = set()
    for code in codes:
        kit = stock.find(code)
        if kit is None or kit.site != site:
            message = f"No kit {code!r:.70} is listed at {site}. If the code is right, import its list first."
            raise NotFound(message, code="unknown_kit", field="codes")
        if stock.gone.get(kit.code) == "dispensed":
            message = f"Kit {kit.code!r} was dispensed. Take it off the shelf, and leave it out of the count."
            raise Conflict(message, code="in_use", field="codes")
        present.add(kit.code)
    missing = sorted(code for arm in state.design.arms for code in stock.shelf(site, arm) if code not in present)
    found = sorted(code for code in present if stock.gone.get(code) == "missing")
    if missing or found or site in stock.uncounted:
        require_unlocked(state)
        yield ev.KitsCounted(site, missing, found)


def replacement_choices(
    state: TrialState, now: datetime, participant: Participant, *, blinded: bool = False
) -> list[str]:
    """The kits that could replace the participant's.

    A blinded caller is refused whenever a draw at the site would be, so that a refusal says nothing of an open arm.
    A pharmacist may use the reserve. A closed arm keeps none, so anyone may be given its last kit.
    """
    _require_kits(state)
    require_unlocked(state)
    site = participant.site
    if state.guards.safe_kits:
        if not participant.counts:
            message = f"{participant.id!r} is a duplicate. The person's kit belongs to their first assignment."
            raise Conflict(message, code="duplicate", field="participant")
        if state.halts:
            raise Conflict("No kit can be given while the trial is halted. Contact its statistician.", code="halted")
        if state.is_doubtful(participant.seq):
            message = "The record of this assignment is damaged. The pharmacist must confirm the arm, and name a kit."
            raise Conflict(message, code="doubtful_arm")
    codes = usable_kits(state, now, site, state.design.arms[participant.arm])
    if blinded and (shortage(state, now, site) or not codes):
        raise Conflict("No replacement kit can be given now. Contact the site's pharmacist.", code="no_kit")
    if not codes:
        lack = "until its kits have been counted" if site in state.stock.uncounted else "of this participant's arm"
        raise Conflict(f"No replacement can be given: {site} has no usable kit {lack}.", code="no_kit")
    return codes


def replace_kit(
    state: TrialState,
    participant: Participant,
    reason: str,
    *,
    now: datetime,
    blinded: bool,
    despite_withdrawal: bool = False,
) -> Iterator[ev.TrialFact]:
    reason = clean_reason(reason)
    if "withdrawn" in participant.flags and not despite_withdrawal:
        raise Conflict(
            f"{participant.id!r} has withdrawn. Confirm that they are to have another kit all the same.",
            code="withdrawn",
            field="despite_withdrawal",
        )
    codes = replacement_choices(state, now, participant, blinded=blinded)
    yield ev.KitReplaced(participant.id, secrets.choice(codes), reason)


def record_replacement(state: TrialState, participant: Participant, kit: str, reason: str) -> Iterator[ev.TrialFact]:
    """A replacement that was given by hand, or whose event a restore lost. Allowed during a halt."""
    _require_kits(state)
    reason, listed = clean_reason(reason), state.stock.find(kit)
    if listed and listed.code == participant.replacement_kit:
        return
    require_unlocked(state)
    code = given_kit(state, kit, participant.site, state.design.arms[participant.arm])
    yield ev.KitReplaced(participant.id, code, reason, by_hand=True)


def _checked(state: TrialState, row: KitRow) -> ev.Kit:
    return ev.Kit(
        code=clean_name("kit code", row.code),
        arm=one_of("arm", row.arm, state.design.arms),
        site=known_site(state, row.site),
        lot=clean_name("lot", row.lot) if row.lot else None,
        expiry=row.expiry,
    )


def _plan(state: TrialState, kit: ev.Kit, planned: Names[ev.Kit]) -> None:
    name = folded(kit.code)
    listed = state.stock.kits.get(name)
    if name in planned:
        planned[name] = _completed(planned[name], kit)
    elif listed and state.stock.gone.get(listed.code) == "doubtful":
        planned.add(name, replace(kit, code=listed.code))
    elif listed:
        if (completed := _completed(listed, kit)) != listed:
            planned.add(name, completed)
    else:
        alike = alike_codes(state, kit.code) + [other.code for other in planned.alike(kit.code)]
        require_distinct(state, "kit code", kit.code, alike, "code")
        holder = state.holder_of(kit.code) if state.guards.safe_kits else None
        if holder and (holder.site, state.design.arms[holder.arm]) != (kit.site, kit.arm):
            raise Refused(f"The imported history gave kit {kit.code!r} to someone of another arm or site.")
        planned.add(name, kit)


def _completed(listed: ev.Kit, again: ev.Kit) -> ev.Kit:
    """The listed kit, with any lot or expiry that it lacked."""
    if (listed.arm, listed.site) != (again.arm, again.site):
        raise Refused(f"Kit {again.code!r} is already listed, with another arm or site.")
    kit = replace(listed, lot=listed.lot or again.lot, expiry=listed.expiry or again.expiry)
    if again.lot not in (None, kit.lot) or again.expiry not in (None, kit.expiry):
        raise Refused(f"Kit {again.code!r} is already listed, with another lot or expiry.")
    return kit


def _in_parts(kits: list[ev.Kit]) -> list[list[ev.Kit]]:
    return [kits[start : start + KITS_PER_EVENT] for start in range(0, len(kits), KITS_PER_EVENT)]


def _require_kits(state: TrialState) -> None:
    if state.design.masking != "kit":
        raise Conflict('This trial has no kits: its masking is not "kit".', code="no_kits")
