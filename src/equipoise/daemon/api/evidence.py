"""Routes that read a trial unblinded. The service logs each read before its answer leaves."""

from collections.abc import Callable, Iterator
from tempfile import TemporaryFile
from typing import IO, Annotated, Any

from pydantic import Field
from starlette.responses import HTMLResponse, Response, StreamingResponse

from equipoise.analysis import DEFAULT_REPS, Analysis
from equipoise.audit.corrected import CorrectedReplay
from equipoise.audit.replay import Replay
from equipoise.audit.seals import Anchors
from equipoise.audit.timeline import Timeline
from equipoise.audit.verify import Audit
from equipoise.daemon.api.inputs import DesignSource, Input, Seq, design_of
from equipoise.daemon.api.routing import Call, Routes
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.operations.exporting import EventPage
from equipoise.service.permissions import Action
from equipoise.trial.views.status import Status

routes = Routes("evidence", "/v1/trials/{trial}")

CHUNK_BYTES = 1 << 20
MOST_REPS = 20_000


class AsOf(Input):
    as_of: Seq | None = Field(None, description="Just after the event with this seq, rather than now.")


class WhatIf(AsOf):
    design: DesignSource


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


class KeptCheckpoint(Input):
    stream: str
    length: Annotated[int, Field(ge=0, lt=2**53)]
    head: str
    at: str
    public_key: str
    signature: str


class Kept(Input):
    """What an inspector kept outside the installation."""

    checkpoints: list[KeptCheckpoint] = []
    fingerprints: list[str] = []
    receipts: list[str] = []

    def anchors(self) -> Anchors:
        return Anchors((), [Checkpoint(**dict(kept)) for kept in self.checkpoints], self.fingerprints, self.receipts)


@routes.get("/design", Action.READ_UNBLINDED)
def show_design(call: Call) -> dict[str, Any]:
    """As amended, with the keys of the design file. An amendment takes it back in this form."""
    return call.trial.design().document()


@routes.get("/status", Action.READ_UNBLINDED, lane="slow")
def status(call: Call, query: AsOf) -> Status:
    return call.trial.status(query.as_of)


@routes.post("/what-if", Action.READ_UNBLINDED, lane="slow")
def what_if(call: Call, body: WhatIf) -> Status:
    """The status under another design. It changes nothing."""
    return call.trial.status(body.as_of, design_of(body.design))


@routes.get("/decisions/{participant:path}", Action.READ_UNBLINDED, lane="slow")
def replay(call: Call) -> Replay:
    """One decision, explained and verified from the events before it."""
    return call.trial.replay(call.path["participant"])


@routes.get("/corrected-decisions/{participant:path}", Action.READ_UNBLINDED, lane="slow")
def replay_corrected(call: Call) -> CorrectedReplay:
    """A replay, with what the decision would have been had later corrections been known."""
    return call.trial.replay_corrected(call.path["participant"])


@routes.get("/weights", Action.READ_UNBLINDED, lane="slow")
def weights_over_time(call: Call, query: Sampling) -> Timeline:
    return call.trial.weights_over_time(query.as_of, query.points)


@routes.get("/events", Action.READ_UNBLINDED, lane="slow")
def list_events(call: Call, query: EventFilter) -> EventPage:
    """The newest first."""
    return call.trial.events(**dict(query))


@routes.get("/analysis", Action.READ_UNBLINDED, lane="slow")
def analyze(call: Call, query: AnalysisOptions) -> Analysis:
    """The final analysis, once recruitment has ended. It runs on one core: use the CLI for more re-runs."""
    return call.trial.analyze(query.target, query.reps, query.seed, workers=1)


@routes.get("/audit", Action.READ_UNBLINDED, lane="slow")
def audit(call: Call) -> Audit:
    """The status is 200 whatever the audit finds: see `ok`."""
    return call.trial.audit()


@routes.post("/audit", Action.READ_UNBLINDED, lane="slow")
def audit_against_kept_evidence(call: Call, body: Kept) -> Audit:
    return call.trial.audit(body.anchors())


@routes.get("/audit/report", Action.READ_UNBLINDED, lane="slow", gives="text/html")
def audit_report(call: Call) -> Response:
    return audit_report_against_kept_evidence(call, Kept())


@routes.post("/audit/report", Action.READ_UNBLINDED, lane="slow", gives="text/html")
def audit_report_against_kept_evidence(call: Call, body: Kept) -> Response:
    return HTMLResponse(call.trial.audit_report(body.anchors())[1], headers=_attachment(call, "-audit.html"))


@routes.post("/checkpoints", Action.EXPORT)
def sign_checkpoint(call: Call) -> Checkpoint:
    return call.trial.checkpoint()


@routes.get("/exports/bundle", Action.EXPORT, lane="slow", gives="application/zip")
def export_bundle(call: Call, query: AsOf) -> Response:
    return _download(lambda f: call.trial.export_bundle(f, query.as_of), "application/zip", _attachment(call, ".zip"))


@routes.get("/exports/csv", Action.EXPORT, lane="slow", gives="text/csv")
def export_csv(call: Call, query: AsOf) -> Response:
    return _download(lambda file: call.trial.export_csv(file, query.as_of), "text/csv", _attachment(call, ".csv"))


def _attachment(call: Call, ending: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{call.trial.id}{ending}"'}


def _download(write: Callable[[IO[bytes]], object], media_type: str, headers: dict[str, str]) -> Response:
    """Written whole to a file with no name first, so that a failure is a refusal and never half a download."""

    def chunks() -> Iterator[bytes]:
        with TemporaryFile() as file:
            write(file)
            headers["Content-Length"] = str(file.tell())
            file.seek(0)
            yield b""
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    next(content := chunks())
    return StreamingResponse(content, headers=headers, media_type=media_type)
