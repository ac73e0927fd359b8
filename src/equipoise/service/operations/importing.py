"""Importing files. An import stores all of a file or none of it, and is safe to repeat.

`source` is a CSV or xlsx file, as a path or as its bytes, and `reading` says how to read it. The file is read with
no lock held. A dry run stores nothing, and gives a `plan`. An import that is given that plan is refused if it would
now do anything else.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from equipoise.design import Design, Value
from equipoise.errors import Conflict
from equipoise.intake import ProgressCallback, Reading, Source
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.history_order import check_imported_order
from equipoise.service.permissions import Action
from equipoise.trial import events as ev
from equipoise.trial.commands import history, looks, outcomes, supply
from equipoise.trial.commands.running import Step
from equipoise.trial.requests import OutcomeRow
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import optional_text
from equipoise.trial.views.consequences import Consequences
from equipoise.trial.views.status import Status

if TYPE_CHECKING:
    from equipoise.intake.rows import FileRows

Planner = Callable[[TrialState, datetime], Sequence[ev.TrialFact]]
Read = TypeVar("Read")

PREVIEWED = 200
MANY_ROWS = 1000
"""A larger import is planned on a copy of the state, so that it holds no lock meanwhile."""


class OutcomeChange(Struct, frozen=True):
    """A new value of an outcome or a covariate. A `value` of None means that it was declared missing.

    A later report of a time to event has a `before`, but is not a correction.
    """

    participant: str
    outcome: str
    value: Value | None
    correction: bool
    before: Value | None


class KitTotal(Struct, frozen=True):
    site: str
    arm: str
    count: int


class Imported(Struct, frozen=True):
    """The result of an import, or of its dry run.

    `changes` counts events by type, and is empty if the trial already had everything in the file. `ignored` lists the
    unused columns, and `notes` says what else in the file was left out.

    Only a dry run fills in the fields from `plan` on. `values` counts the outcome values that would change, and
    `corrections` those that would replace another. `preview` is one page of them, corrections first. `kits` counts
    the new kits. `status` and `consequences` are what uploaded draws would lead to.
    """

    rows: int
    dry_run: bool
    changes: dict[str, int]
    ignored: list[str] = []
    notes: list[str] = []
    receipt: str | None = None
    plan: str | None = None
    values: int | None = None
    corrections: int | None = None
    preview: list[OutcomeChange] = []
    kits: list[KitTotal] = []
    status: Status | None = None
    consequences: Consequences | None = None
    needs_signature: bool = False


def import_history(
    trial: TrialContext,
    source: Source,
    reading: Reading | None = None,
    *,
    dry_run: bool = False,
    plan: str | None = None,
    preview_offset: int = 0,
    preview_limit: int | None = PREVIEWED,
    progress: ProgressCallback | None = None,
) -> Imported:
    """Take over a trial that began elsewhere. This is allowed only before the first draw."""
    from equipoise.intake.rows import read_history

    rows = read_file(trial, Action.STEER, read_history, source, reading, progress)

    def planner(state: TrialState, now: datetime) -> Sequence[ev.TrialFact]:
        planned = history.planned_history(state, now, rows)
        check_imported_order(state, planned)
        return planned

    if dry_run:
        return _preview(trial, rows, planner, preview_offset, preview_limit)
    return _store(trial, Action.STEER, rows, planner, plan)


def import_outcomes(
    trial: TrialContext,
    source: Source,
    reading: Reading | None = None,
    *,
    reason: str | None = None,
    dry_run: bool = False,
    plan: str | None = None,
    preview_offset: int = 0,
    preview_limit: int | None = PREVIEWED,
    progress: ProgressCallback | None = None,
) -> Imported:
    """Import outcomes and covariates. Changing a recorded value needs a `reason`, which is logged with that change.

    A dry run needs no reason, so that the corrections can be seen before one is given.
    """
    from equipoise.intake.rows import read_outcomes

    if dry_run:
        reason = optional_text(reason) or "A dry run"
    rows = read_file(trial, Action.UPLOAD_OUTCOMES, read_outcomes, source, reading, progress)

    def planner(state: TrialState, _: datetime) -> Sequence[ev.TrialFact]:
        planned = outcomes.planned_outcomes(state, _of_randomized(state, rows), reason)
        check_imported_order(state, planned)
        return planned

    if dry_run:
        return _preview(trial, rows, planner, preview_offset, preview_limit)
    return _store(trial, Action.UPLOAD_OUTCOMES, rows, planner, plan)


def import_kits(
    trial: TrialContext,
    source: Source,
    reading: Reading | None = None,
    *,
    dry_run: bool = False,
    plan: str | None = None,
    progress: ProgressCallback | None = None,
) -> Imported:
    """Add kits to the stock of the caller's own sites."""
    from equipoise.intake.rows import read_kits

    rows = read_file(trial, Action.DISPENSE, read_kits, source, reading, progress)
    is_own = trial.at_own_sites(Action.DISPENSE)
    foreign = [(row.line, f"You may not manage kits at {row.site!r:.70}.") for row in rows.rows if not is_own(row.site)]
    rows = dataclasses.replace(
        rows, rows=[row for row in rows.rows if is_own(row.site)], problems=[*rows.problems, *foreign]
    )

    def planner(state: TrialState, _: datetime) -> Sequence[ev.TrialFact]:
        return supply.planned_kits(state, rows)

    return _preview(trial, rows, planner, 0, 0) if dry_run else _store(trial, Action.DISPENSE, rows, planner, plan)


