"""Re-deriving looks: tallies exactly, probabilities within tolerance, and verdicts from the logged ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.ppb import Integers, Mask, to_ppb
from equipoise.allocation.stopping import judge
from equipoise.audit.tolerance import (
    BATCH,
    are_parts,
    are_probabilities,
    contrast,
    disagreeing,
    false_probabilities,
)
from equipoise.design import Design
from equipoise.stats import JointDraws
from equipoise.trial import events as ev
from equipoise.trial.commands.looks import bounds_at, gives_probabilities, logged_groups, logged_verdict
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.snapshot import evidence_of
from equipoise.trial.state.tallies import TallySnapshot
from equipoise.trial.state.trial_state import TrialState

Report = Callable[[int, str, str], None]
"""Takes a finding's seq, kind and message."""


@contextmanager
def surviving(report: Report, seq: int) -> Iterator[None]:
    """A forged design can break the stages in any way. That is a finding, at the first event that it spoils."""
    try:
        yield
    except Exception as error:
        report(seq, "state", f"The event cannot be re-derived under the logged design: {error!r:.200}")


class _Queued(Struct, gc=False):
    seq: int
    look: ev.LookTaken
    tallies: TallySnapshot
    open: ArmSet
    bounds: Integers | None
    gives_probabilities: bool


class LookChecker:
    """Looks that share a design, groups and draws wait here, to be integrated as one batch."""

    def __init__(self, report: Report) -> None:
        self.false_tallies: set[int] = set()
        self._report = report
        self._queue: list[_Queued] = []
        self._shared: tuple[Design, list[ArmSet], JointDraws | None] | None = None

    def check(self, state: TrialState, at: datetime, look: ev.LookTaken) -> None:
        seq, design, groups, draws = state.seq + 1, state.design, state.tallies.groups, state.draws()
        if look.cause in ("allocation", "stopping") and not _was_due(state, at, look.cause):
            self._report(seq, "look", f"No {look.cause} look was due.")
        tallies = state.tallies_at(at, final=look.cause == "final")
        if tallies != look.tallies or look.groups != logged_groups(design, groups):
            self._report(seq, "tally", "The look's tallies are not those of the outcomes that counted then.")
            self.false_tallies.add(seq)
        else:
            tallies = look.tallies
        if look.failed:
            return
        shared = self._shared
        if len(self._queue) >= BATCH or not (
            shared and shared[0] is design and shared[1] == groups and shared[2] is draws
        ):
            self.flush()
            self._shared = design, groups, draws
        bounds = bounds_at(state, at, look.cause) if design.stopping else None
        self._queue.append(_Queued(seq, look, tallies, state.course.open, bounds, gives_probabilities(state)))

    def flush(self) -> None:
        queue, self._queue = self._queue, []
        if queue and self._shared:
            with surviving(self._report, queue[0].seq):
                self._check_batch(queue, *self._shared)

    def _check_batch(
        self, queue: list[_Queued], design: Design, groups: list[ArmSet], draws: JointDraws | None
    ) -> None:
        evidence = evidence_of(design, groups, [queued.tallies for queued in queue], draws)
        open_arms = self._check_verdicts(evidence, queue)
        rows, logged = [], []
        for row, (queued, arms) in enumerate(zip(queue, open_arms.sum(-1).tolist(), strict=True)):
            given = queued.look.probabilities
            expected = queued.gives_probabilities and arms > 1
            if expected and given and are_probabilities(design, given):
                rows.append(row)
                logged.append(given)
            elif expected or given is not None:
                self._report(
                    queued.seq,
                    "probability",
                    "The look does not log the probabilities that the rule calls for.",
                )
        if rows:
            for index, message in false_probabilities(evidence.rows(np.array(rows)), logged, open_arms[rows]).items():
                self._report(queue[rows[index]].seq, "probability", message)

    def _check_verdicts(self, evidence: Evidence, queue: list[_Queued]) -> Mask:
        """Gives the arms that are open after each look."""
        design = evidence.design
        open_arms = to_mask(design, [queued.open for queued in queue])
        unasked = [queued.look.checks[::-1] for queued in queue]
        verdicts: list[list[ev.Verdict]] = [[] for _ in queue]

        def ask(index: int, rows: Integers, arms: Mask) -> Integers:
            rule, some = design.stopping[index], evidence.rows(rows)
            found = some.answer(rule, arms)
            parts = to_ppb(found)
            for position, row in enumerate(rows.tolist()):
                check = unasked[row].pop() if unasked[row] else None
                if check and check.rule == index + 1 and are_parts(design, check.probabilities):
                    parts[position] = check.probabilities
                else:
                    self._report(queue[row].seq, "verdict", f"Stopping rule {index + 1} was due, and is not logged.")
            wrong = disagreeing(parts, found, some.posterior(design.target_of(rule), arms))
            for position in np.flatnonzero(wrong).tolist():
                message = contrast(f"The probability of stopping rule {index + 1}", parts[position], found[position])
                self._report(queue[rows[position]].seq, "probability", message)
            return parts

        if design.stopping:
            judgement = judge(evidence, open_arms, np.array([queued.bounds for queued in queue]), ask)
            open_arms = judgement.standing.open
            for found in judgement.verdicts:
                for position, row in enumerate(found.rows.tolist()):
                    verdicts[row].append(logged_verdict(design, found, position))
        for queued, left, due in zip(queue, unasked, verdicts, strict=True):
            if left or due != queued.look.verdicts:
                self._report(queued.seq, "verdict", "The logged verdicts are not what the stopping rules give.")
        return open_arms


def _was_due(state: TrialState, at: datetime, cause: ev.LookCause) -> bool:
    return state.analysis_due(at) if cause == "stopping" else state.look_due(at) == cause
