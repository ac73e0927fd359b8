"""The whole analysis of a trial that has finished recruiting."""

from collections.abc import Callable, Iterator
from datetime import datetime

import numpy as np

from equipoise.analysis.comparing import Comparer
from equipoise.analysis.data import final_data
from equipoise.analysis.flow import participant_flow
from equipoise.analysis.history import History
from equipoise.analysis.randomization import randomization_test
from equipoise.analysis.results import Analysis, SubgroupAnalysis
from equipoise.audit.log import Log
from equipoise.design import Design, Target, describe
from equipoise.errors import Conflict, Refused
from equipoise.simulation.batches import checked_seed
from equipoise.simulation.running import versions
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
    """Analyses `target`, which is an outcome or "utility", and by default the allocation's target.

    An outcome counts if its follow-up had passed when the trial was closed. In a trial that is not closed, it must have
    passed by `now`, which is by default the time of the last event. `progress` is called with the number of re-runs
    that are done and the number in all.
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
    now = state.looks.final_at or state.closed_at or now or state.last_event_at
    data = final_data(history, chosen, now)
    test, p_values = randomization_test(history, data, int(reps), seed, workers, progress)
    comparer = Comparer(history, data, now, p_values)
    overall = comparer.analyse(None)
    levels = design.subgroups if chosen.has_subgroups else ()
    return Analysis(
        trial=design.id,
        title=design.title,
        events=history.head.seq,
        head=history.head.hash,
        phase=state.phase,
        provisional=not state.closed,
        participants=state.enrolled,
        drawn=sum(each.counts and each.source == "drawn" for each in history.participants),
        adapted=history.adapted,
        target=chosen.name,
        parameter=chosen.parameter_in_words,
        better="higher" if chosen.higher else "lower",
        flow=participant_flow(history, data),
        arms=overall.arms,
        contrasts=overall.contrasts,
        subgroup_factor=design.subgroup_factor if levels else None,
        subgroups={level: comparer.analyse(place) for place, level in enumerate(levels) if level},
        randomization_test=test,
        verdicts=verdicts(state),
        notes=list(_notes(comparer, overall)),
        design_in_words=dict(describe(design)),
        versions=versions(),
    )


def _target(design: Design, name: str | None) -> Target:
    if name is not None and name not in design.targets:
        raise Refused(f"There is no outcome {name!r:.70} to analyse. Choose from {', '.join(design.targets)}.")
    return design.target if name is None else design.targets[name]


def _notes(comparer: Comparer, overall: SubgroupAnalysis) -> Iterator[str]:
    history, data, state = comparer.history, comparer.data, comparer.state
    if not state.closed:
        yield "The trial is in follow-up, so every figure is provisional."
    for halt in state.halts.values():
        yield f"The trial is halted, so its data are in doubt. {halt.explanation}"
    if comparer.uploaded:
        yield "The posterior is the latest upload of draws, which may not cover the latest outcomes."
    if undrawn := sum(each.counts and each.source != "drawn" for each in history.participants):
        standard = (
            "" if history.adapted else " The standard estimates include them, and assume that they did not adapt."
        )
        yield (
            f"Imported and manual assignments ({undrawn:,}) have no logged probability. They count in the "
            f"posteriors, and not in the AIPW estimates or the randomization test's statistic.{standard}"
        )
    if missing := int(np.isnan(data.scores[data.due]).sum()):
        yield (
            f"Participants without an outcome ({missing:,}) are taken to be like the others on their arm. "
            "The estimates are biased if they are not."
        )
    if not comparer.evidence.data.groups.all() and not comparer.uploaded:
        yield (
            "Not everyone could have had every arm. The contrasts allow for that. Each arm's own estimate covers "
            "all of its participants, so those of two arms may not be comparable."
        )
        if all(arm.prob_best is None for arm in overall.arms.values()):
            yield "Nobody could have had every arm, so there is no probability of being the best of all."
        elif not data.target.adjusts_for_time:
            yield "The probability of being the best of some arms uses only those who could have had each of them."
    if data.target.has_subgroups:
        yield (
            "The overall posteriors describe the effect that the subgroups' effects vary around. They are less certain "
            "than an average over the participants would be, and can be less certain than any one subgroup's."
        )
    if comparer.cut_short(None):
        yield (
            "A verdict closed an arm or ended recruitment early. The confidence intervals that it touched are widened "
            "to allow for that, but their estimates tend to overstate the difference that led to it."
        )
