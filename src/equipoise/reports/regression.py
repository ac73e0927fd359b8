"""Plots of a fitted regression, as SVG: a forest plot by subgroup, the time trend and survival curves."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from markupsafe import Markup

from equipoise.arrays import Floats
from equipoise.models.report import Estimate, RegressionReport
from equipoise.reports.figures import legend, svg
from equipoise.reports.palette import INK, MUTED, arm_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHARED_BASELINE = "the arms' shared baseline"


def regression_plots(report: RegressionReport) -> list[tuple[str, Markup]]:
    """(caption, plot) for each plot that the model has."""
    against, neutral = report.control or SHARED_BASELINE, 0 if report.measure == "difference" else 1
    side = "over" if report.benefit == "higher" else "under"
    caption = f"Each arm's {report.measure} for {report.target} against {against}, with its 95% interval."
    plots = [(f"{caption} A value {side} {neutral} is a benefit.", forest_plot(report))]
    if len(report.trend) > 1:
        caption = f"The fitted drift in {report.target}: each period's {report.measure} against the first"
        plots.append((f"{caption}, with its 95% interval.", trend_plot(report)))
    if report.survival:
        caption = f"The fitted chance of being free of {report.target}, for a participant of average risk"
        plots.append((f"{caption}, with its 95% interval.", survival_plot(report)))
    return plots


def forest_plot(report: RegressionReport) -> Markup:
    rows = [(row, row.effect) for arm in report.arms for row in report.effects if row.arm == arm and row.effect]
    by_subgroup = any(row.subgroup for row, _ in rows)
    values = _shown(report, [effect for _, effect in rows])

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for place, ((row, _), (middle, low, high)) in enumerate(zip(rows, values.T, strict=True)):
            colour = arm_style(report.arms.index(row.arm)).color
            axes.plot([low, high], [place, place], color=colour)
            axes.plot(middle, place, "s" if row.subgroup else "D", color=colour)
        names = [f"{row.arm}, {row.subgroup or 'overall'}" if by_subgroup else row.arm for row, _ in rows]
        labels = [f"{name} (n = {row.participants:,})" for name, (row, _) in zip(names, rows, strict=True)]
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(False)
        figures = axes.secondary_yaxis("right")
        figures.set_yticks(range(len(rows)), ["{:.3g} ({:.3g} to {:.3g})".format(*each) for each in values.T])
        figures.spines["right"].set_visible(False)
        for side in (axes, figures):
            side.tick_params("y", length=0, labelcolor=INK)
        _measure_axis(axes, "x", report, f"against {report.control or SHARED_BASELINE}")

    return svg(draw, f"Forest plot of each arm's {report.measure}", 0.8 + 0.27 * len(rows))


def trend_plot(report: RegressionReport) -> Markup:
    def draw(figure: "Figure") -> None:
        axes, periods = figure.subplots(), list(report.trend)
        middle, low, high = _shown(report, list(report.trend.values()))
        axes.fill_between(periods, low, high, color=MUTED, alpha=0.2, linewidth=0)
        axes.plot(periods, middle, ".-", color=INK)
        axes.set_xlabel("Period")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        _measure_axis(axes, "y", report, "against period 1")

    return svg(draw, f"The fitted drift in {report.target} over time", 2.6)


def survival_plot(report: RegressionReport) -> Markup:
    def draw(figure: "Figure") -> None:
        axes, lines = figure.subplots(), []
        for curve in report.survival:
            style = arm_style(report.arms.index(curve.arm))
            middle, low, high = 100 * _columns(curve.chances)
            axes.fill_between(curve.days, low, high, color=style.color, alpha=0.12, linewidth=0)
            lines += axes.plot(curve.days, middle, color=style.color, linestyle=style.linestyle)
        axes.set(xlabel="Days since randomization", ylabel=f"Free of {report.target} (%)", ylim=(0, 101))
        axes.margins(x=0)
        legend(figure, lines, [curve.arm for curve in report.survival])

    return svg(draw, f"Each arm's fitted chance of being free of {report.target}")


def _columns(estimates: list[Estimate]) -> Floats:
    return np.array([(each.mean, *each.interval) for each in estimates]).T


def _shown(report: RegressionReport, estimates: list[Estimate]) -> Floats:
    """The means and the two ends, as ratios where the model's scale is a logarithm."""
    return _columns(estimates) if report.measure == "difference" else np.exp(_columns(estimates))


def _measure_axis(axes: "Axes", name: Literal["x", "y"], report: RegressionReport, against: str) -> None:
    from matplotlib import ticker

    axis, ratio = axes.xaxis if name == "x" else axes.yaxis, report.measure != "difference"
    (axes.axvline if name == "x" else axes.axhline)(float(ratio), color=MUTED, linewidth=0.8, zorder=1)
    axis.set_label_text(f"{report.measure.capitalize()} {against}")
    if ratio:
        axes.set(**{f"{name}scale": "log"})
        low, high = axis.get_view_interval()
        close = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
        axis.set_major_locator(
            close if high / low < 6 else ticker.LogLocator(subs=(1, 2, 5) if high / low < 1e3 else (1,))
        )
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(ticker.NullLocator())
