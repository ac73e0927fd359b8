"""Routes that take a CSV or xlsx file as their raw body, with the CLI's options as query parameters."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from equipoise.daemon.api.dependencies import Call, Upload, needs
from equipoise.daemon.api.inputs import Input, Seq
from equipoise.daemon.api.routes import TRIAL, SlowRoute
from equipoise.intake import Reading
from equipoise.intake.options import reading_from
from equipoise.service.operations.importing import PREVIEWED, Imported
from equipoise.service.permissions import Action

router = APIRouter(prefix=f"{TRIAL}/imports", tags=["uploads"], route_class=SlowRoute)


class Options(Input):
    dry_run: bool = False
    column: list[str] = Field([], description="FIELD=HEADER")
    recode: list[str] = Field([], description="FIELD:OLD=NEW")
    where: list[str] = Field([], description="HEADER=VALUE, or HEADER!=VALUE to leave rows out")
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    timezone: str = Reading.timezone
    sheet: str | None = None
    encoding: str = Reading.encoding

    def reading(self) -> Reading:
        return reading_from(**self.model_dump(include=Options.model_fields.keys() - {"dry_run"}))

    def arguments(self) -> dict[str, Any]:
        """The options that are not about reading the file, as the import's keyword arguments."""
        return self.model_dump(exclude=Options.model_fields.keys() - {"dry_run"})


class PlannedOptions(Options):
    plan: str | None = Field(None, description="From a dry run. The import is refused if it would now differ.")


class PagedOptions(PlannedOptions):
    preview_offset: int = Field(0, ge=0, lt=2**31)
    preview_limit: int = Field(PREVIEWED, ge=0, le=10_000)


class OutcomeOptions(PagedOptions):
    reason: str | None = Field(None, description="Needed if recorded values change.")


class DrawOptions(PlannedOptions):
    data_as_of: Seq | None = Field(None, description="The seq of the export that the model was fitted to.")
    model_file: str | None = Field(None, description="The name of the model's file, a space, and its SHA-256.")
    software: str | None = Field(None, description="What fitted the model, with its version.")
    diagnostics: str | None = Field(None, description="Such as the largest R-hat and the divergences.")


@router.post("/outcomes")
def import_outcomes(
    call: Annotated[Call, needs(Action.UPLOAD_OUTCOMES)], query: Annotated[OutcomeOptions, Query()], upload: Upload
) -> Imported:
    return call.trial.import_outcomes(upload, query.reading(), **query.arguments())


@router.post("/history")
def import_history(
    call: Annotated[Call, needs(Action.STEER)], query: Annotated[PagedOptions, Query()], upload: Upload
) -> Imported:
    return call.trial.import_history(upload, query.reading(), **query.arguments())


@router.post("/kits")
def import_kits(
    call: Annotated[Call, needs(Action.DISPENSE)], query: Annotated[PlannedOptions, Query()], upload: Upload
) -> Imported:
    return call.trial.import_kits(upload, query.reading(), **query.arguments())


@router.post("/draws")
def import_draws(
    call: Annotated[Call, needs(Action.STEER)], query: Annotated[DrawOptions, Query()], upload: Upload
) -> Imported:
    return call.trial.import_draws(upload, query.reading(), **query.arguments())
