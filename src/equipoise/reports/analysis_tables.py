"""The tables of an analysis as text, which the terminal and the written report both show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from equipoise.analysis.results import Analysis, ArmAnalysis, Contrast, Estimate, Standard, SubgroupAnalysis

ABSENT = "-"
WIDENED = "* A verdict ended these data early, and the interval is widened to allow for that."


class Table(NamedTuple):
    """The first `left` columns hold words, and the others figures."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    left: int
    notes: Sequence[str] = ()


def figure(value: float | None) -> str:
    if value is None:
        return ABSENT
    if value and not 0.001 <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value:z,.{4 if abs(value) < 10 else 2}f}"


def probability(value: float | None) -> str:
    """Formats a probability to four decimals, and never as 0 or 1."""
    if value is None:
        return ABSENT
    return ">0.9999" if value > 0.9999 else "<0.0001" if value < 0.0001 else f"{value:.4f}"


def interval(ends: tuple[float, float | None] | None) -> str:
    return ABSENT if ends is None else f"{figure(ends[0])} to {'infinity' if ends[1] is None else figure(ends[1])}"


def label(contrast: Contrast) -> str:
    return f"{contrast.arm} against {contrast.versus}"


def scopes(analysis: Analysis) -> list[tuple[str | None, SubgroupAnalysis]]:
    """Everyone, and then each subgroup under its heading."""
    by_level = [(f"{analysis.subgroup_factor} = {level}", each) for level, each in analysis.subgroups.items()]
    return [(None, SubgroupAnalysis(analysis.arms, analysis.contrasts)), *by_level]


def tables(analysis: Analysis, found: SubgroupAnalysis) -> list[Table]:
    """A trial that adapted shows its AIPW estimates, and any other the standard ones."""
    estimates = _weighted(found) if analysis.adapted else _standard(found)
    return [_arms(analysis, found), _posterior_contrasts(found), estimates, _p_values(found)]


def _arms(analysis: Analysis, found: SubgroupAnalysis) -> Table:
    arms = found.arms.values()
    some_closed = not all(arm.open for arm in arms) and any(arm.prob_best_of_open is not None for arm in arms)
    headers = ["Arm", "State", "Outcomes", "Posterior mean", "95% credible interval", "P(best)", "P(best of open)"]
    rows = [
        [
            name,
            _state(arm),
            f"{arm.posterior.observed:,}",
            figure(arm.posterior.posterior_mean),
            interval(arm.posterior.interval),
            probability(arm.prob_best),
            probability(arm.prob_best_of_open),
        ]
        for name, arm in found.arms.items()
    ]
    width = len(headers) - (not some_closed)
    return Table(f"Posterior {analysis.parameter}", headers[:width], [row[:width] for row in rows], 2)


def _state(arm: ArmAnalysis) -> str:
    return "won" if arm.won else "open" if arm.open else "closed"


def _posterior_contrasts(found: SubgroupAnalysis) -> Table:
    rows = []
    for each in found.contrasts:
        name, overall = label(each), [f"{each.posterior.outcomes:,}", probability(each.prob_better)]
        measures = [[m.name, figure(m.median), interval(m.interval)] for m in each.posterior.measures]
        for measure in measures or [[ABSENT] * 3]:
            rows.append([name, *measure, *overall])
            name, overall = "", ["", ""]
    headers = ["Contrast", "Measure", "Median", "95% credible interval", "Outcomes", "P(better)"]
    return Table("Posterior contrasts", headers, rows, 2)


def _named(found: SubgroupAnalysis) -> list[tuple[str, ArmAnalysis | Contrast]]:
    return [*found.arms.items(), *((label(each), each) for each in found.contrasts)]


def _weighted(found: SubgroupAnalysis) -> Table:
    estimates = [(name, each.aipw) for name, each in _named(found)]
    rows = [
        [name, f"{e.outcomes:,}", figure(e.estimate), figure(e.standard_error), interval(e.interval) + " *" * e.widened]
        for name, e in estimates
        if e.estimate is not None
    ]
    headers = ["Arm or difference", "Outcomes", "Estimate", "Standard error", "95% confidence interval"]
    return Table("Adaptively weighted AIPW estimates", headers, rows, 1, _notes([each for _, each in estimates]))


def _standard(found: SubgroupAnalysis) -> Table:
    analyses = [(name, each.standard) for name, each in _named(found) if each.standard]

    def rows() -> Iterator[list[str]]:
        for name, each in analyses:
            outcomes = f"{each.outcomes:,}" if each.events is None else f"{each.events:,} of {each.outcomes:,}"
            for e in each.estimates:
                yield [name, e.name, e.method, outcomes, figure(e.estimate), interval(e.interval) + " *" * each.widened]
                name = outcomes = ""

    headers = ["Arm or contrast", "Measure", "Method", "Outcomes", "Estimate", "95% confidence interval"]
    return Table("Standard estimates", headers, list(rows()), 3, _notes([each for _, each in analyses]))


def _p_values(found: SubgroupAnalysis) -> Table:
    tested = [(label(each), each.p_values) for each in found.contrasts if each.p_values]
    rows = [[name, each.method, probability(each.better), probability(each.worse)] for name, each in tested]
    note = "They are not adjusted for the number of contrasts." if rows else "No contrast has enough outcomes."
    headers = ["Contrast", "Method", "p for better", "p for worse"]
    return Table("One-sided p-values", headers, rows, 2, [note] * (len(rows) != 1))


def _notes(estimates: Sequence[Estimate | Standard]) -> list[str]:
    widened = [WIDENED] * any(each.widened for each in estimates)
    return widened + list(dict.fromkeys(each.why_not for each in estimates if each.why_not))
