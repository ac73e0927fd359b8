"""Participants: the lists, each one's record and history, and their flags and corrected details."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, cast

from equipoise.daemon.console.pages.enrolment import measurement
from equipoise.daemon.console.web.fields import Field, Values, reason, under
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.paging import ROWS, Paged, offset_of, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.daemon.console.web.text import in_words, label
from equipoise.service.blinded import ParticipantRecord
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored
from equipoise.trial.events import Flag

pages = Pages()

NO_ARM = "It is kept in the trial's log. Do not name or hint at a treatment."


@pages.view("/participants", Action.SEE_PARTICIPANTS)
def participants(request: PageRequest) -> Answer:
    return _listing(request, "Participants", None)


@pages.view("/due", Action.SEE_PARTICIPANTS)
def due(request: PageRequest) -> Answer:
    return _listing(request, "Outcomes due", "overdue" if request.query("only") else "due")


@pages.view("/participant", Action.SEE_PARTICIPANTS, under="participants")
def participant(request: PageRequest) -> Answer:
    record = record_of(request)
    context = {"record": record, "listed": paged(request, request.trial.participant_history(record.participant)[::-1])}
    return View("site/participant.html", f"Participant {record.participant}", context)


@pages.form("/participant/withdraw", Action.AMEND_RECORD, under="participants")
def withdraw(request: PageRequest) -> Answer:
    record = record_of(request)
    return record_form(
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
    record = record_of(request)
    return record_form(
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
    record = record_of(request)
    return record_form(
        request,
        record,
        "Mark as a duplicate",
        [Field("same_as", "The same person's first id", "code"), reason(NO_ARM)],
        "Mark as a duplicate",
        lambda values: request.trial.mark_duplicate(record.participant, values["same_as"], values["reason"]),
        intro="For a person who was randomized twice, under two ids. The first assignment stands, and this one no "
        "longer counts.",
    )


@pages.form("/participant/lift", Action.AMEND_RECORD, under="participants")
def lift_flag(request: PageRequest) -> Answer:
    record, flag = record_of(request), request.query("flag")
    return record_form(
        request,
        record,
        "Lift a flag",
        [reason(NO_ARM)],
        "Lift the flag",
        lambda values: request.trial.lift_flag(record.participant, cast(Flag, flag), values["reason"]),
        intro="For a flag that was set by mistake. The history keeps both the flag and its lifting.",
        facts={"Flag": in_words(flag)} if flag in record.flags else {},
    )


@pages.form("/participant/strata", Action.AMEND_RECORD, under="participants")
def correct_strata(request: PageRequest) -> Answer:
    """Only the factors that the user changes are sent, so that no other is put back to an old level."""
    record = record_of(request)
    fields = [
        Field(
            f"strata.{factor}",
            label(factor),
            "choice",
            f"Recorded: {record.strata[factor]}.",
            {**{level: level for level in levels}, "": "No change"},
            required=False,
        )
        for factor, levels in request.about.strata.items()
    ]

    def write(values: Values) -> Stored:
        given = under("strata", values)
        return request.trial.correct_strata(record.participant, given, values["reason"], revision=record.revision)

    intro = "The assignment does not change."
    return record_form(request, record, "Correct a stratum", [*fields, reason()], "Save correction", write, intro=intro)


@pages.form("/participant/covariates", Action.AMEND_RECORD, under="participants")
def enter_covariates(request: PageRequest) -> Answer:
    record = record_of(request)
    recorded = {name: f"Recorded: {value:.10g}." for name, value in record.covariates.items()}
    fields = [
        measurement(f"covariates.{name}", name, asked.range, asked.unit, recorded.get(name, ""))
        for name, asked in request.about.covariates.items()
    ]
    if recorded:
        fields.append(reason("Needed only to correct what is recorded.", required=False))

    def write(values: Values) -> Stored:
        given, why = under("covariates", values), values.get("reason") or None
        return request.trial.record_covariates(record.participant, given, why, revision=record.revision)

    return record_form(request, record, "Enter or correct covariates", fields, "Save covariates", write)


def record_of(request: PageRequest) -> ParticipantRecord:
    return request.trial.participant(request.query("id"))


def record_form(
    request: PageRequest,
    record: ParticipantRecord,
    title: str,
    fields: Sequence[Field],
    button: str,
    write: Callable[[Values], Stored],
    *,
    notice: str = "saved",
    intro: str = "",
    facts: Mapping[str, str] | None = None,
) -> Form:
    """A form that names the participant and returns to their record. It goes stale when the record changes."""
    return Form(
        title,
        fields,
        button,
        lambda values: done(request, write(values), notice, "participant", id=record.participant),
        intro,
        facts={"Participant": record.participant, "Site": record.site, **(facts or {})},
        basis=record.revision,
        blocked="The trial is closed, and its data are locked." if request.about.phase == "closed" else None,
        cancel=request.url("participant", id=record.participant),
    )


def _listing(request: PageRequest, title: str, outstanding: Literal["due", "overdue"] | None) -> View:
    offset = offset_of(request)
    found = request.trial.participants(request.query("site") or None, request.query("q"), outstanding, offset, ROWS)
    context = {"listed": Paged(found.participants, found.total, offset), "outstanding": outstanding}
    return View("site/participants.html", title, context)
