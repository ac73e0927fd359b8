"""Blinded oversight: recruitment, completeness, the open report, sites and the nightly checks."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from equipoise.daemon.console.web.charts import monthly_columns
from equipoise.daemon.console.web.fields import Field, Values, reason
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.service.nightly.runs import PastRun, recent_runs
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

pages = Pages()

BUSIEST_SITES = 5


@pages.view("/progress", Action.OVERSEE)
def progress(request: PageRequest) -> Answer:
    context = _progress(request, BUSIEST_SITES) | {"short_of_kits": request.trial.stock_warnings()}
    return View("oversight/progress.html", "Progress", context)


@pages.view("/open-report", Action.OVERSEE, under="progress", pool="slow")
def open_report(request: PageRequest) -> Answer:
    """For the open session of a committee's meeting. It is built from blinded data only.

    An unblinded reader can prepare it as of a look. It then gives the day, and does not mention the look.
    """
    return View("oversight/open_report.html", "Open report", _progress(request, None, request.number("as_of")))


@pages.view("/sites", Action.OVERSEE)
def sites(request: PageRequest) -> Answer:
    found, order = request.trial.progress(), request.query("order")
    rows = [(name, found.sites[name]) for name in sorted(found.sites, key=str.casefold) if matches(request, name)]
    if order == "most_participants":
        rows.sort(key=lambda row: -row[1].participants)
    elif order == "most_overdue":
        rows.sort(key=lambda row: -row[1].outcomes.get("overdue", 0))
    return View("oversight/sites.html", "Sites", {"progress": found, "listed": paged(request, rows)})


@pages.view("/checks", Action.OVERSEE)
def checks(request: PageRequest) -> Answer:
    return View("oversight/checks.html", "Nightly checks", {"runs": nightly_runs(request, 30)})


@pages.form("/sites/add", Action.MANAGE_SITES, under="sites")
def add_site(request: PageRequest) -> Answer:
    def write(values: Values) -> Stored:
        return request.trial.add_site(values["site"], values["zone"] or None)

    return Form(
        "Add a site",
        [Field("site", "Name of the site", hint="It cannot be changed later."), _zone_field("", required=False)],
        "Add site",
        lambda values: done(request, write(values), "saved", "sites", q=values["site"]),
        "An administrator then gives the site's staff their roles there.",
        cancel=request.url("sites"),
    )


@pages.form("/sites/zone", Action.MANAGE_SITES, under="sites")
def set_zone(request: PageRequest) -> Answer:
    zone = request.about.zones.get(request.query("site"), "")
    return _site_form(
        request,
        "Set the time zone",
        "Times at this site are then shown in its own zone, beside UTC.",
        _zone_field(zone, required=True),
        lambda site, chosen: request.trial.set_site_zone(site, chosen),
    )


@pages.form("/sites/suspend", Action.MANAGE_SITES, under="sites")
def suspend_site(request: PageRequest) -> Answer:
    intro = "The site cannot randomize, and can still enter outcomes."
    return _site_form(request, "Suspend the site", intro, reason(), lambda *given: request.trial.suspend_site(*given))


@pages.form("/sites/reinstate", Action.MANAGE_SITES, under="sites")
def reinstate_site(request: PageRequest) -> Answer:
    intro = "The site can randomize again."
    return _site_form(
        request, "Reinstate the site", intro, reason(), lambda *given: request.trial.reinstate_site(*given)
    )


def nightly_runs(request: PageRequest, limit: int) -> list[PastRun]:
    return recent_runs(request.home, limit, trial=request.about.id, caller=request.caller)


def _progress(request: PageRequest, most_sites: int | None, as_of: int | None = None) -> dict[str, Any]:
    found = request.trial.progress(as_of)
    at = request.trial.events(before=as_of + 1, limit=1).events[0].at if as_of else None
    return {
        "past": at,
        "progress": found,
        "totals": sum(map(Counter, found.outcomes.values()), Counter[str]()),
        "months": monthly_columns(found.by_month, at or request.home.clock()),
        "sites": sorted(found.sites.items(), key=lambda site: -site[1].participants)[:most_sites],
        "check": next(iter(nightly_runs(request, 1)), None),
    }


def _site_form(request: PageRequest, title: str, intro: str, field: Field, write: Callable[[str, str], Stored]) -> Form:
    site, trial = request.query("site"), request.about
    state = "Suspended" if site in trial.suspended_sites else "Not suspended"
    return Form(
        title,
        [field],
        title,
        lambda values: done(request, write(site, values[field.name]), "saved", "sites", q=site),
        intro,
        facts={"Site": site, "State": state, "Time zone": trial.zones.get(site, "Not set")},
        cancel=request.url("sites", q=site),
    )


def _zone_field(initial: str, *, required: bool) -> Field:
    return Field("zone", "Time zone", "choice", choices=_zones(), initial=initial, required=required)


@cache
def _zones() -> dict[str, str]:
    """The zones that are named for a place. The others are old aliases."""
    return {zone: zone for zone in sorted(available_timezones()) if "/" in zone and not zone.startswith("Etc/")}
