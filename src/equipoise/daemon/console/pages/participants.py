"""Participants: the lists, each one's record, their outcomes, and all that can be added to a record."""

import re
from collections.abc import Callable
from typing import Any, Literal

from equipoise.daemon.console.pages.randomizing import strata_fields, strata_of
from equipoise.daemon.console.web.forms import Field, Form, Values, choice, done, reason
from equipoise.daemon.console.web.paging import ROWS, Paged, offset_of
from equipoise.daemon.console.web.rendering import codes_of, day, label, outcome_text
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.design import Value
from equipoise.design.outcomes import YES_NO, label_of
from equipoise.errors import Conflict
from equipoise.service.blinded import OutcomeEntry, OutcomeField, ParticipantRecord
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

pages = Pages()

OUTCOME = "outcome."
NO_ARM = "It is kept in the trial's log. Do not name or hint at a treatment."


@pages.view("/participants", Action.SEE_PARTICIPANTS)
def participants(request: PageRequest) -> Answer:
    return _listing(request, "Participants", None)


@pages.view("/due", Action.SEE_PARTICIPANTS)
def due(request: PageRequest) -> Answer:
    return _listing(request, "Outcomes due", "overdue" if request.query("only") else "due")


@pages.view("/participant", Action.SEE_PARTICIPANTS, under="participants")
def participant(request: PageRequest) -> Answer:
    record = _record(request)
    return View("site/participant.html", f"Participant {record.participant}", {"record": record})


@pages.form("/participant/outcomes", Action.ENTER_OUTCOMES, under="participants")
def enter_outcomes(request: PageRequest) -> Answer:
    """Recorded values are shown and not filled in, so a stale page cannot undo someone else's correction."""
    record = _record(request)
    fields = [_outcome_field(name, asked, record.outcomes[name]) for name, asked in request.about.outcomes.items()]
    if any(entry.state in ("recorded", "missing") for entry in record.outcomes.values()):
        fields.append(reason("Needed only to correct what is recorded.", required=False))

    def write(values: Values) -> Stored:
        given = {name: values[OUTCOME + name] for name in record.outcomes if values[OUTCOME + name]}
        return request.trial.record_outcomes(record.participant, given, values.get("reason"))

    return _about(request, record, "Enter or correct outcomes", fields, "Save outcomes", write, notice="outcomes")


@pages.form("/participant/missing", Action.ENTER_OUTCOMES, under="participants")
def declare_missing(request: PageRequest) -> Answer:
    record = _record(request)
    return _about(
        request,
        record,
        "Declare an outcome missing",
        [choice("outcome", "Outcome", record.outcomes), reason()],
        "Declare missing",
        lambda values: request.trial.declare_missing(record.participant, [values["outcome"]], values["reason"]),
        intro="For an outcome that will never be known. It is no longer asked for.",
    )


@pages.form("/participant/retract", Action.ENTER_OUTCOMES, under="participants")
def retract_outcome(request: PageRequest) -> Answer:
    record = _record(request)
    return _about(
        request,
        record,
        "Retract an outcome",
        [choice("outcome", "Outcome", record.outcomes), reason()],
        "Retract outcome",
        lambda values: request.trial.retract_outcomes(record.participant, [values["outcome"]], values["reason"]),
        intro="For an outcome that should not have been entered, such as someone else's. It is asked for again.",
    )


@pages.form("/participant/withdraw", Action.AMEND_RECORD, under="participants")
def withdraw(request: PageRequest) -> Answer:
    record = _record(request)
    return _about(
        request,
        record,
        "Record a withdrawal",
        [reason(NO_ARM)],
        "Record withdrawal",
        lambda values: request.trial.withdraw(record.participant, values["reason"]),
        intro="The participant still counts in the analysis, and their outcomes can still be entered.",
    )


@pages.form("/participant/in-error", Action.AMEND_RECORD, under="participants")
def mark_in_error(request: PageRequest) -> Answer:
    record = _record(request)
    return _about(
        request,
        record,
        "Mark as randomized in error",
        [reason(NO_ARM)],
        "Mark as in error",
        lambda values: request.trial.mark_in_error(record.participant, values["reason"]),
        intro="The assignment stands, and the participant is analysed as randomized. Do not randomize them again.",
    )


@pages.form("/participant/duplicate", Action.AMEND_RECORD, under="participants")
def mark_duplicate(request: PageRequest) -> Answer:
    record = _record(request)
    return _about(
        request,
        record,
        "Mark as a duplicate",
        [Field("same_as", "The same person's first id", "code", clue="articipant|first"), reason(NO_ARM)],
        "Mark as a duplicate",
        lambda values: request.trial.mark_duplicate(record.participant, values["same_as"], values["reason"]),
        intro="For a person who was randomized twice, under two ids. The first assignment stands, and this one no "
        "longer counts.",
    )


