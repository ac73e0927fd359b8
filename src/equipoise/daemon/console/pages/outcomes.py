"""One participant's outcomes: entering and correcting them, declaring them missing, and retracting them."""

from collections.abc import Callable

from equipoise.daemon.console.pages.enrolment import measurement
from equipoise.daemon.console.pages.participants import record_form, record_of
from equipoise.daemon.console.web.fields import Field, Values, reason, under
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages
from equipoise.daemon.console.web.text import codes_of, day, days_fields, label, outcome_label, outcome_text
from equipoise.design import Value
from equipoise.design.outcomes import YES_NO, label_of
from equipoise.service.blinded import OutcomeEntry, OutcomeField, ParticipantRecord
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.service.trial import Trial

pages = Pages()

KNOWN = ("recorded", "missing")


@pages.form("/participant/outcomes", Action.ENTER_OUTCOMES, under="participants")
def enter_outcomes(request: PageRequest) -> Answer:
    """Recorded values are shown but not filled in, so only what the user enters is sent."""
    record = record_of(request)
    zone = request.about.zones.get(record.site)
    fields = [_value_field(request, name, record.outcomes[name], zone) for name in request.about.outcomes]
    if any(entry.state in KNOWN for entry in record.outcomes.values()):
        fields.append(reason("Needed only to correct what is recorded.", required=False))

    def write(values: Values) -> Stored:
        given, why = under("values", values), values.get("reason")
        return request.trial.record_outcomes(record.participant, given, why, revision=record.revision)

    return record_form(request, record, "Enter or correct outcomes", fields, "Save outcomes", write, notice="outcomes")


@pages.form("/participant/missing", Action.ENTER_OUTCOMES, under="participants")
def declare_missing(request: PageRequest) -> Answer:
    intro = "For an outcome that will never be known. It is no longer asked for. This replaces any recorded value."
    return _one_outcome_form(request, "Declare an outcome missing", "Declare missing", intro, Trial.declare_missing)


@pages.form("/participant/retract", Action.ENTER_OUTCOMES, under="participants")
def retract_outcome(request: PageRequest) -> Answer:
    intro = "For an outcome that should not have been entered, such as someone else's. It is asked for again."
    return _one_outcome_form(request, "Retract an outcome", "Retract outcome", intro, Trial.retract_outcomes)


def _one_outcome_form(request: PageRequest, title: str, button: str, intro: str, method: Callable[..., Stored]) -> Form:
    """Ask for an outcome and a reason, and pass them to a method of Trial."""
    record = record_of(request)

    def write(values: Values) -> Stored:
        names, why = [values["outcome"]], values["reason"]
        return method(request.trial, record.participant, names, why, revision=record.revision)

    return record_form(request, record, title, [_outcome_choice(request, record), reason()], button, write, intro=intro)


def _outcome_choice(request: PageRequest, record: ParticipantRecord) -> Field:
    """Each option shows the value that it would replace."""
    options = {
        name: f"{label(name)}. {_recorded(entry, request.about.outcomes[name]) or 'Nothing is recorded.'}"
        for name, entry in record.outcomes.items()
        if name not in days_fields(request.about.outcomes)
    }
    return Field("outcome", "Outcome", "choice", choices=options)


def _recorded(entry: OutcomeEntry, outcome: OutcomeField) -> str:
    return f"Recorded: {outcome_text(entry.value, outcome)}." if entry.state in KNOWN else ""


def _value_field(request: PageRequest, name: str, entry: OutcomeEntry, zone: str | None) -> Field:
    outcome = request.about.outcomes[name]
    key, recorded = f"values.{name}", _recorded(entry, outcome)
    hint = recorded or (f"Due on {day(entry.due_at, zone)}." if entry.due_at else "")
    if name in days_fields(request.about.outcomes):
        days = "Days from randomization to the event, or to when they were last seen free of it."
        hint = f"{days} Give it with the answer above. {recorded}"
        return Field(key, outcome_label(name, request.about.outcomes), "decimal", hint, required=False)
    if outcome.range:
        return measurement(key, name, outcome.range, outcome.unit, hint)
    values = outcome.levels or (1, 0)
    options = {sent: outcome_text(value, outcome) for value in values if (sent := _spelling(value, outcome))}
    options[""] = "No change" if recorded else "Not yet"
    return Field(key, label(name), "choice", hint, options, required=False)


def _spelling(value: Value, outcome: OutcomeField) -> str | None:
    """What to send so that this value is stored. The design's `codes` may give "1" another meaning."""
    taken = {label_of(code) for code in outcome.codes}
    plain = [str(value)] if outcome.levels else [word for word, meant in YES_NO.items() if meant == value]
    return next(iter([*codes_of(value, outcome), *(word for word in plain if label_of(word) not in taken)]), None)
