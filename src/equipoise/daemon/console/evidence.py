"""What an auditor asks for: the log, one decision step by step, who had access, and the downloads."""

from itertools import accumulate

from equipoise.allocation.ppb import PPB
from equipoise.daemon.api import evidence as api
from equipoise.daemon.api.routing import Call
from equipoise.daemon.console.oversight import nightly_runs
from equipoise.daemon.console.paging import ROWS, matches, paged
from equipoise.daemon.console.routing import Answer, PageRequest, Pages, View
from equipoise.service.operations.exporting import EVENT_TYPES
from equipoise.service.permissions import Action

pages = Pages()


@pages.view("/log", Action.READ_UNBLINDED, slow=True)
def log(visit: PageRequest) -> Answer:
    kind, participant, actor = (visit.asked(name) or None for name in ("type", "participant", "actor"))
    found = visit.trial.events(kind, participant, actor, visit.number("before"), ROWS)
    return View("log.html", "Event log", {"found": found, "types": sorted(EVENT_TYPES)})


@pages.view("/decision", Action.READ_UNBLINDED, under="audit", slow=True)
def decision(visit: PageRequest) -> Answer:
    replay = visit.trial.replay(visit.asked("id"))
    context = {"replay": replay, "ends": list(accumulate(replay.weights.values())), "whole": PPB}
    return View("decision.html", f"The decision for {replay.participant}", context | {"design": visit.trial.design()})


@pages.view("/audit", Action.READ_UNBLINDED)
def audit(visit: PageRequest) -> Answer:
    return View("audit.html", "Audit", {"check": next(iter(nightly_runs(visit, 1)), None)})


@pages.view("/audit/staff", Action.READ_UNBLINDED, under="audit")
def staff(visit: PageRequest) -> Answer:
    changes = visit.accounts.trial_history(visit.caller, visit.about.id)[::-1]
    listed = paged(visit, [change for change in changes if matches(visit, change.data.account, change.by)])
    return View("staff.html", "Changes to staff accounts", {"listed": listed})


@pages.view("/audit/report", Action.READ_UNBLINDED, under="audit", slow=True)
def report(visit: PageRequest) -> Answer:
    return api.audit_report(_call(visit))


@pages.view("/audit/bundle", Action.EXPORT, under="audit", slow=True)
def bundle(visit: PageRequest) -> Answer:
    return api.export_bundle(_call(visit), api.AsOf(as_of=None))


@pages.view("/audit/table", Action.EXPORT, under="audit", slow=True)
def table(visit: PageRequest) -> Answer:
    return api.export_csv(_call(visit), api.AsOf(as_of=None))


def _call(visit: PageRequest) -> Call:
    return Call(visit.request.app.state, visit.caller, visit.request.path_params)
