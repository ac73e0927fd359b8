"""The randomization test of a real trial: whether it can be run, its p-values, and what they assume."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from equipoise.allocation.draw import pick, ticket
from equipoise.allocation.schedule import NOT_DUE
from equipoise.analysis.data import FinalData
from equipoise.analysis.history import Drawn, History
from equipoise.analysis.ranking import Comparisons, Extremes, count_as_extreme, statistics
from equipoise.analysis.rerun import Assignments, arms_in_play, rerun
from equipoise.analysis.results import PValues, RandomizationTest
from equipoise.analysis.script import Script, changed_question, script_of
from equipoise.analysis.standard import adjusted, crossed
from equipoise.analysis.survival import log_rank_scores
from equipoise.arrays import Floats, Integers
from equipoise.design import Design, describe_rule
from equipoise.design.phrases import listed
from equipoise.simulation.approximations import CLOSE, CLOSE_WEIGHT
from equipoise.trial.state.arms import every_arm, to_mask
from equipoise.trial.views.contrasts import compared_pairs

PValuesOf = Mapping[tuple[int, int, int | None], PValues]
"""The key is an arm, the arm that it is compared with, and the subgroup (None for everyone)."""


def randomization_test(
    history: History,
    data: FinalData,
    reps: int,
    seed: int,
    workers: int | None,
    progress: Callable[[int, int], None] | None,
) -> tuple[RandomizationTest, PValuesOf]:
    """Returns the overall test and the p-values of each contrast.

    A p-value is (1 + re-runs as extreme) / (1 + re-runs), which holds its level for any number of re-runs.
    """
    if why_not := _why_no_test(history, data):
        return RandomizationTest(reps, seed, why_not=why_not), {}
    script = script_of(history)
    if (place := _first_departure(history, script, data.arms)) is not None:
        why_not = (
            "Run again with the trial's own tickets, the rule first makes another assignment at event "
            f"{history.participants[place].seq:,}, so re-runs would not describe this trial. That can happen when "
            "a correction of the clock has voided a look."
        )
        return RandomizationTest(reps, seed, why_not=why_not), {}

    design, comparisons = script.design, _comparisons(history, data, script.design)
    observed = statistics(_as_logged(history, data, design), comparisons)
    extremes = count_as_extreme(script, comparisons, observed, reps, seed, workers, progress)
    could_stop = any(script.committee.usual[rule].accepted for rule in _rules_that_ran(script))
    doubled = design.control is not None and could_stop
    as_extreme = int(extremes.same_side if doubled else extremes.either_side)
    share = (1 + as_extreme) / (1 + reps)
    test = RandomizationTest(
        reps=reps,
        seed=seed,
        p_value=min(share * (1 + doubled), 1.0),
        monte_carlo_error=(1 + doubled) * math.sqrt(share * (1 - share) / reps),
        as_extreme=as_extreme,
        doubled=doubled,
        statistic=float(observed.chi_square[0]),
        outcomes=int((~np.isnan(comparisons.scores)).sum()),
        stopped_at=_stopped_at(history),
        assumptions=list(_assumptions(history, script)),
    )
    return test, _contrast_p_values(data, comparisons, extremes, reps, [*range(len(design.subgroups)), None])


def _contrast_p_values(
    data: FinalData, comparisons: Comparisons, extremes: Extremes, reps: int, subgroups: list[int | None]
) -> PValuesOf:
    """A contrast has p-values only if each arm has an outcome from someone who could have had either."""
    p_values = {}
    for index, (arm, versus) in enumerate(comparisons.pairs.tolist()):
        compared = data.available[:, [arm, versus]].all(-1) & ~np.isnan(comparisons.scores)
        for scope, subgroup in enumerate(subgroups):
            if np.isin([arm, versus], data.arms[compared & data.among(subgroup)]).all():
                counts = extremes.better[index, scope], extremes.worse[index, scope]
                better, worse = (float(1 + count) / (1 + reps) for count in counts)
                p_values[arm, versus, subgroup] = PValues(better, worse, "Randomization test")
    return p_values


def _why_no_test(history: History, data: FinalData) -> str | None:
    if np.isnan(data.scores[data.drawn]).all():
        return "No participant whose arm was drawn has an outcome that counts."
    if history.first_upload and history.first_upload.assigned < len(history.draws):
        return "The allocation followed a posterior that was fitted elsewhere, which cannot be refitted in each re-run."
    if (history.adapted or history.looks) and (seq := changed_question(history)):
        return (
            f"The amendment at event {seq:,} changed an outcome, a prior or the target during recruitment. "
            "Whether the trial's question would have been changed under other assignments cannot be re-run."
        )
    return None


def _first_departure(history: History, script: Script, arms: Integers) -> int | None:
    """Returns the first place at which a re-run with the trial's own tickets assigns another arm, if any.

    A regression's probabilities are sampled, so its tickets are checked against the logged weights instead.
    """
    tickets = _tickets(history.draws, b"draw")
    if _is_sampled(script):
        for place, each in enumerate(history.draws):
            if each and pick(np.array([each.weights]), tickets[place, None])[0, 0] != arms[place]:
                return place
        return None
    size_tickets = _tickets([each if each and each.method == "blocks" else None for each in history.draws], b"block")
    departures = np.flatnonzero(rerun(script, tickets, size_tickets, exact=True).arms[:, 0] != arms)
    return int(departures[0]) if len(departures) else None


def _tickets(draws: list[Drawn | None], label: bytes) -> Integers:
    """Returns tickets[place, 1], with 0 where there was no draw."""
    return np.array([ticket(bytes.fromhex(each.link), label) if each else 0 for each in draws])[:, None]


def _is_sampled(script: Script) -> bool:
    """Whether the looks fit a regression, whose probabilities come from posterior draws."""
    return any(script.design.targets[name].regression for each in script.outcome_changes.values() for name in each)


def _rules_that_ran(script: Script) -> list[int]:
    """The stopping rules that ran at some look during recruitment."""
    return sorted({rule for look in script.looks for rule in np.flatnonzero(look.bounds != NOT_DUE).tolist()})


def _as_logged(history: History, data: FinalData, design: Design) -> Assignments:
    """The real trial's assignments, in the form of a batch of one re-run."""
    in_play = []
    for place, status in history.statuses:
        own = arms_in_play(status.row)
        subgroups = np.minimum(np.arange(len(design.subgroups)), own.shape[1] - 1)
        in_play.append((place, np.pad(own[:, subgroups], [(0, 0), (0, 0), (0, len(design.arms) - own.shape[2])])))
    return Assignments(data.arms[:, None], in_play)


