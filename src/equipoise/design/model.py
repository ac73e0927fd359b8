"""The design file as data. How its keys must fit together is in `checks`."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from equipoise.design.criteria import CRITERIA, When
from equipoise.design.criteria.base import Criterion
from equipoise.design.fields import Count, Name, Number, Positive, PositiveCount, Probability, Section
from equipoise.design.outcomes import Outcome
from equipoise.design.regression import Covariate
from equipoise.design.targets import Target, outcome_target, utility_target
from equipoise.design.utility import Utility

Ratio = Annotated[int, Field(strict=True, ge=1, le=100)]
Power = Annotated[Number, Field(ge=0, le=10)]
Action = Literal["drop", "win", "stop", "graduate", "promote"]
Shares = Probability | list[Probability] | dict[str, Probability]

MIN_REPORTED = 0.8
"""The default of `allocation.min_reported`."""


class Fallback(Section):
    below: Annotated[Probability, Field(ge=0.001, lt=1)]
    use: Literal["equal", "best"]


class Allocation(Section):
    rule: Literal["best", "threshold", "fixed", "blocks", "minimization"]
    target: str | None = None
    posterior: Literal["external"] | None = None

    threshold: Number | None = None
    versus: Literal["control"] | None = None
    screen_below: Probability | None = None
    fallback: Fallback | None = None

    ratio: list[Ratio] | dict[str, Ratio] | None = None
    block_sizes: Annotated[list[Annotated[PositiveCount, Field(le=10_000)]], Field(min_length=1)] | None = None
    stratify_by_site: bool = False
    p: Annotated[Probability, Field(lt=1)] | None = None

    burn_in: Count | None = None
    update_every: PositiveCount | None = None
    update_at: Annotated[list[Count], Field(min_length=1, max_length=1000)] | None = None
    update_every_days: Annotated[Number, Field(ge=1, le=36_500)] | None = None
    min_observed: Count = 0

    clip_probability: tuple[Probability, Probability] | None = None
    weighting: Literal["information"] | None = None
    power: Power | list[Power] | Literal["n/2N"] = 1.0
    control_share: Annotated[Probability, Field(gt=0, lt=1)] | Literal["sqrt", "match"] | None = None
    min_share: Shares | None = None
    max_share: Shares | None = None
    suspend_below: Annotated[Probability, Field(gt=0, lt=0.5)] | None = None
    max_per_arm: PositiveCount | list[PositiveCount] | dict[str, PositiveCount] | None = None

    binding: bool | None = None
    min_reported: Probability | None = None
    while_waiting: Literal["continue", "hold"] | None = None

    @property
    def adaptive(self) -> bool:
        return self.rule in ("best", "threshold")

    @property
    def fixes_control_share(self) -> bool:
        """Whether the control's share is set in advance, so that its score and its limits do not apply."""
        return self.control_share not in (None, "match")

    @property
    def has_regular_looks(self) -> bool:
        return bool(self.update_every or self.update_at or self.update_every_days)


class StoppingRule(Section):
    when: When
    then: Action
    target: str | None = None
    margin: Number | None = None
    margin_ratio: Positive | None = None
    value: Number | None = None
    above: Probability | list[Probability] | None = None
    below: Probability | list[Probability] | None = None
    at: Literal["interim", "final"] | list[Literal["interim", "final"]] = ["interim", "final"]
    looks: Annotated[list[PositiveCount], Field(min_length=1)] | None = None
    count: Literal["counted", "followed"] | None = None
    horizon: Literal["max", "now"] | None = None
    arms: Annotated[list[Name], Field(min_length=1)] | None = None
    needs: Literal["any", "all"] | None = None
    scope: Literal["subgroup", "overall"] | None = None
    controls: Literal["concurrent", "all"] | None = None

    @property
    def criterion(self) -> Criterion:
        return CRITERIA[self.when]

    @property
    def at_final(self) -> bool:
        """Whether the rule runs at the final look. A prediction of that look never does."""
        return "final" in self.at and self.horizon is None

    @property
    def wins(self) -> bool:
        return self.then in ("win", "graduate", "promote")

    @property
    def closes_arms(self) -> bool:
        """Whether a verdict closes the arms that it names, while the trial goes on."""
        return self.then in ("drop", "graduate")

    @property
    def awaits_final_look(self) -> bool:
        """Whether it stops recruitment for an expected success, which the final look must then confirm."""
        return self.then == "stop" and self.horizon is not None and self.above is not None

    def bound(self, look: int = -1) -> float:
        """The bound at one of the rule's `looks`. The last bound also applies at the final look."""
        bound = self.below if self.above is None else self.above
        assert bound is not None
        return bound[look] if isinstance(bound, list) else bound


