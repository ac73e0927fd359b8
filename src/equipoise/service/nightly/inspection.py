"""Reading one trial from a cold start, for the nightly check. It writes nothing, and takes no lock.

A long log is read in a process of its own. The audit is pure Python, so in a thread it would slow every request.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from equipoise.audit.reads import access_stream
from equipoise.audit.seals import Anchors
from equipoise.audit.streams import other_streams
from equipoise.audit.verify import Auditor
from equipoise.errors import Refused
from equipoise.ledger.chain import broken_links
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.ledger.store import Ledger
from equipoise.service.blinded import OutcomeClock
from equipoise.service.nightly.state_digests import digests, encoded_parts
from equipoise.trial.state.projection import Finding, Projection, stream_of

MOST_EVENTS_IN_PROCESS = 1000


class InspectionRequest(Struct, frozen=True):
    """What to inspect. The state's digests are taken at the event `compare_at`, if any. The audit is optional."""

    trial: str
    now: datetime
    compare_at: int | None
    audit: bool
    checkpoints: list[Checkpoint] = []
    fingerprints: list[str] = []


class Inspection(Struct, frozen=True):
    """What was found. The messages of the findings are unblinded."""

    digests: dict[str, str]
    events: int = 0
    findings: list[Finding] = []
    warnings: list[Finding] = []
    access_faults: list[Finding] = []
    overdue: int = 0


def inspect(ledger: Ledger, request: InspectionRequest, pulse: Callable[[], None]) -> Inspection:
    """Inspect the trial. `pulse` is called about once a second, and may raise to end the work."""
    if ledger.head(stream_of(request.trial)).seq <= MOST_EVENTS_IN_PROCESS:
        return _inspect(ledger, request)
    from loky import BrokenProcessPool, ProcessPoolExecutor

    one_core = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    pool = ProcessPoolExecutor(1, initializer=os.nice, initargs=(10,), env=one_core)
    try:
        answer = pool.submit(_inspect_database, ledger.url, request)
        while True:
            pulse()
            with suppress(TimeoutError):
                found: Inspection = answer.result(timeout=1)
                return found
    except BrokenProcessPool:
        raise Refused("The audit's process ended early. Run `equipoise audit`.", code="audit_ended") from None
    finally:
        pool.shutdown(kill_workers=True)


def _inspect_database(url: str, request: InspectionRequest) -> Inspection:
    with Ledger(url) as ledger:
        return _inspect(ledger, request)


def _inspect(ledger: Ledger, request: InspectionRequest) -> Inspection:
    stream, found_digests = stream_of(request.trial), {}
    auditor = Auditor(request.trial, ledger.upload, Anchors(request.checkpoints, fingerprints=request.fingerprints))
    projection = auditor.projection
    if request.compare_at:
        (auditor if request.audit else projection).follow(ledger.read(stream, upto=request.compare_at))
        found_digests = digests(encoded_parts(projection, request.now))
    if not request.audit:
        return Inspection(found_digests)
    auditor.follow(ledger.read(stream, projection.head.seq))
    auditor.compare_streams(other_streams(ledger, request.trial))
    audit = auditor.result()
    # That none of the log's keys is this home's is a fault of the node, which the check of its key reports.
    findings = [finding for finding in audit.findings if (finding.kind, finding.seq) != ("key", 1)]
    reads = access_stream(request.trial)
    message = "This record of an unblinded read does not follow the one before it."
    access_faults = [Finding(seq, "access", message) for seq in broken_links(reads, ledger.read(reads))]
    return Inspection(
        found_digests, audit.events, findings, audit.warnings, access_faults, _overdue(projection, request.now)
    )


def _overdue(projection: Projection, now: datetime) -> int:
    state = projection.state
    if state is None or state.closed:
        return 0
    clock = OutcomeClock(state.design, now)
    return sum(clock.has(participant, ("overdue",)) for participant in state.roster)
