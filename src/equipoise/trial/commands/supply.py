"""Commands that manage kits."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Literal

from equipoise.allocation.ppb import PPB
from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import known_site, refuse_rows, require_unlocked
from equipoise.trial.requests import KitRow, Rows
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason, folded, one_of

KITS_AN_EVENT = 1000


def planned_kits(state: TrialState, rows: Rows[KitRow]) -> list[ev.KitsAdded]:
    """What importing the rows would store. Refuses them all if any is bad."""
    _require_kits(state)
    problems = list(rows.problems)
    new: dict[str, ev.Kit] = {}
    for row in rows.rows:
        try:
            arm = one_of("arm", row.arm, state.design.arms)
            kit = ev.Kit(clean_name("kit code", row.code), arm, known_site(state, row.site))
            listed = state.stock.find(kit.code) or new.setdefault(folded(kit.code), kit)
            if (listed.arm, listed.site) != (kit.arm, kit.site):
                raise Refused(f"Kit {kit.code!r} is already listed, with another arm or site.")
        except Refused as refusal:
            problems.append((row.line, refusal.message))
    refuse_rows(problems)
    kits = list(new.values())
    if kits:
        require_unlocked(state)
    return [ev.KitsAdded(kits[start : start + KITS_AN_EVENT]) for start in range(0, len(kits), KITS_AN_EVENT)]


def retire_kits(
    state: TrialState, kits: Sequence[ev.Kit], condition: Literal["damaged", "expired"]
) -> Iterator[ev.TrialFact]:
    if condition not in ("damaged", "expired") or not kits:
        raise Refused("Name at least one kit, and its condition: damaged or expired.")
    for kit in kits:
        if state.stock.gone.get(kit.code) == "dispensed":
            raise Conflict(f"Kit {kit.code!r} was dispensed. Replace the participant's kit instead.")
    if codes := sorted({kit.code for kit in kits if kit.code not in state.stock.gone}):
        yield ev.KitsRetired(codes, condition)


def replace_kit(state: TrialState, participant: Participant, reason: str, *, blinded: bool) -> Iterator[ev.TrialFact]:
    """A blinded caller is refused if the site lacks any arm's kit, so that a refusal says nothing of this arm."""
    _require_kits(state)
    require_unlocked(state)
    reason, arms = clean_reason(reason), state.design.arms
    if not all(state.stock.shelf(participant.site, arm) for arm in (arms if blinded else [arms[participant.arm]])):
        raise Conflict("No replacement kit can be given now. Contact the site's pharmacist.")
    kit = state.stock.choose(participant.site, arms[participant.arm], secrets.randbelow(PPB))
    yield ev.KitReplaced(participant.id, kit, reason)


def _require_kits(state: TrialState) -> None:
    if state.design.masking != "kit":
        raise Conflict('This trial has no kits: its masking is not "kit".')
