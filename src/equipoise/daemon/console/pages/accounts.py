"""One's own account and tokens, and the parts that the administrator's pages share with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from starlette.responses import Response

from equipoise.daemon.admission import Audience
from equipoise.daemon.console.web.fields import Field, Values
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.paging import paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View, whole_number
from equipoise.errors import NotFound
from equipoise.service.accounts import Account
from equipoise.service.accounts.tokens import DEFAULT_DAYS
from equipoise.service.permissions import Caller

pages = Pages("")

FULL_NAME = Field("full_name", "Full name", hint="Signatures carry it.")
CONTACT = Field("contact", "Phone or email", hint="Shown to staff who are told to contact them.", required=False)
RECENT_SIGN_INS = 10
TOKEN = [
    Field("label", "What it is for", required=False),
    Field("days", "Days until it expires", "integer", initial=str(DEFAULT_DAYS)),
]


@pages.view("/account", Audience.ANY_ACCOUNT)
def own_account(request: PageRequest) -> Answer:
    return account_page(request, request.accounts.user(request.caller, request.caller.name), "Your account")


@pages.form("/account/details", Audience.ANY_ACCOUNT)
def set_details(request: PageRequest) -> Answer:
    account = request.accounts.user(request.caller, request.query("name") or request.caller.name)
    fields = [replace(CONTACT, initial=account.contact or "")]
    intro = "Your signatures carry your full name, so only an administrator can change it."
    if account.name != request.caller.name or not account.full_name:
        fields.insert(0, replace(FULL_NAME, initial=account.full_name or ""))
        intro = "Earlier signatures keep the name that they were made with."

    def write(values: Values) -> Account:
        full_name, contact = values.get("full_name"), values["contact"]
        return request.accounts.set_details(request.caller, account.name, full_name=full_name, contact=contact)

    form = account_form(request, account, "Change the details", intro, write, fields)
    return replace(
        form, facts={**form.facts, "Name now": account.full_name or "", "Contact now": account.contact or ""}
    )


@pages.form("/account/token", Audience.ANY_ACCOUNT)
def own_token(request: PageRequest) -> Answer:
    def act(values: Values) -> View:
        signed = request.accounts.sign(request.caller, values["password"])
        return new_token(request, signed, request.caller.name, values)

    password = Field("password", "Your password", "password", autocomplete="current-password")
    intro = "A token lets a program use the API with all of your roles. It is shown once."
    return Form("Create a token", [*TOKEN, password], "Create token", act, intro, cancel="/account")


@pages.form("/account/revoke-token", Audience.ANY_ACCOUNT)
def revoke_token(request: PageRequest) -> Answer:
    held = request.accounts.tokens(request.caller, None if request.may("ADMINISTER") else request.caller.name)
    token = next((token for token in held if token.id == request.query("id")), None)
    if token is None:
        raise NotFound("There is no token with that id.")
    return account_form(
        request,
        request.accounts.user(request.caller, token.account),
        "Revoke the token",
        f"Whatever uses the token {token.label or token.id} stops working at once.",
        lambda _: request.accounts.revoke_token(request.caller, token.id),
    )


def account_page(request: PageRequest, account: Account, title: str, **more: object) -> View:
    context = {
        "account": account,
        "own": account.name == request.caller.name,
        "tokens": request.accounts.tokens(request.caller, account.name)[::-1],
        "listed": paged(request, request.accounts.history(request.caller, account.name)[::-1]),
        "now": request.home.clock(),
        "sign_ins": request.accounts.sign_ins(request.caller, account.name, RECENT_SIGN_INS),
    }
    return View("accounts/account.html", title, context | more)


def new_token(request: PageRequest, caller: Caller, name: str, values: Values) -> View:
    made = request.accounts.create_token(caller, name, days=whole_number(values["days"]), label=values["label"] or None)
    return View("accounts/token.html", "The new token", {"made": made, "back": address_of(request, name)})


def address_of(request: PageRequest, name: str) -> str:
    return "/account" if name == request.caller.name else request.url("/accounts/show", name=name)


def account_form(
    request: PageRequest,
    account: Account,
    title: str,
    intro: str,
    write: Callable[[Values], object],
    fields: Sequence[Field] = (),
) -> Form:
    """A form that names the account and returns to it. It says "Saved" only if the account's history grew."""
    address = address_of(request, account.name)

    def changes() -> int:
        return len(request.accounts.history(request.caller, account.name))

    def act(values: Values) -> Response:
        before = changes()
        write(values)
        return request.go(address, done="saved" if changes() > before else "unchanged")

    return Form(title, fields, title, act, intro, facts={"Account": account.name}, cancel=address)
