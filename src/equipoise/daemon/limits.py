"""How large a request's body may be. One that is too large is refused without being read to its end."""

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from equipoise.errors import TooLarge
from equipoise.intake import MAX_BYTES

BODY_BYTES = 1_000_000
_LIMIT = "equipoise.limit"


def allow_upload(request: Request) -> None:
    """Raise this request's limit. Call it once the caller is known to be allowed to upload."""
    request.scope[_LIMIT] = MAX_BYTES


def limited(scope: Scope, receive: Receive) -> Receive:
    """Wrap `receive`, so that it refuses a body whose declared or actual size is over the request's limit."""
    declared, received = int(Headers(scope=scope).get("content-length", 0)), 0

    def require_within_limit(size: int) -> None:
        if size > (limit := scope.get(_LIMIT, BODY_BYTES)):
            raise TooLarge(f"The request's body is over the limit of {limit // 1_000_000} MB.")

    async def receive_within_limit() -> Message:
        nonlocal received
        require_within_limit(declared)
        message = await receive()
        received += len(message.get("body", b""))
        require_within_limit(received)
        return message

    return receive_within_limit
