"""Files into a trial: all of a file or none of it, safe to repeat, and with a preview that stores nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct

from equipoise.design import Design, Value
from equipoise.intake import Reading, read_draws, read_history, read_kits, read_outcomes
from equipoise.intake.reading import Progress, Source
from equipoise.service.operations.handle import Handle
from equipoise.service.permissions import Action
from equipoise.trial import events as ev
from equipoise.trial.commands import history, looks, outcomes, supply
from equipoise.trial.requests import Rows
from equipoise.trial.state.external import stored_form
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.status import Status, status

Plan = Callable[[TrialState, datetime], Sequence[ev.TrialFact]]
Read = TypeVar("Read")

PREVIEWED = 200


class OutcomeChange(Struct, frozen=True):
    """A value of None is one that was declared missing. `before` means something only in a correction."""

    participant: str
    outcome: str
    value: Value | None
    correction: bool
    before: Value | None


class Imported(Struct, frozen=True):
    """`changes` counts events by type; it is empty if the trial had it all already. `ignored` are columns.

    A dry run also counts the `corrections`, and gives a `preview` of the first outcomes, corrections first.
    For draws it gives the `status` that they would lead to.
    """

    rows: int
    dry_run: bool
    changes: dict[str, int]
    ignored: list[str] = []
    receipt: str | None = None
    corrections: int | None = None
    preview: list[OutcomeChange] = []
    status: Status | None = None


class Importing(Handle):
    """`source` is a CSV or xlsx file, as a path or as its bytes. `reading` maps columns and settles doubts."""

    def import_history(
        self,
        source: Source,
        reading: Reading | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """Take over a trial that began elsewhere. Only before the first draw."""
        rows = self._read(Action.STEER, read_history, source, reading, progress)
        return self._import(Action.STEER, rows, lambda state, now: history.planned_history(state, now, rows), dry_run)

    def import_outcomes(
        self,
        source: Source,
        reading: Reading | None = None,
        *,
        reason: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """A file that changes recorded values needs a `reason`."""
        action = Action.UPLOAD_OUTCOMES
        rows = self._read(action, read_outcomes, source, reading, progress)
        return self._import(action, rows, lambda state, _: outcomes.planned_outcomes(state, rows, reason), dry_run)

    def import_kits(
        self,
        source: Source,
        reading: Reading | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        rows = self._read(Action.DISPENSE, read_kits, source, reading, progress)
        own = self._at_own_sites(Action.DISPENSE)
        foreign = [
            (row.line, f"You may not manage kits at {row.site!r:.70}.") for row in rows.rows if not own(row.site)
        ]
        rows = Rows([row for row in rows.rows if own(row.site)], [*rows.problems, *foreign], rows.ignored)
        return self._import(Action.DISPENSE, rows, lambda state, _: supply.planned_kits(state, rows), dry_run)

    def import_draws(
        self,
        source: Source,
        reading: Reading | None = None,
        *,
        data_as_of: int | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Imported:
        """`data_as_of` is the seq of the export that the model was fitted to; by default, the log's head."""
        table = self._read(Action.STEER, read_draws, source, reading, progress)
        if dry_run:
            with self._log.current() as state:
                looks.check_upload(state, table, data_as_of)
                preview = status(state, self._log.clock(), table=table)
            self._log_read("preview of draws")
            return Imported(len(table.values), True, {"DrawsUploaded": 1}, status=preview)
        content = stored_form(table)
        stored, _ = self._log.write(
            self.caller,
            None,
            lambda state, now: looks.upload_draws(state, now, table, content, data_as_of),
            content,
        )
        return Imported(len(table.values), False, stored.changes, receipt=stored.receipt)

    def _import(self, action: Action, rows: Rows[Any], plan: Plan, dry_run: bool) -> Imported:
        if dry_run:
            with self._log.current() as state:
                planned = plan(state, self._log.clock())
                changed = sorted(_outcome_changes(state, planned), key=lambda change: not change.correction)
            counts = dict(Counter(type(fact).__name__ for fact in planned))
            corrections = sum(change.correction for change in changed)
            return Imported(len(rows.rows), True, counts, list(rows.ignored), None, corrections, changed[:PREVIEWED])

        def command(state: TrialState, now: datetime) -> Iterable[ev.TrialFact]:
            yield from plan(state, now)
            yield from looks.due_analysis(state, now)

        stored = self._write(action, command)
        return Imported(len(rows.rows), False, stored.changes, list(rows.ignored), stored.receipt)

    def _read(
        self,
        action: Action,
        reader: Callable[[Source, Design, Reading, Progress | None], Read],
        source: Source,
        reading: Reading | None,
        progress: Progress | None,
    ) -> Read:
        self._require(action)
        with self._log.current() as state:
            design = state.design
        return reader(source, design, reading or Reading(), progress)


def _outcome_changes(state: TrialState, planned: Iterable[ev.TrialFact]) -> Iterable[OutcomeChange]:
    for fact in planned:
        if isinstance(fact, ev.OutcomesRecorded):
            known = state.roster.find(fact.participant)
            before = known.values if known else {}
            for name, value in fact.values.items():
                yield OutcomeChange(fact.participant, name, value, name in before, before.get(name))
