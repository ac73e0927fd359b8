"""Designs that differ from a given one in one respect."""

from collections.abc import Sequence

from equipoise.design import Design, StoppingRule


def equal_randomization(design: Design) -> Design:
    """The same burn-in, looks and stopping rules, with an equal chance for every open arm."""
    document = design.document()
    given = document["allocation"]
    kept = ["burn_in", "update_every", "update_at", "update_every_days", "min_observed", "max_per_arm"]
    kept += ["binding", "min_reported", "while_waiting"]
    if given.get("burn_in"):
        kept += ["stratify_by_site", "block_sizes"] if set(design.ratio) == {1} else ["stratify_by_site"]
    equal = {"rule": "fixed", "ratio": [1] * len(design.arms), "target": design.target.name}
    document["allocation"] = equal | {key: given[key] for key in kept if key in given}
    document["id"] = f"{design.id[:58]}-equal"
    document["title"] = f"Equal randomization: {design.title}"[:500]
    return Design.model_validate(document)


def binding(design: Design) -> Design:
    """Returns the design with every verdict taking effect at once."""
    return design.model_copy(update={"allocation": design.allocation.model_copy(update={"binding": True})})


def with_size(design: Design, max_participants: int) -> Design:
    return design.model_copy(update={"max_participants": max_participants})


def with_bound(rule: StoppingRule, bound: float | list[float]) -> StoppingRule:
    return rule.model_copy(update={"below" if rule.above is None else "above": bound})


def with_rules(design: Design, rules: Sequence[StoppingRule]) -> Design:
    return design.model_copy(update={"stopping": list(rules)})


def overruled(design: Design) -> Design:
    """Returns the design with every drop and stop that is not binding overruled. Their looks still take place."""
    if design.allocation.binding:
        return design
    never = [with_bound(rule, 0.0 if rule.above is None else 1.0) for rule in design.stopping]
    rules = [rule if rule.wins else mute for rule, mute in zip(design.stopping, never, strict=True)]
    return with_rules(design, rules)
