"""The final analysis written up for print, with a CONSORT flow diagram and a forest plot."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from equipoise.analysis.results import Analysis
from equipoise.reports import analysis_tables as text
from equipoise.reports.figures import svg
from equipoise.reports.pages import render
from equipoise.reports.palette import MUTED, arm_style

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def analysis_report(analysis: Analysis) -> str:
    """Returns one self-contained HTML page."""
    return render("analysis.html", analysis=analysis, text=text, forest=_forest(analysis))


def _forest(analysis: Analysis) -> Markup | None:
    """Each contrast's first posterior measure, overall and then in each subgroup."""
    arms = list(analysis.arms)
    rows = [
        (text.label(each) + (f", {heading}" if heading else ""), arms.index(each.arm), each.posterior.measures[0])
        for contrasts in zip(*(found.contrasts for _, found in text.scopes(analysis)), strict=True)
        for (heading, _), each in zip(text.scopes(analysis), contrasts, strict=True)
        if each.posterior.measures
    ]
    if not rows:
        return None
    name = rows[0][2].name
    rows = [row for row in rows if row[2].name == name]

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for place, (_, arm, measure) in enumerate(rows):
            style = arm_style(arm)
            axes.plot(measure.interval, [place, place], color=style.color)
            axes.plot(measure.median, place, color=style.color, marker=style.marker)
        axes.axvline(1 if name.endswith("ratio") else 0, color=MUTED, linewidth=0.8)
        if name.endswith("ratio"):
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set_yticks(range(len(rows)), [label if len(label) < 50 else label[:48] + "..." for label, _, _ in rows])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlabel(f"{name.capitalize()}: posterior median and 95% credible interval")
        axes.grid(False)

    return svg(draw, f"Forest plot of the posterior {name} of each contrast", height=0.7 + 0.26 * len(rows))