def _comparisons(history: History, data: FinalData, design: Design) -> Comparisons:
    every = every_arm(design)
    offered = to_mask(design, [each.eligible or every for each in history.participants])
    for amendment, following in pairwise(history.amendments):
        offered[: following.assigned, len(amendment.design.arms) :] = False
    pairs = [pair for pair in compared_pairs(history.state) if max(pair) < len(design.arms)]
    subgroups = data.subgroups if design.subgroup_factor else np.zeros_like(data.subgroups)
    return Comparisons(_scores(data), subgroups, offered, np.array(pairs), design.control_index)


def _scores(data: FinalData) -> Floats:
    """Each drawn participant's outcome, less what their period, strata and covariates predict.

    The prediction ignores the arms. The sign is turned if need be, so that a higher score is better.
    """
    used = data.drawn & ~np.isnan(data.scores)
    values, factors = data.scores[used], [each[used] for each in data.factors]
    if data.days is not None:
        values = -log_rank_scores(values, data.days[used], crossed(factors))
    residuals = adjusted(values[:, None], factors, data.covariates[used])[0][:, 0]
    residuals[np.abs(residuals) <= 1e-9 * np.ptp(values)] = 0
    scores = np.full(len(used), np.nan)
    scores[used] = residuals if data.target.higher else -residuals
    return scores


def _stopped_at(history: History) -> int | None:
    """The seq of the look whose verdict ended recruitment early, if one did."""
    state, recruiting = history.state, {look.seq for look in history.looks}
    followed = [each.seq for each in state.looks.verdicts if each.took_effect and not each.final]
    early = state.looks.concluded and state.enrolled < state.design.max_participants
    return followed[-1] if early and followed and followed[-1] in recruiting else None


def _assumptions(history: History, script: Script) -> Iterator[str]:
    design, state = script.design, history.state
    if stopped_at := _stopped_at(history):
        yield (
            f"The verdict at event {stopped_at:,} ended the trial early. Re-runs that end sooner with a clear "
            "difference count as more extreme."
        )
    elif state.enrolled != design.max_participants and not state.looks.full:
        first, last = design.max_participants, state.design.max_participants
        planned = f"{first:,} were planned" + (f", and {last:,} after an amendment" if last != first else "")
        yield (
            f"Recruitment ended at {state.enrolled:,} participants, where {planned}. "
            "The test assumes that this did not depend on how the arms compared."
        )
    for rule in _rules_that_ran(script) if script.committee.logged or not design.allocation.binding else ():
        accepted, delay, _ = script.committee.usual[rule]
        when = f"after {delay:,} more participant{'s' * (delay != 1)}" if delay else "at once"
        done = f"accepts it {when}" if accepted else "overrules it, since it never followed one"
        yield (
            f"Where a re-run has a new verdict that waits, the committee {done}. "
            f"The rule is: {describe_rule(design, design.stopping[rule])}"
        )
    if amended := [f"{each.seq:,}" for each in history.amendments if each.assigned]:
        yield (
            f"Each amendment (event {listed(amended)}) is made at the same point in every re-run, as if the results "
            "had not prompted it. Arms are compared only among participants who could have had both."
        )
    if any(look.unscheduled for look in script.looks):
        yield "Unscheduled looks are taken at the same point in every re-run, as if the results had not prompted them."
    if design.eligibility and _rules_that_ran(script):
        yield "Where a re-run's verdicts leave a participant under two eligible arms, it offers them every open arm."
    if any(each.ended for _, status in history.statuses for each in status.subgroups):
        yield "Recruitment ended sooner in some subgroups. Re-runs have nobody from those after that point."
    if _is_sampled(script):
        yield (
            "Re-runs fit the regression to a simulation's accuracy, 0.04 sqrt(p (1 - p)) + 0.001 for a probability p. "
            "The trial's own assignments were checked against its logged weights."
        )
    elif any(design.stopping[rule].horizon for rule in _rules_that_ran(script)):
        yield "Re-runs work out the predictive probability of a win to a simulation's accuracy."
    conjugate_dirichlet = design.target.model == "dirichlet" and not design.target.regression
    if history.adapted and conjugate_dirichlet and script.size >= 2 * CLOSE_WEIGHT:
        yield (
            f"Once every arm has {CLOSE_WEIGHT} outcomes, re-runs find the probabilities behind the weights to within "
            f"{CLOSE:g}. Their verdicts are exact."
        )
