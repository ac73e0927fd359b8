"""Every form that writes goes one way:

check the fields -> sign -> take the idempotency key -> act -> redirect, or show the form again with its errors
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from starlette.responses import Response

from equipoise.daemon.console.web.routing import PageRequest, View, new_key
from equipoise.daemon.problems import status_of
from equipoise.errors import Refused
from equipoise.service.permissions import MEANINGS, Action
from equipoise.service.store.pending_write import Stored

Values = Mapping[str, str]
MOST_BUTTONS = 7
SENT_BEFORE = "This form was sent once already, with other answers. To save these as well, send it again."


@dataclass(frozen=True)
class Field:
    """`choices` maps values to labels. A refusal that matches the pattern `clue` is shown beside this field."""

    name: str
    label: str
    kind: Literal["text", "code", "number", "lines", "password", "choice", "file", "hidden", "datetime-local"] = "text"
    hint: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    required: bool = True
    checked: bool = True
    """False where the form's `act` sees for itself that a required answer is there."""
    initial: str = ""
    clue: str | None = None
    autocomplete: str = "off"
    folded: bool = False
    """Kept under "More options" until it is wanted."""

    @property
    def as_buttons(self) -> bool:
        return len(self.choices) <= MOST_BUTTONS


@dataclass(frozen=True)
class Form:
    """`act` gets the checked values, and a request whose caller has signed (if `signs`) and is keyed."""

    title: str
    fields: Sequence[Field]
    button: str
    act: Callable[[Values], View | Response]
    intro: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    signs: Action | None = None
    destructive: bool = False
    cancel: str | None = None
    template: str = "form.html"
    context: dict[str, Any] = field(default_factory=dict)

    @property
    def all_fields(self) -> Sequence[Field]:
        return [*self.fields, SIGNATURE] if self.signs else self.fields


SIGNATURE = Field("signature", "Your password", "password", clue="password")


def reason(hint: str = "It is kept in the trial's log.", *, required: bool = True) -> Field:
    return Field("reason", "Reason", "lines", hint, required=required, clue=r"\b(A|a|The) reason\b")


def choice(name: str, label: str, options: Iterable[str], **more: Any) -> Field:
    """A lone option is chosen already."""
    choices = {option: option for option in options}
    if len(choices) == 1:
        more["initial"] = next(iter(choices))
    return Field(name, label, "choice", choices=choices, **more)


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def done(request: PageRequest, stored: Stored, notice: str, path: str, /, **query: object) -> Response:
    return request.go(path, **query, done=notice if stored.changes else "unchanged")


def answer(request: PageRequest, form: Form) -> View | Response:
    if request.posted is None:
        return shown(request, form, {field.name: field.initial for field in form.fields})
    values = {field.name: _tidy(field, request.sent(field.name)) for field in form.all_fields}
    if errors := unanswered(form.all_fields, values):
        return shown(request, form, values, errors)
    try:
        if form.signs:
            request.caller = request.accounts.sign(request.caller, values[SIGNATURE.name])
        # The digest goes into the log, so no password may enter it. A field that the first write added is empty.
        names = [field.name for field in form.fields if field.kind != "password" and values[field.name]]
        asked = [request.address, {name: values[name] for name in names}]
        request.caller = request.caller.keyed(_key(request), msgspec.json.encode(asked))
        return form.act(values)
    except Refused as refusal:
        return refused(request, form, values, refusal)


def unanswered(fields: Sequence[Field], values: Values) -> dict[str, str]:
    errors = {}
    for asked in fields:
        value = values[asked.name]
        if asked.kind == "choice" and value not in asked.choices and (value or asked.required):
            errors[asked.name] = "Choose one."
        elif asked.required and asked.checked and not value:
            errors[asked.name] = "Fill this in."
    return errors


def refused(request: PageRequest, form: Form, values: Values, refusal: Refused) -> View:
    if "idempotency key" in refusal.message:
        return shown(request, form, values, refusal=Refused(SENT_BEFORE), key=new_key())
    for asked in form.all_fields:
        if asked.clue and not refusal.problems and re.search(asked.clue, refusal.message):
            return shown(request, form, values, {asked.name: refusal.message}, status=status_of(refusal))
    return shown(request, form, values, refusal=refusal, status=status_of(refusal))


def shown(
    request: PageRequest,
    form: Form,
    values: Values,
    errors: Values | None = None,
    refusal: Refused | None = None,
    status: int = 422,
    key: str | None = None,
) -> View:
    context = {
        "form": form,
        "values": values,
        "errors": errors or {},
        "refusal": refusal,
        "once": key or _key(request),
        "meaning": form.signs and MEANINGS[form.signs],
    }
    return View(form.template, form.title, context | form.context, status if errors or refusal else 200)


def _key(request: PageRequest) -> str:
    given = request.sent("once") or request.query("once")
    return given if re.fullmatch("[0-9a-f]{32}", given) else new_key()


def _tidy(asked: Field, value: str) -> str:
    return value if asked.kind == "password" else value.strip().replace("\r\n", "\n")
