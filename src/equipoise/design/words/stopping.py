"""The stopping rules, in words."""

from collections.abc import Iterator

from equipoise.design.model import MIN_REPORTED, Design, StoppingRule
from equipoise.design.phrases import listed, percent


def describe_stopping(design: Design) -> Iterator[str]:
    allocation = design.allocation
    if not design.stopping:
        yield "There are none: no arm is dropped and no winner is declared."
        return
    for place, rule in enumerate(design.stopping, 1):
        yield f"Rule {place}. {describe_rule(design, rule)}"
    if not allocation.binding:
        yield "Verdicts are not binding: each waits for the committee to accept or overrule it."
    else:
        yield "Verdicts are binding: they take effect at once."
        if share := MIN_REPORTED if allocation.min_reported is None else allocation.min_reported:
            yield f"If under {percent(share)} of the outcomes that are due are reported, they wait for the committee."
    if allocation.while_waiting == "hold":
        yield "While a verdict waits, an arm that it would close gets nobody, and recruitment that it would end pauses."
    elif not allocation.binding and any("interim" in rule.at for rule in design.stopping):
        yield "While a verdict waits, randomization goes on as before."
    they = "Unless a rule says otherwise, they" if any(rule.controls == "all" for rule in design.stopping) else "They"
    yield f"Rules run in this order. {they} compare only participants who could have had each arm compared."
    if any(rule.then in ("drop", "graduate", "promote") for rule in design.stopping):
        where = f" in a level of {design.subgroup_factor}" if design.subgroup_factor else ""
        yield f"Recruitment ends{where} when one arm is left."
    if any(rule.then == "drop" and rule.when == "best" for rule in design.stopping):
        yield "That arm wins if its last rival was dropped for being unlikely to be the best."


def describe_rule(design: Design, rule: StoppingRule) -> str:
    """One stopping rule in one sentence."""
    judged = design.judged_arms(rule, design.control)
    spares_control = design.control not in (None, *judged) and not rule.arms
    if any(other.then == "promote" for other in design.stopping):
        design = design.model_copy(update={"control": "the control"})  # which arm that is can change
    subject = f"an arm other than {design.control}" if spares_control else "an arm"
    event = rule.criterion.event_in_words(design, rule, subject)
    side, bounds = ("below", rule.below) if rule.above is None else ("above", rule.above)
    bound = percent(rule.bound())
    if isinstance(bounds, list) and len(bounds) > 1:
        bound = f"{listed(map(percent, bounds))} in turn"
        bound += f" ({percent(rule.bound())} at the final look)" if rule.at_final else ""
    if rule.needs == "all":
        bound += f" for each of {listed(rule.arms)}" if rule.arms else " for every such arm"
        bound += "" if rule.wins and rule.arms else " that is open"
    elif rule.arms:
        bound += f" for {listed(rule.arms, 'or')}"
    bound += ", counting participants from all periods" if rule.controls == "all" else ""
    when = _when(design, rule)
    return f"{when[0].upper()}{when[1:]}: if the probability that {event} is {side} {bound}, {_action(design, rule)}."


def _when(design: Design, rule: StoppingRule) -> str:
    target, times = design.target_of(rule), []
    if "interim" in rule.at and rule.looks:
        sizes = listed(f"{size:,}" for size in rule.looks)
        if rule.count == "followed" and target.time_to_event:
            times.append(f"when the follow-up for {target.name} is complete for {sizes} participants")
        elif rule.count == "followed":
            times.append(f"when {target.name} is known or declared missing for {sizes} participants")
        else:
            times.append(f"when {sizes} {'events' if target.time_to_event else 'outcomes'} of {target.name} count")
    elif "interim" in rule.at:
        times.append("at every interim look")
    if rule.at_final:
        times.append("at the final look")
    if design.by_subgroup(rule):
        return f"{', and '.join(times)}, in each level of {design.subgroup_factor}"
    return ", and ".join(times) + (f", over all levels of {design.subgroup_factor}" if design.subgroup_factor else "")


def _action(design: Design, rule: StoppingRule) -> str:
    there = " in that level" if design.by_subgroup(rule) else ""
    if rule.awaits_final_look:
        return f"recruitment ends{there}, and the final look decides once the outcomes are in"
    winner = "those arms win" if rule.needs == "all" else "that arm wins"
    return {
        "drop": f"that arm is dropped{there}",
        "win": f"{winner}{' and recruitment ends' if 'interim' in rule.at else ''}{there}",
        "stop": f"the trial stops{there} with no winner",
        "graduate": f"that arm wins and closes{there}, and the trial goes on",
        "promote": "that arm wins and becomes the control, and the old control closes",
    }[rule.then]
