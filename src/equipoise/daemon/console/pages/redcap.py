"""The REDCap connector's status, and the records that need someone's attention."""

from datetime import timedelta

from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.service.connectors import redcap
from equipoise.service.permissions import Action

pages = Pages()

LONGEST_SILENCE = timedelta(minutes=10)


@pages.view("/redcap", Action.OVERSEE)
def status(request: PageRequest) -> Answer:
    found = redcap.status(request.home, request.about.id, request.caller)
    context = {
        "status": found,
        "silent": found.polled_at is None or request.home.clock() - found.polled_at > LONGEST_SILENCE,
        "listed": paged(request, [each for each in found.problems if matches(request, each.record, each.kind)]),
    }
    return View("oversight/redcap.html", "REDCap", context)
