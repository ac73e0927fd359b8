"""Randomizing in three steps: the details, a review, and the answer. Only the review's button writes."""

import json
from dataclasses import replace

from starlette.responses import Response

from equipoise.daemon.console.web import forms
from equipoise.daemon.console.web.forms import Field, Form, Values, choice
from equipoise.daemon.console.web.rendering import label
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.blinded import Overview
from equipoise.service.permissions import Action
from equipoise.trial.requests import Enrolment
from equipoise.trial.text import clean_name

pages = Pages()

STRATUM = "stratum."


@pages.view("/randomize", Action.RANDOMIZE)
def details(request: PageRequest) -> Answer:
    form = _details_form(request)
    return forms.shown(request, form, {field.name: request.query(field.name) or field.initial for field in form.fields})


@pages.form("/randomize/review", Action.RANDOMIZE, under="randomize")
def review(request: PageRequest) -> Answer:
    """What is randomized is what the address says, which is what the page showed."""
    form = _details_form(request)
    values = {field.name: request.query(field.name) for field in form.fields}
    if errors := forms.unanswered(form.fields, values):
        return forms.shown(request, form, values, errors)
    try:
        clean_name("participant id", values["participant"])
        if request.posted is not None:
            return form.act(values)
    except Refused as refusal:
        return forms.refused(request, form, values, refusal)
    try:
        return request.go("assignment", id=request.trial.participant(values["participant"]).participant, repeat=1)
    except NotFound:
        facts = {field.label: field.choices.get(values[field.name], values[field.name]) for field in form.fields}
        return replace(form, title="Check before you randomize", facts=facts, template="site/review.html")


@pages.view("/assignment", Action.RANDOMIZE, under="randomize")
def assignment(request: PageRequest) -> Answer:
    """The kit is the one that they hold now, so a replaced one is never given again."""
    record, repeat = request.trial.participant(request.query("id")), bool(request.query("repeat"))
    context = {"record": record, "repeat": repeat, "receipt": request.trial.assignment(record.participant).receipt}
    return View("site/assignment.html", "Already randomized" if repeat else "Randomized", context)


def site_field(request: PageRequest, action: str) -> Field:
    sites = [site for site in request.about.sites if request.may(action, site)]
    return choice("site", "Site", sites, clue="^Site .* is suspended")


def strata_fields(about: Overview, present: Values | None = None) -> list[Field]:
    return [
        choice(STRATUM + factor, label(factor), levels, initial=(present or {}).get(factor, ""))
        for factor, levels in about.strata.items()
    ]


def strata_of(about: Overview, values: Values) -> dict[str, str]:
    return {factor: values[STRATUM + factor] for factor in about.strata}


def _details_form(request: PageRequest) -> Form:
    about, site = request.about, site_field(request, "RANDOMIZE")
    hint = "The id that the trial gave them. Never their name."
    fields = [Field("participant", "Participant id", "code", hint, clue="^(The p|P)articipant "), site]
    fields += strata_fields(about)
    if about.eligibility:
        subsets = {json.dumps(arms): "Only " + ", ".join(arms) for arms in about.eligibility}
        fields.append(Field("eligible", "Eligible for", "choice", choices={"null": "Every arm", **subsets}))

    def act(values: Values) -> Response:
        eligible = json.loads(values.get("eligible", "null"))
        given, new = request.trial.enrol(
            Enrolment(values["participant"], values["site"], strata_of(about, values), eligible)
        )
        return request.go("assignment", id=given.participant, repeat=None if new else 1)

    context = {"sites": list(site.choices)}
    return Form("Randomize a participant", fields, "Continue", act, template="site/randomize.html", context=context)
