"""Everything that a re-run takes from the real trial.

Under the null, the arms make no difference. So the same people would have come under any assignments, with the same
reports and corrections at the same times, and the looks would have fallen at the same points.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from equipoise.allocation.schedule import NOT_DUE
from equipoise.analysis.committee import CommitteeResponses, committee_responses
from equipoise.analysis.data import numbered
from equipoise.analysis.history import MICROSECOND, Amendment, Covariates, History, InterimLook, Step, microseconds
from equipoise.arrays import Floats, Integers, Mask
from equipoise.design import Design, StoppingRule, Target, changes_science
from equipoise.simulation.cohort import Cohort
from equipoise.trial.state.arms import ArmSet, arm_names
from equipoise.trial.state.balance import same_balance
from equipoise.trial.state.roster import first_randomized_at
from equipoise.trial.state.tallies import DAY


class OutcomeChanges(NamedTuple):
    """The outcomes that changed since the look before, as `Trials.record` takes them."""

    places: Integers
    values: Floats
    days: Floats | None
    followed: Mask


@dataclass(frozen=True)
class DesignChange:
    """What an amendment did. Its `design` lists every arm and every stopping rule that the trial ever had."""

    design: Design
    opened: list[str]
    closed: list[str]
    same_balance: bool


@dataclass(frozen=True)
class Script:
    """The real trial's course, which each re-run follows.

    The first of the `steps` brings in the first design. `design_changes` and `outcome_changes` are keyed by the seq of
    their step. `cohort` has no tickets yet, and has the covariates as they were first given. `given` lists the place
    and the arm of each assignment that was not drawn.
    """

    size: int
    cohort: Cohort
    given: list[tuple[int, int]]
    steps: list[Step]
    design_changes: Mapping[int, DesignChange]
    outcome_changes: Mapping[int, Mapping[str, OutcomeChanges]]
    covariates: list[Covariates]
    committee: CommitteeResponses

    @property
    def design(self) -> Design:
        return self.design_changes[self.steps[0].seq].design

    @property
    def looks(self) -> list[InterimLook]:
        return [step for step in self.steps if isinstance(step, InterimLook)]


def changed_question(history: History) -> int | None:
    """The seq of the last amendment that changed an outcome, a prior or the target after someone had been drawn."""
    first_draw = next(place for place, each in enumerate(history.draws) if each)
    pairs = list(pairwise(history.amendments))[::-1]
    changed = (new for old, new in pairs if new.assigned > first_draw and not _same_question(old.design, new.design))
    return next((each.seq for each in changed), None)


def script_of(history: History) -> Script:
    """The engine needs one design throughout, so the script's lists every arm, rule and subset of the whole trial.

    A look's bounds are NOT_DUE for the rules that were not in force. Looks from before an amendment that changed the
    question are left out.
    """
    size, last = len(history.participants), history.amendments[-1].design
    usable = {each.seq: each.design for each in history.amendments if _same_question(each.design, last)}
    rule_lists: list[list[StoppingRule]] = []
    rule_lists += (design.stopping for design in usable.values() if design.stopping not in rule_lists)
    rules = [rule for each in rule_lists for rule in each]
    subsets = list(dict.fromkeys(each.eligible for each in history.participants if each.eligible))
    common = last.model_copy(update={"stopping": rules, "eligibility": [arm_names(last, each) for each in subsets]})

    steps: list[Step] = []
    design_changes, first_rule, in_force = {}, {}, history.amendments[0]
    for step in history.steps:
        if step.assigned >= size:
            break
        if isinstance(step, Amendment):
            old, new, in_force = in_force.design, step.design, step
            design_changes[step.seq] = DesignChange(
                design=_with_allocation(common, usable.get(step.seq, last)),
                opened=new.arms[len(old.arms) :],
                closed=arm_names(new, step.closed),
                same_balance=same_balance(old, new),
            )
        elif isinstance(step, InterimLook):
            if in_force.seq not in usable:
                continue
            first = first_rule[step.seq] = sum(map(len, rule_lists[: rule_lists.index(in_force.design.stopping)]))
            bounds = np.full(len(rules), NOT_DUE)
            bounds[first : first + len(step.bounds)] = step.bounds
            step = replace(step, bounds=bounds)
        steps.append(step)

    looks = [step for step in steps if isinstance(step, InterimLook)]
    watched = {last.target_of(rule).name for rule in rules} | {last.target.name}
    outcome_changes = {name: list(_outcome_changes(history, last.targets[name], looks)) for name in watched if looks}
    return Script(
        size=size,
        cohort=_cohort(history, last, subsets),
        given=[(place, each.arm) for place, each in enumerate(history.participants) if not history.draws[place]],
        steps=steps,
        design_changes=design_changes,
        outcome_changes={
            look.seq: {name: each[index] for name, each in outcome_changes.items()} for index, look in enumerate(looks)
        },
        covariates=history.covariates,
        committee=committee_responses(history, rules, first_rule),
    )


def _same_question(old: Design, new: Design) -> bool:
    """Whether the outcomes, priors and target are the same, apart from the prior of an arm that was added."""
    if old.target.name != new.target.name:
        return False
    with_old_rules = new.model_copy(update={"allocation": old.allocation, "stopping": old.stopping})
    return all(".arm_effects" in change for change in changes_science(old, with_old_rules))


def _with_allocation(common: Design, own: Design) -> Design:
    """Returns `common` with the allocation of `own`, extended to any arms that were added after `own`."""
    later = len(common.arms) - len(own.arms)
    ratio = [*own.ratio, *[1] * later]
    by_arm: dict[str, object] = {
        "ratio": ratio,
        "block_sizes": [size // sum(own.ratio) * sum(ratio) for size in own.block_sizes],
        "min_share": [*own.min_shares, *[0.0] * later],
        "max_share": [*own.max_shares, *[1.0] * later],
        "max_per_arm": [*own.max_per_arm, *[own.max_participants] * later] if own.allocation.max_per_arm else None,
    }
    allocation = own.allocation.model_copy(update=by_arm)
    return common.model_copy(update={"allocation": allocation, "max_participants": own.max_participants})


def _cohort(history: History, design: Design, subsets: list[ArmSet]) -> Cohort:
    everyone, none = history.participants, np.zeros((0, 0), np.int32)
    first = first_randomized_at(everyone)
    start = next(place for place, each in enumerate(everyone) if each.since == first)
    groups = [[subsets.index(each.eligible) + 1 if each.eligible else 0] for each in everyone] if subsets else None
    return Cohort(
        tickets=none,
        size_tickets=none,
        days=np.maximum((history.since - history.since[start]) / (DAY // MICROSECOND), 0.0)[:, None],
        levels=tuple(
            np.array([levels.index(each.strata[factor]) for each in everyone])[:, None]
            for factor, levels in design.strata.items()
        ),
        groups=None if groups is None else np.array(groups),
        sites=numbered(each.site for each in everyone)[:, None],
        covariates={
            name: np.array([each.first_covariates.get(name, covariate.centre) for each in everyone], float)[:, None]
            for name, covariate in design.covariates.items()
        },
    )


def _outcome_changes(history: History, target: Target, looks: list[InterimLook]) -> Iterator[OutcomeChanges]:
    """For each look, the outcomes of one target that began or ceased to count since the look before."""
    times = microseconds([look.data_at for look in looks])
    counted = history.counted(target, [look.data_seq for look in looks], times)
    moments = np.concatenate([counted.last, counted.first])
    order = np.argsort(moments, kind="stable")
    starts, count = np.searchsorted(moments[order], np.arange(len(looks) + 1)), len(counted.places)
    (values, days), reported = np.full((2, len(history.since)), np.nan), np.zeros(len(history.since), bool)
    for index, look in enumerate(looks):
        changes = order[starts[index] : starts[index + 1]]
        gone, new = counted.places[changes[changes < count]], changes[changes >= count] - count
        come = counted.places[new]
        values[gone], reported[gone] = np.nan, False
        values[come], days[come], reported[come] = counted.values[new], counted.days[new], True
        if outcome := target.time_to_event:  # everyone's time at risk grows from look to look
            places = np.arange(look.assigned)
            elapsed, known = (times[index] - history.since[places]) / (DAY // MICROSECOND), ~np.isnan(values[places])
            happened, at_risk = outcome.known_after(values[places] == 1, np.nan_to_num(days[places]), elapsed)
            followed = reported[places] & (happened | ~known | (at_risk >= outcome.follow_up_days))
            yield OutcomeChanges(
                places, np.where(known & (outcome.assessed(elapsed) > 0), happened, np.nan), at_risk, followed
            )
        else:
            places = np.union1d(gone, come)
            yield OutcomeChanges(places, values[places], None, reported[places])
