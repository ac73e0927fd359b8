"""Routes of the REDCap connector: the Data Entry Trigger, and the connector's status."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Query, Request
from msgspec import Struct
from pydantic import Field

from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Input
from equipoise.daemon.api.routes import TRIAL, QuickRoute
from equipoise.service.connectors import redcap
from equipoise.service.permissions import Action

router = APIRouter(prefix=f"{TRIAL}/redcap", tags=["redcap"], route_class=QuickRoute)


class TriggerKey(Input):
    key: str = Field("", description="From `equipoise redcap status`.")


class Queued(Struct, frozen=True):
    queued: bool = True


async def _record_named(request: Request) -> str:
    return dict(parse_qsl((await request.body()).decode(errors="replace"))).get("record", "")


@router.post("/trigger", status_code=202)
def accept_redcap_trigger(
    call: Annotated[Call, needs(Audience.ANYONE)],
    query: Annotated[TriggerKey, Query()],
    record: Annotated[str, Depends(_record_named)],
) -> Queued:
    """REDCap's Data Entry Trigger, as a form. It only makes the connector read the record through REDCap's API."""
    redcap.accept_trigger(call.home, call.request.path_params["trial"], query.key, record)
    return Queued()


@router.get("")
def redcap_status(call: Annotated[Call, needs(Action.OVERSEE)]) -> redcap.RedcapStatus:
    """When the connector last ran, why it has stopped if it has, and the records that need attention."""
    return redcap.status(call.home, call.request.path_params["trial"], call.caller)
