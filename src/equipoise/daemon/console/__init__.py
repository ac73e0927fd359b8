"""The web console: pages rendered on the server, on the same service calls as the API."""

from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from equipoise.audit.timeline import Timeline
from equipoise.daemon.api.answering import new_lanes
from equipoise.daemon.console.pages import (
    accounts,
    evidence,
    oversight,
    participants,
    pharmacy,
    randomizing,
    results,
    sign_in,
    uploads,
)
from equipoise.daemon.console.web.dispatch import HEADERS, endpoint, error_page
from equipoise.daemon.console.web.rendering import STATIC, compile_templates, static_file
from equipoise.daemon.console.web.routing import PageRequest
from equipoise.reports.weights import weights_plot
from equipoise.stats import Beta, interval

_MODULES = (sign_in, randomizing, participants, pharmacy, oversight, uploads, results, evidence, accounts)
PAGES = [page for module in _MODULES for page in module.pages.pages]


def mount(app: FastAPI) -> None:
    """The app's state must hold `home` and `accounts`."""
    lanes = new_lanes()
    for page in PAGES:
        app.add_api_route(page.path, endpoint(page, lanes), methods=list(page.methods), include_in_schema=False)
    app.add_api_route("/static/{name}", _static, include_in_schema=False)
    for_programs: Any = app.exception_handlers[HTTPException]

    async def no_page(request: Request, error: Any) -> Response:
        if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/v1/"):
            return error_page(PageRequest(request), error.status_code, "There is no page at this address.")
        response: Response = await for_programs(request, error)
        return response

    app.add_exception_handler(HTTPException, no_page)


def warm() -> None:
    """So that no first visitor waits for a template to compile, or for SciPy and matplotlib to load."""
    compile_templates()
    interval(Beta([1, 1], [1, 1]))
    weights_plot(Timeline(["arm"], 0, []))


async def _static(name: str) -> Response:
    """Pages name each file with a digest of its content, so it can be kept for good."""
    if name not in STATIC:
        raise HTTPException(404)
    headers = {**HEADERS, "Cache-Control": "public, max-age=31536000, immutable"}
    return Response(static_file(name), media_type=STATIC[name], headers=headers)
