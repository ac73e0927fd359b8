"""What an auditor asks for: the log, one decision step by step, who had access, and the downloads."""

from itertools import accumulate

from equipoise.allocation.ppb import PPB
from equipoise.daemon import downloads
from equipoise.daemon.console.pages.oversight import nightly_runs
from equipoise.daemon.console.web.paging import ROWS, matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.service.operations.browsing import EVENT_TYPES
from equipoise.service.permissions import Action

pages = Pages()


@pages.view("/log", Action.READ_UNBLINDED, pool="slow")
def log(request: PageRequest) -> Answer:
    kind, participant, actor = (request.query(name) or None for name in ("type", "participant", "actor"))
    found = request.trial.events(kind, participant, actor, request.number("before"), ROWS)
    return View("audit/log.html", "Event log", {"found": found, "types": sorted(EVENT_TYPES)})


@pages.view("/decision", Action.READ_UNBLINDED, under="audit", pool="slow")
def decision(request: PageRequest) -> Answer:
    replay = request.trial.replay(request.query("id"))
    context = {"replay": replay, "ends": list(accumulate(replay.weights.values())), "whole": PPB}
    return View("audit/decision.html", f"The decision for {replay.participant}", context)


@pages.view("/audit", Action.READ_UNBLINDED)
def audit(request: PageRequest) -> Answer:
    return View("audit/audit.html", "Audit", {"check": next(iter(nightly_runs(request, 1)), None)})


@pages.view("/audit/staff", Action.READ_UNBLINDED, under="audit")
def staff(request: PageRequest) -> Answer:
    changes = request.accounts.trial_history(request.caller, request.about.id)[::-1]
    listed = paged(request, [change for change in changes if matches(request, change.data.account, change.by)])
    return View("audit/staff.html", "Changes to staff accounts", {"listed": listed})


@pages.view("/audit/report", Action.READ_UNBLINDED, under="audit", pool="slow")
def report(request: PageRequest) -> Answer:
    return downloads.audit_report(request.trial)


@pages.view("/audit/bundle", Action.EXPORT, under="audit", pool="slow")
def bundle(request: PageRequest) -> Answer:
    return downloads.bundle(request.trial)


@pages.view("/audit/table", Action.EXPORT, under="audit", pool="slow")
def table(request: PageRequest) -> Answer:
    return downloads.table(request.trial)
