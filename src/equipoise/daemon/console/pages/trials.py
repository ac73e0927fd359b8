"""Finding one's trial, and its first page."""

from equipoise.daemon.admission import Audience
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import TRIAL, Answer, PageRequest, Pages, View
from equipoise.service.permissions import Action

pages = Pages("")

FIRST_PAGES = {"RANDOMIZE": "randomize", "OVERSEE": "progress", "DISPENSE": "look-up"}


@pages.view("/", Audience.ANY_ACCOUNT)
def start(request: PageRequest) -> Answer:
    trials, admin = request.home.trial_ids(request.caller), request.may("ADMINISTER")
    if len(trials) == 1 and not admin:
        return request.go(TRIAL.format(trial=trials[0]))
    return request.go("/accounts" if admin and not trials else "/trials")


@pages.view("/trials", Audience.ANY_ACCOUNT)
def trials(request: PageRequest) -> Answer:
    started = request.home.trial_ids(request.caller)
    found = [request.home.trial(trial, request.caller).overview() for trial in started]
    context = {
        "listed": paged(request, [trial for trial in found if matches(request, trial.id, trial.title)]),
        "to_start": [trial for trial in request.trials_where("START") if trial not in started],
    }
    return View("trials.html", "Your trials", context)


@pages.view(TRIAL, Action.SEE_TRIAL)
def trial(request: PageRequest) -> Answer:
    """Go to the first page for the caller's roles. That is never the unblinded results."""
    return request.go(next((path for action, path in FIRST_PAGES.items() if request.may(action)), "participants"))
