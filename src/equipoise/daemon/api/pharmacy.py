"""Routes for pharmacists."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from equipoise.daemon.api.inputs import Id, Input, Name
from equipoise.daemon.api.routing import Call, Routes
from equipoise.daemon.api.sites import AboutParticipant
from equipoise.service.operations.pharmacy import Dispensing, Replacement, Shelf
from equipoise.service.permissions import Action
from equipoise.service.store.pending_write import Stored

routes = Routes("pharmacy", "/v1/trials/{trial}")


class RetireKits(Input):
    codes: list[Id]
    condition: Literal["damaged", "expired"]


class EnterManual(AboutParticipant):
    site: Name
    arm: Name
    randomized_at: Annotated[AwareDatetime, Field(strict=True)]
    strata: dict[str, Name] | None = None
    number: Id | None = None
    kit: Id | None = None
    eligible: list[Name] | None = None


@routes.get("/dispensing/{number:path}", Action.DISPENSE, padded=True)
def look_up(call: Call) -> Dispensing:
    """By randomization number, or else by participant id."""
    return call.trial.look_up(call.path["number"])


@routes.get("/kits", Action.DISPENSE, padded=True)
def kit_stock(call: Call) -> list[Shelf]:
    return call.trial.kit_stock()


@routes.post("/kits/retirements", Action.DISPENSE)
def retire_kits(call: Call, body: RetireKits) -> Stored:
    return call.trial.retire_kits(body.codes, body.condition)


@routes.post("/kits/replacements", Action.REPLACE_KIT)
def replace_kit(call: Call, body: AboutParticipant) -> Replacement:
    return call.trial.replace_kit(body.participant, body.reason)


@routes.post("/manual-assignments", Action.ENTER_MANUAL)
def enter_manual_assignment(call: Call, body: EnterManual) -> Stored:
    """One that was made by hand during an outage."""
    return call.trial.enter_manual(**dict(body))
