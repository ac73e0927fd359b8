"""One's own account and tokens, and the administrator's pages for everyone's."""

from collections.abc import Callable, Sequence
from typing import cast

from starlette.responses import Response

from equipoise.daemon.api.routing import Audience
from equipoise.daemon.console.pages.sign_in import PASSWORD_HINT
from equipoise.daemon.console.web.forms import Field, Form, Values, lines
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View, whole_number
from equipoise.errors import NotFound
from equipoise.service.accounts.log import Account
from equipoise.service.accounts.tokens import DEFAULT_DAYS
from equipoise.service.permissions import SITE_ROLES, Action, Caller, Grant, Role

pages = Pages("")

ROLES = {
    "site": "Site: randomizes and enters outcomes",
    "pharmacist": "Pharmacist: sees arms and kits",
    "coordinator": "Coordinator: blinded oversight",
    "statistician": "Statistician: runs the trial, unblinded",
    "committee": "Committee: decides verdicts, unblinded",
    "auditor": "Auditor: reads and exports, unblinded",
    "admin": "Administrator: accounts, and no trial data",
}
GRANT = [
    Field("role", "Role", "choice", choices=ROLES),
    Field("trial", "Trial id", "code", "For every role but administrator.", required=False, clue="a trial"),
    Field("sites", "Sites", "lines", "For site staff and pharmacists. One on each line.", required=False, clue="site"),
]
TOKEN = [
    Field("label", "What it is for", required=False, clue="label"),
    Field("days", "Days until it expires", "number", initial=str(DEFAULT_DAYS), clue="days|whole number"),
]
TEMPORARY = f"{PASSWORD_HINT} They must change it when they first sign in."


@pages.view("/account", Audience.ANY_ACCOUNT)
def own_account(request: PageRequest) -> Answer:
    return _account_page(request, request.accounts.user(request.caller, request.caller.name), "Your account")


@pages.form("/account/token", Audience.ANY_ACCOUNT)
def own_token(request: PageRequest) -> Answer:
    def act(values: Values) -> View:
        return _new_token(
            request, request.accounts.sign(request.caller, values["password"]), request.caller.name, values
        )

    password = Field("password", "Your password", "password", clue="password", autocomplete="current-password")
    intro = "A token lets a program use the API with all of your roles."
    return Form("Create a token", [*TOKEN, password], "Create token", act, intro, cancel="/account")


@pages.form("/account/revoke-token", Audience.ANY_ACCOUNT)
def revoke_token(request: PageRequest) -> Answer:
    held = request.accounts.tokens(request.caller, None if request.may("ADMINISTER") else request.caller.name)
    token = next((token for token in held if token.id == request.query("id")), None)
    if token is None:
        raise NotFound("There is no token with that id.")
    return _change(
        request,
        request.accounts.user(request.caller, token.account),
        "Revoke the token",
        f"Whatever uses the token {token.label or token.id} stops working at once.",
        lambda _: request.accounts.revoke_token(request.caller, token.id),
    )


@pages.view("/accounts", Action.ADMINISTER)
def accounts(request: PageRequest) -> Answer:
    def words(account: Account) -> list[str | None]:
        held = [word for grant in account.grants for word in (grant.role, grant.trial, *grant.sites)]
        return [account.name, account.full_name, *held]

    found = [account for account in request.accounts.users(request.caller) if matches(request, *words(account))]
    return View("accounts/accounts.html", "Accounts", {"listed": paged(request, found)})


