"""Refusals as RFC 9457 problem documents."""

from http import HTTPStatus

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from equipoise import errors
from equipoise.service.accounts.attempts import Throttled

MEDIA_TYPE = "application/problem+json"
RETRY_SECONDS = 2

STATUSES: dict[type, int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.Refused: 422,
    Throttled: 429,
    errors.Unavailable: 503,
}


class ProblemDocument(msgspec.Struct, frozen=True):
    """`detail` names the cause for people, and `code` for programs.

    `field` is the input at fault, if there is one. `problems` lists each bad field or row.
    """

    type: str
    title: str
    status: int
    detail: str
    problems: list[str]
    code: str
    field: str | None = None


def status_of(refusal: errors.Refused) -> int:
    return next(STATUSES[kind] for kind in type(refusal).__mro__ if kind in STATUSES)


def refusal_response(refusal: errors.Refused) -> Response:
    listed = list(refusal.problems[: errors.LISTED_PROBLEMS])
    if unlisted := len(refusal.problems) - len(listed):
        listed.append(f"and {unlisted:,} more")
    response = problem_response(status_of(refusal), refusal.message, refusal.code, listed, refusal.field)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif response.status_code in (429, 503):
        response.headers["Retry-After"] = str(refusal.seconds if isinstance(refusal, Throttled) else RETRY_SECONDS)
    return response


def problem_response(
    status: int, detail: str, code: str, problems: list[str] | None = None, field: str | None = None
) -> Response:
    problem = ProblemDocument("about:blank", HTTPStatus(status).phrase, status, detail, problems or [], code, field)
    return Response(msgspec.json.encode(problem), status, media_type=MEDIA_TYPE)


async def no_route(request: Request, error: HTTPException) -> Response:
    detail = f"{error.detail}. The routes are listed at /openapi.json."
    response = problem_response(error.status_code, detail, "no_route")
    response.headers.update(error.headers or {})
    return response


async def invalid_request(request: Request, error: RequestValidationError) -> Response:
    """Name each bad field, but never its value, which could be a password."""
    found = [(each["loc"][0], ".".join(map(str, each["loc"][1:]))[:200], each["msg"]) for each in error.errors()]
    problems = [f"{field or part}: {message}" for part, field, message in found]
    part, field, _ = found[0]
    refusal = errors.Refused(f"The request's {part} is not valid: {problems[0]}.", problems, field=field or None)
    return refusal_response(refusal)
