"""Reading a trial unblinded. Each read is logged before its answer leaves."""

from datetime import datetime

from msgspec import structs

from equipoise.audit.bundle import examine
from equipoise.audit.log import Log
from equipoise.audit.reads import access_stream
from equipoise.audit.replay import Replay, replay
from equipoise.audit.seals import Anchors, read_checkpoint
from equipoise.audit.verify import Audit
from equipoise.design import Design
from equipoise.errors import NotFound
from equipoise.service.operations.handle import Handle
from equipoise.service.permissions import Action
from equipoise.trial import events as ev
from equipoise.trial.state.projection import Projection
from equipoise.trial.views.status import Status, status


class Unblinded(Handle):
    def design(self) -> Design:
        """As amended. It names the arms, so blinded roles get `overview` instead."""
        self._require(Action.READ_UNBLINDED)
        with self._log.current() as state:
            return state.design

    def status(self, as_of: int | None = None, what_if: Design | None = None, *, curves: bool = False) -> Status:
        """Now, or just after the event `as_of`. `what_if` tries another design and changes nothing.

        `curves` adds the target's posterior densities, for a plot.
        """
        self._require(Action.READ_UNBLINDED)
        if as_of is None:
            with self._log.current(), self._log.cached() as projection:
                found = _status(projection, self._log.clock(), what_if, curves)
        else:
            found = _status(self._log.past.at(self._existing(as_of)), None, what_if, curves)
        self._log_read("what-if status" if what_if else "status")
        return found

    def replay(self, participant: str) -> Replay:
        """Explain and verify one decision, from the stored events up to it and nothing else."""
        self._require(Action.READ_UNBLINDED)
        with self._log.current() as state:
            found = state.roster.known(participant)
        fact = ev.decode(self._log.record(found.seq)[1]).data
        look = fact.draw.look if isinstance(fact, ev.ParticipantRandomized) and fact.draw else None
        self._log_read("replay", found.id)
        before = self._log.past.at(min(max(look or found.seq, 1), found.seq) - 1)
        return replay(before, self._log.ledger.read(self._log.stream, before.head.seq, found.seq), found.seq, look)

    def audit(self, anchors: Anchors | None = None) -> Audit:
        """From a cold start, against the home's checkpoints and any `anchors` that the inspector brings."""
        return examine(self.open_log("audit"), anchors).audit

    def open_log(self, purpose: str, as_of: int | None = None) -> Log:
        """The events up to the present head or `as_of`, for a report, an export or an analysis."""
        self._require(Action.READ_UNBLINDED)
        ledger, stream = self._log.ledger, self._log.stream
        # Checkpoints first: one that is signed meanwhile would cover more than was read.
        checkpoints = [read_checkpoint(path) for path in sorted(self._checkpoints.glob("*.json"))]
        length = ledger.head(stream).seq if as_of is None else self._existing(as_of)
        self._log_read(purpose)
        return Log(
            self.id,
            length,
            lambda: ledger.read(stream, upto=length),
            ledger.upload,
            [checkpoint for checkpoint in checkpoints if as_of is None or checkpoint.length <= as_of],
            lambda: ledger.read(access_stream(self.id)),
        )

    def _existing(self, seq: int) -> int:
        length = self._log.ledger.head(self._log.stream).seq
        if not 1 <= seq <= length:
            raise NotFound(f"There is no event {seq}: the log has {length:,}.")
        return seq


def _status(projection: Projection | None, now: datetime | None, what_if: Design | None, curves: bool) -> Status:
    """A damaged log's figures never pass for sound ones, even before a write has halted the trial."""
    if projection is None or (state := projection.state) is None:
        raise NotFound("The trial's first event is damaged. Run `equipoise audit`.")
    found = status(state, now or state.last_event_at, what_if, curves=curves)
    if damaged := projection.unacknowledged:
        return structs.replace(found, halted=f"The log is damaged at event {damaged[0].seq}. Run `equipoise audit`.")
    return found
