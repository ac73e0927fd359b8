"""The allocation rule, in words."""

from collections.abc import Iterator, Sequence

from equipoise.design.criteria.base import Margin
from equipoise.design.criteria.beats import beats_control_in_words, beats_value_in_words
from equipoise.design.model import Design
from equipoise.design.phrases import listed, number, percent


def describe_allocation(design: Design) -> Iterator[str]:
    yield from _adaptive(design) if design.allocation.adaptive else _balanced(design)
    for arm, most in zip(design.arms, design.max_per_arm, strict=True):
        if most < design.max_participants and arm == design.control:
            yield f"Recruitment ends once the control, {arm}, has {most:,} participants."
        elif most < design.max_participants:
            judged = " The stopping rules still judge it." if design.stopping else ""
            yield f"{arm} takes no more participants once it has {most:,}.{judged}"


def _balanced(design: Design) -> Iterator[str]:
    rule = design.allocation
    yield "The allocation does not adapt: outcomes have no effect on it."
    if rule.rule != "blocks":
        yield from _burn_in(design)
    if rule.rule == "fixed":
        who = "Each later participant" if rule.burn_in else "Each participant"
        yield f"{who} is drawn independently, in the ratio {_ratio(design)}."
    elif rule.rule == "blocks":
        yield f"Participants are assigned in {_blocks(design)}."
    else:
        balanced = listed(_factors(design) or ["the size of the arms"])
        yield f"Minimization (Pocock-Simon) balances {balanced}, in the ratio {_ratio(design)}."
        more = ", or more if its ratio is larger" if len(set(design.ratio)) > 1 else ""
        yield f"The arm that best restores balance is drawn with probability {percent(rule.p or 0)}{more}."
    yield from _looks(design)


def _adaptive(design: Design) -> Iterator[str]:
    rule, target = design.allocation, design.target
    yield from _burn_in(design)
    if rule.update_at and rule.update_at[0] > (rule.burn_in or 0) and not rule.posterior:
        yield f"Until the first look, assignment is in {_blocks(design)}."
    elif not rule.burn_in and not rule.posterior:
        yield "There is no burn-in: the allocation adapts from the first participant."
    if rule.posterior:
        yield (
            "Probabilities come from posterior draws that the statistician uploads, in place of the priors "
            f"above. Each upload is a look. Until the first, assignment is in {_blocks(design)}."
        )
    yield from _looks(design)
    if rule.rule == "best":
        event = f"it is the best available arm on {target.name}"
    elif rule.versus:
        event = beats_control_in_words(design, target, Margin(rule.threshold or 0))
    else:
        event = beats_value_in_words("it", target, rule.threshold or 0)
    yield f"An arm's score is the probability that {event}."
    if target.has_subgroups:
        yield f"Each level of {design.subgroup_factor} has its own open arms, scores and weights."
    elif design.subgroup_factor:
        yield f"Each level of {design.subgroup_factor} has its own open arms, but all share one set of outcomes."
    yield from _steps(design)
    if factors := _factors(design):
        yield f"Adaptive weights do not balance within {listed(factors, 'or')}; only the burn-in does."


def _burn_in(design: Design) -> Iterator[str]:
    if count := design.allocation.burn_in:
        yield f"The first {count:,} participants (the burn-in) are assigned in {_blocks(design)}."


def _looks(design: Design) -> Iterator[str]:
    rule = design.allocation
    first = f"once {rule.burn_in:,} participants are assigned" if rule.burn_in else "at the start"
    if rule.update_every:
        every = "participant" if rule.update_every == 1 else f"{rule.update_every:,}"
        yield f"A look at the outcomes is taken {first}, and after each further {every}."
    if rule.update_at:
        sizes = listed(f"{size:,}" for size in rule.update_at)
        yield f"A look at the outcomes is taken once {sizes} participants are assigned."
    if rule.update_every_days:
        every = "day" if rule.update_every_days == 1 else f"{number(rule.update_every_days)} days"
        yield f"A look at the outcomes is taken {first}, and every {every} after that."
    if rule.min_observed:
        counted = "participants whose time counts" if design.target.time_to_event else "counted outcomes"
        share = "keeps an equal share and " if rule.adaptive else ""
        yield f"An arm with under {rule.min_observed:,} {counted} {share}gets no efficacy verdict."


def _steps(design: Design) -> Iterator[str]:
    rule = design.allocation
    control = "The control" if design.control == "control" else f"The control, {design.control},"
    if rule.screen_below:
        yield f"A score below {percent(rule.screen_below)} is set to zero."
    if rule.fallback:
        instead = "equal" if rule.fallback.use == "equal" else "each arm's probability of being the best"
        yield f"If no score is above {percent(rule.fallback.below)}, the scores become {instead}."
    if rule.clip_probability:
        yield f"Scores are kept between {listed(map(percent, rule.clip_probability))}."
    if rule.weighting:
        yield "Each score is multiplied by the arm's posterior variance, and divided by its number of counted outcomes."
    if isinstance(rule.power, list):
        yield f"At those looks in turn, scores are raised to the power {listed(map(number, rule.power))}."
    elif isinstance(rule.power, str):
        yield "Scores are raised to the power n/2N, which grows from 0 to 0.5 as the trial fills."
    elif rule.power != 1:
        effect = "softens" if rule.power < 1 else "sharpens"
        yield f"Scores are raised to the power {number(rule.power)}, which {effect} the adaptation."
    if rule.control_share == "match":
        yield f"{control} takes the score of the best other arm."
    elif rule.control_share == "sqrt":
        share = percent(1 / (1 + (len(design.arms) - 1) ** 0.5), 3)
        yield f"{control} gets 1/(1 + sqrt(k)) beside k others: {share} with all open."
    elif rule.control_share:
        yield f"{control} gets a fixed {percent(rule.control_share)}."
    yield "The chance of each arm is then in proportion to its score."
    yield from _limit(design, "at least", design.min_shares, 0)
    yield from _limit(design, "at most", design.max_shares, 1)
    if min(design.max_shares) < 1:
        yield "If too few arms remain for the maximums to be kept, they are relaxed just enough."
    if rule.suspend_below:
        arm = "An arm other than the control" if rule.fixes_control_share else "An arm"
        yield f"{arm} whose chance would be under {percent(rule.suspend_below)} gets nobody until the next look."


def _limit(design: Design, side: str, shares: Sequence[float], unlimited: float) -> Iterator[str]:
    fixed = design.control if design.allocation.fixes_control_share else None
    limits = {arm: share for arm, share in zip(design.arms, shares, strict=True) if arm != fixed}
    for share in sorted(set(limits.values()) - {unlimited}):
        arms = [arm for arm in limits if limits[arm] == share]
        whose = listed(arms) if len(arms) < len(limits) else "each other arm" if fixed else "each arm"
        yield f"The chance of {whose} is {side} {percent(share)}."


def _blocks(design: Design) -> str:
    sizes = listed(map(str, sorted(set(design.block_sizes))), "or")
    within = f", within {listed(factors)}" if (factors := _factors(design)) else ""
    return f"permuted blocks of {sizes}, in the ratio {_ratio(design)}{within}"


def _factors(design: Design) -> list[str]:
    return [*design.strata, *(["site"] if design.allocation.stratify_by_site else [])]


def _ratio(design: Design) -> str:
    return f"{':'.join(map(str, design.ratio))} ({' : '.join(design.arms)})"
