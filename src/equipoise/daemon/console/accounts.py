"""One's own account and tokens, and the administrator's pages for everyone's."""

from collections.abc import Callable, Sequence
from typing import cast

from starlette.responses import Response

from equipoise.daemon.api.routing import Audience
from equipoise.daemon.console.entrance import PASSWORD_HINT
from equipoise.daemon.console.forms import Field, Form, Values, lines
from equipoise.daemon.console.paging import matches, paged
from equipoise.daemon.console.routing import Answer, PageRequest, Pages, View, whole_number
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
def own_account(visit: PageRequest) -> Answer:
    return _account_page(visit, visit.accounts.user(visit.caller, visit.caller.name), "Your account")


@pages.form("/account/token", Audience.ANY_ACCOUNT)
def own_token(visit: PageRequest) -> Answer:
    def act(values: Values) -> View:
        return _new_token(visit, visit.accounts.sign(visit.caller, values["password"]), visit.caller.name, values)

    password = Field("password", "Your password", "password", clue="password", autocomplete="current-password")
    intro = "A token lets a program use the API with all of your roles."
    return Form("Create a token", [*TOKEN, password], "Create token", act, intro, cancel="/account")


@pages.form("/account/revoke-token", Audience.ANY_ACCOUNT)
def revoke_token(visit: PageRequest) -> Answer:
    held = visit.accounts.tokens(visit.caller, None if visit.may("ADMINISTER") else visit.caller.name)
    token = next((token for token in held if token.id == visit.asked("id")), None)
    if token is None:
        raise NotFound("There is no token with that id.")
    return _change(
        visit,
        visit.accounts.user(visit.caller, token.account),
        "Revoke the token",
        f"Whatever uses the token {token.label or token.id} stops working at once.",
        lambda _: visit.accounts.revoke_token(visit.caller, token.id),
    )


@pages.view("/accounts", Action.ADMINISTER)
def accounts(visit: PageRequest) -> Answer:
    def words(account: Account) -> list[str | None]:
        held = [word for grant in account.grants for word in (grant.role, grant.trial, *grant.sites)]
        return [account.name, account.full_name, *held]

    found = [account for account in visit.accounts.users(visit.caller) if matches(visit, *words(account))]
    return View("accounts.html", "Accounts", {"listed": paged(visit, found)})


@pages.form("/accounts/add", Action.ADMINISTER)
def add_account(visit: PageRequest) -> Answer:
    def act(values: Values) -> Response:
        added = visit.accounts.add_user(
            visit.caller,
            values["name"],
            [_grant(values)],
            full_name=values["full_name"] or None,
            password=values["password"] or None,
        )
        return visit.go("/accounts/show", name=added.name, done="saved")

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
def show_account(visit: PageRequest) -> Answer:
    account = _named(visit)
    return _account_page(visit, account, f"Account {account.name}")


@pages.form("/accounts/grant", Action.ADMINISTER)
def grant(visit: PageRequest) -> Answer:
    account = _named(visit)

    def write(values: Values) -> Account:
        return visit.accounts.grant(visit.caller, account.name, _grant(values))

    return _change(visit, account, "Give a role", "The trial's team is alerted.", write, GRANT)


@pages.form("/accounts/revoke", Action.ADMINISTER)
def revoke(visit: PageRequest) -> Answer:
    account, role, trial = _named(visit), visit.asked("role"), visit.asked("trial")

    def write(values: Values) -> Account:
        return visit.accounts.revoke(
            visit.caller, account.name, _grant({"sites": "", **values, "role": role, "trial": trial})
        )

    hint = "One on each line. Leave it empty to take the role away everywhere."
    sites = [Field("sites", "Only at these sites", "lines", hint, required=False, clue=" at ")]
    intro = f"They lose the role {role}{f' in {trial}' if trial else ''} at once."
    return _change(visit, account, "Take the role away", intro, write, sites if role in SITE_ROLES else [])


@pages.form("/accounts/disable", Action.ADMINISTER)
def disable(visit: PageRequest) -> Answer:
    account, intro = _named(visit), "They are signed out at once, and their tokens are revoked for good."
    return _change(
        visit, account, "Disable the account", intro, lambda _: visit.accounts.disable(visit.caller, account.name)
    )


@pages.form("/accounts/enable", Action.ADMINISTER)
def enable(visit: PageRequest) -> Answer:
    account, intro = _named(visit), "They can sign in again, even after too many wrong passwords."
    return _change(
        visit, account, "Enable the account", intro, lambda _: visit.accounts.enable(visit.caller, account.name)
    )


@pages.form("/accounts/password", Action.ADMINISTER)
def reset_password(visit: PageRequest) -> Answer:
    account = _named(visit)
    return _change(
        visit,
        account,
        "Reset the password",
        "They are signed out at once, and their tokens are revoked.",
        lambda values: visit.accounts.set_password(visit.caller, account.name, values["password"]),
        [Field("password", "Temporary password", "password", TEMPORARY, clue="password", autocomplete="new-password")],
    )


@pages.form("/accounts/token", Action.ADMINISTER)
def issue_token(visit: PageRequest) -> Answer:
    account = _named(visit)
    return Form(
        "Create a token",
        TOKEN,
        "Create token",
        lambda values: _new_token(visit, visit.caller, account.name, values),
        facts={"Account": account.name},
        cancel=visit.url("/accounts/show", name=account.name),
    )


def _named(visit: PageRequest) -> Account:
    return visit.accounts.user(visit.caller, visit.asked("name"))


def _grant(values: Values) -> Grant:
    return Grant(cast(Role, values["role"]), values["trial"] or None, tuple(lines(values["sites"])))


def _account_page(visit: PageRequest, account: Account, title: str) -> View:
    context = {
        "account": account,
        "own": account.name == visit.caller.name,
        "tokens": visit.accounts.tokens(visit.caller, account.name)[::-1],
        "listed": paged(visit, visit.accounts.history(visit.caller, account.name)[::-1]),
        "now": visit.home.clock(),
    }
    return View("account.html", title, context)


def _new_token(visit: PageRequest, caller: Caller, name: str, values: Values) -> View:
    made = visit.accounts.create_token(caller, name, days=whole_number(values["days"]), label=values["label"] or None)
    return View("token.html", "The new token", {"made": made, "back": _address_of(visit, name)})


def _address_of(visit: PageRequest, name: str, notice: str | None = None) -> str:
    own = name == visit.caller.name
    return visit.url("/account", done=notice) if own else visit.url("/accounts/show", name=name, done=notice)


def _change(
    visit: PageRequest,
    account: Account,
    title: str,
    intro: str,
    write: Callable[[Values], object],
    fields: Sequence[Field] = (),
) -> Form:
    """A form that names the account, and returns to it."""

    def act(values: Values) -> Response:
        write(values)
        return visit.go(_address_of(visit, account.name, "saved"))

    return Form(title, fields, title, act, intro, {"Account": account.name}, cancel=_address_of(visit, account.name))
