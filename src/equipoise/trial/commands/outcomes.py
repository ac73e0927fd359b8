"""Commands that record, correct and retract outcomes."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache

from equipoise.design import Design, Value
from equipoise.errors import Conflict, Refused
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import refuse_rows, require_unlocked
from equipoise.trial.commands.looks import due_analysis
from equipoise.trial.requests import OutcomeRow, Rows
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, one_of

Values = dict[str, Value | None]


def record_outcomes(
    state: TrialState,
    now: datetime,
    participant: Participant,
    given: Mapping[str, object],
    reason: str | None,
) -> Iterator[ev.TrialFact]:
    if not given:
        raise Refused("No outcome was given.")
    values: Values = {}
    for key, raw in given.items():
        name = one_of("outcome", key, state.design.outcomes)
        if name in values:
            raise Refused(f"The outcome {name} is given twice.")
        values[name] = _parse(state.design, name, raw)
    yield from _store(state, now, [change(participant.id, participant.values, values, reason)])


def declare_missing(
    state: TrialState, now: datetime, participant: Participant, outcomes: Sequence[str], reason: str
) -> Iterator[ev.TrialFact]:
    values: Values = dict.fromkeys(_named(state, outcomes))
    yield from _store(state, now, [change(participant.id, participant.values, values, clean_reason(reason))])


def retract_outcomes(
    state: TrialState, participant: Participant, outcomes: Sequence[str], reason: str
) -> Iterator[ev.TrialFact]:
    """The outcomes are pending again."""
    reason = clean_reason(reason)
    if recorded := [name for name in _named(state, outcomes) if name in participant.values]:
        require_unlocked(state)
        yield ev.OutcomesRetracted(participant.id, recorded, reason)


def planned_outcomes(state: TrialState, rows: Rows[OutcomeRow], reason: str | None) -> list[ev.OutcomesRecorded]:
    """What importing the rows would store. Refuses them all if any is bad."""
    problems = list(rows.problems)
    sheet = Sheet(state.design, problems)
    for row in rows.rows:
        try:
            sheet.read(state.roster.known(row.participant).id, row.line, row.values)
        except Refused as refusal:
            problems.append((row.line, refusal.message))
            sheet.read(None, row.line, row.values)
    planned = sheet.changes(state, reason)
    refuse_rows(problems)
    if planned:
        require_unlocked(state)
    return planned


def change(participant: str, recorded: Values, values: Values, reason: str | None) -> ev.OutcomesRecorded | None:
    """The same value again changes nothing. A different one needs a reason."""
    new = {name: value for name, value in values.items() if name not in recorded or recorded[name] != value}
    if not new:
        return None
    if reason and reason.strip():
        return ev.OutcomesRecorded(participant, new, clean_reason(reason))
    if corrected := [name for name in new if name in recorded]:
        raise Conflict(
            f"Participant {participant!r} already has another value of {', '.join(corrected)}. "
            "A correction needs a reason."
        )
    return ev.OutcomesRecorded(participant, new)


class Sheet:
    """The outcomes in a file, merged over each participant's rows. What is wrong goes into `problems`."""

    def __init__(self, design: Design, problems: list[tuple[int, str]]) -> None:
        self._problems = problems
        self._values: dict[str, Values] = {}
        self._lines: dict[tuple[str, str], int] = {}
        self._parse = cache(lambda name, cell: _parse(design, name, cell))

    def read(self, participant: str | None, line: int, cells: Mapping[str, str]) -> None:
        """Without a participant, the cells are only checked."""
        for name, cell in cells.items():
            try:
                value = self._parse(name, cell)
            except Refused as refusal:
                self._problems.append((line, refusal.message))
                continue
            if participant is not None:
                first = self._lines.setdefault((participant, name), line)
                if self._values.setdefault(participant, {}).setdefault(name, value) != value:
                    self._problems.append((line, f"{name} of {participant!r} contradicts line {first}."))

    def changes(self, state: TrialState, reason: str | None) -> list[ev.OutcomesRecorded]:
        reason = clean_reason(reason) if reason and reason.strip() else None
        planned = []
        for participant, values in self._values.items():
            known = state.roster.find(participant)
            try:
                if found := change(participant, known.values if known else {}, values, reason):
                    planned.append(found)
            except Refused as refusal:
                self._problems.append((min(self._lines[participant, name] for name in values), refusal.message))
        return planned


def _store(state: TrialState, now: datetime, changes: Sequence[ev.OutcomesRecorded | None]) -> Iterator[ev.TrialFact]:
    if any(changes):
        require_unlocked(state)
        yield from filter(None, changes)
        yield from due_analysis(state, now)


def _named(state: TrialState, outcomes: Sequence[str]) -> list[str]:
    if not outcomes:
        raise Refused("No outcome was named.")
    return list(dict.fromkeys(one_of("outcome", name, state.design.outcomes) for name in outcomes))


def _parse(design: Design, name: str, raw: object) -> Value | None:
    try:
        return design.outcomes[name].parse(raw.item() if hasattr(raw, "item") else raw)
    except Refused as refusal:
        raise Refused(f"{name}: {refusal.message}.") from None
