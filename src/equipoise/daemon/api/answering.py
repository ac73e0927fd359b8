"""From a request to its answer:

authenticate -> check the permission -> parse -> sign -> call the handler -> encode
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from equipoise.daemon import limits, middleware
from equipoise.daemon.api.inputs import Input, Signed, parse_body, parse_query
from equipoise.daemon.api.routing import NOBODY, Audience, Call, Route
from equipoise.daemon.problems import refusal_response
from equipoise.errors import Refused, Unauthenticated, Unavailable
from equipoise.service.permissions import Caller

T = TypeVar("T")

LONGEST_KEY = 255
PADDED_BYTES = 2048


class WorkerPool:
    """Threads that take requests in order of arrival. One that has queued for too long is turned away."""

    def __init__(self, name: str, threads: int, patience_seconds: float) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._patience = patience_seconds

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        deadline = time.monotonic() + self._patience

        def in_time() -> T:
            if time.monotonic() > deadline:
                raise Unavailable("The service is busy. Send the same request again shortly.")
            return work(*arguments)

        return await asyncio.get_running_loop().run_in_executor(self._pool, in_time)


def new_lanes() -> dict[str, WorkerPool]:
    return {
        "quick": WorkerPool("quick", 32, 10),
        "slow": WorkerPool("slow", 4, 60),
        "monitoring": WorkerPool("monitoring", 2, 2),
    }


def endpoint(route: Route, lanes: dict[str, WorkerPool]) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        if route.unblinded:
            middleware.conceal(request)
        try:
            if route.lane == "none":
                return _answer(route, request, b"")
            if route.lane == "slow":
                await lanes["quick"].run(_admitted, route, request)
            if "upload" in route.hints:
                limits.allow_upload(request)
            return await lanes[route.lane].run(_answer, route, request, await request.body())
        except Refused as refusal:
            return refusal_response(refusal)

    return answer


def _json(result: object, status: int, *, padded: bool) -> Response:
    content = msgspec.json.encode(result)
    return Response(
        content + b" " * (-len(content) % PADDED_BYTES if padded else 0), status, media_type="application/json"
    )


def _admitted(route: Route, request: Request) -> Caller:
    if route.permission is Audience.ANYONE:
        return NOBODY
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("Send a token, in the header `Authorization: Bearer TOKEN`.")
    caller: Caller = request.app.state.accounts.authenticate(token.strip())
    request.scope[middleware.ACCOUNT] = caller.name
    route.require(caller, request.path_params)
    return caller


def _answer(route: Route, request: Request, content: bytes) -> Response:
    caller, state = _admitted(route, request), request.app.state
    given: dict[str, Any] = {}
    if "query" in route.hints:
        given["query"] = parse_query(route.hints["query"], request.query_params)
    elif request.scope["query_string"] and route.method == "POST":
        raise Refused("This route takes no query parameters.")
    if "upload" in route.hints:
        given["upload"] = content
    if "body" in route.hints:
        given["body"] = body = parse_body(route.hints["body"], content)
        if isinstance(body, Signed) and body.password is not None:
            caller = state.accounts.sign(caller, body.password)
    if route.method == "POST" and (key := request.headers.get("idempotency-key")) is not None:
        caller = _keyed(caller, key, request, given.get("body"), given.get("upload", b""))

    result = route.handler(Call(state, caller, request.path_params), **given)
    if isinstance(result, Response):
        return result
    result, status = result if len(route.statuses) > 1 else (result, route.statuses[0])
    return _json(result, status, padded=route.padded)


def _keyed(caller: Caller, key: str, request: Request, body: Input | None, upload: bytes) -> Caller:
    """The digest of what was asked goes into the log, so no password may enter it."""
    if not 0 < len(key) <= LONGEST_KEY or not key.isprintable():
        raise Refused(f"The Idempotency-Key must have 1 to {LONGEST_KEY} printable characters.")
    fields = body and body.model_dump(mode="json", exclude={"password", "new_password"})
    asked = [request.method, request.scope["path"], sorted(request.query_params.multi_items()), fields]
    return caller.keyed(key, msgspec.json.encode(asked, order="sorted") + upload)
