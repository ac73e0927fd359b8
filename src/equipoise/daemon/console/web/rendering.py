"""From a View to HTML: the templates, the menu and the notices. Everything is escaped unless it is `Markup`."""

from functools import cache
from hashlib import sha256
from importlib import resources

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from equipoise.daemon.console.web import charts, text
from equipoise.daemon.console.web.routing import TRIAL, PageRequest, View, new_key
from equipoise.reports.pages import counted, number, percent
from equipoise.reports.palette import arm_style

PACKAGE = "equipoise.daemon.console"
STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
MENU = (
    ("Site", "randomize", "Randomize", "RANDOMIZE"),
    ("Site", "participants", "Participants", "SEE_PARTICIPANTS"),
    ("Site", "due", "Outcomes due", "ENTER_OUTCOMES"),
    ("Site", "unblind", "Emergency unblinding", "UNBLIND"),
    ("Trial", "progress", "Progress", "OVERSEE"),
    ("Trial", "sites", "Sites", "OVERSEE"),
    ("Trial", "checks", "Nightly checks", "OVERSEE"),
    ("Trial", "alerts", "Alerts", "READ_ALERTS"),
    ("Trial", "redcap", "REDCap", "OVERSEE"),
    ("Trial", "upload/outcomes", "Upload outcomes", "UPLOAD_OUTCOMES"),
    ("Unblinded", "results", "Results", "READ_UNBLINDED"),
    ("Unblinded", "looks", "Looks", "READ_UNBLINDED"),
    ("Unblinded", "analysis", "Final analysis", "READ_UNBLINDED"),
    ("Unblinded", "design", "Design", "READ_UNBLINDED"),
    ("Unblinded", "log", "Event log", "READ_UNBLINDED"),
    ("Unblinded", "audit", "Audit", "READ_UNBLINDED"),
    ("Unblinded", "look-up", "Look up an arm", "DISPENSE"),
    ("Unblinded", "kits", "Kit stock", "DISPENSE"),
    ("Unblinded", "safety-unblind", "Unblind for a report", "UNBLIND_FOR_SAFETY"),
    ("Unblinded", "arms", "Each site's arms", "LIST_ARMS"),
)
NOTICES = {
    "saved": ("good", "Saved."),
    "outcomes": ("good", "The outcomes are saved."),
    "retired": ("good", "The kits are out of stock."),
    "replaced": ("good", "The kit is replaced. Do not use the earlier one."),
    "imported": ("good", "The file is imported."),
    "signed": ("good", "Signed and saved."),
    "password": ("good", "Your password is changed, and your other sessions have ended."),
    "unchanged": ("", "That was already recorded, so nothing changed."),
    "resent": (
        "warn",
        "That form was already sent, so nothing was done this time. This page shows how things stand now. "
        "To make another change, start the form afresh.",
    ),
}
"""Each notice's tone and words. An address names one after a redirect, so a link cannot put its own words on a page."""


def render(request: PageRequest, view: View) -> Response:
    page = request.page
    context = {
        "request": request,
        "trial": request.overview,
        "url": request.url,
        "form_url": request.form_url,
        "may": request.may,
        "title": view.title,
        "menu": _menu(request),
        "here": page and (page.under or page.path.removeprefix(TRIAL + "/")),
        "notice": NOTICES.get(request.query("done")) if request.posted is None else None,
        "unblinded": bool(page and page.unblinded and request.overview),
    }
    html = _environment().get_template(view.template).render(context | view.context)
    return HTMLResponse(html.encode(errors="replace"), view.status)


def compile_templates() -> None:
    for name in _environment().list_templates():
        _environment().get_template(name)


@cache
def static_file(name: str) -> bytes:
    return (resources.files(PACKAGE) / "static" / name).read_bytes()


def _menu(request: PageRequest) -> list[tuple[str, str, str]]:
    """The group, path and label of each entry that the caller may open, and that has a use in this trial now."""
    if not (trial := request.overview):
        return []
    applies = {
        "unblind": trial.masking != "open",
        "safety-unblind": trial.masking != "open",
        "redcap": trial.redcap,
        "kits": trial.masking == "kit",
        "analysis": trial.phase in ("follow-up", "closed"),
        "arms": trial.phase == "closed" and trial.masking != "open",
    }
    return [
        (group, path, name) for group, path, name, action in MENU if request.may(action) and applies.get(path, True)
    ]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    filters = (
        text.when,
        text.day,
        text.figure,
        text.short_of_certain,
        text.outcome_text,
        text.outcome_label,
        text.in_words,
        text.label,
        text.padded,
        text.key_lines,
    )
    environment.filters.update({each.__name__: each for each in (number, percent, counted, *filters)})
    environment.globals.update(arm_style=arm_style, charts=charts, new_key=new_key)
    environment.globals["static"] = {
        name: f"/static/{name}?v={sha256(static_file(name)).hexdigest()[:12]}" for name in STATIC
    }
    return environment
