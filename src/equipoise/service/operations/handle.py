"""A trial in the hands of one caller."""

from collections.abc import Callable
from pathlib import Path

from equipoise.audit.reads import UnblindedRead
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.access_log import log_read
from equipoise.service.store.key_file import KeyFile
from equipoise.service.store.pending_write import Command, Stored
from equipoise.service.store.trial_log import TrialLog
from equipoise.trial.state.roster import Participant, unknown_participant
from equipoise.trial.state.trial_state import TrialState


class Handle:
    def __init__(self, log: TrialLog, caller: Caller, keys: KeyFile, checkpoints: Path) -> None:
        self.id, self.caller = log.trial, caller
        self._log, self._keys, self._checkpoints = log, keys, checkpoints

    def may(self, action: Action, site: str | None = None) -> bool:
        return self.caller.may(action, self.id, site)

    def _require(self, action: Action, site: str | None = None) -> None:
        self.caller.require(action, self.id, site)

    def _write(self, action: Action, command: Command, site: str | None = None) -> Stored:
        self._require(action, site)
        return self._log.write(self.caller, action, command)[0]

    def _at_own_sites(self, action: Action) -> Callable[[str], bool]:
        self._require(action)
        sites = self.caller.sites(action, self.id)
        return lambda site: sites is None or site.casefold() in sites

    def _participant(self, state: TrialState, action: Action, given: str) -> Participant:
        """Someone at another site is as unknown as someone who does not exist."""
        found = state.roster.find(given)
        if found and not self.may(action, found.site):
            raise unknown_participant(given)
        return state.roster.known(given)

    def _log_read(self, what: str, participant: str | None = None) -> None:
        log_read(self._log.ledger, self.id, self.caller, self._log.clock(), UnblindedRead(what, participant))
