"""The API's kinds of FastAPI route. FastAPI routes and validates, and these classes add what it cannot do.

They run a handler on one of the worker pools, where FastAPI's single pool would let audits hold up a randomization.
They apply the request's signature and idempotency key, so that no handler can forget them. And they encode the
service's results, which are msgspec structs.
"""

import inspect
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ClassVar, get_args, get_origin

import msgspec
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.datastructures import MutableHeaders

from equipoise.daemon import middleware
from equipoise.daemon.admission import Permission, is_concealed
from equipoise.daemon.problems import refusal_response
from equipoise.daemon.workers import Pool
from equipoise.errors import Refused

TRIAL = "/v1/trials/{trial}"
PADDED_BYTES = 2048


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


class PaddedJson(Json):
    """For an answer that names an arm. Proxies log lengths, so its length must not depend on the arm."""

    def render(self, content: Any) -> bytes:
        encoded = super().render(content)
        return encoded + b" " * (-len(encoded) % PADDED_BYTES)


class QuickRoute(APIRoute):
    """A route whose handler takes `call`, and may take `body`, `query`, `upload`, `response` and the path's parameters.

    The handler returns a Response, or anything that msgspec can encode.
    """

    pool: ClassVar[Pool] = "quick"

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self.hints = inspect.get_annotations(endpoint)
        self.permission: Permission = get_args(self.hints["call"])[1].dependency.permission
        options |= {"response_model": None, "operation_id": endpoint.__name__}
        super().__init__(path, endpoint if inspect.iscoroutinefunction(endpoint) else self._pooled(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        validate_and_call = super().get_route_handler()

        async def handle(request: Request) -> Response:
            if is_concealed(self.permission):
                middleware.conceal(request)
            try:
                if request.scope["query_string"]:
                    self._check_query(request)
                return await validate_and_call(await _JsonRequest.read(request) if self.body_field else request)
            except Refused as refusal:
                return refusal_response(refusal)

        return handle

    def _check_query(self, request: Request) -> None:
        """Refuse what FastAPI would ignore: a parameter on a route that has none, and one that is given twice.

        The monitoring routes are outside /v1, and accept whatever a probe adds.
        """
        if "query" not in self.hints:
            if self.path.startswith("/v1/"):
                raise Refused("This route takes no query parameters.")
            return
        fields = get_args(self.hints["query"])[0].model_fields
        for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
            if count > 1 and name in fields and get_origin(fields[name].annotation) is not list:
                raise Refused(f"The query gives {name} more than once.", field=name)

    def _pooled(self, handler: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Response]]:
        def answer(given: dict[str, Any]) -> Response:
            given["call"].sign(given.get("body"), given.get("upload"))
            given["call"].apply_idempotency_key(given.get("body"), given.get("upload"))
            result = handler(**given)
            if isinstance(result, Response):
                return result
            chosen = given["response"].status_code if "response" in given else None
            status = chosen or self.status_code or 200
            return (PaddedJson if self.response_class is PaddedJson else Json)(result, status)

        @wraps(handler)
        async def endpoint(**given: Any) -> Response:
            request = given["call"].request
            trial = request.path_params.get("trial")
            response: Response = await request.app.state.workers.run(self.pool, trial, answer, given)
            return response

        return endpoint


class SlowRoute(QuickRoute):
    pool = "slow"


class EmergencyRoute(QuickRoute):
    pool = "emergency"


class MonitoringRoute(QuickRoute):
    pool = "monitoring"


class _JsonRequest(Request):
    """A request whose body is read as JSON whatever its Content-Type, since `curl -d` calls it a form.

    An empty body counts as `{}`. It is parsed before FastAPI sees it, because FastAPI's own parser accepts broken
    Unicode, and answers some malformed bodies with a 400 that names no cause.
    """

    _parsed: Any

    @classmethod
    async def read(cls, request: Request) -> "_JsonRequest":
        content = await request.body()
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        parsed = cls(request.scope, request.receive)
        try:
            parsed._parsed = from_json(content.removeprefix(BOM_UTF8) or b"{}")
        except ValueError as error:
            raise Refused(f"The request's body is not valid JSON: {error}.") from None
        return parsed

    async def body(self) -> bytes:
        return b"{}"  # FastAPI only asks whether there is one

    async def json(self) -> Any:
        return self._parsed
