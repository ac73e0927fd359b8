"""Cautions about choices that are allowed, but that a statistician should make on purpose."""

from collections.abc import Iterator

from equipoise.design.files import key_of
from equipoise.design.model import Design, StoppingRule
from equipoise.design.phrases import number
from equipoise.design.problems import target_key
from equipoise.design.words.outcomes import prior_weight

REGRESSION_ACCURACY = 0.0001
"""The accuracy of a regression's probabilities near 0 and 1."""


def cautions(design: Design) -> list[str]:
    """The design's cautions, each in the form "key: what could go wrong"."""
    adaptive = _adaptive(design) if design.allocation.adaptive else ()
    others = _predictable, _size, _stopping, _outcomes, _priors, _models
    return [*adaptive, *(caution for part in others for caution in part(design))]


def _adaptive(design: Design) -> Iterator[str]:
    rule, arms = design.allocation, len(design.arms)
    first_allocation_look = rule.update_at[0] if rule.update_at else rule.burn_in
    if not first_allocation_look and not rule.posterior:
        yield "allocation.burn_in: with no burn-in, the first few outcomes can swing the allocation by chance"
    elif (rule.burn_in or 0) >= design.max_participants:
        yield "allocation.burn_in: covers the whole trial, so the allocation never adapts"
    if (rule.update_every or 0) >= design.max_participants:
        yield "allocation.update_every: is so large that the first look is the only one"

    fixed_control = rule.fixes_control_share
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
    if rule.suspend_below and arms == 2:
        yield "allocation.suspend_below: with two arms, suspending one leaves nothing to chance"
    if not (rule.posterior or design.target.adjusts_for_time):
        yield (
            "allocation.target: its model does not adjust for time, so if outcomes drift while the weights change, "
            "the drift can pass for an effect; a regression with a time term prevents that"
        )
    if design.masking == "open":
        yield "masking: in an open trial, sites can guess from recent assignments which arm is ahead"


def _predictable(design: Design) -> Iterator[str]:
    rule = design.allocation
    in_blocks = rule.rule == "blocks" or rule.burn_in or rule.posterior or (rule.adaptive and rule.update_at)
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


def _size(design: Design) -> Iterator[str]:
    if (places := sum(design.max_per_arm)) < design.max_participants:
        yield f"allocation.max_per_arm: leaves places for only {places:,.0f} of max_participants"
    elif design.control_index is not None and design.max_per_arm[design.control_index] < design.max_participants:
        yield "allocation.max_per_arm: recruitment ends once the control is full, even if other arms have places"


def _stopping(design: Design) -> Iterator[str]:
    for index, rule in enumerate(design.stopping):
        key = key_of("stopping", index)
        yield from _bound(key, design, rule)
        yield from _action(key, design, rule)
    if any(rule.wins for rule in design.stopping):
        yield "stopping: the chance of a false win is not fixed by these bounds; find it by simulation"


def _bound(key: str, design: Design, rule: StoppingRule) -> Iterator[str]:
    side, bound = "below" if rule.above is None else "above", rule.bound()
    if rule.when == "best" and rule.then == "drop" and bound > 1 / len(design.arms):
        yield f"{key}.below: is more than an equal chance of being best, so every arm could be dropped"
    if rule.when == "worst" and rule.then == "drop" and bound < 0.5:
        yield f"{key}.above: drops an arm that is probably not the worst; it is not a p-value"
    has_margin = (rule.margin or 0) > 0 or (rule.margin_ratio or 1) > 1
    if rule.wins and rule.when != "best" and not has_margin and bound < 0.5:
        yield f"{key}.above: lets an arm win that is more likely to be no better; it is not a p-value"
    if rule.then == "drop" and rule.when == "equivalent" and side == "below":
        yield f"{key}.below: drops an arm that differs from the control, even one that is far better"
    elif rule.then == "drop" and not rule.criterion.ranks_arms and side == "below" and bound > 0.5:
        yield f"{key}.below: drops an arm that is more likely than not to be good enough"
    accuracy = max(rule.criterion.accuracy, REGRESSION_ACCURACY if design.target_of(rule).regression else 0)
    if 0 < min(bound, 1 - bound) < 2 * accuracy - 1e-12:
        yield f"{key}.{side}: is so near {round(bound)} that the probability's accuracy, {accuracy:g}, can decide it"


def _action(key: str, design: Design, rule: StoppingRule) -> Iterator[str]:
    allocation, interim = design.allocation, "interim" in rule.at
    if interim and not (rule.looks or allocation.burn_in or allocation.update_at or allocation.min_observed):
        yield f"{key}: runs from the first participant, so the prior can decide it; set min_observed"
    if rule.wins and rule.margin_ratio and rule.margin_ratio < 1:
        yield (
            f"{key}.margin_ratio: under 1 it tests non-inferiority, whichever way is better; to ask for a benefit of "
            f"that size, write {1 / rule.margin_ratio:.4g}"
        )
    several = len(design.judged_arms(rule, design.control)) > 1
    if interim and rule.then == "win" and several and not (rule.needs or rule.criterion.ranks_arms):
        yield f'{key}.then: the first arm to win ends every comparison; "graduate" lets the other arms go on'
    if rule.then == "graduate" and rule.when == "best" and len(design.arms) > 2:
        yield f"{key}.then: once the best arm has graduated, the next best can graduate at the same look"
    if rule.awaits_final_look and rule.horizon == "max":
        yield f'{key}.horizon: expects a success from participants whom the stop would turn away; "now" does not'


def _priors(design: Design) -> Iterator[str]:
    for name, target in design.targets.items():
        weight = max((prior_weight(target, prior) for prior in target.priors), default=0)
        if weight > max(4, 0.05 * design.max_participants / len(design.arms)):
            key = target_key(name)
            remedy = "; { total = 1 } spreads the weight of one participant over all the levels"
            yield (
                f"{key}.prior: weighs as much as {number(weight, 3)} participants on an arm, which pulls a smaller arm "
                f"further than a larger one{remedy if target.model == 'dirichlet' else ''}"
            )


def _models(design: Design) -> Iterator[str]:
    models = {name: target.regression for name, target in design.targets.items() if target.regression}
    for name, model in models.items():
        if model.time and (model.time.participants or 0) > design.max_participants / 3:
            yield f"{target_key(name)}.model.time: has so few periods that a drift within them can pass for an effect"
    for name in design.covariates:
        if not any(name in model.adjust for model in models.values()):
            yield f"{key_of('covariates', name)}: is recorded, but no model has it in adjust"


def _outcomes(design: Design) -> Iterator[str]:
    for name, outcome in design.outcomes.items():
        key = key_of("outcomes", name)
        scores = outcome.scores if outcome.type == "ordinal" else None
        if scores and sorted(scores) not in (scores, scores[::-1]):
            yield f"{key}.scores: neither rise nor fall along the levels; check their order"
        if outcome.type == "continuous":
            low, high = outcome.range
            if not all(low <= prior.mean <= high for prior in (outcome.prior, *outcome.arm_priors.values()) if prior):
                yield f"{key}.prior: its mean is outside the outcome's range"
