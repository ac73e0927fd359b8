"""The web application: the API's routes and the console's pages, behind one middleware."""

from datetime import timedelta
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from equipoise.daemon import api, console, problems
from equipoise.daemon.metrics import Metrics
from equipoise.daemon.middleware import RequestMiddleware
from equipoise.daemon.workers import WorkerPools
from equipoise.service.accounts import Accounts
from equipoise.service.home import Home
from equipoise.service.settings import Settings, load_settings


def create_app(home: Home, settings: Settings | None = None) -> FastAPI:
    """Build the application, without the scheduler, which `serve` adds."""
    settings = settings or load_settings(home.path)
    app = FastAPI(
        title="Equipoise",
        version=version("equipoise"),
        openapi_url=None,  # a route of the API serves the document, and there are no pages that load scripts
        redirect_slashes=False,
        exception_handlers={HTTPException: problems.no_route, RequestValidationError: problems.invalid_request},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would export paths and exceptions' text
    )
    app.state.home, app.state.settings, app.state.metrics = home, settings, Metrics(home)
    app.state.accounts = Accounts(home, timedelta(minutes=settings.daemon.console_idle_minutes))
    app.state.workers = WorkerPools(home.ledger)
    app.state.warming = False
    api.mount(app)
    console.mount(app)
    app.add_middleware(RequestMiddleware, metrics=app.state.metrics)
    return app
