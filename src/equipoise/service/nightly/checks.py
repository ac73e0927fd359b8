"""What the nightly check looks at, and what it does about each thing that it finds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from equipoise.audit.seals import read_checkpoint
from equipoise.errors import CannotRandomize, Conflict, Refused
from equipoise.ledger import signing
from equipoise.ledger.chain import Head, broken_links
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.home import Home
from equipoise.service.nightly.inspection import Inspection, Order, inspect
from equipoise.service.nightly.runs import FAULTS, lost_runs
from equipoise.service.nightly.snapshot import digests, encoded_parts
from equipoise.service.store import system_log
from equipoise.service.store.checkpoints import take_checkpoint
from equipoise.service.store.pending_write import SYSTEM
from equipoise.trial.commands import recovery
from equipoise.trial.commands.looks import due_analysis
from equipoise.trial.events import TrialFact
from equipoise.trial.keyring import Keyring
from equipoise.trial.state.projection import Finding
from equipoise.trial.state.trial_state import TrialState

ODDITY = "balance"
"""An arm was drawn more or less often than its weights would have it. Even that this happened is unblinded."""


class Detail(Struct, frozen=True):
    """One thing that was found, in words that may be unblinded. `kind` is ODDITY, or that of a Notice."""

    trial: str | None
    kind: str
    message: str
    count: int = 1


class Interrupted(Exception):
    """The daemon is shutting down."""


def installation_faults(home: Home) -> list[Detail]:
    found = [Detail(None, "triggers", message) for message in home.ledger.missing_guards()]
    for seq in broken_links(system_log.STREAM, home.ledger.read(system_log.STREAM)):
        found.append(Detail(None, "system-log", f"Event {seq} of the system log does not follow the one before it."))
    if lost_runs(home):
        found.append(Detail(None, "system-log", "The system log has lost its last events."))
    return found


def missing_trials(home: Home) -> list[Detail]:
    """The notes are listed first, since a trial is in the database before it has one."""
    noted = {path.name for path in (home.path / "heads").glob("[!.]*") if path.stat().st_size}
    advice = "Put the right database in place. If the trial is truly gone, move this file out of the home: heads/"
    return [Detail(trial, "missing-trial", advice + trial) for trial in sorted(noted - set(home.trial_ids()))]


class TrialCheck:
    """One trial on one node. Events up to `audited_before` have had their warnings already."""

    def __init__(self, home: Home, trial: str, pulse: Callable[[], None], audited_before: int = 0) -> None:
        self.found: list[Detail] = []
        self.audited = self._audited_before = audited_before
        self._longest: Checkpoint | None = None
        self._home, self._trial, self._pulse = home, trial, pulse

    def run(self, *, audit: bool) -> None:
        """Without `audit`, only what is this node's own: its cache, its note of the head and its key."""
        try:
            self._pulse()
            inspection = self._inspect(audit)
            if audit:
                self._weigh(inspection)
            else:
                self._halt_for([])
            self._check_key()
            self._home.log(self._trial).write(SYSTEM, None, due_analysis)  # for a home that has no daemon
            if audit and not any(detail.kind in FAULTS for detail in self.found):
                self._sign()
        except Interrupted:
            raise
        except Exception as error:  # the other trials must still be checked
            self._note("unchecked", str(error) if isinstance(error, Refused) else repr(error))

    def _note(self, kind: str, message: str, count: int = 1) -> None:
        self.found.append(Detail(self._trial, kind, message, count))

    def _inspect(self, audit: bool) -> Inspection:
        now = self._home.clock()
        checkpoints = self._checkpoints() if audit else []
        self._longest = max(filter(Checkpoint.is_authentic, checkpoints), key=lambda each: each.length, default=None)
        seq, cached = self._cached(now)
        if not (audit or cached):
            return Inspection({})
        order = Order(self._trial, now, seq, audit, checkpoints, self._fingerprints(checkpoints))
        inspection = inspect(self._home.ledger, order, self._pulse)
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
        self._note("cache", why)
        with suppress(Conflict), log.current():  # notes a head that the cache saw and the database has lost
            pass
        log.drop_cache()

    def _checkpoints(self) -> list[Checkpoint]:
        readable = []
        for path in sorted(self._home.checkpoint_folder(self._trial).glob("*.json")):
            try:
                readable.append(read_checkpoint(path))
            except Refused as refusal:
                self._note("checkpoint", str(refusal))
        return readable

    def _fingerprints(self, checkpoints: list[Checkpoint]) -> list[str]:
        """The home's own keys: those that it holds, and any lost ones with which it signed checkpoints."""
        keys = {checkpoint.public_key for checkpoint in checkpoints if checkpoint.is_authentic()}
        with suppress(CannotRandomize):
            keys.update(Keyring([key]).public_key for key in self._home.keys.keyring().keys)
        return [signing.fingerprint(key) for key in keys]

    def _weigh(self, inspection: Inspection) -> None:
        self.audited = inspection.events
        for warning in inspection.warnings:
            if warning.seq > self._audited_before:
                self._note(warning.kind, _worded(warning))
        if inspection.overdue:
            self._note("overdue", f"Participants with an overdue outcome: {inspection.overdue:,}.", inspection.overdue)
        faults = [*inspection.findings, *inspection.access_faults]
        acknowledged: set[str] = set()
        try:
            acknowledged = self._halt_for(faults)
        finally:  # a log may be too damaged to take the halt
            for fault in faults:
                kind = "access-log" if fault.kind == "access" else "integrity"
                self._note("acknowledged" if fault.name in acknowledged else kind, _worded(fault))

    def _halt_for(self, faults: list[Finding]) -> set[str]:
        """Gives the faults that someone has signed for. Any write also finds out about a restore."""
        log, ahead = self._home.log(self._trial), self._longest

        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            if ahead and any(fault.kind == "checkpoint" for fault in faults) and ahead.length > self.audited:
                yield from recovery.halt_for_restore(state, Head(ahead.length, ahead.head), 0)
            # A restored log is bound to contradict the later checkpoints, and its recovery accounts for them.
            unexplained = [f for f in faults if not (f.kind == "checkpoint" and "restore" in state.halts)]
            yield from recovery.halt_for_faults(state, unexplained)

        log.write(SYSTEM, None, command)
        with log.current() as state:
            for halt in state.halts.values():
                self._note("halted", halt.explanation)
            return set(state.acknowledged)

    def _check_key(self) -> None:
        with self._home.log(self._trial).current() as state:
            draws, chain, public_key = state.phase in ("recruiting", "paused"), state.chain, state.public_key
        if not draws:
            return
        try:
            keyring = self._home.keys.keyring()
            keyring.chain(chain)
            if keyring.signing_seed(public_key) is None:
                self._note("key", "The trial has moved to a key that this home lacks. Copy the `key` file here.")
        except CannotRandomize as refusal:
            self._note("key", str(refusal))

    def _sign(self) -> None:
        home = self._home
        try:
            take_checkpoint(home.log(self._trial), home.keys.keyring(), home.checkpoint_folder(self._trial))
        except Refused as refusal:
            self._note("checkpoint", str(refusal))


def _worded(finding: Finding) -> str:
    return f"Event {finding.seq}: {finding.message}"
