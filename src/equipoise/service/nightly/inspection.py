"""Reading one trial from a cold start, for the nightly check. It writes nothing, and takes no lock.

A long log is read in a process of its own. The audit is pure Python, so in a thread it would slow every request.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from tempfile import TemporaryFile

import msgspec
from msgspec import Struct

from equipoise.audit.reads import access_stream
from equipoise.audit.seals import Anchors
from equipoise.audit.verify import Auditor
from equipoise.errors import Refused
from equipoise.ledger.chain import broken_links
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.ledger.sqlite import SQLite
from equipoise.ledger.store import Ledger
from equipoise.service.blinded import OutcomeClock
from equipoise.service.nightly.snapshot import digests, encoded_parts
from equipoise.trial.state.projection import Finding, Projection, stream_of

MOST_EVENTS_IN_PROCESS = 1000


class Order(Struct, frozen=True):
    """The state is summed up at the event `compare_at`, if any. Without `audit`, that is all."""

    trial: str
    now: datetime
    compare_at: int | None
    audit: bool
    checkpoints: list[Checkpoint] = []
    fingerprints: list[str] = []


class Inspection(Struct, frozen=True):
    """Unblinded, for the messages of its findings."""

    digests: dict[str, str]
    events: int = 0
    findings: list[Finding] = []
    warnings: list[Finding] = []
    access_faults: list[Finding] = []
    overdue: int = 0


def inspect(ledger: Ledger, order: Order, pulse: Callable[[], None]) -> Inspection:
    """`pulse` is called every second or so, and may raise to end the work."""
    if ledger.head(stream_of(order.trial)).seq <= MOST_EVENTS_IN_PROCESS:
        return _inspect(ledger, order)
    database = ledger.database
    url = f"sqlite:///{database.path}" if isinstance(database, SQLite) else ledger.engine.url.render_as_string(False)
    answer = msgspec.msgpack.decode(_ask_child(msgspec.msgpack.encode((url, order)), pulse), type=Inspection | str)
    if isinstance(answer, str):
        raise Refused(answer)
    found: Inspection = answer
    return found


def _inspect(ledger: Ledger, order: Order) -> Inspection:
    stream, summed_up = stream_of(order.trial), {}
    auditor = Auditor(order.trial, ledger.upload, Anchors(order.checkpoints, fingerprints=order.fingerprints))
    projection = auditor.projection
    if order.compare_at:
        (auditor if order.audit else projection).follow(ledger.read(stream, upto=order.compare_at))
        summed_up = digests(encoded_parts(projection, order.now))
    if not order.audit:
        return Inspection(summed_up)
    auditor.follow(ledger.read(stream, projection.head.seq))
    audit = auditor.result()
    # That none of the log's keys is this home's is a fault of the node, which the check of its key reports.
    findings = [finding for finding in audit.findings if (finding.kind, finding.seq) != ("key", 1)]
    reads = access_stream(order.trial)
    access_faults = _access_faults(broken_links(reads, ledger.read(reads)))
    return Inspection(summed_up, audit.events, findings, audit.warnings, access_faults, _overdue(projection, order.now))


def _access_faults(broken: Iterable[int]) -> list[Finding]:
    return [
        Finding(seq, "access", "This record of an unblinded read does not follow the one before it.") for seq in broken
    ]


def _overdue(projection: Projection, now: datetime) -> int:
    state = projection.state
    if state is None or state.closed:
        return 0
    clock = OutcomeClock(state.design, now)
    return sum(clock.has(participant, ("overdue",)) for participant in state.roster)


def _ask_child(question: bytes, pulse: Callable[[], None]) -> bytes:
    """The URL goes by standard input, since anyone can read a command line. A traceback could be unblinded."""
    command = [sys.executable, "-P", "-m", "equipoise.service.nightly.inspection"]
    one_core = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with TemporaryFile() as asked:
        asked.write(question)
        asked.seek(0)
        child = subprocess.Popen(command, stdin=asked, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=one_core)
    with child:
        try:
            while True:
                pulse()
                with suppress(subprocess.TimeoutExpired):
                    answer = child.communicate(timeout=1)[0]
                    break
        finally:
            child.kill()
    if child.returncode:
        raise Refused(f"The audit's process ended with status {child.returncode}. Run `equipoise audit`.")
    return answer


def _answer_parent() -> None:
    os.nice(10)
    url, order = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=tuple[str, Order])
    answer: Inspection | str
    try:
        with Ledger(url) as ledger:
            answer = _inspect(ledger, order)
    except Refused as refusal:
        answer = str(refusal)
    sys.stdout.buffer.write(msgspec.msgpack.encode(answer))


if __name__ == "__main__":
    _answer_parent()
