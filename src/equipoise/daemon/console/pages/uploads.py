"""Uploads in two steps: a preview that stores nothing, and a confirmation that imports what was previewed.

No node keeps the file in between. The preview page carries it, or, if it is large, asks for it again.
The confirmation makes the preview afresh, and imports the file only if the user saw that same preview.
"""

import base64
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from starlette.responses import Response

from equipoise.daemon.console.pages.steering import with_consequences
from equipoise.daemon.console.web import fields, forms
from equipoise.daemon.console.web.fields import Field, Values, lines
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View, whole_number
from equipoise.errors import Refused
from equipoise.intake import MAX_BYTES, Reading
from equipoise.intake.options import reading_from
from equipoise.service.operations.importing import PREVIEWED, Imported
from equipoise.service.permissions import Action

pages = Pages()

CARRIED_BYTES = 4_000_000
FILE = Field("file", "File", "file", "CSV or Excel (.xlsx), with a row of headers.", accept=".csv,.tsv,.txt,.xlsx")
AS_SHOWN = {"": "As the file shows"}
OPTIONS = [
    replace(option, required=False, folded=True)
    for option in (
        Field("where", "Where", "lines", "To read only some rows. One HEADER=VALUE or HEADER!=VALUE a line."),
        Field("column", "Column", "lines", "If a header differs. One FIELD=HEADER a line: participant=record_id"),
        Field("recode", "Recode", "lines", "One FIELD:OLD=NEW a line: response:2=0"),
        Field("decimal", "Decimal", "choice", choices={**AS_SHOWN, ".": "Point", ",": "Comma"}),
        Field("dates", "Dates", "choice", choices={**AS_SHOWN, "dmy": "Day first", "mdy": "Month first"}),
        Field("sheet", "Sheet", hint="If a workbook has several that fit."),
        Field("encoding", "Encoding", "code", "If a CSV file is not UTF-8: cp1252 or utf-16"),
    )
]
COMMAND_LINE_OPTION = re.compile(rf"--({'|'.join(option.name for option in OPTIONS)})\b")


@dataclass(frozen=True)
class Step:
    """One call of an import. With no `plan` it is a preview, whose list of changes begins at `offset`."""

    content: bytes
    reading: Reading
    values: Values
    plan: str | None = None
    offset: int = 0


@dataclass(frozen=True)
class Upload:
    """One kind of upload. `afterwards` is the page that shows its effect."""

    title: str
    intro: str
    run: Callable[[Step], Imported]
    afterwards: str
    extra: Sequence[Field] = ()


@pages.form("/upload/outcomes", Action.UPLOAD_OUTCOMES, pool="slow", files=1)
def upload_outcomes(request: PageRequest) -> Answer:
    def run(step: Step) -> Imported:
        if step.plan is None:
            return request.trial.import_outcomes(step.content, step.reading, dry_run=True, preview_offset=step.offset)
        why = step.values.get("reason")
        return request.trial.import_outcomes(step.content, step.reading, reason=why, plan=step.plan)

    names = ", ".join(request.about.outcomes)
    intro = f"The columns are participant, and any of: {names}. An empty cell erases nothing."
    return _upload(request, Upload("Upload outcomes", intro, run, "progress"))


@pages.form("/upload/kits", Action.DISPENSE, under="kits", pool="slow", files=1)
def upload_kits(request: PageRequest) -> Answer:
    def run(step: Step) -> Imported:
        return request.trial.import_kits(step.content, step.reading, dry_run=step.plan is None, plan=step.plan)

    intro = "The columns are code, arm and site, and optionally lot and expiry."
    return _upload(request, Upload("Upload a kit list", intro, run, "kits"))


@pages.form("/upload/draws", Action.STEER, under="looks", pool="slow", files=2)
def upload_draws(request: PageRequest) -> Answer:
    def run(step: Step) -> Imported:
        seq = whole_number(step.values["data_as_of"]) if step.values["data_as_of"] else None
        return request.trial.import_draws(
            step.content,
            step.reading,
            data_as_of=seq,
            model_file=step.values["model_file"] or None,
            software=step.values["software"] or None,
            diagnostics=step.values["diagnostics"] or None,
            dry_run=step.plan is None,
            plan=step.plan,
        )

    hint = "The last event in the export that the model was fitted to. By default, the latest."
    extra = [
        Field("data_as_of", "Data as of event", "integer", hint, required=False),
        Field("model_file", "The model's file", "file", "Only its name and its SHA-256 are kept.", required=False),
        Field("software", "Software", hint="With its version.", required=False),
        Field("diagnostics", "Diagnostics", "lines", "Such as the largest R-hat and any divergences.", required=False),
    ]
    intro = "One row for each draw from the joint posterior, in columns named ARM.OUTCOME. An upload is a look."
    return _upload(request, Upload("Upload posterior draws", intro, run, "results", extra))


