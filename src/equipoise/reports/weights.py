"""The plot of each arm's allocation weight, from the first participant to the last."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from equipoise.arrays import Floats
from equipoise.audit.timeline import Timeline
from equipoise.reports.figures import legend, svg
from equipoise.reports.palette import INK, arm_style

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def weights_plot(timeline: Timeline, marks: Sequence[tuple[int, str]] = ()) -> Markup:
    """Stacks the arms' weights in bands that add up to 100%, so that no arm hides another.

    Each of `marks` is a number of participants and a short label, and gets a vertical line.
    """

    def draw(figure: "Figure") -> None:
        from matplotlib.patches import Patch, StepPatch
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        axes, points = figure.subplots(), timeline.points
        styles = [arm_style(index) for index in range(len(timeline.arms))]
        keys = [Patch(facecolor=style.color, hatch=style.hatch, edgecolor="white") for style in styles]
        edges = [point.place - 1 for point in points] + [points[-1].place if points else 1]
        if points:
            tops = np.cumsum(_bands(timeline), 1).T
            for style, top, bottom in zip(styles, tops, [0 * tops[0], *tops], strict=False):
                # `axes.stairs` would take most of the plot's time, to find limits that are set below anyway.
                band = StepPatch(top, edges, baseline=bottom, fc=style.color, hatch=style.hatch, ec="white", lw=0)
                axes.add_artist(band)
                axes.step(edges, [*top, top[-1]], where="post", color="white", linewidth=0.5, zorder=1.2)
        for start, stop in _runs_not_adaptive(timeline):
            axes.axvspan(edges[start], edges[stop], facecolor="white", alpha=0.55, linewidth=0, zorder=1.5)
        for place, label in marks:
            axes.axvline(place, color=INK, linewidth=0.9, linestyle="dashed")
            axes.text(place, 1.01, label, transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=7.5)
        paler = " (paler: not adaptive, shown at the design's ratio)" if _runs_not_adaptive(timeline) else ""
        axes.set(xlabel=f"Participants, in order of assignment{paler}", ylabel="Allocation weight, stacked")
        axes.set(xlim=(0, edges[-1]), ylim=(0, 1))
        axes.grid(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend(figure, keys, timeline.arms)

    return svg(draw, "Each arm's allocation weight, over the participants in order of assignment")


def _runs_not_adaptive(timeline: Timeline) -> list[tuple[int, int]]:
    """The start and the stop of each run of points that did not adapt."""
    runs = groupby(range(len(timeline.points)), lambda index: timeline.points[index].adaptive)
    return [(run[0], run[-1] + 1) for run in (list(indices) for adaptive, indices in runs if not adaptive)]


def _bands(timeline: Timeline) -> Floats:
    """Returns the weights[point, arm] to plot. A draw that did not adapt is shown at the design's ratio."""
    shown = (point.planned or point.weights for point in timeline.points)
    return np.array([[weights.get(arm, 0.0) for arm in timeline.arms] for weights in shown])
