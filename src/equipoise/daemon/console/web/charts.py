"""Positions in the small charts that the templates draw. They are percentages, so that text keeps its size."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import TypeVar

from equipoise.models.report import Estimate
from equipoise.trial.views.rules import RuleHistory, RuleReport
from equipoise.trial.views.summary import ArmSummary

Point = TypeVar("Point")

MOST_MONTHS = 24
MOST_POINTS = 100
LEAST_PROBABILITY = 0.0002


@dataclass(frozen=True)
class Axis:
    """An axis's ticks, and the number of decimals that tells them apart."""

    ticks: list[float]
    decimals: int

    def at(self, value: float) -> str:
        return f"{100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2f}%"


def interval_axis(arms: Iterable[ArmSummary], marks: Iterable[float] = ()) -> Axis | None:
    """An axis with round ticks that spans every arm's credible interval and the `marks`."""
    ends = [end for arm in arms for end in arm.interval or ()]
    if not ends or not all(map(math.isfinite, ends)):
        return None
    ends += marks
    low, high = min(ends), max(ends)
    span = high - low or abs(high) or 1
    power = math.floor(math.log10(span / 5))
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10.0**power) >= span / 5)
    first = math.floor(low / step)
    ticks = [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return Axis(ticks, max(0, -math.floor(math.log10(step) + 1e-9)))


def outline(curve: Sequence[tuple[float, float]], axis: Axis) -> str:
    """A density as a polygon's points in a box of 100 by 100, with its peak at the top."""
    peak = max(density for _, density in curve) or 1
    points = [(curve[0][0], 0.0), *curve, (curve[-1][0], 0.0)]
    return " ".join(f"{axis.at(value)[:-1]},{100 - 100 * density / peak:.1f}" for value, density in points)


def monthly_columns(by_month: Mapping[str, int], now: datetime) -> list[tuple[date, int]]:
    """The latest months up to this one, the empty ones included."""
    if not by_month:
        return []
    months = {12 * int(key[:-3]) + int(key[-2:]) - 1: count for key, count in by_month.items()}
    last = max(*months, 12 * now.year + now.month - 1)
    shown = range(max(min(months), last - MOST_MONTHS + 1), last + 1)
    return [(date(month // 12, month % 12 + 1, 1), months.get(month, 0)) for month in shown]


def probability_height(probability: float) -> float:
    """A probability's distance from the top of a chart, on the logit scale, which spreads out bounds such as 99%."""
    widest = math.log(1 / LEAST_PROBABILITY - 1)
    clipped = min(max(probability, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    return round(50 - 50 * math.log(clipped / (1 - clipped)) / widest, 2)


def thinned(points: Sequence[Point]) -> Sequence[Point]:
    """At most MOST_POINTS, evenly spread, with the first and the last."""
    if len(points) <= MOST_POINTS:
        return points
    return [points[step * (len(points) - 1) // (MOST_POINTS - 1)] for step in range(MOST_POINTS)]


def rules_with_histories(
    rules: Sequence[RuleReport], histories: Sequence[RuleHistory]
) -> list[tuple[RuleReport | RuleHistory, RuleReport | None, RuleHistory | None]]:
    """Each rule, with its present report and its history. One that was amended away has only a history."""
    now = {(rule.rule, rule.in_words, rule.subgroup): rule for rule in rules}
    past = {(rule.rule, rule.in_words, rule.subgroup): rule for rule in histories}
    return [(now.get(key) or past[key], now.get(key), past.get(key)) for key in {**now, **past}]


def on_own_scale(estimate: Estimate, is_ratio: bool) -> list[float]:
    """The estimate and the ends of its interval. A model holds a ratio as its logarithm."""
    return [math.exp(min(value, 700)) if is_ratio else value for value in (estimate.mean, *estimate.interval)]
