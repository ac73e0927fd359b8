"""Each arm against the control, as the posterior sees it: differences and ratios, overall and in each subgroup."""

from itertools import combinations

from msgspec import Struct

from equipoise.allocation.evidence import Evidence
from equipoise.design import Target
from equipoise.models.contrasts import Measure as Measure
from equipoise.models.contrasts import measures
from equipoise.models.seam import Margin, Scope
from equipoise.models.tallies import concurrent_groups
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.summary import numbers


class Contrast(Struct, frozen=True, kw_only=True):
    """`arm` minus, or over, `versus`, whichever direction is better. A `subgroup` of None stands for everyone.

    `outcomes` counts those of the two arms that it uses. `concurrent_only` says that others were left out, because
    those participants could not have had both arms. There are no `measures` while there is nothing to compare.
    """

    arm: str
    versus: str
    subgroup: str | None
    outcomes: int
    concurrent_only: bool
    prob_better: float | None
    measures: list[Measure]


def contrasts(state: TrialState, evidence: Evidence, target: Target | None = None) -> list[Contrast]:
    """The contrasts on `target`, which is by default the allocation's. Closed arms are compared too."""
    target = target or state.design.target
    subgroups = [None, *range(len(state.design.subgroups))] if target.has_subgroups else [None]
    return [_contrast(state, evidence, target, *pair, each) for each in subgroups for pair in compared_pairs(state)]


def compared_pairs(state: TrialState) -> list[tuple[int, int]]:
    """Each arm against each arm that has been the control. With no control, each arm against those before it."""
    design, arms = state.design, range(len(state.design.arms))
    if design.control_index is None:
        return [(later, earlier) for earlier, later in combinations(arms, 2)]
    promoted = [max(each.arms) for each in state.looks.verdicts if each.took_effect and each.rule.then == "promote"]
    controls = [design.control_index, *promoted]
    return [(arm, versus) for place, versus in enumerate(controls) for arm in arms if arm not in controls[: place + 1]]


def _contrast(
    state: TrialState, evidence: Evidence, target: Target, arm: int, versus: int, subgroup: int | None
) -> Contrast:
    design, posterior, both = state.design, evidence.posterior(target), ArmSet([arm, versus])
    pools = any(rule.controls == "all" and design.target_of(rule) is target for rule in design.stopping)
    built_in = evidence.models[target.name].follows_outcomes
    pair = to_mask(design, [both]) if built_in and not pools else None
    groups = None if pair is None else concurrent_groups(evidence.data.groups, pair)
    used, counted = (int(evidence.observed(target, subgroup, each)[0, [arm, versus]].sum()) for each in (groups, None))
    # An upload need not have a column for a closed arm.
    comparable = (groups is None or groups.any()) if built_in else both <= state.looks.open
    prob_better, found = None, []
    if posterior and comparable:
        scope = Scope(subgroup, concurrent=pair is not None)
        only_arm = to_mask(design, [ArmSet([arm])])
        prob_better = numbers(posterior.beats_control(versus, Margin(0.0), only_arm, scope))[arm]
        found = measures(posterior, target, arm, versus, subgroup, pair)
    return Contrast(
        arm=design.arms[arm],
        versus=design.arms[versus],
        subgroup=None if subgroup is None else design.subgroups[subgroup],
        outcomes=used,
        concurrent_only=used < counted,
        prob_better=prob_better,
        measures=found,
    )
