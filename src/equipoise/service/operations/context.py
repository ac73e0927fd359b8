"""What every operation on a trial works with: the trial's log, the caller, and the home's key and checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from equipoise.audit.reads import UnblindedRead, access_stream
from equipoise.errors import NotFound
from equipoise.ledger.envelope import Envelope, encode
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.key_file import KeyFile
from equipoise.service.store.pending_write import Command, Stored
from equipoise.service.store.trial_log import TrialLog
from equipoise.trial.state.roster import Participant, unknown_participant
from equipoise.trial.state.trial_state import TrialState


@dataclass(frozen=True)
class TrialContext:
    log: TrialLog
    caller: Caller
    keys: KeyFile
    checkpoints: Path

    @property
    def id(self) -> str:
        return self.log.trial

    def may(self, action: Action, site: str | None = None) -> bool:
        """Whether the caller may do this at the given site, or else at any site."""
        return self.caller.may(action, self.id, site)

    def require(self, action: Action, site: str | None = None) -> None:
        self.caller.require(action, self.id, site)

    def write(self, action: Action, command: Command, site: str | None = None) -> Stored:
        """Check the caller's roles, then run the command and store its events."""
        self.require(action, site)
        return self.log.write(self.caller, action, command)[0]

    def at_own_sites(self, action: Action) -> Callable[[str], bool]:
        """Check the caller's roles, and return a test of whether they may do this at a site."""
        self.require(action)
        return lambda site: self.may(action, site)

    def participant(self, state: TrialState, action: Action, given: str) -> Participant:
        """Find a participant by id. One at another site gets the same refusal as one who does not exist."""
        found = state.roster.find(given)
        if found and not self.may(action, found.site):
            raise unknown_participant(given)
        return state.roster.known(given)

    def existing_seq(self, seq: int) -> int:
        """Return `seq`, or refuse it if the log has no such event."""
        length = self.log.ledger.head(self.log.stream).seq
        if not 1 <= seq <= length:
            raise NotFound(f"There is no event {seq}: the log has {length:,}.", field="as_of")
        return seq

    def log_read(self, what: str, participant: str | None = None) -> None:
        """Record an unblinded read in the access log. Call this before the data are returned."""
        now = self.log.clock()
        event = Envelope(1, now, self.caller.actor(None, now), UnblindedRead(what, participant))
        with self.log.ledger.writing(access_stream(self.id)) as transaction:
            transaction.append(transaction.head, [encode(event)])
