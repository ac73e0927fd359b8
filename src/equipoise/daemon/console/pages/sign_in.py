"""Signing in with a password and a second factor, staying signed in, changing one's password, and signing out."""

import re

import segno
from markupsafe import Markup
from starlette.responses import RedirectResponse, Response

from equipoise.daemon.admission import Audience
from equipoise.daemon.console.web import cookies
from equipoise.daemon.console.web.fields import Field, Values, confirmation
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import Refused
from equipoise.service.accounts.passwords import SHORTEST

pages = Pages("")

WHY = {
    "out": "You are signed out.",
    "ended": "Your session has ended. Sign in to go on.",
    "idle": "The page was closed because it was left alone. Sign in to go on.",
    "unsaved": "Your session had ended, so that form was not saved. Sign in, and send it again.",
}
OWN_ADDRESS = re.compile(r"/(trials|accounts?|alerts|start)\b[\w./-]*(\?[\w.~%&=+*-]*)?", re.ASCII)
PASSWORD_HINT = f"At least {SHORTEST} characters. A few unrelated words make a good one."


@pages.form("/sign-in", Audience.ANYONE)
def sign_in(request: PageRequest) -> Answer:
    fields = [
        Field("name", "Account name", "code", autocomplete="username"),
        Field("password", "Password", "password", autocomplete="current-password"),
    ]
    return Form(
        "Sign in",
        fields,
        "Sign in",
        lambda values: _new_session(request, values["name"], values["password"], _onward(request)),
        WHY.get(request.query("why"), "If you have no account, or forgot your password, ask an administrator."),
    )


@pages.form("/second-factor", Audience.ANY_ACCOUNT)
def second_factor(request: PageRequest) -> Answer:
    due, onward = request.caller.second_factor_due, _onward(request)
    if due is None and not request.query("replace"):
        return request.go(onward)

    def give_code(values: Values) -> Response:
        request.accounts.verify(request.session, values["code"])
        return request.go(onward)

    def enrol(values: Values) -> View:
        codes = request.accounts.enrol(request.session, values["password"], values["code"])
        return View("accounts/recovery_codes.html", "Your recovery codes", {"codes": codes, "onward": onward})

    hint = "The six digits that your authenticator app shows" + (", or a recovery code." if due == "code" else ".")
    fields = [Field("code", "Code", "code", hint, autocomplete="one-time-code")]
    template = "accounts/second_factor.html"
    if due == "code":
        return Form("Give your second factor", fields, "Continue", give_code, template=template)
    enrolment = request.accounts.begin_enrolment(request.session)
    picture = segno.make(enrolment.uri).svg_inline(scale=4, light="#fff")
    why = "Your roles need a second factor." if due else "This replaces your second factor and your recovery codes."
    return Form(
        "Set up a second factor",
        [*fields, Field("password", "Your password", "password", autocomplete="current-password")],
        "Confirm",
        enrol,
        f"{why} Scan this picture with an authenticator app, or type the key into it.",
        template=template,
        context={"picture": Markup(picture), "key": enrolment.secret},
    )


@pages.view("/keep-alive", Audience.ANY_ACCOUNT)
def keep_alive(request: PageRequest) -> Answer:
    """The script asks for this while someone uses a page. Finding the session has already prolonged it."""
    return Response()


@pages.form("/sign-out", Audience.ANY_ACCOUNT)
def sign_out(request: PageRequest) -> Answer:
    def act(_: Values) -> Response:
        request.accounts.sign_out(request.session)
        response = request.go("/sign-in", why="out")
        cookies.write(request.http, response, cookies.SESSION, "")
        return response

    return Form("Sign out", [], "Sign out", act)


@pages.form("/account/password", Audience.ANY_ACCOUNT)
def change_password(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        new, keep = values["new_password"], bool(values.get("keep_tokens"))
        if new != values["again"]:
            raise Refused("The two new passwords are not the same.", field="again")
        request.accounts.change_password(request.caller, values["password"], new, keep_tokens=keep)
        return _new_session(request, request.caller.name, new, "/account?done=password")

    fields = [
        Field("password", "Present password", "password", autocomplete="current-password"),
        Field("new_password", "New password", "password", PASSWORD_HINT, autocomplete="new-password"),
        Field("again", "New password again", "password", autocomplete="new-password"),
    ]
    if request.account and request.account.must_change_password:
        intro = "An administrator chose your present password. Choose one that only you know: it is your signature."
        return Form("Choose your own password", fields, "Change password", act, intro)
    keep = confirmation("keep_tokens", "API tokens", "Keep my tokens. Otherwise they are revoked.", required=False)
    return Form("Change your password", [*fields, keep], "Change password", act, cancel="/account")


def _onward(request: PageRequest) -> str:
    return request.query("next") if OWN_ADDRESS.fullmatch(request.query("next")) else "/"


def _new_session(request: PageRequest, name: str, password: str, onward: str) -> Response:
    secret = request.accounts.sign_in(name, password)
    if request.session:
        request.accounts.sign_out(request.session)
    response = RedirectResponse(onward, 303)
    cookies.write(request.http, response, cookies.SESSION, secret)
    return response
