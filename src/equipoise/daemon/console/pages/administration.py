"""The administrator's pages: everyone's accounts, roles, passwords and second factors, and programs' tokens."""

from dataclasses import replace
from datetime import date
from typing import cast

from starlette.responses import Response

from equipoise.daemon.console.pages.accounts import (
    CONTACT,
    FULL_NAME,
    TOKEN,
    account_form,
    account_page,
    address_of,
    new_token,
)
from equipoise.daemon.console.pages.sign_in import PASSWORD_HINT
from equipoise.daemon.console.web import forms
from equipoise.daemon.console.web.fields import Field, Values, checkboxes, lines, reason
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.paging import matches, paged
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import NotFound, Refused
from equipoise.service.accounts import Account
from equipoise.service.permissions import SITE_ROLES, Action, Grant, Role

pages = Pages("/accounts")

TRIAL_ROLES = {
    "site": "Site: randomizes and enters outcomes",
    "pharmacist": "Pharmacist: sees arms and kits",
    "coordinator": "Coordinator: blinded oversight",
    "statistician": "Statistician: runs the trial, unblinded",
    "committee": "Committee: decides verdicts, unblinded",
    "auditor": "Auditor: reads and exports, unblinded",
    "safety": "Safety: unblinds one participant for a report",
}
ADMINISTRATION, NEW_TRIAL = "(administration)", "(new trial)"
"""Where a role can be given, apart from a trial that has started. No trial's id has brackets."""
TEMPORARY_PASSWORD = Field(
    "password",
    "Temporary password",
    "password",
    f"{PASSWORD_HINT} They must change it when they first sign in.",
    autocomplete="new-password",
)
UNTIL = Field("until", "Last day of the role", "date", "In UTC. Leave it empty for no end.", required=False)


@pages.view("", Action.ADMINISTER)
def accounts(request: PageRequest) -> Answer:
    def words(account: Account) -> list[str | None]:
        held = [word for grant in account.grants for word in (grant.role, grant.trial, *grant.sites)]
        return [account.name, account.full_name, *held]

    found = [account for account in request.accounts.users(request.caller) if matches(request, *words(account))]
    return View("accounts/accounts.html", "Accounts", {"listed": paged(request, found)})


@pages.form("/add", Action.ADMINISTER)
def add_account(request: PageRequest) -> Answer:
    """A person must be given a password, and a program has none, so that a password is never left out by accident."""

    def act(values: Values) -> Response:
        added = request.accounts.add_user(
            request.caller,
            values["name"],
            full_name=values.get("full_name"),
            contact=values.get("contact"),
            password=values.get("password"),
        )
        return request.go(address_of(request, added.name), done="saved")

    name = Field("name", "Account name", "code", "It cannot be changed, or used again.")
    program, intro = request.query("program"), "You give the account its roles on the next page."
    return Form(
        "Add a program's account" if program else "Add a person's account",
        [name] if program else [name, FULL_NAME, CONTACT, TEMPORARY_PASSWORD],
        "Add account",
        act,
        intro,
        cancel="/accounts",
    )


@pages.view("/show", Action.ADMINISTER)
def show_account(request: PageRequest) -> Answer:
    account = _named(request)
    places = {trial: f"The trial {trial}" for trial in request.accounts.trials_and_sites(request.caller)}
    places |= {NEW_TRIAL: "A trial that has not started", ADMINISTRATION: "The administration of accounts"}
    return account_page(request, account, f"Account {account.name}", places=places)


