"""What every operation on a trial works with: the trial's log, the caller, and the home's key and checkpoints."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from equipoise.audit.reads import UnblindedRead, access_stream
from equipoise.errors import Conflict, NotFound
from equipoise.ledger.envelope import encode, new_event
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.assignment_search import MatchedBy
from equipoise.service.store.key_file import KeyFile
from equipoise.service.store.pending_write import Command, Stored, idempotency
from equipoise.service.store.trial_log import TrialLog
from equipoise.trial.commands.guards import known_site
from equipoise.trial.commands.running import Step
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState


class TrialRevision(NamedTuple):
    """How a trial stood when someone previewed a step, so that the step can be refused if the trial has changed.

    `steering` covers the phase, halts, amendments and verdicts. `data` covers the participants and outcomes. Both
    are only ever compared, and hold nothing unblinded for a blinded caller.
    """

    steering: object
    data: object

    @classmethod
    def of(cls, state: TrialState, unblinded: bool) -> "TrialRevision":
        results = [len(state.looks.designs), *(verdict.fate for verdict in state.looks.verdicts)] if unblinded else None
        data = (state.enrolled, state.outcomes_changed) if unblinded else None
        return cls((state.phase, state.pause, list(state.halts), results), data)


@dataclass(frozen=True)
class TrialContext:
    log: TrialLog
    caller: Caller
    keys: KeyFile
    checkpoints: Path
    expected: TrialRevision | None = None

    @property
    def id(self) -> str:
        return self.log.trial

    def may(self, action: Action, site: str | None = None) -> bool:
        """Whether the caller may do this at the given site, or else at any site."""
        return self.caller.may(action, self.id, site)

    def require(self, action: Action, site: str | None = None) -> None:
        self.caller.require(action, self.id, site)

    def write(self, action: Action, command: Command) -> Stored:
        """Check the caller's roles, then run the command and store its events."""
        self.require(action)

        def unless_changed(state: TrialState, now: datetime) -> Iterable[Step]:
            if self.expected:
                found = TrialRevision.of(state, self.may(Action.READ_UNBLINDED))
                new_data = action is Action.CLOSE and found.data != self.expected.data  # only closing takes a look
                if new_data or found.steering != self.expected.steering:
                    raise Conflict("The trial has just changed, so nothing was saved.", code="stale")
            return command(state, now)

        return self.log.write(self.caller, action, unless_changed)[0]

    def revision(self) -> TrialRevision:
        """How the trial stands now, to give to `Trial.expecting`."""
        self.require(Action.SEE_TRIAL)
        with self.log.current() as state:
            return TrialRevision.of(state, self.may(Action.READ_UNBLINDED))

    def at_own_sites(self, action: Action) -> Callable[[str], bool]:
        """Check the caller's roles, and return a test of whether they may do this at a site."""
        self.require(action)
        return lambda site: self.may(action, site)

    def site(self, state: TrialState, action: Action, given: str) -> str:
        """The site that a typed name means, if the caller may do this there."""
        self.require(action, state.sites.find(given) or given)
        return known_site(state, given)

    def participant(self, state: TrialState, action: Action, given: str, field: str = "participant") -> Participant:
        """Find a participant by id. One at another site gets the same refusal as one who does not exist."""
        return state.roster.known(given, field, lambda site: self.may(action, site))

    def matches(self, state: TrialState, action: Action, given: str) -> dict[MatchedBy, Participant]:
        """The participants at the caller's sites who have this id, number or kit, in that order.

        Each is listed once. If there is none, the id is refused as unknown.
        """
        named: dict[MatchedBy, Participant | None] = {
            "id": state.roster.find(given),
            "number": state.by_number.find(given),
            "kit": state.holder_of(given),
        }
        found: dict[MatchedBy, Participant] = {}
        for by, participant in named.items():
            if participant and self.may(action, participant.site) and participant not in found.values():
                found[by] = participant
        return found or {"id": self.participant(state, action, given)}

    def existing_seq(self, seq: int) -> int:
        """Return `seq`, or refuse it if the log has no such event."""
        length = self.log.ledger.head(self.log.stream).seq
        if not 1 <= seq <= length:
            raise NotFound(f"There is no event {seq}: the log has {length:,}.", field="as_of")
        return seq

    def log_read(
        self, what: str, participant: str | None = None, *, signed: Action | None = None, reason: str | None = None
    ) -> str:
        """Record an unblinded read in the access log, and return its hash. Call this before returning the data."""
        now = self.log.clock()
        request = idempotency(self.caller, {}) if signed else None
        event = new_event(now, self.caller.actor(signed, now), UnblindedRead(what, participant, reason), request)
        with self.log.ledger.writing(access_stream(self.id)) as transaction:
            return transaction.append(transaction.head, [encode(event)]).hash
