"""The session's cookie, and the proof that a form came from one of the console's own pages."""

import hmac
from hashlib import sha256

from starlette.requests import Request
from starlette.responses import Response

from equipoise.errors import Forbidden

SESSION, VISITOR = "equipoise-session", "equipoise-visitor"
"""The visitor's cookie keys the sign-in form's CSRF token, since there is no session yet."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def read(request: Request, name: str) -> str:
    return request.cookies.get(_named(request, name), "")


def write(request: Request, response: Response, name: str, secret: str) -> None:
    """Set a cookie that lasts until the browser closes. An empty secret removes it."""
    secure, age = _secure(request), None if secret else 0
    response.set_cookie(_named(request, name), secret, age, secure=secure, httponly=True, samesite="lax")


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(), b"form", sha256).hexdigest()


def require_own_form(request: Request, expected: str, sent: str, *, trust_same_origin: bool = False) -> None:
    """Check the CSRF token. With `trust_same_origin`, it is enough that the browser calls the form same-origin."""
    origin = request.headers.get("sec-fetch-site", "none")
    if trust_same_origin and origin == "same-origin":
        return
    foreign = origin not in ("same-origin", "none")
    if foreign or not hmac.compare_digest(expected.encode(), sent.encode(errors="replace")):
        raise Forbidden(
            "That form is out of date, or came from another site, so nothing was saved. Open the page again. "
            "The console needs cookies, and an https address unless it runs on this computer.",
            code="foreign_form",
        )


def _secure(request: Request) -> bool:
    """Whether to mark the cookie Secure. That is so off this computer, even if a proxy does not report TLS."""
    return request.url.scheme == "https" or request.url.hostname not in LOOPBACK


def _named(request: Request, name: str) -> str:
    """The __Host- prefix keeps another host of the same domain from setting the cookie."""
    return f"__Host-{name}" if _secure(request) else name
