"""The alerts that were raised, and whether anyone was sent them."""

from equipoise.daemon.console.web.paging import ROWS, offset_of
from equipoise.daemon.console.web.routing import TRIAL, Answer, PageRequest, Pages, View
from equipoise.service.alerts.history import list_alerts
from equipoise.service.permissions import Action

pages = Pages("")


@pages.view(f"{TRIAL}/alerts", Action.READ_ALERTS)
def trial_alerts(request: PageRequest) -> Answer:
    return _alerts(request, request.about.id)


@pages.view("/alerts", Action.ADMINISTER)
def all_alerts(request: PageRequest) -> Answer:
    return _alerts(request, None)


def _alerts(request: PageRequest, trial: str | None) -> View:
    found = list_alerts(request.home, request.caller, trial, ROWS + 1, offset_of(request))
    context = {
        "alerts": found[:ROWS],
        "number": request.number("page") or 1,
        "more": len(found) > ROWS,
        "unblinded": any(alert.audience != "operators" for alert in found[:ROWS]),
    }
    return View("oversight/alerts.html", "Alerts", context)
