"""The design read back in plain words, for a clinician to check against the protocol."""

from collections.abc import Iterator

from equipoise.design.model import Design
from equipoise.design.phrases import listed, number
from equipoise.design.words.allocation import describe_allocation
from equipoise.design.words.outcomes import describe_outcome, describe_utility
from equipoise.design.words.stopping import describe_stopping

MASKING = {
    "open": "The trial is open: the site is told the arm.",
    "pharmacist": "The site is told a randomization number, which its unblinded pharmacist looks up.",
    "kit": "The site is told only the code of a kit to dispense.",
}


def describe(design: Design) -> list[tuple[str, list[str]]]:
    """(heading, sentences) for each part that the design has."""
    sections = [
        ("Trial", _trial(design)),
        *((f"Outcome: {name}", describe_outcome(design, name, each)) for name, each in design.outcomes.items()),
        ("Utility", describe_utility(design)),
        ("Allocation", describe_allocation(design)),
        ("Stopping rules", describe_stopping(design)),
    ]
    return [(heading, said) for heading, sentences in sections if (said := list(sentences))]


def _trial(design: Design) -> Iterator[str]:
    yield f"{design.title.rstrip('.')} ({design.id})."
    yield f"Up to {design.max_participants:,} participants are randomized between {listed(design.arms)}."
    yield f"The control is {design.control}." if design.control else "No arm is a control."
    yield MASKING[design.masking]
    if design.kit_days:
        yield f"A kit is given only if it will not expire within {design.kit_days:,} days of treatment."
    if design.sites:
        yield f"Sites at the start: {listed(design.sites)}."
    for factor, levels in design.strata.items():
        yield f"Each participant's {factor} is recorded as {listed(levels, 'or')}."
    for name, covariate in design.covariates.items():
        low, high, centre = map(number, (*covariate.range, covariate.centre))
        yield (
            f"Each participant's {name} is recorded, from {low} to {high} {covariate.unit}".rstrip()
            + f". Until it is known, it counts as {centre}."
        )
    for subset in design.eligibility:
        yield f"A participant may be restricted to {listed(subset)}."
