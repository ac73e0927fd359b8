"""Commands for after something went wrong: a fault in the log, a restored database, a lost key."""

import re
import secrets
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from equipoise.errors import Conflict, Refused
from equipoise.ledger import signing
from equipoise.ledger.chain import Head
from equipoise.trial import events as ev
from equipoise.trial.commands.history import planned_assignments
from equipoise.trial.keyring import Keyring
from equipoise.trial.requests import HistoryRow, Rows
from equipoise.trial.state.projection import Finding
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, folded

EVENT_LOST = ("sequence", "format", "state")
"""After these faults the log may lack an assignment and the link that it used, just as after a restore."""


def halt_for_faults(state: TrialState, faults: Sequence[Finding], assignments: int = 0) -> Iterator[ev.TrialFact]:
    """Halt for the faults that are not known yet. `assignments` is how many had been made, or 0 if unknown."""
    known = state.known_faults
    new = [fault for fault in faults if fault.name not in known]
    if lost := [fault.name for fault in new if fault.kind in EVENT_LOST]:
        reason = "An event is lost from the log. Run `equipoise audit`, then `equipoise trial recover`."
        halt = state.halts.get("restore") or ev.TrialHalted("restore", reason, assignments=assignments)
        yield replace(halt, faults=[*halt.faults, *lost])
    if changed := [fault.name for fault in new if fault.kind not in EVENT_LOST]:
        reason = "A check found a fault in the log. Run `equipoise audit`, then `equipoise trial resume`."
        halt = state.halts.get("integrity") or ev.TrialHalted("integrity", reason)
        yield replace(halt, faults=[*halt.faults, *changed])


def halt_for_restore(
    state: TrialState, noted: Head, assignments: int, kept: int | None = None, kit_changes: int | None = None
) -> Iterator[ev.TrialFact]:
    current = state.halts.get("restore")
    if current is None or current.noted is None or current.noted[0] < noted.seq:
        reason = (
            "The database lacks events that were committed: it was restored or replaced. Run `equipoise trial recover`."
        )
        faults, most = (current.faults, max(current.assignments, assignments)) if current else ([], assignments)
        yield ev.TrialHalted("restore", reason, faults, (noted.seq, noted.hash), most, kept, kit_changes)


def halt_for_failover(state: TrialState, assignments: int) -> Iterator[ev.TrialFact]:
    if "restore" not in state.halts:
        reason = (
            "The database failed over to a replica, which may lack the latest events. Run `equipoise trial recover`."
        )
        yield ev.TrialHalted("restore", reason, assignments=assignments)


def backup_halt() -> ev.TrialHalted:
    reason = "This database is a backup, so it may lack later assignments. Run `equipoise trial recover`."
    return ev.TrialHalted("restore", reason)


def recover(
    state: TrialState,
    now: datetime,
    keyring: Keyring,
    abandoned: str,
    lost: Rows[HistoryRow],
    reason: str,
    *,
    incomplete: bool,
) -> Iterator[ev.TrialFact]:
    """Enter the lost assignments and lift the halt. The lost events revealed later tickets, so a new chain begins."""
    halt, reason = state.halts.get("restore"), clean_reason(reason)
    if halt is None:
        raise Conflict("The trial is not halted for a restore, so there is nothing to recover.", code="not_halted")
    if keyring.signing_seed(state.public_key) is None:
        raise Conflict(
            "This home's key is not the trial's. Copy the right one in, or run `equipoise trial rekey` first.",
            code="wrong_key",
        )
    head, made = _abandoned_head(abandoned, halt, incomplete=incomplete)
    planned = planned_assignments(state, now, lost, "manual", reason)
    since, kept = state.restored_at
    listed = map(state.roster.by_id.get, {folded(row.participant) for row in lost.rows})
    accounted = kept + sum(known is None or known.seq > since for known in listed)
    unrecovered = max(made - accounted, 0)
    if unrecovered and not incomplete:
        raise Conflict(
            f"The abandoned log had {made:,} assignments, and {unrecovered:,} of them would still be "
            "lacking. Those participants could be randomized twice. Add them to the file of lost assignments, "
            "or go on with --incomplete.",
            code="incomplete",
            field="lost",
        )
    entered = sum(isinstance(fact, ev.ParticipantRandomized) for fact in planned)
    recovered = ev.TrialRecovered(
        abandoned=head,
        assignments=accounted + unrecovered,
        unrecovered=unrecovered,
        reason=reason,
        series=_new_series(state) if state.design.masking == "pharmacist" else None,
        count_kits=kits_in_doubt(state, head, unrecovered, entered),
    )
    yield from [*planned, recovered, _new_chain(state, keyring, "restore")]


