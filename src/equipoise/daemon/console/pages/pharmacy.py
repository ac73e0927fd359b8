"""The pharmacy: looking up an arm, keeping and replacing kits, and entering an assignment that was made by hand."""

from dataclasses import replace
from itertools import groupby

from starlette.responses import Response

from equipoise.daemon.console.pages.enrolment import (
    eligible_of,
    enrolment_fields,
    participant_field,
    participant_fields,
    participant_of,
    site_field,
)
from equipoise.daemon.console.pages.participants import NO_ARM
from equipoise.daemon.console.web import forms
from equipoise.daemon.console.web.fields import Field, Values, choice, confirmation, instant, lines, reason, under
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.permissions import Action

pages = Pages()

GIVEN = {"pharmacist": ("number", "Randomization number"), "kit": ("kit", "Kit code")}
DESPITE_WITHDRAWAL = confirmation(
    "despite_withdrawal", "This participant has withdrawn", "They are still being treated, and need a new kit"
)


@pages.view("/look-up", Action.DISPENSE)
def look_up(request: PageRequest) -> Answer:
    """`number` is what a person typed. `id` comes from the console's own links, and is never read as a number."""
    found, error = None, None
    if wanted := request.query("number") or request.query("id"):
        try:
            found = request.trial.look_up(wanted, by_id=not request.query("number"))
        except Refused as refusal:
            error = refusal.message
    context = {"field": replace(participant_field(request), name="number"), "found": found, "error": error}
    return View("pharmacy/look_up.html", "Look up an arm", context, 404 if error else 200)


@pages.view("/kits", Action.DISPENSE)
def kit_stock(request: PageRequest) -> Answer:
    shelves = request.trial.kit_stock()
    sites = [list(own) for site, own in groupby(shelves, lambda shelf: shelf.site) if matches(request, site)]
    sites.sort(key=lambda own: not any(shelf.low or shelf.expiring for shelf in own))
    context = {
        "listed": paged(request, [shelf for own in sites for shelf in own]),
        "low": len({shelf.site for shelf in shelves if shelf.low}),
        "uncounted": sorted({shelf.site for shelf in shelves if shelf.uncounted}),
        "expiring": sum(shelf.expiring for shelf in shelves),
    }
    return View("pharmacy/kits.html", "Kit stock", context)


@pages.view("/kits/codes", Action.DISPENSE, under="kits")
def kit_codes(request: PageRequest) -> Answer:
    shelves = [shelf for shelf in request.trial.kit_stock() if shelf.site == request.query("site")]
    if not shelves:
        raise NotFound("You keep no kits at that site.")
    kits = [
        (kit, shelf.arm) for shelf in shelves for kit in shelf.kits if matches(request, kit.code, kit.lot, shelf.arm)
    ]
    listed = paged(request, sorted(kits, key=lambda pair: pair[0].code))
    return View("pharmacy/kit_codes.html", f"Kits in stock at {shelves[0].site}", {"listed": listed})


