"""The simulation report: operating characteristics of one design or several, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from equipoise.design import Design, describe, describe_rule, design_hash
from equipoise.design.files import key_of
from equipoise.errors import Refused
from equipoise.reports import simulation_plots as plots
from equipoise.reports.pages import render
from equipoise.simulation import Calibration, Result, Scenario, Simulation, accuracy_in_words, equal_randomization

MOST_LOOKS_SHOWN = 20
BY_NAME = ("truth", "correlation", "missing", "drift", "strata", "strata_effects", "covariate_effects", "site_effects")
"""The keys of a scenario whose entries get a line each."""


class Entry(NamedTuple):
    """A design as the report shows it. `label` is its id, numbered if another has the same."""

    label: str
    hash: str
    design: Design


def comparators(designs: Sequence[Design]) -> list[Design]:
    """Equal randomization for each adaptive design, unless that is among the designs already."""
    found: list[Design] = []
    for equal in (equal_randomization(design) for design in designs if design.allocation.adaptive):
        if not any(_without_names(equal) == _without_names(other) for other in (*designs, *found)):
            found.append(equal)
    return found


def simulation_report(
    simulation: Simulation,
    designs: Sequence[Design],
    scenarios: Sequence[Scenario] = (),
    calibrations: Mapping[str, Calibration | str] | None = None,
) -> str:
    """Returns one self-contained HTML page. `designs` holds every design that was simulated, comparators included.

    Given the `scenarios`, the report also states everything that each one assumed. Given the `calibrations` from
    `at_equal_error`, it compares the designs' power.
    """
    entries = _entries(simulation, designs)
    by_scenario: dict[str, dict[str, Result]] = {}
    for result in simulation.results:
        by_scenario.setdefault(result.scenario, {})[entries[result.design_hash].label] = result
    by_label = {entry.label: entry for entry in entries.values()}
    arms = list(dict.fromkeys(arm for entry in entries.values() for arm in entry.design.arms))
    return render(
        "simulation.html",
        simulation=simulation,
        entries=by_label,
        scenarios=by_scenario,
        assumed={
            each.name: list(_assumed("", each.model_dump(exclude={"name"}, exclude_defaults=True)))
            for each in scenarios
        },
        overview=plots.overview(by_scenario, list(by_label)),
        shares={name: plots.shares(name, results, arms) for name, results in by_scenario.items()},
        sizes={name: plots.sizes(name, results, arms) for name, results in by_scenario.items()},
        calibrations={entries[key].label: each for key, each in (calibrations or {}).items() if key in entries},
        accuracy=accuracy_in_words(simulation.exact),
        stops=_stops,
        describe=describe,
        describe_rule=describe_rule,
        decimals=_decimals,
    )


def _entries(simulation: Simulation, designs: Sequence[Design]) -> dict[str, Entry]:
    given = {design_hash(design): design for design in designs}
    simulated = {result.design_hash: result.design for result in simulation.results}
    if not simulated:
        raise Refused("The simulation has no results to report.")
    if lacking := [name for digest, name in simulated.items() if digest not in given]:
        raise Refused(f"The report needs each design exactly as it was simulated, and lacks {', '.join(lacking)}.")
    ids = list(simulated.values())
    entries = {}
    for place, (digest, name) in enumerate(simulated.items()):
        label = name if ids.count(name) == 1 else f"{name} ({ids[: place + 1].count(name)})"
        entries[digest] = Entry(label, digest, given[digest])
    return entries


class Stops(NamedTuple):
    """The trials that verdicts end at one look, or at a run of looks."""

    looks: str
    participants: float
    chance: float
    error: float
    with_win: float
    so_far: float


def _stops(result: Result) -> Iterator[Stops]:
    step, so_far = max(-(-len(result.looks) // MOST_LOOKS_SHOWN), 1), 0.0
    for start in range(0, len(result.looks), step):
        some = result.looks[start : start + step]
        chance = sum(each.prob_stop for each in some)
        so_far += chance
        yield Stops(
            looks=f"{some[0].look} to {some[-1].look}" if len(some) > 1 else str(some[0].look),
            participants=sum(each.prob_stop * each.mean_participants for each in some) / chance,
            chance=chance,
            error=(chance * max(1 - chance, 0) / result.reps) ** 0.5,
            with_win=sum(each.prob_win for each in some),
            so_far=so_far,
        )


def _without_names(design: Design) -> dict[str, Any]:
    return design.document() | {"id": None, "title": None}


def _assumed(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each key of a scenario with its value, as its file has them."""
    if isinstance(value, Mapping) and (not key or key in BY_NAME):
        for name, inner in value.items():
            yield from _assumed(key_of(key, name), inner)
    elif value is not None and value != []:
        yield key, _spelled(value)


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{name} = {_spelled(inner)}" for name, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _decimals(scale: float) -> int:
    """The number of decimals that shows three significant figures of a number of this size."""
    return max(2 - int(f"{scale:e}".partition("e")[2]), 0) if scale else 3
