"""A model's coefficients in order, with their priors, and the design matrix of a batch of trials."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from equipoise.arrays import Floats, Integers
from equipoise.design import Design, Target
from equipoise.design import regression as section
from equipoise.models.regression.participants import Cells, Participants
from equipoise.stats.glm import families
from equipoise.stats.glm.problem import Problem, Spread


@dataclass(frozen=True, eq=False)
class Terms:
    """The layout of a target's regression.

    The coefficients are, in order: the baseline, the adjustments, the steps in time, the subgroups' departures from
    the arms' effects, and the effects.
    """

    design: Design
    target: Target

    @cached_property
    def model(self) -> section.RegressionModel:
        assert self.target.regression is not None
        return self.target.regression

    @cached_property
    def kind(self) -> section.Kind:
        outcome = self.design.outcomes.get(self.target.name)
        return outcome.type if outcome else "continuous"

    def sign(self, of_means: bool) -> int:
        """1 or -1, which turns an effect, or else a rate or mean, into a benefit."""
        is_hazard = self.kind == "time_to_event" and not of_means  # a longer time to an event is a lower hazard
        return 1 if self.target.higher != is_hazard else -1

    @cached_property
    def treated(self) -> list[int]:
        """The arms that have an effect."""
        return [place for place, arm in enumerate(self.design.arms) if arm != self.design.control]

    @cached_property
    def subgroups(self) -> int:
        return len(self.design.strata[self.model.subgroups.by]) if self.model.subgroups else 0

    @cached_property
    def interval_edges(self) -> Floats:
        return np.array([0.0, *(self.model.intervals or ()), self.target.follow_up_days])

    @cached_property
    def alpha(self) -> Floats:
        assert self.model.baseline is not None
        return np.broadcast_to(np.array(self.model.baseline.alpha, np.float64), len(self.target.scores))

    @cached_property
    def baseline(self) -> int:
        """The number of baseline coefficients: one intercept, the cut points, or a log hazard for each interval."""
        return len(self.alpha) - 1 if self.kind == "ordinal" else len(self.interval_edges) - 1

    @cached_property
    def adjustments(self) -> list[tuple[str, int | None]]:
        """For each adjustment's coefficient: (covariate, None), or (factor, the place of a level)."""
        return [
            (name, level)
            for name in sorted(self.model.adjust)
            for level in (range(1, len(self.design.strata[name])) if name in self.design.strata else [None])
        ]

    @cached_property
    def adjustment_names(self) -> list[str]:
        names = []
        for name, level in self.adjustments:
            if level is None:
                covariate = self.design.covariates[name]
                names.append(f"({name} - {covariate.centre:.12g}) / {covariate.scale:.12g}")
            else:
                names.append(f"{name} = {self.design.strata[name][level]}")
        return names

    @cached_property
    def effects(self) -> int:
        return len(self.treated) * (self.subgroups + 1)

    def contrasts(self, subgroup: int | None) -> Floats:
        """[arm, effect]: each arm's effect in a subgroup, or overall."""
        picked = np.eye(self.subgroups + 1)[-1]
        if subgroup is not None and self.subgroups:
            picked[subgroup] = 1
        return np.kron(picked, np.eye(len(self.design.arms))[:, self.treated])

    def adjustment_columns(self, participants: Participants, cells: Cells) -> Floats:
        """[B, cell, adjustment]"""
        shared = {name: cells.shared(values) for name, values in participants.adjusted.items()}
        columns = np.empty((*cells.shape, len(self.adjustments)))
        for column, (name, level) in enumerate(self.adjustments):
            columns[..., column] = shared[name] if level is None else shared[name] == level
        return columns

    def priors(self, steps: int) -> tuple[Floats, Floats, tuple[Spread, ...]]:
        """The `prior_mean`, `prior_sd` and `spreads` of a `Problem` that has this many steps in time."""
        model, start = self.model, self.baseline + len(self.adjustments)
        departures = self.subgroups * len(self.treated)
        effects = (model.arm_effects.get(self.design.arms[arm], model.effect) for arm in self.treated)
        priors = [
            *[(model.intercept.mean, model.intercept.sd) if model.intercept else (0.0, np.inf)] * self.baseline,
            *((0.0, model.adjust[name]) for name, _ in self.adjustments),
            *[(0.0, np.inf)] * (steps + departures),
            *((prior.mean, prior.sd) for prior in effects),
        ]
        governs: dict[str, slice | Literal["sites", "residual"]] = {
            "residual": "residual",
            "site": "sites",
            "time": slice(start, start + steps),
            "subgroups": slice(start + steps, start + steps + departures),
        }
        spreads = tuple(
            Spread(governs[name], each.scale or each.sd or 0, each.scale is None)
            for name, each in model.spreads.items()
        )
        mean, sd = np.array(priors).T
        return mean, sd, spreads


class Part(NamedTuple):
    """Rows of a batch that have the same number of coefficients."""

    rows: Integers
    problem: Problem
    step_periods: Integers
    """[row, step]: the period that each step in time leads to. One step crosses any empty periods before it."""

    @property
    def step_sizes(self) -> Floats:
        """[row, step]: what each step's coefficient is multiplied by."""
        return _step_sizes(self.step_periods)


