"""Limits the body of every request, adds safe headers to its answer, and logs and counts it."""

import time
from http import HTTPMethod

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from equipoise.daemon.limits import limited
from equipoise.daemon.metrics import Metrics
from equipoise.daemon.problems import problem_response, refusal_response
from equipoise.errors import Refused

HEADERS = {b"cache-control": b"no-store", b"x-content-type-options": b"nosniff"}
ACCOUNT = "equipoise.account"
"""The key in a request's scope under which a route puts its caller's name, for the log."""
CLIENT_LEFT = 499
_CONCEALED = "equipoise.concealed"


def conceal(request: Request) -> None:
    """Keep the route out of the log and the metrics: a request to decide a verdict shows that there is one."""
    request.scope[_CONCEALED] = True


class RequestMiddleware:
    """No path, query, body, size or cause of a refusal is recorded, since each of them can reveal an arm."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics
        self._log = structlog.get_logger().bind()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = headers = list(message.get("headers", ()))
                present = dict(headers)
                headers += [header for header in HEADERS.items() if header[0] not in present]
            await send(message)

        try:
            await self._app(scope, limited(scope, receive), send_with_headers)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:
            if isinstance(error, Refused):
                response = refusal_response(error)
            else:
                self._log.error("unexpected error", route=_route(scope), exc_info=error)
                response = problem_response(500, "Something went wrong, and it has been logged.", "internal_error")
            if not status:
                await response(scope, receive, send_with_headers)
        route, seconds = _route(scope), time.perf_counter() - started
        self._metrics.count(route, status, seconds)
        client = scope["client"][0] if scope.get("client") else None
        self._log.info(
            "request", route=route, status=status, ms=round(1000 * seconds), account=scope.get(ACCOUNT), client=client
        )


def _route(scope: Scope) -> str:
    if scope.get(_CONCEALED):
        return "(unblinded)"
    template = getattr(scope.get("route"), "path_format", None)
    return f"{scope['method']} {template}" if template and scope["method"] in HTTPMethod.__members__ else "(unknown)"
