"""Takes each stopping rule to its verdict, and checks that the opposite outcomes give none."""

import math
from collections.abc import Iterator
from typing import Any

from equipoise.design import Design, StoppingRule, describe_rule
from equipoise.validation import made_up
from equipoise.validation.made_up import SAMPLING_ERROR, MadeUpParticipant, Values
from equipoise.validation.reference import PPB
from equipoise.validation.rehearsal import Rehearsal, answer_to, audit_check, rehearse, variant
from equipoise.validation.results import Check, near, same

METHOD = (
    "Each rule runs by itself in two trials: one with made-up outcomes that should cross its bound, and one with the "
    "opposite outcomes. The probabilities of a conjugate model are compared with draws from its textbook posterior. "
    "The expected verdict follows from the logged probability and the design's bound."
)
WAITING = (
    "Each interim rule is taken to a verdict that must wait for the committee. If verdicts are binding, too few "
    "outcomes are reported. A participant is then randomized, and the design says what must happen."
)
OUTCOMES_PER_ARM = 60


def stopping_rules(design: Design) -> Iterator[Check]:
    for place, rule in enumerate(design.stopping):
        alone = _alone(design, place)
        label = f"Rule {place + 1}"
        yield from _exercise(alone, f"{label}, on outcomes that call for it", describe_rule(design, rule), fires=True)
        yield from _exercise(alone, f"{label}, on the opposite outcomes", "", fires=False)


def waiting_verdicts(design: Design) -> Iterator[Check]:
    """A rule is passed over if the trial is too small to hold its verdict, the unreported outcomes and a draw."""
    allocation = design.allocation
    least = 0.8 if allocation.min_reported is None else allocation.min_reported  # the manual's default
    for place, rule in enumerate(design.stopping):
        uploaded = allocation.posterior and design.target_of(rule) is design.target
        if "interim" in rule.at and not (allocation.binding and (uploaded or not least)):
            alone = _alone(design, place, keep=("while_waiting", "min_reported"))
            yield from _while_waiting(alone, f"Rule {place + 1}", least if allocation.binding else None)


def _alone(design: Design, place: int, keep: tuple[str, ...] = ()) -> Design:
    """Returns the design with only that rule. A rule that predicts a win also keeps the final rules that give one."""
    final_wins = [each for each, rule in enumerate(design.stopping) if rule.then == "win" and "final" in rule.at]
    return variant(design, [place, *final_wins] if design.stopping[place].when == "predicted_win" else [place], keep)


def _while_waiting(design: Design, label: str, least: float | None) -> Iterator[Check]:
    """Checks a verdict that waits. If `least` is given, just under that share of each arm's outcomes is reported."""
    rule, room = design.stopping[0], (design.max_participants - 1) // len(design.arms)
    target, by_arm = design.target_of(rule), _outcomes(design, rule, _arms_needed(design), fires=True)
    by_arm = [arm[: math.ceil(room * least) - 1 if least else room] for arm in by_arm]
    unreported: list[list[Values]] = [[{}] * (int(len(arm) / least) + 1 - len(arm)) if least else [] for arm in by_arm]
    with rehearse(design) as rehearsal:
        rehearsal.import_history(target, [arm + rest for arm, rest in zip(by_arm, unreported, strict=True)])
        rehearsal.upload_if_external(target, made_up.textbook_posterior(design, target, by_arm))
        first = rehearsal.history[0]
        case = MadeUpParticipant(first["site"], {factor: first[factor] for factor in design.strata}, None)
        rehearsal.supply_kits([case])
        look = _look_that_ran_it(rehearsal, rule)
        level = case.strata.get(design.subgroup_factor or "")
        verdicts = [each for each in (look or {}).get("verdicts", []) if each.get("subgroup") in (None, level)]
        if look is None or look["cause"] == "final" or not verdicts:
            return
        reported = f", with under {least:.0%} of the outcomes reported" if least else ""
        fates = ", ".join(sorted({verdict.fate for verdict in rehearsal.trial.status().verdicts}))
        yield same(f"{label}: the verdict's standing{reported}", "waiting", fates)
        answer = answer_to(lambda: rehearsal.trial.randomize("P1", *case))
        holds = design.allocation.while_waiting == "hold"
        if holds and rule.then not in ("win", "stop"):
            held = [design.control] if rule.then == "promote" else [arm for each in verdicts for arm in each["arms"]]
            weights = rehearsal.new_events()[-1]["draw"]["weights"] if answer == "answered" else []
            total = sum(weight for arm, weight in zip(design.arms, weights, strict=False) if arm in held)
            yield same(f"{label}: the chance of an arm that the waiting verdict would close", 0, total / PPB)
        else:
            yield same(f"{label}: a new participant while it waits", "refused" if holds else "answered", answer)
        yield audit_check(rehearsal.trial)


