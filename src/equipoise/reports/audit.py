"""The audit report: one printable page that gives the verdict first, and then all that it rests on."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from markupsafe import Markup

from equipoise.allocation.ppb import PPB
from equipoise.audit.accounts import AccountChange, accounts_stream, read_change
from equipoise.audit.bundle import Bundle, examine, open_bundle
from equipoise.audit.corrected import Revision, revisions
from equipoise.audit.log import Log
from equipoise.audit.reads import access_stream, readers
from equipoise.audit.seals import Anchors
from equipoise.audit.timeline import Timeline, plotted, point_of, shares
from equipoise.audit.verify import ODD_Z, Audit
from equipoise.design import describe, describe_rule, design_hash
from equipoise.reports.audit_story import MOST_DECISIONS, KeptLook, Story
from equipoise.reports.pages import render
from equipoise.reports.weights import weights_plot
from equipoise.trial import events as ev
from equipoise.trial.state.arms import arm_names, arm_set
from equipoise.trial.state.projection import MOST_FINDINGS
from equipoise.trial.state.snapshot import evidence_of
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.state.verdicts import Ruling
from equipoise.trial.views.summary import ArmSummary, add_posterior

PLOTTED_POINTS = 1000
KINDS = {"best": "P(best)", "threshold": "P(beats threshold)"}
BESIDE_THE_EVENTS = {"access", "accounts", "bundle", "checkpoint", "key", "receipt", "stream"}
"""Findings of these kinds leave the events themselves consistent."""

Result = TypeVar("Result")


class Verdict(NamedTuple):
    ruling: Ruling
    at: datetime
    rule: str
    probabilities: dict[str, float]


class FinalLook(NamedTuple):
    seq: int
    at: datetime
    target: str
    arms: dict[str, ArmSummary]
    probabilities: dict[str, list[float]]
    """By the question that was asked."""


def bundle_report(path: str | Path, anchors: Anchors | None = None) -> tuple[Audit, str]:
    with open_bundle(path) as bundle:
        return audit_report(bundle, anchors, datetime.now(UTC))


def audit_report(log: Log, anchors: Anchors | None, now: datetime) -> tuple[Audit, str]:
    story = Story()
    examined = examine(log, anchors, story.observe)
    audit, state = examined.audit, examined.state
    consistent = all(finding.kind in BESIDE_THE_EVENTS for finding in audit.findings)

    def part(make: Callable[[TrialState], Result]) -> Result | None:
        """A forged event can break any part of the report. The part is then said to be left out."""
        try:
            return make(state) if state else None
        except Exception:
            if audit.ok:
                raise
            return None

    return audit, render(
        "audit.html",
        now=now,
        audit=audit,
        state=state,
        story=story,
        readers=readers(log.streams[access_stream(log.trial)]()),
        accounts=_accounts(log),
        keys=examined.keys,
        bundle=log.archive.path.name if isinstance(log, Bundle) else None,
        checkpoints=log.checkpoints,
        anchors=anchors or Anchors(),
        faulty={finding.seq for finding in audit.findings},
        design=part(lambda state: (describe(state.design), design_hash(state.design))),
        verdicts=part(lambda state: list(_verdicts(state, story))),
        final_looks=part(lambda _: [_final(*kept) for kept in story.looks.items() if kept[1].fact.cause == "final"]),
        plot=part(lambda state: _plot(log, state, story)),
        corrected=part(lambda _: _Corrected.of(revisions(log, story.corrections))) if consistent else None,
        percents=lambda parts: _percents(tuple(parts or ())),
        probability=" or ".join(KINDS[kind] for kind in story.kinds) or "Probability",
        odd_z=ODD_Z,
        plotted_points=PLOTTED_POINTS,
        most_decisions=MOST_DECISIONS,
        most_findings=MOST_FINDINGS,
    )


class _Corrected(NamedTuple):
    """`largest_shift` is in any one arm's weight, as a share of 1."""

    revisions: Sequence[Revision]
    decisions: int
    unknown: int
    changed: int
    largest_shift: float

    @classmethod
    def of(cls, found: Sequence[Revision]) -> "_Corrected":
        shifts = (abs(a - b) for each in found for a, b in zip(each.weights, each.logged_weights, strict=False))
        return cls(
            found,
            sum(each.decisions for each in found),
            sum(each.decisions for each in found if not each.weights),
            sum(len(each.changed) for each in found),
            max(shifts, default=0) / PPB,
        )


def _accounts(log: Log) -> list[AccountChange] | None:
    """Returns None for a bundle of format 1, which has no account history."""
    if isinstance(log, Bundle) and log.manifest.version == 1:
        return None
    records = log.streams.get(accounts_stream(log.trial), tuple)()
    return [change for _, body, _ in records if (change := read_change(body))]


def _plot(log: Log, state: TrialState, story: Story) -> Markup:
    drawn, places = plotted(state.roster, PLOTTED_POINTS)
    arms = state.design.arms
    points = (point_of(arms, places[seq], seq, body) for seq, body, _ in log.records() if seq in places)
    marks = [(place, f"A{number}") for number, place in enumerate(story.amended_at, 1)]
    return weights_plot(Timeline(arms, drawn, [point for point in points if point]), marks) if drawn else Markup()


def _verdicts(state: TrialState, story: Story) -> Iterator[Verdict]:
    for ruling in state.course.rulings:
        look, design = story.looks[ruling.seq], ruling.design
        tested, arms = shares(design.arms, _tested(look.fact, ruling)), arm_names(design, ruling.arms)
        yield Verdict(ruling, look.at, describe_rule(design, ruling.rule), {arm: tested[arm] for arm in arms})


def _tested(look: ev.LookTaken, ruling: Ruling) -> list[int]:
    """Each binding verdict starts the rules over, so a look's nth verdict comes from its nth round of checks."""
    rounds: list[dict[int, list[int]]] = []
    for check in look.checks:
        if not rounds or check.rule <= max(rounds[-1]):
            rounds.append({})
        rounds[-1][check.rule] = check.probabilities
    for place, verdict in enumerate(look.verdicts):
        if verdict.rule == ruling.rule_number and arm_set(ruling.design, verdict.arms) & ruling.arms:
            return rounds[min(place, len(rounds) - 1)][verdict.rule]
    raise ValueError("the look has no such verdict")


def _final(seq: int, look: KeptLook) -> FinalLook:
    design, fact = look.design, look.fact
    arms = [ArmSummary() for _ in design.arms]
    add_posterior(arms, evidence_of(design, look.groups, [fact.tallies], look.draws), design.target)
    asked = {KINDS[kind]: parts for kind, parts in (fact.probabilities or {}).items()}
    asked |= {f"Rule {check.rule}": check.probabilities for check in fact.checks}
    probabilities = {question: [part / PPB for part in parts] for question, parts in asked.items()}
    return FinalLook(seq, look.at, design.target.name, dict(zip(design.arms, arms, strict=True)), probabilities)


@lru_cache(256)
def _percents(parts: tuple[int, ...]) -> str:
    """Padded to one width, so that they stand in columns."""
    figures = (f"{100 * part / PPB:.1f}" if 0 <= part <= PPB else "?" for part in parts)
    return " ".join(figure.rjust(5, "\N{FIGURE SPACE}") for figure in figures)
