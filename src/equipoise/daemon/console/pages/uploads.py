"""Uploads in two steps: a preview that stores nothing, and a confirmation that imports what was previewed.

No node keeps the file in between. The preview carries it back to the browser, or, if it is large, asks for it
again. The confirmation checks its digest, and checks that the trial would still change in the same way.
"""

import base64
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256

import msgspec
from starlette.datastructures import UploadFile
from starlette.responses import Response

from equipoise.daemon.console.web import forms
from equipoise.daemon.console.web.forms import Field, Form, Values, lines
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View, whole_number
from equipoise.errors import Conflict, Refused
from equipoise.intake import MAX_BYTES, Reading
from equipoise.intake.options import reading_from
from equipoise.service.operations.importing import PREVIEWED, Imported
from equipoise.service.permissions import Action

pages = Pages()

CARRIED_BYTES = 4_000_000
FILE = Field("file", "File", "file", "CSV or Excel (.xlsx), with a row of headers.", checked=False, clue="^Choose ")
OPTIONS = [
    replace(option, required=False, folded=True)
    for option in (
        Field("column", "Column", "lines", "If a header differs. One FIELD=HEADER a line: participant=record_id"),
        Field("recode", "Recode", "lines", "One FIELD:OLD=NEW a line: response:2=0"),
        Field("decimal", "Decimal", "choice", choices={"": "As the file shows", ".": "Point", ",": "Comma"}),
        Field("sheet", "Sheet", hint="If a workbook has several that fit."),
        Field("encoding", "Encoding", "code", "If a CSV file is not UTF-8: cp1252 or utf-16"),
    )
]


@dataclass(frozen=True)
class Kind:
    """`run` takes the file, how to read it, the form's values, and whether it is only a preview."""

    name: str
    title: str
    intro: str
    run: Callable[[bytes, Reading, Values, bool], Imported]
    afterwards: str
    extra: Sequence[Field] = ()


@pages.form("/upload/outcomes", Action.UPLOAD_OUTCOMES, slow=True, upload=True)
def upload_outcomes(request: PageRequest) -> Answer:
    def run(content: bytes, reading: Reading, values: Values, preview: bool) -> Imported:
        why = "A preview" if preview else values.get("reason")
        return request.trial.import_outcomes(content, reading, reason=why, dry_run=preview)

    intro = (
        f"The columns are participant, and any of: {', '.join(request.about.outcomes)}. An empty cell erases nothing."
    )
    return _upload(request, Kind("outcomes", "Upload outcomes", intro, run, "progress"))


@pages.form("/upload/kits", Action.DISPENSE, under="kits", slow=True, upload=True)
def upload_kits(request: PageRequest) -> Answer:
    def run(content: bytes, reading: Reading, _: Values, preview: bool) -> Imported:
        return request.trial.import_kits(content, reading, dry_run=preview)

    return _upload(request, Kind("kits", "Upload a kit list", "The columns are code, arm and site.", run, "kits"))


@pages.form("/upload/draws", Action.STEER, under="looks", slow=True, upload=True)
def upload_draws(request: PageRequest) -> Answer:
    def run(content: bytes, reading: Reading, values: Values, preview: bool) -> Imported:
        seq = whole_number(values["data_as_of"]) if values["data_as_of"] else None
        return request.trial.import_draws(content, reading, data_as_of=seq, dry_run=preview)

    hint = "The last event in the export that the model was fitted to. By default, the latest."
    fitted = Field("data_as_of", "Data as of event", "number", hint, required=False, clue="whole number|data_as_of")
    intro = "One row for each draw from the joint posterior, in columns named ARM.OUTCOME. An upload is a look."
    return _upload(request, Kind("draws", "Upload posterior draws", intro, run, "results", [fitted]))


def _upload(request: PageRequest, kind: Kind) -> Form:
    if request.sent("digest"):
        return _confirmation(
            request, kind, corrects=bool(request.sent("corrects")), carried=bool(request.sent("content"))
        )
    return Form(
        kind.title,
        [FILE, *kind.extra, *OPTIONS],
        "Preview",
        lambda values: _preview(request, kind, _chosen_file(request), values),
        f"{kind.intro} Nothing is stored until you confirm the preview.",
    )


