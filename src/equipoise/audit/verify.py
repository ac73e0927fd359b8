"""The audit: one pass that verifies the chain, rebuilds the state and re-derives every decision."""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import partial

from msgspec import Struct
from threadpoolctl import threadpool_limits

from equipoise.audit.conduct import ConductChecker
from equipoise.audit.draws import DrawChecker
from equipoise.audit.headlines import LONG_GAP, clock_headline, headlines
from equipoise.audit.looks import LookChecker
from equipoise.audit.seals import AnchorChecker, Anchors
from equipoise.audit.streams import Stream
from equipoise.ledger import signing
from equipoise.ledger.chain import Record
from equipoise.trial import events as ev
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.projection import MOST_FINDINGS, Finding, Observer, Projection
from equipoise.trial.state.trial_state import TrialState

NO_TIME = timedelta(0)
CLOCK_STEP = timedelta(seconds=5)
ODD_Z = 4.0


class ArmDraws(Struct, frozen=True):
    """How often an arm was drawn, against the sum of its logged weights. `z` is the gap in standard errors."""

    actual: int
    expected: float
    z: float


class Audit(Struct, frozen=True):
    """`findings` are faults, earliest first. `headlines` must be read, and `warnings` may be chance.

    `decisions` counts the assignments that were drawn here and re-derived; `imported` and `manual` ones
    were not. `uncovered` events follow the last checkpoint that the inspector kept, and `unsealed` ones
    the last checkpoint of any kind. `releases` gives the first event of each stretch of the log, and the release
    that wrote it. Log format 1 names none.
    """

    ok: bool
    trial: str
    events: int
    head: str
    decisions: int
    imported: int
    manual: int
    looks: int
    findings: list[Finding]
    headlines: list[Finding]
    warnings: list[Finding]
    arms: dict[str, ArmDraws]
    fingerprints: list[str]
    checkpoints: int
    uncovered: int
    unsealed: int
    receipts: dict[str, int | None]
    releases: list[tuple[int, str | None]]


def _add_finding(findings: list[Finding], seq: int, kind: str, message: str) -> None:
    # Batches report late, so leave room for an early finding that comes after many later ones.
    if len(findings) < 20 * MOST_FINDINGS or seq < findings[0].seq:
        findings.append(Finding(seq, kind, message))


