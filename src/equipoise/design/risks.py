"""Choices that are allowed, but that a statistician should make on purpose."""

from collections.abc import Iterator

from equipoise.design.files import key_of
from equipoise.design.model import Design


def cautions(design: Design) -> list[str]:
    """Each is "key: what could go wrong"."""
    adaptive = _adaptive(design) if design.allocation.adaptive else ()
    return [*adaptive, *_predictable(design), *_stopping(design), *_outcomes(design), *_priors(design)]


def _adaptive(design: Design) -> Iterator[str]:
    rule, arms = design.allocation, len(design.arms)
    if not rule.burn_in and not rule.posterior:
        yield "allocation.burn_in: with no burn-in, the first few outcomes can swing the allocation by chance"
    elif (rule.burn_in or 0) >= design.max_participants:
        yield "allocation.burn_in: covers the whole trial, so the allocation never adapts"
    if (rule.update_every or 0) >= design.max_participants:
        yield "allocation.update_every: is so large that the first look is the only one"

    fixed_control = rule.control_share not in (None, "match")
    free = [arm for arm in range(arms) if not (fixed_control and arm == design.control_index)]
    floored = rule.clip_probability and rule.clip_probability[0] > 0
    if not floored and not all(design.min_shares[arm] for arm in free):
        yield "allocation.min_share: with no minimum, an arm that starts badly by chance may never recover"
    pinned = not fixed_control and min(1 - sum(design.min_shares), sum(design.max_shares) - 1) < 1e-9
    if pinned or len(free) == 1 or rule.power == 0:
        yield "allocation: the limits, power or control share leave the weights no room to adapt"
    if isinstance(rule.control_share, float) and rule.control_share > design.max_shares[design.control_index or 0]:
        yield "allocation.control_share: is fixed, so max_share does not hold the control"
    if design.control and not rule.control_share and arms > 2:
        yield "allocation.control_share: without one, the control's share can shrink and cost the trial power"
    if rule.control_share == "match" and arms == 2:
        yield 'allocation.control_share: with two arms, "match" gives them equal scores whatever the outcomes'
    for subset in design.eligibility:
        if not fixed_control and sum(design.max_shares[design.arms.index(arm)] for arm in subset) < 1 - 1e-9:
            yield f"allocation.max_share: is relaxed for a participant restricted to {', '.join(subset)}"
    if design.masking == "open":
        yield "masking: in an open trial, sites can guess from recent assignments which arm is ahead"


def _predictable(design: Design) -> Iterator[str]:
    rule = design.allocation
    in_blocks = rule.rule == "blocks" or rule.burn_in or rule.posterior
    if not in_blocks and rule.block_sizes:
        yield "allocation.block_sizes: has no effect with no burn-in"
    if not in_blocks and rule.stratify_by_site and rule.rule != "minimization":
        yield "allocation.stratify_by_site: has no effect with no burn-in"
    if design.masking == "open" and in_blocks and len(set(design.block_sizes)) == 1:
        yield "allocation.block_sizes: with one size in an open trial, sites can foresee how a block ends"
    if design.masking == "open" and (rule.p or 0) > 0.9:
        yield "allocation.p: above 0.9 in an open trial, sites can often foresee the next arm"
    if rule.rule == "minimization" and not design.strata and not rule.stratify_by_site:
        yield "strata: with no factor, minimization balances only the size of the arms"
    if rule.rule == "fixed" and design.strata:
        yield 'strata: are recorded, but rule = "fixed" does not balance them'


def _stopping(design: Design) -> Iterator[str]:
    allocation = design.allocation
    for index, rule in enumerate(design.stopping):
        key = key_of("stopping", index)
        if "interim" in rule.at and not (rule.looks or allocation.burn_in or allocation.min_observed):
            yield f"{key}: runs from the first participant, so the prior can decide it; set min_observed"
        if rule.when == "best" and rule.then == "drop" and rule.bound() > 1 / len(design.arms):
            yield f"{key}.below: is more than an equal chance of being best, so every arm could be dropped"
        if rule.wins and rule.when != "best" and (rule.margin or 0) <= 0 and rule.bound() < 0.5:
            yield f"{key}.above: lets an arm win that is more likely to be no better; it is not a p-value"
        if rule.then == "drop" and rule.when == "equivalent" and rule.below is not None:
            yield f"{key}.below: drops an arm that differs from the control, even one that is far better"
        elif rule.then == "drop" and not rule.criterion.ranks_arms and rule.below is not None and rule.bound() > 0.5:
            yield f"{key}.below: drops an arm that is more likely than not to be good enough"
    if any(rule.wins for rule in design.stopping):
        yield "stopping: the chance of a false win is not fixed by these bounds; find it by simulation"


def _priors(design: Design) -> Iterator[str]:
    for name, target in design.targets.items():
        weight = max(map(sum, target.priors), default=0) if target.model == "dirichlet" else 0
        if weight > max(4, 0.05 * design.max_participants / len(design.arms)):
            key = "utility" if name == "utility" else key_of("outcomes", name)
            yield (
                f"{key}.prior: weighs as much as {weight:g} participants on each arm, which pulls a smaller arm "
                "further than a larger one; { total = 1 } spreads the weight of one participant over all the levels"
            )


def _outcomes(design: Design) -> Iterator[str]:
    for name, outcome in design.outcomes.items():
        key = key_of("outcomes", name)
        if (
            outcome.type == "ordinal"
            and outcome.scores
            and sorted(outcome.scores) not in (outcome.scores, outcome.scores[::-1])
        ):
            yield f"{key}.scores: neither rise nor fall along the levels; check their order"
        if outcome.type == "continuous":
            low, high = outcome.range
            if not all(low <= prior.mean <= high for prior in (outcome.prior, *outcome.arm_priors.values()) if prior):
                yield f"{key}.prior: its mean is outside the outcome's range"
