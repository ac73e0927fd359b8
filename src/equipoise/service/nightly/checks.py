"""What the nightly check looks at, and what it does about each thing that it finds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from equipoise.audit.streams import SIGN_INS, stream_faults
from equipoise.audit.streams import SYSTEM as SYSTEM_STREAM
from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.ledger import signing
from equipoise.ledger.chain import Head
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.accounts import Accounts
from equipoise.service.connectors import redcap
from equipoise.service.home import Home
from equipoise.service.nightly.inspection import Inspection, InspectionRequest, inspect
from equipoise.service.nightly.notices import FAULTS, Detail
from equipoise.service.nightly.runs import lost_runs
from equipoise.service.nightly.state_digests import digests, encoded_parts
from equipoise.service.stock import sites_short_of_kits
from equipoise.service.store.checkpoints import kept_checkpoints, take_checkpoint
from equipoise.service.store.clock import SystemClock
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.commands import recovery
from equipoise.trial.commands.clock import SKEW
from equipoise.trial.events import TrialFact
from equipoise.trial.keyring import Keyring
from equipoise.trial.state.projection import Finding
from equipoise.trial.state.trial_state import TrialState

LONGEST_GAP = timedelta(days=7)


class Interrupted(Exception):
    """The daemon is shutting down."""


def installation_faults(home: Home) -> list[Detail]:
    found = [Detail(None, "triggers", message) for message in home.ledger.missing_guards()]
    if home.ledger.logs_parameters():
        found.append(Detail(None, "statement-log", "PostgreSQL logs the values of statements."))
    for stream in (SYSTEM_STREAM, SIGN_INS):
        found += (Detail(None, "system-log", fault) for fault in stream_faults(stream, home.ledger.read(stream)))
    if lost_runs(home):
        found.append(Detail(None, "system-log", "The system log has lost its last events."))
    accounts = Accounts(home)
    if doubt := accounts.doubt():
        found.append(Detail(None, "accounts", doubt))
    for account, trial in accounts.mixed_roles():
        found.append(Detail(trial, "mixed-roles", f"{account} has a blinded and an unblinded role."))
    return found


def clock_gap(home: Home, last_run_at: datetime | None) -> list[Detail]:
    """Warn if the last check seems long ago, which is the only sign that the clock was far ahead at start-up.

    A clock that a program supplied is not checked.
    """
    if last_run_at and isinstance(home.clock, SystemClock) and (gap := home.clock() - last_run_at) > LONGEST_GAP:
        return [Detail(None, "clock-gap", f"By this node's clock, the last check was {gap.days:,} days ago.")]
    return []


def missing_trials(home: Home) -> list[Detail]:
    """The trials that heads/ names and the database lacks.

    heads/ is read first, so that a trial which is just starting is not taken for a missing one.
    """
    noted = {path.name for path in (home.path / "heads").glob("[!.]*") if path.stat().st_size}
    advice = "Put the right database in place. If the trial is truly gone, move this file out of the home: heads/"
    return [Detail(trial, "missing-trial", advice + trial) for trial in sorted(noted - set(home.trial_ids()))]


class TrialCheck:
    """The check of one trial on one node. Warnings about events up to `audited_before` are not repeated."""

    def __init__(self, home: Home, trial: str, pulse: Callable[[], None], audited_before: int = 0) -> None:
        self.found: list[Detail] = []
        self.audited = self._audited_before = audited_before
        self._latest_checkpoint: Checkpoint | None = None
        self._home, self._trial, self._pulse = home, trial, pulse

    def run(self, *, audit: bool) -> None:
        """Run the check. Without `audit`, it covers only this node's own cache, files and key."""
        try:
            self._pulse()
            inspection = self._inspect(audit)
            if audit:
                self._act_on(inspection)
            else:
                self._halt_for([])
            self._check_key()
            self._check_clock()
            if audit:
                self._check_stock()
                self._reconcile_with_redcap()
            self._home.log(self._trial).take_due_looks()  # for a home that has no daemon
            if audit and not any(detail.kind in FAULTS for detail in self.found):
                self._sign()
            self._check_late_records()
            self._home.log(self._trial).past.update()
        except Interrupted:
            raise
        except Exception as error:  # the other trials must still be checked
            self._report("unchecked", str(error) if isinstance(error, Refused) else repr(error))

    def _report(self, kind: str, message: str, count: int = 1) -> None:
        self.found.append(Detail(self._trial, kind, message, count))

    def _inspect(self, audit: bool) -> Inspection:
        now = self._home.clock()
        checkpoints = self._checkpoints() if audit else []
        self._latest_checkpoint = max(
            filter(Checkpoint.is_authentic, checkpoints), key=lambda each: each.length, default=None
        )
        seq, cached = self._cached(now)
        if not (audit or cached):
            return Inspection({})
        request = InspectionRequest(self._trial, now, seq, audit, checkpoints, self._fingerprints(checkpoints))
        inspection = inspect(self._home.ledger, request, self._pulse)
        if differing := [name.lstrip("_") for name in cached if cached[name] != inspection.digests.get(name)]:
            self._drop_cache(f"At event {seq} the cache differed from the log in: {', '.join(differing)}.")
        return inspection

    def _cached(self, now: datetime) -> tuple[int | None, dict[str, str]]:
        """The event that the cache has reached, and its digests."""
        try:
            with self._home.log(self._trial).cached() as cache:
                seq, parts = (cache.head.seq, encoded_parts(cache, now)) if cache else (None, {})
        except Refused:
            raise
        except Exception as error:  # a cache that is damaged in any way must not keep the log from its audit
            self._drop_cache(f"The cache could not be read: {error!r}")
            return None, {}
        return seq, digests(parts)

    def _drop_cache(self, why: str) -> None:
        log = self._home.log(self._trial)
        self._report("cache", why)
        with suppress(Conflict), log.current():  # notes a head that the cache saw and the database has lost
            pass
        log.past.clear()
        log.drop_cache()

    def _checkpoints(self) -> list[Checkpoint]:
        readable, refusals = kept_checkpoints(self._home.checkpoint_folder(self._trial))
        for refusal in refusals:
            self._report("checkpoint", refusal)
        return readable

    def _fingerprints(self, checkpoints: list[Checkpoint]) -> list[str]:
        """The home's own keys: those that it holds, and any lost ones with which it signed checkpoints."""
        keys = {checkpoint.public_key for checkpoint in checkpoints if checkpoint.is_authentic()}
        with suppress(CannotRandomize):
            keys.update(Keyring([key]).public_key for key in self._home.keys.keyring().keys)
        return [signing.fingerprint(key) for key in keys]

    def _act_on(self, inspection: Inspection) -> None:
        self.audited = inspection.events
        for warning in inspection.warnings:
            if warning.seq > self._audited_before:
                self._report(warning.kind, _sentence(warning))
        if inspection.overdue:
            self._report(
                "overdue", f"Participants with an overdue outcome: {inspection.overdue:,}.", inspection.overdue
            )
        faults = [*inspection.findings, *inspection.access_faults]
        acknowledged: set[str] = set()
        try:
            acknowledged = self._halt_for(faults)
        finally:  # a log may be too damaged to take the halt
            for fault in faults:
                kind = "access-log" if fault.kind in ("access", "stream") else "integrity"
                self._report("acknowledged" if fault.name in acknowledged else kind, _sentence(fault))

    def _halt_for(self, faults: list[Finding]) -> set[str]:
        """Halt the trial for any new fault, and return the names of those that someone has signed for."""
        log, latest = self._home.log(self._trial), self._latest_checkpoint

        def for_a_restore(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            if latest and any(fault.kind == "checkpoint" for fault in faults) and latest.length > self.audited:
                yield from recovery.halt_for_restore(state, Head(latest.length, latest.head), 0)

        def for_other_faults(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            # A restored log is bound to contradict the later checkpoints, and its recovery accounts for them.
            unexplained = [f for f in faults if not (f.kind in ("checkpoint", "stream") and "restore" in state.halts)]
            return recovery.halt_for_faults(state, unexplained)

        log.write(SYSTEM, None, lambda state, now: [for_a_restore, for_other_faults])
        with log.current() as state:
            for halt in state.halts.values():
                self._report("halted", halt.explanation)
            return set(state.acknowledged)

    def _check_key(self) -> None:
        with self._home.log(self._trial).current() as state:
            can_draw = state.phase in ("recruiting", "paused")
            chain, public_key = state.chain, state.public_key
        if not can_draw:
            return
        try:
            keyring = self._home.keys.keyring()
            keyring.chain(chain)
            if keyring.signing_seed(public_key) is None:
                self._report("key", "The trial has moved to a key that this home lacks. Copy the `key` file here.")
        except CannotRandomize as refusal:
            self._report("key", str(refusal))

    def _check_clock(self) -> None:
        with self._home.log(self._trial).current() as state:
            first = None if state.closed else state.timeline.first_after(self._home.clock() + SKEW)
        if first:
            self._report("misdated", f"Event {first} is dated later than this node's clock.")

    def _check_stock(self) -> None:
        with self._home.log(self._trial).current() as state:
            sites = sites_short_of_kits(state, self._home.clock())
        self.found += (
            Detail(self._trial, "stock", f"{site} needs kits, or must count them.", site=site) for site in sites
        )

    def _reconcile_with_redcap(self) -> None:
        try:
            if problems := redcap.reconcile(self._home, self._trial, self._pulse):
                self._report("redcap", f"Records in REDCap with a problem: {problems:,}.", problems)
        except Refused as refusal:
            self._report("redcap-unread", str(refusal))

    def _check_late_records(self) -> None:
        """Log the late records, and report any that are left: they are damaged, or name an unknown participant."""
        log = self._home.log(self._trial)
        log.log_late_records()
        log.keep_room_for_late_records()
        for path in [*log.late_unblindings.files(), *log.late_look_ups.files()]:
            self._report("unlogged-unblinding", f"{path} is damaged, or its participant is not in the log.")

    def _sign(self) -> None:
        home = self._home
        try:
            take_checkpoint(home.log(self._trial), home.keys.keyring(), home.checkpoint_folder(self._trial))
        except Refused as refusal:
            self._report("checkpoint", str(refusal))


def _sentence(finding: Finding) -> str:
    return f"Event {finding.seq}: {finding.message}"
