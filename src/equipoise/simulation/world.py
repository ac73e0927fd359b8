"""The keys of a scenario, which say what is true in the simulated trials."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from equipoise.arrays import Floats
from equipoise.design import Design
from equipoise.design.fields import Count, Number, Positive, Probability, Section
from equipoise.simulation.laws import LAWS, Law, Spread, Truth

Days = Annotated[Number, Field(ge=0, le=36_500)]
Chances = Probability | dict[str, Probability]
"""One probability for all arms, or a table with one for each."""
Effect = Number | dict[str, Number]
"""An effect on the linear predictor. It is one number for all arms, or a table of some arms."""


class Restriction(Section):
    arms: list[str]
    share: Probability


class Drift(Section):
    """A `line` reaches the change at the last participant, and a `step` makes it `at` a share of the recruitment.

    A `season` swings by the change either way, once in `period_days`.
    """

    change: Number
    shape: Literal["line", "step", "season"] = "line"
    at: Probability = 0.5
    period_days: Positive = 365.0


class World(Section):
    """One table of the scenario file, without its name. Outcomes, arms, levels and sites are given by name."""

    truth: dict[str, dict[str, Truth]]
    correlation: dict[str, dict[str, Annotated[Number, Field(gt=-1, lt=1)]]] = {}
    accrual_per_day: Annotated[Number, Field(ge=0.001, le=1e6)] | None = None
    missing: dict[str, Chances] = {}
    dropout: Chances | None = None
    reporting_days: dict[str, Days] = {}
    drift: dict[str, Number | Drift] = {}
    strata: dict[str, dict[str, Probability]] = {}
    covariates: dict[str, Spread] = {}
    sites: Annotated[int, Field(strict=True, ge=1, le=1000)] | dict[str, Probability] | None = None
    strata_effects: dict[str, dict[str, dict[str, Effect]]] = {}
    covariate_effects: dict[str, dict[str, Effect]] = {}
    site_effects: dict[str, dict[str, Effect]] = {}
    site_sd: dict[str, Positive] = {}
    eligibility: list[Restriction] = []
    joins: dict[str, Count] = {}
    committee_days: Days | None = None

    def correlations(self, outcomes: Sequence[str]) -> Floats:
        matrix = np.eye(len(outcomes))
        for first, others in self.correlation.items():
            for second, value in others.items():
                pair = [outcomes.index(first), outcomes.index(second)]
                matrix[pair, pair[::-1]] = value
        return matrix

    def law(self, design: Design, name: str) -> Law:
        outcome = design.outcomes[name]
        return LAWS[outcome.type](outcome, [self.truth[name][arm] for arm in design.arms])

    def drift_of(self, name: str) -> Drift:
        drift = self.drift.get(name, 0.0)
        return drift if isinstance(drift, Drift) else Drift(change=drift)

    def drift_at(self, design: Design, name: str, progress: Floats) -> Floats:
        """Returns the drift[participant, 1] at each `progress`, or a single row if there is no drift.

        `progress` runs from 0 at the first participant to 1 at the last. A season follows the day on which each
        participant is expected.
        """
        drift = self.drift_of(name)
        if not drift.change:
            return np.zeros((1, 1))
        if drift.shape == "season":
            days = progress * design.max_participants / (self.accrual_per_day or 1)
            progress = np.sin(2 * np.pi * days / drift.period_days)
        elif drift.shape == "step":
            progress = np.where(progress >= drift.at, 1.0, 0.0)
        return drift.change * progress[:, None]

    def site_shares(self, design: Design) -> dict[str, float]:
        if isinstance(self.sites, dict):
            return {site: self.sites.get(site, 0.0) for site in design.sites or self.sites}
        return dict.fromkeys(design.sites or map(str, range(1, (self.sites or 1) + 1)), 1.0)

    def varies(self, name: str) -> bool:
        """Whether strata, covariates or sites affect the outcome."""
        tables = self.strata_effects, self.covariate_effects, self.site_effects, self.site_sd
        return any(name in table for table in tables)


class Scenario(World):
    name: str
