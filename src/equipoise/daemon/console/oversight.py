"""Blinded oversight: recruitment, completeness, sites and the nightly checks; and pausing, ending and closing."""

from collections import Counter
from collections.abc import Callable

from equipoise.daemon.console.charts import monthly_columns
from equipoise.daemon.console.forms import Field, Form, done, reason
from equipoise.daemon.console.paging import matches, paged
from equipoise.daemon.console.routing import Answer, PageRequest, Pages, View
from equipoise.service.nightly.runs import PastRun, recent_runs
from equipoise.service.permissions import MEANINGS, Action
from equipoise.service.store.pending_write import Stored

pages = Pages()

TOP_SITES = 5


@pages.view("/progress", Action.OVERSEE)
def progress(visit: PageRequest) -> Answer:
    found = visit.trial.progress()
    context = {
        "progress": found,
        "totals": sum(map(Counter, found.outcomes.values()), Counter[str]()),
        "months": monthly_columns(found.by_month, visit.home.clock()),
        "sites": sorted(found.sites.items(), key=lambda site: -site[1].participants)[:TOP_SITES],
        "check": next(iter(nightly_runs(visit, 1)), None),
    }
    return View("progress.html", "Progress", context)


@pages.view("/sites", Action.OVERSEE)
def sites(visit: PageRequest) -> Answer:
    found, order = visit.trial.progress(), visit.asked("order")
    rows = [(name, found.sites[name]) for name in sorted(found.sites, key=str.casefold) if matches(visit, name)]
    if order == "most_participants":
        rows.sort(key=lambda row: -row[1].participants)
    elif order == "most_overdue":
        rows.sort(key=lambda row: -row[1].outcomes.get("overdue", 0))
    return View("sites.html", "Sites", {"progress": found, "listed": paged(visit, rows)})


@pages.view("/checks", Action.OVERSEE)
def checks(visit: PageRequest) -> Answer:
    return View("checks.html", "Nightly checks", {"runs": nightly_runs(visit, 30)})


@pages.form("/sites/add", Action.MANAGE_SITES, under="sites")
def add_site(visit: PageRequest) -> Answer:
    return Form(
        "Add a site",
        [Field("site", "Name of the site", hint="It cannot be changed later.", clue="^The site")],
        "Add site",
        lambda values: done(visit, visit.trial.add_site(values["site"]), "saved", "sites", q=values["site"]),
        "An administrator then gives the site's staff their roles there.",
        cancel=visit.url("sites"),
    )


@pages.form("/sites/suspend", Action.MANAGE_SITES, under="sites")
def suspend_site(visit: PageRequest) -> Answer:
    intro = "The site cannot randomize, and can still enter outcomes."
    return _about_site(visit, "Suspend", intro, lambda site, why: visit.trial.suspend_site(site, why))


@pages.form("/sites/reinstate", Action.MANAGE_SITES, under="sites")
def reinstate_site(visit: PageRequest) -> Answer:
    intro = "The site can randomize again."
    return _about_site(visit, "Reinstate", intro, lambda site, why: visit.trial.reinstate_site(site, why))


@pages.form("/pause", Action.PAUSE, under="progress")
def pause(visit: PageRequest) -> Answer:
    intro = "No site can randomize until the trial is resumed. Outcomes and emergency unblinding go on."
    return _step(visit, "Pause randomization", intro, Action.PAUSE, lambda why: visit.trial.pause(why))


@pages.form("/resume", Action.PAUSE, under="progress")
def resume(visit: PageRequest) -> Answer:
    action, intro = Action.PAUSE, "Every site that is not suspended can randomize again."
    if halted := visit.trial.progress().halted:
        action, intro = Action.LIFT_HALT, f"Randomization is halted. {halted}"
    elif visit.about.phase == "follow-up":
        action, intro = Action.RESTART, "This undoes an end of recruitment that a statistician ordered."
    return _step(visit, "Resume randomization", intro, action, lambda why: visit.trial.resume(why))


@pages.form("/end-recruitment", Action.END_RECRUITMENT, under="progress")
def end_recruitment(visit: PageRequest) -> Answer:
    intro = "The trial goes into follow-up. Nobody else is randomized, and outcomes are still accepted."
    return _step(visit, "End recruitment", intro, Action.END_RECRUITMENT, lambda why: visit.trial.end_recruitment(why))


@pages.form("/close", Action.CLOSE, under="progress")
def close(visit: PageRequest) -> Answer:
    intro = "This takes the final look and locks the data."
    why = reason("Needed only while outcomes are outstanding.", required=False)
    return _step(visit, "Close the trial", intro, Action.CLOSE, lambda given: visit.trial.close(given or None), why)


@pages.form("/reopen", Action.REOPEN, under="progress")
def reopen(visit: PageRequest) -> Answer:
    intro = "The trial goes back into follow-up. The final look stays in the log."
    return _step(visit, "Reopen the trial", intro, Action.REOPEN, lambda why: visit.trial.reopen(why))


def nightly_runs(visit: PageRequest, limit: int) -> list[PastRun]:
    return recent_runs(visit.home, limit, trial=visit.about.id, caller=visit.caller)


def _about_site(visit: PageRequest, verb: str, intro: str, write: Callable[[str, str], Stored]) -> Form:
    site = visit.asked("site")
    return Form(
        f"{verb} a site",
        [reason()],
        f"{verb} the site",
        lambda values: done(visit, write(site, values["reason"]), "saved", "sites", q=site),
        intro,
        {"Site": site},
        cancel=visit.url("sites"),
    )


def _step(
    visit: PageRequest, title: str, intro: str, action: Action, write: Callable[[str], Stored], why: Field | None = None
) -> Form:
    signed = action in MEANINGS
    return Form(
        title,
        [why or reason()],
        f"Sign and {title.lower()}" if signed else title,
        lambda values: done(visit, write(values["reason"]), "signed" if signed else "saved", "progress"),
        intro,
        signs=action if signed else None,
        cancel=visit.url("progress"),
    )
