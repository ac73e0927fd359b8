"""Routes that say whether the installation is well, and what its API is."""

from datetime import date, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from msgspec import Struct
from pydantic import Field
from starlette.responses import PlainTextResponse, Response

from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Input
from equipoise.daemon.api.routes import Json, MonitoringRoute, QuickRoute
from equipoise.errors import Refused, Unavailable
from equipoise.ledger import schema
from equipoise.service.alerts.history import KeptAlert, list_alerts
from equipoise.service.nightly.runs import recent_runs
from equipoise.service.permissions import Action

router = APIRouter(tags=["monitoring"], route_class=MonitoringRoute)
quick_router = APIRouter(tags=["monitoring"], route_class=QuickRoute)


class Health(Struct, frozen=True):
    status: str


_HEALTH = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Health"}}}}


class NightlyNotice(Struct, frozen=True):
    kind: str
    count: int
    fault: bool
    meaning: str


class NightlyCheck(Struct, frozen=True):
    """One night's check. It omits the log's length, from which a blinded reader could infer a verdict."""

    day: date
    finished_at: datetime
    clean: bool
    notices: list[NightlyNotice]


class AlertFilter(Input):
    trial: str | None = None
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class RecentRuns(Input):
    limit: Annotated[int, Field(ge=1, le=1000)] = 14


@router.get("/healthz", responses={200: _HEALTH})
async def health(call: Annotated[Call, needs(Audience.ANYONE)]) -> Response:
    """The process is alive. It asks nothing of the database, and needs no thread."""
    return Json(Health("ok"))


@router.get("/readyz")
def readiness(call: Annotated[Call, needs(Audience.ANYONE)]) -> Health:
    """The trials are loaded, the database takes a write, its schema is current, and the accounts can be read."""
    if call.request.app.state.warming:
        raise Unavailable("The trials are still being loaded.")
    try:
        schema.require_current(call.home.ledger)
        call.accounts.require_sound()
        call.request.app.state.metrics.check_writable()
    except Refused as refusal:
        raise Unavailable(refusal.message, code=refusal.code) from None
    return Health("ok")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(call: Annotated[Call, needs(Audience.ANYONE)]) -> Response:
    return Response(call.request.app.state.metrics.text(), media_type="text/plain; version=0.0.4")


@quick_router.get("/openapi.json")
def openapi(call: Annotated[Call, needs(Audience.ANYONE)]) -> dict[str, Any]:
    document: dict[str, Any] = call.request.app.state.openapi()
    return document


@quick_router.get("/v1/alerts")
def alerts(call: Annotated[Call, needs(Action.READ_ALERTS)], query: Annotated[AlertFilter, Query()]) -> list[KeptAlert]:
    """The alerts that the caller's roles allow, newest first."""
    return list_alerts(call.home, call.caller, query.trial, query.limit, query.offset)


@quick_router.get("/v1/trials/{trial}/nightly")
def nightly_checks(
    call: Annotated[Call, needs(Action.OVERSEE)], query: Annotated[RecentRuns, Query()]
) -> list[NightlyCheck]:
    """The trial's nightly checks, latest first."""
    return [
        NightlyCheck(
            run.day,
            run.finished_at,
            run.clean,
            [NightlyNotice(n.kind, n.count, n.is_fault, n.meaning) for n in run.notices],
        )
        for run in recent_runs(call.home, query.limit, trial=call.trial.id, caller=call.caller)
    ]
