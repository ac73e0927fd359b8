"""The HTTP API: a thin layer on Trial and Accounts."""

from functools import cache

from fastapi import FastAPI

from equipoise.daemon.api import (
    accounts,
    evidence,
    monitoring,
    openapi,
    oversight,
    pharmacy,
    previews,
    redcap,
    sites,
    uploads,
)
from equipoise.daemon.api.routes import QuickRoute

ROUTERS = [
    sites.router,
    sites.emergency_router,
    monitoring.router,
    monitoring.quick_router,
    pharmacy.router,
    oversight.router,
    oversight.slow_router,
    previews.router,
    uploads.router,
    redcap.router,
    evidence.router,
    accounts.router,
]
ROUTES = [route for router in ROUTERS for route in router.routes if isinstance(route, QuickRoute)]


def mount(app: FastAPI) -> None:
    for router in ROUTERS:
        app.include_router(router, responses=openapi.REFUSALS)
    app.state.openapi = cache(lambda: openapi.document(app, ROUTES))
