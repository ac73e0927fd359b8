"""Commands that take a look: freeze the tallies, run the stopping rules, and log the probabilities."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from equipoise.allocation.adaptive import probabilities
from equipoise.allocation.ppb import FAILED, Integers, Mask
from equipoise.allocation.stopping import NOT_DUE, Verdicts, integrating, judge
from equipoise.design import Design
from equipoise.errors import Conflict, Refused
from equipoise.ledger.chain import content_hash
from equipoise.trial import events as ev
from equipoise.trial.commands.guards import require_unlocked
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_names, every_arm, from_mask, to_mask
from equipoise.trial.state.external import check_draws
from equipoise.trial.state.snapshot import evidence_of
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason


def take_look(state: TrialState, now: datetime, cause: ev.LookCause, reason: str | None = None) -> ev.LookTaken:
    design, groups, draws = state.design, state.tallies.groups, state.draws()
    tallies = state.tallies_at(now, final=cause == "final")
    evidence = evidence_of(design, groups, [tallies], draws)
    open_arms = to_mask(design, [state.course.open])
    checks: list[ev.Check] = []
    verdicts: list[ev.Verdict] = []
    failed = False

    def ask(rule: int, rows: Integers, arms: Mask) -> Integers:
        parts = integrating(evidence)(rule, rows, arms)
        checks.append(ev.Check(rule + 1, parts[0].tolist()))
        return parts

    if design.stopping:
        judgement = judge(evidence, open_arms, bounds_at(state, now, cause)[None], ask)
        verdicts = [logged_verdict(design, found, 0) for found in judgement.verdicts]
        open_arms, failed = judgement.standing.open, bool(judgement.failed[0])
    logged = None
    if gives_probabilities(state) and open_arms.sum() > 1:
        logged = {kind: parts[0].tolist() for kind, parts in probabilities(evidence, open_arms).items()}
        failed = failed or any(FAILED in parts for parts in logged.values())
    named = logged_groups(design, groups)
    if failed:
        return ev.LookTaken(cause, tallies, named, failed=True, reason=reason)
    return ev.LookTaken(cause, tallies, named, logged, checks, verdicts, reason=reason)


def bounds_at(state: TrialState, now: datetime, cause: ev.LookCause) -> Integers:
    """No rule runs once a verdict has concluded the trial."""
    if state.course.concluded:
        return np.full(len(state.design.stopping), NOT_DUE)
    return state.schedule.bounds(cause, state.tallies, now, has_draws=state.draws() is not None)


def gives_probabilities(state: TrialState) -> bool:
    rule = state.design.allocation
    return rule.adaptive and (not rule.posterior or state.draws() is not None)


def logged_groups(design: Design, groups: list[ArmSet]) -> list[list[str]] | None:
    return None if groups == [every_arm(design)] else [arm_names(design, group) for group in groups]


def logged_verdict(design: Design, found: Verdicts, row: int) -> ev.Verdict:
    arms = arm_names(design, from_mask(found.arms[row]))
    return ev.Verdict(found.rule + 1, design.stopping[found.rule].then, arms)


def due_analysis(state: TrialState, now: datetime) -> Iterator[ev.LookTaken]:
    """A halted trial's outcomes are in doubt, so its analyses wait."""
    if state.analysis_due(now) and not state.halts:
        yield take_look(state, now, "stopping")


def unscheduled_look(state: TrialState, now: datetime, reason: str) -> Iterator[ev.LookTaken]:
    require_unlocked(state)
    yield take_look(state, now, "unscheduled", clean_reason(reason))


def check_upload(state: TrialState, table: DrawTable, data_as_of: int | None) -> None:
    require_unlocked(state)
    if not state.design.allocation.posterior:
        raise Conflict('This design does not take uploaded draws: its allocation lacks posterior = "external".')
    if data_as_of is not None and not 1 <= data_as_of <= state.seq:
        raise Refused(f"The draws cannot come from the data as of event {data_as_of}: the log has {state.seq}.")
    check_draws(state.design, table, state.course.open)


def upload_draws(
    state: TrialState, now: datetime, table: DrawTable, content: bytes, data_as_of: int | None
) -> Iterator[ev.TrialFact]:
    """Sending the draws that are in force again changes nothing."""
    check_upload(state, table, data_as_of)
    digest = content_hash(content)
    if state.upload and state.upload.upload == digest:
        return
    state.hold_draws(digest, table)
    yield ev.DrawsUploaded(digest, len(table.values), data_as_of or state.seq)
    yield take_look(state, now, "upload")
