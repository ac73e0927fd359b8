"""Commands that take a look: gather the data, run `evaluate_look` on them, and log what it found."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from equipoise.allocation.look import LookResult, ProbabilitySource, evaluate_look, rounded
from equipoise.allocation.status import ArmStatus
from equipoise.arrays import Integers
from equipoise.errors import Conflict, Refused
from equipoise.ledger.chain import content_hash
from equipoise.models.seam import Fit
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import require_unlocked
from equipoise.trial.commands.look_data import may_cite, snapshot, standing_evidence
from equipoise.trial.commands.weights import adaptive_draw, logged_probabilities
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_names, every_arm, from_mask
from equipoise.trial.state.external import check_draws
from equipoise.trial.state.snapshot import AnalysisPlan, Probabilities, Snapshot
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason, optional_text

if TYPE_CHECKING:
    from equipoise.trial.commands.running import Step

NO_RULES = np.zeros(0, np.int64)


class LookRequest(Struct, frozen=True, gc=False):
    """All that one look depends on."""

    analysis: AnalysisPlan
    cause: ev.LookCause
    data: Snapshot
    status: ArmStatus
    bounds: Integers


def look_request(
    state: TrialState, now: datetime, cause: ev.LookCause, as_of: tuple[int, datetime] | None = None
) -> LookRequest:
    looks = state.looks
    seq, at = as_of or (None, now)
    data = snapshot(state, at, final=cause == "final", as_of=seq)
    bounds = looks.bounds(cause, now) if state.design.stopping else NO_RULES
    return LookRequest(looks.analysis(state), cause, data, looks.arms.row, bounds)


def evaluate(
    requests: Sequence[LookRequest], source: ProbabilitySource = rounded, repeat: Sequence[Fit] = ()
) -> LookResult:
    """Evaluate looks as one batch. They must have the same analysis and groups, and be all final or all interim."""
    first = requests[0]
    return evaluate_look(
        first.analysis.evidence([each.data for each in requests], repeat),
        ArmStatus.stacked([each.status for each in requests]),
        np.array([each.bounds for each in requests]),
        final=first.cause == "final",
        source=source,
    )


def look_events(requests: Sequence[LookRequest], result: LookResult) -> list[ev.LookTaken]:
    """The event that logs each row of the result."""
    design, groups = result.evidence.design, requests[0].data.groups
    levels, by_level = design.subgroups, bool(design.subgroup_factor)
    checks: list[list[ev.Check]] = [[] for _ in requests]
    verdicts: list[list[ev.Verdict]] = [[] for _ in requests]
    probabilities: list[dict[str, Probabilities]] = [{} for _ in requests]
    for check in result.checks:
        level = None if check.subgroup is None else levels[check.subgroup]
        for row, parts in zip(check.rows.tolist(), check.parts.tolist(), strict=True):
            checks[row].append(ev.Check(check.rule + 1, parts, level))
    for found in result.verdicts:
        level = None if found.subgroup is None else levels[found.subgroup]
        then, waits = design.stopping[found.rule].then, bool(design.allocation.binding) and not found.binding
        for row, arms in zip(found.rows.tolist(), found.arms, strict=True):
            verdicts[row].append(ev.Verdict(found.rule + 1, then, arm_names(design, from_mask(arms)), level, waits))
    for subgroup, (rows, by_kind) in result.probabilities.items():
        for kind, of_rows in by_kind.items():
            for row, parts in zip(rows.tolist(), of_rows.tolist(), strict=True):
                probabilities[row].setdefault(levels[subgroup] or "", {})[kind] = parts

    plain = groups == [(every_arm(design), 0)]
    named = None if plain else [arm_names(design, arms) for arms, _ in groups]
    subgroups = [levels[subgroup] or "" for _, subgroup in groups] if by_level else None
    fits = result.evidence.fits()
    return [
        ev.LookTaken(request.cause, request.data.tallies, named, failed=True, subgroups=subgroups, fits=fits)
        if failed
        else ev.LookTaken(
            cause=request.cause,
            tallies=request.data.tallies,
            groups=named,
            probabilities=probabilities[row].get(""),
            checks=checks[row],
            verdicts=verdicts[row],
            subgroups=subgroups,
            subgroup_probabilities=(probabilities[row] or None) if by_level else None,
            fits=fits,
        )
        for row, (request, failed) in enumerate(zip(requests, result.failed.tolist(), strict=True))
    ]


class PreparedLook:
    """A slow look at the log as of one event. Calling it does the work, once, with no lock on the trial."""

    def __init__(self, state: TrialState, now: datetime, cause: ev.LookCause) -> None:
        self.as_of = state.seq, now
        self.event: ev.LookTaken | None = None
        self._request, self._enrolled = look_request(state, now, cause), state.enrolled
        self._lock = threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            if self.event is None:
                self.event = replace(look_events([self._request], evaluate([self._request]))[0], as_of=self.as_of)

    def serves(self, state: TrialState, now: datetime, cause: ev.LookCause) -> bool:
        """Whether it can still be logged as the look that is wanted now. A final look must have seen everything."""
        request, seq = self._request, self.as_of[0]
        if cause != request.cause or state.enrolled != self._enrolled or (cause == "final" and seq != state.seq):
            return False
        return may_cite(state, now, *self.as_of) and np.array_equal(request.bounds, state.looks.bounds(cause, now))


def take_look(state: TrialState, now: datetime, cause: ev.LookCause, reason: str | None = None) -> ev.LookTaken:
    prepared = state.looks.cache.prepared
    if prepared and prepared.event and prepared.serves(state, now, cause):
        event = prepared.event
    else:
        request = look_request(state, now, cause)
        event = look_events([request], evaluate([request]))[0]
    return replace(event, reason=reason) if reason else event


def slow_look(state: TrialState, now: datetime, cause: ev.LookCause | None) -> Callable[[], None] | None:
    """Returns a function that fits the look with no lock held, so that `take_look` is quick, or None."""
    cache = state.looks.cache
    if not (cause and cache.slow) or state.halts or state.closed:
        return None
    if not (cache.prepared and cache.prepared.serves(state, now, cause)):
        cache.prepared = PreparedLook(state, now, cause)
    return None if cache.prepared.event else cache.prepared


def slow_draw(
    state: TrialState, now: datetime, strata: Mapping[str, str], eligible: ArmSet | None
) -> Callable[[], None] | None:
    """As `slow_look`, before a draw. It fits the look that is due, or else the standing one over other arms."""
    looks, look = state.looks, state.looks.look
    if not looks.cache.slow or state.phase != "recruiting":
        return None
    if cause := looks.look_due(state, now):
        return slow_look(state, now, cause)
    if look is None or state.method != "adaptive":
        return None
    key = state.design.subgroup_of(strata), looks.available(strata, eligible), looks.arms.control
    known = looks.cache.draws_of(look.seq)
    if key in known or len(key[1]) < 2 or logged_probabilities(look, *key):
        return None
    evidence = standing_evidence(state, look)

    def work() -> None:
        with looks.cache.fitting:
            known[key] = known.get(key) or adaptive_draw(evidence, look.seq, *key, None)

    return work


def due_analysis(state: TrialState, now: datetime) -> Iterator[ev.LookTaken]:
    """The look that is due and has nothing to wait for. A slow one is left until `slow_look` has worked it out."""
    cause, prepared = ready_look(state, now), state.looks.cache.prepared
    if cause and (not state.looks.cache.slow or (prepared and prepared.event and prepared.serves(state, now, cause))):
        yield take_look(state, now, cause)


def ready_look(state: TrialState, now: datetime) -> ev.LookCause | None:
    """The cause of a look that can be taken now. A halted trial's outcomes are in doubt, so its looks wait."""
    return None if state.halts else state.looks.look_ready(state, now)


