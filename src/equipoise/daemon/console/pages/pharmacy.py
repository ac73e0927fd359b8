"""The unblinded pharmacist's pages: an arm by its number, and the kits."""

from datetime import UTC, datetime
from itertools import groupby

from starlette.responses import Response

from equipoise.daemon.console.pages.randomizing import site_field, strata_fields, strata_of
from equipoise.daemon.console.web.forms import Field, Form, Values, done, lines, reason
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.permissions import Action

pages = Pages()

GIVEN = {"pharmacist": ("number", "Randomization number"), "kit": ("kit", "Kit code")}


@pages.view("/look-up", Action.DISPENSE)
def look_up(request: PageRequest) -> Answer:
    numbered = request.about.masking == "pharmacist"
    field = Field("number", "Randomization number or participant id" if numbered else "Participant id", "code")
    found, error = None, None
    if number := request.query("number"):
        try:
            found = request.trial.look_up(number)
        except NotFound as refusal:
            error = refusal.message
    context = {"field": field, "found": found, "error": error}
    return View("pharmacy/look_up.html", "Look up an arm", context, 404 if error else 200)


@pages.view("/kits", Action.DISPENSE)
def kit_stock(request: PageRequest) -> Answer:
    shelves = request.trial.kit_stock()
    sites = [list(own) for site, own in groupby(shelves, lambda shelf: shelf.site) if matches(request, site)]
    sites.sort(key=lambda own: not any(shelf.low for shelf in own))
    context = {
        "listed": paged(request, [shelf for own in sites for shelf in own]),
        "low": len({shelf.site for shelf in shelves if shelf.low}),
    }
    return View("pharmacy/kits.html", "Kit stock", context)


@pages.view("/kits/codes", Action.DISPENSE, under="kits")
def kit_codes(request: PageRequest) -> Answer:
    shelves = [shelf for shelf in request.trial.kit_stock() if shelf.site == request.query("site")]
    if not shelves:
        raise NotFound("You keep no kits at that site.")
    kits = sorted((code, shelf.arm) for shelf in shelves for code in shelf.codes if matches(request, code, shelf.arm))
    return View("pharmacy/kit_codes.html", f"Kits in stock at {shelves[0].site}", {"listed": paged(request, kits)})


@pages.form("/kits/retire", Action.DISPENSE, under="kits")
def retire_kits(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        codes, damaged = lines(values["codes"]), values["condition"] == "damaged"
        stored = request.trial.retire_kits(codes, "damaged" if damaged else "expired")
        return done(request, stored, "retired", "kits")

    fields = [
        Field("codes", "Kit codes", "lines", "One on each line.", initial=request.query("code"), clue="[Kk]it ['\"]"),
        Field("condition", "Condition", "choice", choices={"damaged": "Damaged", "expired": "Expired"}),
    ]
    intro = "These kits will never be given. It cannot be undone."
    return Form("Mark kits damaged or expired", fields, "Take out of stock", act, intro, cancel=request.url("kits"))


@pages.form("/manual", Action.ENTER_MANUAL, under="look-up")
def enter_manual(request: PageRequest) -> Answer:
    about = request.about

    def act(values: Values) -> Response:
        try:
            at = datetime.fromisoformat(values["at"] + "Z").astimezone(UTC)
        except ValueError:
            raise Refused("Give the time as 2027-01-31T14:05.") from None
        stored = request.trial.enter_manual(
            values["participant"],
            values["site"],
            values["arm"],
            randomized_at=at,
            reason=values["reason"],
            strata=strata_of(about, values),
            number=values.get("number") or None,
            kit=values.get("kit") or None,
        )
        return done(request, stored, "saved", "look-up", number=values["participant"])

    fields = [
        Field("participant", "Participant id", "code", clue="^(The p|P)articipant "),
        site_field(request, "ENTER_MANUAL"),
        *strata_fields(about),
        Field("arm", "Arm", "code", clue="^Unknown arm"),
        *([Field(*given, "code", required=False)] if (given := GIVEN.get(about.masking)) else []),
        Field("at", "When it was made, in UTC", "datetime-local", clue="time|future"),
        reason(),
    ]
    intro = "For an assignment that was made by hand during an outage. The log marks it as not drawn here."
    return Form(
        "Enter an assignment made by hand", fields, "Save assignment", act, intro, cancel=request.url("look-up")
    )
