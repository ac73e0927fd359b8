"""Routes for accounts, roles, passwords and tokens."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field

from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Input, Name, Signed
from equipoise.daemon.api.routes import QuickRoute
from equipoise.service.accounts import NewToken
from equipoise.service.accounts.log import Account, Change, Token
from equipoise.service.accounts.tokens import DEFAULT_DAYS
from equipoise.service.permissions import Action, Grant, Role

router = APIRouter(prefix="/v1", tags=["accounts"], route_class=QuickRoute)


class RoleIn(Input):
    role: Role
    trial: Name | None = None
    sites: list[Name] = []

    def grant(self) -> Grant:
        return Grant(self.role, self.trial, tuple(self.sites))


class AddAccount(Input):
    name: Name
    full_name: str | None = None
    grants: list[RoleIn] = []
    new_password: str | None = Field(None, repr=False, description="Temporary: it signs nothing until it is changed.")


class SetPassword(Input):
    new_password: str = Field(repr=False)


class ChangePassword(SetPassword):
    name: Name
    password: str = Field(repr=False)


class TokenTerms(Input):
    days: float = DEFAULT_DAYS
    label: str | None = None


class CreateToken(Signed, TokenTerms):
    pass


class SignIn(TokenTerms):
    name: Name
    password: str = Field(repr=False)


@router.get("/me")
def show_own_account(call: Annotated[Call, needs(Audience.ANY_ACCOUNT)]) -> Account:
    return call.accounts.user(call.caller, call.caller.name)


@router.post("/tokens", status_code=201)
def create_token_with_password(call: Annotated[Call, needs(Audience.ANYONE)], body: SignIn) -> NewToken:
    """Throttled, as signing in to the console is."""
    caller = replace(call.accounts.by_password(body.name, body.password), request=call.caller.request)
    return call.accounts.create_token(caller, caller.name, days=body.days, label=body.label)


@router.post("/password")
def change_password(call: Annotated[Call, needs(Audience.ANYONE)], body: ChangePassword) -> Account:
    """One's own. It needs no token, since a temporary password cannot get one."""
    caller = replace(call.accounts.by_password(body.name, body.password), request=call.caller.request)
    return call.accounts.change_password(caller, body.password, body.new_password)


@router.get("/tokens")
def list_all_tokens(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Token]:
    return call.accounts.tokens(call.caller)


@router.post("/tokens/{token}/revoke")
def revoke_token(call: Annotated[Call, needs(Audience.ANY_ACCOUNT)], token: str) -> Token:
    """By its id. An admin may revoke anyone's, and others their own."""
    return call.accounts.revoke_token(call.caller, token)


@router.get("/accounts")
def list_accounts(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Account]:
    return call.accounts.users(call.caller)


@router.post("/accounts", status_code=201)
def add_account(call: Annotated[Call, needs(Action.ADMINISTER)], body: AddAccount) -> Account:
    grants = [each.grant() for each in body.grants]
    return call.accounts.add_user(call.caller, body.name, grants, full_name=body.full_name, password=body.new_password)


@router.get("/account-history")
def history_of_all_accounts(call: Annotated[Call, needs(Action.ADMINISTER)]) -> list[Change]:
    return call.accounts.history(call.caller)


@router.get("/accounts/{account}")
def show_account(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str) -> Account:
    return call.accounts.user(call.caller, account)


@router.get("/accounts/{account}/history")
def history_of_account(call: Annotated[Call, needs(Audience.SELF_OR_ADMIN)], account: str) -> list[Change]:
    return call.accounts.history(call.caller, account)


@router.post("/accounts/{account}/grant")
def grant_role(call: Annotated[Call, needs(Action.ADMINISTER)], account: str, body: RoleIn) -> Account:
    return call.accounts.grant(call.caller, account, body.grant())


@router.post("/accounts/{account}/revoke")
def revoke_role(call: Annotated[Call, needs(Action.ADMINISTER)], account: str, body: RoleIn) -> Account:
    """At the given sites, or with none given, everywhere."""
    return call.accounts.revoke(call.caller, account, body.grant())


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
    """One's own is signed. An admin issues them only for accounts that have no password."""
    return call.accounts.create_token(call.caller, account, days=body.days, label=body.label)