def require_plan(plan: str, digest: str) -> None:
    """Refuse to go on unless the plan of a dry run is still what would be done."""
    if digest != plan:
        message = "The trial has changed since the preview, so nothing was stored. Preview the file again."
        raise Conflict(message, code="stale", field="plan")


def read_file(
    trial: TrialContext,
    action: Action,
    reader: Callable[[Source, Design, Reading, ProgressCallback | None], Read],
    source: Source,
    reading: Reading | None,
    progress: ProgressCallback | None,
) -> Read:
    """Check the caller's roles, and read the file. The reader also knows the sites that were added since the start."""
    trial.require(action)
    with trial.log.current() as state:
        design = state.design.model_copy(update={"sites": list(state.sites.values())})
    return reader(source, design, reading or Reading(), progress)


def _of_randomized(state: TrialState, rows: "FileRows[OutcomeRow]") -> "FileRows[OutcomeRow]":
    """Pass over people who were screened but not randomized. An outcome for one of them is a problem."""
    known, problems = [], list(rows.problems)
    advice = "If they were never randomized, leave them out with --where HEADER!=VALUE."
    for row in rows.rows:
        if state.roster.find(row.participant) or state.roster.by_id.alike(row.participant):
            known.append(row)
        elif row.values or row.covariates:
            problems.append((row.line, f"Unknown participant {row.participant!r:.70}. {advice}"))
    return dataclasses.replace(rows, rows=known, problems=problems)


def _preview(trial: TrialContext, rows: "FileRows[Any]", planner: Planner, offset: int, limit: int | None) -> Imported:
    is_large = len(rows.rows) > MANY_ROWS
    with nullcontext(trial.log.copy_of_state()) if is_large else trial.log.current() as state:
        planned = planner(state, trial.log.clock())
        changed = list(_outcome_changes(state, planned))
    kits = Counter((kit.site, kit.arm) for fact in planned if isinstance(fact, ev.KitsAdded) for kit in fact.kits)
    return Imported(
        rows=len(rows.rows),
        dry_run=True,
        changes=dict(Counter(type(fact).__name__ for fact in planned)),
        ignored=list(rows.ignored),
        notes=list(rows.notes),
        plan=_digest(planned, changed),
        values=len(changed),
        corrections=sum(change.correction for change in changed),
        preview=sorted(changed, key=lambda change: not change.correction)[offset:][:limit],
        kits=[KitTotal(site, arm, count) for (site, arm), count in sorted(kits.items())],
    )


def _store(trial: TrialContext, action: Action, rows: "FileRows[Any]", planner: Planner, plan: str | None) -> Imported:
    def command(state: TrialState, now: datetime) -> Iterator[Step]:
        planned = planner(state, now)
        if planned and plan is not None:
            require_plan(plan, _digest(planned, list(_outcome_changes(state, planned))))
        yield from planned
        yield looks.due_analysis

    write = trial.log.write_large if len(rows.rows) > MANY_ROWS else trial.log.write
    stored, _ = write(trial.caller, action, command)
    return Imported(len(rows.rows), False, stored.changes, list(rows.ignored), list(rows.notes), stored.receipt)


def _digest(planned: Iterable[ev.TrialFact], changed: list[OutcomeChange]) -> str:
    """The plan of an import: a digest of all that it would store and replace, without reasons or random nonces."""
    others = [
        msgspec.structs.replace(fact, nonce=None) if isinstance(fact, ev.ParticipantRandomized) else fact
        for fact in planned
        if not isinstance(fact, ev.OutcomesRecorded | ev.CovariatesRecorded)
    ]
    return sha256(msgspec.json.encode([others, changed])).hexdigest()


def _outcome_changes(state: TrialState, planned: Iterable[ev.TrialFact]) -> Iterator[OutcomeChange]:
    for fact in planned:
        if isinstance(fact, ev.OutcomesRecorded | ev.CovariatesRecorded):
            known = state.roster.find(fact.participant)
            before = {**known.covariates, **known.values} if known else {}
            for name, value in fact.values.items():
                is_correction = name in before and fact.reason is not None
                yield OutcomeChange(fact.participant, name, value, is_correction, before.get(name))