def _step_sizes(step_periods: Integers) -> Floats:
    return np.sqrt(np.diff(step_periods, prepend=0))


def problems(terms: Terms, participants: Participants) -> Iterator[Part]:
    """The batch's regression problems, with rows grouped by their numbers of steps in time and of sites.

    A row's problem depends on its own data alone, so that a batch gives what its rows give singly.
    """
    cells = Cells(
        participants.counted,
        [participants.period, participants.site, *participants.adjusted.values(), participants.arm],
    )
    zeros = np.zeros(cells.shape, np.int64)
    period = zeros if participants.period is None else cells.shared(participants.period)
    site = zeros if participants.site is None else cells.shared(participants.site)
    ordered = np.sort(period)
    starts = np.diff(ordered, prepend=0) > 0
    steps, sites = starts.sum(1), np.where(cells.occupied, site + (participants.site is not None), 0).max(1)
    effects = np.eye(len(terms.design.arms))[:, terms.treated][cells.shared(participants.arm)]
    if terms.model.subgroups:
        level = np.eye(terms.subgroups)[cells.shared(participants.adjusted[terms.model.subgroups.by])]
        effects = np.dstack([(level[..., None] * effects[..., None, :]).reshape(*cells.shape, -1), effects])
    adjustments, outcomes = terms.adjustment_columns(participants, cells), _outcomes(terms, participants, cells)
    for step_count, site_count in sorted(set(zip(steps.tolist(), sites.tolist(), strict=True))):
        rows = np.flatnonzero((steps == step_count) & (sites == site_count))
        step_periods = ordered[rows][starts[rows]].reshape(len(rows), step_count)
        time = (period[rows, :, None] >= step_periods[:, None]) * _step_sizes(step_periods)[:, None]
        x = np.dstack([adjustments[rows], time, effects[rows]])
        some = _Outcomes(*(array[rows] for array in outcomes))
        yield Part(rows, _problem(terms, x, site[rows], site_count, some, step_count), step_periods)


class _Outcomes(NamedTuple):
    """`size` and `total` are [B, cell, k], with a k for each baseline coefficient. See `Problem`."""

    size: Floats
    total: Floats
    extra: Floats


def _outcomes(terms: Terms, participants: Participants, cells: Cells) -> _Outcomes:
    if terms.kind == "ordinal":
        counts = cells.count_by(participants.value.astype(np.int64), len(terms.alpha))
        return _Outcomes(counts[..., :-1] + counts[..., 1:], counts[..., 1:], counts.sum(1) + terms.alpha)
    nothing = np.zeros(cells.shape[0])
    if terms.kind == "time_to_event":
        assert participants.days is not None
        edges = terms.interval_edges
        days = [cells.sum(np.clip(participants.days, low, high) - low) for low, high in itertools.pairwise(edges)]
        ended = np.where(participants.value > 0, np.searchsorted(edges[1:-1], participants.days), terms.baseline)
        return _Outcomes(np.dstack(days), cells.count_by(ended, terms.baseline + 1)[..., :-1], nothing)
    size, total = cells.sum(), cells.sum(participants.value)
    if terms.kind == "binary":
        return _Outcomes(size[..., None], total[..., None], nothing)
    means = cells.by_participant(total / np.maximum(size, 1))
    squares = cells.sum((participants.value - means) ** 2).sum(1)
    return _Outcomes(size[..., None], total[..., None], squares)


FAMILIES: dict[section.Kind, families.Family] = {
    "binary": families.Logistic(),
    "continuous": families.Linear(),
    "ordinal": families.ProportionalOdds(),
    "time_to_event": families.PiecewiseExponential(),
}


def _problem(terms: Terms, x: Floats, site: Integers, sites: int, outcomes: _Outcomes, steps: int) -> Problem:
    """The problem, in which a cell of participants becomes one cell for each cut point or interval that it informs."""
    rows, row = len(x), np.arange(len(x))[:, None]
    size, total, extra = outcomes
    baseline: NDArray[Any] = np.broadcast_to(np.eye(terms.baseline), (rows, terms.baseline, terms.baseline))
    if terms.kind == "ordinal":
        baseline = -families.ProportionalOdds.cut_matrix(extra)

        def with_prior(array: NDArray[Any], prior: Any) -> NDArray[Any]:
            return np.concatenate([array, np.broadcast_to(prior, (rows, 1, *array.shape[2:]))], 1)

        size, total = with_prior(size, terms.alpha[:-1] + terms.alpha[1:]), with_prior(total, terms.alpha[1:])
        x, site = with_prior(x, 0.0), with_prior(site, sites)
    size, total = size.reshape(rows, -1), total.reshape(rows, -1)
    used = (size > 0) | (total != 0)
    kept = np.argsort(~used, 1, "stable")[:, : max(used.sum(1).max(), 1)]
    cell, coefficient = np.divmod(kept, terms.baseline)
    mean, sd, spreads = terms.priors(steps)
    return Problem(
        family=FAMILIES[terms.kind],
        x=np.dstack([baseline[row, coefficient], x[row, cell]]),
        site=site[row, cell],
        sites=sites,
        size=size[row, kept],
        total=total[row, kept],
        extra=extra,
        baseline=terms.baseline,
        effects=terms.effects,
        prior_mean=mean,
        prior_sd=sd,
        spreads=spreads,
    )
