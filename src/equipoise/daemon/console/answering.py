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
from equipoise.daemon.console import cookies, forms
from equipoise.daemon.console.rendering import render
from equipoise.daemon.console.routing import Page, PageRequest, View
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
    async def answer(request: Request) -> Response:
        visit = PageRequest(request, page)
        if page.unblinded:
            middleware.conceal(request)
        try:
            response = await lanes["quick"].run(_turned_away, visit, page)
            if response is None:
                if request.method == "POST":
                    await _read_form(visit, page)
                response = await lanes["slow" if page.slow else "quick"].run(_answer, visit, page)
        except Refused as refusal:
            response = error_page(visit, status_of(refusal), refusal.message)
        except ClientDisconnect:
            raise
        except Exception as error:
            route = "(unblinded)" if page.unblinded else f"{request.method} {page.path}"
            structlog.get_logger().error("unexpected error", route=route, exc_info=error)
            response = error_page(visit, 500, FAULT)
        finally:
            await request.close()
        return _guarded(visit, response)

    return answer


def error_page(visit: PageRequest, status: int, message: str) -> Response:
    title = TITLES.get(status, "That cannot be done")
    return _guarded(visit, render(visit, View("error.html", title, {"message": message, "unblinded": False}, status)))


def _turned_away(visit: PageRequest, page: Page) -> Response | None:
    """Before the body is looked at. The service checks the permission again, and also checks the site."""
    request = visit.request
    if page.permission is Audience.ANYONE:
        return None
    secret = cookies.read(request, cookies.SESSION)
    try:
        visit.caller = visit.accounts.session(secret)
    except Unauthenticated:
        why = "unsaved" if request.method == "POST" else "ended" if secret else None
        return visit.go("/sign-in", why=why, next=None if page.path in ("/", "/sign-out") else visit.address)
    request.scope[middleware.ACCOUNT] = visit.caller.name
    visit.account, visit.csrf = visit.accounts.user(visit.caller, visit.caller.name), cookies.csrf_token(secret)
    if visit.account.must_change_password and page.path not in WITH_A_TEMPORARY_PASSWORD:
        return visit.go("/account/password")
    if trial := request.path_params.get("trial"):
        visit.overview = visit.trial.overview()
    if isinstance(page.permission, Action):
        visit.caller.require(page.permission, trial)
    return None


async def _read_form(visit: PageRequest, page: Page) -> None:
    if page.upload:
        limits.allow_upload(visit.request)
    try:
        visit.posted = await visit.request.form(max_files=int(page.upload), max_part_size=MAX_BYTES)
    except HTTPException:
        raise Refused("That form could not be read, so nothing was saved. Open the page again.") from None


def _answer(visit: PageRequest, page: Page) -> Response:
    request, visitor = visit.request, ""
    if page.permission is Audience.ANYONE:
        visitor = cookies.read(request, cookies.VISITOR) or secrets.token_urlsafe(32)
        visit.csrf = cookies.csrf_token(visitor)
    if visit.posted is not None:
        cookies.require_own_form(request, visit.csrf, visit.sent("csrf"))
    answer = page.handler(visit)
    if isinstance(answer, forms.Form):
        answer = forms.answer(visit, answer)
    response = render(visit, answer) if isinstance(answer, View) else answer
    if visitor:
        cookies.write(request, response, cookies.VISITOR, visitor)
    return response


def _guarded(visit: PageRequest, response: Response) -> Response:
    response.headers.update(HEADERS)
    if response.status_code == 503:
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    if visit.account and response.media_type == "text/html":
        # A screen that is left alone clears itself, by going to a page that does not prolong the session.
        cleared = visit.url("/sign-in", why="idle", next=visit.address)
        response.headers["Refresh"] = f"{visit.accounts.idle.total_seconds():.0f}; url={cleared}"
    return response
