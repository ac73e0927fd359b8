"""One decision, explained and verified from the events before it."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial

from msgspec import Struct

from equipoise.allocation.draw import link_before, ticket
from equipoise.allocation.ppb import PPB
from equipoise.audit.commands import rerun_assignment
from equipoise.audit.conduct import command_fault
from equipoise.audit.draws import DrawChecker
from equipoise.audit.looks import LookChecker
from equipoise.errors import Conflict
from equipoise.ledger.chain import Record
from equipoise.models.report import RegressionReport
from equipoise.models.seam import Fit
from equipoise.trial import events as ev
from equipoise.trial.commands.look_data import snapshot, standing_evidence
from equipoise.trial.commands.weights import adaptive_weights, balance_inputs
from equipoise.trial.state.arms import ArmSet, arm_names, arm_set
from equipoise.trial.state.projection import Finding, Projection
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import Look
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.status import TargetReport, target_report
from equipoise.trial.views.summary import ArmSummary, add_posterior, count_outcomes, regression_report

STEPS = {
    "screen_below": "Probabilities under screen_below become zero",
    "fallback": "The fallback applies if no probability is above its limit",
    "clip_probability": "Probabilities are clipped",
    "weighting": "Each is multiplied by the variance, and divided by the counted outcomes",
    "power": "Each is raised to the power",
    "control_share": "The control gets its share",
    "limits": "Shares sum to one, within each arm's limits",
    "suspend_below": "Arms under suspend_below get nothing, and the rest share the whole within their limits",
}
NOTES = {
    "fallback": "No arm was likely enough to beat the threshold, so the fallback was used.",
    "relaxed": "Too few arms were available for max_share, so it was relaxed just enough.",
}


class Step(Struct, frozen=True):
    name: str
    description: str
    values: dict[str, float]


class Known(Struct, frozen=True):
    """What the look at `seq` knew of the `target`. With `draws` rows, the posterior is an uploaded one.

    In a design with subgroups, `arms` is about the participant's `subgroup`. A regression has its `model`, and the
    `fits` that the look logged.
    """

    seq: int
    at: datetime
    participants: int
    target: str
    better: str
    threshold: float | None
    threshold_versus: str | None
    draws: int | None
    arms: dict[str, ArmSummary]
    parameter: TargetReport
    subgroup: str | None
    model: RegressionReport | None
    fits: list[Fit]


class Replay(Struct, kw_only=True):
    """`method` is adaptive, blocks, fixed or minimization; or imported or manual, which were not drawn here.

    `probability_kind` is "best" or "threshold" when the rule adapted. Weights are parts per 10^9.
    `verified` says that the draw was re-derived, and that the chain of hashes up to it holds.
    """

    participant: str
    arm: str
    source: str
    method: str
    seq: int
    receipt: str = ""
    randomized_at: datetime | None
    site: str
    strata: dict[str, str]
    covariates: dict[str, float]
    available: list[str]
    known: Known | None = None
    probability_kind: str | None = None
    probabilities: dict[str, float] = {}
    steps: list[Step] = []
    notes: list[str] = []
    weights: dict[str, int] = {}
    link: str | None = None
    ticket: int | None = None
    verified: bool = False
    findings: list[Finding] = []


def replay(projection: Projection, records: Iterable[Record], seq: int, look_seq: int | None) -> Replay:
    """Explain the assignment at `seq`, where the records end. `look_seq` is the look that it cites.

    The records take up where `projection` stands, which is before both.
    """
    findings: list[Finding] = []
    looks = LookChecker(lambda *finding: findings.append(Finding(*finding)))
    draws = DrawChecker(lambda *finding: findings.append(Finding(*finding)), looks)
    counts: list[list[ArmSummary]] = []
    fits: list[Fit] = []
    explained: list[Replay] = []

    def observe(state: TrialState, event: ev.Event) -> None:
        if state.seq + 1 == look_seq and isinstance(event.data, ev.LookTaken):
            looks.check(state, event.at, event.data)
            counts.extend(_counts_by_subgroup(state, event.at, event.data))
            fits.extend(event.data.fits)
        elif state.seq + 1 == seq and isinstance(fact := event.data, ev.ParticipantRandomized):
            if fact.draw:
                draws.check(state, event.at, fact, fact.draw)
                if fault := command_fault(fact, partial(rerun_assignment, state, event.at, fact)):
                    findings.append(Finding(seq, "conduct", fault))
                if not _leads_to_commitment(state):
                    findings.append(Finding(seq, "link", "The links before this one do not lead to the commitment."))
            explained.append(_explain(state, event.at, fact, counts, fits))

    projection.follow(records, observe)
    looks.flush()
    draws.flush()
    if not explained:
        raise Conflict(f"The assignment at event {seq} is damaged and cannot be replayed. Run `equipoise audit`.")
    found = explained[0]
    found.receipt = projection.head.hash
    found.findings = sorted([*projection.faults, *findings], key=lambda finding: finding.seq)
    found.verified = found.link is not None and not found.findings
    return found


def _counts_by_subgroup(state: TrialState, at: datetime, look: ev.LookTaken) -> list[list[ArmSummary]]:
    design, (seq, at) = state.design, look.as_of or (None, at)
    records = snapshot(state, at, as_of=seq).records if seq else None
    members: list[list[Participant]] = [[] for _ in design.subgroups]
    for participant in records.participants if records else state.roster:
        members[design.subgroup_of(participant.strata)].append(participant)
    return [count_outcomes(design, design.target, some, at) for some in members]


def _leads_to_commitment(state: TrialState) -> bool:
    link = state.link
    for _ in range(state.links_used):
        link = link_before(link)
    return link.hex() == state.chain.commitment


def _explain(
    state: TrialState, at: datetime, fact: ev.ParticipantRandomized, counts: list[list[ArmSummary]], fits: list[Fit]
) -> Replay:
    design, draw = state.design, fact.draw
    eligible = None if fact.eligible is None else arm_set(design, fact.eligible)
    available = state.looks.available(fact.strata, eligible)
    found = Replay(
        participant=fact.participant,
        arm=fact.arm,
        source=fact.source,
        method=state.method if draw else fact.source,
        seq=state.seq + 1,
        randomized_at=at if draw else fact.randomized_at,
        site=fact.site,
        strata=fact.strata,
        covariates=fact.covariates,
        available=arm_names(design, available),
    )
    if draw is None:
        how = "imported" if fact.source == "imported" else f"made by hand ({fact.reason})"
        found.notes = [f"This assignment was {how}. It was not drawn here, so there is nothing to re-derive."]
        return found
    link = bytes.fromhex(draw.link)
    found.link, found.ticket = draw.link, ticket(link)
    found.weights = dict(zip(design.arms, draw.weights, strict=True))
    found.notes = [NOTES[note] for note in draw.notes]
    if found.method == "adaptive" and (look := state.looks.look) and draw.probabilities and counts:
        subgroup = design.subgroup_of(fact.strata)
        found.known = _known(state, look, subgroup, counts[subgroup], fits)
        _explain_weights(found, state, look, subgroup, draw.probabilities, available)
        return found
    stratum = state.balance.stratum(fact.site, fact.strata, eligible)
    inputs = balance_inputs(state, stratum, available, link)
    rows: list[tuple[str, str, Iterable[float]]] = [("ratio", "The allocation ratio", design.ratio)]
    if found.method == "blocks":
        rows = [("places", "Places left in this stratum's permuted block", inputs[0])]
    elif found.method == "minimization":
        levels = zip(stratum.levels or ["any level"], inputs, strict=True)
        rows += [("alike", f"Earlier participants with {level}", row) for level, row in levels]
    found.steps = [Step(name, words, dict(zip(design.arms, row, strict=True))) for name, words, row in rows]
    return found


def _known(state: TrialState, look: Look, subgroup: int, counts: list[ArmSummary], fits: list[Fit]) -> Known:
    design, rule, evidence = state.design, state.design.allocation, standing_evidence(state, look)
    add_posterior(counts, evidence, design.target, subgroup)
    return Known(
        seq=look.seq,
        at=look.at,
        participants=look.data.enrolled,
        target=design.target.name,
        better="higher" if design.target.higher else "lower",
        threshold=rule.threshold,
        threshold_versus=rule.versus,
        draws=len(evidence.data.draws.values) if evidence.data.draws else None,
        arms=dict(zip(design.arms, counts, strict=True)),
        parameter=target_report(design.target),
        subgroup=design.subgroups[subgroup],
        model=regression_report(evidence, design.target),
        fits=fits,
    )


def _explain_weights(
    found: Replay, state: TrialState, look: Look, subgroup: int, logged: dict[str, list[int]], available: ArmSet
) -> None:
    design, rule, evidence = state.design, state.design.allocation, standing_evidence(state, look)

    def by_arm(values: Iterable[float]) -> dict[str, float]:
        return dict(zip(design.arms, values, strict=True))

    found.probability_kind = rule.rule
    found.probabilities = by_arm(parts / PPB for parts in logged[rule.rule])
    weighing = adaptive_weights(evidence, subgroup, state.looks.arms.control, [logged], [available])
    found.steps = [Step(name, STEPS[name], by_arm(values[0].tolist())) for name, values in weighing.steps.items()]
    observed = by_arm(evidence.observed(design.target, subgroup)[0].tolist())
    if young := [arm for arm, count in observed.items() if count < rule.min_observed]:
        found.notes.append(f"Under min_observed, and so held at an equal share: {', '.join(young)}.")
