"""Signing in and out, changing one's password, and finding one's trial."""

import re

from starlette.responses import RedirectResponse, Response

from equipoise.daemon.api.routing import Audience
from equipoise.daemon.console import cookies
from equipoise.daemon.console.forms import Field, Form, Values
from equipoise.daemon.console.paging import matches, paged
from equipoise.daemon.console.routing import TRIAL, Answer, PageRequest, Pages, View
from equipoise.errors import Refused
from equipoise.service.accounts.passwords import SHORTEST
from equipoise.service.permissions import Action

pages = Pages("")

WHY = {
    "out": "You are signed out.",
    "ended": "Your session has ended. Sign in to go on.",
    "idle": "The page was closed because it was left alone. Sign in to go on.",
    "unsaved": "Your session had ended, so that form was not saved. Sign in, and send it again.",
}
OWN_ADDRESS = re.compile(r"/(trials|accounts?)\b[\w./-]*(\?[\w.~%&=+*-]*)?", re.ASCII)
PASSWORD_HINT = f"At least {SHORTEST} characters. A few unrelated words make a good one."


@pages.form("/sign-in", Audience.ANYONE)
def sign_in(visit: PageRequest) -> Answer:
    fields = [
        Field("name", "Account name", "code", autocomplete="username"),
        Field("password", "Password", "password", autocomplete="current-password"),
    ]
    onward = visit.asked("next") if OWN_ADDRESS.fullmatch(visit.asked("next")) else "/"
    return Form(
        "Sign in",
        fields,
        "Sign in",
        lambda values: _new_session(visit, values["name"], values["password"], onward),
        WHY.get(visit.asked("why"), "If you have no account, or forgot your password, ask the trial's administrator."),
    )


@pages.form("/sign-out", Audience.ANY_ACCOUNT)
def sign_out(visit: PageRequest) -> Answer:
    def act(_: Values) -> Response:
        visit.accounts.sign_out(cookies.read(visit.request, cookies.SESSION))
        response = visit.go("/sign-in", why="out")
        cookies.write(visit.request, response, cookies.SESSION, "")
        return response

    return Form("Sign out", [], "Sign out", act, cancel="/")


@pages.form("/account/password", Audience.ANY_ACCOUNT)
def change_password(visit: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        if values["new"] != values["again"]:
            raise Refused("The two new passwords are not the same.")
        visit.accounts.change_password(visit.caller, values["present"], values["new"])
        return _new_session(visit, visit.caller.name, values["new"], "/account?done=password")

    fields = [
        Field("present", "Present password", "password", clue="wrong", autocomplete="current-password"),
        Field("new", "New password", "password", PASSWORD_HINT, clue="must|easy", autocomplete="new-password"),
        Field("again", "New password again", "password", clue="not the same", autocomplete="new-password"),
    ]
    if visit.account and visit.account.must_change_password:
        intro = "An administrator chose your present password. Choose one that only you know: it is your signature."
        return Form("Choose your own password", fields, "Change password", act, intro)
    return Form("Change your password", fields, "Change password", act, cancel="/account")


@pages.view("/", Audience.ANY_ACCOUNT)
def start(visit: PageRequest) -> Answer:
    trials, admin = visit.home.trial_ids(visit.caller), visit.may("ADMINISTER")
    if len(trials) == 1 and not admin:
        return visit.go(TRIAL.format(trial=trials[0]))
    return visit.go("/accounts" if admin and not trials else "/trials")


@pages.view("/trials", Audience.ANY_ACCOUNT)
def trials(visit: PageRequest) -> Answer:
    found = [visit.home.trial(trial, visit.caller).overview() for trial in visit.home.trial_ids(visit.caller)]
    listed = paged(visit, [trial for trial in found if matches(visit, trial.id, trial.title)])
    return View("trials.html", "Your trials", {"listed": listed})


@pages.view(TRIAL, Action.SEE_TRIAL)
def trial(visit: PageRequest) -> Answer:
    """Nobody lands on unblinded results without asking for them."""
    return visit.go("randomize" if visit.may("RANDOMIZE") else "progress" if visit.may("OVERSEE") else "look-up")


def _new_session(visit: PageRequest, name: str, password: str, onward: str) -> Response:
    secret = visit.accounts.sign_in(name, password)
    if earlier := cookies.read(visit.request, cookies.SESSION):
        visit.accounts.sign_out(earlier)
    response = RedirectResponse(onward, 303)
    cookies.write(visit.request, response, cookies.SESSION, secret)
    return response
