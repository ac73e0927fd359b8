"""Checks that the allocation rule has the keys that it needs and no others, and that its limits can be kept."""

import math
from collections.abc import Iterator, Mapping, Sequence

from equipoise.design.checks.targets import on_the_scale, target_names
from equipoise.design.files import shown
from equipoise.design.model import Allocation, Design
from equipoise.design.problems import Problems, ascending, known

ADAPTIVE = ("target", "burn_in", "update_every", "min_share")
REQUIRED = {
    "best": ADAPTIVE,
    "threshold": (*ADAPTIVE, "threshold", "fallback"),
    "fixed": ("ratio",),
    "blocks": ("ratio", "block_sizes"),
    "minimization": ("ratio", "p"),
}
SCORE_KEYS = ("screen_below", "clip_probability", "weighting", "power")
SHARE_KEYS = ("control_share", "min_share", "max_share", "suspend_below")
USED_BY = {
    **dict.fromkeys(("threshold", "versus", "fallback"), ("threshold",)),
    **dict.fromkeys(("posterior", *SCORE_KEYS, *SHARE_KEYS), ("best", "threshold")),
    "block_sizes": ("best", "threshold", "blocks"),
    "stratify_by_site": ("best", "threshold", "blocks", "minimization"),
    "p": ("minimization",),
}
BURN_IN_KEYS = ("block_sizes", "stratify_by_site")
"""Any rule may start with a burn-in in permuted blocks, which uses these."""
ROUNDING = 1e-12


def allocation_checks(design: Design) -> Iterator[Problems]:
    for name in Allocation.model_fields:
        yield _presence(design.allocation, name)
    for name in ("ratio", "min_share", "max_share", "max_per_arm"):
        yield _per_arm(design, name)
    for check in (_target, _threshold, _control, _burn_in, _blocks, _minimization, _screen, _clip, _limits):
        yield check(design)
    for check in (_updates, _suspension, _full_arms, _uploaded):
        yield check(design)


def _presence(rule: Allocation, name: str) -> Problems:
    value = getattr(rule, name)
    if value is None:
        if name in REQUIRED[rule.rule] and not (name == "update_every" and (rule.posterior or rule.has_regular_looks)):
            instead = ", unless update_at or update_every_days is given" if name == "update_every" else ""
            yield f'allocation.{name}: is required with rule = "{rule.rule}"{instead}'
    elif name in BURN_IN_KEYS and rule.burn_in is not None:
        return
    elif rule.rule not in USED_BY.get(name, REQUIRED):
        harmless = 0 if name == "min_share" else Allocation.model_fields[name].default
        if value != harmless:
            yield f'allocation.{name}: would have no effect with rule = "{rule.rule}"; leave it out'


def _per_arm(design: Design, name: str) -> Problems:
    given, key = getattr(design.allocation, name), f"allocation.{name}"
    if isinstance(given, Sequence) and len(given) != len(design.arms):
        yield f"{key}: needs one number for each of the {len(design.arms)} arms, in their order"
    elif isinstance(given, Mapping):
        yield from known(key, given, design.arms, "an arm")
        if name == "ratio":
            yield from (f"{key}: leaves out {shown(arm)}" for arm in design.arms if arm not in given)


def _target(design: Design) -> Problems:
    if (name := design.allocation.target) is not None:
        yield from known("allocation.target", [name], target_names(design), "an outcome or a defined utility")
    elif design.allocation.min_observed and not design.allocation.adaptive and len(target_names(design)) > 1:
        yield "allocation.target: is required with min_observed, to tell efficacy verdicts from safety ones"


def _threshold(design: Design) -> Problems:
    rule = design.allocation
    if rule.threshold is not None and rule.target:
        yield from on_the_scale(
            "allocation.threshold", design, rule.target, rule.threshold, difference=bool(rule.versus)
        )


def _control(design: Design) -> Problems:
    rule = design.allocation
    for name in ("versus", "control_share"):
        if getattr(rule, name) and design.control is None:
            yield f"allocation.{name}: needs a control; name one with control = ... at the top of the file"
    if rule.versus and not rule.fixes_control_share:
        yield 'allocation.control_share: must be a number or "sqrt" with versus = "control"'


def _burn_in(design: Design) -> Problems:
    rule = design.allocation
    for name in ("burn_in", "min_observed"):
        if (getattr(rule, name) or 0) > design.max_participants:
            yield f"allocation.{name}: is more than max_participants, {design.max_participants:,}"
    blocks_until_first_look = rule.posterior or (rule.update_at and rule.update_at[0] > 0)
    if rule.adaptive and rule.ratio and rule.burn_in == 0 and not blocks_until_first_look:
        yield "allocation.ratio: shapes only the burn-in of an adaptive rule, and burn_in is 0; leave it out"


def _updates(design: Design) -> Problems:
    rule = design.allocation
    if sum(map(bool, (rule.update_every, rule.update_at, rule.update_every_days))) > 1:
        yield "allocation: needs only one of update_every, update_at and update_every_days"
    if rule.update_at:
        yield from ascending("allocation.update_at", rule.update_at)
        if rule.update_at[0] < (rule.burn_in or 0):
            yield f"allocation.update_at: cannot start before the burn-in ends, at {rule.burn_in:,}"
        if rule.update_at[-1] >= design.max_participants:
            yield "allocation.update_at: must stay under max_participants, after which nobody is allocated"
    if isinstance(rule.power, list) and not (rule.update_at and len(rule.power) == len(rule.update_at)):
        yield "allocation.power: a list needs one number for each look in update_at"


