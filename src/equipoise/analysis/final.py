"""The whole analysis of a trial that has finished recruiting."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import combinations

import numpy as np

from equipoise.analysis.aipw import LEVEL, Sample, estimate
from equipoise.analysis.history import History, scores_of
from equipoise.analysis.posteriors import Posteriors
from equipoise.analysis.randomization import randomization_test
from equipoise.analysis.repeated import chances_to_stop, level_at_each
from equipoise.analysis.results import Analysis, ArmAnalysis, Contrast, Estimate
from equipoise.analysis.sample import sample_of
from equipoise.audit.log import Log
from equipoise.design import Design, Target
from equipoise.errors import Conflict, Refused
from equipoise.simulation.batches import checked_seed
from equipoise.simulation.simulating import versions
from equipoise.trial.state.arms import ArmSet, every_arm
from equipoise.trial.views.status import verdicts

DEFAULT_REPS = 2000


def analyze(
    log: Log,
    target: str | None = None,
    reps: int = DEFAULT_REPS,
    seed: int | None = None,
    *,
    now: datetime | None = None,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Analysis:
    """`target` is an outcome or "utility", by default the allocation's. `progress` gets (re-runs done, in all).

    Outcomes count if their follow-up had passed at closing, or else `now`, by default the log's last event.
    """
    seed = checked_seed(reps, seed)
    history = History(log)
    state, design = history.state, history.state.design
    if state.phase in ("recruiting", "paused"):
        raise Conflict(
            f"The trial is {state.phase}, and a final analysis needs recruitment to have ended. "
            "`equipoise status` shows the posteriors so far."
        )
    chosen = _target(design, target)
    now = state.closed_at or now or state.last_event_at
    outcomes = history.outcomes(chosen, now)
    drawn = np.array([each is not None for each in history.draws], bool)
    sample, posteriors = sample_of(history, chosen, outcomes, now), Posteriors(state, chosen, now)
    cut_short = _cut_short(history)
    stricter = level_at_each(chances_to_stop(design), LEVEL) if cut_short else LEVEL

    def weighted(arm: int, versus: int | None = None) -> Estimate:
        early = any(cut_short >> each & 1 for each in (arm, versus) if each is not None)
        return estimate(sample, chosen.span, arm, versus, stricter if early else LEVEL)

    arms = {
        name: ArmAnalysis(
            bool(state.looks.open >> arm & 1),
            bool(state.looks.arms.won >> arm & 1),
            posteriors.summaries[arm],
            prob_best,
            weighted(arm),
        )
        for arm, (name, prob_best) in enumerate(zip(design.arms, posteriors.prob_best(), strict=True))
    }
    contrasts = [
        Contrast(design.arms[a], design.arms[b], posteriors.prob_better(a, b), weighted(a, b))
        for a, b in _pairs(design)
    ]
    scores = np.where(drawn, scores_of(chosen, outcomes), np.nan)
    counted_drawn = sum(each.counts and each.source == "drawn" for each in history.participants)
    return Analysis(
        design.id,
        design.title,
        history.head.seq,
        history.head.hash,
        state.phase,
        not state.closed,
        state.enrolled,
        counted_drawn,
        chosen.name,
        "higher" if chosen.higher else "lower",
        arms,
        contrasts,
        randomization_test(history, scores, int(reps), seed, workers, progress),
        verdicts(state),
        list(_notes(history, sample, state.enrolled - counted_drawn, external=posteriors.external)),
        versions(),
    )


def _target(design: Design, name: str | None) -> Target:
    if name is not None and name not in design.targets:
        raise Refused(f"There is no outcome {name!r:.70} to analyse. Choose from {', '.join(design.targets)}.")
    return design.target if name is None else design.targets[name]


def _pairs(design: Design) -> list[tuple[int, int]]:
    """Each arm against the control, or with no control each against those before it."""
    arms, control = range(len(design.arms)), design.control_index
    if control is None:
        return [(later, earlier) for earlier, later in combinations(arms, 2)]
    return [(arm, control) for arm in arms if arm != control]


def _cut_short(history: History) -> ArmSet:
    """The arms whose recruitment a verdict ended early."""
    state, arms = history.state, 0
    for ruling in state.looks.verdicts:
        if ruling.seq in history.recruiting_looks and ruling.fate in ("binding", "accepted"):
            arms |= ruling.arms if ruling.rule.then == "drop" else every_arm(state.design)
    stopped = arms and state.looks.concluded and state.enrolled < state.design.max_participants
    return every_arm(state.design) if stopped else arms


def _notes(history: History, sample: Sample, undrawn: int, *, external: bool) -> Iterator[str]:
    state = history.state
    if not state.closed:
        yield "The trial is in follow-up, so every figure is provisional."
    for halt in state.halts.values():
        yield f"The trial is halted, so its data are in doubt. {halt.reason}"
    if external:
        yield "The posterior is the latest upload of draws, which may not cover the latest outcomes."
    if undrawn:
        yield (
            f"Imported and manual assignments ({undrawn:,}) have no logged probability. They count in the "
            "posteriors, and not in the AIPW estimates or the test's statistic."
        )
    if missing := int(np.isnan(sample.scores).sum()):
        yield (
            f"Drawn participants without an outcome ({missing:,}) are taken to be like the others on their arm. "
            "The AIPW estimates are biased if they are not."
        )
    if any(each.eligible for each in history.participants):
        yield "Eligibility was restricted for some, so each AIPW estimate is about those who could have had its arms."
    if _cut_short(history):
        yield (
            "A verdict dropped an arm or ended recruitment early. The AIPW intervals that it touched are widened to "
            "allow for that, but their estimates tend to overstate the difference that led to it."
        )
