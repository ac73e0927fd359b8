"""Commands that record, correct and retract outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache

from equipoise.design import Design, Value
from equipoise.errors import Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import (
    by_name,
    checked_covariates,
    refuse_rows,
    require_unchanged,
    require_unlocked,
)
from equipoise.trial.commands.looks import due_analysis
from equipoise.trial.commands.records import changed_values, with_reasons
from equipoise.trial.commands.running import Step
from equipoise.trial.requests import OutcomeRow, Rows
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, one_of, optional_text

Values = dict[str, Value | None]
Reports = dict[str, Mapping[str, Value | None]]
"""Each outcome's values, by its name. A time to event has two, and any other outcome one."""


def record_outcomes(
    state: TrialState,
    now: datetime,
    participant: Participant,
    given: Mapping[str, object],
    reason: str | None,
    *,
    origin: str | None = None,
    revision: int | None = None,
) -> Iterator[Step]:
    """Record outcomes. The same value again changes nothing, and a different one needs a reason.

    Corrections are logged with the reason, in an event apart from any new values. If a person gives a reason and
    corrects nothing, it is kept as a remark on the new values.
    """
    if not given:
        raise Refused("No outcome was given.", code="required", field="values")
    design = state.design
    named = by_name("outcome", given, design.fields, "values")
    reports = _reports(design, {field: _parse(design, field, raw) for field, raw in named.items()})
    reason, origin = optional_text(reason), optional_text(origin, "origin")
    changed, corrected = _changes(design, reports, participant.values)
    if changed:
        require_unlocked(state)
        require_unchanged(participant, revision)
        parts = with_reasons(participant.id, changed, corrected, reason)
        if not (state.guards.exact_records and (corrected or origin)):
            parts = [(changed, reason)]
        for part, why in parts:
            yield ev.OutcomesRecorded(participant.id, part, why, origin)
        yield due_analysis


def declare_missing(
    state: TrialState,
    now: datetime,
    participant: Participant,
    outcomes: Sequence[str],
    reason: str,
    *,
    origin: str | None = None,
    revision: int | None = None,
) -> Iterator[Step]:
    values: Values = dict.fromkeys(_named(state, outcomes))
    reason, origin = clean_reason(reason), optional_text(origin, "origin")
    if changed := changed_values(participant.values, values):
        require_unlocked(state)
        require_unchanged(participant, revision)
        yield ev.OutcomesRecorded(participant.id, changed, reason, origin)
        yield due_analysis


def retract_outcomes(
    state: TrialState, participant: Participant, outcomes: Sequence[str], reason: str, *, revision: int | None = None
) -> Iterator[ev.TrialFact]:
    """Take back recorded outcomes, which are then pending again."""
    reason = clean_reason(reason)
    if recorded := [name for name in _named(state, outcomes) if name in participant.values]:
        require_unlocked(state)
        require_unchanged(participant, revision)
        yield ev.OutcomesRetracted(participant.id, recorded, reason)


def planned_outcomes(state: TrialState, rows: Rows[OutcomeRow], reason: str | None) -> list[ev.TrialFact]:
    """What importing the rows would store. Refuses them all if any is bad."""
    problems = list(rows.problems)
    imported = ImportedValues(state.design, problems)
    for row in rows.rows:
        participant = None
        try:
            participant = state.roster.known(row.participant).id
        except Refused as refusal:
            problems.append((row.line, refusal.message))
        imported.read(participant, row.line, row.values, row.covariates)
    planned = imported.changes(state, reason)
    refuse_rows(problems)
    if planned:
        require_unlocked(state)
    return planned


