"""Signing in and out, changing one's password, and finding one's trial."""

import re

from starlette.responses import RedirectResponse, Response

from equipoise.daemon.api.routing import Audience
from equipoise.daemon.console.web import cookies
from equipoise.daemon.console.web.forms import Field, Form, Values
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import TRIAL, Answer, PageRequest, Pages, View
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
def sign_in(request: PageRequest) -> Answer:
    fields = [
        Field("name", "Account name", "code", autocomplete="username"),
        Field("password", "Password", "password", autocomplete="current-password"),
    ]
    onward = request.query("next") if OWN_ADDRESS.fullmatch(request.query("next")) else "/"
    return Form(
        "Sign in",
        fields,
        "Sign in",
        lambda values: _new_session(request, values["name"], values["password"], onward),
        WHY.get(
            request.query("why"), "If you have no account, or forgot your password, ask the trial's administrator."
        ),
    )


@pages.form("/sign-out", Audience.ANY_ACCOUNT)
def sign_out(request: PageRequest) -> Answer:
    def act(_: Values) -> Response:
        request.accounts.sign_out(cookies.read(request.http, cookies.SESSION))
        response = request.go("/sign-in", why="out")
        cookies.write(request.http, response, cookies.SESSION, "")
        return response

    return Form("Sign out", [], "Sign out", act, cancel="/")


@pages.form("/account/password", Audience.ANY_ACCOUNT)
def change_password(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        if values["new"] != values["again"]:
            raise Refused("The two new passwords are not the same.")
        request.accounts.change_password(request.caller, values["present"], values["new"])
        return _new_session(request, request.caller.name, values["new"], "/account?done=password")

    fields = [
        Field("present", "Present password", "password", clue="wrong", autocomplete="current-password"),
        Field("new", "New password", "password", PASSWORD_HINT, clue="must|easy", autocomplete="new-password"),
        Field("again", "New password again", "password", clue="not the same", autocomplete="new-password"),
    ]
    if request.account and request.account.must_change_password:
        intro = "An administrator chose your present password. Choose one that only you know: it is your signature."
        return Form("Choose your own password", fields, "Change password", act, intro)
    return Form("Change your password", fields, "Change password", act, cancel="/account")


@pages.view("/", Audience.ANY_ACCOUNT)
def start(request: PageRequest) -> Answer:
    trials, admin = request.home.trial_ids(request.caller), request.may("ADMINISTER")
    if len(trials) == 1 and not admin:
        return request.go(TRIAL.format(trial=trials[0]))
    return request.go("/accounts" if admin and not trials else "/trials")


@pages.view("/trials", Audience.ANY_ACCOUNT)
def trials(request: PageRequest) -> Answer:
    found = [request.home.trial(trial, request.caller).overview() for trial in request.home.trial_ids(request.caller)]
    listed = paged(request, [trial for trial in found if matches(request, trial.id, trial.title)])
    return View("trials.html", "Your trials", {"listed": listed})


@pages.view(TRIAL, Action.SEE_TRIAL)
def trial(request: PageRequest) -> Answer:
    """Nobody lands on unblinded results without asking for them."""
    return request.go("randomize" if request.may("RANDOMIZE") else "progress" if request.may("OVERSEE") else "look-up")


def _new_session(request: PageRequest, name: str, password: str, onward: str) -> Response:
    secret = request.accounts.sign_in(name, password)
    if earlier := cookies.read(request.http, cookies.SESSION):
        request.accounts.sign_out(earlier)
    response = RedirectResponse(onward, 303)
    cookies.write(request.http, response, cookies.SESSION, secret)
    return response