@pages.form("/kits/retire", Action.DISPENSE, under="kits")
def retire_kits(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        codes, damaged = lines(values["codes"]), values["condition"] == "damaged"
        stored = request.trial.retire_kits(codes, "damaged" if damaged else "expired")
        return done(request, stored, "retired", "kits")

    fields = [
        Field("codes", "Kit codes", "lines", "One on each line.", initial=request.query("code")),
        Field("condition", "Condition", "choice", choices={"damaged": "Damaged", "expired": "Expired"}),
    ]
    intro = "These kits will never be given. It cannot be undone."
    return Form("Mark kits damaged or expired", fields, "Take out of stock", act, intro, cancel=request.url("kits"))


@pages.form("/replace-kit", Action.REPLACE_KIT, under="participants")
def replace_kit(request: PageRequest) -> Answer:
    """Leads to a page that shows the kit held now, so that a reload never names a superseded one."""
    at_the_site = request.may("RANDOMIZE")

    def act(values: Values) -> View | Response:
        despite = bool(values.get(DESPITE_WITHDRAWAL.name))
        try:
            replaced = request.trial.replace_kit(participant_of(values), values["reason"], despite_withdrawal=despite)
        except Refused as refusal:
            if refusal.code != "withdrawn":
                raise
            asking = replace(form, fields=[*form.fields, DESPITE_WITHDRAWAL])
            warning = "No kit was given. Tick the box only if they are still being treated."
            return forms.shown(request, asking, values, {DESPITE_WITHDRAWAL.name: warning}, status=409)
        return request.go("assignment" if at_the_site else "look-up", id=replaced.participant, done="replaced")

    whom = request.sent("participant") or request.query("id")
    confirmed = [DESPITE_WITHDRAWAL] if request.sent(DESPITE_WITHDRAWAL.name) else []
    form = Form(
        "Replace a kit",
        [*participant_fields(request), reason(NO_ARM), *confirmed],
        "Replace the kit",
        act,
        "For a kit that was lost or damaged after it was given. The new kit holds the same treatment.",
        facts=_kit_held(request),
        current=request.url("participants", q=whom) if at_the_site else request.url("look-up", number=whom),
    )
    return form


def _kit_held(request: PageRequest) -> dict[str, str]:
    """The kit of the participant whom the address names, so that the form goes stale if a colleague replaces it."""
    if not request.query("id"):
        return {}
    try:
        if request.may("SEE_PARTICIPANTS"):
            kit = request.trial.participant(request.query("id")).kit
        else:
            kit = request.trial.look_up(request.query("id"), by_id=True).kit
    except NotFound:
        return {}
    return {f"Kit held by {request.query('id')}": kit or ""}


@pages.form("/kits/count", Action.DISPENSE, under="kits")
def count_kits(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        if not values["codes"] and not values["empty"]:
            raise Refused("List the kits, or tick the box below if there are none.", field="codes")
        return done(request, request.trial.count_kits(values["site"], lines(values["codes"])), "saved", "kits")

    codes = Field("codes", "Kit codes on the shelf", "lines", "Every one, each on its own line.", required=False)
    intro = "Any kit in stock that you leave out is marked as missing, and is not given until a later count finds it."
    empty = confirmation("empty", "If there are none", "The shelf is empty", required=False)
    fields = [site_field(request, "DISPENSE"), codes, empty]
    return Form("Count the kits", fields, "Save the count", act, intro, destructive=True, cancel=request.url("kits"))


@pages.form("/kits/given", Action.DISPENSE, under="kits")
def record_replacement(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        replaced = request.trial.replace_kit(participant_of(values), values["reason"], kit=values["kit"])
        return request.go("look-up", id=replaced.participant, done="replaced")

    fields = [*participant_fields(request), Field("kit", "The kit that they were given", "code"), reason(NO_ARM)]
    intro = "For a replacement kit that was given during an outage, or that a restore of the database has lost."
    return Form("Record a replacement made by hand", fields, "Save replacement", act, intro, cancel=request.url("kits"))


@pages.form("/manual", Action.ENTER_MANUAL, under="look-up")
def enter_manual(request: PageRequest) -> Answer:
    trial = request.about

    def act(values: Values) -> Response:
        stored = request.trial.enter_manual(
            values["participant"],
            values["site"],
            values["arm"],
            randomized_at=instant(values, "randomized_at"),
            reason=values["reason"],
            strata=under("strata", values),
            covariates=under("covariates", values),
            eligible=eligible_of(values),
            number=values.get("number") or None,
            kit=values.get("kit"),
        )
        return done(request, stored, "saved", "look-up", id=values["participant"])

    given = GIVEN.get(trial.masking)
    fields = [
        *enrolment_fields(request, "ENTER_MANUAL"),
        choice("arm", "Arm", request.trial.arms()),
        *([Field(*given, "code", required=trial.masking == "kit")] if given else []),
        Field("randomized_at", "When it was made", "datetime-local"),
        choice("zone", "Time zone of that time", ["UTC", *sorted(set(trial.zones.values()) - {"UTC"})]),
        reason(),
    ]
    return Form(
        "Enter an assignment made by hand",
        fields,
        "Save assignment",
        act,
        "For an assignment that was made by hand during an outage. The log marks it as not drawn here.",
        cancel=request.url("look-up"),
        current=request.url("look-up", id=request.sent("participant")),
    )
