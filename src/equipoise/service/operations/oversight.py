"""Running a trial: sites, pauses, amendments, verdicts, closing, and recovery."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import file_digest
from pathlib import Path

from equipoise.design import Design, checked_design
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.intake import Reading, read_history
from equipoise.intake.reading import Source
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service import blinded
from equipoise.service.operations.handle import Handle
from equipoise.service.permissions import Action
from equipoise.service.store.checkpoints import take_checkpoint
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import history, looks, recovery, steering
from equipoise.trial.events import TrialFact
from equipoise.trial.requests import HistoryRow, Rows
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_name, clean_reason

Documents = Iterable[str | Path] | Mapping[str, str]
"""Files such as the protocol, or their names with their SHA-256 in hex. Only the hashes are logged."""


class Oversight(Handle):
    def progress(self) -> blinded.Progress:
        self._require(Action.OVERSEE)
        with self._log.current() as state:
            return blinded.progress(state, self._log.clock())

    def add_site(self, site: str) -> Stored:
        return self._write(Action.MANAGE_SITES, lambda state, _: steering.add_site(state, site))

    def suspend_site(self, site: str, reason: str) -> Stored:
        return self._write(
            Action.MANAGE_SITES, lambda state, _: steering.suspend_site(state, site, reason, suspended=True)
        )

    def reinstate_site(self, site: str, reason: str) -> Stored:
        return self._write(
            Action.MANAGE_SITES, lambda state, _: steering.suspend_site(state, site, reason, suspended=False)
        )

    def pause(self, reason: str) -> Stored:
        return self._write(Action.PAUSE, lambda state, _: steering.pause(state, reason))

    def resume(self, reason: str) -> Stored:
        """After a halt this must be signed. After an ordered end of recruitment it is the statistician's to sign."""
        self._require(Action.PAUSE)
        with self._log.current() as state:
            action = _resuming(state)

        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            if _resuming(state) != action:
                raise Conflict("The trial's state has just changed. Look at it again before you resume.")
            return steering.resume(state, reason)

        return self._write(action, command)

    def end_recruitment(self, reason: str) -> Stored:
        """The trial goes into follow-up, where outcomes are still accepted."""
        return self._write(Action.END_RECRUITMENT, lambda state, _: steering.end_recruitment(state, reason))

    def amend(
        self,
        design: Design | None = None,
        *,
        reason: str,
        close_arms: Sequence[str] = (),
        documents: Documents = (),
    ) -> Stored:
        """`design` is the whole design as it is to be. It applies from now on."""
        self._require(Action.AMEND)
        checked, hashes = design and checked_design(design.document()), document_hashes(documents)
        return self._write(Action.AMEND, lambda state, _: steering.amend(state, checked, close_arms, reason, hashes))

    def look(self, reason: str) -> Stored:
        """An unscheduled look. It runs the stopping rules, and later draws use it."""
        return self._write(Action.STEER, lambda state, now: looks.unscheduled_look(state, now, reason))

    def decide(self, verdict: int, *, accept: bool, reason: str) -> Stored:
        return self._write(Action.DECIDE, lambda state, _: steering.decide(state, verdict, reason, accepted=accept))

    def close(self, reason: str | None = None) -> Stored:
        """Takes the final look, locks the data and signs a checkpoint. Outstanding outcomes need a `reason`."""
        stored = self._write(Action.CLOSE, lambda state, now: steering.close(state, now, reason))
        try:
            self.checkpoint()
        except Refused as refusal:
            raise type(refusal)(f"The trial is closed, but has no closing checkpoint yet. {refusal}") from None
        return stored

    def reopen(self, reason: str) -> Stored:
        return self._write(Action.REOPEN, lambda state, _: steering.reopen(state, reason))

    def checkpoint(self) -> Checkpoint:
        """Sign the log's length and head, for someone outside to keep."""
        self._require(Action.EXPORT)
        return take_checkpoint(self._log, self._keys.keyring(), self._checkpoints)

    def enter_manual(
        self,
        participant: str,
        site: str,
        arm: str,
        *,
        randomized_at: datetime,
        reason: str,
        strata: Mapping[str, str] | None = None,
        number: str | None = None,
        kit: str | None = None,
        eligible: Sequence[str] | None = None,
    ) -> Stored:
        """An assignment that was made by hand during an outage. Replay and audit mark it as not drawn here."""
        row = HistoryRow(0, participant, site, arm, strata or {}, {}, randomized_at, number, kit, eligible)
        return self._write(
            Action.ENTER_MANUAL,
            lambda state, now: history.enter_manual(state, now, row, reason),
            clean_name("site", site),
        )

    def recover(
        self,
        abandoned: str,
        reason: str,
        lost: Source | None = None,
        reading: Reading | None = None,
        *,
        incomplete: bool = False,
    ) -> Stored:
        """After a restore. `abandoned` is SEQ:HASH:ASSIGNMENTS, and `lost` a history file of those since."""
        self._require(Action.OPERATE)
        with self._log.current() as state:
            design = state.design
        rows = read_history(lost, design, reading or Reading()) if lost else Rows[HistoryRow]([])
        keyring = self._keys.keyring()
        return self._write(
            Action.OPERATE,
            lambda state, now: recovery.recover(state, now, keyring, abandoned, rows, reason, incomplete=incomplete),
        )

    def rekey(self, reason: str) -> Stored:
        """After the key was lost or exposed: a new signing key, and a new chain of tickets."""
        self._require(Action.OPERATE)
        clean_reason(reason)
        with self._log.current() as state:
            public_key = state.public_key
        if not self._keys.path.exists():
            self._keys.create()
        elif self._keys.keyring().public_key == public_key:  # if not, another trial's rekey made the current key
            self._keys.add_key()
        return self.change_key(reason, new_chain=True)

    def change_key(self, reason: str, *, new_chain: bool = False) -> Stored:
        """Move the trial to the home's current key, with the old key's signature."""
        keyring = self._keys.keyring()

        def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
            return recovery.change_key(state, keyring, reason, new_chain=new_chain)

        return self._write(Action.OPERATE, command)


def document_hashes(documents: Documents) -> dict[str, str]:
    if isinstance(documents, Mapping):
        if any(len(digest) != 64 or set(digest.lower()) - set("0123456789abcdef") for digest in documents.values()):
            raise Refused("A document's hash must be its SHA-256: 64 hex digits.")
        return {clean_reason(name): digest.lower() for name, digest in documents.items()}
    hashes = {}
    for path in map(Path, documents):
        if path.name in hashes:
            raise Refused(f"Two documents are named {path.name}.")
        try:
            with path.open("rb") as file:
                hashes[clean_reason(path.name)] = file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise NotFound(f"Cannot read the document {path}: {error.strerror}.") from None
    return hashes


def _resuming(state: TrialState) -> Action:
    if "integrity" in state.halts:
        return Action.LIFT_HALT
    return Action.RESTART if state.recruitment_ended and not state.paused else Action.PAUSE
