"""Routes that say what a signature would cause. Each runs the real command on a copy, and changes nothing."""

from typing import Annotated

from fastapi import APIRouter
from msgspec import Struct
from pydantic import StrictBool

from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import DesignSource, Input, Name, Seq, design_of
from equipoise.daemon.api.routes import TRIAL, SlowRoute
from equipoise.service.permissions import Action
from equipoise.trial.views.consequences import Consequences

router = APIRouter(prefix=f"{TRIAL}/previews", tags=["previews"], route_class=SlowRoute)


class Amendment(Input):
    design: DesignSource | None = None
    close_arms: list[Name] = []
    upgrade_algorithm: bool = False


class VerdictChoice(Input):
    verdict: Seq
    accept: StrictBool


class ClosingPreview(Struct, frozen=True):
    """If there are `concerns`, closing needs a reason."""

    consequences: Consequences
    concerns: list[str]


@router.post("/amendments")
def preview_amendment(call: Annotated[Call, needs(Action.AMEND)], body: Amendment) -> Consequences:
    design = None if body.design is None else design_of(body.design)
    return call.trial.preview_amendment(design, body.close_arms, upgrade_algorithm=body.upgrade_algorithm)


@router.post("/verdicts")
def preview_decision(call: Annotated[Call, needs(Action.DECIDE)], body: VerdictChoice) -> Consequences:
    return call.trial.preview_decision(body.verdict, body.accept)


@router.post("/end-recruitment")
def preview_end_recruitment(call: Annotated[Call, needs(Action.END_RECRUITMENT)]) -> Consequences:
    return call.trial.preview_end_recruitment()


@router.post("/close")
def preview_close(call: Annotated[Call, needs(Action.CLOSE)]) -> ClosingPreview:
    """This runs the final look, and so shows its verdicts."""
    return ClosingPreview(call.trial.preview_close(), call.trial.closing_concerns())
