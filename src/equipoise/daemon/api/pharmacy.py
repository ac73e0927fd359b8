"""Routes for pharmacists."""

from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import Field

from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import Id, Input, Instant, Name, Values
from equipoise.daemon.api.routes import TRIAL, PaddedJson, QuickRoute
from equipoise.daemon.api.sites import AboutParticipant
from equipoise.service.operations.pharmacy import Dispensing, Replacement, Shelf
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

router = APIRouter(prefix=TRIAL, tags=["pharmacy"], route_class=QuickRoute)


class RetireKits(Input):
    codes: list[Id]
    condition: Literal["damaged", "expired"]


class CountKits(Input):
    site: Name
    codes: list[Id]


class ReplaceKit(AboutParticipant):
    kit: Id | None = Field(None, description="For a pharmacist, to record a replacement that was given already.")
    despite_withdrawal: bool = False


class EnterManual(AboutParticipant):
    site: Name
    arm: Name
    randomized_at: Instant
    strata: dict[str, Name] | None = None
    number: Id | None = None
    kit: Id | None = None
    eligible: list[Name] | None = None
    covariates: Values | None = None


@router.get("/dispensing/{number:path}", response_class=PaddedJson)
def look_up(call: Annotated[Call, needs(Action.DISPENSE)], number: str) -> Dispensing:
    """A participant's arm, found by randomization number, or else by participant id or kit code."""
    return call.trial.look_up(number)


@router.get("/kits", response_class=PaddedJson)
def kit_stock(call: Annotated[Call, needs(Action.DISPENSE)]) -> list[Shelf]:
    return call.trial.kit_stock()


@router.post("/kits/retirements")
def retire_kits(call: Annotated[Call, needs(Action.DISPENSE)], body: RetireKits) -> Stored:
    return call.trial.retire_kits(body.codes, body.condition)


@router.post("/kits/counts")
def count_kits(call: Annotated[Call, needs(Action.DISPENSE)], body: CountKits) -> Stored:
    """`codes` are all the kits on the site's shelf. Any other is taken as missing."""
    return call.trial.count_kits(body.site, body.codes)


@router.get("/kits/warnings")
def sites_short_of_kits(call: Annotated[Call, needs(Action.OVERSEE)]) -> list[str]:
    """The sites that need kits within 30 days, or must count theirs."""
    return call.trial.stock_warnings()


@router.post("/kits/replacements")
def replace_kit(call: Annotated[Call, needs(Action.REPLACE_KIT)], body: ReplaceKit) -> Replacement:
    return call.trial.replace_kit(**dict(body))


@router.post("/manual-assignments")
def enter_manual_assignment(call: Annotated[Call, needs(Action.ENTER_MANUAL)], body: EnterManual) -> Stored:
    """Enter an assignment that was made by hand during an outage."""
    return call.trial.enter_manual(**dict(body))
