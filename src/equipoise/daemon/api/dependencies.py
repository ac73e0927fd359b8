"""What FastAPI passes to a route: its admitted caller, and an uploaded file."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from equipoise.daemon import limits, middleware
from equipoise.daemon.admission import NOBODY, Audience, Permission, require
from equipoise.daemon.api.inputs import Input, Signed
from equipoise.errors import Refused, Unauthenticated
from equipoise.service.accounts import Accounts
from equipoise.service.home import Home
from equipoise.service.permissions import Caller
from equipoise.service.trial import Trial

LONGEST_KEY = 255
PASSWORD_HEADER = "X-Equipoise-Password"


@dataclass
class Call:
    """One request, from a caller who has the route's permission."""

    request: Request
    caller: Caller = NOBODY

    @property
    def home(self) -> Home:
        home: Home = self.request.app.state.home
        return home

    @property
    def accounts(self) -> Accounts:
        accounts: Accounts = self.request.app.state.accounts
        return accounts

    @property
    def trial(self) -> Trial:
        return self.home.trial(self.request.path_params["trial"], self.caller)

    def sign(self, body: Input | None, upload: bytes | None) -> None:
        """Sign the request if it carries a password. An upload's body is its file, so its password is in a header."""
        password = body.password if isinstance(body, Signed) else None
        if upload is not None and PASSWORD_HEADER in self.request.headers:
            password = self.request.headers[PASSWORD_HEADER].encode("latin-1").decode(errors="replace")
        if password is not None:
            self.caller = self.accounts.sign(self.caller, password)

    def apply_idempotency_key(self, body: Input | None, upload: bytes | None) -> None:
        """Give the caller the request's key and digest. The digest is logged, so it omits `repr=False` fields."""
        request = self.request
        if request.method != "POST" or (key := request.headers.get("idempotency-key")) is None:
            return
        if not 0 < len(key) <= LONGEST_KEY or not key.isprintable():
            raise Refused(f"The Idempotency-Key must have 1 to {LONGEST_KEY} printable characters.")
        fields = None
        if body is not None:
            secrets = {name for name, field in type(body).model_fields.items() if not field.repr}
            fields = body.model_dump(mode="json", exclude=secrets)
        asked = [request.method, request.scope["path"], sorted(request.query_params.multi_items()), fields]
        self.caller = self.caller.keyed(key, msgspec.json.encode(asked, order="sorted") + (upload or b""))


class Admission(HTTPBearer):
    """The dependency that authenticates the bearer token and checks one permission."""

    def __init__(self, permission: Permission) -> None:
        super().__init__(scheme_name="token", auto_error=False)
        self.permission = permission

    async def __call__(self, request: Request) -> Call:  # type: ignore[override]
        call = Call(request)
        if self.permission is not Audience.ANYONE:
            if (bearer := await super().__call__(request)) is None:
                raise Unauthenticated("Send a token, in the header `Authorization: Bearer TOKEN`.")
            pool = "emergency" if request.scope["route"].pool == "emergency" else "quick"
            trial, token = request.path_params.get("trial"), bearer.credentials.strip()
            call.caller = await request.app.state.workers.run(pool, trial, call.accounts.authenticate, token)
            request.scope[middleware.ACCOUNT] = call.caller.name
            require(self.permission, call.caller, request.path_params)
        return call


def needs(permission: Permission) -> Any:
    """Every route's first parameter is `call: Annotated[Call, needs(...)]`."""
    return Depends(Admission(permission))


async def _read_upload(request: Request) -> bytes:
    limits.allow_upload(request)
    return await request.body()


Upload = Annotated[bytes, Depends(_read_upload)]
"""The raw body. Declared after `call`, it is read only once the caller has been admitted."""
