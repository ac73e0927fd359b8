"""The plots of a simulation report. Colours stand for arms, and marker shapes for designs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from markupsafe import Markup

from equipoise.reports.figures import legend, svg
from equipoise.reports.palette import INK, MUTED, RULE, arm_style
from equipoise.simulation import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Results = Mapping[str, Result]
"""One scenario's results, keyed by the label of the design."""

SHAPES = "osD^vP*X"
ACROSS = 3
LONGEST_LABEL = 26


def overview(scenarios: Mapping[str, Results], designs: Sequence[str]) -> Markup:
    """The chance of a win and the mean size, each with two Monte Carlo standard errors either side."""

    def draw(figure: "Figure") -> None:
        from matplotlib.ticker import PercentFormatter

        wins, sizes = figure.subplots(1, 2, sharey=True)
        marks = {}
        for row, results in enumerate(scenarios.values()):
            for label, result in results.items():
                index = designs.index(label)
                level = row + 0.7 * ((index + 0.5) / len(designs) - 0.5)
                shape, fill = SHAPES[index % len(SHAPES)], "white" if index % 2 else INK
                for axes, value, error in (
                    (wins, result.prob_win, result.prob_win_se),
                    (sizes, result.mean_participants, result.mean_participants_se),
                ):
                    axes.hlines(level, max(value - 2 * error, 0), value + 2 * error, color=INK, linewidth=1)
                    (marks[label],) = axes.plot(value, level, shape, c=INK, mfc=fill, ms=4.5, clip_on=False)
        for axes, title in ((wins, "Chance that an arm wins"), (sizes, "Mean participants")):
            axes.set(title=title, ylim=(len(scenarios) - 0.5, -0.5))
            axes.grid(visible=False, axis="y")
            axes.grid(axis="x")
            axes.tick_params(axis="y", length=0, pad=7)
            for row in range(1, len(scenarios)):
                axes.axhline(row - 0.5, color=RULE, linewidth=0.6)
        wins.set(xlim=(0, 1), yticks=range(len(scenarios)), yticklabels=map(_short, scenarios))
        wins.xaxis.set_major_formatter(PercentFormatter(1))
        sizes.set_xlim(0, sizes.get_xlim()[1] * 1.04)
        _count_along(sizes)
        legend(figure, list(marks.values()), list(marks))

    height = 0.6 + len(scenarios) * max(0.35, 0.15 * len(designs))
    return svg(draw, "The chance that an arm wins, and the mean number of participants, by scenario and design", height)


def shares(scenario: str, results: Results, arms: Sequence[str]) -> Markup:
    """Each arm's share of the assignments as recruitment goes on, in a panel for each design."""

    def draw(figure: "Figure") -> None:
        from matplotlib.ticker import PercentFormatter

        lines, highest = {}, 0.0
        for axes, result in zip(_panels(figure, results), results.values(), strict=True):
            for name, arm in result.arms.items():
                style, found = arm_style(arms.index(name)), [float("nan") if s is None else s for s in arm.shares]
                (lines[name],) = axes.plot(
                    [0, *result.periods], [found[0], *found], c=style.color, ls=style.linestyle, drawstyle="steps-pre"
                )
                highest = max(highest, *(share or 0 for share in arm.shares))
            axes.set(xlim=(0, result.periods[-1]), xlabel="Participants so far")
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.axes[0].set(ylim=(0, min(highest * 1.15, 1.02)), ylabel="Share of assignments")
        legend(figure, list(lines.values()), list(lines))

    return svg(draw, f"Each arm's share of the assignments over the trial, in scenario {scenario}", _height(results))


def sizes(scenario: str, results: Results, arms: Sequence[str]) -> Markup:
    """The spread over trials of the participants on each arm and in all, in a panel for each design."""

    def draw(figure: "Figure") -> None:
        for axes, result in zip(_panels(figure, results), results.values(), strict=True):
            spreads = [(arms.index(name), arm.participants) for name, arm in result.arms.items()]
            for row, spread in [*spreads, (len(arms), result.participants)]:
                colour = arm_style(row).color if row < len(arms) else MUTED
                low, lower, median, upper, high = map(spread.quantile, (0.05, 0.25, 0.5, 0.75, 0.95))
                axes.hlines(row, low, high, color=colour, linewidth=1.2)
                axes.hlines(row, lower, upper, color=colour, linewidth=6)
                axes.plot(median, row, "o", mfc="white", mec=colour, ms=4.5)
            axes.set(xlim=(0, 1.04 * max(each.periods[-1] for each in results.values())), xlabel="Participants")
            axes.grid(visible=False, axis="y")
            axes.grid(axis="x")
            axes.tick_params(axis="y", length=0, pad=7)
        names = [*map(_short, arms), "Whole trial"]
        figure.axes[0].set(ylim=(len(arms) + 0.6, -0.6), yticks=range(len(names)), yticklabels=names)

    height = _height(results, 0.75 + 0.18 * (len(arms) + 1))
    return svg(draw, f"How the numbers of participants vary from trial to trial, in scenario {scenario}", height)


def _panels(figure: "Figure", results: Results) -> list["Axes"]:
    rows, columns = _grid(results)
    panels: list[Axes] = []
    for place, label in enumerate(results):
        axes = figure.add_subplot(rows, columns, place + 1, sharey=panels[0] if panels else None)
        axes.set_title(_short(label))
        axes.tick_params(labelleft=place % columns == 0)
        _count_along(axes)
        panels.append(axes)
    return panels


def _grid(results: Results) -> tuple[int, int]:
    rows = -(-len(results) // ACROSS)
    return rows, -(-len(results) // rows)


def _height(results: Results, of_a_row: float = 1.9) -> float:
    return of_a_row * _grid(results)[0]


def _count_along(axes: "Axes") -> None:
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _short(name: str) -> str:
    """Shortens a long name in the middle, because long names often differ only at the end."""
    return name if len(name) <= LONGEST_LABEL else f"{name[:14]}\N{HORIZONTAL ELLIPSIS}{name[-11:]}"
