"""From a scenario to random participants, and to the true values that their outcomes estimate.

Each participant has one latent number for each outcome, which gives that outcome under every arm.
Outcomes depend on each other through those numbers: a Gaussian copula.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from equipoise.allocation.ppb import Floats, Integers, Mask
from equipoise.design import Binary, Continuous, Design, Target
from equipoise.simulation.cohort import Cohort, Numbers, random_tickets, uniform
from equipoise.simulation.scenarios import Scenario, Spread

KNOTS = np.linspace(0, 1, 17)
"""How far recruitment has got, at the points between which true values are interpolated."""


@dataclass(frozen=True)
class Law:
    """One outcome's distribution on each arm, at each `progress` from first participant (0) to last (1)."""

    design: Design
    scenario: Scenario
    name: str

    def values(self, latent: Numbers, arms: Integers, progress: Floats) -> Numbers:
        """Measurements, or levels counted from 0, for latent[participant, trial]: normal, or uniform."""
        if isinstance(self.design.outcomes[self.name], Continuous):
            return _on(self.means(progress), arms) + self._spreads()[:, 1].take(arms) * latent
        first, *others = self._cuts(progress).astype(latent.dtype)
        level = (latent >= _on(first, arms)).view(np.uint8)
        for cut in others:
            level += latent >= _on(cut, arms)
        return level

    def means(self, progress: Floats) -> Floats:
        """The mean score[progress, arm]; one row if there is no drift."""
        outcome = self.design.outcomes[self.name]
        if isinstance(outcome, Continuous):
            return self._spreads()[:, 0] + self._shift(progress)
        scores = np.array(list(outcome.scale.values()))
        means: Floats = scores[0] + np.tensordot(np.diff(scores), 1 - self._cuts(progress), 1)
        return means

    def _shift(self, progress: Floats) -> Floats:
        change = self.scenario.drift.get(self.name)
        return change * progress[:, None] if change else np.zeros((1, 1))

    def _spreads(self) -> Floats:
        known = self.design.targets[self.name].sd
        given = [self.scenario.truth[self.name][arm] for arm in self.design.arms]
        return np.array([(each.mean, each.sd) if isinstance(each, Spread) else (each, known) for each in given])

    def _cuts(self, progress: Floats) -> Floats:
        """P(at or under each level but the last)[level, progress, arm]."""
        given = np.array([self.scenario.truth[self.name][arm] for arm in self.design.arms])
        if isinstance(self.design.outcomes[self.name], Binary):
            return np.array([1 - given - self._shift(progress)])
        under = (given.cumsum(1) / given.sum(1, keepdims=True)).T[:-1, None]
        return np.array(under / (under + (1 - under) * np.exp(self._shift(progress))))


def _on(table: Floats, arms: Integers) -> Floats:
    """table[participant or 1, arm] at arms[participant, trial]."""
    places = arms if len(table) == 1 else arms + np.arange(len(table))[:, None] * table.shape[1]
    found: Floats = table.take(places)
    return found


@dataclass(frozen=True)
class Outcomes:
    """latent[outcome][participant, trial], and uniform numbers in `lost` that say who goes missing."""

    design: Design
    scenario: Scenario
    latent: Mapping[str, Numbers]
    lost: Mapping[str, Numbers]
    progress: Floats

    def observe(self, target: Target, some: slice, arms: Integers) -> tuple[Numbers, Mask | None]:
        """`Target.observe`, for many participants at once."""
        total: Numbers | None = None
        present: Mask | None = None
        for index, (name, outcome) in enumerate(target.components.items()):
            law = Law(self.design, self.scenario, name)
            values = law.values(self.latent[name][some], arms, self.progress[some])
            if name in self.lost:
                chance = self.scenario.missing[name]
                chances = [chance[arm] if isinstance(chance, dict) else chance for arm in self.design.arms]
                kept = self.lost[name][some] >= np.take(chances, arms)
                if outcome.substitute is None:
                    present = kept if present is None else present & kept
                else:
                    stand_in = self.design.targets[name].observe({name: None})
                    assert stand_in is not None
                    values = np.where(kept, values, stand_in)
            if not target.categorical:
                assert target.weights
                scores = values if isinstance(outcome, Continuous) else np.take([*outcome.scale.values()], values)
                values = target.weights[index] * scores
                total = values if total is None else total + values
            else:
                total = values if total is None else total * np.int64(len(self.design.targets[name].cells)) + values
        assert total is not None
        return total, present


