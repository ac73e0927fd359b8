"""Routes for accounts, roles, passwords and tokens."""

from dataclasses import replace
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Input, Name, Signed
from equipoise.daemon.api.routes import QuickRoute
from equipoise.service.accounts import Account, Change, NewToken, Token
from equipoise.service.accounts.roles import Contact
from equipoise.service.accounts.tokens import DEFAULT_DAYS
from equipoise.service.permissions import Action, Grant, Role

router = APIRouter(prefix="/v1", tags=["accounts"], route_class=QuickRoute)


class RoleIn(Input):
    role: Role
    trial: Name | None = None
    sites: list[Name] = []


class NewRole(RoleIn):
    until: date | None = Field(None, description="The role's last day, in UTC.")

    def grant(self) -> Grant:
        return Grant(self.role, self.trial, tuple(self.sites), self.until)


class BeforeStart(Input):
    before_start: bool = Field(False, description="Accept a role in a trial that has not started yet.")


class GrantRole(NewRole, BeforeStart, Signed):
    reason: str | None = Field(None, description="For a blinded role after unblinded reads. It is then signed.")


class Details(Input):
    full_name: str | None = Field(None, description="Signatures carry it, and need one.")
    contact: str | None = Field(None, description="A phone number or address that the trial's staff can see.")


class AddAccount(Details, BeforeStart):
    name: Name
    grants: list[NewRole] = []
    new_password: str | None = Field(None, repr=False, description="Temporary: it signs nothing until it is changed.")


class SetPassword(Input):
    new_password: str = Field(repr=False)


class ChangePassword(SetPassword):
    name: Name
    password: str = Field(repr=False)
    keep_tokens: bool = False


class TokenTerms(Input):
    days: float = DEFAULT_DAYS
    label: str | None = None


class CreateToken(Signed, TokenTerms):
    pass


class SignIn(TokenTerms):
    name: Name
    password: str = Field(repr=False)
    code: str | None = Field(None, repr=False, description="Needed once the account has a second factor.")


class Latest(Input):
    limit: int = Field(200, ge=1, le=10_000)


@router.get("/me")
def show_own_account(call: Annotated[Call, needs(Audience.ANY_ACCOUNT)]) -> Account:
    return call.accounts.user(call.caller, call.caller.name)


@router.post("/tokens", status_code=201)
def create_token_with_password(call: Annotated[Call, needs(Audience.ANYONE)], body: SignIn) -> NewToken:
    """Create a token from a name and a password. Wrong attempts are throttled, as in the console."""
    caller = replace(call.accounts.by_password(body.name, body.password, body.code), request=call.caller.request)
    return call.accounts.create_token(caller, caller.name, days=body.days, label=body.label)


@router.post("/password")
def change_password(call: Annotated[Call, needs(Audience.ANYONE)], body: ChangePassword) -> Account:
    """Change one's own password. This needs no token, and revokes the account's tokens unless they are kept."""
    caller = replace(call.accounts.by_password(body.name, body.password), request=call.caller.request)
    return call.accounts.change_password(caller, body.password, body.new_password, keep_tokens=body.keep_tokens)


@router.get("/tokens")
def list_all_tokens(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Token]:
    return call.accounts.tokens(call.caller)


@router.post("/tokens/{token}/revoke")
def revoke_token(call: Annotated[Call, needs(Audience.ANY_ACCOUNT)], token: str) -> Token:
    """Revoke a token by its id. An admin may revoke anyone's, and others their own."""
    return call.accounts.revoke_token(call.caller, token)


@router.get("/accounts")
def list_accounts(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Account]:
    return call.accounts.users(call.caller)


@router.post("/accounts", status_code=201)
def add_account(call: Annotated[Call, needs(Action.ADMINISTER)], body: AddAccount) -> Account:
    return call.accounts.add_user(
        call.caller,
        body.name,
        [each.grant() for each in body.grants],
        full_name=body.full_name,
        contact=body.contact,
        password=body.new_password,
        before_start=body.before_start,
    )


@router.get("/sign-ins")
def list_all_sign_ins(
    call: Annotated[Call, needs(Action.ADMINISTER)], query: Annotated[Latest, Query()]
) -> list[Change]:
    """Sign-ins and failed attempts, newest first."""
    return call.accounts.sign_ins(call.caller, None, query.limit)


@router.get("/trials/{trial}/contacts")
def list_contacts(call: Annotated[Call, needs(Action.SEE_TRIAL)], trial: str) -> list[Contact]:
    """The trial's coordinators and statisticians, and the administrators."""
    return call.accounts.contacts(call.caller, trial)


@router.get("/account-history")
def history_of_all_accounts(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Change]:
    return call.accounts.history(call.caller)


@router.get("/accounts/{account}")
def show_account(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str) -> Account:
    return call.accounts.user(call.caller, account)


@router.get("/accounts/{account}/history")
def history_of_account(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str) -> list[Change]:
    return call.accounts.history(call.caller, account)


@router.get("/accounts/{account}/sign-ins")
def list_sign_ins(
    call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str, query: Annotated[Latest, Query()]
) -> list[Change]:
    return call.accounts.sign_ins(call.caller, account, query.limit)


@router.post("/accounts/{account}/details")
def set_details(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str, body: Details) -> Account:
    """An account's owner can add a full name. Only an admin can change it."""
    return call.accounts.set_details(call.caller, account, full_name=body.full_name, contact=body.contact)


@router.post("/accounts/{account}/reset-second-factor")
def reset_second_factor(call: Annotated[Call, needs(Action.ADMINISTER)], account: str) -> Account:
    """The first admin's request is recorded in `second_factor_reset_by`. A second admin's completes the reset."""
    return call.accounts.reset_second_factor(call.caller, account)


@router.post("/accounts/{account}/grant")
def grant_role(call: Annotated[Call, needs(Action.ADMINISTER)], account: str, body: GrantRole) -> Account:
    return call.accounts.grant(call.caller, account, body.grant(), reason=body.reason, before_start=body.before_start)


@router.post("/accounts/{account}/revoke")
def revoke_role(call: Annotated[Call, needs(Action.ADMINISTER)], account: str, body: RoleIn) -> Account:
    """Take a role away at the given sites, or with none given, everywhere."""
    return call.accounts.revoke(call.caller, account, Grant(body.role, body.trial, tuple(body.sites)))


@router.post("/accounts/{account}/disable")
def disable_account(call: Annotated[Call, needs(Action.ADMINISTER)], account: str) -> Account:
    return call.accounts.disable(call.caller, account)


@router.post("/accounts/{account}/enable")
def enable_account(call: Annotated[Call, needs(Action.ADMINISTER)], account: str) -> Account:
    """This also lifts a lock-out."""
    return call.accounts.enable(call.caller, account)


@router.post("/accounts/{account}/password")
def reset_password(call: Annotated[Call, needs(Action.ADMINISTER)], account: str, body: SetPassword) -> Account:
    """The new password is temporary. The account's sessions end, and its tokens are revoked."""
    return call.accounts.set_password(call.caller, account, body.new_password)


@router.get("/accounts/{account}/tokens")
def list_tokens(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str) -> list[Token]:
    return call.accounts.tokens(call.caller, account)


@router.post("/accounts/{account}/tokens", status_code=201)
def create_token(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str, body: CreateToken) -> NewToken:
    """Creating one's own token is signed. An admin can create one only for an account that has no password."""
    return call.accounts.create_token(call.caller, account, days=body.days, label=body.label)
