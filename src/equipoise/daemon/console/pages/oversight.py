"""Blinded oversight: recruitment, completeness, sites and the nightly checks; and pausing, ending and closing."""

from collections import Counter
from collections.abc import Callable

from equipoise.daemon.console.web.charts import monthly_columns
from equipoise.daemon.console.web.forms import Field, Form, done, reason
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.service.nightly.runs import PastRun, recent_runs
from equipoise.service.permissions import MEANINGS, Action
from equipoise.service.store.pending_write import Stored

pages = Pages()

TOP_SITES = 5


@pages.view("/progress", Action.OVERSEE)
def progress(request: PageRequest) -> Answer:
    found = request.trial.progress()
    context = {
        "progress": found,
        "totals": sum(map(Counter, found.outcomes.values()), Counter[str]()),
        "months": monthly_columns(found.by_month, request.home.clock()),
        "sites": sorted(found.sites.items(), key=lambda site: -site[1].participants)[:TOP_SITES],
        "check": next(iter(nightly_runs(request, 1)), None),
    }
    return View("oversight/progress.html", "Progress", context)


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
    return Form(
        "Add a site",
        [Field("site", "Name of the site", hint="It cannot be changed later.", clue="^The site")],
        "Add site",
        lambda values: done(request, request.trial.add_site(values["site"]), "saved", "sites", q=values["site"]),
        "An administrator then gives the site's staff their roles there.",
        cancel=request.url("sites"),
    )


@pages.form("/sites/suspend", Action.MANAGE_SITES, under="sites")
def suspend_site(request: PageRequest) -> Answer:
    intro = "The site cannot randomize, and can still enter outcomes."
    return _about_site(request, "Suspend", intro, lambda site, why: request.trial.suspend_site(site, why))


@pages.form("/sites/reinstate", Action.MANAGE_SITES, under="sites")
def reinstate_site(request: PageRequest) -> Answer:
    intro = "The site can randomize again."
    return _about_site(request, "Reinstate", intro, lambda site, why: request.trial.reinstate_site(site, why))


@pages.form("/pause", Action.PAUSE, under="progress")
def pause(request: PageRequest) -> Answer:
    intro = "No site can randomize until the trial is resumed. Outcomes and emergency unblinding go on."
    return _step(request, "Pause randomization", intro, Action.PAUSE, lambda why: request.trial.pause(why))


@pages.form("/resume", Action.PAUSE, under="progress")
def resume(request: PageRequest) -> Answer:
    action, intro = Action.PAUSE, "Every site that is not suspended can randomize again."
    if halted := request.trial.progress().halted:
        action, intro = Action.LIFT_HALT, f"Randomization is halted. {halted}"
    elif request.about.phase == "follow-up":
        action, intro = Action.RESTART, "This undoes an end of recruitment that a statistician ordered."
    return _step(request, "Resume randomization", intro, action, lambda why: request.trial.resume(why))


@pages.form("/end-recruitment", Action.END_RECRUITMENT, under="progress")
def end_recruitment(request: PageRequest) -> Answer:
    intro = "The trial goes into follow-up. Nobody else is randomized, and outcomes are still accepted."
    return _step(
        request, "End recruitment", intro, Action.END_RECRUITMENT, lambda why: request.trial.end_recruitment(why)
    )


@pages.form("/close", Action.CLOSE, under="progress")
def close(request: PageRequest) -> Answer:
    intro = "This takes the final look and locks the data."
    why = reason("Needed only while outcomes are outstanding.", required=False)
    return _step(request, "Close the trial", intro, Action.CLOSE, lambda given: request.trial.close(given or None), why)


@pages.form("/reopen", Action.REOPEN, under="progress")
def reopen(request: PageRequest) -> Answer:
    intro = "The trial goes back into follow-up. The final look stays in the log."
    return _step(request, "Reopen the trial", intro, Action.REOPEN, lambda why: request.trial.reopen(why))


def nightly_runs(request: PageRequest, limit: int) -> list[PastRun]:
    return recent_runs(request.home, limit, trial=request.about.id, caller=request.caller)


def _about_site(request: PageRequest, verb: str, intro: str, write: Callable[[str, str], Stored]) -> Form:
    site = request.query("site")
    return Form(
        f"{verb} a site",
        [reason()],
        f"{verb} the site",
        lambda values: done(request, write(site, values["reason"]), "saved", "sites", q=site),
        intro,
        {"Site": site},
        cancel=request.url("sites"),
    )


def _step(
    request: PageRequest,
    title: str,
    intro: str,
    action: Action,
    write: Callable[[str], Stored],
    why: Field | None = None,
) -> Form:
    signed = action in MEANINGS
    return Form(
        title,
        [why or reason()],
        f"Sign and {title.lower()}" if signed else title,
        lambda values: done(request, write(values["reason"]), "signed" if signed else "saved", "progress"),
        intro,
        signs=action if signed else None,
        cancel=request.url("progress"),
    )
