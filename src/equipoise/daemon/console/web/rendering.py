"""From a View to HTML: the templates, the menu and the notices. Everything is escaped unless it is `Markup`."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from equipoise.daemon.console.web.charts import interval_axis, outline
from equipoise.daemon.console.web.routing import TRIAL, PageRequest, View
from equipoise.design import Value
from equipoise.design.outcomes import YES_NO, label_of
from equipoise.reports.pages import NOTHING, counted, number, percent
from equipoise.reports.palette import arm_style
from equipoise.service.blinded import OutcomeField
from equipoise.trial.text import LONGEST_NAME

STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
LONGEST_LINE = 6000
MENU = (
    ("Site", "randomize", "Randomize", "RANDOMIZE"),
    ("Site", "participants", "Participants", "SEE_PARTICIPANTS"),
    ("Site", "due", "Outcomes due", "ENTER_OUTCOMES"),
    ("Site", "unblind", "Emergency unblinding", "UNBLIND"),
    ("Trial", "progress", "Progress", "OVERSEE"),
    ("Trial", "sites", "Sites", "OVERSEE"),
    ("Trial", "checks", "Nightly checks", "OVERSEE"),
    ("Trial", "upload/outcomes", "Upload outcomes", "UPLOAD_OUTCOMES"),
    ("Unblinded", "results", "Results", "READ_UNBLINDED"),
    ("Unblinded", "looks", "Looks", "READ_UNBLINDED"),
    ("Unblinded", "design", "Design", "READ_UNBLINDED"),
    ("Unblinded", "log", "Event log", "READ_UNBLINDED"),
    ("Unblinded", "audit", "Audit", "READ_UNBLINDED"),
    ("Unblinded", "look-up", "Look up an arm", "DISPENSE"),
    ("Unblinded", "kits", "Kit stock", "DISPENSE"),
)
NOTICES = {
    "saved": "Saved.",
    "unchanged": "That was already recorded, so nothing changed.",
    "outcomes": "The outcomes are saved.",
    "retired": "The kits are out of stock.",
    "imported": "The file is imported.",
    "signed": "Signed and saved.",
    "password": "Your password is changed, and your other sessions have ended.",
}
"""Named in the address after a redirect, so a link cannot put its own words on a page."""


def render(request: PageRequest, view: View) -> Response:
    page = request.page
    text = (
        _environment()
        .get_template(view.template)
        .render(
            request=request,
            trial=request.overview,
            url=request.url,
            form_url=request.form_url,
            may=request.may,
            title=view.title,
            menu=_menu(request),
            here=page and (page.under or page.path.removeprefix(TRIAL + "/")),
            notice=NOTICES.get(request.query("done")) if request.posted is None else None,
            **{"unblinded": bool(page and page.unblinded and request.overview), **view.context},
        )
    )
    return HTMLResponse(text.encode(errors="replace"), view.status)


def compile_templates() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def static_file(name: str) -> bytes:
    return (resources.files("equipoise.daemon.console") / "static" / name).read_bytes()


def when(at: datetime | None, *, seconds: bool = False) -> str:
    return f"{day(at)}, {at.astimezone(UTC):{'%H:%M:%S' if seconds else '%H:%M'}} UTC" if at else NOTHING


def day(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%d\N{NO-BREAK SPACE}%b\N{NO-BREAK SPACE}%Y}".lstrip("0") if at else NOTHING


def outcome_text(value: Value | None, outcome: OutcomeField) -> str:
    if value is None:
        return "Declared missing"
    if outcome.type == "binary":
        words = [code for code in codes_of(value, outcome) if _is_word(code)]
        return ("Yes" if value else "No") + (f" ({', '.join(words)})" if words else "")
    return f"{value:.10g} {outcome.unit}" if outcome.type == "continuous" else str(value)


def codes_of(value: Value, outcome: OutcomeField) -> list[str]:
    """The design's codes that stand for a binary value or a level."""
    labels = {code: label_of(meant) for code, meant in outcome.codes.items()}
    if outcome.levels:
        return [code for code, meant in labels.items() if meant == label_of(value)]
    return [code for code, meant in labels.items() if YES_NO[meant] == value]


def label(name: str) -> str:
    """With a capital, and the rest as the design spells it."""
    return name[:1].upper() + name[1:]


def in_words(name: str) -> str:
    """ParticipantRandomized and same_as, as people write them."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()


def _is_word(code: str) -> bool:
    return any(map(str.isalpha, code)) and code.casefold() not in YES_NO


def _padded(arm: str) -> Markup:
    """As long whichever arm it names, since proxies log the length of an answer."""
    text = escape(arm)
    return text + " " * (5 * LONGEST_NAME - len(text.encode()))


def _key_lines(data: dict[str, object]) -> str:
    """One key a line. A list of a thousand kits is cut short."""
    said = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in data.items())
    return "\n".join(
        line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}… (whole in the bundle)" for line in said
    )


def _menu(request: PageRequest) -> list[tuple[str, str, str]]:
    if not request.overview:
        return []
    needless = {"open": ("unblind", "kits"), "pharmacist": ("kits",), "kit": ()}[request.overview.masking]
    return [(group, path, text) for group, path, text, action in MENU if request.may(action) and path not in needless]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("equipoise.daemon.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(number=number, percent=percent, counted=counted, when=when, day=day)
    environment.filters.update(
        outcome_text=outcome_text, in_words=in_words, label=label, padded=_padded, key_lines=_key_lines
    )
    environment.globals.update(arm_style=arm_style, interval_axis=interval_axis, outline=outline)
    environment.globals["static"] = {
        name: f"/static/{name}?v={sha256(static_file(name)).hexdigest()[:12]}" for name in STATIC
    }
    return environment