class ImportedValues:
    """The outcomes and covariates in a file, merged over each participant's rows. Faults go into `problems`."""

    def __init__(self, design: Design, problems: list[tuple[int, str]]) -> None:
        self._design, self._problems = design, problems
        self._reports: dict[str, Reports] = {}
        self._covariates: dict[str, dict[str, float]] = {}
        self._lines: dict[str, dict[str, int]] = {}
        self._parse = cache(lambda name, cell: _parse(design, name, cell))

    def read(
        self, participant: str | None, line: int, cells: Mapping[str, str], covariates: Mapping[str, object]
    ) -> None:
        """Take in one row. If its participant is unknown, the cells are only checked."""
        values: Values = {}
        for field, cell in cells.items():
            with self._noting(line):
                values[field] = self._parse(field, cell)
        if participant is not None and len(values) == len(cells):
            with self._noting(line):
                self._merge_reports(participant, line, _reports(self._design, values))
        if covariates:
            with self._noting(line):
                numbers = checked_covariates(self._design, covariates)
                if participant is not None:
                    self._merge_covariates(participant, line, numbers)

    def changes(self, state: TrialState, reason: str | None) -> list[ev.TrialFact]:
        reason = optional_text(reason)
        planned: list[ev.TrialFact] = []
        for participant, lines in self._lines.items():
            known = state.roster.by_id.get(participant.casefold())
            recorded, covariates = (known.values, known.covariates) if known else ({}, {})
            with self._noting(min(lines.values())):
                if numbers := changed_values(covariates, self._covariates.get(participant, {})):
                    for entered, why in with_reasons(participant, numbers, covariates, reason):
                        planned.append(ev.CovariatesRecorded(participant, entered, why))
                changed, corrected = _changes(self._design, self._reports.get(participant, {}), recorded)
                for part, why in with_reasons(participant, changed, corrected, reason):
                    planned.append(ev.OutcomesRecorded(participant, part, why))
        return planned

    @contextmanager
    def _noting(self, line: int) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            self._problems.append((line, refusal.message))

    def _merge_reports(self, participant: str, line: int, reports: Reports) -> None:
        """Of two reports of which one follows the other in time, the later is kept."""
        for name, report in reports.items():
            first = self._lines.setdefault(participant, {}).setdefault(name, line)
            other = self._reports.setdefault(participant, {}).setdefault(name, report)
            if other == report:
                continue
            if self._design.outcomes[name].is_news(name, report, other):
                self._reports[participant][name] = report
            elif not self._design.outcomes[name].is_news(name, other, report):
                raise Refused(f"{name} of {participant!r} contradicts line {first}.")

    def _merge_covariates(self, participant: str, line: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            first = self._lines.setdefault(participant, {}).setdefault(name, line)
            if self._covariates.setdefault(participant, {}).setdefault(name, value) != value:
                raise Refused(f"{name} of {participant!r} contradicts line {first}.")


def _reports(design: Design, values: Values) -> Reports:
    """Group the values by outcome. Half a report, such as an event without its day, is refused."""
    reports: Reports = {}
    for name, outcome in design.outcomes.items():
        if given := {field: values[field] for field in outcome.fields(name) if field in values}:
            try:
                reports[name] = outcome.complete(name, given, {})
            except Refused as refusal:
                message = f"{name}: {refusal.message}."
                raise Refused(message, code=refusal.code, field=f"values.{refusal.field or name}") from None
    return reports


def _changes(design: Design, reports: Reports, recorded: Values) -> tuple[Values, list[str]]:
    """The values of the reports that differ from the record, and the fields of those that correct it."""
    changed: Values = {}
    corrected: list[str] = []
    for name, report in reports.items():
        if not report.items() <= recorded.items():
            changed |= report
            if name in recorded and not design.outcomes[name].is_news(name, report, recorded):
                corrected += report
    return changed, corrected


def _named(state: TrialState, names: Sequence[str]) -> list[str]:
    """Every field of each outcome that is named, by itself or by one of its fields."""
    if not names:
        raise Refused("No outcome was named.", code="required", field="names")
    values: Values = dict.fromkeys(one_of("outcome", name, state.design.fields, "names") for name in names)
    return list(values | {field: None for report in _reports(state.design, values).values() for field in report})


def _parse(design: Design, field: str, raw: object) -> Value | None:
    try:
        return design.fields[field].parse(raw.item() if hasattr(raw, "item") else raw)
    except Refused as refusal:
        raise Refused(f"{field}: {refusal.message}.", field=f"values.{field}") from None
