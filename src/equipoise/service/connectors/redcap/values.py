"""Taking outcomes and covariates from the complete forms of matched records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from equipoise.design import Value
from equipoise.errors import Refused, Unavailable
from equipoise.service.connectors.redcap.batch import Batch
from equipoise.service.connectors.redcap.mapping import Place
from equipoise.service.connectors.redcap.records import Record
from equipoise.service.permissions import Action, Caller
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import checked_covariates
from equipoise.trial.commands.outcomes import declare_missing, record_outcomes
from equipoise.trial.commands.records import record_covariates
from equipoise.trial.commands.running import Step
from equipoise.trial.state.trial_state import TrialState

REPORTS_PER_WRITE = 50
"""Writes are kept small, so that a draw which arrives meanwhile does not wait long."""

Values = Mapping[str, Value | None]


@dataclass(frozen=True)
class MappedValues:
    """One outcome or covariate of one record. `texts` are as REDCap has them, and `values` as the log would."""

    record: str
    texts: Mapping[str, str]
    values: Values
    origin: str
    is_covariate: bool


def take_values(batch: Batch, matched: Sequence[str], caller: Caller) -> None:
    """Store the new outcomes and covariates of the `matched` records, and report those that cannot be used."""
    mapping = batch.mapping
    sources = [{name: place} for name, place in mapping.covariates.items()]
    for name, outcome in batch.design.outcomes.items():
        if places := {field: mapping.outcomes[field] for field in outcome.fields(name) if field in mapping.outcomes}:
            sources.append(places)
    reports = []
    for record in (batch.records[name] for name in matched if name in batch.records):
        for places in sources:
            try:
                if report := _new_report(batch, record, places):
                    reports.append(report)
            except Refused as refusal:
                fields = " and ".join(place.field for place in places.values())
                batch.report(record.name, "unusable", f"{fields}: {refusal.message.rstrip('.')}. Correct it in REDCap.")
    for start in range(0, len(reports), REPORTS_PER_WRITE):
        batch.log.write(
            caller, Action.ENTER_OUTCOMES, partial(_store, batch, reports[start : start + REPORTS_PER_WRITE])
        )


def _new_report(batch: Batch, record: Record, places: Mapping[str, Place]) -> MappedValues | None:
    """What the record says, if the log should take it."""
    name, first = next(iter(places.items()))
    participant, seen = batch.participants[record.name], batch.seen[record.name]
    is_covariate = name in batch.mapping.covariates
    logged: Values = participant.covariates if is_covariate else participant.values
    entries = {field: record.entry(place) for field, place in places.items()}
    texts = {
        field: each.text for field, each in entries.items() if each.text and not (is_covariate and each.is_missing)
    }
    if not texts:
        if name in seen.values and name in logged:
            cause = f"{first.field} is now empty in REDCap, and the log keeps its value, because a blank never erases."
            batch.report(record.name, "differs", f"{cause} Enter it again, or retract it in Equipoise.")
        return None
    if not all(entry.is_complete for entry in entries.values()):
        return None
    values: Values
    if is_covariate:
        values = checked_covariates(batch.design, texts)
    else:
        kinds = batch.design.fields
        values = {field: None if entries[field].is_missing else kinds[field].parse(texts[field]) for field in texts}
        values = batch.design.outcomes[name].complete(name, values, {})
    if values.items() <= logged.items():
        seen.values.update(values)
    elif values.items() <= seen.values.items() or (name not in seen.values and _was_replaced(batch, record, values)):
        cause = f"{name} was corrected or retracted in Equipoise, and REDCap still has the earlier value."
        batch.report(record.name, "differs", f"{cause} Make the same change in REDCap.")
    else:
        return MappedValues(record.name, texts, values, record.origin(first), is_covariate)
    return None


def _was_replaced(batch: Batch, record: Record, values: Values) -> bool:
    """Whether the log had these values from elsewhere, such as an export, before they were corrected or retracted."""
    facts = (ev.decode(batch.log.record(seq)[1]).data for seq in batch.participants[record.name].history)
    return any(
        isinstance(fact, ev.OutcomesRecorded | ev.CovariatesRecorded)
        and not fact.origin
        and values.items() <= fact.values.items()
        for fact in facts
    )


def _store(batch: Batch, reports: Sequence[MappedValues], state: TrialState, now: datetime) -> Iterator[Step]:
    """The events for these reports. One that is refused is listed as a problem, and the others are still stored."""
    for report in reports:
        participant, origin = state.roster[report.record], report.origin
        reason = f"Changed in {origin}"
        try:
            if report.is_covariate:
                yield from record_covariates(state, participant, report.texts, reason, origin=origin)
            elif None in report.values.values():
                reason = f"Marked as missing ({', '.join(report.texts.values())}) in {origin}"
                yield from declare_missing(state, now, participant, list(report.values), reason, origin=origin)
            else:
                yield from record_outcomes(state, now, participant, report.texts, reason, origin=origin)
        except Unavailable:
            raise
        except Refused as refusal:
            batch.report(report.record, "unusable", f"{', '.join(report.values)} was not stored. {refusal.message}")
        else:
            batch.seen[report.record].values.update(report.values)
