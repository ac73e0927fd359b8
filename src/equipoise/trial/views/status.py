"""The unblinded state of a trial, on the outcomes that count now."""

import math
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from equipoise.allocation.adaptive import probability
from equipoise.allocation.evidence import Evidence
from equipoise.design import Design, check_amendment, describe_rule
from equipoise.errors import Refused
from equipoise.trial.commands.looks import take_look
from equipoise.trial.commands.randomizing import adaptive_draw
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_names, arm_set, to_mask
from equipoise.trial.state.external import joint_draws
from equipoise.trial.state.snapshot import Look, evidence_of
from equipoise.trial.state.tallies import Tallies
from equipoise.trial.state.trial_state import Phase, TrialState
from equipoise.trial.state.verdicts import VerdictStatus
from equipoise.trial.views.summary import ArmSummary, add_posterior, count_outcomes, densities, numbers


class ArmReport(ArmSummary, kw_only=True):
    """Probabilities run over the open arms. `monte_carlo_error` is that of uploaded draws.

    `next_weight` is the arm's chance for the next participant who is eligible for every arm. It is None
    where blocks or minimization make it depend on who comes, and when nobody can come.
    """

    open: bool
    won: bool
    prob_best: float | None
    prob_beats_threshold: float | None
    monte_carlo_error: float | None
    next_weight: float | None


class VerdictReport(Struct, frozen=True):
    id: int
    seq: int
    rule: int
    rule_in_words: str
    then: str
    arms: list[str]
    final: bool
    fate: VerdictStatus


class Status(Struct, frozen=True, omit_defaults=True):
    """`arms` is about the `target`, and `others` about every other outcome. `hypothetical` marks a what-if."""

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
    curves: dict[str, list[tuple[float, float]]] | None = None


def status(
    state: TrialState,
    now: datetime,
    what_if: Design | None = None,
    table: DrawTable | None = None,
    *,
    curves: bool = False,
) -> Status:
    """With `what_if` or `table`, what a look now would give under another design or on other draws."""
    design, open_arms = what_if or state.design, state.course.open
    hypothetical = what_if is not None or table is not None
    if what_if:
        check_amendment(
            state.design, what_if.model_copy(update={"id": state.design.id, "masking": state.design.masking})
        )
        if what_if.arms != state.design.arms:
            raise Refused("A what-if design must have the trial's own arms.")
    tallies = Tallies(design, state.roster, final=state.closed) if what_if or state.closed else state.tallies
    now = state.closed_at or now
    if table is None and state.upload and design.allocation.posterior:
        table = state.uploaded(state.upload)
    draws = joint_draws(design, table, open_arms) if table else None
    look = Look(state.seq, now, state.enrolled, tallies.groups, tallies.frozen(now), open_arms, None)
    evidence = evidence_of(design, look.groups, [look.tallies], draws)

    summaries = {name: count_outcomes(design, target, state.roster, now) for name, target in design.targets.items()}
    for name, target in design.targets.items():
        add_posterior(summaries[name], evidence, target)
    rule = design.allocation
    known = bool(open_arms) and (draws is not None or not rule.posterior)
    best = _probabilities(evidence, "best" if known else None, open_arms)
    beats = _probabilities(evidence, "threshold" if known and rule.rule == "threshold" else None, open_arms)
    weights: list[float] | None
    if hypothetical and rule.adaptive and known and open_arms.bit_count() > 1:
        method, weights = "adaptive", _shares(adaptive_draw(evidence, look, open_arms).weights)
    else:
        method, weights = _next_weights(state, now, design)

    arms = {}
    for index, summary in enumerate(summaries.pop(design.target.name)):
        is_open, p = bool(open_arms >> index & 1), (beats if rule.rule == "threshold" else best)[index]
        if draws is not None and not is_open:
            summary.posterior_mean = summary.interval = None
        arms[design.arms[index]] = ArmReport(
            **asdict(summary),
            open=is_open,
            won=bool(state.course.won >> index & 1),
            prob_best=best[index],
            prob_beats_threshold=None if rule.versus and index == design.control_index else beats[index],
            monte_carlo_error=math.sqrt(p * max(1 - p, 0) / len(table.values)) if table and p is not None else None,
            next_weight=weights[index] if weights else None,
        )
    return Status(
        design.id,
        design.title,
        state.seq,
        now,
        state.phase,
        next((halt.explanation for halt in state.halts.values()), None),
        hypothetical,
        state.enrolled,
        design.max_participants,
        design.target.name,
        "higher" if design.target.higher else "lower",
        rule.threshold,
        rule.versus,
        method,
        arms,
        {name: dict(zip(design.arms, found, strict=True)) for name, found in summaries.items()},
        verdicts(state),
        len(state.look_seqs),
        state.look_seqs[-1] if state.look_seqs else None,
        densities(evidence, design.target, arms) if curves else None,
    )


def verdicts(state: TrialState) -> list[VerdictReport]:
    return [
        VerdictReport(
            r.id, r.seq, r.rule_number, describe_rule(r.design, r.rule), r.rule.then,
            arm_names(state.design, r.arms), r.final, r.fate,
        )
        for r in state.course.rulings
    ]  # fmt: skip


def _probabilities(evidence: Evidence, kind: str | None, open_arms: ArmSet) -> list[float | None]:
    if kind is None:
        return [None] * len(evidence.design.arms)
    return numbers(probability(evidence, kind, to_mask(evidence.design, [open_arms])))


def _next_weights(state: TrialState, now: datetime, design: Design) -> tuple[str, list[float] | None]:
    """As the next draw would get them: from the look that is due, or else from the one that stands."""
    rule, look, open_arms = design.allocation, state.look, state.course.open
    if state.phase in ("follow-up", "closed"):
        return "none", None
    if state.enrolled < (rule.burn_in or 0):
        return "blocks", None
    if rule.rule == "fixed":
        return "fixed", _shares([share * (open_arms >> arm & 1) for arm, share in enumerate(design.ratio)])
    if not rule.adaptive or design is not state.design:
        return "blocks" if rule.adaptive else rule.rule, None
    cause = "allocation" if state.enrolled >= state.schedule.next_allocation else state.look_due(now)
    if cause and not (due := take_look(state, now, cause)).failed:
        for verdict in due.verdicts if rule.binding else ():
            open_arms &= ~arm_set(design, verdict.arms) if verdict.then == "drop" else 0
        look = Look(state.seq, now, state.enrolled, state.tallies.groups, due.tallies, open_arms, due.probabilities)
    if open_arms.bit_count() < 2:
        return "none", None
    if look is None or look.probabilities is None:
        return "blocks", None
    return "adaptive", _shares(adaptive_draw(state.evidence(look), look, open_arms).weights)


def _shares(weights: list[int]) -> list[float]:
    return [weight / sum(weights) for weight in weights]