def _exercise(design: Design, label: str, in_words: str, *, fires: bool) -> Iterator[Check]:
    rule = design.stopping[0]
    target, focus, needed = design.target_of(rule), _focus(design), _arms_needed(design)
    by_arm = _outcomes(design, rule, needed if fires else [focus], fires=fires)
    with rehearse(design) as rehearsal:
        rehearsal.import_history(target, by_arm)
        sample = rehearsal.upload_if_external(target, made_up.textbook_posterior(design, target, by_arm))
        look = _look_that_ran_it(rehearsal, rule)
        if look is None:
            yield Check(f"{label}: the rule runs. {in_words}", "a look tests it", "no look did", False)
            return
        logged = [part / PPB for part in next(c for c in look["checks"] if c["rule"] == 1)["probabilities"]]
        probability, bound = logged[design.arms.index(focus)], _bound(design, rule, look, by_arm)
        tested = [logged[design.arms.index(arm)] for arm in needed]
        crosses = min(tested) > bound if rule.above is not None else max(tested) < bound
        if sample and rule.when != "predicted_win" and rule.margin_ratio is None:
            amount = rule.margin or rule.value or 0
            expected = made_up.sampled_probabilities(design, target, sample.draws, rule.when, amount, design.arms)
            what = f"{label}: the probability for {focus}. {in_words}"
            yield near(what, [expected[design.arms.index(focus)]], [probability], SAMPLING_ERROR)
        elif rule.when != "equivalent":
            yield same(f"{label}: {probability:.4f} crosses the bound {bound:g}. {in_words}", fires, crosses)

        given = [v["then"] for v in look.get("verdicts", []) if v["rule"] == 1 and focus in v["arms"]]
        what = f"{label}: the verdict on {focus}, at {probability:.4f} against the bound {bound:g}"
        yield same(what, rule.then if crosses else "none", given[0] if given else "none")
        if crosses and given and look["cause"] != "final":
            yield from _consequences(rehearsal, label, rule, focus)
        yield audit_check(rehearsal.trial)


def _judged(design: Design) -> list[str]:
    """The arms that the first rule judges. They include the control only for a win or a stop that ranks the arms."""
    rule = design.stopping[0]
    ranks = any(each.when in ("best", "worst") for each in design.stopping) and rule.then in ("win", "stop")
    return [arm for arm in design.arms if (arm in rule.arms if rule.arms else ranks or arm != design.control)]


def _focus(design: Design) -> str:
    """The one arm whose probability and verdict are checked."""
    judged = _judged(design)
    return [arm for arm in judged if arm != design.control or len(judged) == 1][-1]


def _arms_needed(design: Design) -> list[str]:
    """The arms that must cross the first rule's bound for it to give a verdict."""
    return _judged(design) if design.stopping[0].needs == "all" else [_focus(design)]


def _outcomes(design: Design, rule: StoppingRule, singled_out: list[str], *, fires: bool) -> list[list[Values]]:
    """Makes up outcomes. Nine in ten are good on the arms that should do well, and one in ten on the others."""
    arms, target = len(design.arms), design.target_of(rule)
    total = max(OUTCOMES_PER_ARM, 2 * design.allocation.min_observed) * arms
    if rule.looks:
        counts_events = any(outcome.type == "time_to_event" for outcome in target.components.values())
        total = rule.looks[0] * 10 if counts_events else next((n for n in rule.looks if n >= total), rule.looks[-1])
    elif rule.when == "predicted_win":
        total = design.max_participants * 3 // 4
    high = (rule.above is not None) == fires
    if rule.when == "equivalent" and high:
        shares, total = [0.9] * arms, total if rule.looks else max(total, 1000 * arms)
    else:
        does_well = high != (rule.when == "worst")
        shares = [0.9 if (arm in singled_out) == does_well else 0.1 for arm in design.arms]
    total = min(total, design.max_participants)
    return [made_up.outcomes(design, target, len(range(i, total, arms)), shares[i], rule.value) for i in range(arms)]


def _look_that_ran_it(rehearsal: Rehearsal, rule: StoppingRule) -> dict[str, Any] | None:
    """The look that fell due by itself, or else an unscheduled one, or else the final one."""
    trial = rehearsal.trial
    for step in (lambda: None, lambda: trial.look("Validation"), lambda: trial.close("Validation")):
        step()
        for data in rehearsal.new_events():
            if any(check["rule"] == 1 for check in data.get("checks", [])):
                return data
    return None


def _bound(design: Design, rule: StoppingRule, look: dict[str, Any], by_arm: list[list[Values]]) -> float:
    bounds = rule.below if rule.above is None else rule.above
    if not isinstance(bounds, list):
        return bounds or 0.0
    name = design.target_of(rule).name
    counted = sum(values[name] if f"{name}_days" in values else 1 for arm in by_arm for values in arm)
    return bounds[-1 if look["cause"] == "final" else sum(n <= counted for n in rule.looks or ()) - 1]


def _consequences(rehearsal: Rehearsal, label: str, rule: StoppingRule, focus: str) -> Iterator[Check]:
    trial, binding = rehearsal.trial, rehearsal.design.allocation.binding

    def verdicts() -> list[Any]:
        return [verdict for verdict in trial.status().verdicts if verdict.rule == 1 and focus in verdict.arms]

    yield same(f"{label}: the verdict's standing", "binding" if binding else "waiting", verdicts()[0].fate)
    while waiting := [verdict for verdict in verdicts() if verdict.fate == "waiting"]:
        rehearsal.acting_as("committee").decide(waiting[0].id, accept=True, reason="Validation")
    status = trial.status()
    if rule.then in ("drop", "graduate"):
        yield same(f"{label}: {focus} can still be drawn", False, status.arms[focus].open)
    if rule.then in ("win", "graduate", "promote"):
        yield same(f"{label}: {focus} has won", True, status.arms[focus].won)
    if rule.then in ("win", "stop"):
        yield same(f"{label}: the trial's phase", "follow-up", status.phase)
