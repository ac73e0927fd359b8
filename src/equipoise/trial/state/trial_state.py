"""All that is known about a trial, rebuilt by applying its events in order."""

from copy import copy
from datetime import datetime
from typing import Any, Literal

from equipoise.allocation.schedule import Method, method_of
from equipoise.design import Design
from equipoise.trial import events as ev
from equipoise.trial.keyring import Commitment
from equipoise.trial.names import Names
from equipoise.trial.state import transitions
from equipoise.trial.state.arms import every_arm
from equipoise.trial.state.balance import Balance
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.looks import Looks
from equipoise.trial.state.roster import Participant, Roster
from equipoise.trial.state.stock import Stock
from equipoise.trial.state.timeline import Timeline
from equipoise.versions import GUARDS, LOG_FORMAT, algorithm_numbered

Phase = Literal["recruiting", "paused", "follow-up", "closed"]


class TrialState:
    """Built from the first event. `apply` raises if an event cannot follow those before it."""

    def __init__(self, first: ev.Event, uploads: Uploads) -> None:
        started = first.data
        if not isinstance(started, ev.TrialStarted):
            raise ValueError("the log does not begin with the start of a trial")
        self.seq = 1
        self.started, self.last_event_at = first, first.at
        self.timeline = Timeline(first.at)
        self.algorithm = algorithm_numbered(started.algorithm)
        self.guards = GUARDS[LOG_FORMAT]
        """The guards that the next event must pass. They are today's, except while an audit is at an older event."""
        self.format: int = first.version
        self.releases = [(1, first.release)]
        """The seq at which each stretch of the log begins, and the release that wrote it. Format 1 names none."""
        self.design = Design.model_validate(started.design)
        self.arms_since = {1: every_arm(self.design)}
        """All of the design's arms, by the seq from which it had them."""
        self.sites = Names[str]()
        transitions.add_sites(self, self.design.sites)
        self.suspended: set[str] = set()
        self.zones: dict[str, str] = {}
        self.redcap: dict[str, Any] | None = None

        self.roster = Roster()
        self.shared_strata: dict[tuple[str, ...], dict[str, str]] = {}
        """One mapping for all the participants who have the same levels, which saves memory."""
        self.enrolled = 0
        """Participants who count: everyone but duplicates."""
        self.filled = False
        """Whether the trial has been full, with no restart or new maximum since."""
        self.drawn = 0
        self.outcomes_changed = 0
        """The seq of the latest event that changed what is known of the outcomes."""
        self.by_number = Names[Participant]()
        self.next_number = 1
        self.stock = Stock()
        self.kit_changes = 0
        """Rises whenever a kit leaves its shelf, so that a restore can tell whether it lost any such event."""

        self.balance = Balance(self.design)
        self.balanced_since = 1
        """The seq at which blocks and minimization last started afresh."""
        self.looks = Looks(self.design, uploads)

        self.pause: ev.Event | None = None
        self.recruitment_ended = False
        self.closed_at: datetime | None = None
        self.halts: dict[ev.HaltCause, ev.TrialHalted] = {}
        self.acknowledged: set[str] = set()
        """Faults that someone signed for when they resumed."""
        self.recoveries: list[ev.TrialRecovered] = []
        self.restored_at = 0, 0
        """The seq of the latest restore's first halt, and how many of the abandoned log's assignments were kept."""

        self.public_key = started.public_key
        self.chain = Commitment(started.salt, started.commitment, started.chain_length)
        self.link = bytes.fromhex(started.commitment)
        self.links_used = 0
        self.requests: dict[tuple[str, str], int] = {}
        """The seq at which each (actor, idempotency key) was used."""

        self.remember_request(first)

    def copy(self) -> "TrialState":
        """Returns a copy, which the caller may advance. The parts that never change in place are shared."""
        twin = copy(self)
        vars(twin).update(
            {name: part.copy() for name, part in vars(self).items() if isinstance(part, dict | set | list)}
        )
        twin.roster, twin.stock, twin.balance = self.roster.copy(), self.stock.copy(), self.balance.copy()
        twins = {participant.seq: participant for participant in twin.roster}
        twin.by_number.update({number: twins[participant.seq] for number, participant in self.by_number.items()})
        twin.timeline = self.timeline.copy()
        twin.looks = self.looks.copy(twins)
        return twin

    @property
    def closed(self) -> bool:
        return self.closed_at is not None

    @property
    def paused(self) -> bool:
        return self.pause is not None

    @property
    def phase(self) -> Phase:
        if self.closed_at:
            return "closed"
        if not self.has_room or self._awaits_restart:
            return "follow-up"
        return "paused" if self.pause else "recruiting"

    @property
    def has_room(self) -> bool:
        """Whether the design and the verdicts allow another participant."""
        return not self.looks.recruitment_over and self.enrolled < self.design.max_participants

    @property
    def can_restart(self) -> bool:
        """Whether recruitment is over, and a statistician's signature would start it again."""
        return not self.closed and self.has_room and self._awaits_restart

    @property
    def _awaits_restart(self) -> bool:
        return self.recruitment_ended or (self.filled and self.guards.firm_sample_size)

    @property
    def method(self) -> Method:
        """How the next draw gets its weights."""
        look = self.looks.look
        return method_of(self.design, self.enrolled, has_probabilities=look is not None and look.has_probabilities)

    @property
    def known_faults(self) -> set[str]:
        """The faults that halt the trial now, and those that someone has signed for."""
        return self.acknowledged.union(*(halt.faults for halt in self.halts.values()))

    @property
    def draws_are_stale(self) -> bool:
        """Whether an external posterior lacks outcomes that the log has."""
        fitted_to = self.looks.upload.data_as_of if self.looks.upload else 0
        return bool(self.design.allocation.posterior) and self.outcomes_changed > fitted_to

    def is_doubtful(self, seq: int) -> bool:
        """Whether a check has ever found fault with this event."""
        return seq in transitions.faulty_seqs(self.known_faults)

    def holder_of(self, code: str) -> Participant | None:
        """The participant who was given this kit, at randomization or as a replacement."""
        holder = self.stock.holder(code)
        return self.roster[holder] if holder else None

    def remember_request(self, event: ev.Event) -> None:
        if event.request:
            self.requests[event.actor.name, event.request.key] = self.seq

    def apply(self, event: ev.Event) -> None:
        self.seq += 1
        self.last_event_at = event.at
        self.timeline.add(self.seq, event.at)
        if event.release != self.releases[-1][1]:
            self.releases.append((self.seq, event.release))
        if event.version > self.format:
            self.format = event.version
        if event.request:
            self.remember_request(event)
        transitions.apply(self, event)