class Design(Section):
    id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
    title: Annotated[str, Field(min_length=1, max_length=500)]
    arms: Annotated[list[Name], Field(min_length=2, max_length=20)]
    control: Name | None = None
    max_participants: PositiveCount
    sites: list[Name] = []
    masking: Literal["open", "pharmacist", "kit"]
    kit_days: Annotated[Count, Field(le=3650)] | None = None
    eligibility: list[list[Name]] = []
    strata: dict[Name, Annotated[list[Name], Field(min_length=1)]] = {}
    covariates: Annotated[dict[Name, Covariate], Field(max_length=50)] = {}
    outcomes: Annotated[dict[Name, Outcome], Field(min_length=1, max_length=100)]
    utility: Utility | None = None
    allocation: Allocation
    stopping: Annotated[list[StoppingRule], Field(max_length=100)] = []

    def document(self) -> dict[str, Any]:
        """The design as it is logged, with its defaults spelled out. Optional keys that are not used are left out."""
        return self.model_dump(mode="json", exclude_none=True, exclude=None if self.covariates else {"covariates"})

    @cached_property
    def fields(self) -> dict[str, Outcome]:
        """Each value that can be reported for a participant, with the type that parses it."""
        return {field: kind for name, each in self.outcomes.items() for field, kind in each.fields(name).items()}

    @cached_property
    def subgroup_factor(self) -> str | None:
        """The stratification factor whose levels have their own weights and verdicts."""
        owners = [*self.outcomes.values(), *([self.utility] if self.utility else [])]
        return next((each.model.subgroups.by for each in owners if each.model and each.model.subgroups), None)

    @cached_property
    def subgroups(self) -> tuple[str | None, ...]:
        """The levels of `subgroup_factor`. A design without one has a single subgroup, which has no name."""
        return tuple(self.strata[self.subgroup_factor]) if self.subgroup_factor else (None,)

    def subgroup_of(self, strata: Mapping[str, str]) -> int:
        return self.subgroups.index(strata[self.subgroup_factor]) if self.subgroup_factor else 0

    def by_subgroup(self, rule: StoppingRule) -> bool:
        """Whether the rule gives each subgroup a verdict of its own."""
        return self.target_of(rule).has_subgroups and rule.scope != "overall"

    def judged_arms(self, rule: StoppingRule, control: str | None) -> list[str]:
        """The arms that the rule can give a verdict on.

        No rule closes the control or compares it with itself. A `beats_value` rule judges it only if `arms` names it.
        """
        compares = rule.criterion.compares(self, rule)
        spared = rule.then not in ("win", "stop") or compares == "control" or (compares == "nothing" and not rule.arms)
        return [arm for arm in rule.arms or self.arms if not (spared and arm == control)]

    @cached_property
    def targets(self) -> dict[str, Target]:
        """Everything that has a posterior: each outcome, and the utility."""
        targets = {name: outcome_target(name, outcome, self.arms) for name, outcome in self.outcomes.items()}
        if self.utility:
            targets["utility"] = utility_target(self.utility, self.outcomes, self.arms)
        return targets

    @cached_property
    def target(self) -> Target:
        """The allocation's target, which is also that of any stopping rule that names none."""
        return self.targets[self.target_name]

    @property
    def target_name(self) -> str:
        """An allocation that does not adapt may name no target. It is then the utility, or else the first outcome."""
        return self.allocation.target or ("utility" if self.utility else next(iter(self.outcomes)))

    def section_of(self, target: str) -> Outcome | Utility | None:
        """The table of the design file that defines a target, if there is one."""
        return self.utility if target == "utility" else self.outcomes.get(target)

    def uses_uploaded_draws(self, rule: StoppingRule) -> bool:
        return bool(self.allocation.posterior) and rule.target in (None, self.allocation.target)

    def target_of(self, rule: StoppingRule) -> Target:
        return self.targets[rule.target] if rule.target else self.target

    @cached_property
    def control_index(self) -> int | None:
        return None if self.control is None else self.arms.index(self.control)

    @cached_property
    def ratio(self) -> tuple[int, ...]:
        return tuple(int(share) for share in self._per_arm(self.allocation.ratio, 1))

    @cached_property
    def block_sizes(self) -> tuple[int, ...]:
        return tuple(self.allocation.block_sizes or (2 * sum(self.ratio), 3 * sum(self.ratio)))

    @cached_property
    def min_shares(self) -> tuple[float, ...]:
        return self._per_arm(self.allocation.min_share, 0.0)

    @cached_property
    def max_shares(self) -> tuple[float, ...]:
        return self._per_arm(self.allocation.max_share, 1.0)

    @cached_property
    def max_per_arm(self) -> tuple[float, ...]:
        return self._per_arm(self.allocation.max_per_arm, math.inf)

    def _per_arm(
        self, given: float | Sequence[float] | Mapping[str, float] | None, default: float
    ) -> tuple[float, ...]:
        if isinstance(given, Mapping):
            return tuple(given.get(arm, default) for arm in self.arms)
        if isinstance(given, Sequence):
            return tuple(given)
        return (default if given is None else given,) * len(self.arms)
