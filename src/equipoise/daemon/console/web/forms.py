"""How every form that writes is handled:

was it sent before? -> is what it showed still true? -> check the fields -> sign -> act -> redirect

A refusal at any step shows the form again, with the refusal beside the field that it names.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import msgspec
from starlette.responses import Response

from equipoise.daemon.console.web.fields import Field, Values, errors_in, read
from equipoise.daemon.console.web.routing import PageRequest, View, new_key
from equipoise.daemon.problems import status_of
from equipoise.errors import Conflict, Refused
from equipoise.service.permissions import Action, Caller
from equipoise.service.store.pending_write import Stored

SIGNATURE = Field("signature", "Your password", "password")
STALE = (
    "This has changed since you opened the form, so nothing was saved. The form now shows how things stand. "
    "Check it, and send it again if it is still right."
)


@dataclass(frozen=True)
class Form:
    """A form that writes. `act` gets the checked values, once the caller has signed if the form `signs`.

    A form that was sent before leads to the page `current`, by default `cancel`, which shows how things stand now.
    A form is not acted on if its `facts`, `warnings` or `basis` have changed since it was shown.
    `blocked` says why it cannot be sent now, in place of its fields and its button.
    `carried` goes to the browser and comes back with the form, for the handler to read with `request.sent`.
    """

    title: str
    fields: Sequence[Field]
    button: str
    act: Callable[[Values], View | Response]
    intro: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    basis: object = None
    blocked: str | None = None
    carried: Mapping[str, str] = field(default_factory=dict)
    signs: Action | None = None
    destructive: bool = False
    cancel: str | None = None
    current: str | None = None
    template: str = "form.html"
    context: dict[str, Any] = field(default_factory=dict)

    @property
    def all_fields(self) -> Sequence[Field]:
        return [*self.fields, SIGNATURE] if self.signs else self.fields

    @property
    def shown_digest(self) -> str:
        shown = [dict(self.facts), list(self.warnings), self.basis]
        return sha256(msgspec.json.encode(shown)).hexdigest()[:32] if any(shown) else ""


def done(request: PageRequest, stored: Stored, notice: str, path: str, /, **query: object) -> Response:
    """Go to `path`, with the notice only if something was stored."""
    return request.go(path, **query, done=notice if stored.changes else "unchanged")


def answer(request: PageRequest, form: Form) -> View | Response:
    if request.posted is None:
        return shown(request, form, {field.name: field.initial for field in form.fields})
    values = read(form.all_fields, request.posted)
    # The digest of what was asked goes into the log, so no password may enter it.
    asked = {field.name: values[field.name] for field in form.fields if field.kind != "password" and values[field.name]}
    request.caller = request.caller.keyed(_key(request), msgspec.json.encode([request.address, asked]))
    try:
        if _already_sent(request, form):
            raise Conflict("This form was sent before.", code="key_reused")
        if form.blocked:
            return shown(request, form, values, refusal=Conflict("Nothing was saved."))
        if request.sent("shown") != form.shown_digest:
            raise Conflict(STALE, code="stale")
        if errors := errors_in(form.all_fields, values):
            return shown(request, form, values, errors)
        if form.signs:
            request.caller = _signed(request, values[SIGNATURE.name])
        return form.act(values)
    except Refused as refusal:
        return refused(request, form, values, refusal)


def refused(request: PageRequest, form: Form, values: Values, refusal: Refused) -> View | Response:
    if refusal.code == "key_reused":
        return request.go(form.current or form.cancel or "/", done="resent")
    if refusal.code == "stale" and request.page:
        # The change may have come after the form was built for this request, so it is built again.
        if request.overview:
            request.overview = request.trial.overview()
        fresh = request.page.handler(request)
        return shown(request, fresh if isinstance(fresh, Form) else form, values, refusal=Conflict(STALE))
    if not refusal.problems and any(field.name == refusal.field for field in form.all_fields):
        return shown(request, form, values, {str(refusal.field): refusal.message}, status=status_of(refusal))
    return shown(request, form, values, refusal=refusal)


def shown(
    request: PageRequest,
    form: Form,
    values: Values,
    errors: Values | None = None,
    refusal: Refused | None = None,
    status: int = 422,
) -> View:
    context = {
        "form": form,
        "values": values,
        "errors": errors or {},
        "refusal": refusal,
        "once": _key(request),
        "meaning": form.signs and form.signs.meaning,
    }
    status = status_of(refusal) if refusal else status if errors else 200
    return View(form.template, form.title, context | form.context, status)


def _already_sent(request: PageRequest, form: Form) -> bool:
    if not (form.current or form.cancel) or request.account is None:
        return False
    if request.trial_id:
        with request.optional_in_an_emergency():
            return request.overview is not None and request.trial.already_sent()
        return False
    return request.accounts.already_sent(request.caller)


def _signed(request: PageRequest, password: str) -> Caller:
    try:
        return request.accounts.sign(request.caller, password)
    except Refused as refusal:
        if refusal.field == "password":
            refusal.field = SIGNATURE.name
        raise


def _key(request: PageRequest) -> str:
    given = request.sent("once") or request.query("once")
    return given if re.fullmatch("[0-9a-f]{32}", given) else new_key()
