"""Checks that each stopping rule can run, that its bound can be crossed, and that it acts in the right direction."""

from collections.abc import Iterator

from equipoise.design.checks.targets import on_the_scale, target_names
from equipoise.design.criteria.predicted_win import final_wins
from equipoise.design.files import key_of
from equipoise.design.model import Design, StoppingRule
from equipoise.design.phrases import listed
from equipoise.design.problems import Problems, ascending, distinct, known

CRITERION_KEYS = ("margin", "margin_ratio", "value", "horizon")


def stopping_checks(design: Design) -> Iterator[Problems]:
    yield _binding(design)
    for index, rule in enumerate(design.stopping):
        for check in (_question, _scale, _model, _arms, _needs, _prediction, _bounds, _action, _schedule):
            yield check(key_of("stopping", index), design, rule)


def _binding(design: Design) -> Problems:
    allocation = design.allocation
    if design.stopping and allocation.binding is None:
        yield (
            "allocation.binding: is required with stopping rules; true acts on a verdict at once, "
            "and false waits for the committee"
        )
    for name in ("min_reported", "while_waiting"):
        if getattr(allocation, name) is not None and not design.stopping:
            yield f"allocation.{name}: would have no effect without stopping rules; leave it out"
    if not design.stopping:
        return
    if allocation.min_reported is not None and allocation.binding is False:
        yield "allocation.min_reported: would have no effect, since with binding = false every verdict waits"
    elif allocation.min_reported is not None and all(design.uses_uploaded_draws(rule) for rule in design.stopping):
        yield "allocation.min_reported: would have no effect on verdicts from uploaded draws; leave it out"
    if allocation.while_waiting == "hold" and allocation.binding and allocation.min_reported == 0:
        yield "allocation.while_waiting: would have no effect, since with min_reported = 0 no binding verdict waits"
    elif allocation.while_waiting == "hold" and not any("interim" in rule.at for rule in design.stopping):
        yield "allocation.while_waiting: would have no effect, since every rule runs after recruitment has ended"


def _question(key: str, design: Design, rule: StoppingRule) -> Problems:
    keys = rule.criterion.keys
    given = [name for name in CRITERION_KEYS if getattr(rule, name) is not None]
    if keys and not set(keys) & set(given):
        yield f'{key}.{keys[0]}: is required with when = "{rule.when}"'
    elif len(set(keys) & set(given)) > 1:
        yield f"{key}: needs only one of {' and '.join(keys)}"
    for name in given:
        if name not in keys:
            yield f'{key}.{name}: would have no effect with when = "{rule.when}"; leave it out'
    yield from rule.criterion.problems(key, design, rule)


def _scale(key: str, design: Design, rule: StoppingRule) -> Problems:
    names = target_names(design)
    if rule.target is not None:
        yield from known(f"{key}.target", [rule.target], names, "an outcome or a defined utility")
    elif design.allocation.target is None and len(names) > 1:
        yield f"{key}.target: is required, since it could be any of {', '.join(names)}"
        return
    for name in ("margin", "value"):
        if name in rule.criterion.keys and (number := getattr(rule, name)) is not None:
            yield from on_the_scale(f"{key}.{name}", design, rule.target, number, difference=name == "margin")


def _model(key: str, design: Design, rule: StoppingRule) -> Problems:
    """Checks the keys that only some models support."""
    name = rule.target or design.allocation.target or target_names(design)[0]
    owner = design.section_of(name)
    if owner is None:
        return
    model = owner.model
    if rule.margin_ratio is not None and not (model and getattr(owner, "type", "continuous") != "continuous"):
        yield f"{key}.margin_ratio: needs a regression model of a binary, ordinal or time-to-event outcome"
    if rule.controls and rule.when == "predicted_win":
        yield f"{key}.controls: would have no effect, since a prediction follows the final rule; put it on that rule"
    elif rule.controls and rule.when == "beats_value":
        yield f"{key}.controls: would have no effect, since this rule compares no arm with another; leave it out"
    elif rule.controls == "concurrent" and design.uses_uploaded_draws(rule):
        yield f"{key}.controls: would have no effect, since the model behind uploaded draws chooses its own data"
    elif rule.controls == "all" and not (model and model.time):
        yield f'{key}.controls: "all" needs a model with time, or a drift in outcomes would pass for an effect'
    if rule.scope and not (model and model.subgroups):
        yield f"{key}.scope: would have no effect, since the model of {name} has no subgroups; leave it out"
    if rule.then == "promote" and model and model.subgroups and rule.scope != "overall":
        yield f'{key}.scope: must be "overall" with then = "promote", since all subgroups share one control'


