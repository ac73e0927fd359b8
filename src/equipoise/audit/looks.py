"""Re-deriving looks: tallies exactly, probabilities within tolerance, and verdicts from the logged ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from equipoise.allocation.look import Computed, rounded
from equipoise.arrays import Integers
from equipoise.audit.tolerance import BATCH, are_parts, disagreements
from equipoise.models.seam import Fit
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import may_cite
from equipoise.trial.commands.looks import LookRequest, evaluate, look_events, look_request
from equipoise.trial.state.trial_state import TrialState

AddFinding = Callable[[int, str, str], None]
"""Takes a finding's seq, kind and message."""

FIT_ERROR = 0.05
"""How far the logged result of a fit's check may lie from the repeated one, as a share of the error allowed."""


@contextmanager
def reporting_errors(report: AddFinding, seq: int) -> Iterator[None]:
    """Report any exception as a finding at `seq`, since a forged design can break the stages in any way."""
    try:
        yield
    except Exception as error:
        report(seq, "state", f"The event cannot be re-derived under the logged design: {error!r:.200}")


class _Queued(Struct, gc=False):
    seq: int
    look: ev.LookTaken
    request: LookRequest


class LookChecker:
    """Checks looks. Those with the same analysis and groups are queued, and integrated as one batch."""

    def __init__(self, report: AddFinding) -> None:
        self.false_tallies: set[int] = set()
        self._report = report
        self._queue: list[_Queued] = []

    def check(self, state: TrialState, at: datetime, look: ev.LookTaken) -> None:
        seq, looks, as_of = state.seq + 1, state.looks, look.as_of
        scheduled = look.cause in ("allocation", "stopping")
        if scheduled and look.cause != looks.look_due(state, at) and look.cause != looks.look_ready(state, at):
            self._report(seq, "look", f"No {look.cause} look was due.")
        if as_of and not _may_be_prepared(state, at, look.cause, as_of):
            self._report(seq, "look", "The look cites an earlier event or time than its data can have come from.")
            as_of = None
        request = look_request(state, at, look.cause, as_of)
        if request.data.tallies != look.tallies:
            self._report(seq, "tally", "The look's tallies are not those of the outcomes that counted then.")
            self.false_tallies.add(seq)
        if look.failed and not state.guards.true_failures:
            if look != ev.LookTaken(look.cause, look.tallies, look.groups, failed=True, reason=look.reason):
                self._report(seq, "look", "A look that failed cannot have results.")
            return
        alone = look.failed or look.cause == "final" or request.data.records is not None
        if self._queue and (
            alone or len(self._queue) >= BATCH or not _can_share_a_batch(self._queue[0].request, request)
        ):
            self.flush()
        self._queue.append(_Queued(seq, look, request))
        if alone:
            self.flush()

    def flush(self) -> None:
        queue, self._queue = self._queue, []
        if not queue:
            return
        first, requests = queue[0], [queued.request for queued in queue]
        with reporting_errors(self._report, first.seq):
            source = rounded if first.look.failed else _LoggedProbabilities(queue, self._report)
            result = evaluate(requests, source, () if first.look.failed else first.look.fits)
            for queued, due in zip(queue, look_events(requests, result), strict=True):
                if due != queued.look:
                    self._compare(queued.seq, queued.look, due)

    def _compare(self, seq: int, look: ev.LookTaken, due: ev.LookTaken) -> None:
        if (look.groups, look.subgroups) != (due.groups, due.subgroups):
            self._report(seq, "tally", "The look's groups are not those of the participants at the time.")
            self.false_tallies.add(seq)
        if look.failed and not due.failed:
            self._report(seq, "look", "The look is logged as failed, but its probabilities can be worked out.")
            return
        if (look.checks, look.verdicts) != (due.checks, due.verdicts):
            self._report(seq, "verdict", "The logged verdicts are not what the stopping rules give.")
        if (look.probabilities, look.subgroup_probabilities) != (due.probabilities, due.subgroup_probabilities):
            self._report(seq, "probability", "The look does not log the probabilities that the rule calls for.")
        if len(look.fits) != len(due.fits) or not all(map(_same_fit, look.fits, due.fits)):
            self._report(seq, "probability", "The look's fits are not those of its data.")


class _LoggedProbabilities:
    """Compares each logged probability with the one worked out again, and lets the look go on with the logged one."""

    def __init__(self, queue: list[_Queued], report: AddFinding) -> None:
        self._queue, self._report = queue, report
        self._design = queue[0].request.analysis.design
        self._checks = [iter(queued.look.checks) for queued in queue]

    def __call__(self, computed: Computed) -> Integers:
        design, purpose, rows = self._design, computed.purpose, computed.rows.tolist()
        logged = [self._logged(row, computed) for row in rows]
        fresh = rounded(computed).tolist()
        parts = np.array([own if given is None else given for given, own in zip(logged, fresh, strict=True)])
        if isinstance(purpose, str):
            what, tolerance = f"P({purpose})", computed.posterior.tolerance()
        else:
            what = f"The probability of stopping rule {purpose + 1}"
            tolerance = computed.posterior.tolerance(computed.among) + design.stopping[purpose].criterion.accuracy
        for place, message in disagreements(what, parts, computed.probabilities, tolerance).items():
            self._report(self._queue[rows[place]].seq, "probability", message)
        return parts

    def _logged(self, row: int, computed: Computed) -> list[int] | None:
        """The logged probabilities, or None if the look lacks them. That is reported when the events are compared."""
        design, look, purpose = self._design, self._queue[row].look, computed.purpose
        level = None if computed.subgroup is None else design.subgroups[computed.subgroup]
        if isinstance(purpose, str):
            by_kind = look.probabilities if level is None else (look.subgroup_probabilities or {}).get(level)
            parts = by_kind.get(purpose) if by_kind else None
        else:
            check = next(self._checks[row], None)
            parts = check.probabilities if check and (check.rule, check.subgroup) == (purpose + 1, level) else None
        return parts if parts is not None and are_parts(design, parts) else None


def _may_be_prepared(state: TrialState, at: datetime, cause: ev.LookCause, as_of: tuple[int, datetime]) -> bool:
    """Only a slow look is worked out ahead, and a final one must still have seen every event."""
    return state.looks.cache.slow and may_cite(state, at, *as_of) and (cause != "final" or as_of[0] == state.seq)


def _can_share_a_batch(one: LookRequest, other: LookRequest) -> bool:
    return one.analysis is other.analysis and one.data.groups == other.data.groups


def _same_fit(logged: Fit, repeated: Fit) -> bool:
    close = logged.error == repeated.error or abs(logged.error - repeated.error) <= FIT_ERROR
    return close and replace(logged, error=0.0) == replace(repeated, error=0.0)
