"""From a request to its page:

find the session -> check the permission -> read the form -> check where it came from -> call the handler -> render
"""

import secrets
from collections.abc import Awaitable, Callable

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from equipoise.daemon import limits, middleware
from equipoise.daemon.api.answering import WorkerPool
from equipoise.daemon.api.routing import Audience
from equipoise.daemon.console.web import cookies, forms
from equipoise.daemon.console.web.rendering import render
from equipoise.daemon.console.web.routing import Page, PageRequest, View
from equipoise.daemon.problems import RETRY_SECONDS, status_of
from equipoise.errors import Refused, Unauthenticated
from equipoise.intake import MAX_BYTES
from equipoise.service.permissions import Action

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}
TITLES = {
    403: "You cannot do that",
    404: "Not found",
    413: "That is too large",
    500: "Something went wrong",
    503: "The service is busy",
}
WITH_A_TEMPORARY_PASSWORD = ("/account/password", "/sign-out")
FAULT = (
    "The fault has been logged. If you were randomizing, enter the same participant again: you will get their "
    "answer, and never a second one."
)


def endpoint(page: Page, lanes: dict[str, WorkerPool]) -> Callable[[Request], Awaitable[Response]]:
    async def answer(http: Request) -> Response:
        request = PageRequest(http, page)
        if page.unblinded:
            middleware.conceal(http)
        try:
            response = await lanes["quick"].run(_turned_away, request, page)
            if response is None:
                if http.method == "POST":
                    await _read_form(request, page)
                response = await lanes["slow" if page.slow else "quick"].run(_answer, request, page)
        except Refused as refusal:
            response = error_page(request, status_of(refusal), refusal.message)
        except ClientDisconnect:
            raise
        except Exception as error:
            route = "(unblinded)" if page.unblinded else f"{http.method} {page.path}"
            structlog.get_logger().error("unexpected error", route=route, exc_info=error)
            response = error_page(request, 500, FAULT)
        finally:
            await http.close()
        return _guarded(request, response)

    return answer


def error_page(request: PageRequest, status: int, message: str) -> Response:
    title = TITLES.get(status, "That cannot be done")
    return _guarded(
        request, render(request, View("error.html", title, {"message": message, "unblinded": False}, status))
    )


def _turned_away(request: PageRequest, page: Page) -> Response | None:
    """Before the body is looked at. The service checks the permission again, and also checks the site."""
    http = request.http
    if page.permission is Audience.ANYONE:
        return None
    secret = cookies.read(http, cookies.SESSION)
    try:
        request.caller = request.accounts.session(secret)
    except Unauthenticated:
        why = "unsaved" if http.method == "POST" else "ended" if secret else None
        return request.go("/sign-in", why=why, next=None if page.path in ("/", "/sign-out") else request.address)
    http.scope[middleware.ACCOUNT] = request.caller.name
    request.account, request.csrf = (
        request.accounts.user(request.caller, request.caller.name),
        cookies.csrf_token(secret),
    )
    if request.account.must_change_password and page.path not in WITH_A_TEMPORARY_PASSWORD:
        return request.go("/account/password")
    if trial := http.path_params.get("trial"):
        request.overview = request.trial.overview()
    if isinstance(page.permission, Action):
        request.caller.require(page.permission, trial)
    return None


async def _read_form(request: PageRequest, page: Page) -> None:
    if page.upload:
        limits.allow_upload(request.http)
    try:
        request.posted = await request.http.form(max_files=int(page.upload), max_part_size=MAX_BYTES)
    except HTTPException:
        raise Refused("That form could not be read, so nothing was saved. Open the page again.") from None


def _answer(request: PageRequest, page: Page) -> Response:
    http, visitor = request.http, ""
    if page.permission is Audience.ANYONE:
        visitor = cookies.read(http, cookies.VISITOR) or secrets.token_urlsafe(32)
        request.csrf = cookies.csrf_token(visitor)
    if request.posted is not None:
        cookies.require_own_form(http, request.csrf, request.sent("csrf"))
    answer = page.handler(request)
    if isinstance(answer, forms.Form):
        answer = forms.answer(request, answer)
    response = render(request, answer) if isinstance(answer, View) else answer
    if visitor:
        cookies.write(http, response, cookies.VISITOR, visitor)
    return response


def _guarded(request: PageRequest, response: Response) -> Response:
    response.headers.update(HEADERS)
    if response.status_code == 503:
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    if request.account and response.media_type == "text/html":
        # A screen that is left alone clears itself, by going to a page that does not prolong the session.
        cleared = request.url("/sign-in", why="idle", next=request.address)
        response.headers["Refresh"] = f"{request.accounts.idle.total_seconds():.0f}; url={cleared}"
    return response