def owes_look(state: TrialState, now: datetime) -> bool:
    """Whether `due_analysis` would certainly take a look."""
    return not state.looks.cache.slow and ready_look(state, now) is not None


def unscheduled_look(state: TrialState, now: datetime, reason: str) -> Iterator[ev.LookTaken]:
    require_unlocked(state)
    yield take_look(state, now, "unscheduled", clean_reason(reason))


def check_upload(state: TrialState, table: DrawTable, data_as_of: int | None) -> None:
    require_unlocked(state)
    if not state.design.allocation.posterior:
        raise Conflict('This design does not take uploaded draws: its allocation lacks posterior = "external".')
    if data_as_of is not None and not 1 <= data_as_of <= state.seq:
        message = f"The draws cannot come from the data as of event {data_as_of}: the log has {state.seq}."
        raise Refused(message, field="data_as_of")
    check_draws(state.design, table, state.looks.open)


def upload_draws(
    state: TrialState,
    now: datetime,
    table: DrawTable,
    content: bytes,
    data_as_of: int | None,
    *,
    model_file: str | None = None,
    software: str | None = None,
    diagnostics: str | None = None,
) -> Iterator["Step"]:
    """Log the draws and take a look. Sending those in force again changes nothing, unless it adds details."""
    check_upload(state, table, data_as_of)
    digest, standing = content_hash(content), state.looks.upload
    given = {"model_file": model_file, "software": software, "diagnostics": diagnostics}
    details: dict[str, object] = {name: optional_text(text, name) for name, text in given.items() if text}
    if data_as_of:
        details["data_as_of"] = data_as_of
    same = standing if standing and standing.upload == digest else None
    uploaded = replace(same or ev.DrawsUploaded(digest, len(table.values), state.seq), **details)
    if uploaded != standing:
        state.looks.cache.hold_table(digest, table)
        yield uploaded
        yield lambda state, now: [take_look(state, now, "upload")]
