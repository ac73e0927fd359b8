"""A page is a plain function of a PageRequest, registered with its path and the permission that it needs."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from urllib.parse import urlencode

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from equipoise.daemon.admission import NOBODY, Permission, is_concealed
from equipoise.daemon.console.web import cookies
from equipoise.daemon.console.web.fields import is_whole_number
from equipoise.errors import Refused
from equipoise.service.accounts import Account, Accounts
from equipoise.service.blinded import Overview
from equipoise.service.home import Home
from equipoise.service.operations.context import TrialRevision
from equipoise.service.permissions import Action, Caller, Role
from equipoise.service.trial import Trial

if TYPE_CHECKING:
    from equipoise.daemon.console.web.forms import Form

TRIAL = "/trials/{trial}"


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
    """One page. `under` is the menu entry that it belongs to, and `pool` names the threads that answer it.

    `files` is how many files its form may carry. If its form `steers`, the write is refused under the trial's lock
    when the trial has changed since the form was checked.
    """

    path: str
    permission: Permission
    handler: Handler
    methods: tuple[str, ...]
    under: str | None = None
    pool: Literal["quick", "slow", "emergency"] = "quick"
    files: int = 0
    steers: bool = False

    @property
    def unblinded(self) -> bool:
        """Whether it carries the banner, and stays out of the daemon's log and metrics."""
        return is_concealed(self.permission)


@dataclass
class Pages:
    prefix: str = TRIAL
    pages: list[Page] = field(default_factory=list)

    def view(self, path: str, permission: Permission, **options: Any) -> Callable[[Handler], Handler]:
        return self._adding(path, permission, ("GET",), options)

    def form(self, path: str, permission: Permission, **options: Any) -> Callable[[Handler], Handler]:
        return self._adding(path, permission, ("GET", "POST"), options)

    def _adding(
        self, path: str, permission: Permission, methods: tuple[str, ...], options: dict[str, Any]
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.pages.append(Page(self.prefix + path, permission, handler, methods, **options))
            return handler

        return add


@dataclass
class PageRequest:
    """One request. `posted` is None unless a form was sent, and `overview` is None unless the page is a trial's.

    An emergency unblinding goes on without the overview if that cannot be had.
    """

    http: Request
    page: Page | None = None
    caller: Caller = NOBODY
    account: Account | None = None
    overview: Overview | None = None
    posted: FormData | None = None
    revision: TrialRevision | None = None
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
    def session(self) -> str:
        """The session's secret, from its cookie."""
        return cookies.read(self.http, cookies.SESSION)

    @property
    def trial_id(self) -> str | None:
        """The trial that the address names."""
        return self.http.path_params.get("trial")

    @property
    def trial(self) -> Trial:
        trial = self.home.trial(self.http.path_params["trial"], self.caller)
        return trial.expecting(self.revision) if self.revision else trial

    @property
    def about(self) -> Overview:
        """The overview, on a page that is a trial's."""
        assert self.overview, "only a trial's pages ask about the trial"
        return self.overview

    @property
    def address(self) -> str:
        """The path and the query, as the browser sent them."""
        path, query = self.http.scope["raw_path"].partition(b"?")[0], self.http.scope["query_string"]
        return str((path + b"?" + query if query else path).decode("latin-1"))

    def optional_in_an_emergency(self) -> AbstractContextManager[None]:
        """For a step that an emergency unblinding can do without: on that page, its refusal is ignored."""
        return suppress(Refused) if self.page and self.page.pool == "emergency" else nullcontext()

    def may(self, action: str, site: str | None = None) -> bool:
        """Whether the caller may do the action, which is named as text, such as "RANDOMIZE", for the templates."""
        return self.caller.may(Action[action], None if action == "ADMINISTER" else self.trial_id, site)

    def trials_where(self, action: str) -> list[str]:
        """The trials, started or not, in which the caller may do this."""
        named = {grant.trial for grant in self.caller.grants or () if grant.trial}
        return sorted(trial for trial in named if self.caller.may(Action[action], trial))

    def contact(self, role: Role) -> str:
        """Whom to contact, such as "the trial's coordinator (NAME, PHONE)"."""
        people = [person for person in self.accounts.contacts(self.caller, self.about.id) if person.role == role]
        names = [", ".join(filter(None, [person.name, person.contact])) for person in people]
        return f"the trial's {role}" + (f" ({'; or '.join(names)})" if names else "")

    def query(self, name: str) -> str:
        return self.http.query_params.get(name, "").strip()

    def number(self, name: str) -> int | None:
        return whole_number(self.query(name)) if self.query(name) else None

    def sent(self, name: str) -> str:
        value = self.posted.get(name, "") if self.posted else ""
        return value if isinstance(value, str) else ""

    def file(self, name: str) -> bytes:
        """The content of a file that was sent, or nothing."""
        chosen = self.posted.get(name) if self.posted else None
        if not isinstance(chosen, UploadFile):
            return b""
        chosen.file.seek(0)
        return chosen.file.read()

    def url(self, path: str, /, **query: object) -> str:
        """Build an address. A path with no leading slash is within the trial. Users' text goes only in the query."""
        path = path if path.startswith("/") else f"{TRIAL.format(trial=self.trial_id)}/{path}"
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{path}{'&' if '?' in path else '?'}{urlencode(given)}" if given else path

    def form_url(self, path: str, /, **query: object) -> str:
        """Build a form's address. It holds a new idempotency key, so that Back returns to the same key."""
        return self.url(path, **query, once=new_key())

    def same_url(self, **changes: object) -> str:
        return self.url(self.address.partition("?")[0], **{**self.http.query_params, "done": None, **changes})

    def go(self, path: str, /, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)


def new_key() -> str:
    return secrets.token_hex(16)


def whole_number(text: str) -> int:
    if not is_whole_number(text):
        raise Refused(f"{text!r:.40} is not a whole number under a billion.")
    return int(text.replace(",", ""))
