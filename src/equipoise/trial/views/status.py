"""The unblinded state of a trial, on the outcomes that count now."""

import math
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from equipoise.allocation import adaptive
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.look import evaluate_look
from equipoise.allocation.ppb import PPB
from equipoise.allocation.schedule import method_of
from equipoise.design import Design, Target, check_amendment
from equipoise.errors import CannotRandomize, Refused
from equipoise.models.report import RegressionReport
from equipoise.models.seam import Scope
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import snapshot
from equipoise.trial.commands.looks import look_events, look_request
from equipoise.trial.commands.running import Command
from equipoise.trial.commands.weights import adaptive_draw, standing_draw
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import Probabilities
from equipoise.trial.state.trial_state import Phase, TrialState
from equipoise.trial.views.consequences import Consequences, consequences, rehearse
from equipoise.trial.views.contrasts import Contrast, contrasts
from equipoise.trial.views.rules import RuleReport, rule_reports, verdict_report
from equipoise.trial.views.rules import VerdictReport as VerdictReport
from equipoise.trial.views.summary import (
    ArmSummary,
    add_posterior,
    count_outcomes,
    densities,
    numbers,
    regression_report,
)

Weights = list[float] | None


class ArmReport(ArmSummary, kw_only=True):
    """Probabilities run over the open arms. `monte_carlo_error` is that of uploaded draws.

    An arm that is `full` takes nobody more, and is still judged. `next_weight` is the arm's chance for the next
    participant who is eligible for every arm. It is None where it depends on who comes, and when nobody can come.
    """

    open: bool
    won: bool
    full: bool
    prob_best: float | None
    prob_beats_threshold: float | None
    monte_carlo_error: float | None
    next_weight: float | None


class TargetReport(Struct, frozen=True):
    """What a target's posterior means are: a "rate", a "mean", or a "time" free of an event."""

    kind: str
    in_words: str
    unit: str
    better: str


class DrawsReport(Struct, frozen=True):
    """The uploaded draws that are in force. `stale` says that outcomes have changed since their data."""

    uploaded_at: datetime
    data_as_of: int
    rows: int
    stale: bool