@pages.form("/participant/strata", Action.AMEND_RECORD, under="participants")
def correct_strata(request: PageRequest) -> Answer:
    record, about = _record(request), request.about
    return _about(
        request,
        record,
        "Correct a stratum",
        [*strata_fields(about, record.strata), reason()],
        "Save correction",
        lambda values: request.trial.correct_strata(record.participant, strata_of(about, values), values["reason"]),
        intro="The assignment does not change.",
    )


@pages.form("/replace-kit", Action.REPLACE_KIT, under="participants")
def replace_kit(request: PageRequest) -> Answer:
    def act(values: Values) -> View:
        replaced = request.trial.replace_kit(values["participant"], values["reason"])
        return View("site/replacement.html", "Kit replaced", {"replaced": replaced})

    intro = "For a kit that was lost or damaged after it was given. The new kit holds the same treatment."
    return Form("Replace a kit", [_whom(request), reason(NO_ARM)], "Replace the kit", act, intro)


@pages.form("/unblind", Action.UNBLIND)
def unblind(request: PageRequest) -> Answer:
    """The arm has no address: only the signed form gives it, and sending that again logs nothing new."""

    def act(values: Values) -> View:
        found = request.trial.unblind(values["participant"], values["reason"])
        return View("site/unblinded.html", "The blind is broken", {"found": found, "unblinded": True})

    if request.about.masking == "open":
        raise Conflict("This trial is open, so there is no blind to break.")
    return Form(
        "Emergency unblinding",
        [_whom(request), reason("Why their care depends on knowing the treatment.")],
        "Sign and show the treatment",
        act,
        "Only when a participant's care depends on it. It cannot be undone, and the trial's team is alerted.",
        signs=Action.UNBLIND,
        destructive=True,
    )


def _listing(request: PageRequest, title: str, outstanding: Literal["due", "overdue"] | None) -> View:
    offset = offset_of(request)
    found = request.trial.participants(request.query("site") or None, request.query("q"), outstanding, offset, ROWS)
    context = {"listed": Paged(found.participants, found.total, offset), "outstanding": outstanding}
    return View("site/participants.html", title, context)


def _record(request: PageRequest) -> ParticipantRecord:
    return request.trial.participant(request.query("id"))


def _whom(request: PageRequest) -> Field:
    return Field("participant", "Participant id", "code", initial=request.query("id"), clue="articipant ['\"]")


def _about(
    request: PageRequest,
    record: ParticipantRecord,
    title: str,
    fields: list[Field],
    button: str,
    write: Callable[[Values], Stored],
    notice: str = "saved",
    intro: str = "",
) -> Form:
    """A form that names the participant, and returns to their record."""
    return Form(
        title,
        fields,
        button,
        lambda values: done(request, write(values), notice, "participant", id=record.participant),
        intro,
        {"Participant": record.participant, "Site": record.site},
        cancel=request.url("participant", id=record.participant),
    )


def _outcome_field(name: str, outcome: OutcomeField, entry: OutcomeEntry) -> Field:
    known = entry.state in ("recorded", "missing")
    hint = f"Due on {day(entry.due_at)}." if entry.due_at else ""
    if known:
        hint = f"Recorded: {outcome_text(entry.value, outcome)}."
    shared: dict[str, Any] = {"required": False, "clue": f"^{re.escape(name)}: "}
    key = OUTCOME + name
    if outcome.range:
        hint += f" From {outcome.range[0]:g} to {outcome.range[1]:g} {outcome.unit}."
        # A phone's number pad has no minus sign.
        return Field(key, label(name), "number" if outcome.range[0] >= 0 else "code", hint, **shared)
    values = outcome.levels or (1, 0)
    options = {sent: outcome_text(value, outcome) for value in values if (sent := _spelling(value, outcome))}
    return Field(key, label(name), "choice", hint, {**options, "": "No change" if known else "Not yet"}, **shared)


def _spelling(value: Value, outcome: OutcomeField) -> str | None:
    """What to send so that this value is stored. The design's `codes` may give "1" another meaning."""
    taken = {label_of(code) for code in outcome.codes}
    plain = [str(value)] if outcome.levels else [word for word, meant in YES_NO.items() if meant == value]
    return next(iter([*codes_of(value, outcome), *(word for word in plain if label_of(word) not in taken)]), None)
