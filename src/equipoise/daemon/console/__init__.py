"""The web console: pages rendered on the server, on the same service calls as the API."""

from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from equipoise.audit.timeline import Timeline
from equipoise.daemon.console.pages import PAGES
from equipoise.daemon.console.web.dispatch import HEADERS, endpoint, error_page
from equipoise.daemon.console.web.rendering import STATIC, compile_templates, static_file
from equipoise.daemon.console.web.routing import PageRequest
from equipoise.errors import NotFound
from equipoise.reports.weights import weights_plot
from equipoise.stats import Beta, interval


def mount(app: FastAPI) -> None:
    """Add the pages to an app whose state holds `home`, `accounts` and `workers`."""
    for page in PAGES:
        app.add_api_route(page.path, endpoint(page), methods=list(page.methods), include_in_schema=False)
    app.add_api_route("/static/{name}", _static, include_in_schema=False)
    for_programs: Any = app.exception_handlers[HTTPException]

    async def no_page(request: Request, error: Any) -> Response:
        if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/v1/"):
            return error_page(PageRequest(request), error.status_code, NotFound("There is no page at this address."))
        response: Response = await for_programs(request, error)
        return response

    app.add_exception_handler(HTTPException, no_page)


def warm() -> None:
    """Compile the templates, and load SciPy and matplotlib, so that the first visitor does not wait for them."""
    compile_templates()
    interval(Beta([1, 1], [1, 1]))
    weights_plot(Timeline(["arm"], 0, []))


async def _static(name: str) -> Response:
    """Pages name each file with a digest of its content, so a browser can keep it for good."""
    if name not in STATIC:
        raise HTTPException(404)
    headers = {**HEADERS, "Cache-Control": "public, max-age=31536000, immutable"}
    return Response(static_file(name), media_type=STATIC[name], headers=headers)
