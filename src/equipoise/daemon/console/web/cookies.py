"""The session's cookie, and the proof that a form came from one of the console's own pages."""

import hmac
from hashlib import sha256

from starlette.requests import Request
from starlette.responses import Response

from equipoise.errors import Forbidden

SESSION, VISITOR = "equipoise-session", "equipoise-visitor"
"""A visitor's cookie stands behind the sign-in form, which has no session yet."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def read(request: Request, name: str) -> str:
    return request.cookies.get(_named(request, name), "")


def write(request: Request, response: Response, name: str, secret: str) -> None:
    """It lasts until the browser closes. An empty secret removes it."""
    secure, age = _secure(request), None if secret else 0
    response.set_cookie(_named(request, name), secret, age, secure=secure, httponly=True, samesite="lax")


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", sha256).hexdigest()


def require_own_form(request: Request, expected: str, sent: str, *, browsers_word: bool = False) -> None:
    """With `browsers_word`, an out-of-date token will do if the browser says that the form is one of ours."""
    origin = request.headers.get("sec-fetch-site", "none")
    if browsers_word and origin == "same-origin":
        return
    foreign = origin not in ("same-origin", "none")
    if foreign or not hmac.compare_digest(expected.encode(), sent.encode(errors="replace")):
        raise Forbidden(
            "That form is out of date, or came from another site, so nothing was saved. Open the page again. "
            "The console needs cookies, and an https address unless it runs on this computer.",
            code="foreign_form",
        )


def _secure(request: Request) -> bool:
    """A session never crosses a network in the clear, even if a proxy does not say that it speaks TLS."""
    return request.url.scheme == "https" or request.url.hostname not in LOOPBACK


def _named(request: Request, name: str) -> str:
    """The prefix keeps a neighbouring host from planting the cookie."""
    return f"__Host-{name}" if _secure(request) else name