@pages.form("/grant", Action.ADMINISTER)
def grant(request: PageRequest) -> Answer:
    """The place is chosen first, so that the form can list that trial's sites."""
    account, place = _named(request), request.query("in")
    sites = request.accounts.trials_and_sites(request.caller).get(place)
    if place == ADMINISTRATION:
        fixed, fields = {"role": "admin"}, []
        intro = "An administrator manages every account on this installation, and sees no trial's data."
    elif place == NEW_TRIAL:
        fixed, fields = {"role": "statistician"}, [Field("trial", "Trial id", "code", "As its design file spells it.")]
        intro = "They will be the statistician who starts the trial. Give the other roles once it has started."
    elif sites is None:
        raise NotFound("There is no such trial.")
    else:
        fixed, intro = {"trial": place}, "The change is logged, and the trial's overseers can see it."
        hint = "For site staff and pharmacists only." if sites else "The trial has no sites yet."
        fields = [Field("role", "Role", "choice", choices=TRIAL_ROLES), checkboxes("sites", "Sites", sites, hint)]

    def write(values: Values) -> Account:
        given = {**values, **fixed}
        chosen = Grant(
            cast(Role, given["role"]), given.get("trial"), tuple(lines(given.get("sites", ""))), _until(given)
        )
        return request.accounts.grant(
            request.caller, account.name, chosen, reason=values.get("reason"), before_start=place == NEW_TRIAL
        )

    form = account_form(request, account, "Give a role", intro, write, [*fields, UNTIL])
    form = replace(form, facts={**form.facts, **fixed})
    signed = replace(form, fields=[*form.fields, reason("It is logged.")], signs=Action.GRANT_AFTER_UNBLINDING)

    def act(values: Values) -> View | Response:
        try:
            return form.act(values)
        except Refused as refusal:
            if refusal.code != "has_read_unblinded":
                raise
            return forms.refused(request, signed, values, refusal)

    return signed if request.posted and "signature" in request.posted else replace(form, act=act)


@pages.form("/revoke", Action.ADMINISTER)
def revoke(request: PageRequest) -> Answer:
    account, role, trial = _named(request), cast(Role, request.query("role")), request.query("trial") or None

    def write(values: Values) -> Account:
        sites = tuple(lines(values.get("sites", "")))
        return request.accounts.revoke(request.caller, account.name, Grant(role, trial, sites))

    hint = "Tick none to take the role away everywhere."
    sites = [checkboxes("sites", "Only at these sites", account.sites(role, trial) or (), hint)]
    intro = f"They lose the role {role}{f' in {trial}' if trial else ''} at once."
    return account_form(request, account, "Take the role away", intro, write, sites if role in SITE_ROLES else [])


@pages.form("/disable", Action.ADMINISTER)
def disable(request: PageRequest) -> Answer:
    account, intro = _named(request), "They are signed out at once, and their tokens are revoked for good."
    return account_form(
        request, account, "Disable the account", intro, lambda _: request.accounts.disable(request.caller, account.name)
    )


@pages.form("/enable", Action.ADMINISTER)
def enable(request: PageRequest) -> Answer:
    account, intro = _named(request), "They can sign in again, even after too many wrong passwords."
    return account_form(
        request, account, "Enable the account", intro, lambda _: request.accounts.enable(request.caller, account.name)
    )


@pages.form("/password", Action.ADMINISTER)
def reset_password(request: PageRequest) -> Answer:
    account = _named(request)
    return account_form(
        request,
        account,
        "Reset the password",
        "They are signed out at once, and their tokens are revoked. Their second factor stays as it is.",
        lambda values: request.accounts.set_password(request.caller, account.name, values["password"]),
        [TEMPORARY_PASSWORD],
    )


@pages.form("/second-factor", Action.ADMINISTER)
def reset_second_factor(request: PageRequest) -> Answer:
    account = _named(request)
    return account_form(
        request,
        account,
        "Reset the second factor",
        "For someone who has lost their phone and their recovery codes. One administrator asks, and another confirms.",
        lambda _: request.accounts.reset_second_factor(request.caller, account.name),
    )


@pages.form("/token", Action.ADMINISTER)
def issue_token(request: PageRequest) -> Answer:
    account = _named(request)
    return Form(
        "Create a token",
        TOKEN,
        "Create token",
        lambda values: new_token(request, request.caller, account.name, values),
        "It is shown once.",
        facts={"Account": account.name},
        cancel=address_of(request, account.name),
    )


def _named(request: PageRequest) -> Account:
    return request.accounts.user(request.caller, request.query("name"))


def _until(values: Values) -> date | None:
    try:
        return date.fromisoformat(values["until"]) if values["until"] else None
    except ValueError:
        raise Refused("Give the date as 2027-01-31.", field="until") from None
