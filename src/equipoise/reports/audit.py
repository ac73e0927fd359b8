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
from equipoise.audit.timeline import Sample, shares
from equipoise.audit.verify import ODD_Z, Audit
from equipoise.design import describe, describe_rule, design_hash
from equipoise.reports.audit_story import KINDS, MOST_DECISIONS, Story
from equipoise.reports.pages import logged_probability, percent, render
from equipoise.reports.weights import weights_plot
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.projection import MOST_FINDINGS
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.state.verdicts import Verdict

PLOTTED_POINTS = 1000
OUTSIDE_THE_EVENTS = {"access", "accounts", "bundle", "checkpoint", "key", "receipt", "stream"}
"""Findings of these kinds leave the events themselves consistent."""

Result = TypeVar("Result")


class VerdictRow(NamedTuple):
    verdict: Verdict
    at: datetime
    rule: str
    probabilities: dict[str, float]


def bundle_report(path: str | Path, anchors: Anchors | None = None) -> tuple[Audit, str]:
    with open_bundle(path) as bundle:
        return audit_report(bundle, anchors, datetime.now(UTC))


def audit_report(log: Log, anchors: Anchors | None, now: datetime) -> tuple[Audit, str]:
    story = Story()
    examined = examine(log, anchors, story.observe)
    audit, state = examined.audit, examined.state
    consistent = all(finding.kind in OUTSIDE_THE_EVENTS for finding in audit.findings)

    def part(make: Callable[[TrialState], Result]) -> Result | None:
        """Returns None if a damaged log breaks this part of the report, which then says that it is left out."""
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
        verdicts=part(lambda state: list(_verdicts(state))),
        plot=part(lambda state: _plot(log, state, story)),
        corrected=part(lambda _: _Corrected.of(revisions(log, story.corrections))) if consistent else None,
        percents=lambda parts, rounded=False: _percents(tuple(parts or ()), rounded),
        probability=" or ".join(KINDS[kind] for kind in story.kinds) or "Probability",
        odd_z=ODD_Z,
        plotted_points=PLOTTED_POINTS,
        most_decisions=MOST_DECISIONS,
        most_findings=MOST_FINDINGS,
    )


class _Corrected(NamedTuple):
    """Sums up the revisions. `largest_shift` is the most that any arm's weight would have moved, as a share of 1."""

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
    timeline = Sample(state, PLOTTED_POINTS).timeline(log.records())
    marks = [(place, f"A{number}") for number, place in enumerate(story.amended_at, 1)]
    return weights_plot(timeline, marks) if timeline.drawn else Markup()


def _verdicts(state: TrialState) -> Iterator[VerdictRow]:
    for verdict in state.looks.verdicts:
        design = verdict.design
        tested = shares(design.arms, verdict.probabilities)
        probabilities = {arm: tested[arm] for arm in arm_names(design, verdict.arms)}
        yield VerdictRow(verdict, state.timeline.at(verdict.seq), describe_rule(design, verdict.rule), probabilities)


@lru_cache(256)
def _percents(parts: tuple[int, ...], rounded: bool) -> str:
    """Formats parts per billion as percentages of one width, so that they stand in columns.

    Weights are exact. Probabilities are `rounded`, so they are never shown as 0 or 100.
    """
    shown = logged_probability if rounded else percent
    figures = (shown(part / PPB, 1).removesuffix("%") if 0 <= part <= PPB else "?" for part in parts)
    return " ".join(figure.rjust(5, "\N{FIGURE SPACE}") for figure in figures)
