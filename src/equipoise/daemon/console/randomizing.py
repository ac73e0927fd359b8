"""Randomizing in three steps: the details, a review, and the answer. Only the review's button writes."""

import json
from dataclasses import replace

from starlette.responses import Response

from equipoise.daemon.console import forms
from equipoise.daemon.console.forms import Field, Form, Values, choice
from equipoise.daemon.console.rendering import label
from equipoise.daemon.console.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.blinded import Overview
from equipoise.service.permissions import Action
from equipoise.trial.requests import Enrolment
from equipoise.trial.text import clean_name

pages = Pages()

STRATUM = "stratum."


@pages.view("/randomize", Action.RANDOMIZE)
def details(visit: PageRequest) -> Answer:
    form = _details_form(visit)
    return forms.shown(visit, form, {field.name: visit.asked(field.name) or field.initial for field in form.fields})


@pages.form("/randomize/review", Action.RANDOMIZE, under="randomize")
def review(visit: PageRequest) -> Answer:
    """What is randomized is what the address says, which is what the page showed."""
    form = _details_form(visit)
    values = {field.name: visit.asked(field.name) for field in form.fields}
    if errors := forms.unanswered(form.fields, values):
        return forms.shown(visit, form, values, errors)
    try:
        clean_name("participant id", values["participant"])
        if visit.posted is not None:
            return form.act(values)
    except Refused as refusal:
        return forms.refused(visit, form, values, refusal)
    try:
        return visit.go("assignment", id=visit.trial.participant(values["participant"]).participant, repeat=1)
    except NotFound:
        facts = {field.label: field.choices.get(values[field.name], values[field.name]) for field in form.fields}
        return replace(form, title="Check before you randomize", facts=facts, template="review.html")


@pages.view("/assignment", Action.RANDOMIZE, under="randomize")
def assignment(visit: PageRequest) -> Answer:
    """The kit is the one that they hold now, so a replaced one is never given again."""
    record, repeat = visit.trial.participant(visit.asked("id")), bool(visit.asked("repeat"))
    context = {"record": record, "repeat": repeat, "receipt": visit.trial.assignment(record.participant).receipt}
    return View("assignment.html", "Already randomized" if repeat else "Randomized", context)


def site_field(visit: PageRequest, action: str) -> Field:
    sites = [site for site in visit.about.sites if visit.may(action, site)]
    return choice("site", "Site", sites, clue="^Site .* is suspended")


def strata_fields(about: Overview, present: Values | None = None) -> list[Field]:
    return [
        choice(STRATUM + factor, label(factor), levels, initial=(present or {}).get(factor, ""))
        for factor, levels in about.strata.items()
    ]


def strata_of(about: Overview, values: Values) -> dict[str, str]:
    return {factor: values[STRATUM + factor] for factor in about.strata}


def _details_form(visit: PageRequest) -> Form:
    about, site = visit.about, site_field(visit, "RANDOMIZE")
    hint = "The id that the trial gave them. Never their name."
    fields = [Field("participant", "Participant id", "code", hint, clue="^(The p|P)articipant "), site]
    fields += strata_fields(about)
    if about.eligibility:
        subsets = {json.dumps(arms): "Only " + ", ".join(arms) for arms in about.eligibility}
        fields.append(Field("eligible", "Eligible for", "choice", choices={"null": "Every arm", **subsets}))

    def act(values: Values) -> Response:
        eligible = json.loads(values.get("eligible", "null"))
        given, new = visit.trial.enrol(
            Enrolment(values["participant"], values["site"], strata_of(about, values), eligible)
        )
        return visit.go("assignment", id=given.participant, repeat=None if new else 1)

    context = {"sites": list(site.choices)}
    return Form("Randomize a participant", fields, "Continue", act, template="randomize.html", context=context)