class Status(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`arms` is about the `target`, and `others` about every other outcome. `hypothetical` marks a preview."""

    trial: str
    title: str
    seq: int
    at: datetime
    phase: Phase
    halted: str | None
    hypothetical: bool
    participants: int
    max_participants: int
    target: str
    better: str
    threshold: float | None
    threshold_versus: str | None
    next_method: str
    arms: dict[str, ArmReport]
    others: dict[str, dict[str, ArmSummary]]
    verdicts: list[VerdictReport]
    looks: int
    last_look: int | None
    algorithm: int
    control: str | None
    targets: dict[str, TargetReport]
    contrasts: list[Contrast]
    rules: list[RuleReport]
    notes: list[str]
    subgroup_factor: str | None = None
    subgroups: dict[str, dict[str, ArmReport]] | None = None
    draws: DrawsReport | None = None
    model: RegressionReport | None = None
    curves: dict[str, list[tuple[float, float]]] | None = None


def status(state: TrialState, now: datetime, what_if: Design | None = None, *, curves: bool = False) -> Status:
    """The trial's status. With `what_if`, it is as it would be if an amendment brought in that design now."""
    if what_if is None:
        return _StatusBuilder(state, now).status(curves=curves)
    design = what_if.model_copy(update={"id": state.design.id, "masking": state.design.masking})
    check_amendment(state.design, design)
    if design.arms != state.design.arms:
        raise Refused("A what-if design must have the trial's own arms.", field="what_if")
    amended = state.copy()
    amended.design = what_if
    amended.looks.amended(amended, ev.DesignAmended({}, ""))
    amended.looks.latest = None
    return replace(_StatusBuilder(amended, now).status(curves=curves), hypothetical=True)


def preview(state: TrialState, now: datetime, command: Command) -> tuple[Status, Consequences]:
    """The status that a command would leave, and what it would change. The command itself is run, on a copy."""
    after = rehearse(state, now, command)
    return replace(status(after, now), hypothetical=True), consequences(state, after)


def verdicts(state: TrialState) -> list[VerdictReport]:
    return [verdict_report(verdict) for verdict in state.looks.verdicts]


def current_evidence(state: TrialState, now: datetime) -> Evidence:
    """The evidence of the outcomes that count now, or of the final look's once there is one."""
    return _StatusBuilder(state, now).evidence


def target_report(target: Target) -> TargetReport:
    kind = "rate" if target.model == "beta" else "time" if target.time_to_event else "mean"
    return TargetReport(kind, target.parameter_in_words, target.unit, "higher" if target.higher else "lower")


def shown_scope(state: TrialState, target: Target, subgroup: int | None = None) -> Scope:
    """An arm that joined late is compared only with those who came after it, unless the model adjusts for time."""
    late = bool(state.looks.late_arms & state.looks.open) and not target.adjusts_for_time
    return Scope(subgroup if target.has_subgroups else None, concurrent=late)


class _StatusBuilder:
    """Builds a status. Straight after a look, it uses that look's data and shows what the look logged."""

    def __init__(self, state: TrialState, now: datetime) -> None:
        looks, latest = state.looks, state.looks.latest
        self.state, self.design, self.final = state, state.design, looks.final_at is not None
        at_look = looks.look_seqs[-1:] == [state.seq] and now == state.last_event_at
        self.logged = latest if latest and (at_look or self.final) and not latest.failed else None
        seq, self.now = (self.logged and self.logged.as_of) or (None, looks.final_at or now)
        data = snapshot(state, self.now, final=self.final, as_of=None if self.final else seq)
        self.evidence = looks.analysis(state).evidence([data], self.logged.fits if self.logged else ())
        self.everyone = list(data.records.participants if data.records else state.roster)
        self.method, self.weights = _next_weights(state, now, None if seq else self.evidence)

    def status(self, *, curves: bool) -> Status:
        state, design, looks, target = self.state, self.design, self.state.looks, self.design.target
        by_level = {level: self._arms(place) for place, level in enumerate(design.subgroups) if level}
        arms = self._arms(None)
        others = {name: self._summaries(each, None) for name, each in design.targets.items() if each is not target}
        just_taken = looks.rule_looks[-1] if self.logged and design.stopping and looks.rule_looks else None
        return Status(
            trial=design.id,
            title=design.title,
            seq=state.seq,
            at=self.now,
            phase=state.phase,
            halted=next((halt.explanation for halt in state.halts.values()), None),
            hypothetical=False,
            participants=state.enrolled,
            max_participants=design.max_participants,
            target=target.name,
            better="higher" if target.higher else "lower",
            threshold=design.allocation.threshold,
            threshold_versus=design.allocation.versus,
            next_method=self.method,
            arms=arms,
            others={name: dict(zip(design.arms, found, strict=True)) for name, found in others.items()},
            verdicts=verdicts(state),
            looks=len(looks.look_seqs),
            last_look=looks.look_seqs[-1] if looks.look_seqs else None,
            algorithm=state.algorithm.number,
            control=looks.control,
            targets={name: target_report(each) for name, each in design.targets.items()},
            contrasts=contrasts(state, self.evidence),
            rules=list(rule_reports(state, self.evidence, just_taken)),
            notes=self._notes(),
            subgroup_factor=design.subgroup_factor,
            subgroups=by_level or None,
            draws=_draws_report(state),
            model=regression_report(self.evidence, target),
            curves=densities(self.evidence, target, arms) if curves else None,
        )

    def _summaries(self, target: Target, subgroup: int | None) -> list[ArmSummary]:
        design = self.design
        everyone: list[Participant] = self.everyone
        if subgroup is not None:
            everyone = [each for each in everyone if design.subgroup_of(each.strata) == subgroup]
        summaries = count_outcomes(design, target, everyone, self.now, final=self.final)
        add_posterior(summaries, self.evidence, target, subgroup)
        return summaries

    def _arms(self, subgroup: int | None) -> dict[str, ArmReport]:
        """Each arm's report, in one subgroup or overall."""
        design, looks, rule = self.design, self.state.looks, self.design.allocation
        standing = looks.arms if subgroup is None else looks.arms.subgroups[subgroup]
        place = subgroup if design.subgroup_factor else 0
        best = self._probabilities("best", subgroup, place, standing.open)
        beats = self._probabilities("threshold", subgroup, place, standing.open)
        weights, draws = None if place is None else self.weights[place], self.evidence.data.draws
        reports = {}
        for arm, summary in enumerate(self._summaries(design.target, subgroup)):
            is_open, p = arm in standing.open, (beats if rule.rule == "threshold" else best)[arm]
            if draws and not is_open:  # an upload need not have a closed arm
                summary.posterior_mean = summary.interval = None
            reports[design.arms[arm]] = ArmReport(
                **asdict(summary),
                open=is_open,
                won=arm in standing.won,
                full=arm in looks.full,
                prob_best=best[arm],
                prob_beats_threshold=None if rule.versus and arm == looks.arms.control else beats[arm],
                monte_carlo_error=math.sqrt(p * max(1 - p, 0) / len(draws.values)) if draws and p is not None else None,
                next_weight=weights[arm] if weights else None,
            )
        return reports

    def _probabilities(self, kind: str, subgroup: int | None, place: int | None, arms: ArmSet) -> list[float | None]:
        design, posterior = self.design, self.evidence.posterior(self.design.target)
        if not (posterior and arms) or kind not in ("best", design.allocation.rule):
            return [None] * len(design.arms)
        logged = None
        if self.logged and place is not None:
            logged = self.logged.probabilities_by_subgroup(design.subgroups)[place]
        scope, among = shown_scope(self.state, design.target, subgroup), to_mask(design, [arms])
        if logged and kind in logged and not self.final and not scope.concurrent and design.target.regression:
            return [part / PPB for part in logged[kind]]
        if kind == "best":
            return numbers(posterior.best(among, scope))
        control = np.array([self.state.looks.arms.control])
        return numbers(adaptive.probability(design, posterior, kind, subgroup, among, control))

    def _notes(self) -> list[str]:
        notes, latest = [], self.state.looks.latest
        if shown_scope(self.state, self.design.target).concurrent and not self.evidence.data.draws:
            notes.append("An arm joined late, so P(best) uses only participants who could have had every open arm.")
        if latest and latest.failed:
            notes.append("The latest look could not reach its stated accuracy, so the one before it stands.")
        if self.method == "hold":
            notes.append("Recruitment is on hold until a waiting verdict is decided.")
        return notes


def _draws_report(state: TrialState) -> DrawsReport | None:
    upload, at = state.looks.upload, state.looks.uploaded_at
    if not (upload and at and state.design.allocation.posterior):
        return None
    return DrawsReport(at, upload.data_as_of, upload.rows, state.draws_are_stale)


def _next_weights(state: TrialState, now: datetime, evidence: Evidence | None) -> tuple[str, list[Weights]]:
    """The method of the next draw, and its weights in each subgroup.

    A look that is due is run to find them, on the `evidence` of this moment if that is at hand.
    """
    design, looks = state.design, state.looks
    nobody: list[Weights] = [None] * len(design.subgroups)
    if state.phase in ("follow-up", "closed") or looks.final_at:
        return "none", nobody
    history, look, due = looks.history, looks.look, None
    allocation_due = state.enrolled >= looks.schedule.next_allocation or looks.schedule.calendar_due(now)
    cause: ev.LookCause | None = "allocation" if allocation_due else looks.look_due(state, now)
    if cause:
        request = look_request(state, now, cause)
        result = evaluate_look(
            evidence or request.analysis.evidence([request.data]), request.status, request.bounds[None]
        )
        if not (event := look_events([request], result)[0]).failed:
            history = looks.history_after(state, state.seq + 1, event, request.bounds)
            due = result.evidence, event.probabilities_by_subgroup(design.subgroups)
    standing = look.probabilities if look else []
    logged: list[Probabilities | None] = due[1] if due else standing
    method, drawable = method_of(design, state.enrolled, has_probabilities=any(logged)), history.drawable(looks.full)
    if all(len(arms) < 2 for arms in drawable):
        waiting = any(len(arms) > 1 for arms in history.drawable(looks.full, hold=False))
        return "hold" if waiting else "none", nobody

    def weights(subgroup: int, arms: ArmSet) -> Weights:
        if len(arms) < 2 or method in ("blocks", "minimization"):
            return None
        try:
            if method == "fixed":
                found = [share * (arm in arms) for arm, share in enumerate(design.ratio)]
            elif due:
                known = logged[subgroup] if arms == history.arms.subgroups[subgroup].open else None
                found = adaptive_draw(due[0], 0, subgroup, arms, history.arms.control, known).weights
            else:
                assert look is not None
                found = standing_draw(state, look, subgroup, arms).weights
        except CannotRandomize:
            return None
        return [weight / sum(found) for weight in found]

    return method, [weights(subgroup, arms) for subgroup, arms in enumerate(drawable)]