def _arms(key: str, design: Design, rule: StoppingRule) -> Problems:
    yield from distinct(f"{key}.arms", rule.arms or ())
    yield from known(f"{key}.arms", rule.arms or (), design.arms, "an arm")
    judged = design.judged_arms(rule, design.control)
    if rule.arms and design.control in rule.arms and design.control not in judged:
        yield f"{key}.arms: this rule cannot judge the control, {design.control}; leave it out"
    if rule.arms and _is_joint(design, rule):
        yield f"{key}.arms: would have no effect, since with no control equivalence is about all open arms together"


def _is_joint(design: Design, rule: StoppingRule) -> bool:
    return rule.when == "equivalent" and design.control is None


def _needs(key: str, design: Design, rule: StoppingRule) -> Problems:
    judged = design.judged_arms(rule, design.control)
    if rule.then == "stop" and rule.needs is None and len(judged) > 1 and not _is_joint(design, rule):
        yield (
            f'{key}.needs: is required, since the rule judges {len(judged)} arms; "any" stops the trial when one of '
            'them crosses the bound, and "all" only when every one does'
        )
    if rule.needs and rule.then not in ("win", "stop"):
        yield f'{key}.needs: would have no effect with then = "{rule.then}", which acts on each arm; leave it out'
    elif rule.needs == "all" and rule.criterion.ranks_arms and len(judged) > 1:
        equal = 1 / len(judged)
        all_above = isinstance(rule.above, float) and rule.above >= equal
        all_below = isinstance(rule.below, float) and rule.below <= equal and len(judged) == len(design.arms)
        if all_above or all_below:
            yield (
                f"{key}.needs: the arms' chances of being the {rule.when} sum to 1, so {len(judged)} of them cannot "
                f"all be {'above' if all_above else 'below'} {rule.bound():g}"
            )


def _prediction(key: str, design: Design, rule: StoppingRule) -> Problems:
    """A prediction must be about the arms and the subgroups that the final rule will judge."""
    if rule.when != "predicted_win" or len(finals := final_wins(design, rule)) != 1:
        return
    final = finals[0]
    can_win = design.judged_arms(final, design.control)
    if others := [arm for arm in design.judged_arms(rule, design.control) if arm not in can_win]:
        yield f"{key}.arms: must leave out {listed(others)}, which the final rule does not judge"
    if (rule.scope == "overall") != (final.scope == "overall"):
        yield f'{key}.scope: must be that of the final rule, "{final.scope or "subgroup"}"'
    if final.needs == "all" and len(can_win) > 1:
        yield f'{key}.when: predicts each arm\'s own win, and so cannot predict a final rule with needs = "all"'


def _bounds(key: str, design: Design, rule: StoppingRule) -> Problems:
    if (rule.above is None) == (rule.below is None):
        yield f"{key}: needs exactly one of above and below"
        return
    name, given, never = ("below", rule.below, 0) if rule.above is None else ("above", rule.above, 1)
    if isinstance(given, list) and (not given or len(given) != len(rule.looks or ())):
        yield f"{key}.{name}: a list needs one probability for each of the rule's looks"
        return
    bounds = given if isinstance(given, list) else [rule.bound()]
    if all(round(bound, 9) == never for bound in bounds):
        yield f"{key}.{name}: no probability is {name} {never}, so the rule could never act"
    if 1 - never in bounds:
        yield f"{key}.{name}: nearly every probability is {name} {1 - never}, so the rule would act at once"


def _action(key: str, design: Design, rule: StoppingRule) -> Problems:
    favourable, above = rule.criterion.favourable, rule.above is not None
    if above == (rule.below is not None):
        return
    if rule.then == "promote" and design.control is None:
        yield f"{key}.then: needs a control to replace; name one with control = ... at the top of the file"
    if rule.wins and (favourable is False or rule.horizon):
        yield f'{key}.then: when = "{rule.when}" cannot make a winner; use "drop" or "stop"'
    elif rule.wins and not above:
        yield f"{key}.below: an arm would win for being unlikely to be good; use above"
    elif rule.then == "drop" and above and favourable:
        yield (
            f'{key}.above: would drop the arms that do well, since "best" and "beats" follow the '
            "outcome's better; use below"
        )
    elif rule.then == "drop" and not above and favourable is False:
        yield f"{key}.below: would drop the arms that are unlikely to be the worst; use above"


def _schedule(key: str, design: Design, rule: StoppingRule) -> Problems:
    if not rule.at:
        yield f'{key}.at: needs "interim", "final" or both'
    if rule.looks:
        if "interim" not in rule.at:
            yield f'{key}.looks: would have no effect unless at includes "interim"; leave it out'
        yield from ascending(f"{key}.looks", rule.looks)
        if max(rule.looks) > design.max_participants:
            yield f"{key}.looks: {max(rule.looks):,} is more than max_participants, so it is never reached"
    elif "interim" in rule.at and not design.allocation.adaptive and not design.allocation.has_regular_looks:
        yield f"{key}.looks: is required for an interim rule, unless the allocation has looks, as with update_every"
    if rule.count and not rule.looks:
        yield f"{key}.count: would have no effect without looks; leave it out"
