"""Whatever a design file holds, it is refused or it can be described and weighed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.allocation.adaptive import allocation_weights, probability_kinds
from equipoise.design import (
    KINDS,
    Allocation,
    cautions,
    changes_science,
    checked_design,
    describe,
    parse_design,
    template,
)
from equipoise.errors import Refused
from tests.allocation.designs import controls
from tests.design.documents import BASE, THRESHOLD, balanced, table, varied

pytestmark = pytest.mark.usefixtures("capped")

STARTS = [{}, THRESHOLD, table(50, 0, 100, 30), balanced("minimization", p=0.8)]
WORDS = st.sampled_from(
    ["", "A", "C", "pain", "grade", "response", "utility", "value", "alpha", "sqrt", "n/2N", "ordinal", "final"]
)
SCALARS = WORDS | st.sampled_from([0, 1, 3, -1, 0.3, 0.55, 1e-300, 10**400, float("nan"), True]) | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(WORDS, SCALARS, max_size=2)


def keys_in(section, parent=""):
    entries = enumerate(section) if isinstance(section, list) else section.items()
    for name, value in entries:
        yield f"{parent}{name}"
        if isinstance(value, dict | list):
            yield from keys_in(value, f"{parent}{name}.")


KEYS = sorted(
    {key for start in STARTS for key in keys_in(varied(start))}
    | {f"allocation.{name}" for name in Allocation.model_fields}
    | {f"stopping.0.{name}" for name in ("target", "value", "above", "at", "looks")}
    | {f"outcomes.{name}.{key}" for name in BASE["outcomes"] for key in ("codes", "missing", "if_missing")}
)
DOCUMENTS = st.tuples(st.sampled_from(STARTS), st.dictionaries(st.sampled_from(KEYS), st.none() | VALUES, max_size=3))
TEXTS = st.tuples(st.sampled_from(KINDS), st.integers(0, 2000), st.integers(0, 40), st.text(max_size=8))


def usable(design):
    assert describe(design)
    assert all(":" in caution for caution in cautions(design))
    assert changes_science(design, design) == []
    if design.allocation.adaptive:
        arms = len(design.arms)
        available = np.array([[subset >> arm & 1 for arm in range(arms)] for subset in range(2**arms)], bool)
        available = available[available.sum(1) > 1]
        logged = dict.fromkeys(probability_kinds(design), available * np.arange(arms) ** 3 * 10**7)
        weights = allocation_weights(
            design, logged, available, available * 50.0, np.full(len(available), 50), controls(design, len(available))
        ).weights
        assert (weights >= 0).all()
        assert ((weights * available).sum(1) == 10**9).all()


def edited_document(case):
    start, edits = case
    try:
        document = varied(start | edits)
    except (LookupError, TypeError):
        return
    try:
        design = checked_design(document)
    except Refused as refusal:
        assert refusal.problems
        assert not any("Input should" in problem or "constrained" in problem for problem in refusal.problems)
    else:
        usable(design)


def edited_text(case):
    kind, at, cut, typed = case
    text = template(kind)
    try:
        design = parse_design(text[:at] + typed + text[at + cut :])
    except Refused as refusal:
        assert str(refusal)
    else:
        usable(design)


@pytest.mark.parametrize("examples", [100, pytest.param(25_000, marks=pytest.mark.campaign)])
@pytest.mark.parametrize(("cases", "check"), [(DOCUMENTS, edited_document), (TEXTS, edited_text)])
def test_a_damaged_design_is_refused_or_usable(cases, check, examples):
    settings(max_examples=examples, deadline=None, database=None)(given(cases)(check))()