@pages.form("/accounts/add", Action.ADMINISTER)
def add_account(request: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        added = request.accounts.add_user(
            request.caller,
            values["name"],
            [_grant(values)],
            full_name=values["full_name"] or None,
            password=values["password"] or None,
        )
        return request.go("/accounts/show", name=added.name, done="saved")

    hint = f"{TEMPORARY} Leave it empty for a program, which uses tokens."
    fields = [
        Field("name", "Account name", "code", "It cannot be changed, or used again.", clue="account name|^The name"),
        Field("full_name", "Full name", hint="Signatures carry it.", required=False, clue="full name"),
        Field(
            "password",
            "Temporary password",
            "password",
            hint,
            required=False,
            clue="password",
            autocomplete="new-password",
        ),
        *GRANT,
    ]
    return Form("Add an account", fields, "Add account", act, cancel="/accounts")


@pages.view("/accounts/show", Action.ADMINISTER)
def show_account(request: PageRequest) -> Answer:
    account = _named(request)
    return _account_page(request, account, f"Account {account.name}")


@pages.form("/accounts/grant", Action.ADMINISTER)
def grant(request: PageRequest) -> Answer:
    account = _named(request)

    def write(values: Values) -> Account:
        return request.accounts.grant(request.caller, account.name, _grant(values))

    return _change(request, account, "Give a role", "The trial's team is alerted.", write, GRANT)


@pages.form("/accounts/revoke", Action.ADMINISTER)
def revoke(request: PageRequest) -> Answer:
    account, role, trial = _named(request), request.query("role"), request.query("trial")

    def write(values: Values) -> Account:
        return request.accounts.revoke(
            request.caller, account.name, _grant({"sites": "", **values, "role": role, "trial": trial})
        )

    hint = "One on each line. Leave it empty to take the role away everywhere."
    sites = [Field("sites", "Only at these sites", "lines", hint, required=False, clue=" at ")]
    intro = f"They lose the role {role}{f' in {trial}' if trial else ''} at once."
    return _change(request, account, "Take the role away", intro, write, sites if role in SITE_ROLES else [])


@pages.form("/accounts/disable", Action.ADMINISTER)
def disable(request: PageRequest) -> Answer:
    account, intro = _named(request), "They are signed out at once, and their tokens are revoked for good."
    return _change(
        request, account, "Disable the account", intro, lambda _: request.accounts.disable(request.caller, account.name)
    )


@pages.form("/accounts/enable", Action.ADMINISTER)
def enable(request: PageRequest) -> Answer:
    account, intro = _named(request), "They can sign in again, even after too many wrong passwords."
    return _change(
        request, account, "Enable the account", intro, lambda _: request.accounts.enable(request.caller, account.name)
    )


@pages.form("/accounts/password", Action.ADMINISTER)
def reset_password(request: PageRequest) -> Answer:
    account = _named(request)
    return _change(
        request,
        account,
        "Reset the password",
        "They are signed out at once, and their tokens are revoked.",
        lambda values: request.accounts.set_password(request.caller, account.name, values["password"]),
        [Field("password", "Temporary password", "password", TEMPORARY, clue="password", autocomplete="new-password")],
    )


@pages.form("/accounts/token", Action.ADMINISTER)
def issue_token(request: PageRequest) -> Answer:
    account = _named(request)
    return Form(
        "Create a token",
        TOKEN,
        "Create token",
        lambda values: _new_token(request, request.caller, account.name, values),
        facts={"Account": account.name},
        cancel=request.url("/accounts/show", name=account.name),
    )


def _named(request: PageRequest) -> Account:
    return request.accounts.user(request.caller, request.query("name"))


def _grant(values: Values) -> Grant:
    return Grant(cast(Role, values["role"]), values["trial"] or None, tuple(lines(values["sites"])))


def _account_page(request: PageRequest, account: Account, title: str) -> View:
    context = {
        "account": account,
        "own": account.name == request.caller.name,
        "tokens": request.accounts.tokens(request.caller, account.name)[::-1],
        "listed": paged(request, request.accounts.history(request.caller, account.name)[::-1]),
        "now": request.home.clock(),
    }
    return View("accounts/account.html", title, context)


def _new_token(request: PageRequest, caller: Caller, name: str, values: Values) -> View:
    made = request.accounts.create_token(caller, name, days=whole_number(values["days"]), label=values["label"] or None)
    return View("accounts/token.html", "The new token", {"made": made, "back": _address_of(request, name)})


def _address_of(request: PageRequest, name: str, notice: str | None = None) -> str:
    own = name == request.caller.name
    return request.url("/account", done=notice) if own else request.url("/accounts/show", name=name, done=notice)


def _change(
    request: PageRequest,
    account: Account,
    title: str,
    intro: str,
    write: Callable[[Values], object],
    fields: Sequence[Field] = (),
) -> Form:
    """A form that names the account, and returns to it."""

    def act(values: Values) -> Response:
        write(values)
        return request.go(_address_of(request, account.name, "saved"))

    return Form(title, fields, title, act, intro, {"Account": account.name}, cancel=_address_of(request, account.name))
