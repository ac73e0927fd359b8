"""Routes that take a CSV or xlsx file as their raw body, with the CLI's options as query parameters."""

from typing import Literal

from pydantic import Field

from equipoise.daemon.api.inputs import Input, Seq
from equipoise.daemon.api.routing import Call, Routes
from equipoise.intake import Reading
from equipoise.intake.options import reading_from
from equipoise.service.operations.importing import Imported
from equipoise.service.permissions import Action

routes = Routes("uploads", "/v1/trials/{trial}/imports")


class Options(Input):
    dry_run: bool = False
    column: list[str] = Field([], description="FIELD=HEADER")
    recode: list[str] = Field([], description="FIELD:OLD=NEW")
    dates: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    timezone: str = Reading.timezone
    sheet: str | None = None
    encoding: str = Reading.encoding

    def reading(self) -> Reading:
        return reading_from(**self.model_dump(include=Options.model_fields.keys() - {"dry_run"}))


class OutcomeOptions(Options):
    reason: str | None = Field(None, description="Needed if recorded values change.")


class DrawOptions(Options):
    data_as_of: Seq | None = Field(None, description="The seq of the export that the model was fitted to.")


@routes.post("/outcomes", Action.UPLOAD_OUTCOMES, lane="slow")
def import_outcomes(call: Call, query: OutcomeOptions, upload: bytes) -> Imported:
    return call.trial.import_outcomes(upload, query.reading(), reason=query.reason, dry_run=query.dry_run)


@routes.post("/history", Action.STEER, lane="slow")
def import_history(call: Call, query: Options, upload: bytes) -> Imported:
    return call.trial.import_history(upload, query.reading(), dry_run=query.dry_run)


@routes.post("/kits", Action.DISPENSE, lane="slow")
def import_kits(call: Call, query: Options, upload: bytes) -> Imported:
    return call.trial.import_kits(upload, query.reading(), dry_run=query.dry_run)


@routes.post("/draws", Action.STEER, lane="slow")
def import_draws(call: Call, query: DrawOptions, upload: bytes) -> Imported:
    return call.trial.import_draws(upload, query.reading(), data_as_of=query.data_as_of, dry_run=query.dry_run)