def _suspension(design: Design) -> Problems:
    rule, least = design.allocation, design.allocation.suspend_below
    if not (least and rule.adaptive):
        return
    if least >= 1 / len(design.arms):
        yield f"allocation.suspend_below: must be below {1 / len(design.arms):.4g}, or it could suspend every arm"
    elif not any(_per_arm(design, "min_share")):
        exempt = design.control if rule.fixes_control_share else None
        if all(low >= least for arm, low in zip(design.arms, design.min_shares, strict=True) if arm != exempt):
            yield "allocation.suspend_below: would have no effect, since min_share keeps every arm above it"


def _full_arms(design: Design) -> Problems:
    if not design.allocation.max_per_arm or any(_per_arm(design, "max_per_arm")):
        return
    if any(design.max_participants <= most < math.inf for most in design.max_per_arm):
        yield "allocation.max_per_arm: must be under max_participants, or it would have no effect"
    if min(design.max_per_arm) < design.allocation.min_observed:
        yield "allocation.max_per_arm: is under min_observed, so a full arm could never get a verdict"


def _uploaded(design: Design) -> Problems:
    name = design.allocation.target
    owner = design.section_of(name or "")
    if design.allocation.posterior and owner and owner.model:
        yield f"allocation.posterior: uploaded draws would replace the model of {name}; leave out one of the two"


def _blocks(design: Design) -> Problems:
    if any(_per_arm(design, "ratio")):
        return
    total = sum(design.ratio)
    for size in design.allocation.block_sizes or ():
        if size % total:
            ratio = ":".join(map(str, design.ratio))
            yield f"allocation.block_sizes: {size} is not a multiple of {total}, so it cannot hold {ratio}"


def _minimization(design: Design) -> Problems:
    rule = design.allocation
    if rule.rule == "minimization" and rule.p is not None and not any(_per_arm(design, "ratio")):
        share = min(design.ratio) / sum(design.ratio)
        if rule.p <= share:
            yield f"allocation.p: must be above {share:.4g}, the chance that the ratio alone gives an arm"


def _screen(design: Design) -> Problems:
    rule = design.allocation
    most = 1 / len(design.arms) if rule.rule == "best" else 1
    if rule.screen_below and rule.screen_below >= most:
        yield f"allocation.screen_below: must be below {most:.4g}, or it could screen out every arm"


def _clip(design: Design) -> Problems:
    rule = design.allocation
    low, high = rule.clip_probability or (0, 1)
    if low >= high:
        yield "allocation.clip_probability: must be [lowest, highest]"
    powers = rule.power if isinstance(rule.power, list) else [rule.power]
    if rule.adaptive and any(isinstance(power, str) or power < 0.5 for power in powers) and low < 1e-4:
        yield (
            f"allocation.clip_probability: must start at 0.0001 or more with power = {shown(rule.power)}, "
            "or the rounding of tiny probabilities would decide the weights"
        )


def _limits(design: Design) -> Problems:
    rule = design.allocation
    if not rule.adaptive or any(_per_arm(design, "min_share")) or any(_per_arm(design, "max_share")):
        return
    lows, highs = list(design.min_shares), list(design.max_shares)
    for arm, low, high in zip(design.arms, lows, highs, strict=True):
        if high == 0 or low > high:
            yield f"allocation.max_share: must be above 0 and at least min_share, and is not for {shown(arm)}"
    share, beside = 0.0, ""
    if rule.fixes_control_share and design.control in design.arms:
        assert design.control_index is not None
        low, high = lows.pop(design.control_index), highs.pop(design.control_index)
        share = _control_share(rule, len(lows))
        beside = f" beside the control's share of {share:.4g}"
        for name, broken in (("min_share", share < low), ("max_share", share > high)):
            if broken and not isinstance(getattr(rule, name), float):
                yield f"allocation.{name}: the control's own limit contradicts its share of {share:.4g}"
    if math.fsum(highs) + share < 1 - ROUNDING:
        yield f"allocation.max_share: maximums total {sum(highs):.4g}{beside}, so shares cannot sum to 1"
    if math.fsum(lows) + share > 1 + ROUNDING:
        yield f"allocation.min_share: minimums total {sum(lows):.4g}{beside}, so shares cannot sum to 1"
    elif share:
        yield from _minimums_with_fewer_arms(rule, sorted(lows, reverse=True))


def _minimums_with_fewer_arms(rule: Allocation, lows: list[float]) -> Problems:
    """A "sqrt" control share grows as arms close or are ruled out, and must still leave room for the rest."""
    for others in range(1, len(lows)):
        share = _control_share(rule, others)
        if math.fsum(lows[:others]) + share > 1 + ROUNDING:
            yield (
                f"allocation.min_share: with only {others + 1} arms open or eligible, the control takes "
                f"{share:.4g} and the minimums {sum(lows[:others]):.4g}, so shares cannot sum to 1"
            )
            return


def _control_share(rule: Allocation, others: int) -> float:
    return rule.control_share if isinstance(rule.control_share, float) else 1 / (1 + math.sqrt(others))