class Auditor:
    """Give it a trial's records with `follow`, starting from the first, and then ask for the `result`."""

    def __init__(self, trial: str, uploads: Uploads, anchors: Anchors | None = None) -> None:
        self.projection = Projection(trial, uploads)
        self._anchors = AnchorChecker(trial, anchors or Anchors())
        self._findings: list[Finding] = []
        self._headlines: list[Finding] = []
        self._warnings: list[Finding] = []
        # Not a method, since the checkers keep it, and that cycle would keep the whole state in memory.
        self._report = partial(_add_finding, self._findings)
        self._looks = LookChecker(self._report)
        self._draws = DrawChecker(self._report, self._looks)
        self._conduct = ConductChecker(self._report, uploads)
        self._sources = {"drawn": 0, "imported": 0, "manual": 0}
        self._looks_seen = 0

    @property
    def keys(self) -> list[tuple[int, str]]:
        """Each public key so far, with the seq from which it holds."""
        return self._anchors.keys

    def follow(self, records: Iterable[Record], also: Observer | None = None) -> None:
        """`also` sees each event after the first, with the state just before it."""

        def both(state: TrialState, event: ev.Event) -> None:
            self._observe(state, event)
            if also:
                also(state, event)

        with threadpool_limits(1):  # BLAS threads are slower than one thread on small matrices
            self.projection.follow(self._anchors.watch(records), both if also else self._observe)
            self._looks.flush()
            self._draws.flush()

    def compare_streams(self, streams: Mapping[str, Stream]) -> None:
        """Compare the other streams with the heads that the checkpoints give for them."""
        for name, records in streams.items():
            self._anchors.note_stream(name, records())

    def result(self) -> Audit:
        projection, anchors, state = self.projection, self._anchors, self.projection.state
        length = projection.head.seq
        if state:
            self._begin(state)
        elif not projection.faults:
            self._report(1, "sequence", "The log is empty.")
        anchors.finish(length)
        distinct = dict.fromkeys([*projection.faults, *self._findings, *anchors.findings])
        # A "state" finding usually follows from another about the same event, so it comes after that one.
        findings = sorted(distinct, key=lambda finding: (finding.seq, finding.kind == "state"))[:MOST_FINDINGS]
        arms = {arm: self._arm_draws(index) for index, arm in enumerate(state.design.arms if state else ())}
        odd = [
            Finding(
                length,
                "balance",
                f"{arm} was drawn {drawn.actual:,} times, against {drawn.expected:,.1f} expected.",
            )
            for arm, drawn in arms.items()
            if abs(drawn.z) > ODD_Z
        ]
        return Audit(
            ok=not findings,
            trial=projection.trial,
            events=length,
            head=projection.head.hash,
            decisions=self._sources["drawn"],
            imported=self._sources["imported"],
            manual=self._sources["manual"],
            looks=self._looks_seen,
            findings=findings,
            headlines=sorted([*self._headlines, *anchors.headlines]),
            warnings=[*self._warnings, *odd],
            arms=arms,
            fingerprints=[signing.fingerprint(key) for _, key in anchors.keys],
            checkpoints=anchors.verified,
            uncovered=length - anchors.covered_by_kept,
            unsealed=length - anchors.covered,
            receipts=anchors.receipts,
            releases=state.releases if state else [],
        )

    def _begin(self, state: TrialState) -> None:
        if not self._anchors.keys:
            self._anchors.keys.append((1, state.public_key))
            self._conduct.check_start(self.projection.trial, state)

    def _observe(self, state: TrialState, event: ev.Event) -> None:
        data = event.data
        if not self._anchors.keys:
            self._begin(state)
        if not NO_TIME <= event.at - state.timeline.latest <= LONG_GAP:
            self._observe_odd_time(state, event)
        self._conduct.check(state, event)
        if type(data) is ev.ParticipantRandomized and data.draw and data.source == "drawn":
            self._sources["drawn"] += 1
            self._draws.check(state, event.at, data, data.draw)
        elif type(data) is not ev.OutcomesRecorded:
            self._observe_rarer(state, event)

    def _observe_odd_time(self, state: TrialState, event: ev.Event) -> None:
        if (back := state.last_event_at - event.at) > CLOCK_STEP:
            self._warnings.append(Finding(state.seq + 1, "clock", f"The clock stepped back by {back}."))
        if message := clock_headline(state, event):
            self._headlines.append(Finding(state.seq + 1, "clock", message))

    def _observe_rarer(self, state: TrialState, event: ev.Event) -> None:
        seq = state.seq + 1
        self._headlines += (Finding(seq, *headline) for headline in headlines(state, event))
        match fact := event.data:
            case ev.ParticipantRandomized():
                if fact.source == "imported" and not self._sources["imported"]:
                    message = "Earlier assignments were imported. They were not drawn here, and cannot be re-derived."
                    self._headlines.append(Finding(seq, "imported", message))
                self._sources[fact.source] += 1
            case ev.LookTaken():
                self._looks_seen += 1
                self._looks.check(state, event.at, fact)
            case ev.KeyChanged():
                self._anchors.key_changed(seq, state.chain.commitment, fact)
            case ev.TrialRecovered():
                self._anchors.recoveries.append((seq, event.at, fact.abandoned[0]))

    def _arm_draws(self, arm: int) -> ArmDraws:
        """The added variance keeps a rare arm's single draw from looking odd."""
        actual, expected = int(self._draws.actual[arm]), float(self._draws.expected[arm])
        return ArmDraws(actual, expected, (actual - expected) / math.sqrt(self._draws.variance[arm] + 1))


def audit(trial: str, records: Iterable[Record], uploads: Uploads, anchors: Anchors | None = None) -> Audit:
    auditor = Auditor(trial, uploads, anchors)
    auditor.follow(records)
    return auditor.result()
