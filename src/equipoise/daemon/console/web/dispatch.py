"""From a request to its page:

find the session -> check the permission -> read the form -> check where it came from -> call the handler -> render
"""

import secrets
from collections.abc import Awaitable, Callable

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from equipoise.daemon import admission, limits, middleware
from equipoise.daemon.admission import Audience
from equipoise.daemon.console.web import cookies, forms
from equipoise.daemon.console.web.rendering import render
from equipoise.daemon.console.web.routing import Page, PageRequest, View
from equipoise.daemon.problems import RETRY_SECONDS, status_of
from equipoise.errors import Refused, Unauthenticated
from equipoise.intake import MAX_BYTES
from equipoise.service.permissions import Action

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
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
SIGN_OUT, SECOND_FACTOR, NEW_PASSWORD = "/sign-out", "/second-factor", "/account/password"
MOST_FORM_FIELDS = 10_000
FAULT = Refused(
    "The fault has been logged. If you were randomizing, enter the same participant again: you will get their "
    "answer, and never a second one."
)


def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
    async def answer(http: Request) -> Response:
        request, workers, trial = PageRequest(http, page), http.app.state.workers, http.path_params.get("trial")
        if page.unblinded:
            middleware.conceal(http)
        pool = "emergency" if _leads_to_unblinding(request) else page.pool
        try:
            response = await workers.run("quick" if pool == "slow" else pool, trial, _admit, request, page)
            if response is None:
                if http.method == "POST":
                    await _read_form(request, page)
                response = await workers.run(pool, trial, _answer, request, page)
        except Refused as refusal:
            response = error_page(request, status_of(refusal), refusal)
        except ClientDisconnect:
            raise
        except Exception as error:
            route = "(unblinded)" if page.unblinded else f"{http.method} {page.path}"
            structlog.get_logger().error("unexpected error", route=route, exc_info=error)
            response = error_page(request, 500, FAULT)
        finally:
            await http.close()
        return _with_headers(response)

    return answer


def error_page(request: PageRequest, status: int, refusal: Refused) -> Response:
    title = TITLES.get(status, "That cannot be done")
    return _with_headers(render(request, View("error.html", title, {"refusal": refusal, "unblinded": False}, status)))


def _leads_to_unblinding(request: PageRequest) -> bool:
    """Signing in on the way to an emergency unblinding must not queue behind other work either."""
    return request.http.scope["path"] == "/sign-in" and request.query("next").partition("?")[0].endswith("/unblind")


def _admit(request: PageRequest, page: Page) -> Response | None:
    """Check the session and the permission, before the body is read. Return a redirect if a step must come first."""
    http = request.http
    if page.permission is Audience.ANYONE:
        return None
    try:
        request.caller = request.accounts.session(request.session)
    except Unauthenticated:
        if page.path == SIGN_OUT:
            return request.go("/sign-in", why="out")
        why = "unsaved" if http.method == "POST" else "ended" if request.session else None
        return request.go("/sign-in", why=why, next=None if page.path == "/" else request.address)
    http.scope[middleware.ACCOUNT] = request.caller.name
    request.account = request.accounts.user(request.caller, request.caller.name)
    request.csrf = cookies.csrf_token(request.session)
    if (first := _required_step(request, page)) and first != page.path:
        return request.go(first, next=request.address)
    if request.trial_id:
        with request.optional_in_an_emergency():
            request.overview = request.trial.overview()
    admission.require(page.permission, request.caller, http.path_params)
    return None


def _required_step(request: PageRequest, page: Page) -> str | None:
    """The page that must be completed before any other. A second factor never delays an emergency unblinding."""
    if page.path in (SIGN_OUT, "/keep-alive"):
        return None
    due = None if page.permission is Action.UNBLIND else request.caller.second_factor_due
    if due != "code" and request.account and request.account.must_change_password:
        return NEW_PASSWORD
    return SECOND_FACTOR if due else None


async def _read_form(request: PageRequest, page: Page) -> None:
    if page.files:
        limits.allow_upload(request.http)
    try:
        request.posted = await request.http.form(
            max_files=page.files, max_fields=MOST_FORM_FIELDS, max_part_size=MAX_BYTES
        )
    except HTTPException:
        raise Refused("That form could not be read, so nothing was saved. Open the page again.") from None


def _answer(request: PageRequest, page: Page) -> Response:
    http, visitor = request.http, ""
    if page.permission is Audience.ANYONE:
        visitor = cookies.read(http, cookies.VISITOR) or secrets.token_urlsafe(32)
        request.csrf = cookies.csrf_token(visitor)
    if request.posted is not None:
        # A tab that is older than the session must still be able to sign out.
        cookies.require_own_form(http, request.csrf, request.sent("csrf"), trust_same_origin=page.path == SIGN_OUT)
        if page.steers:
            request.revision, request.overview = request.trial.revision(), request.trial.overview()
    answer = page.handler(request)
    if isinstance(answer, forms.Form):
        answer = forms.answer(request, answer)
    response = render(request, answer) if isinstance(answer, View) else answer
    if visitor:
        cookies.write(http, response, cookies.VISITOR, visitor)
    return response


def _with_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    if response.status_code == 503:
        response.headers["Retry-After"] = str(RETRY_SECONDS)
    return response