def draw_cohort(design: Design, scenario: Scenario, trials: int, rng: np.random.Generator) -> Cohort:
    size = design.max_participants
    shape = (size, trials)

    def choose(chances: Iterable[float]) -> Numbers:
        cumulative = np.cumsum(list(chances))
        drawn, chosen = uniform(rng, shape), np.zeros(shape, "int32")
        for cut in cumulative[:-1] / cumulative[-1]:
            chosen += drawn >= np.float32(cut)
        return chosen

    if scenario.correlation:
        latent = _dependent(design, scenario, rng.standard_normal((len(design.outcomes), *shape)))
    else:
        latent = {
            name: rng.standard_normal(shape) if isinstance(each, Continuous) else uniform(rng, shape)
            for name, each in design.outcomes.items()
        }
    lost = {name: uniform(rng, shape) for name in design.outcomes if name in scenario.missing}
    factors = [(levels, scenario.strata.get(factor)) for factor, levels in design.strata.items()]
    if design.allocation.stratify_by_site and design.sites:
        factors.append((design.sites, scenario.sites))
    shares = [
        sum(each.share for each in scenario.eligibility if set(each.arms) == set(subset))
        for subset in design.eligibility
    ]
    rate = scenario.accrual_per_day
    return Cohort(
        *random_tickets(design, rng, size, trials),
        observe=Outcomes(design, scenario, latent, lost, np.linspace(0, 1, size)).observe,
        days=rng.exponential(1 / rate, shape).cumsum(0) if rate else None,
        levels=tuple(choose(given[each] if given else 1 for each in levels) for levels, given in factors),
        groups=choose([max(1 - sum(shares), 0), *shares]) if any(shares) else None,
    )


def _dependent(design: Design, scenario: Scenario, normals: Floats) -> dict[str, Numbers]:
    from scipy.special import ndtr

    mixed = np.tensordot(np.linalg.cholesky(scenario.correlations(list(design.outcomes))), normals, 1)
    return {
        name: z if isinstance(outcome, Continuous) else ndtr(z)
        for (name, outcome), z in zip(design.outcomes.items(), mixed, strict=True)
    }


def true_values(design: Design, scenario: Scenario, target: Target) -> Floats:
    """[knot, arm]: the target's true mean over everyone enrolled by each of KNOTS, with nothing missing."""
    if target.weights:
        means = [Law(design, scenario, name).means(KNOTS) for name in target.components]
        values = sum(weight * mean for weight, mean in zip(target.weights, means, strict=True))
    else:
        values = np.array(
            [_mean_of_table(design, scenario, target, knot) for knot in KNOTS[: None if scenario.drift else 1]]
        )
    each = np.broadcast_to(values, (len(KNOTS), len(design.arms)))
    trapezoids = (each[1:] + each[:-1]).cumsum(0) / 2
    return np.vstack([each[0], trapezoids / np.arange(1, len(KNOTS))[:, None]])


def _mean_of_table(design: Design, scenario: Scenario, target: Target, progress: float) -> Floats:
    """A table's mean depends on how its outcomes go together. Quasi-Monte Carlo, on 65,536 fixed points."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    points = qmc.Sobol(len(design.outcomes), scramble=False).random_base2(16) + 2.0**-17
    latent = _dependent(design, scenario, ndtri(points.T)[:, None])
    outcomes = Outcomes(design, scenario, latent, {}, np.array([progress]))
    cells = [outcomes.observe(target, slice(1), np.array([[arm]]))[0] for arm in range(len(design.arms))]
    means: Floats = np.array(target.scores)[np.array(cells, np.int64)].mean((1, 2))
    return means
