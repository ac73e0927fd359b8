"""Routes that read a trial unblinded. The service logs each read before its answer leaves."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query
from pydantic import Field, WithJsonSchema
from starlette.responses import Response

from equipoise.analysis import DEFAULT_REPS, Analysis
from equipoise.audit.corrected import CorrectedReplay
from equipoise.audit.replay import Replay
from equipoise.audit.seals import Anchors
from equipoise.audit.timeline import Timeline
from equipoise.audit.verify import Audit
from equipoise.daemon import downloads
from equipoise.daemon.api.dependencies import Call, needs
from equipoise.daemon.api.inputs import DesignSource, Input, Seq, design_of
from equipoise.daemon.api.routes import TRIAL, SlowRoute
from equipoise.errors import Refused
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.operations.browsing import EventPage
from equipoise.service.permissions import Action
from equipoise.trial.views.rules import RuleHistory
from equipoise.trial.views.status import Status

router = APIRouter(prefix=TRIAL, tags=["evidence"], route_class=SlowRoute)

MOST_REPS = 20_000
_, _SCHEMAS = msgspec.json.schema_components([Checkpoint])
KeptCheckpoint = Annotated[dict[str, Any], WithJsonSchema(_SCHEMAS["Checkpoint"])]


class AsOf(Input):
    as_of: Seq | None = Field(None, description="Just after the event with this seq, rather than now.")


class WhatIf(AsOf):
    design: DesignSource


class ModelChoice(AsOf):
    target: str | None = None


class Sampling(AsOf):
    points: int = 200


class EventFilter(Input):
    type: str | None = None
    participant: str | None = None
    actor: str | None = None
    before: Seq | None = None
    limit: int = 50


class AnalysisOptions(Input):
    target: str | None = None
    reps: Annotated[int, Field(ge=1, le=MOST_REPS)] = DEFAULT_REPS
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None


class Kept(Input):
    """What an inspector kept outside the installation."""

    checkpoints: list[KeptCheckpoint] = Field([], description="Each as `POST /checkpoints` gave it.")
    fingerprints: list[str] = []
    receipts: list[str] = []

    def anchors(self) -> Anchors:
        try:
            checkpoints = msgspec.convert(self.checkpoints, list[Checkpoint])
        except msgspec.ValidationError as error:
            raise Refused(f"A checkpoint is not valid: {error}.", field="checkpoints") from None
        return Anchors((), checkpoints, self.fingerprints, self.receipts)


@router.get("/design")
def show_design(call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[AsOf, Query()]) -> dict[str, Any]:
    """The design as amended, with the keys of the design file. An amendment accepts the same form."""
    return call.trial.design(query.as_of).document()


@router.get("/status")
def status(call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[AsOf, Query()]) -> Status:
    return call.trial.status(query.as_of)


@router.get("/rules")
def rule_history(
    call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[AsOf, Query()]
) -> list[RuleHistory]:
    """Each stopping rule's probability against its bound, at every look."""
    return call.trial.rule_history(query.as_of)


@router.post("/what-if")
def what_if(call: Annotated[Call, needs(Action.READ_UNBLINDED)], body: WhatIf) -> Status:
    """The status under another design. It changes nothing."""
    return call.trial.status(body.as_of, design_of(body.design))


@router.get("/decisions/{participant:path}")
def replay(call: Annotated[Call, needs(Action.READ_UNBLINDED)], participant: str) -> Replay:
    """One decision, explained and verified from the events before it."""
    return call.trial.replay(participant)


@router.get("/corrected-decisions/{participant:path}")
def replay_corrected(call: Annotated[Call, needs(Action.READ_UNBLINDED)], participant: str) -> CorrectedReplay:
    """A replay, with what the decision would have been had later corrections been known."""
    return call.trial.replay_corrected(participant)


@router.get("/weights")
def weights_over_time(
    call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[Sampling, Query()]
) -> Timeline:
    return call.trial.weights_over_time(query.as_of, query.points)


@router.get("/events")
def list_events(
    call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[EventFilter, Query()]
) -> EventPage:
    """The log's events, newest first."""
    return call.trial.events(**dict(query))


@router.get("/analysis")
def analyze(
    call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[AnalysisOptions, Query()]
) -> Analysis:
    """The final analysis, once recruitment has ended. It runs on one core: use the CLI for more re-runs."""
    return call.trial.analyze(query.target, query.reps, query.seed, workers=1)


@router.get("/analysis/report", response_class=downloads.HtmlDownload)
def analysis_report(
    call: Annotated[Call, needs(Action.READ_UNBLINDED)], query: Annotated[AnalysisOptions, Query()]
) -> Response:
    """The same analysis, written up with a CONSORT flow."""
    return downloads.analysis_report(call.trial, analyze(call, query))


@router.get("/audit")
def audit(call: Annotated[Call, needs(Action.READ_UNBLINDED)]) -> Audit:
    """Audit the whole log. The status is 200 whatever the audit finds, so read `ok`."""
    return call.trial.audit()


@router.post("/audit")
def audit_against_kept_evidence(call: Annotated[Call, needs(Action.READ_UNBLINDED)], body: Kept) -> Audit:
    return call.trial.audit(body.anchors())


@router.get("/audit/report", response_class=downloads.HtmlDownload)
def audit_report(call: Annotated[Call, needs(Action.READ_UNBLINDED)]) -> Response:
    return downloads.audit_report(call.trial)


@router.post("/audit/report", response_class=downloads.HtmlDownload)
def audit_report_against_kept_evidence(call: Annotated[Call, needs(Action.READ_UNBLINDED)], body: Kept) -> Response:
    return downloads.audit_report(call.trial, body.anchors())


@router.post("/checkpoints")
def sign_checkpoint(call: Annotated[Call, needs(Action.EXPORT)]) -> Checkpoint:
    return call.trial.checkpoint()


@router.get("/exports/bundle", response_class=downloads.ZipDownload)
def export_bundle(call: Annotated[Call, needs(Action.EXPORT)], query: Annotated[AsOf, Query()]) -> Response:
    return downloads.bundle(call.trial, query.as_of)


@router.get("/exports/csv", response_class=downloads.CsvDownload)
def export_csv(call: Annotated[Call, needs(Action.EXPORT)], query: Annotated[AsOf, Query()]) -> Response:
    return downloads.table(call.trial, query.as_of)


@router.get("/exports/stan", response_class=downloads.ZipDownload)
def export_stan(call: Annotated[Call, needs(Action.EXPORT)], query: Annotated[ModelChoice, Query()]) -> Response:
    """A regression as a Stan program, with its data."""
    return downloads.stan_model(call.trial, query.as_of, query.target)
