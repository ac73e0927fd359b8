"""The randomization test of a real trial: its script, whether that can be trusted, and the p-value."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from equipoise.allocation.draw import ticket
from equipoise.allocation.ppb import Floats, Integers
from equipoise.allocation.schedule import NOT_DUE
from equipoise.analysis.history import History, InterimLook
from equipoise.analysis.ranking import count_as_extreme, rank
from equipoise.analysis.rerun import Rerun, Script
from equipoise.analysis.results import RandomizationTest
from equipoise.design import Design
from equipoise.trial.state.arms import arm_set


def randomization_test(
    history: History,
    scores: Floats,
    reps: int,
    seed: int,
    workers: int | None,
    progress: Callable[[int, int], None] | None,
) -> RandomizationTest:
    """`scores`[place] is NaN for whoever is left out of the statistic.

    The p-value is (1 + re-runs as extreme) / (1 + re-runs), which holds its level for any number of them.
    It is given only if the script, run with the trial's own tickets, makes the trial's own assignments.
    """
    if why_not := _obstacle(history, scores):
        return RandomizationTest(reps, seed, why_not=why_not)
    looks = _looks_in_recruitment(history)
    set_aside = _rules_set_aside(history, looks)
    script = _script(history, looks, set_aside)
    real = Rerun(script, *(_tickets(history, label) for label in (b"draw", b"block")))
    size = int(real.enrolled[0])
    differing = np.flatnonzero(real.arms[:size, 0] != [each.arm for each in history.participants[:size]])
    if len(differing):
        why_not = (
            "Run again with the trial's own tickets, the rule first makes another assignment at event "
            f"{history.participants[differing[0]].seq:,}, so re-runs would not describe this trial. That happens "
            "when participants are randomized between a verdict to drop an arm and its acceptance."
        )
        return RandomizationTest(reps, seed, why_not=why_not)

    observed = rank(real, scores, len(looks))
    as_extreme = count_as_extreme(script, scores, observed, reps, seed, workers, progress)
    p_value = (1 + as_extreme) / (1 + reps)
    stopped_at = looks[real.last_look[0]].seq if real.ended[0] else None
    return RandomizationTest(
        reps,
        seed,
        p_value,
        math.sqrt(p_value * (1 - p_value) / reps),
        as_extreme,
        float(observed.statistic[0]),
        int((~np.isnan(scores[:size])).sum()),
        stopped_at,
        list(_assumptions(history, set_aside, stopped_at, script.size - size)),
    )


def _obstacle(history: History, scores: Floats) -> str | None:
    if np.isnan(scores).all():
        return "No participant whose arm was drawn has an outcome that counts."
    if history.design.allocation.posterior:
        return "The allocation followed a posterior that was fitted elsewhere, which cannot be refitted in each re-run."
    if history.changed_at:
        return (
            f"The amendment at event {history.changed_at:,} changed the arms or the rules during recruitment. "
            "Whether it would have been made under other assignments cannot be re-run."
        )
    return None


def _looks_in_recruitment(history: History) -> list[InterimLook]:
    """Looks in follow-up can change no assignment, unless recruitment was resumed."""
    size = len(history.participants)
    return [look for look in history.looks if look.seq in history.recruiting_looks or look.assigned < size]


def _rules_set_aside(history: History, looks: list[InterimLook]) -> list[int]:
    """The rules to drop or stop that were never followed. A win ends the test's trial whatever became of it."""
    seqs = {look.seq for look in looks}
    rulings = [ruling for ruling in history.state.looks.verdicts if ruling.seq in seqs]
    followed = {ruling.rule_number for ruling in rulings if ruling.fate in ("binding", "accepted")}
    ignored = {
        ruling.rule_number
        for ruling in rulings
        if ruling.rule.then == "drop" or (ruling.rule.then == "stop" and ruling.fate == "overruled")
    }
    return sorted(ignored - followed)


def _script(history: History, looks: list[InterimLook], set_aside: list[int]) -> Script:
    design, participants = history.design, history.participants
    bounds = np.array([look.bounds for look in looks], np.int64).reshape(len(looks), len(design.stopping))
    bounds[:, [number - 1 for number in set_aside]] = NOT_DUE
    levels = [_numbered(each.strata[factor] for each in participants) for factor in design.strata]
    if design.allocation.stratify_by_site:
        levels.append(_numbered(each.site for each in participants))
    groups = np.array([[group] for group in _groups(design, (each.eligible for each in participants))])
    seqs, times = [look.seq for look in looks], [look.at for look in looks]
    return Script(
        _with_longer_burn_in(design, history.duplicates),
        len(participants),
        np.array([look.assigned for look in looks], np.int64),
        np.array([look.enrolled for look in looks], np.int64),
        bounds,
        {name: history.counted(target, seqs, times) for name, target in design.targets.items()},
        {place: each.arm for place, each in enumerate(participants) if not history.draws[place]},
        history.duplicates,
        tuple(levels),
        groups if groups.any() else None,
    )


def _with_longer_burn_in(design: Design, duplicates: list[tuple[int, int]]) -> Design:
    """Each duplicate that is found during the burn-in makes room for one more participant in it."""
    burn_in = design.allocation.burn_in or 0
    for assigned, _ in duplicates:
        burn_in += assigned <= burn_in
    return design.model_copy(update={"allocation": design.allocation.model_copy(update={"burn_in": burn_in})})


def _numbered(levels: Iterable[Hashable]) -> Integers:
    numbers: dict[Hashable, int] = {}
    return np.array([[numbers.setdefault(level, len(numbers))] for level in levels])


def _groups(design: Design, eligible: Iterable[int | None]) -> list[int]:
    listed: dict[int | None, int] = {arm_set(design, arms): i for i, arms in enumerate(design.eligibility, 1)}
    return [listed.get(arms, 0) for arms in eligible]


def _tickets(history: History, label: bytes) -> Integers:
    return np.array([[ticket(bytes.fromhex(each.draw.link), label) if each else 0] for each in history.draws])


def _assumptions(history: History, set_aside: list[int], stopped_at: int | None, later: int) -> Iterator[str]:
    design, state = history.design, history.state
    if stopped_at:
        yield (
            f"The verdict at event {stopped_at:,} ends the trial early. Re-runs that end sooner with a clear "
            "difference count as more extreme, and an early end without one ranks below every trial that goes on."
        )
        if later:
            yield f"Participants assigned after that verdict ({later:,}) are left out of the test."
    elif state.enrolled != design.max_participants:
        yield (
            f"Recruitment ended at {state.enrolled:,} participants, where {design.max_participants:,} were planned. "
            "The test assumes that this did not depend on how the arms compared."
        )
    if design.stopping and not design.allocation.binding:
        but = f", except those of stopping rule {' and '.join(map(str, set_aside))}, which it never followed"
        but = but if set_aside else ""
        yield f"Verdicts were not binding. Re-runs assume that the committee accepts each at once{but}."
    if any(look.unscheduled for look in _looks_in_recruitment(history)):
        yield "Unscheduled looks are taken at the same point in every re-run, as if the results had not prompted them."
    if any(each.eligible for each in history.participants) and any(r.then == "drop" for r in design.stopping):
        yield "Where a re-run's drops leave a participant under two eligible arms, it offers them every open arm."
