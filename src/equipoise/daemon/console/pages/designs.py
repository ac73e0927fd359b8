"""The design in words, and starting or amending a trial from a design file.

A file is read back before it is signed. The page that reads it back carries its text, so no node has to keep it.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import Any

import msgspec
from starlette.responses import Response

from equipoise.daemon.console.pages.steering import with_consequences
from equipoise.daemon.console.web import forms
from equipoise.daemon.console.web.fields import Field, Values, checkboxes, lines, reason
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.routing import TRIAL, Answer, PageRequest, Pages, View
from equipoise.design import Design, cautions, changes, changes_science, describe, parse_design, utility_table
from equipoise.design.files import MAX_BYTES
from equipoise.errors import Refused, TooLarge
from equipoise.service.operations.browsing import MOST_EVENTS
from equipoise.service.permissions import Action

pages = Pages("")

DESIGN_FILE = Field("file", "Design file", "file", "A TOML file.", accept=".toml")
DOCUMENT = Field("document", "Protocol", "file", "Only its name and its SHA-256 are kept.", required=False)
CARRIED = ("design", "documents", "close_arms")
Confirmation = Callable[[PageRequest, Values], Form]


@pages.view(f"{TRIAL}/design", Action.READ_UNBLINDED)
def design(request: PageRequest) -> Answer:
    """The design now, or as of the event `as_of`, with the signatures that approved it."""
    trial, as_of = request.trial, request.number("as_of")
    found = trial.design(as_of)
    versions = [
        *trial.events("DesignAmended", limit=MOST_EVENTS).events,
        *trial.events("TrialStarted", before=2).events,
    ]
    context = {"sections": describe(found), "utilities": utility_table(found), "versions": versions, "as_of": as_of}
    return View("results/design.html", "Design" if as_of is None else f"Design as of event {as_of:,}", context)


@pages.form("/start", Action.START, pool="slow", files=2)
def start(request: PageRequest) -> Answer:
    intro = "The design is read back to you in words before you sign."
    return _two_steps(request, "Start a trial", intro, [DESIGN_FILE, DOCUMENT], _confirm_start)


@pages.form(f"{TRIAL}/amend", Action.AMEND, under="design", pool="slow", files=2, steers=True)
def amend(request: PageRequest) -> Answer:
    whole = replace(DESIGN_FILE, hint="The whole design as it is to be, in TOML.", required=False)
    fields = [whole, checkboxes("close_arms", "Arms to close", request.trial.arms()), DOCUMENT]
    intro = "The changes are read back to you in words before you sign."
    return _two_steps(request, "Amend the trial", intro, fields, _confirm_amendment)


def _two_steps(request: PageRequest, title: str, intro: str, fields: list[Field], confirmation: Confirmation) -> Form:
    if request.sent("documents"):
        return confirmation(request, {name: request.sent(name) for name in CARRIED})

    def read_back(values: Values) -> View:
        hashes = {values["document"]: sha256(request.file("document")).hexdigest()} if values["document"] else {}
        text = _text_of(request.file("file")) if values["file"] else None
        # As JSON, so that a browser changes no line ending on the way back.
        carried = {
            "design": json.dumps(text),
            "documents": json.dumps(hashes),
            "close_arms": values.get("close_arms", ""),
        }
        return forms.shown(request, confirmation(request, carried), {})

    return Form(title, fields, "Read it back", read_back, intro)


def _confirm_start(request: PageRequest, carried: Values) -> Form:
    new = parse_design(_from_json(carried["design"], str) or "")
    documents = _from_json(carried["documents"], dict[str, str]) or {}
    request.caller.require(Action.START, new.id)
    has_started = new.id in request.home.trial_ids(request.caller)

    def act(_: Values) -> Response:
        request.home.start_trial(new, documents, request.caller)
        return request.go(f"{TRIAL.format(trial=new.id)}/progress", done="signed")

    return Form(
        f"Start the trial {new.id}",
        [],
        "Sign and start the trial",
        act,
        "Sites can randomize as soon as you sign. After that, the design changes only by a signed amendment.",
        facts=_digests(documents),
        warnings=cautions(new),
        blocked=f"The trial {new.id} has started already." if has_started else None,
        carried=carried,
        signs=Action.START,
        cancel="/trials",
        template="results/read_back.html",
        context={"changes": None, "sections": describe(new), "unblinded": True},
    )


def _confirm_amendment(request: PageRequest, carried: Values) -> Form:
    old, text = request.trial.design(), _from_json(carried["design"], str)
    new: Design | None = None if text is None else parse_design(text)
    closing, documents = lines(carried["close_arms"]), _from_json(carried["documents"], dict[str, str]) or {}

    def act(values: Values) -> Response:
        stored = request.trial.amend(new, reason=values["reason"], close_arms=closing, documents=documents)
        return done(request, stored, "signed", "design")

    differences, sections = changes(old, new or old), describe(new or old)
    before = [sentence for _, sentences in describe(old) for sentence in sentences]
    after = [sentence for _, sentences in sections for sentence in sentences]
    form = Form(
        "Amend the trial",
        [reason()],
        "Sign the amendment",
        act,
        facts=_digests(documents),
        warnings=[caution for caution in cautions(new or old) if caution not in cautions(old)],
        basis=differences,
        blocked=None if differences or closing or documents else "That would change nothing.",
        carried=carried,
        signs=Action.AMEND,
        cancel=request.url("design"),
        template="results/read_back.html",
        context={
            "changes": differences,
            "science": changes_science(old, new or old),
            "removed": [line for line in before if line not in after],
            "added": [line for line in after if line not in before],
            "sections": sections,
        },
    )
    return with_consequences(form, lambda: request.trial.preview_amendment(new, close_arms=closing))


def _text_of(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise TooLarge(f"A design file holds at most {MAX_BYTES:,} bytes.", field="file")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused("The file is not UTF-8 text. Save it as UTF-8.", field="file") from None


def _from_json(text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind | None)
    except msgspec.DecodeError:
        raise Refused("The form was damaged on its way. Upload the file again.") from None


def _digests(documents: dict[str, str]) -> dict[str, str]:
    return {f"SHA-256 of {name}": digest for name, digest in documents.items()}
