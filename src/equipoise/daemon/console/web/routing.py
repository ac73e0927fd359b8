"""A page is a plain function of a PageRequest, and the permission that it needs."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from equipoise.daemon.api.routing import NOBODY, Audience
from equipoise.errors import Refused
from equipoise.service.accounts import Accounts
from equipoise.service.accounts.log import Account
from equipoise.service.blinded import Overview
from equipoise.service.home import Home
from equipoise.service.permissions import Action, Caller
from equipoise.service.trial import Trial

if TYPE_CHECKING:
    from equipoise.daemon.console.web.forms import Form

TRIAL = "/trials/{trial}"
UNBLINDING = {Action.READ_UNBLINDED, Action.DECIDE, Action.EXPORT, Action.STEER, Action.DISPENSE, Action.ENTER_MANUAL}
"""A page that needs one of these carries the banner, and stays out of the logs and the metrics."""


@dataclass(frozen=True)
class View:
    template: str
    title: str
    context: dict[str, Any] = field(default_factory=dict)
    status: int = 200


Answer: TypeAlias = "View | Form | Response"
Handler: TypeAlias = Callable[["PageRequest"], Answer]


@dataclass(frozen=True)
class Page:
    """`under` is the menu entry that it belongs to. A `slow` page has threads of its own."""

    path: str
    permission: Action | Audience
    handler: Handler
    methods: tuple[str, ...]
    under: str | None = None
    slow: bool = False
    upload: bool = False

    @property
    def unblinded(self) -> bool:
        return self.permission in UNBLINDING


@dataclass
class Pages:
    prefix: str = TRIAL
    pages: list[Page] = field(default_factory=list)

    def view(self, path: str, permission: Action | Audience, **options: Any) -> Callable[[Handler], Handler]:
        return self._adding(path, permission, ("GET",), options)

    def form(self, path: str, permission: Action | Audience, **options: Any) -> Callable[[Handler], Handler]:
        return self._adding(path, permission, ("GET", "POST"), options)

    def _adding(
        self, path: str, permission: Action | Audience, methods: tuple[str, ...], options: dict[str, Any]
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.pages.append(Page(self.prefix + path, permission, handler, methods, **options))
            return handler

        return add


@dataclass
class PageRequest:
    """One request. `posted` is None unless a form was sent, and `overview` unless the page is a trial's."""

    http: Request
    page: Page | None = None
    caller: Caller = NOBODY
    account: Account | None = None
    overview: Overview | None = None
    posted: FormData | None = None
    csrf: str = ""

    @cached_property
    def home(self) -> Home:
        home: Home = self.http.app.state.home
        return home

    @cached_property
    def accounts(self) -> Accounts:
        accounts: Accounts = self.http.app.state.accounts
        return accounts

    @property
    def trial(self) -> Trial:
        return self.home.trial(self.http.path_params["trial"], self.caller)

    @property
    def about(self) -> Overview:
        assert self.overview, "only a trial's pages ask about the trial"
        return self.overview

    @property
    def address(self) -> str:
        """The path and the query, as the browser sent them."""
        path, query = self.http.scope["raw_path"].partition(b"?")[0], self.http.scope["query_string"]
        return str((path + b"?" + query if query else path).decode("latin-1"))

    def may(self, action: str, site: str | None = None) -> bool:
        """For templates, which name an action as RANDOMIZE."""
        return self.caller.may(Action[action], None if action == "ADMINISTER" else self.about.id, site)

    def query(self, name: str) -> str:
        return self.http.query_params.get(name, "").strip()

    def sent(self, name: str) -> str:
        value = self.posted.get(name, "") if self.posted else ""
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> int | None:
        return whole_number(self.query(name)) if self.query(name) else None

    def url(self, path: str, /, **query: object) -> str:
        """A path that does not begin with a slash is within the trial. Users' text only ever goes in the query."""
        path = path if path.startswith("/") else f"{TRIAL.format(trial=self.about.id)}/{path}"
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{path}?{urlencode(given)}" if given else path

    def form_url(self, path: str, /, **query: object) -> str:
        """The form's idempotency key is in its address, so that Back returns to the same key."""
        return self.url(path, **query, once=new_key())

    def same_url(self, **changes: object) -> str:
        return self.url(self.address.partition("?")[0], **{**self.http.query_params, "done": None, **changes})

    def go(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)


def new_key() -> str:
    return secrets.token_hex(16)


def whole_number(text: str) -> int:
    digits = text.replace(",", "")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise Refused(f"{text!r:.40} is not a whole number under a billion.")
    return int(digits)
