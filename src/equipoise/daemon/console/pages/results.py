"""What the statistician and the monitoring committee see: posteriors, weights, safety and verdicts."""

from functools import lru_cache

import msgspec
from starlette.responses import Response

from equipoise.audit.timeline import Timeline
from equipoise.daemon.console.web.forms import Field, Form, Values, done, reason
from equipoise.daemon.console.web.paging import ROWS
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.design import describe, utility_table
from equipoise.errors import NotFound
from equipoise.reports.weights import weights_plot
from equipoise.service.permissions import Action

pages = Pages()

NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'


@pages.view("/results", Action.READ_UNBLINDED, slow=True)
def results(request: PageRequest) -> Answer:
    trial, as_of = request.trial, request.number("as_of")
    context = {"status": trial.status(as_of, curves=True), "design": trial.design(), "as_of": as_of}
    return View("results/results.html", "Results" if as_of is None else f"Results as of event {as_of:,}", context)


@pages.view("/weights.svg", Action.READ_UNBLINDED, slow=True)
def weights(request: PageRequest) -> Answer:
    """An image of its own, so that the results do not wait for it."""
    timeline = request.trial.weights_over_time(request.number("as_of"))
    return Response(_plot(msgspec.json.encode(timeline)), media_type="image/svg+xml")


@pages.view("/looks", Action.READ_UNBLINDED, slow=True)
def looks(request: PageRequest) -> Answer:
    found = request.trial.events("LookTaken", before=request.number("before"), limit=ROWS)
    return View(
        "results/looks.html", "Looks", {"found": found, "external": request.trial.design().allocation.posterior}
    )


@pages.form("/looks/take", Action.STEER, under="looks")
def take_look(request: PageRequest) -> Answer:
    return Form(
        "Take an unscheduled look",
        [reason()],
        "Take the look",
        lambda values: done(request, request.trial.look(values["reason"]), "saved", "looks"),
        "It runs the stopping rules, and later draws use it. To see the results without that, open Results.",
        cancel=request.url("looks"),
    )


@pages.form("/verdict", Action.DECIDE, under="results")
def decide(request: PageRequest) -> Answer:
    number = request.number("id")
    verdict = next((each for each in request.trial.status().verdicts if each.id == number), None)
    if verdict is None:
        raise NotFound("There is no such verdict.")

    def act(values: Values) -> Response:
        stored = request.trial.decide(verdict.id, accept=values["decision"] == "accept", reason=values["reason"])
        return done(request, stored, "signed", "results")

    options = {"accept": "Accept: it takes effect now", "overrule": "Overrule: nothing changes"}
    return Form(
        f"Decide verdict {verdict.id}",
        [Field("decision", "The committee's decision", "choice", choices=options), reason()],
        "Sign the decision",
        act,
        signs=Action.DECIDE,
        cancel=request.url("results"),
        template="results/verdict.html",
        context={"verdict": verdict},
    )


@pages.view("/design", Action.READ_UNBLINDED)
def design(request: PageRequest) -> Answer:
    found = request.trial.design()
    return View("results/design.html", "Design", {"sections": describe(found), "utilities": utility_table(found)})


@lru_cache(maxsize=16)
def _plot(timeline: bytes) -> str:
    return str(weights_plot(msgspec.json.decode(timeline, type=Timeline))).replace("<svg ", f"<svg {NAMESPACES} ", 1)