def _upload(request: PageRequest, upload: Upload) -> Form | View:
    asked = [*upload.extra, *OPTIONS]
    if request.posted is None or not request.sent("digest"):

        def preview(values: Values) -> View:
            options = {field.name: values[field.name] for field in asked}
            for name in (field.name for field in asked if field.kind == "file" and values[field.name]):
                options[name] += " " + sha256(request.file(name)).hexdigest()
            return forms.shown(request, _confirmation(request, upload, request.file("file"), options), {})

        intro = f"{upload.intro} Nothing is stored until you confirm the preview."
        return Form(upload.title, [FILE, *asked], "Preview", preview, intro)

    options = fields.read(asked, request.posted)
    content = _unpacked(request.sent("content")) if request.sent("content") else request.file("file")
    if sha256(content).hexdigest() != request.sent("digest"):
        return _asking_for_the_file(request, upload, options)
    offset = whole_number(request.sent("offset") or "0")
    form = _confirmation(request, upload, content, options, offset)
    return forms.shown(request, form, fields.read(form.fields, request.posted)) if request.sent("offset") else form


def _confirmation(request: PageRequest, upload: Upload, content: bytes, options: Values, offset: int = 0) -> Form:
    step = Step(content, _reading(options), options, offset=offset)
    planned, packed = _run(upload, step), zlib.compress(content, 1)

    def act(values: Values) -> Response:
        imported = _run(upload, replace(step, values={**options, **values}, plan=planned.plan or ""))
        return request.go(upload.afterwards, done="imported" if imported.changes else "unchanged")

    is_small = len(packed) <= CARRIED_BYTES
    carried = {**options, "digest": sha256(content).hexdigest()}
    asked = [] if is_small else [replace(FILE, hint="It is large, so choose the same file once more.")]
    if planned.corrections:
        asked.append(Field("reason", "Reason for the corrections", "lines", "It is kept in the trial's log."))
    form = Form(
        f"{upload.title}: preview",
        asked,
        "Confirm and import",
        act,
        basis=planned.plan,
        carried=carried | {"content": base64.b64encode(packed).decode() if is_small else ""},
        cancel=request.address,
        current=request.url(upload.afterwards),
        template="uploads/preview.html",
        context={"planned": planned, "offset": offset, "page_size": PREVIEWED},
    )
    if (consequences := planned.consequences) is None:
        return form
    if planned.needs_signature:
        form = replace(form, signs=Action.ENACT_VERDICT, button="Sign and import")
    return with_consequences(form, lambda: consequences)


def _asking_for_the_file(request: PageRequest, upload: Upload, options: Values) -> View:
    """Ask again for a large file that was left out or differs. The right one leads back to the preview."""
    form = Form(
        f"{upload.title}: preview",
        [FILE],
        "Continue",
        lambda _: request.go(request.address),
        carried={**options, "digest": request.sent("digest"), "offset": "0"},
        cancel=request.address,
    )
    return forms.shown(request, form, {}, {FILE.name: "Choose the same file that was previewed."})


def _reading(options: Values) -> Reading:
    given: Mapping[str, Any] = {
        name: options[name] for name in ("decimal", "dates", "sheet", "encoding") if options[name]
    }
    try:
        return reading_from(lines(options["column"]), lines(options["recode"]), where=lines(options["where"]), **given)
    except Refused as refusal:
        raise _in_the_forms_words(refusal) from None


def _run(upload: Upload, step: Step) -> Imported:
    try:
        return upload.run(step)
    except Refused as refusal:
        raise _in_the_forms_words(refusal) from None


def _in_the_forms_words(refusal: Refused) -> Refused:
    """Reword a refusal that names a command-line option, so that it names the form's field."""

    def reworded(text: str) -> str:
        return COMMAND_LINE_OPTION.sub(lambda option: f"the option “{option[1].title()}”", text)

    refusal.message, refusal.problems = reworded(refusal.message), tuple(map(reworded, refusal.problems))
    return refusal


def _unpacked(text: str) -> bytes:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)
    except (ValueError, zlib.error):
        raise Refused("The file was damaged on its way. Upload it again.") from None