def _preview(
    request: PageRequest,
    kind: Kind,
    content: bytes,
    values: Values,
    refusal: Refused | None = None,
    errors: Values | None = None,
) -> View:
    planned, packed = _run(kind, content, values, preview=True), zlib.compress(content, 1)
    carried = len(packed) <= CARRIED_BYTES
    held = {
        "digest": sha256(content).hexdigest(),
        "plan": _plan(planned),
        "corrects": "yes" if planned.corrections else "",
        "content": base64.b64encode(packed).decode() if carried else "",
    }
    form = _confirmation(request, kind, corrects=bool(planned.corrections), carried=carried)
    context = {
        "kind": kind.name,
        "planned": planned,
        "most": PREVIEWED,
        "design": planned.status and request.trial.design(),
    }
    return forms.shown(
        request, replace(form, context=context), {**values, **held}, errors, refusal, 409 if refusal else 422
    )


def _confirmation(request: PageRequest, kind: Kind, *, corrects: bool, carried: bool) -> Form:
    def act(values: Values) -> View | Response:
        content = _unpacked(values["content"]) if carried else _chosen_file(request)
        if sha256(content).hexdigest() != values["digest"]:
            raise Refused("Choose the same file that was previewed.")
        # Draws change the trial in one way only. With no changes left, this is the same form sent twice.
        planned = None if kind.name == "draws" else _run(kind, content, values, preview=True)
        if planned and planned.changes and _plan(planned) != values["plan"]:
            stale = Conflict("The trial has changed since the preview, so nothing was stored. Here is a new one.")
            return _preview(request, kind, content, values, stale)
        if corrects and not values["reason"]:
            return _preview(request, kind, content, values, errors={"reason": "Say why the recorded values change."})
        imported = _run(kind, content, values, preview=False)
        return request.go(kind.afterwards, done="imported" if imported.changes else "unchanged")

    names = ["digest", "plan", "corrects", "content", *(field.name for field in (*kind.extra, *OPTIONS))]
    fields = [Field(name, name, "hidden", required=False) for name in names]
    if not carried:
        fields.append(replace(FILE, hint="It is large, so choose the same file once more."))
    if corrects:
        fields.append(
            Field("reason", "Reason for the corrections", "lines", "It is kept in the trial's log.", checked=False)
        )
    return Form(
        f"{kind.title}: preview",
        fields,
        "Confirm and import",
        act,
        cancel=request.address,
        template="uploads/preview.html",
        context={"planned": None},
    )


def _run(kind: Kind, content: bytes, values: Values, *, preview: bool) -> Imported:
    with _in_the_forms_words():
        given = {name: values[name] for name in ("decimal", "sheet", "encoding") if values[name]}
        reading = reading_from(lines(values["column"]), lines(values["recode"]), **given)
        return kind.run(content, reading, values, preview)


@contextmanager
def _in_the_forms_words() -> Iterator[None]:
    """The readers' refusals name the command line's options."""

    def reworded(text: str) -> str:
        return re.sub(r"--(column|recode|decimal|sheet|encoding)\b", lambda m: f"the option “{m[1].title()}”", text)

    try:
        yield
    except Refused as refusal:
        raise type(refusal)(reworded(refusal.message), map(reworded, refusal.problems)) from None


def _plan(planned: Imported) -> str:
    return sha256(msgspec.json.encode([planned.changes, planned.corrections, planned.preview])).hexdigest()


def _chosen_file(request: PageRequest) -> bytes:
    chosen = request.posted and request.posted.get(FILE.name)
    if not isinstance(chosen, UploadFile) or not chosen.filename:
        raise Refused("Choose a file.")
    return chosen.file.read()


def _unpacked(text: str) -> bytes:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)
    except (ValueError, zlib.error):
        raise Refused("The file was damaged on its way. Upload it again.") from None
