"""Randomizing in three steps: the details, a review, and the answer. Only the review's button writes."""

from dataclasses import replace

from starlette.responses import Response

from equipoise.daemon.console.pages.enrolment import eligible_of, enrolment_fields, site_field
from equipoise.daemon.console.web import fields, forms
from equipoise.daemon.console.web.fields import Values, under
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.blinded import ParticipantRecord
from equipoise.service.permissions import Action
from equipoise.service.store.doubt import RECORD_DAMAGED
from equipoise.trial.requests import Enrolment
from equipoise.trial.text import clean_name

pages = Pages()


@pages.view("/randomize", Action.RANDOMIZE)
def details(request: PageRequest) -> Answer:
    form = _details_form(request)
    return forms.shown(request, form, {field.name: request.query(field.name) or field.initial for field in form.fields})


@pages.form("/randomize/review", Action.RANDOMIZE, under="randomize")
def review(request: PageRequest) -> Answer:
    """The details are in the address, so what is randomized is what the page showed."""
    form = _details_form(request)
    values = fields.read(form.fields, request.http.query_params)
    if errors := fields.errors_in(form.fields, values):
        return forms.shown(request, form, values, errors)
    try:
        clean_name("participant id", values["participant"], field="participant")
        if request.posted is not None:
            return form.act(values)
    except Refused as refusal:
        return forms.refused(request, form, values, refusal)
    entered = {field.label: field.choices.get(values[field.name], values[field.name]) for field in form.fields}
    try:
        record = request.trial.participant(values["participant"])
    except NotFound:
        context = {"entered": entered, "site": values["site"]}
        return replace(form, title="Check before you randomize", template="site/review.html", context=context)
    labels = {field.name: field.label for field in form.fields}
    if differing := [(labels[name], was, entered[labels[name]]) for name, was in _differences(record, values).items()]:
        return View(
            "site/other_details.html",
            "Already randomized, with other details",
            {"record": record, "differing": differing},
            409,
        )
    return request.go("assignment", id=record.participant, repeat=1)


@pages.view("/assignment", Action.RANDOMIZE, under="randomize")
def assignment(request: PageRequest) -> Answer:
    """Shows the kit that the participant holds now, so a replaced one is never given again."""
    record, repeat = request.trial.participant(request.query("id")), bool(request.query("repeat"))
    given = request.trial.assignment(record.participant)
    warning = given.warning if given.warning == RECORD_DAMAGED else None
    context = {"record": record, "repeat": repeat, "receipt": given.receipt, "warning": warning}
    return View("site/assignment.html", "Already randomized" if repeat else "Randomized", context)


def _details_form(request: PageRequest) -> Form:
    def act(values: Values) -> Response:
        enrolment = Enrolment(
            values["participant"],
            values["site"],
            strata=under("strata", values),
            eligible=eligible_of(values),
            covariates=under("covariates", values),
        )
        given, new = request.trial.enrol(enrolment)
        return request.go("assignment", id=given.participant, repeat=None if new else 1)

    context = {"sites": list(site_field(request, "RANDOMIZE").choices)}
    asked = enrolment_fields(request, "RANDOMIZE")
    return Form("Randomize a participant", asked, "Continue", act, template="site/randomize.html", context=context)


def _differences(record: ParticipantRecord, values: Values) -> dict[str, str]:
    """What the record says, for each field in which it differs from the details that were just entered."""
    recorded = {"site": record.site} | {f"strata.{factor}": level for factor, level in record.strata.items()}
    found = {name: was for name, was in recorded.items() if values[name] != was}
    if "eligible" in values and set(eligible_of(values) or ()) != set(record.eligible or ()):
        found["eligible"] = "Only " + ", ".join(record.eligible) if record.eligible else "Every arm"
    for name, given in under("covariates", values).items():
        if name in record.covariates and not _is_number(given, record.covariates[name]):
            found[f"covariates.{name}"] = f"{record.covariates[name]:.10g}"
    return found


def _is_number(text: str, number: float) -> bool:
    try:
        return float(text) == number
    except ValueError:
        return False
