import pytest

from equipoise.design import changes, changes_science, check_amendment
from equipoise.errors import Refused
from tests.design.documents import BASE, THRESHOLD, design_with
from tests.design.test_checks import BY_AGE, TIME, modelled

OLD = design_with({})
NEW_ARM = {"arms": ["C", "A", "B", "D"], "outcomes.response.arm_priors": {"D": {"alpha": 2, "beta": 2}}}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"id": "other"}, "id: cannot change"),
        ({"masking": "open"}, "masking: cannot change"),
        ({"control": "A"}, "control: cannot change"),
        ({"arms": ["C", "A"]}, "--close-arm"),
        ({"arms": ["C", "B", "A"]}, "must begin with C, A, B"),
        ({"outcomes.grade": None}, "outcomes.grade: an outcome cannot be removed"),
        ({"outcomes.grade": BASE["outcomes"]["pain"]}, "outcomes.grade.type"),
        ({"outcomes.grade.levels": ["mild", "none", "severe"]}, "outcomes.grade.levels"),
        ({"outcomes.pain.range": [0, 99]}, "outcomes.pain.range: can only widen"),
        ({"strata.sex": ["f", "m"]}, "strata: the factors cannot change"),
        ({"strata.age": ["young", "older"]}, "strata.age: levels can only be added; keep old"),
    ],
)
def test_an_amendment_cannot_change_what_the_record_means(edits, expected):
    with pytest.raises(Refused, match=expected):
        check_amendment(OLD, design_with(edits))


@pytest.mark.parametrize(
    "edits",
    [
        NEW_ARM,
        {"max_participants": 400},
        {"allocation.max_share": 0.6},
        {"outcomes.pain.range": [-1, 200]},
        {"strata.age": ["young", "middle", "old"]},
        {"outcomes.later": BASE["outcomes"]["pain"]},
    ],
)
def test_practical_changes_are_allowed_and_listed_but_not_headlined(edits):
    new = design_with(edits)
    check_amendment(OLD, new)
    assert len(changes(OLD, new)) == len(edits)
    assert changes_science(OLD, new) == []


@pytest.mark.parametrize(
    "edits",
    [
        THRESHOLD,
        {"allocation.target": "utility"},
        {"outcomes.response.prior.alpha": 2},
        {"outcomes.response.arm_priors": {"A": {"alpha": 2, "beta": 2}}},
        {"outcomes.pain.better": "higher"},
        {"outcomes.grade.scores": [0, 1, 2]},
        {"outcomes.response.if_missing": "exclude"},
        {"outcomes.response.follow_up_days": 7},
        {"utility.weights.toxicity": -20},
        {"utility.weights": {"toxicity": -30, "response": 10}},
        {"utility": None},
        {"stopping.0.below": 0.1},
        {"stopping": []},
        {"allocation.weighting": "information"},
        {"allocation.while_waiting": "hold"},
        {"stopping.0.arms": ["A"]},
        modelled(**TIME),
    ],
)
def test_changes_to_the_science_are_headlined(edits):
    new = design_with(edits)
    assert changes_science(OLD, new) == changes(OLD, new) != []


WEIGHT = {"unit": "kg", "range": [30, 200], "centre": 75, "scale": 15}
ADJUSTED = modelled(**BY_AGE) | {"covariates": {"weight": WEIGHT}}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"covariates": {}}, "covariates.weight: a covariate cannot be removed"),
        ({"covariates.weight.range": [40, 200]}, "covariates.weight.range: can only widen"),
        ({"covariates.weight.unit": "lb"}, "covariates.weight.unit: cannot change"),
        (modelled(), "subgroups: must stay by age"),
    ],
)
def test_an_amendment_keeps_the_covariates_and_the_subgroups(edits, expected):
    with pytest.raises(Refused, match=expected):
        check_amendment(design_with(ADJUSTED), design_with(ADJUSTED | edits))


@pytest.mark.parametrize(("levels", "science"), [(["young", "old", "child"], False), (["child", "young", "old"], True)])
def test_a_new_reference_level_changes_the_science(levels, science):
    old, new = design_with(ADJUSTED), design_with(ADJUSTED | {"strata.age": levels})
    check_amendment(old, new)
    assert bool(changes_science(old, new)) == science


def test_a_change_is_told_with_its_key_and_both_values():
    new = design_with({"max_participants": 400, "allocation.max_share": 0.6, "allocation.control_share": None})
    assert changes(OLD, OLD) == []
    assert changes(OLD, new) == [
        "max_participants changed from 300 to 400",
        'allocation.control_share was removed; it had been "match"',
        "allocation.max_share was set to 0.6",
    ]