def kits_in_doubt(state: TrialState, abandoned: tuple[int, str], unrecovered: int, entering: int = 0) -> bool:
    """Whether the lost events may have taken a kit that this log, with `entering` more assignments, has in stock."""
    halt = state.halts["restore"]
    if state.design.masking != "kit" or not state.guards.safe_kits:
        return False
    if unrecovered or halt.faults:
        return True
    if halt.noted is None:  # a backup or a replica, which lost nothing if it holds the abandoned head
        return not 0 < abandoned[0] < state.restored_at[0]
    return abandoned != halt.noted or halt.kit_changes is None or state.kit_changes + entering < halt.kit_changes


def change_key(state: TrialState, keyring: Keyring, reason: str, *, new_chain: bool) -> Iterator[ev.TrialFact]:
    """Move the trial to the current key. The old key signs the change, unless it is lost."""
    reason, public_key = clean_reason(reason), keyring.public_key
    old_seed = keyring.signing_seed(state.public_key)
    if public_key == state.public_key or not (old_seed or new_chain):
        return
    message = ev.endorsed_message(state.chain.commitment, state.seq + 1, public_key)
    yield ev.KeyChanged(public_key, reason, signing.sign(old_seed, message) if old_seed else None)
    if new_chain:
        yield _new_chain(state, keyring, "rekey")


def _new_series(state: TrialState) -> str:
    """A series for randomization numbers. It is random, since a restore can lose earlier ones and a clock can be wrong.

    Two series are the same once in 729 million times. No group begins with a zero, which people would drop.
    """
    used = {recovery.series for recovery in state.recoveries}
    while (series := "-".join(str(100 + secrets.randbelow(900)) for _ in range(3))) in used:
        pass
    return series


def _new_chain(state: TrialState, keyring: Keyring, cause: Literal["rekey", "restore"]) -> ev.ChainStarted:
    chain = keyring.new_chain(state.design.max_participants)
    return ev.ChainStarted(cause, chain.salt, chain.commitment, chain.chain_length)


def _abandoned_head(given: str, halt: ev.TrialHalted, *, incomplete: bool) -> tuple[tuple[int, str], int]:
    """The head, and how many assignments it is known to have had."""
    found = re.fullmatch(r"([0-9]{1,12}):([0-9a-f]{64})(?::([0-9]{1,12}))?", given.strip().lower())
    head = (int(found[1]), found[2]) if found else (0, "")
    if not found and given != "unknown":
        raise Refused(
            "Name the abandoned head as SEQ:HASH:ASSIGNMENTS, or as `unknown` if no record of it is left.",
            code="bad_head",
            field="abandoned",
        )
    if halt.noted and head != halt.noted and head[0] <= halt.noted[0]:
        raise Conflict(
            "That is not the latest head that is known. "
            f"The abandoned head is {halt.noted[0]}:{halt.noted[1]}:{halt.assignments}. "
            "Give that one, or another node's if it is later still.",
            code="earlier_head",
            field="abandoned",
        )
    if found and not found[3] and head != halt.noted and not incomplete:
        raise Refused(
            "This home has not noted that head, so add its number of assignments, as SEQ:HASH:ASSIGNMENTS. "
            "If nobody knows it, go on with --incomplete.",
            code="count_needed",
            field="abandoned",
        )
    return head, max(halt.assignments, int(found[3] or 0) if found else 0)
